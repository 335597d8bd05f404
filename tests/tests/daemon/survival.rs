//! Filtering, counters and commits outlive the daemon.

use std::fs;
use std::net::UdpSocket;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use sanitizer_api::v1::{self, ErrorReason};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::{Host, Mount};
use sanitizer_tests::program::eventually;
use sanitizer_tests::random::Random;

use crate::support::{BLOCK_PORT_9, create, datagram, many_rules, names, refusal, rule};

const START: &str = "--interface eth0";

/// Receives what gets through to UDP port 9.
struct Witness(UdpSocket);

impl Witness {
    /// Proves first that it would see a packet.
    fn new(daemon: &Daemon, client: &Host) -> Self {
        let witness = Self(daemon.host.bind_udp("0.0.0.0:9"));
        witness.0.set_nonblocking(true).unwrap();
        client.wire("eth0").send(&datagram(9));
        eventually("an unblocked packet arrives", || witness.saw_one());
        daemon.apply(BLOCK_PORT_9);
        witness
    }

    fn saw_one(&self) -> bool {
        self.0.recv(&mut [0; 64]).is_ok()
    }
}

#[tokio::test]
async fn kills_at_random_points_lose_no_acknowledged_commit_and_let_nothing_through() {
    let (mut daemon, client) = Daemon::with_client();
    let witness = Witness::new(&daemon, &client);
    let flood = client.wire("eth0").flood(datagram(9));
    let (mut random, mut acknowledged) = (Random::new(0), Vec::new());

    for round in 0..25 {
        let (api, pid, begun) = (daemon.client().await, daemon.pid(), Instant::now());
        api.policy().create_rule(create(rule(&format!("k{round}"), 1))).await.unwrap();
        acknowledged.push(format!("k{round}"));
        // Somewhere in the next few commits, however fast this machine is.
        let delay = begun.elapsed() * random.below(5000) as u32 / 1000;
        let killer = std::thread::spawn(move || {
            std::thread::sleep(delay);
            kill(pid, Signal::SIGKILL).unwrap();
        });
        for name in (0..).map(|index| format!("k{round}-{index}")) {
            if api.policy().create_rule(create(rule(&name, 1))).await.is_err() {
                break;
            }
            acknowledged.push(name);
        }
        killer.join().unwrap();
        daemon.stop(Signal::SIGKILL);
        // And once more, somewhere in its start.
        daemon.spawn(START);
        std::thread::sleep(Duration::from_millis(random.below(400) as u64));
        daemon.stop(Signal::SIGKILL);
        daemon.start(START);

        let stored = names(&daemon.client().await, "").await;
        assert_eq!(acknowledged.iter().find(|name| !stored.contains(name)), None);
    }
    let sent = flood.stop();
    assert!(!witness.saw_one());
    daemon.expect_count("/rules/0/packets", sent);
    daemon.expect_count("/drops/rule", sent);
}

#[test]
fn filtering_goes_on_after_a_stop_until_detach() {
    let (mut daemon, client) = Daemon::with_client();
    daemon.attempt("detach").fails_with("a running sanitizerd has the pin directory");
    assert!(daemon.stop(Signal::SIGTERM));
    assert!(daemon.host.has_xdp("eth0") && !daemon.path("socket").exists());
    let detached = daemon.attempt("detach");
    assert_eq!(detached.stderr, "detached from eth0\n");
    detached.ok();
    assert!(!daemon.host.has_xdp("eth0") && !daemon.path("bpf/pins").exists());
    daemon.attempt("detach").ok();

    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        daemon.start("--interface eth0 --ephemeral");
        client.wire("eth0").send(&datagram(9));
        daemon.expect_count("/protocols/udp/packets", 1);
        daemon.stop(signal);
        eventually("it has detached", || !daemon.host.has_xdp("eth0"));
    }
}

#[test]
fn pins_of_an_unknown_layout_are_rebuilt_without_a_gap() {
    let (mut daemon, client) = Daemon::with_client();
    let witness = Witness::new(&daemon, &client);
    let flood = client.wire("eth0").flood(datagram(9));
    let pins = daemon.path("bpf/pins");
    let listing = || {
        let mut paths: Vec<_> =
            pins.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths
    };
    let before = listing();
    let counters = before.iter().find(|it| it.to_string_lossy().contains("/counters-")).unwrap();

    // As another version would name them; then under this version's name, but the wrong map.
    for (from, to) in [
        (counters.clone(), pins.join("counters-0")),
        (counters.join("latencies"), counters.join("counters")),
    ] {
        daemon.stop(Signal::SIGKILL);
        fs::rename(from, to).unwrap();
        daemon.start(START);
        eventually("it counts again", || daemon.count("/rules/0/packets") > 0);
        assert_eq!(listing(), before);
    }
    flood.stop();
    assert!(!witness.saw_one());
}

