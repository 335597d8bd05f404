//! A store that is of no use at the start leaves the host neither open nor with less than it had.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use nix::sys::signal::Signal;
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::data::in_repository;
use sanitizer_tests::exporter::{self, Scrape};
use sanitizer_tests::hosts::{Host, Mount};
use sanitizer_tests::program::{eventually, run};

use crate::support::{BLOCK_PORT_9, arrives, confined, problems, signature};

const BOOT: &str = "--before-network --interface eth0 --policy policy.json";
const STORE: &str = "state/store.sqlite";
const BLOCK_PORT_10: &str = r#""rules": [{"protocol": "udp", "dst_port": 10, "action": "drop"}]"#;

struct Lab {
    daemon: Daemon,
    client: Host,
}

impl Lab {
    /// Not yet started. The policy file drops port 9.
    fn new() -> Self {
        let (client, server) = Host::pair();
        let daemon = Daemon::on(&server);
        daemon.write_policy("policy.json", BLOCK_PORT_9);
        Self { daemon, client }
    }

    /// Running, with something of each kind in its store. Another owner drops port 10.
    fn filled() -> Self {
        let mut lab = Self::new();
        lab.daemon.start(BOOT);
        lab.daemon.write("list", "203.0.113.0/24\n");
        lab.daemon.write("test.rules", signature(1, ""));
        for command in [
            r#"rule add --owner other {"protocol":"udp","dst_port":10,"action":"drop"}"#,
            "set load --owner other feed list",
            "set add --owner other feed 198.51.100.7",
            "signatures upload mine test.rules",
            "signatures disable 1",
            "offload start eth0 --consumer watch",
            "interface attach eth0",
        ] {
            lab.daemon.sanctl(command).ok();
        }
        lab
    }

    fn power_off(&mut self) {
        self.daemon.stop(Signal::SIGTERM);
        self.daemon.attempt("detach").ok();
    }

    fn open_ports(&self) -> Vec<u16> {
        let is_open = |port: &u16| {
            arrives(&self.client, &self.daemon.host, &format!("192.0.2.2:{port}"), b"hello")
        };
        [9, 10].into_iter().filter(is_open).collect()
    }

    #[track_caller]
    fn expect_only_the_file(&self, cause: &str) {
        assert_eq!(self.open_ports(), [10], "{cause}");
        let problems = problems(&self.daemon);
        assert!(problems.len() == 1 && problems[0].contains(cause), "{cause}: {problems:?}");
        assert!(self.daemon.log().contains(&format!("ERROR {}", problems[0])));
        self.daemon.sanctl(r#"rule add {"action":"drop"}"#).fails_with(cause);
    }
}

/// The store's bytes after some SQL.
fn edited(daemon: &Daemon, store: &[u8], statements: &str) -> Vec<u8> {
    daemon.write("edited", store);
    let script = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])";
    run(Command::new("python3").args(["-c", script]).arg(daemon.path("edited")).arg(statements))
        .ok();
    fs::read(daemon.path("edited")).unwrap()
}

#[test]
fn after_a_boot_the_policy_file_is_enforced_and_the_store_is_left_alone() {
    let mut lab = Lab::filled();
    lab.power_off();
    let good = fs::read(lab.daemon.path(STORE)).unwrap();
    let with = |offset: usize, bytes: &[u8]| {
        [&good[..offset], bytes, &good[offset + bytes.len()..]].concat()
    };
    let after = |statements| edited(&lab.daemon, &good, statements);
    let released = in_repository("tests/compatibility/stores/format-1-v0.1.0/store.sqlite");
    let released = fs::read(released).unwrap();
    let cases = [
        (Vec::new(), "is damaged"),
        (b"garbage".repeat(1000), "is damaged"),
        (good[..good.len() / 2].to_vec(), "is damaged"),
        (with(4096, &[0x55; 4096]), "is damaged"),
        (with(60, &999u32.to_be_bytes()), "has format 999"),
        (after("DROP TABLE settings"), "no such table"),
        (after("UPDATE commits SET summary = x'ff'"), "is damaged"),
        (after("UPDATE lists SET entries = x'00'"), "checksum"),
        (after("UPDATE added SET prefix = 'x'"), "the entry \"x\""),
        (after("UPDATE interfaces SET mode = 'x'"), "is damaged"),
        (after("UPDATE settings SET value = '{' WHERE name = 'offloads'"), "offload settings"),
        (after("UPDATE signature_files SET content = ''"), "checksum"),
        // One of an earlier format is not migrated either.
        (edited(&lab.daemon, &released, "UPDATE commits SET policy = x'00'"), "checksum"),
    ];
    for (bad, cause) in cases {
        lab.daemon.write(STORE, &bad);
        lab.daemon.start(BOOT);
        lab.expect_only_the_file(cause);
        lab.power_off();
        assert!(fs::read(lab.daemon.path(STORE)).unwrap() == bad, "{cause}");
    }
}

