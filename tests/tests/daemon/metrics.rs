//! The exporter's numbers, and what it does when daemons fail it.

use std::io::Read;
use std::net::TcpStream;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::exporter::{self, ADDRESS, NOBODY, Scrape};
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::{PATIENCE, built, eventually, run};

use crate::credentials::{self, secured_daemon};
use crate::support::{BLOCK_PORT_9, datagram, datagram_with, signature};

#[test]
fn the_metrics_are_the_daemons_counts() {
    let (client, server) = Host::pair();
    let mut daemon = Daemon::on(&server);
    daemon.write("test.rules", signature(1, "priority:1;"));
    daemon.start(&format!(
        "--interface eth0 --signatures test.rules --max-flows 2048 --socket-group {NOBODY}"
    ));
    daemon.apply(
        r#""tracking": "strict", "sets": {"bad": {"entries": ["10.0.0.1", "10.0.0.3"]}}, "rules": [
            {"name": "blocked", "dst_port": 9, "action": "drop"},
            {"name": "held", "dst_port": 10, "action": "offload_af_xdp"},
            {"name": "tried", "dst_port": 11, "action": "drop", "audit": true},
            {"name": "off", "src": "@bad", "action": "drop", "enabled": false}]"#,
    );
    for command in
        ["sampling 1", "set add bad 10.0.0.9", "offload start eth0 --consumer watch --ring-size 64"]
    {
        daemon.sanctl(command).ok();
    }
    let _exporter = exporter::start(&daemon, "--server a=unix:socket --max-rules 3 --timeout 20s");
    let wire = client.wire("eth0");
    (0..5).for_each(|_| wire.send(&datagram(9)));
    (0..3).for_each(|_| wire.send(&datagram(10)));
    (0..2).for_each(|_| wire.send(&datagram_with(11, b"attack-1.")));
    client.echo(&server, "192.0.2.2", 100);

    eventually("user space has caught up", || {
        let scrape = Scrape::of(&server);
        scrape.value(r#"alerts_total{daemon="a",ids_severity="1"}"#) == Some(2.0)
            && scrape.value(r#"afxdp_packets_total{daemon="a",interface="eth0",queue="0"}"#)
                == Some(3.0)
            && scrape.value(r#"connections{daemon="a",phase="closed"}"#) == Some(1.0)
    });
    let scrape = Scrape::of(&server);
    scrape.expect(
        r#"up{daemon="a"} 1
        interface_attached{daemon="a",interface="eth0"} 1
        interface_info{daemon="a",interface="eth0",mode="native"} 1
        packets_total{daemon="a",protocol="udp",verdict="drop"} 5
        packets_total{daemon="a",protocol="udp",verdict="offload"} 3
        packets_total{daemon="a",protocol="udp",verdict="pass"} 2
        interface_packets_total{daemon="a",interface="eth0",verdict="drop"} 5
        interface_packets_total{daemon="a",interface="eth0",verdict="offload"} 3
        packet_duration_seconds_count{daemon="a",protocol="udp"} 10
        packet_sampling_ratio{daemon="a"} 1
        dropped_packets_total{daemon="a",reason="rule"} 5
        audit_dropped_packets_total{daemon="a",reason="rule"} 2
        rule_packets_total{daemon="a",owner="default",rule="blocked"} 5
        rules_omitted{daemon="a"} 1
        rules{daemon="a",state="enforced"} 2
        rules{daemon="a",state="audited"} 1
        rules{daemon="a",state="disabled"} 1
        settings_audited{daemon="a"} 0
        commits_total{daemon="a"} 1
        set_entries{daemon="a",owner="default",set="bad",kind="listed"} 2
        set_entries{daemon="a",owner="default",set="bad",kind="added"} 1
        flows_limit{daemon="a"} 2048
        signatures{daemon="a",state="loaded"} 1
        alerts_total{daemon="a",ids_severity="2"} 0
        held_packets_total{daemon="a",interface="eth0",fate="passed"} 3
        afxdp_ring_buffers{daemon="a",interface="eth0",queue="0"} 0
        afxdp_ring_buffers_limit{daemon="a",interface="eth0",queue="0"} 64"#,
    );
    let dropped_bytes = Some(5.0 * datagram(9).len() as f64);
    assert_eq!(scrape.value(r#"dropped_bytes_total{daemon="a",protocol="udp"}"#), dropped_bytes);
    assert_eq!(
        scrape.value(r#"interface_dropped_bytes_total{daemon="a",interface="eth0"}"#),
        dropped_bytes
    );
    assert!(scrape.value(r#"flows{daemon="a"}"#) >= Some(2.0));
    assert!(!scrape.0.contains(r#"rule="off""#));
}

#[test]
fn a_daemon_that_is_down_or_silent_costs_only_its_own_metrics() {
    let mut daemon = Daemon::on(&Host::create());
    let (host, arguments) =
        (daemon.host.clone(), format!("--interface lo --socket-group {NOBODY}"));
    let _silent = host.listen("127.0.0.1:7000");
    let mut exporter = exporter::start(
        &daemon,
        "--server a=unix:socket --server silent=http://127.0.0.1:7000 --timeout 10m",
    );
    let scrape = || Scrape::with_headers(&host, "X-Prometheus-Scrape-Timeout-Seconds: 0.5\r\n");
    let await_up =
        || eventually("it is up", || scrape().value(r#"commits_total{daemon="a"}"#).is_some());
    let expect_down = || {
        let scrape = scrape();
        scrape.expect("up{daemon=\"a\"} 0\nup{daemon=\"silent\"} 0");
        assert!(!scrape.0.contains("sanitizer_packets_total"), "stale counts are served");
    };
    expect_down();
    expect_down();
    assert_eq!(exporter.log().matches("is sanitizerd running").count(), 1);

    daemon.start(&arguments);
    await_up();
    daemon.signal(Signal::SIGSTOP);
    eventually("it is down", || scrape().value(r#"up{daemon="a"}"#) == Some(0.0));
    daemon.signal(Signal::SIGCONT);
    await_up();
    daemon.stop(Signal::SIGKILL);
    expect_down();

    kill(Pid::from_raw(exporter.process.id() as i32), Signal::SIGTERM).unwrap();
    assert!(exporter.process.wait().unwrap().success());
}

#[test]
fn callers_can_hold_neither_connections_nor_many_scrapes() {
    let daemon = Daemon::on(&Host::create());
    let silent = daemon.host.listen("127.0.0.1:7000");
    let _exporter = exporter::start(&daemon, "--server http://127.0.0.1:7000 --timeout 10m");
    let get = |path| exporter::get(&daemon.host, ADDRESS, path, "").0;
    let mut idle = daemon.host.enter(|| TcpStream::connect(ADDRESS).unwrap());
    std::thread::scope(|scope| {
        let waiting = [(); 8].map(|()| (scope.spawn(|| get("/metrics")), silent.accept().unwrap()));
        assert_eq!([get("/metrics"), get("/-/healthy"), get("/other")], [503, 200, 404]);
        drop(silent);
        let scrapes = waiting.map(|(scrape, _)| scrape);
        assert_eq!(scrapes.map(|scrape| scrape.join().unwrap()), [200; 8]);
    });
    idle.set_read_timeout(Some(PATIENCE)).unwrap();
    idle.read_to_end(&mut Vec::new()).expect("a caller that says nothing is hung up on");
}

#[test]
fn read_only_credentials_are_enough_and_are_read_again() {
    let (daemon, authority) = secured_daemon();
    let server = format!("--server a=https://{} --ca ca.pem --timeout 20s", credentials::ADDRESS);
    let is_whole = || {
        let text = Scrape::of(&daemon.host).0;
        let mut parts = text.lines().filter(|it| it.starts_with("sanitizer_scrape_collector"));
        parts.clone().count() == 9 && parts.all(|line| line.ends_with(" 1"))
    };
    daemon.write("token", "expired");
    let exporter = exporter::start(&daemon, &format!("{server} --token-file token"));
    Scrape::of(&daemon.host).expect(r#"up{daemon="a"} 0"#);
    daemon.write("token", "viewer-token\n");
    assert!(is_whole());
    drop(exporter);

    authority.install(&daemon, "viewer");
    let exporter =
        exporter::start(&daemon, &format!("{server} --cert viewer.pem --key viewer.key"));
    assert!(is_whole());

    let (certificate, key) = authority.issue("controller");
    daemon.write("viewer.pem", certificate);
    daemon.write("viewer.key", key);
    let scrape = Scrape::of(&daemon.host);
    scrape.expect(
        r#"up{daemon="a"} 1
        scrape_collector_success{daemon="a",collector="stats"} 1"#,
    );
    assert!(!scrape.0.contains(r#"collector="flows""#), "a part that is denied is no failure");
    assert!(exporter.log().contains("is limited to some owners"));
}

#[test]
fn a_read_only_user_cannot_write_on_the_unix_socket() {
    let mut daemon = Daemon::on(&Host::create());
    daemon.attempt("--interface lo --read-only-user no-such").fails_with("there is no user");
    daemon.start("--interface lo --read-only-user root");
    daemon.sanctl("stats").ok();
    daemon.sanctl("sampling 1").fails_with("is read-only");
    daemon.stop(Signal::SIGTERM);
    daemon.start(&format!("--interface lo --read-only-user {NOBODY}"));
    daemon.apply(BLOCK_PORT_9);
}

#[test]
fn wrong_settings_are_refused_at_the_start() {
    let host = Host::create();
    for (arguments, words) in [
        ("--server localhost:7443", "must be unix:PATH"),
        ("--server https://127.0.0.1:7443", "give it with --ca"),
        ("--server a=unix:x --server a=unix:y", "names \"a\" twice"),
        ("--server =unix:x", "empty name"),
        ("--server unix:x --token-file absent", "absent: No such file"),
        ("--server unix:x --listen 9753", "cannot listen"),
    ] {
        let mut command = Command::new("timeout");
        command.arg("30").arg(built("sanitizer-exporter")).args(arguments.split(' '));
        host.enter(|| run(&mut command)).fails_with(words);
    }
}
