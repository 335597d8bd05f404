//! Rules and inline signatures for what the host sends and forwards.

use std::io::{Read, Write};
use std::net::UdpSocket;
use std::time::Duration;

use nix::sys::signal::Signal;
use sanitizer_tests::calls::{Call, Fate};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::eventually;
use sanitizer_tests::replay::{read_eve, sid};
use sanitizer_tests::transfer::{Feature, Transfer};

use crate::connections::{Network, echo_datagram, start};
use crate::support::{MODES, arrives, problems};

const POLICY: &str = r#""default_action": "drop", "default_action_out": "drop",
    "sets": {"forbidden": {}}, "rules": [
    {"state": ["established", "related"], "action": "pass"},
    {"dst_port": 22, "action": "pass"},
    {"name": "listed", "direction": "out", "dst": "@forbidden", "action": "drop"},
    {"name": "known", "direction": "out", "state": ["established", "related"], "action": "pass"},
    {"name": "watched", "direction": "out", "dst_port": 80, "action": "drop", "audit": true},
    {"name": "web", "direction": "out", "dst_port": 80, "action": "pass"},
    {"name": "few", "direction": "out", "dst_port": 123, "limit": {"packets_per_second": 0.01, "burst": 3}}]"#;

/// Runs `check` with the daemon on a host, and on its router's outer side.
fn on_host_and_router(mut check: impl FnMut(&Network, &Host, &str)) {
    for (mode, is_router) in MODES.into_iter().zip([false, true, false]).chain([("native", true)]) {
        let network = Network::new();
        let (host, name) =
            if is_router { (&network.router, "eth1") } else { (&network.host, "eth0") };
        println!("{mode} on {name}");
        check(&network, host, &format!("--interface {name} --xdp-mode {mode}"));
    }
}

#[test]
fn rules_hold_for_what_leaves_also_without_the_daemon() {
    on_host_and_router(|network, host, arguments| {
        let mut daemon = start(host, POLICY, arguments);
        for (inner, outer) in network.outbound() {
            Transfer::open(inner, outer, Feature::None).exchange(2_000_000);
            assert!(echo_datagram(inner, outer, 80, 20_000, Duration::from_secs(30)));
            Call::tcp(outer, inner, 22).expect(Fate::Succeeded);
            Call::udp(inner, outer, 81).expect(Fate::TimedOut);
        }
        daemon.expect_count("/sent/drops/default_action", 2);
        assert_eq!(daemon.count("/total/dropped"), 0);

        let sender = network.host.enter(|| UdpSocket::bind("0.0.0.0:0").unwrap());
        let _server = network.peer.bind_udp("0.0.0.0:123");
        (0..10).for_each(|_| _ = sender.send_to(b"", "198.51.100.2:123"));
        daemon.expect_count("/sent/drops/rate_limit", 7);

        daemon.sanctl("set add forbidden 2001:db8:1::/48").ok();
        let [v4, v6] = network.outbound().map(|(inner, outer)| Call::udp(inner, outer, 80));
        v6.expect(Fate::TimedOut);
        let rules = daemon.sanctl("stats --rules 100 -o json").json()["rules"].take();
        let packets = |name| {
            rules.as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()["packets"]
                .as_u64()
        };
        assert_eq!([packets("listed"), packets("few")], [Some(1), Some(10)]);
        assert!(packets("watched") >= Some(4) && packets("known") > Some(1000));
        assert_eq!(problems(&daemon), [""; 0]);

        daemon.stop(Signal::SIGKILL);
        v4.expect(Fate::Succeeded);
        v6.expect(Fate::TimedOut);
    });
}

#[test]
fn trace_tells_the_directions_apart() {
    let network = Network::new();
    let daemon = start(&network.host, POLICY, "--interface eth0");
    let trace =
        |words| daemon.sanctl(&format!("trace --src 192.0.2.1 --dst 198.51.100.2 {words}")).ok();
    assert!(trace("--direction out --dst-port 80").contains("web"));
    for words in ["--direction out --dst-port 22", "--dst-port 80"] {
        assert!(trace(words).contains("default_action"), "{}", trace(words));
    }
}

