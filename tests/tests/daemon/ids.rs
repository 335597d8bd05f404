//! The IDS in each placement, on a veth pair with two queues.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use nix::sys::signal::Signal;
use sanitizer_tests::conversation::{CLIENT, Conversation, SERVER};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::packet::{Packet, TCP, UDP};
use sanitizer_tests::program::{PATIENCE, eventually};
use sanitizer_tests::replay::{read_eve, sid};
use serde_json::Value;

use crate::support::{MODES, arrives};

const RULES: &str = r#"
    drop tcp any any -> $HOME_NET any (msg:"inbound"; content:"evil payload"; sid:1;)
    alert tcp $HOME_NET any -> any any (msg:"outbound"; content:"stolen secret"; sid:2;)
    drop udp any any -> any any (content:"evil payload"; sid:3;)"#;

fn start(arguments: &str, server_setup: &str) -> (Daemon, Host) {
    let (client, server) = Host::pair();
    for host in [&client, &server] {
        host.shell("ethtool -L eth0 rx 2 tx 2");
    }
    server.shell(server_setup);
    let mut daemon = Daemon::on(&server);
    daemon.write("test.rules", RULES);
    daemon.start(&format!("--interface eth0 --signatures test.rules --eve eve.json {arguments}"));
    (daemon, client)
}

fn alert(daemon: &Daemon, wanted: u64) -> Value {
    let find = || read_eve(&daemon.path("eve.json")).into_iter().find(|alert| sid(alert) == wanted);
    eventually(&format!("sid {wanted} has alerted"), || find().is_some());
    find().unwrap()
}

/// Both ends of a connection that has carried enough to be bypassed.
fn connection(client: &Host, server: &Host) -> (TcpStream, TcpStream) {
    let listener = server.enter(|| TcpListener::bind("192.0.2.2:0").unwrap());
    let address = listener.local_addr().unwrap();
    let mut near = client.enter(|| TcpStream::connect_timeout(&address, PATIENCE).unwrap());
    let (mut far, _) = listener.accept().unwrap();
    for end in [&near, &far] {
        end.set_nodelay(true).and(end.set_read_timeout(Some(PATIENCE))).unwrap();
    }
    for _ in 0..100 {
        deliver(&mut near, &mut far, &[0xaa; 1000]);
        deliver(&mut far, &mut near, &[0xbb; 1000]);
    }
    (near, far)
}

fn deliver(from: &mut TcpStream, to: &mut TcpStream, bytes: &[u8]) {
    let mut received = vec![0; bytes.len()];
    from.write_all(bytes).and_then(|()| to.read_exact(&mut received)).unwrap();
    assert_eq!(received, bytes);
}

fn assert_counts_add_up(daemon: &Daemon) {
    let total = &daemon.stats()["total"];
    let fates = ["passed", "dropped", "offloaded"].map(|name| total[name].as_u64().unwrap());
    assert_eq!(total["packets"], fates.iter().sum::<u64>());
}

#[test]
fn host_alerts_on_both_directions_and_changes_nothing() {
    for mode in MODES {
        let (daemon, client) = start(&format!("--xdp-mode {mode}"), "");
        let (mut near, mut far) = connection(&client, &daemon.host);
        deliver(&mut near, &mut far, b"here comes an evil pa");
        deliver(&mut near, &mut far, b"yload");
        deliver(&mut far, &mut near, b"a stolen secret");
        assert_eq!(alert(&daemon, 1)["alert"]["action"], "allowed");
        assert_eq!(alert(&daemon, 2)["in_iface"], "eth0");

        // How much of a transfer is punted before its bypass depends on when the worker runs.
        eventually("most of a long transfer stays in the kernel", || {
            let counts =
                || ["none", "flow_up"].map(|it| daemon.count(&format!("/ids/interests/{it}")));
            let before = counts();
            client.echo(&daemon.host, "2001:db8::2", 100_000_000);
            let after = counts();
            after[0] - before[0] > after[1] - before[1]
        });
        assert_eq!(daemon.stats()["total"]["offloaded"], 0);
    }
}

