//! `ban`, `unban`, `bans` and the events of all bans; and fail2ban.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal;
use sanitizer_api::v1;
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::data::in_repository;
use sanitizer_tests::packet::{Packet, UDP};
use sanitizer_tests::program::{PATIENCE, built, eventually, run, unpacked};
use serde_json::{Value, json};

use crate::support::{HOSTILE_NAME, arrives, events, signature};

/// These members of each object.
fn columns<const N: usize>(objects: &[Value], pointers: [&str; N]) -> Value {
    let row = |object: &Value| {
        Value::from_iter(pointers.map(|it| object.pointer(it).cloned().unwrap_or_default()))
    };
    objects.iter().map(row).collect()
}

fn bans(daemon: &Daemon) -> Vec<Value> {
    daemon.sanctl("bans -o json").json()["bans"].as_array().unwrap().clone()
}

#[test]
fn a_ban_cuts_open_connections_under_any_policy_outlasts_a_restart_and_is_undone() {
    let (mut daemon, client) = Daemon::with_client();
    daemon.apply(r#""rules": [{"state": "established"}, {"src": ["192.0.2.1", "2001:db8::1"]}]"#);
    let listener = daemon.host.listen("192.0.2.2:80");
    let mut near = client.enter(|| TcpStream::connect("192.0.2.2:80")).unwrap();
    let mut far = listener.accept().unwrap().0;
    let passes = |daemon: &Daemon| {
        ["192.0.2.2:0", "[2001:db8::2]:0"].map(|it| arrives(&client, &daemon.host, it, b"!"))
    };
    assert_eq!(passes(&daemon), [true; 2]);

    run(&mut daemon.sanctl_command(&["ban", "192.0.2.1", "2001:db8::1", "-m", HOSTILE_NAME.1]))
        .ok();
    near.write_all(b"!").unwrap();
    eventually("the segment is dropped", || daemon.count("/drops/banned") > 0);
    far.set_nonblocking(true).unwrap();
    assert!(far.read(&mut [0]).is_err());
    assert!(daemon.sanctl("trace --src 192.0.2.1 --dst 192.0.2.2").ok().contains("drop (banned)"));

    daemon.apply("");
    daemon.stop(Signal::SIGKILL);
    daemon.start("--interface eth0");
    assert_eq!(passes(&daemon), [false; 2]);
    let row = |source| json!([source, "uid 0", HOSTILE_NAME.1, null]);
    let listed = columns(&bans(&daemon), ["/source", "/author", "/comment", "/expire_time"]);
    assert_eq!(listed, json!([row("192.0.2.1"), row("2001:db8::1")]));

    assert_eq!(daemon.sanctl("unban 192.0.2.0/24 2001:db8::1").ok(), "2 lifted\n");
    far.set_nonblocking(false).and(far.set_read_timeout(Some(PATIENCE))).unwrap();
    far.read_exact(&mut [0]).unwrap();
    assert_eq!((passes(&daemon), bans(&daemon)), ([true; 2], vec![]));
    let told = columns(
        &events(&daemon, "ban", 4),
        ["/src_ip", "/ban/action", "/ban/reason", "/ban/lifted_by"],
    );
    assert_eq!(
        [&told[0], &told[2]],
        [
            &json!(["192.0.2.1", "start", null, null]),
            &json!(["192.0.2.1", "end", "lifted", "uid 0"])
        ]
    );
}

#[test]
fn a_ban_spares_whom_the_host_needs_unless_it_is_forced() {
    let (daemon, _client) = Daemon::with_client();
    daemon.host.shell("ip route add default via 192.0.2.1");
    daemon.apply(r#""sets": {"never_ban": {"entries": ["198.51.100.9"]}}"#);
    let over_ssh = |arguments: &str| {
        // As under sudo, only a parent has the variable.
        let script = format!(
            r#"env -u SSH_CONNECTION "$0" --server {} {arguments}; exit $?"#,
            daemon.server()
        );
        run(Command::new("sh")
            .args(["-c", &script])
            .arg(built("sanctl"))
            .env("SSH_CONNECTION", "203.0.113.5 50000 192.0.2.2 22"))
    };
    for (source, words) in [
        ("203.0.113.0/24", "your address 203.0.113.5"),
        ("192.0.2.2", "this host's address"),
        ("::ffff:192.0.2.1", "the gateway 192.0.2.1"),
        ("198.51.100.0-198.51.100.20", "198.51.100.9 of @never_ban"),
        ("nonsense", "nonsense"),
    ] {
        over_ssh(&format!("ban 10.0.0.1 {source}")).fails_with(words);
    }
    over_ssh("ban 10.0.0.1 --dry-run").ok();
    assert!(bans(&daemon).is_empty());
    over_ssh("ban 203.0.113.0/24 --force").ok();
    daemon.sanctl("unban 203.0.113.5").fails_with("203.0.113.0/24 still holds");
    assert_eq!(bans(&daemon).len(), 1);
}

#[tokio::test]
async fn every_ban_and_its_end_is_an_event_with_its_cause() {
    let (client, server) = sanitizer_tests::hosts::Host::pair();
    let mut daemon = Daemon::on(&server);
    daemon.write("test.rules", signature(7, ""));
    daemon.start("--interface eth0 --signatures test.rules");
    daemon.apply(
        r#""sets": {"bad": {}}, "alert_bans": [{"sids": [7], "set": "bad", "seconds": 600, "even_if_forged": true}],
        "rules": [{"src": "@bad", "action": "drop"}, {"name": "slow", "dst_port": 9, "limit": {"packets_per_second": 0.01,
            "burst": 1, "per": "src", "ban": {"set": "bad", "seconds": 3, "even_if_forged": true}}}]"#,
    );
    let wire = client.wire("eth0");
    let send = |last: u8, port, payload: &[u8]| {
        wire.send(
            &Packet {
                src: [10, 0, 0, last].into(),
                ports: (1, port),
                payload: payload.into(),
                ..Packet::v4(UDP)
            }
            .frame(),
        );
    };
    send(2, 7, b"attack-7.");
    events(&daemon, "ban", 1);
    daemon.sanctl("ban 10.0.0.3 --for 3s").ok();
    (0..2).for_each(|_| send(1, 9, b""));

    let (mut service, mut page_token, mut pages) =
        (daemon.client().await.bans(), String::new(), Vec::new());
    while pages.is_empty() || !page_token.is_empty() {
        let page = service
            .list_bans(v1::ListBansRequest { page_size: 1, page_token })
            .await
            .unwrap()
            .into_inner();
        pages.extend(
            page.bans.into_iter().map(|it| json!([it.source, it.set, it.rule, it.sid, it.author])),
        );
        page_token = page.next_page_token;
    }
    assert_eq!(
        Value::from(pages),
        json!([
            ["10.0.0.1", "bad", "slow", 0, ""],
            ["10.0.0.2", "bad", "", 7, ""],
            ["10.0.0.3", "", "", 0, "uid 0"]
        ])
    );

    daemon.sanctl("unban 10.0.0.2").ok();
    let mut all = events(&daemon, "ban", 6);
    all.sort_by_key(|it| it["src_ip"].to_string());
    assert_eq!(
        columns(
            &all,
            ["/ban/source", "/ban/action", "/ban/reason", "/ban/rule", "/ban/sid", "/ban/author"]
        ),
        json!([
            ["10.0.0.1", "start", null, "slow", null, null],
            ["10.0.0.1", "end", "expired", "slow", null, null],
            ["10.0.0.2", "start", null, null, 7, null],
            ["10.0.0.2", "end", "lifted", null, 7, null],
            ["10.0.0.3", "start", null, null, null, "uid 0"],
            ["10.0.0.3", "end", "expired", null, null, "uid 0"],
        ])
    );
    assert!(bans(&daemon).is_empty());
}

#[test]
fn fail2ban_bans_and_unbans_through_the_shipped_action() {
    let (daemon, client) = Daemon::with_client();
    let (home, own) = (unpacked("services"), daemon.path("fail2ban"));
    run(Command::new("cp").arg("-r").arg(home.join("etc/fail2ban")).arg(&own)).ok();
    fs::copy(in_repository("deploy/fail2ban/sanitizer.conf"), own.join("action.d/sanitizer.conf"))
        .unwrap();
    fs::remove_dir_all(own.join("jail.d")).unwrap();
    let [here, sanctl] = [daemon.path(""), built("sanctl")].map(|it| it.display().to_string());
    daemon.write("auth.log", "");
    daemon.write("fail2ban/fail2ban.local", format!("[Definition]\nlogtarget = STDERR\nsocket = {here}f2b\npidfile = {here}pid\ndbfile = None\n"));
    daemon.write(
        "fail2ban/action.d/sanitizer.local",
        format!("[Init]\nsanctl = {sanctl} --server {}\n", daemon.server()),
    );
    let jail = |name, seconds| {
        format!(
            "[{name}]\nenabled = true\nfilter = sshd\nbackend = polling\nlogpath = {here}auth.log\nusedns = no\nbanaction = sanitizer\nmaxretry = 2\nbantime = {seconds}\n"
        )
    };
    daemon.write(
        "fail2ban/jail.local",
        jail("sshd", 600) + &jail("forever", -1).replace("maxretry = 2", "maxretry = 99"),
    );
    let command = |program: &str, arguments: &str| {
        let mut command = Command::new("/usr/bin/python3");
        command
            .arg(home.join("usr/bin").join(program))
            .arg("-c")
            .arg(&own)
            .args(arguments.split(' '));
        command
            .env("PYTHONPATH", home.join("usr/lib/python3/dist-packages"))
            .env("PYTHONDONTWRITEBYTECODE", "1");
        command
    };
    let _server = sanitizer_tests::exporter::Background::start(
        &daemon,
        &mut command("fail2ban-server", "-f start"),
        "f2b.log",
        "Jail 'forever' started",
    );

    let mut log = File::options().append(true).open(daemon.path("auth.log")).unwrap();
    eventually("fail2ban has banned", || {
        let now = run(Command::new("date").arg("+%b %e %T").env("LC_ALL", "C")).ok();
        writeln!(
            log,
            "{} host sshd[1]: Failed password for root from 192.0.2.1 port 4000 ssh2",
            now.trim()
        )
        .unwrap();
        std::thread::sleep(Duration::from_millis(200));
        !bans(&daemon).is_empty()
    });
    assert!(!arrives(&client, &daemon.host, "192.0.2.2:0", b"!"));
    run(&mut command("fail2ban-client", "set forever banip 2001:db8::7")).ok();
    eventually("it has banned for good", || bans(&daemon).len() == 2);
    let listed = Vec::from_iter(
        bans(&daemon).iter().map(|it| (it["comment"].clone(), it["expire_time"].is_null())),
    );
    assert_eq!(listed, [("fail2ban: sshd".into(), false), ("fail2ban: forever".into(), true)]);
    run(&mut command("fail2ban-client", "set sshd banip 2001:db8::7")).ok();
    run(&mut command("fail2ban-client", "set sshd unbanip 2001:db8::7")).ok();
    assert_eq!(
        columns(&bans(&daemon)[1..], ["/comment", "/expire_time"]),
        json!([["fail2ban: forever", null]])
    );
    run(&mut command("fail2ban-client", "unban --all")).ok();
    assert!(bans(&daemon).is_empty() && arrives(&client, &daemon.host, "192.0.2.2:0", b"!"));
}