#[test]
fn a_link_to_a_missing_store_stays_and_a_cut_or_missing_list_leaves_the_rules_in_force() {
    let mut lab = Lab::new();
    fs::create_dir(lab.daemon.path("state")).unwrap();
    std::os::unix::fs::symlink("/unmounted/store.sqlite", lab.daemon.path(STORE)).unwrap();
    lab.daemon.write("list", "45.9.1.0/24\n45.9.2.0/24\n45.9.148.0/2");
    lab.daemon.write("good", "203.0.113.0/24\n");
    let sets = r#""sets": {"absent": {"files": ["lost"]}, "feed": {"files": ["list"]}, "sound": {"files": ["good"]}}"#;
    lab.daemon.write("policy.json", format!(r#"{{"version": "1", {sets}, {BLOCK_PORT_9}}}"#));
    lab.daemon.start(BOOT);

    assert_eq!(lab.open_ports(), [10]);
    assert_eq!(lab.daemon.sanctl("set list feed").ok(), "");
    let problems = problems(&lab.daemon).concat();
    assert!(
        problems.contains("a link to a missing file") && problems.contains("looks cut off"),
        "{problems}"
    );
    assert!(problems.contains(r#"set "absent": "lost""#), "{problems}");
    assert_eq!(lab.daemon.sanctl("set list sound").ok(), "203.0.113.0/24\n");
    assert!(lab.daemon.path(STORE).is_symlink());
}

#[test]
fn the_same_holds_for_a_state_directory_that_cannot_be_used() {
    let mut lab = Lab::new();
    lab.daemon.write("file", "");
    lab.daemon.start(&format!("{BOOT} --state-dir file"));
    lab.expect_only_the_file("File exists");
    lab.power_off();

    let _disk = Mount::new("tmpfs", "size=256k", lab.daemon.path("small"));
    fs::write(lab.daemon.path("small/filler"), vec![0; 1 << 20]).unwrap_err();
    lab.daemon.start(&format!("{BOOT} --state-dir small"));
    lab.expect_only_the_file("is full");
    lab.power_off();

    // There is room for a new store, but not for its first policy.
    fs::remove_file(lab.daemon.path("small/filler")).unwrap();
    let wordy = format!(r#", {{"description": "{}", "action": "pass"}}"#, "x".repeat(4000));
    let rules = format!("{}{}]", BLOCK_PORT_9.trim_end_matches(']'), wordy.repeat(100));
    lab.daemon.write_policy("policy.json", &rules);
    lab.daemon.start(&format!("{BOOT} --state-dir small"));
    lab.expect_only_the_file("is full");
    lab.power_off();

    fs::create_dir(lab.daemon.path("state")).unwrap();
    fs::set_permissions(lab.daemon.path("state"), fs::Permissions::from_mode(0o000)).unwrap();
    confined(&mut lab.daemon, 64_001, 64_001, &["BPF", "PERFMON", "NET_ADMIN"].map(String::from));
    lab.daemon.start(BOOT);
    lab.expect_only_the_file("Permission denied");
}

#[test]
fn without_its_store_the_daemon_follows_its_file_and_refuses_what_it_would_forget() {
    let mut lab = Lab::filled();
    lab.daemon.sanctl("backup backup").ok();
    lab.power_off();
    lab.daemon.write(STORE, "garbage");
    lab.daemon.attempt("--interface eth0").fails_with("no --policy to fall back on");
    lab.daemon.write("bad.json", "{");
    lab.daemon.attempt("--interface eth0 --policy bad.json").fails_with("the policy file is bad");
    lab.daemon.start(BOOT);

    for command in [
        "apply -f policy.json",
        "apply -f policy.json --dry-run",
        "rollback",
        "set load feed list",
        "signatures upload mine test.rules",
        "signatures disable 1",
        "offload start eth0",
        "interface detach eth0",
        "sampling 5",
        "backup backup",
    ] {
        lab.daemon.sanctl(command).fails_with("the daemon runs without its store");
    }
    let _exporter = exporter::start(&lab.daemon, "--server d=unix:socket");
    fs::set_permissions(lab.daemon.path("socket"), fs::Permissions::from_mode(0o666)).unwrap();
    let scrape = Scrape::of(&lab.daemon.host);
    scrape.expect(r#"store_failed{daemon="d"} 1"#);
    scrape.expect(r#"problems{daemon="d"} 1"#);

    lab.daemon.write_policy("policy.json", BLOCK_PORT_10);
    lab.daemon.signal(Signal::SIGHUP);
    eventually("the file is applied", || lab.open_ports() == [9]);
    lab.daemon.write_policy("policy.json", BLOCK_PORT_9);
    lab.daemon.stop(Signal::SIGKILL);
    lab.daemon.start(BOOT);
    lab.expect_only_the_file("is damaged");

    lab.daemon.stop(Signal::SIGTERM);
    fs::copy(lab.daemon.path("backup"), lab.daemon.path(STORE)).unwrap();
    lab.daemon.start(BOOT);
    assert!(lab.open_ports().is_empty() && problems(&lab.daemon).is_empty());

    // The pinned filter has the other owner's rule again, which the file lacks.
    lab.daemon.stop(Signal::SIGTERM);
    lab.daemon.write(STORE, "garbage");
    lab.daemon.attempt(BOOT).fails_with("the running filter stays as it is");
    assert!(lab.open_ports().is_empty());
}

const WITH_TWO_FILES: &str = r#"{"version": "1", "sets": {"feed": {"files": ["one", "other"]}},
    "rules": [{"src": "@feed", "protocol": "udp", "dst_port": 9, "action": "drop"}]}"#;

#[test]
fn with_nothing_stored_a_boot_enforces_the_lists_that_are_sound() {
    for other in [None, Some("<html>\n"), Some("45.9.1.0/24\n45.9.2.0/24\n45.9.148.0/2")] {
        let mut lab = Lab::new();
        lab.daemon.write("policy.json", WITH_TWO_FILES);
        lab.daemon.write("one", "192.0.2.1\n");
        if let Some(text) = other {
            lab.daemon.write("other", text);
        }
        lab.daemon.start(BOOT);
        assert_eq!(lab.open_ports(), [10], "{other:?}");
        assert_eq!(lab.daemon.sanctl("set list feed").ok(), "192.0.2.1\n");
        assert!(problems(&lab.daemon).concat().contains(r#"set "feed": "other""#), "{other:?}");

        lab.daemon.write("other", "203.0.113.9\n");
        lab.daemon.signal(Signal::SIGHUP);
        eventually("all is well", || problems(&lab.daemon).is_empty());
        assert_eq!(lab.daemon.sanctl("set list feed").ok(), "192.0.2.1\n203.0.113.9\n");
    }
}

#[test]
fn with_nothing_stored_a_restart_takes_no_list_from_a_running_filter() {
    let mut lab = Lab::new();
    fs::create_dir(lab.daemon.path("state")).unwrap();
    lab.daemon.write(STORE, "garbage");
    lab.daemon.write("policy.json", WITH_TWO_FILES);
    lab.daemon.write("one", "192.0.2.1\n");
    lab.daemon.write("other", "203.0.113.9\n");
    lab.daemon.start(BOOT);
    lab.daemon.stop(Signal::SIGTERM);
    fs::remove_file(lab.daemon.path("one")).unwrap();

    lab.daemon.attempt(BOOT).fails_with("the running filter stays as it is");
    fs::remove_file(lab.daemon.path(STORE)).unwrap();
    lab.daemon.attempt(BOOT).fails_with("the running filter stays as it is");
    assert_eq!(lab.open_ports(), [10]);
}
