//! The daemon as its unit runs it, and what it tells systemd.

use std::fs;
use std::net::UdpSocket;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal;
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::{PATIENCE, built, eventually, run};

use crate::support::{BLOCK_PORT_9, confined, deployed, signature};

const UNIT: &str = "systemd/sanitizerd.service";
/// Stands for the unit's user, and its group.
const USER: u32 = 64_001;

/// The words of a key, which add up over some files.
fn values(files: &[&str], key: &str) -> Vec<String> {
    let text = files.iter().map(|file| deployed(file)).collect::<String>().replace("\\\n", " ");
    let lines = text.lines().filter_map(|line| line.strip_prefix(key)?.strip_prefix('='));
    lines.flat_map(str::split_whitespace).map(String::from).collect()
}

fn capabilities(files: &[&str]) -> Vec<String> {
    let ambient = values(files, "AmbientCapabilities");
    assert_eq!(ambient, values(files, "CapabilityBoundingSet"));
    ambient
}

/// A daemon with the package's settings and these, and the unit's arguments to start it with.
fn installed(server: &Host, capabilities: &[String], settings: &str) -> (Daemon, String) {
    let mut daemon = Daemon::on(server);
    let packaged = deployed("debian/sanitizerd.toml")
        .replace("\"sanitizer\"", &USER.to_string())
        .replace("\"sanitizer-exporter\"", "\"nobody\"")
        .replace("#interface", "interface");
    daemon.write("sanitizerd.toml", format!("{packaged}signatures = 'test.rules'\n{settings}"));
    daemon.write("test.rules", signature(1, "").replace("alert", "drop"));
    // A stateful rule brings the tracker's tc hook in.
    let stateful = r#""rules": [{"state": "invalid", "action": "drop"}]"#;
    daemon.write_policy("policy.json", stateful);
    confined(&mut daemon, USER, USER, capabilities);
    let arguments = values(&[UNIT], "ExecStart")[1..].join(" ");
    (daemon, arguments.replace("/etc/sanitizer/", "").replace("/run/sanitizer/", "bpf/"))
}

fn problems(daemon: &Daemon) -> Vec<serde_json::Value> {
    daemon.sanctl("status -o json").json()["problems"].as_array().unwrap().clone()
}

#[test]
fn the_units_capabilities_are_enough_for_each_placement_and_a_restart() {
    for (placement, action) in [("host", "allowed"), ("inline", "blocked")] {
        let (client, server) = Host::pair();
        let (mut daemon, arguments) =
            installed(&server, &capabilities(&[UNIT]), &format!("ids = '{placement}'"));
        daemon.start(&arguments);
        let status = fs::read_to_string(format!("/proc/{}/status", daemon.pid())).unwrap();
        assert!(status.contains(&format!("Uid:\t{USER}\t{USER}")), "{status}");
        daemon.stop(Signal::SIGTERM);
        assert!(server.has_xdp("eth0"));
        daemon.start(&arguments);
        eventually("all is in place", || problems(&daemon).is_empty());

        client.echo(&server, "192.0.2.2", 100_000);
        let socket = client.enter(|| UdpSocket::bind("0.0.0.0:0").unwrap());
        socket.send_to(b"attack-1.", "192.0.2.2:7").unwrap();
        eventually("it has alerted", || daemon.sanctl("alerts -o json").ok().contains(action));
        daemon.sanctl("trace --src 192.0.2.1 --dst 192.0.2.2 --dst-port 23").ok();
        daemon.sanctl("flow list").ok();
    }
}

#[test]
fn each_of_the_units_capabilities_is_needed() {
    let all = capabilities(&[UNIT]);
    for left_out in &all {
        let fewer: Vec<_> = all.iter().filter(|name| *name != left_out).cloned().collect();
        let (_client, server) = Host::pair();
        server.shell("ethtool -L eth0 rx 2 tx 2");
        let (mut daemon, arguments) = installed(&server, &fewer, "ids = 'inline'");
        daemon.spawn(&arguments);
        let asks = [format!("lacks {left_out}"), format!("takes {left_out}")];
        eventually(&asks[0], || asks.iter().any(|words| daemon.log().contains(words)));
    }
}

