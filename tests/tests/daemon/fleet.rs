//! Hosts that follow a real etcd.

use std::net::Ipv4Addr;
use std::process::Command;

use nix::sys::signal::Signal;
use sanitizer_api::v1::ErrorReason;
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::etcd::{Etcd, FLEET, MEMBER};
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::eventually;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::credentials::Authority;
use crate::support::{create, datagram, feed, listed, refusal, rule};

const MANIFEST: &str = "/test/edge/manifest";
const CHUNKS: &str = "/test/edge/chunks/";
const WAIT: &str = "--wait 60s";

fn following(number: usize) -> String {
    format!("--interface eth0 --follow {FLEET} --follow-name host{number}")
}

fn follower(etcd: &Etcd, more: &str) -> Daemon {
    let mut daemon = Daemon::on(&etcd.neighbour(0));
    daemon.start(&format!("{} {more}", following(0)));
    daemon
}

/// A policy that drops a UDP port from the sources in `list.txt`.
fn blocking(port: u16) -> String {
    let rule = json!({"name": format!("port-{port}"), "protocol": "udp", "dst_port": port, "src": "@listed", "action": "drop"});
    json!({"version": "1", "sets": {"listed": {"files": ["list.txt"]}, "own": {}}, "rules": [rule]})
        .to_string()
}

/// Publishes such a policy, for the source of [`datagram`].
#[track_caller]
fn publish(etcd: &Etcd, port: u16, flags: &str) -> Value {
    etcd.write("list.txt", format!("192.0.2.1\n10.9.0.{port}\n"));
    etcd.write("policy.json", blocking(port));
    etcd.fleet(&format!("apply -f policy.json -o json {flags}")).json()
}

/// Asserts by traffic that a host drops this port, and not the ones beside it.
#[track_caller]
fn assert_blocks(etcd: &Etcd, number: usize, daemon: &Daemon, port: u16) {
    let before = daemon.count("/drops/rule");
    let wire = etcd.host.wire(&format!("to{number}"));
    [port - 1, port + 1, port, port].iter().for_each(|&port| wire.send(&datagram(port)));
    daemon.expect_count("/drops/rule", before + 2);
}

fn problems(daemon: &Daemon) -> String {
    daemon.sanctl("status -o json").json()["problems"].to_string()
}

#[track_caller]
fn expect_problem(daemon: &Daemon, words: &str) {
    eventually(&format!("the status says {words:?}"), || problems(daemon).contains(words));
}

/// Waits until every host has failed, and returns the first one's line.
#[track_caller]
fn failure(etcd: &Etcd, hosts: usize) -> Value {
    let finished = etcd.fleet(&format!("status -o json {WAIT} --hosts {hosts}"));
    finished.fails_with(&format!("{hosts} of {hosts} hosts have failed"));
    serde_json::from_str::<Value>(&finished.stdout).unwrap()["hosts"][0].take()
}

fn manifest(etcd: &Etcd) -> Value {
    etcd.etcdctl(&["get", MANIFEST, "--print-value-only"]).json()
}

/// The hashes of the chunks that the manifest names, and of those that etcd holds.
fn chunks(etcd: &Etcd) -> [Vec<String>; 2] {
    let manifest = manifest(etcd);
    let parts = [&manifest["policy"], &manifest["lists"]["listed"]];
    let named = parts.into_iter().flat_map(|part| part.as_array().unwrap());
    let mut named: Vec<_> = named.map(|hash| hash.as_str().unwrap().to_owned()).collect();
    named.sort();
    let keys = etcd.etcdctl(&["get", CHUNKS, "--prefix", "--keys-only"]).ok();
    [named, keys.split_whitespace().map(|key| key.replace(CHUNKS, "")).collect()]
}

/// Publishes as the manual tells another program to, and so past the checks of `sanctl`.
fn publish_raw(etcd: &Etcd, revision: u64, policy: &str) {
    let hash = hex::encode(Sha256::digest(policy));
    etcd.etcdctl(&["put", &format!("{CHUNKS}{hash}"), policy]).ok();
    let manifest = json!({"format": 1, "revision": revision, "policy": [hash]});
    etcd.etcdctl(&["put", MANIFEST, &manifest.to_string()]).ok();
}

