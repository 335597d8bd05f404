//! IPv4-mapped addresses mean IPv4, wherever a user gives one.

use std::net::IpAddr;

use nix::sys::signal::Signal;
use rusqlite::{Connection, params};
use sanitizer_policy::sets::{Entry, List};
use sanitizer_tests::daemon::Daemon;

use crate::support::datagram;

const BLOCKING: &str =
    r#""sets": {"blocked": {}}, "rules": [{"name": "block", "src": "@blocked", "action": "drop"}]"#;

fn drops(daemon: &Daemon, src: &str) -> bool {
    let trace = format!("trace -o json --protocol udp --src {src} --dst 192.0.2.2");
    daemon.sanctl(&trace).json()["verdict"] == "drop"
}

fn entries(daemon: &Daemon) -> String {
    let listing = daemon.sanctl("set list blocked").ok();
    listing.lines().filter_map(|line| line.split(' ').next()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_mapped_entry_blocks_the_ipv4_client_and_a_bogon_list_does_not() {
    let (daemon, client) = Daemon::with_client();
    daemon.apply(BLOCKING);
    daemon.write("list", "::ffff:0:0/96\n::/8\n::ffff:203.0.113.0/120\n");
    daemon.sanctl("set load blocked list").ok();
    assert!(drops(&daemon, "203.0.113.9") && !drops(&daemon, "192.0.2.1"));

    daemon.sanctl("set add blocked ::ffff:192.0.2.1").ok();
    assert_eq!(entries(&daemon), "203.0.113.0/24 ::/8 192.0.2.1");
    client.wire("eth0").send(&datagram(9));
    daemon.expect_count("/drops/rule", 1);
    daemon.sanctl("set test blocked ::ffff:192.0.2.1 192.0.2.1").ok();
    assert!(drops(&daemon, "::ffff:192.0.2.1"));

    daemon.sanctl("set delete blocked ::ffff:192.0.2.1").ok();
    assert_eq!(daemon.sanctl("set test blocked ::ffff:192.0.2.1").status, Some(1));
    daemon.sanctl("set add blocked ::ffff:192.0.2.0/24").fails_with("write 192.0.2.0/24");
}

#[test]
fn a_policy_means_ipv4_by_them_and_reads_back_as_written() {
    let (daemon, _client) = Daemon::with_client();
    daemon.apply(
        r#""sets": {"blocked": {"entries": ["::ffff:10.0.0.1", "::ffff:0:0/96"]}}, "rules": [
        {"name": "own", "src": "::ffff:10.1.0.0/112", "action": "drop"},
        {"name": "wide", "src": ["@blocked", "::ffff:0:0/96", "::/0"], "action": "drop"}]"#,
    );
    assert!(
        drops(&daemon, "10.0.0.1") && drops(&daemon, "10.1.2.3") && !drops(&daemon, "10.2.0.0")
    );
    assert!(daemon.sanctl("get").ok().contains("::ffff:10.1.0.0/112"));
}

#[test]
fn those_that_a_store_holds_are_enforced_and_can_be_deleted() {
    let (mut daemon, _client) = Daemon::with_client();
    daemon.apply(BLOCKING);
    daemon.write("list", "10.9.9.9\n");
    daemon.sanctl("set load blocked list").ok();
    daemon.sanctl("set add blocked 10.0.0.1 10.0.0.2").ok();
    daemon.stop(Signal::SIGTERM);

    let list: List =
        [Entry::from("::ffff:10.0.0.3".parse::<IpAddr>().unwrap())].into_iter().collect();
    let (store, digest) =
        (Connection::open(daemon.path("state/store.sqlite")).unwrap(), list.digest().to_string());
    store
        .execute("UPDATE added SET prefix = '::ffff:' || replace(prefix, '/32', '/128')", [])
        .unwrap();
    store.execute("INSERT INTO lists VALUES (?, ?)", params![digest, list.to_bytes()]).unwrap();
    store.execute("UPDATE loads SET digest = ?", [digest]).unwrap();
    drop(store);

    daemon.start("--interface eth0");
    assert!(["10.0.0.1", "10.0.0.2", "10.0.0.3"].iter().all(|src| drops(&daemon, src)));
    daemon.sanctl("set delete blocked 10.0.0.1").ok();
    daemon.stop(Signal::SIGTERM);
    daemon.start("--interface eth0");
    assert_eq!(entries(&daemon), "10.0.0.3 10.0.0.2");
}