#[test]
fn inline_keeps_a_payload_from_the_server_and_lets_the_rest_through() {
    for mode in MODES {
        let (daemon, client) = start(&format!("--ids inline --xdp-mode {mode}"), "");
        client.echo(&daemon.host, "192.0.2.2", 100_000_000);
        client.echo(&daemon.host, "2001:db8::2", 1_000_000);

        let (mut near, mut far) = connection(&client, &daemon.host);
        deliver(&mut far, &mut near, b"a stolen secret");
        deliver(&mut near, &mut far, b"here comes an evil pa");
        near.write_all(b"yload").unwrap();
        assert_eq!(alert(&daemon, 1)["alert"]["action"], "blocked");
        assert_eq!(alert(&daemon, 2)["alert"]["action"], "allowed");
        // Time for several retransmissions.
        far.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
        assert_eq!(
            far.read(&mut [0; 10]).map_err(|error| error.kind()),
            Err(ErrorKind::WouldBlock)
        );

        let status = &daemon.sanctl("offload status -o json").json()["interfaces"][0];
        assert_eq!(
            (&status["placement"], status["sockets"].as_array().unwrap().len()),
            (&"inline".into(), if mode == "tc" { 0 } else { 2 })
        );
        assert!(status["fates"]["dropped"].as_u64() > Some(0), "{mode}: {status}");
        assert!(daemon.count("/drops/signature") > 0, "{mode}: the retransmissions");
        assert_eq!(status["fates"]["not_returned"], 0);
        assert_counts_add_up(&daemon);
    }
}

