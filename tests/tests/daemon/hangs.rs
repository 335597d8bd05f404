//! A disk or a log that hangs stops only what has to wait for it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::Signal;
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::data::frames;
use sanitizer_tests::exporter::{self, Scrape};
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::eventually;

use crate::credentials::secured_daemon;
use crate::stall::{Stall, answer_in_place_of_pipe, replace_by_pipe, stall_engine};
use crate::support::{BLOCK_PORT_9, arrives, datagram_with, problems, signature};

const LOCK_OUT: &str =
    r#"rule add {"protocol":"udp","dst_port":11,"action":"drop"} --confirm-within"#;

/// A file system of its own in a daemon's directory, which can be made to hang.
struct Disk(Child);

impl Disk {
    /// The shell thaws and unmounts it when its input ends, however the test does.
    fn new(daemon: &Daemon, folder: &str) -> Self {
        let script = r#"truncate -s 128M disk; mkfs.ext4 -q disk; mkdir -p "$0"; mount -o loop disk "$0"
            trap 'fsfreeze --unfreeze "$0" || true; umount --lazy "$0"' EXIT; trap exit INT TERM HUP
            echo; while read -r order; do fsfreeze "$order" "$0"; echo; done"#;
        let mut shell = Command::new("sh");
        shell.args(["-ec", script, folder]).current_dir(daemon.path("")).stderr(Stdio::null());
        let mut disk = Self(shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        disk.wait();
        disk
    }

    fn order(&mut self, order: &str) {
        writeln!(self.0.stdin.as_ref().unwrap(), "{order}").unwrap();
        self.wait();
    }

    fn wait(&mut self) {
        let mut answers = BufReader::new(self.0.stdout.as_mut().unwrap()).lines();
        answers.next().expect("cannot mount or freeze a loop device").unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        _ = self.0.wait();
    }
}

fn expect_problem(daemon: &Daemon, words: &str) {
    eventually(words, || problems(daemon).iter().any(|problem| problem.contains(words)));
}

fn is_locked_out(daemon: &Daemon, client: &Host) -> bool {
    !arrives(client, &daemon.host, "192.0.2.2:11", b"hello")
}

fn expect_scrape(daemon: &Daemon) {
    let _exporter = exporter::start(daemon, "--server d=unix:socket");
    fs::set_permissions(daemon.path("socket"), fs::Permissions::from_mode(0o666)).unwrap();
    let scrape = Scrape::of(&daemon.host);
    for part in ["limits", "stats", "sets", "flows", "offload", "signatures"] {
        scrape.expect(&format!("scrape_collector_success{{daemon=\"d\",collector=\"{part}\"}} 1"));
    }
}

/// A scrape, a commit, and its rollback by the timer.
fn expect_full_service(daemon: &Daemon) {
    expect_scrape(daemon);
    let revision = || daemon.sanctl("status -o json").json()["revision"].to_string();
    let after: u64 = revision().trim_matches('"').parse::<u64>().unwrap() + 2;
    daemon.sanctl(&format!("{LOCK_OUT} 100ms")).ok();
    eventually("it is rolled back", || revision().trim_matches('"') == after.to_string());
}

#[test]
fn a_hung_capture_disk_costs_only_copies_and_alert_lines() {
    let (client, server) = Host::pair();
    let mut daemon = Daemon::on(&server);
    let mut disk = Disk::new(&daemon, "state/captures");
    daemon.write("test.rules", signature(1, ""));
    daemon.start("--interface eth0 --signatures test.rules --eve state/captures/eve.json");
    daemon.apply(r#""rules": [{"protocol": "udp", "dst_port": 9, "action": "offload_af_xdp"}]"#);
    daemon.sanctl("offload start eth0 --consumer file").ok();
    let status = || daemon.sanctl("offload status -o json").json()["interfaces"][0].take();

    disk.order("--freeze");
    let (wire, frame) = (client.wire("eth0"), datagram_with(9, &b"attack-1.".repeat(100)));
    (0..100).for_each(|_| wire.send(&frame));
    eventually("the packets have gone on", || status()["fates"]["passed"] == 100);
    expect_problem(&daemon, ".pcapng does not answer");
    expect_problem(&daemon, "the EVE file does not answer");
    daemon.expect_count("/ids/counters/alerts", 100);
    expect_full_service(&daemon);
    let file = status()["file"].as_str().unwrap().to_owned();
    daemon.sanctl("offload start eth0 --consumer file").fails_with("does not answer");
    daemon.sanctl("offload stop eth0").ok();

    disk.order("--unfreeze");
    let whole = (frame.len() * 100) as u64;
    eventually("the file is written", || fs::metadata(&file).unwrap().len() > whole + 3200);
    eventually("all is well", || problems(&daemon).is_empty());
    assert!(frames(file.as_ref()) == vec![frame; 100]);
}

#[test]
fn a_hung_journal_holds_up_neither_the_eve_file_nor_streams() {
    let (client, server) = Host::pair();
    let mut daemon = Daemon::on(&server);
    let mut disk = Disk::new(&daemon, "state/events");
    daemon.write("test.rules", signature(1, ""));
    daemon.start("--interface eth0 --signatures test.rules --eve eve.json");
    let (wire, frame) = (client.wire("eth0"), datagram_with(7, b"attack-1."));
    let alerts = |daemon: &Daemon| daemon.sanctl("alerts -o json").ok().lines().count();

    disk.order("--freeze");
    wire.send(&frame);
    expect_problem(&daemon, "the journal of events does not answer");
    wire.send(&frame);
    eventually("both are streamed", || alerts(&daemon) == 2);
    let logged = || fs::read_to_string(daemon.path("eve.json")).unwrap().lines().count();
    eventually("both are logged", || logged() == 2);

    disk.order("--unfreeze");
    eventually("all is well", || problems(&daemon).is_empty());
    assert!(daemon.stop(Signal::SIGTERM));
    daemon.start("--interface eth0");
    assert_eq!(alerts(&daemon), 2);
}

#[test]
fn a_hung_store_stops_neither_the_confirm_timer_nor_readers() {
    // Who meets the hung store: the timer itself, or a write that is then ahead of it.
    for write in [
        None,
        Some(r#"rule add --owner other {"protocol":"udp","dst_port":12,"action":"drop"}"#),
        Some("offload start eth0 --consumer watch"),
        Some("confirm"),
    ] {
        let (daemon, client) = Daemon::with_client();
        daemon.write("list", "192.0.2.1\n");
        daemon.sanctl("set load feed list").ok();
        daemon
            .sanctl(r#"rule add {"src":"@feed","protocol":"udp","dst_port":9,"action":"drop"}"#)
            .ok();
        daemon.sanctl("set add feed 198.51.100.7").ok();
        let (sets, entries) =
            (daemon.sanctl("set list -o json").json(), daemon.sanctl("set list feed").ok());
        assert!(sets.to_string().contains("load_time") && entries.contains("198.51.100.7"));
        daemon.sanctl(&format!("{LOCK_OUT} 4s")).ok();
        let mut stall = Stall::store(&daemon);
        stall.meet(&daemon, write);

        eventually("the lock-out ends", || !is_locked_out(&daemon, &client));
        assert!(!arrives(&client, &daemon.host, "192.0.2.2:9", b"hello"));
        expect_problem(&daemon, "store.sqlite does not answer");
        expect_scrape(&daemon);
        assert_eq!(daemon.sanctl("set list -o json").json(), sets);
        assert_eq!(daemon.sanctl("set list feed").ok(), entries);

        stall.end();
        eventually("all is well", || problems(&daemon).is_empty());
        let is_confirmed = write == Some("confirm");
        eventually("the kernel agrees", || is_locked_out(&daemon, &client) == is_confirmed);
        assert_eq!(
            daemon.sanctl("get").ok().contains(r#""dst_port": 11"#),
            is_confirmed,
            "{write:?}"
        );
        let is_dropped = !arrives(&client, &daemon.host, "192.0.2.2:12", b"hello");
        assert_eq!(is_dropped, write.is_some_and(|write| write.contains("12")));
    }
}

#[test]
fn nor_does_it_stop_the_timer_of_a_load() {
    let (daemon, client) = Daemon::with_client();
    daemon.apply(r#""sets": {"feed": {}}, "rules": [{"src": "@feed", "action": "drop"}]"#);
    daemon.write("list", "192.0.2.1\n");
    daemon.sanctl("set load feed list --confirm-within 3s").ok();
    let stall = stall_engine(&daemon);
    assert!(is_locked_out(&daemon, &client));
    eventually("the lock-out ends", || !is_locked_out(&daemon, &client));
    stall.end();
    eventually("it is stored", || daemon.log().contains("roll back set"));
    assert!(!is_locked_out(&daemon, &client));
}

#[test]
fn a_log_that_nobody_reads_stops_nothing_and_says_what_it_lost() {
    let mut daemon = Daemon::on(&Host::create());
    replace_by_pipe(&daemon, "pipe");
    let pipe = File::options().read(true).write(true).open(daemon.path("pipe")).unwrap();
    daemon.write("launch", r#"exec "$@" 2>pipe"#);
    daemon.launcher = "sh launch";
    // Each refusal of this client logs its name twice.
    let client = format!(
        r#"{{"name": "{}", "role": "read_only", "token_sha256": "{}"}}"#,
        "x".repeat(1 << 20),
        hex::encode(<sha2::Sha256 as sha2::Digest>::digest("token"))
    );
    daemon.write("access.json", format!(r#"{{"clients": [{client}]}}"#));
    daemon.write("token", "token");
    daemon.spawn(
        "--interface lo --listen unix:socket --listen 127.0.0.1:7000 --insecure-plaintext --access access.json",
    );
    eventually("it is ready", || daemon.sanctl("status").status == Some(0));
    for _ in 0..4 {
        let refused = "sampling 1 --server http://127.0.0.1:7000 --token-file token";
        assert_eq!(daemon.host.enter(|| daemon.sanctl(refused)).status, Some(1));
    }
    expect_problem(&daemon, "the log takes no lines");
    expect_full_service(&daemon);

    let mut lines = BufReader::new(pipe).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("lines of the log were lost")));
    eventually("all is well", || problems(&daemon).is_empty());
}

#[test]
fn an_eve_file_that_cannot_be_opened_yet_does_not_hold_up_the_start() {
    let mut daemon = Daemon::on(&Host::create());
    replace_by_pipe(&daemon, "eve.json");
    daemon.start("--interface lo --eve eve.json");
    expect_problem(&daemon, "the EVE file does not answer");
    let _reader = File::open(daemon.path("eve.json")).unwrap();
    eventually("all is well", || problems(&daemon).is_empty());
}

#[test]
fn a_policy_file_or_an_access_file_that_hangs_stops_nothing() {
    let mut daemon = Daemon::on(&Host::create());
    daemon.write_policy("policy.json", BLOCK_PORT_9);
    daemon.start("--interface lo --policy policy.json");
    replace_by_pipe(&daemon, "policy.json");
    daemon.signal(Signal::SIGHUP);
    let pipe = File::create(daemon.path("policy.json")).unwrap();
    expect_full_service(&daemon);
    expect_problem(&daemon, "does not answer yet");
    // A later reading takes the place of the one that hangs.
    fs::remove_file(daemon.path("policy.json")).unwrap();
    daemon.write_policy("policy.json", BLOCK_PORT_9);
    daemon.signal(Signal::SIGHUP);
    eventually("all is well", || problems(&daemon).is_empty());
    drop(pipe);

    let (daemon, _authority) = secured_daemon();
    replace_by_pipe(&daemon, "access.json");
    expect_problem(&daemon, "its disk does not answer");
    expect_full_service(&daemon);
}

const BOOT: &str = "--before-network --interface eth0 --policy policy.json";
const WITH_FEED: &str = r#"{"version": "1", "sets": {"feed": {"files": ["list"]}}, "rules": [
    {"protocol": "udp", "dst_port": 9, "action": "drop"},
    {"src": "@feed", "protocol": "udp", "dst_port": 11, "action": "drop"}]}"#;

/// A host that is powered off, and has stored a policy that drops port 9.
fn before_a_boot() -> (Daemon, Host) {
    let (mut daemon, client) = Daemon::with_client();
    daemon.apply(BLOCK_PORT_9);
    daemon.stop(Signal::SIGTERM);
    daemon.attempt("detach").ok();
    (daemon, client)
}

fn is_open(daemon: &Daemon, client: &Host) -> bool {
    arrives(client, &daemon.host, "192.0.2.2:9", b"hello")
}

#[test]
fn what_is_stored_is_enforced_while_the_files_hang_at_boot() {
    let (mut daemon, client) = before_a_boot();
    daemon.write("list", "192.0.2.1\n");
    replace_by_pipe(&daemon, "policy.json");
    replace_by_pipe(&daemon, "test.rules");
    daemon.start(&format!("{BOOT} --signatures test.rules"));
    assert!(!is_open(&daemon, &client) && !is_locked_out(&daemon, &client));
    expect_problem(&daemon, "policy.json, or a file of its sets, does not answer yet");
    expect_problem(&daemon, "--signatures: it does not answer yet");

    answer_in_place_of_pipe(&daemon, "policy.json", WITH_FEED);
    eventually("the file is applied", || is_locked_out(&daemon, &client));
    answer_in_place_of_pipe(&daemon, "test.rules", "");
    eventually("all is well", || problems(&daemon).is_empty());
}

#[test]
fn with_nothing_stored_a_list_that_hangs_at_boot_leaves_the_rules_in_force() {
    let (client, server) = Host::pair();
    let mut daemon = Daemon::on(&server);
    daemon.write("policy.json", WITH_FEED);
    replace_by_pipe(&daemon, "list");
    daemon.start(BOOT);
    assert!(!is_open(&daemon, &client) && !is_locked_out(&daemon, &client));
    expect_problem(&daemon, r#"set "feed": "list" does not answer yet"#);

    fs::remove_file(daemon.path("list")).unwrap();
    daemon.write("list", "192.0.2.1\n");
    daemon.signal(Signal::SIGHUP);
    eventually("the list is applied", || is_locked_out(&daemon, &client));
    eventually("all is well", || problems(&daemon).is_empty());
}

#[test]
fn an_access_file_that_hangs_at_boot_fails_the_start_once_the_policy_is_pinned() {
    let (daemon, client) = before_a_boot();
    replace_by_pipe(&daemon, "access.json");
    let flags = "--listen 127.0.0.1:7000 --insecure-plaintext --access access.json";
    let start = daemon.attempt(&format!("--before-network --interface eth0 {flags}"));
    start.fails_with("the access file or the user database does not answer");
    assert!(!is_open(&daemon, &client));
}

#[test]
fn credentials_for_etcd_that_hang_stop_only_the_following() {
    let (mut daemon, client) = before_a_boot();
    replace_by_pipe(&daemon, "user");
    daemon.start(
        "--interface eth0 --follow etcd://127.0.0.1:2379/a --follow-name a --etcd-user-file user",
    );
    assert!(!is_open(&daemon, &client));
    expect_problem(&daemon, "the credentials for etcd does not answer");
    expect_full_service(&daemon);
    assert!(daemon.stop(Signal::SIGTERM));
}