/// Without offloads, a socket's writer and its peer's acknowledgments send side by side.
#[test]
fn a_flow_that_two_cpus_send_at_once_has_no_conflicts() {
    let network = Network::new();
    for (host, name) in [
        (&network.host, "eth0"),
        (&network.router, "eth0"),
        (&network.router, "eth1"),
        (&network.peer, "eth0"),
    ] {
        host.shell(&format!("ethtool -K {name} tx off"));
    }
    let mut daemon = Daemon::on(&network.router);
    daemon.write("test.rules", r#"drop tcp any any -> any any (content:"EVIL"; sid:1;)"#);
    daemon.start("--interface eth1 --xdp-mode tc --ids inline --signatures test.rules");
    for (inner, outer) in network.outbound() {
        (0..50).for_each(|_| Transfer::open(inner, outer, Feature::None).exchange(2_000_000));
    }
    let stats = daemon.stats();
    assert_eq!(daemon.count("/ids/counters/stream_conflicts"), 0);
    assert!(stats["ids"]["interests"]["none"].as_u64() > Some(1000));
}

#[test]
fn a_packet_that_has_waited_for_its_verdict_keeps_its_mark_and_priority() {
    let (client, server) = Host::pair();
    // A macvlan's packets meet the egress chain of the device below after our hook.
    server.shell(
        "ip address flush dev eth0; ip link add up link eth0 name top type macvlan; ip address add 192.0.2.2/24 dev top
        nft 'table ip marking { chain out { type route hook output priority 0; meta mark set 0x81020304 meta priority set \"5:6\"; }; }
        table netdev watch { chain out { type filter hook egress device eth0 priority 0
            meta l4proto { tcp, udp } meta mark 0x81020304 meta priority \"5:6\" accept; meta l4proto { tcp, udp } drop; }; }'",
    );
    let mut daemon = Daemon::on(&server);
    daemon.write("test.rules", r#"alert ip any any -> any any (content:"secret"; sid:1;)"#);
    daemon.start("--interface top --ids inline --signatures test.rules");
    assert!(arrives(&server, &client, "192.0.2.1:0", b"a secret"));
    server.echo(&client, "192.0.2.1", 1_000_000);
    assert!(daemon.count("/sent/packets/offload") > 1);
}

#[test]
fn an_inline_signature_stops_a_call_out() {
    const RULES: &str = r#"
        drop http any any -> any any (http.uri; content:"/gate.php"; sid:1;)
        drop udp any any -> any any (content:"stolen secret"; sid:2;)"#;
    on_host_and_router(|network, host, arguments| {
        let mut daemon = Daemon::on(host);
        daemon.write("test.rules", RULES);
        daemon.start(&format!("{arguments} --ids inline --signatures test.rules --eve eve.json"));
        for (inner, outer) in network.outbound() {
            Transfer::open(inner, outer, Feature::None).exchange(5_000_000);
            for (path, is_stopped) in [("/index.html", false), ("/gate.php", true)] {
                let listener = outer.0.enter(|| std::net::TcpListener::bind((outer.1, 0)).unwrap());
                let mut near = inner.0.enter(|| {
                    std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap()
                });
                let mut far = listener.accept().unwrap().0;
                let request = format!("GET {path} HTTP/1.1\r\nHost: example.org\r\n\r\n");
                near.write_all(request.as_bytes()).unwrap();
                far.set_read_timeout(Some(Duration::from_secs(if is_stopped { 1 } else { 30 })))
                    .unwrap();
                assert_eq!(far.read(&mut [0; 100]).is_err(), is_stopped, "{path}");
            }
        }
        assert!(arrives(&network.host, &network.peer, "198.51.100.2:0", b"stolen goods"));
        assert!(!arrives(&network.host, &network.peer, "198.51.100.2:0", b"stolen secret"));

        let alerts = || read_eve(&daemon.path("eve.json"));
        eventually("each has alerted", || alerts().len() == 3);
        assert_eq!(Vec::from_iter(alerts().iter().map(sid)), [1, 1, 2]);
        assert!(alerts().iter().all(|it| it["alert"]["action"] == "blocked"));
    });
}