#[test]
fn inline_forwards_what_a_sender_left_to_be_cut_and_summed() {
    for mode in MODES {
        let (daemon, client) =
            start(&format!("--ids inline --xdp-mode {mode}"), "sysctl -q net.ipv4.ip_forward=1");
        let behind = Host::create();
        daemon.host.connect("eth1", &behind, "eth0");
        daemon.host.shell("ip address add 198.51.100.1/24 dev eth1; ethtool -K eth1 tx off");
        behind.shell(
            "ip address add 198.51.100.2/24 dev eth0; ip route add default via 198.51.100.1",
        );
        client.shell("ip route add default via 192.0.2.2");
        daemon.apply(r#""rules": [{"protocol": "tcp", "action": "offload_af_xdp"}]"#);
        client.echo(&behind, "198.51.100.2", 3_000_000);
        assert_eq!(behind.shell("nstat -asz TcpInCsumErrors").split_whitespace().nth(2), Some("0"));
    }
}

#[test]
fn frames_that_wrap_ip_reach_user_space() {
    for mode in MODES {
        let (daemon, client) = start(&format!("--xdp-mode {mode}"), "true");
        let frame = Packet { payload: b"evil payload".into(), ..Packet::v4(UDP) }.frame();
        let fabric_path = [&frame[..12], b"\x89\x03\0\x60", &frame].concat();
        client.wire("eth0").send(&fabric_path);
        assert_eq!(alert(&daemon, 3)["proto"], "UDP");
    }
}

#[test]
fn mirror_alerts_and_lets_nothing_in() {
    for mode in MODES {
        let (daemon, client) = start(
            &format!("--ids eth0=mirror --xdp-mode {mode} --var HOME_NET=192.0.2.2"),
            "ip address flush dev eth0",
        );
        let (wire, mut sent) = (client.wire("eth0"), 0);
        for port in 40_000..40_016 {
            let mut flow = Conversation::open(Packet { ports: (port, 5000), ..Packet::v4(TCP) });
            flow.send(CLIENT, b"an evil payload");
            flow.send(SERVER, b"a stolen secret");
            flow.close().iter().for_each(|frame| (wire.send(frame), sent += 1).0);
        }
        eventually("every flow has alerted", || read_eve(&daemon.path("eve.json")).len() == 32);
        assert_eq!(alert(&daemon, 1)["alert"]["action"], "allowed");
        daemon.expect_count("/protocols/tcp/packets", sent);
        assert_eq!(daemon.stats()["protocols"]["tcp"]["passed"], 0);
        assert_counts_add_up(&daemon);
    }
}

#[test]
fn the_directions_of_a_flow_may_come_through_different_tunnels() {
    let (daemon, client) = start("--ids mirror", "ip address flush dev eth0");
    let rule = |options| format!("alert tcp any any -> any any ({options})\n");
    let rules = [
        r#"content:"ask"; flowbits:set,asked; flowbits:noalert; sid:1;"#,
        r#"content:"tell"; flowbits:isset,asked; sid:2;"#,
    ];
    daemon.write("test.rules", rules.map(rule).concat());
    daemon.sanctl("signatures reload").ok();

    let (wire, mut sent) = (client.wire("eth0"), 0);
    for host in 0..12 {
        let mut flow = Conversation::open(Packet {
            ports: (40_000 + u16::from(host), 5000),
            ..Packet::v4(TCP)
        });
        flow.send(CLIENT, b"ask");
        flow.send(SERVER, b"tell");
        for frame in flow.frames {
            let (source, payload) =
                ([10, host, 0, frame[29]], [&[8, 0, 0, 0, 0, 0, 1, 0], &frame[..]].concat());
            let outer = Packet::new(UDP, source.into(), [10, 0, 0, 99].into());
            wire.send(&Packet { ports: (5555, 4789), payload, ..outer }.frame());
            sent += 1;
            // The two tunnels may take different queues, and nothing orders those.
            daemon.expect_count("/ids/counters/tunnel_packets", sent);
        }
    }
    eventually("every flow has alerted", || read_eve(&daemon.path("eve.json")).len() == 12);
}

#[test]
fn mirror_is_refused_where_it_would_cut_the_host_off() {
    let daemon = Daemon::on(&Host::pair().1.clone());
    daemon.host.shell("ip link add eth9 type veth; ip address add 203.0.113.9/24 dev eth9");
    daemon.attempt("--interface eth9 --ids mirror").fails_with("203.0.113.9");
    daemon.host.shell("ip link set lo up");
    daemon.attempt("--interface lo --ids mirror").fails_with("127.0.0.1");
    daemon.attempt("--interface eth9 --ids eht9=inline").fails_with("eht9");
    assert!(!daemon.host.has_xdp("eth9"));
}

/// Whether a datagram of a new flow, which is of interest, gets to the server.
fn gets_through(client: &Host, server: &Host, payload: &[u8]) -> bool {
    arrives(client, server, "192.0.2.2:0", payload)
}

#[test]
fn a_tap_device_that_is_set_down_or_deleted_is_replaced() {
    let (daemon, client) = start("--ids inline", "");
    let server = &daemon.host;
    let taps = || server.shell("ip -br link | grep -o '^sanitizer[0-9]*' || true");
    for (round, (verb, state)) in [("set", "down"), ("delete", "")].into_iter().enumerate() {
        server.shell(&format!("ip link {verb} {} {state}", taps().trim()));
        eventually("it is missed", || daemon.log().matches("making another").count() > round);
        eventually("the IDS is inline again", || !gets_through(&client, server, b"evil payload"));
        eventually("a harmless datagram passes", || gets_through(&client, server, b"hello"));
        eventually("there is one device", || taps().lines().count() == 1);
    }
}

#[test]
fn inline_fails_open_when_the_daemon_is_stuck_or_gone_unless_told_otherwise() {
    let flags = ["", "--fail-closed", "--xdp-mode tc", "--xdp-mode tc --fail-closed"];
    for (flag, is_open) in flags.map(|flag| (flag, !flag.contains("closed"))) {
        let (mut daemon, client) = start(&format!("--ids inline {flag}"), "");
        let server = daemon.host.clone();
        eventually("a harmless datagram passes", || gets_through(&client, &server, b"hello"));
        assert!(!gets_through(&client, &server, b"evil payload"));

        // Each queue swallows packets until its worker is given up on, after about two seconds at
        // most. One of the two gets seven of these, half a second apart.
        daemon.freeze();
        assert_eq!((0..14).any(|_| gets_through(&client, &server, b"hello")), is_open, "{flag}");
        daemon.signal(Signal::SIGCONT);
        assert!(daemon.count("/ids/uninspected") > 0, "{flag}");
        daemon.stop(Signal::SIGKILL);
        eventually("the sockets are missed", || {
            gets_through(&client, &server, b"hello") == is_open
        });

        daemon.start(&format!("--interface eth0 --signatures test.rules --ids inline {flag}"));
        eventually("a harmless datagram passes", || gets_through(&client, &server, b"hello"));
        assert!(!gets_through(&client, &server, b"evil payload"));
        assert_eq!(daemon.sanctl("offload status").ok().contains("inline, fails closed"), !is_open);
        daemon.stop(Signal::SIGTERM);
        assert_eq!(daemon.log().contains("dropped until a daemon runs again"), !is_open);
        assert!(!daemon.log().contains("ERROR"), "{}", daemon.log());
    }
}

#[test]
fn new_signatures_reach_flows_that_were_bypassed() {
    let (daemon, client) = start("", "");
    let (mut near, mut far) = connection(&client, &daemon.host);
    daemon.write(
        "test.rules",
        format!("{RULES}\nalert tcp any any -> any any (content:\"fresh threat\"; sid:9;)"),
    );
    daemon.sanctl("signatures reload").ok();
    deliver(&mut near, &mut far, b"a fresh threat");
    deliver(&mut far, &mut near, b"a stolen secret");
    assert_eq!([9, 2].map(|sid| alert(&daemon, sid)["src_ip"].clone()), ["192.0.2.1", "192.0.2.2"]);
}