#[test]
fn a_second_daemon_on_the_same_state_is_refused() {
    let (daemon, _client) = Daemon::with_client();
    daemon
        .attempt("--interface lo --listen unix:other --ephemeral")
        .fails_with("another sanitizerd is running on state");
    daemon
        .attempt("--interface lo --listen unix:other --state-dir more")
        .fails_with("a running sanitizerd has the pin directory");
    daemon
        .attempt("--interface lo --state-dir more --ephemeral")
        .fails_with("another daemon is listening there");
    daemon.sanctl("status").ok();
}

#[test]
fn a_damaged_store_is_left_alone_and_so_is_the_filter() {
    let (mut daemon, client) = Daemon::with_client();
    let witness = Witness::new(&daemon, &client);
    let flood = client.wire("eth0").flood(datagram(9));
    daemon.stop(Signal::SIGTERM);
    let path = daemon.path("state/store.sqlite");
    let good = fs::read(&path).unwrap();
    let with = |offset: usize, bytes: &[u8]| {
        [&good[..offset], bytes, &good[offset + bytes.len()..]].concat()
    };
    let in_policy = good.windows(7).position(|window| window == b"blocked").unwrap();

    for (bad, words) in [
        (Vec::new(), "is damaged"),
        (good[..good.len() / 2].to_vec(), "is damaged"),
        (with(0, &[0x55; 200]), "is damaged"),
        (with(4096, &[0x55; 4096]), "is damaged"),
        (with(in_policy, b"c"), "its checksum is wrong"),
        (with(60, &999u32.to_be_bytes()), "has format 999"),
    ] {
        fs::write(&path, &bad).unwrap();
        daemon.attempt(START).fails_with(words);
        assert!(fs::read(&path).unwrap() == bad);
    }
    fs::write(&path, good).unwrap();
    daemon.start(START);
    daemon.expect_count("/rules/0/packets", flood.stop());
    assert!(!witness.saw_one());
}

#[tokio::test]
async fn a_full_disk_refuses_writes_but_does_not_stop_a_rollback() {
    let (_client, server) = Host::pair();
    let mut daemon = Daemon::on(&server);
    let _disk = Mount::new("tmpfs", "size=512k", daemon.path("state"));
    daemon.start(START);
    daemon.apply(BLOCK_PORT_9);
    let api = daemon.client().await;
    let stored = fs::read(daemon.path("state/store.sqlite")).unwrap();
    let too_much = v1::Policy { rules: many_rules(30_000), ..Default::default() };
    assert_eq!(refusal(api.apply(too_much, Default::default()).await).0, ErrorReason::StoreFull);
    assert!(fs::read(daemon.path("state/store.sqlite")).unwrap() == stored);
    assert_eq!(daemon.sanctl("status -o json").json()["rule_count"], 1);

    daemon.sanctl(r#"rule add {"name":"lockout","action":"drop"} --confirm-within 6s"#).ok();
    fs::write(daemon.path("state/filler"), vec![0; 1 << 20]).unwrap_err();
    let verdict = || daemon.sanctl("trace --src ::1 --dst ::2 -o json").json()["verdict"].take();
    eventually("the lock-out ends", || verdict() == "pass");
    assert!(daemon.sanctl("status").ok().contains("cannot store the rollback"));

    fs::remove_file(daemon.path("state/filler")).unwrap();
    eventually("the rollback is stored", || !daemon.sanctl("status").ok().contains("PROBLEM"));
    assert_eq!(names(&api, "").await, ["blocked"]);
}

#[test]
fn three_capabilities_are_enough_to_take_the_counters_over() {
    let (client, server) = Host::pair();
    let mut daemon = Daemon::on(&server);
    daemon.launcher = "setpriv --bounding-set=-all,+bpf,+net_admin,+perfmon";
    daemon.write_policy("policy.json", BLOCK_PORT_9);
    for count in 1..=2 {
        daemon.start("--interface eth0 --policy policy.json");
        client.wire("eth0").send(&datagram(9));
        daemon.expect_count("/rules/0/packets", count);
        daemon.stop(Signal::SIGKILL);
    }
}

#[test]
fn a_new_store_does_not_open_a_running_filter() {
    let (mut daemon, client) = Daemon::with_client();
    let witness = Witness::new(&daemon, &client);
    let flood = client.wire("eth0").flood(datagram(9));
    daemon.stop(Signal::SIGTERM);
    for _ in 0..2 {
        daemon.attempt("--interface eth0 --state-dir mistyped").fails_with("this store is new");
    }
    daemon.start("--interface eth0 --state-dir mistyped --policy applied.json");
    daemon.expect_count("/rules/0/packets", flood.stop());
    assert!(!witness.saw_one());
}