#[test]
fn ten_hosts_converge_through_a_restart_a_compaction_and_a_bad_revision() {
    let mut etcd = Etcd::running();
    let mut daemons: Vec<_> = (0..10).map(|number| Daemon::on(&etcd.neighbour(number))).collect();
    daemons.iter_mut().zip(0..).for_each(|(daemon, number)| daemon.start(&following(number)));
    let all = format!("{WAIT} --hosts 10");
    let assert_all_block = |etcd: &Etcd, daemons: &[Daemon], port| {
        daemons.iter().zip(0..).for_each(|(daemon, n)| assert_blocks(etcd, n, daemon, port));
    };
    assert_eq!(publish(&etcd, 1, &all)["status"]["counts"]["converged"], 10);
    assert_all_block(&etcd, &daemons, 1);

    // While etcd is away, one host starts again, and another falls asleep.
    etcd.kill();
    daemons[0].stop(Signal::SIGKILL);
    daemons[0].start(&following(0));
    daemons.iter().for_each(|daemon| expect_problem(daemon, "out of reach"));
    assert_all_block(&etcd, &daemons, 1);
    daemons[9].signal(Signal::SIGSTOP);
    etcd.start();
    publish(&etcd, 2, "");
    publish(&etcd, 3, "");
    let now = etcd.etcdctl(&["put", "other", "key", "-w", "json"]).json();
    etcd.etcdctl(&["compact", "--physical", &now["header"]["revision"].to_string()]).ok();
    etcd.fleet("status --wait 100ms --hosts 10").fails_with("of 10 hosts have converged in time");
    daemons[9].signal(Signal::SIGCONT);
    etcd.fleet(&format!("status {all}")).ok();
    assert_all_block(&etcd, &daemons, 3);

    publish_raw(&etcd, 4, r#"{"version": "1", "rules": [{"dst_prot": 3, "action": "pass"}]}"#);
    let failed = failure(&etcd, 10);
    assert_eq!(failed["revision"], 3);
    assert!(failed["error"].as_str().unwrap().contains("dst_prot"), "{failed}");
    expect_problem(&daemons[5], "revision 4: the policy: line 1");
    assert_all_block(&etcd, &daemons, 3);

    assert_eq!(publish(&etcd, 5, &format!("{all} -m mended"))["revision"], 5);
    assert_all_block(&etcd, &daemons, 5);
    daemons.iter().for_each(|daemon| eventually("all is well", || problems(daemon) == "[]"));
    // One commit for each revision that it took, lists and all.
    let history = daemons[9].sanctl("history").ok();
    assert_eq!(history.matches("fleet revision").count(), 3, "{history}");
    assert!(history.contains("mended"));
}

#[test]
fn a_host_outlasts_a_deleted_key_and_follows_a_restored_or_replaced_cluster() {
    let mut etcd = Etcd::running();
    let daemon = follower(&etcd, "");
    publish(&etcd, 1, WAIT);
    etcd.kill();
    etcd.run(Command::new("cp").args(["-a", "data", "backup"])).ok();
    etcd.start();
    publish(&etcd, 2, WAIT);

    etcd.etcdctl(&["del", "/test/", "--prefix"]).ok();
    expect_problem(&daemon, "the fleet has no revision");
    assert_blocks(&etcd, 0, &daemon, 2);
    etcd.etcdctl(&["put", MANIFEST, "\x1b[2J"]).ok();
    assert_eq!(failure(&etcd, 1)["revision"], 2);
    etcd.fleet("apply -f policy.json").fails_with("--force");
    assert_eq!(publish(&etcd, 3, &format!("{WAIT} --force"))["revision"], 1);
    assert_blocks(&etcd, 0, &daemon, 3);

    // Each of these is a revision 1 too.
    etcd.kill();
    etcd.run(Command::new("sh").args(["-ec", "rm -r data; mv backup data"])).ok();
    etcd.start();
    eventually("the backup is in force", || daemon.sanctl("get").ok().contains("port-1"));
    etcd.kill();
    std::fs::remove_dir_all(etcd.path("data")).unwrap();
    etcd.start();
    expect_problem(&daemon, "the fleet has no revision");
    assert_blocks(&etcd, 0, &daemon, 1);
    assert_eq!(publish(&etcd, 4, WAIT)["revision"], 1);
    assert_blocks(&etcd, 0, &daemon, 4);
}

#[test]
fn a_long_list_travels_in_chunks_that_are_kept_mended_and_collected() {
    let etcd = Etcd::running();
    let address = |index: u32| format!("{}\n", Ipv4Addr::from_bits(0x6400_0000 + index * 301));
    let list: String = (0..150_000).map(address).collect();
    let apply = |flags: &str| etcd.fleet(&format!("apply -f policy.json -o json {flags}")).json();
    etcd.write("policy.json", blocking(1));
    etcd.write("list.txt", &list);
    assert!(apply("--dry-run")["bytes_written"].as_u64().unwrap() > 2_000_000);
    assert_eq!(etcd.etcdctl(&["get", "/", "--prefix"]).ok(), "");
    apply("--if-revision 0");
    assert_eq!(apply("")["changed"], false);

    let damaged = manifest(&etcd)["lists"]["listed"][2].take();
    etcd.etcdctl(&["put", &format!("{CHUNKS}{}", damaged.as_str().unwrap()), "::/0"]).ok();
    let daemon = follower(&etcd, "");
    assert!(failure(&etcd, 1)["error"].as_str().unwrap().contains("missing or damaged"));
    assert_eq!(daemon.sanctl("status -o json").json()["revision"], 0);
    assert_eq!(apply(WAIT)["chunks_written"], 1);

    etcd.write("list.txt", list + "1.2.3.4");
    etcd.fleet("apply -f policy.json --if-revision 1").fails_with("at revision 2, not 1");
    assert_eq!(apply(WAIT)["chunks_written"], 1);
    for held in ["1.2.3.4", &address(0), &address(149_999)] {
        daemon.sanctl(&format!("set test listed {held}")).ok();
    }
    let [named, stored] = chunks(&etcd);
    assert_eq!(named, stored);
}

#[test]
fn a_suspect_list_is_published_only_by_force_which_reaches_a_host_that_missed_it() {
    let etcd = Etcd::running();
    let mut daemon = follower(&etcd, "");
    etcd.write("policy.json", blocking(1));
    let apply = |list: String, flags: &str| {
        etcd.write("list.txt", list);
        etcd.fleet(&format!("apply -f policy.json {flags}"))
    };
    let all = format!("{WAIT} --hosts 1");
    apply(feed(1000), &all).ok();
    apply(feed(499), "--dry-run").fails_with("lose over half");
    apply(feed(1000) + "64.0.0.0/2\n", "").fails_with("far more IPv4 addresses");
    apply(feed(999) + "45.9.148.0/2", "").fails_with("looks cut off");
    assert_eq!(manifest(&etcd)["revision"], 1);

    // It misses small steps that add up to a large one, and then a forced step.
    for (missed, last) in [((600, ""), 400), ((100, "--force"), 101)] {
        daemon.stop(Signal::SIGTERM);
        apply(feed(missed.0), missed.1).ok();
        apply(feed(last), "").ok();
        daemon.start(&following(0));
        etcd.fleet(&format!("status {all}")).ok();
        assert_eq!(listed(&daemon, "listed"), last);
    }

    // In a new cluster the publisher has nothing to compare with, and the host has.
    etcd.etcdctl(&["del", MANIFEST]).ok();
    for count in [10, 11] {
        apply(feed(count), &all).fails_with("1 of 1 hosts have failed");
        expect_problem(&daemon, "publish it with --force");
        assert_eq!(listed(&daemon, "listed"), 101);
    }
    apply(feed(11), &format!("{all} --force")).ok();
    assert_eq!(listed(&daemon, "listed"), 11);
}

#[test]
fn publishers_that_race_never_share_a_revision_or_lose_a_chunk() {
    let etcd = Etcd::running();
    etcd.write("list.txt", "192.0.2.1");
    (0..4).for_each(|port| etcd.write(&format!("{port}.json"), blocking(port)));
    let mut made = Vec::new();
    for _ in 0..5 {
        let attempt = |port| etcd.fleet(&format!("apply -f {port}.json -o json --force"));
        let finished = std::thread::scope(|scope| {
            [0, 1, 2, 3].map(|port| scope.spawn(move || attempt(port))).map(|one| one.join())
        });
        for one in finished.map(Result::unwrap) {
            match one.status {
                Some(0) => made.push(one.json()["revision"].as_u64().unwrap()),
                _ => one.fails_with("someone else has published"),
            }
        }
        let [named, stored] = chunks(&etcd);
        assert!(named.iter().all(|hash| stored.contains(hash)));
    }
    made.sort();
    assert_eq!(made, Vec::from_iter(1..=manifest(&etcd)["revision"].as_u64().unwrap()));
}

#[tokio::test]
async fn the_followed_owner_is_the_fleets_from_its_first_revision_on() {
    let etcd = Etcd::running();
    let mut daemon = Daemon::on(&etcd.neighbour(0));
    daemon.write("seed.json", blocking(7));
    daemon.write("list.txt", "192.0.2.1");
    let seeded = format!("{} --policy seed.json", following(0));
    daemon.start(&seeded);
    assert_blocks(&etcd, 0, &daemon, 7);
    publish(&etcd, 1, WAIT);

    let refused = daemon.client().await.policy().create_rule(create(rule("local", 9))).await;
    assert_eq!(refusal(refused).0, ErrorReason::OwnerFollowsFleet);
    for write in ["apply -f seed.json", "rollback", "set load listed list.txt", "set delete own"] {
        daemon.sanctl(write).fails_with("follows a fleet");
    }
    for write in ["apply -f seed.json --owner local", "set add listed ::9", "set load own list.txt"]
    {
        daemon.sanctl(write).ok();
    }
    publish(&etcd, 2, WAIT);
    daemon.sanctl("set test listed ::9").ok();
    daemon.sanctl("set test own 192.0.2.1").ok();
    assert_blocks(&etcd, 0, &daemon, 7);

    publish_raw(&etcd, 3, r#"{"version": "1", "owner": "local"}"#);
    assert!(failure(&etcd, 1)["error"].as_str().unwrap().contains("--follow-owner"));
    publish(&etcd, 4, WAIT);

    // What was changed while it followed nothing gives way, though the revision is the same.
    daemon.stop(Signal::SIGTERM);
    daemon.start("--interface eth0");
    daemon.sanctl("rule delete port-4").ok();
    daemon.stop(Signal::SIGTERM);
    daemon.start(&seeded);
    eventually("the revision is back", || daemon.sanctl("get").ok().contains("port-4"));
}

#[test]
fn a_revision_that_cuts_a_host_off_is_rolled_back() {
    let etcd = Etcd::running();
    let daemon = follower(&etcd, "");
    publish(&etcd, 1, &format!("{WAIT} --confirm-within 60s"));
    assert!(daemon.sanctl("status -o json").json()["owners"][0]["confirm_deadline"].is_null());

    etcd.write("closed.json", r#"{"version": "1", "default_action": "drop"}"#);
    let closing = etcd.fleet(&format!("apply -f closed.json --confirm-within 1s {WAIT}"));
    closing.fails_with("1 of 1 hosts have failed");
    assert!(closing.stdout.contains("revision 2 was rolled back"), "{}", closing.stdout);
    assert_eq!(failure(&etcd, 1)["revision"], 1);
    assert_blocks(&etcd, 0, &daemon, 1);

    let again = etcd.fleet(&format!("apply -f closed.json --force {WAIT}"));
    assert!(again.stdout.contains("revision 3 was rolled back"), "{again:?}");
    assert_eq!(manifest(&etcd)["confirm_within_seconds"], 1);
    publish(&etcd, 3, &format!("{WAIT} --confirm-within 0s"));
    assert!(manifest(&etcd)["confirm_within_seconds"].is_null());
}

#[test]
fn a_hostname_that_is_set_late_is_reported() {
    let etcd = Etcd::running();
    let mut daemon = Daemon::on(&etcd.neighbour(0));
    daemon.launcher = "unshare --uts";
    daemon.start(&format!("--interface eth0 --follow {FLEET}"));
    let rename = format!("--target {} --uts hostname named-late", daemon.pid());
    sanitizer_tests::program::run(Command::new("nsenter").args(rename.split(' '))).ok();
    publish(&etcd, 1, "");
    eventually("it has the new name", || etcd.fleet("status").stdout.contains("named-late"));
}

#[test]
fn two_hosts_of_one_name_are_found_out() {
    let etcd = Etcd::running();
    let _first = follower(&etcd, "");
    let mut second = Daemon::on(&etcd.neighbour(1));
    second.start(&following(0));
    expect_problem(&second, "the fleet has no revision");
    publish(&etcd, 1, "");
    eventually("the status says so", || etcd.fleet("status").ok().contains("--follow-name"));
}

#[test]
fn tls_certificates_and_passwords_are_checked_and_read_anew() {
    let (mut etcd, authority) = (Etcd::create(), Authority::new());
    for name in ["etcd", "root", "nobody"] {
        let (certificate, key) = authority.issue(name);
        etcd.write(&format!("{name}.pem"), certificate);
        etcd.write(&format!("{name}.key"), key);
    }
    etcd.write("ca.pem", authority.anonymous().ca.unwrap());
    etcd.write("other-ca.pem", Authority::new().anonymous().ca.unwrap());
    etcd.has_tls = true;
    etcd.start();
    for command in [
        "user add root:unused",
        "user grant-role root root",
        "user add host:secret",
        "role add host",
        "role grant-permission host --prefix read /test/edge/",
        "role grant-permission host --prefix write /test/edge/hosts/",
        "user grant-role host host",
        "auth enable",
    ] {
        etcd.etcdctl(&command.split(' ').collect::<Vec<_>>()).ok();
    }
    let tls = |ca: &str, name: &str| {
        let [ca, name] = [ca, name].map(|file| etcd.path(file).display().to_string());
        format!("--etcd-ca {ca}.pem --etcd-cert {name}.pem --etcd-key {name}.key")
    };

    etcd.write("user", "host:outdated\n");
    let user = format!("{} --etcd-user-file {}", tls("ca", "nobody"), etcd.path("user").display());
    let daemon = follower(&etcd, &user);
    expect_problem(&daemon, "authentication failed");
    etcd.write("user", "\u{feff}host:secret\r\n");
    publish(&etcd, 1, &format!("{WAIT} {}", tls("ca", "root")));
    assert_blocks(&etcd, 0, &daemon, 1);

    etcd.fleet(&format!("apply -f policy.json --force {user}")).fails_with("permission denied");
    etcd.fleet(&format!("status {}", tls("ca", "nobody"))).fails_with("permission denied");
    etcd.fleet(&format!("status {}", tls("other-ca", "root"))).fails_with("certificate");
    for without_certificate in ["status", "status --etcd-ca ca.pem"] {
        etcd.fleet(without_certificate).fails_with("cannot use etcd");
    }
}

#[test]
fn bad_flags_stop_the_daemon_and_a_silent_etcd_does_not() {
    let host = Host::create();
    host.shell("ip address add 192.0.2.2/32 dev lo");
    let mut daemon = Daemon::on(&host);
    let follow = format!("--interface lo --follow etcd://{MEMBER}/test");
    let authority = Authority::new();
    authority.install(&daemon, "one");
    authority.install(&daemon, "two");
    daemon.write("user", "no colon");
    for (flags, words) in [
        ("--etcd-user-file user", "not sent in plain text"),
        ("--etcd-ca one.pem --etcd-user-file user", "USER:PASSWORD"),
        ("--etcd-ca absent.pem", "absent.pem"),
        ("--etcd-ca one.key", "no certificate"),
        ("--etcd-ca one.pem --etcd-cert one.pem --etcd-key two.key", "two.key"),
        ("--follow-name a/b", "--follow-name"),
        ("--follow-owner a/b", "--follow-owner"),
    ] {
        daemon.attempt(&format!("{follow} {flags}")).fails_with(words);
    }

    let silent = host.listen(MEMBER);
    daemon.start(&format!("{follow} --follow-name host"));
    drop(silent);
    eventually("the first call has failed", || daemon.log().contains("out of reach"));
    assert!(daemon.log().find("ready") < daemon.log().find("out of reach"));
    assert!(daemon.stop(Signal::SIGTERM));
}

#[test]
fn a_host_whose_store_is_damaged_takes_revisions_and_leaves_the_store_alone() {
    let etcd = Etcd::running();
    let mut daemon = follower(&etcd, "");
    let all = format!("{WAIT} --hosts 1");
    publish(&etcd, 1, &all);
    daemon.stop(Signal::SIGTERM);
    daemon.attempt("detach").ok();
    daemon.write("state/store.sqlite", "garbage");

    daemon.start(&following(0));
    eventually("the revision is back", || daemon.sanctl("get").ok().contains("port-1"));
    assert_blocks(&etcd, 0, &daemon, 1);
    publish(&etcd, 5, &format!("{all} --confirm-within 30s"));
    assert_blocks(&etcd, 0, &daemon, 5);
    expect_problem(&daemon, "is damaged");
    daemon.sanctl("set add own 198.51.100.7").fails_with("the daemon runs without its store");
    assert_eq!(std::fs::read(daemon.path("state/store.sqlite")).unwrap(), b"garbage");
}
