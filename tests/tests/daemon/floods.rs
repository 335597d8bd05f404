//! Limits, bans and SYN cookies between test hosts.

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::sys::socket::{Backlog, listen};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::{Host, pin_to_cpu};
use sanitizer_tests::packet::{Packet, SYN, TCP, UDP};
use sanitizer_tests::program::{PATIENCE, eventually};

/// The server has the address that test frames go to. A veth takes frames from XDP only with GRO on.
fn start(arguments: &str, members: &str) -> (Daemon, Host) {
    let (client, server) = Host::pair();
    client.shell("ethtool -L eth0 rx 2 tx 2; ethtool -K eth0 gro on");
    server.shell(
        "ethtool -L eth0 rx 2 tx 2; ip link set eth0 address 02:00:00:00:00:02
        ip route add default via 192.0.2.1; ip route add default via 2001:db8::1",
    );
    let mut daemon = Daemon::on(&server);
    daemon.write("test.rules", r#"alert ip any any -> any any (content:"evil payload"; sid:7;)"#);
    daemon.start(&format!("--interface eth0 {arguments}"));
    daemon.apply(members);
    (daemon, client)
}

fn from(src: &str) -> Packet {
    Packet { src: src.parse().unwrap(), ..Packet::v4(UDP) }
}

fn is_banned(daemon: &Daemon, address: &str) -> bool {
    daemon.sanctl(&format!("set test banned {address}")).status == Some(0)
}

#[test]
fn a_limit_holds_across_two_queues() {
    for per in ["rule", "src"] {
        let limit = format!(r#"{{"packets_per_second": 1000, "burst": 500, "per": "{per}"}}"#);
        let (daemon, client) =
            start("", &format!(r#""rules": [{{"protocol": "udp", "limit": {limit}}}]"#));
        let (wires, begun) = ([(); 2].map(|()| client.wire("eth0")), Instant::now());
        let rounds = &std::sync::Mutex::new(Vec::new());
        std::thread::scope(|scope| {
            for (cpu, wire) in wires.iter().enumerate() {
                scope.spawn(move || {
                    pin_to_cpu(cpu);
                    while begun.elapsed() < Duration::from_secs(3) {
                        rounds.lock().unwrap().push(begun.elapsed().as_secs_f64());
                        (1..=16).for_each(|port| {
                            wire.send(&Packet { ports: (port, 9), ..Packet::v4(UDP) }.frame())
                        });
                        std::thread::sleep(Duration::from_micros(500));
                    }
                });
            }
        });
        let allowed = 500.0 + 1000.0 * begun.elapsed().as_secs_f64();
        // On a busy machine the senders pause, and may not make up for it.
        let rounds = rounds.lock().unwrap();
        let sending: f64 = rounds.windows(2).map(|pair| (pair[1] - pair[0]).min(0.016)).sum();
        let due = 500.0 + 1000.0 * sending;
        let dropped = daemon.count("/drops/rate_limit");
        let passed = (daemon.count("/protocols/udp/packets") - dropped) as f64;
        assert!(
            dropped > 1000 && (0.95 * due..1.05 * allowed).contains(&passed),
            "{passed} passed, of {due} to {allowed}, and {dropped} were dropped"
        );
        let queues = daemon
            .host
            .shell("ethtool -S eth0 | grep -c 'rx_queue_._xdp_packets: [1-9][0-9][0-9]'");
        assert_eq!(queues.trim(), "2");
    }
}

fn banning(seconds: u32) -> String {
    format!(
        r#""sets": {{"banned": {{}}, "never_ban": {{"entries": ["198.51.100.9"]}}}},
        "rules": [
            {{"src": "@banned", "action": "drop"}},
            {{"protocol": "udp", "limit": {{"packets_per_second": 0.01, "burst": 1, "per": "src",
                "ban": {{"set": "banned", "seconds": {seconds}, "even_if_forged": true}}}}}}]"#
    )
}

#[test]
fn a_ban_spares_whom_it_should_survives_a_restart_and_can_be_lifted() {
    let (mut daemon, client) = start("", &banning(3600));
    let (wire, spared) = (client.wire("eth0"), ["192.0.2.1", "192.0.2.2", "198.51.100.9"]);
    for src in spared.into_iter().chain(["198.51.100.1"]) {
        (0..3).for_each(|_| wire.send(&from(src).frame()));
    }
    daemon.expect_count("/drops/rate_limit", 7);
    daemon.expect_count("/drops/rule", 1);
    let listing = daemon.sanctl("set list banned").ok();
    assert!(listing.starts_with("198.51.100.1  # banned until") && listing.lines().count() == 1);

    daemon.stop(Signal::SIGKILL);
    daemon.start("--interface eth0");
    wire.send(&from("198.51.100.1").frame());
    daemon.expect_count("/drops/rule", 2);
    daemon.sanctl("set add never_ban 198.51.100.1").ok();
    assert!(!is_banned(&daemon, "198.51.100.1"));
    daemon.sanctl("set delete never_ban 198.51.100.1").ok();
    assert!(is_banned(&daemon, "198.51.100.1"));
    daemon.sanctl("set delete banned 198.51.100.0/24").ok();
    assert!(!is_banned(&daemon, "198.51.100.1"));
}

#[test]
fn a_ban_outlasts_an_upgrade_that_changes_the_counters() {
    let (mut daemon, client) = start("", &banning(3600));
    let (wire, pins) = (client.wire("eth0"), daemon.path("bpf/pins"));
    (0..2).for_each(|_| wire.send(&from("198.51.100.1").frame()));
    daemon.expect_count("/drops/rate_limit", 1);
    // Version 0.1.0 has had them among the counters.
    for more in ["true", "mv bans counters-0"] {
        daemon.stop(Signal::SIGKILL);
        daemon.host.shell(&format!("cd {}; mv counters-* counters-0; {more}", pins.display()));
        daemon.start("--interface eth0");
        wire.send(&from("198.51.100.1").frame());
        daemon.expect_count("/drops/rule", 1);
    }
}

#[test]
fn deleting_an_address_names_the_wider_ban_that_it_lifts() {
    let by_prefix = banning(3600).replace(r#""per""#, r#""ipv4_prefix": 24, "per""#);
    let (daemon, client) = start("", &by_prefix);
    for src in ["203.0.113.1", "203.0.113.2", "198.51.100.1", "198.51.100.2"] {
        client.wire("eth0").send(&from(src).frame());
    }
    daemon.expect_count("/drops/rate_limit", 2);
    let planned = daemon.sanctl("set delete banned 0.0.0.0/0 --dry-run -o json").json();
    assert_eq!(planned["lifted_bans"], serde_json::json!(["198.51.100.0/24", "203.0.113.0/24"]));
    let answer = daemon.sanctl("set delete banned 203.0.113.77").ok();
    assert_eq!(answer, "1 deleted\nlifted the ban on 203.0.113.0/24\n");
    assert!(!is_banned(&daemon, "203.0.113.1") && is_banned(&daemon, "198.51.100.1"));
}

#[test]
fn no_gateway_is_banned_however_its_route_names_it() {
    let (daemon, client) = start("", "");
    daemon.host.shell(
        "ip route add 10.1.0.0/16 nexthop via 192.0.2.11 nexthop via 192.0.2.12
        ip route add 10.2.0.0/16 via 192.0.2.13 table 1000
        ip route add 10.3.0.0/16 via inet6 2001:db8::11
        ip route add 2001:db8:1::/48 nexthop via 2001:db8::12 nexthop via 2001:db8::13
        echo 0 >/proc/sys/net/ipv4/nexthop_compat_mode
        ip nexthop add id 1 via 192.0.2.14 dev eth0; ip nexthop add id 2 via 2001:db8::14 dev eth0
        ip route add 10.4.0.0/16 nhid 1; ip route add 2001:db8:2::/48 nhid 2",
    );
    daemon.apply(&banning(3600));
    let wire = client.wire("eth0");
    for end in 11..=15 {
        let src = format!("2001:db8::{end}").parse().unwrap();
        for packet in [from(&format!("192.0.2.{end}")), Packet { src, ..Packet::v6(UDP) }] {
            (0..2).for_each(|_| wire.send(&packet.frame()));
        }
    }
    daemon.expect_count("/drops/rate_limit", 10);
    let listing = daemon.sanctl("set list banned").ok();
    let banned: Vec<_> = listing.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(banned, ["192.0.2.15", "2001:db8::15"]);
}

#[test]
fn a_ban_expires_on_time_without_the_daemon() {
    let (mut daemon, client) = start("", &banning(2));
    let listener = daemon.host.enter(|| TcpListener::bind("192.0.2.2:0").unwrap());
    // The gateway is never banned.
    daemon.host.shell("ip route delete default");
    daemon.apply(&format!(r#""essentials": true, {}"#, banning(2)));
    daemon.stop(Signal::SIGKILL);

    let (wire, address, before) =
        (client.wire("eth0"), listener.local_addr().unwrap(), Instant::now());
    (0..2).for_each(|_| wire.send(&from("192.0.2.1").frame()));
    let connects =
        || client.enter(|| TcpStream::connect_timeout(&address, Duration::from_millis(50)).is_ok());
    // A loaded machine may be late to try again, so the last refusal is what must not be late.
    let (banned, mut refused) = (Instant::now(), Duration::ZERO);
    eventually("the ban has ended", || {
        let (tried, has_connected) = (banned.elapsed(), connects());
        if !has_connected {
            refused = tried;
        }
        has_connected
    });
    let ended = before.elapsed();
    assert!(ended.as_secs() >= 2 && refused.as_secs() < 3, "{refused:?} {ended:?}");
}

#[test]
fn an_alert_bans_an_ipv6_subnet_but_a_neighbour_alone() {
    let members = |more: &str| {
        format!(
            r#""sets": {{"banned": {{}}}},
            "alert_bans": [{{"sids": [7], "set": "banned", "seconds": 600, "even_if_forged": true{more}}}]"#
        )
    };
    let (daemon, client) = start("--signatures test.rules", "");
    for (more, src, banned) in [
        ("", "2001:db8:7::5", "2001:db8:7::/64"),
        ("", "2001:db8::5", "2001:db8::5"),
        (r#", "ipv6_prefix": 128"#, "2001:db8:8::5", "2001:db8:8::5"),
    ] {
        daemon.apply(&members(more));
        let payload = b"evil payload".into();
        let attack = Packet { src: src.parse().unwrap(), payload, ..Packet::v6(UDP) };
        client.wire("eth0").send(&attack.frame());
        eventually("it is banned", || is_banned(&daemon, src));
        let answer = daemon.sanctl(&format!("set delete banned {src} -o json")).json();
        assert_eq!(answer["lifted_bans"], serde_json::json!([banned]));
    }
}

#[test]
fn an_alert_bans_on_established_tcp_and_otherwise_only_when_told_to() {
    let members = |forged| {
        format!(
            r#""sets": {{"banned": {{}}}}, "rules": [{{"src": "@banned", "action": "drop"}}],
            "alert_bans": [{{"sids": [7], "set": "banned", "seconds": 600, "even_if_forged": {forged}}}]"#
        )
    };
    let (daemon, client) = start("--signatures test.rules", &members(false));
    let attack = |src| {
        client.wire("eth0").send(&Packet { payload: b"evil payload".into(), ..from(src) }.frame())
    };
    let alerts = |count| {
        eventually("it has alerted", || {
            daemon.sanctl("alerts -o json").ok().lines().count() >= count
        })
    };
    attack("198.51.100.1");
    alerts(1);
    assert!(!is_banned(&daemon, "198.51.100.1"));

    daemon.apply(&members(true));
    attack("192.0.2.1");
    attack("198.51.100.2");
    alerts(3);
    assert!(!is_banned(&daemon, "192.0.2.1") && is_banned(&daemon, "198.51.100.2"));

    daemon.host.shell("ip route delete default");
    daemon.apply(&members(false));
    let listener = daemon.host.enter(|| TcpListener::bind("192.0.2.2:0").unwrap());
    let mut stream = client.enter(|| TcpStream::connect(listener.local_addr().unwrap()).unwrap());
    stream.write_all(b"evil payload").unwrap();
    eventually("the client is banned", || is_banned(&daemon, "192.0.2.1"));
    let before = daemon.count("/drops/rule");
    attack("192.0.2.1");
    eventually("its packets are dropped", || daemon.count("/drops/rule") > before);
}

/// One of the stack's `TcpExt` counters.
fn stack_count(host: &Host, name: &str) -> u64 {
    let table = host.shell("grep TcpExt /proc/net/netstat");
    let [names, values] = [0, 1].map(|row| table.lines().nth(row).unwrap().split(' '));
    names.zip(values).find(|(known, _)| *known == name).unwrap().1.parse().unwrap()
}

fn exchange(client: &Host, listener: &TcpListener, address: SocketAddr) {
    let mut near = client.enter(|| TcpStream::connect_timeout(&address, PATIENCE).unwrap());
    near.write_all(b"hello").unwrap();
    let mut accepted = None;
    eventually("the listener accepts", || {
        accepted = listener.accept().ok();
        accepted.is_some()
    });
    let (mut far, mut greeting, mut answer) = (accepted.unwrap().0, [0; 5], Vec::new());
    far.set_read_timeout(Some(PATIENCE)).and(near.set_read_timeout(Some(PATIENCE))).unwrap();
    far.read_exact(&mut greeting).unwrap();
    far.write_all(&[7; 10_000]).unwrap();
    drop(far);
    near.read_to_end(&mut answer).unwrap();
    assert!(&greeting == b"hello" && answer == [7; 10_000]);
}

/// Stops a flood, also when the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn connect_through_a_syn_flood(mode: &str, members: &str) {
    const CLIENTS: u64 = 20;
    let (daemon, client) = start(&format!("--xdp-mode {mode}"), members);
    // On Linux 6.1 a veth hands XDP's answers only to a peer that has a program of its own.
    let mut peer = Daemon::on(&client);
    peer.start(&format!("--interface eth0 --xdp-mode {mode}"));
    let listener = daemon.host.listen("[::]:80");
    listen(&listener, Backlog::new(16).unwrap()).unwrap();
    listener.set_nonblocking(true).unwrap();
    let servers = ["192.0.2.2:80", "[2001:db8::2]:80"].map(|address| address.parse().unwrap());
    servers.iter().for_each(|&server| exchange(&client, &listener, server));
    assert_eq!(daemon.count("/drops/syn_cookie"), 0, "cookies without a flood");

    let (wire, stopped) = (client.wire("eth0"), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let _stop = Stop(&stopped);
        scope.spawn(|| {
            for index in (0..1_000_000u32).take_while(|_| !stopped.load(Relaxed)) {
                let src = IpAddr::from([198, 51, 100, index as u8]);
                let ports = (1024 + (index >> 8) as u16, 80);
                wire.send(&Packet { src, ports, flags: SYN, ..Packet::v4(TCP) }.frame());
                std::thread::sleep(Duration::from_micros(50));
            }
        });
        eventually("the backlog is full", || daemon.count("/drops/syn_cookie") > 100);
        for server in servers.into_iter().cycle().take(CLIENTS as usize) {
            exchange(&client, &listener, server);
        }
    });
    assert_eq!(stack_count(&daemon.host, "SyncookiesRecv"), CLIENTS);
    // A SYN that passed just before the backlog filled may reach the stack just after.
    assert!(stack_count(&daemon.host, "SyncookiesSent") * 10 < daemon.count("/drops/syn_cookie"));
    assert_eq!(daemon.count("/states/invalid"), 0, "a cookie makes its ACK established");

    if members.contains("default_action") {
        let before = daemon.count("/drops/default_action");
        wire.send(&Packet { ports: (9, 80), ..Packet::v4(TCP) }.frame());
        eventually("an ACK with no cookie is dropped", || {
            daemon.count("/drops/default_action") > before
        });
    }
}

#[test]
fn clients_connect_through_a_syn_flood() {
    connect_through_a_syn_flood(
        "generic",
        r#""rules": [{"dst_port": 80, "action": "syn_cookie"}]"#,
    );
}

#[test]
fn clients_connect_through_a_syn_flood_at_tc() {
    connect_through_a_syn_flood(
        "tc",
        r#""default_action": "drop", "rules": [{"state": "established", "action": "pass"},
            {"state": "new", "dst_port": 80, "action": "syn_cookie"}]"#,
    );
}

#[test]
fn clients_connect_through_a_syn_flood_under_default_drop() {
    let syns =
        r#"{"dst_port": 80, "tcp_flags": {"set": "syn", "clear": "ack"}, "action": "syn_cookie"}"#;
    connect_through_a_syn_flood(
        "native",
        &format!(r#""default_action": "drop", "rules": [{syns}]"#),
    );
}

#[test]
fn clients_connect_through_a_syn_flood_under_a_stateful_policy() {
    connect_through_a_syn_flood(
        "native",
        r#""default_action": "drop", "rules": [{"state": "established", "action": "pass"},
            {"state": "new", "dst_port": 80, "action": "syn_cookie"}]"#,
    );
}