#[test]
fn the_drop_in_is_enough_for_sansock() {
    let server = Host::create();
    let settings = format!("sansock-group = {USER}\nsansock-socket = 'sansock'");
    let (mut daemon, arguments) =
        installed(&server, &capabilities(&[UNIT, "systemd/sansock.conf"]), &settings);
    daemon.start(&arguments);
    let socket = server.enter(|| UdpSocket::bind("127.0.0.1:7000").unwrap());
    let service = daemon.path("sansock");
    let flags = ["--attach", "daemon", "--daemon", service.to_str().unwrap(), "--allow", "::1"];
    server.enter(|| sanitizer_tests::sansock::filter(&socket, &flags)).ok();
    assert!(daemon.sanctl("sockets").ok().contains("udp:127.0.0.1:7000"));
}

#[test]
fn systemd_accepts_the_units() {
    let folder = tempfile::tempdir().unwrap();
    let programs = built("sanitizerd").with_file_name("").display().to_string();
    let copy = |name: &str, to: &str| {
        let text = deployed(&format!("systemd/{name}")).replace("/usr/bin/", &programs);
        fs::write(folder.path().join(to), text).unwrap();
    };
    let units = ["sanitizerd.service", "sanitizer-exporter.service", "sansock-example.service"];
    units.iter().for_each(|unit| copy(unit, unit));
    fs::create_dir(folder.path().join("sanitizerd.service.d")).unwrap();
    copy("sansock.conf", "sanitizerd.service.d/sansock.conf");

    let mut verify = Command::new("systemd-analyze");
    let said =
        run(verify.args(["verify", "--man=no"]).args(units.map(|it| folder.path().join(it))));
    // An unknown key is only a warning. Those about this machine's own units do not count.
    let folder = folder.path().to_str().unwrap();
    assert!(said.status == Some(0) && !said.stderr.contains(folder), "{said:?}");
}

#[test]
fn it_reports_readiness_and_reloads_and_is_silent_while_its_engine_is_stuck() {
    let (_client, server) = Host::pair();
    let mut daemon = Daemon::on(&server);
    let systemd = UnixDatagram::bind(daemon.path("notify")).unwrap();
    let next = |patience| {
        let mut message = [0; 4096];
        systemd.set_read_timeout(Some(patience)).unwrap();
        let length = systemd.recv(&mut message).ok()?;
        Some(String::from_utf8(message[..length].to_vec()).unwrap())
    };
    let until = |words: &str| {
        let mut message = String::new();
        eventually(words, || {
            message = next(PATIENCE).expect(words);
            message.contains(words)
        });
        message
    };
    let socket = daemon.path("notify");
    daemon.launcher = format!("env NOTIFY_SOCKET={} WATCHDOG_USEC=400000", socket.display()).leak();
    daemon.write_policy("policy.json", BLOCK_PORT_9);
    daemon.spawn("--interface eth0 --policy policy.json");
    assert_eq!(next(PATIENCE).unwrap(), "READY=1\nSTATUS=revision 1; filtering eth0\n");
    assert!(server.has_xdp("eth0"));
    daemon.sanctl("status").ok();
    until("WATCHDOG=1");

    // The engine reads the policy, and waits for as long as this pipe is open.
    let policy = daemon.path("policy.json");
    fs::remove_file(&policy).unwrap();
    run(Command::new("mkfifo").arg(&policy)).ok();
    daemon.signal(Signal::SIGHUP);
    until("RELOADING=1\nMONOTONIC_USEC=");
    let pipe = fs::File::create(&policy).unwrap();
    systemd.set_nonblocking(true).unwrap();
    while systemd.recv(&mut [0]).is_ok() {}
    systemd.set_nonblocking(false).unwrap();
    // Only an examination that was past the engine already may still be reported.
    let late = std::iter::from_fn(|| next(Duration::from_millis(500)));
    assert!(late.take(2).count() <= 1);
    drop(pipe);
    assert!(until("READY=1").contains("the policy file was not applied"));
    until("WATCHDOG=1");

    daemon.signal(Signal::SIGTERM);
    until("STOPPING=1");
}
