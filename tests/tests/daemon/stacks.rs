//! Bridges and macvlans: a name covers all of its traffic, and each packet once.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;

use nix::sys::signal::Signal;
use nix::sys::socket::{setsockopt, sockopt};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::{PATIENCE, eventually};
use sanitizer_tests::replay::{read_eve, sid};
use serde_json::json;

use crate::support::{BLOCK_PORT_9, MODES, arrives, modes, problems, signatures};

const BRIDGE: &str = "192.0.2.100";
const STATEFUL: &str = r#""default_action": "drop", "rules": [
    {"state": ["established", "related"], "action": "pass"}, {"interface": "port2", "action": "pass"}]"#;

/// A host at 192.0.2.NUMBER, behind the bridge's `portNUMBER`.
fn plug(bridge: &Host, number: u8) -> Host {
    let host = Host::create();
    host.connect("eth0", bridge, &format!("port{number}"));
    host.shell(&format!("ip address add 192.0.2.{number}/24 dev eth0"));
    bridge.shell(&format!("ip link set port{number} master br0"));
    host
}

/// A daemon that has not been started, on a host with `br0`; and the hosts behind two ports.
fn bridged() -> (Daemon, Host, Host) {
    let bridge = Host::create();
    bridge.shell(&format!(
        "ip link add br0 address 02:00:00:00:01:00 up type bridge; ip address add {BRIDGE}/24 dev br0"
    ));
    let (first, second) = (plug(&bridge, 1), plug(&bridge, 2));
    eventually("it forwards", || arrives(&first, &second, "192.0.2.2:0", b""));
    (Daemon::on(&bridge), first, second)
}

fn hooked_devices(daemon: &Daemon) -> Vec<String> {
    let listed = daemon.sanctl("interface list -o json").json();
    let hooks = listed[0]["hooks"].as_array().unwrap().iter();
    hooks.map(|hook| hook["device"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_bridge_filters_and_inspects_what_it_forwards_and_what_it_takes_once_each() {
    for mode in MODES {
        let (mut daemon, first, second) = bridged();
        let bridge = daemon.host.clone();
        daemon.write("test.rules", signatures(1..=3));
        daemon.start(&format!(
            "--interface br0 --xdp-mode {mode} --ids inline --signatures test.rules --eve eve.json"
        ));
        daemon.apply(
            r#""rules": [{"interface": "br0", "dst_port": 9, "action": "drop"},
                {"interface": "port2", "dst_port": 10, "action": "drop"}]"#,
        );
        assert_eq!(modes(&daemon), json!({"br0": mode}));
        let own = |port| format!("{BRIDGE}:{port}");
        assert!(
            !arrives(&first, &second, "192.0.2.2:9", b"")
                && !arrives(&first, &bridge, &own(9), b"")
        );
        assert!(!arrives(&second, &first, "192.0.2.1:10", b""));
        assert!(arrives(&first, &second, "192.0.2.2:10", b"attack-1."), "{mode}");
        assert!(arrives(&first, &bridge, &own(10), b"attack-2."), "{mode}");
        assert!(arrives(&bridge, &first, "192.0.2.1:10", b"attack-3."));

        let alerts = || read_eve(&daemon.path("eve.json"));
        eventually("all have alerted", || alerts().len() >= 3);
        let seen: Vec<_> = alerts().iter().map(|it| (sid(it), it["in_iface"].clone())).collect();
        assert_eq!(seen, [1, 2, 3].map(|sid| (sid, json!("br0"))), "{mode}");
        let stats = daemon.stats();
        assert_eq!(
            (&stats["protocols"]["udp"]["packets"], &stats["interfaces"]["br0"]["dropped"]),
            (&json!(5), &json!(3))
        );
        first.echo(&second, "192.0.2.2", 3_000_000);
        assert_eq!(problems(&daemon), [""; 0]);
    }
}

#[test]
fn a_bridges_ports_are_followed_and_one_that_comes_unseen_does_not_open_the_host() {
    let (mut daemon, first, second) = bridged();
    let bridge = daemon.host.clone();
    daemon.start("--interface br0");
    daemon.apply(BLOCK_PORT_9);
    daemon.stop(Signal::SIGKILL);
    let third = plug(&bridge, 3);
    eventually("it forwards", || arrives(&third, &bridge, &format!("{BRIDGE}:0"), b""));
    assert!(!arrives(&third, &bridge, &format!("{BRIDGE}:9"), b""));
    assert!(!arrives(&first, &second, "192.0.2.2:9", b""));

    daemon.start("--interface br0");
    assert!(!arrives(&third, &first, "192.0.2.1:9", b""));
    let fourth = plug(&bridge, 4);
    bridge.shell("ip link set port2 nomaster; ip address add 198.51.100.1/24 dev port2");
    second.shell("ip address add 198.51.100.2/24 dev eth0");
    eventually("they are followed", || {
        hooked_devices(&daemon) == ["br0", "port1", "port3", "port4"]
    });
    eventually("it forwards", || arrives(&fourth, &first, "192.0.2.1:0", b""));
    assert!(!arrives(&fourth, &first, "192.0.2.1:9", b""));
    assert!(arrives(&second, &bridge, "198.51.100.1:9", b""));
    assert_eq!(daemon.count("/interfaces/br0/dropped"), 4);

    daemon.stop(Signal::SIGTERM);
    daemon.attempt("detach").ok();
    assert!(
        arrives(&fourth, &first, "192.0.2.1:9", b"")
            && arrives(&first, &bridge, &format!("{BRIDGE}:9"), b"")
    );
}

#[test]
fn a_stateful_policy_holds_across_a_bridge() {
    let (mut daemon, outside, inside) = bridged();
    daemon.start("--interface br0");
    daemon.apply(STATEFUL);
    inside.echo(&outside, "192.0.2.1", 1_000_000);
    daemon.host.echo(&outside, "192.0.2.1", 1_000_000);
    assert_eq!(daemon.count("/states/invalid"), 0);
    assert!(!arrives(&outside, &inside, "192.0.2.2:0", b""));
}

#[test]
fn sockets_that_are_bound_to_a_bridge_are_found_from_its_ports() {
    let (mut daemon, client, _) = bridged();
    let bridge = daemon.host.clone();
    daemon.start("--interface br0");
    let listener = bridge.listen((BRIDGE, 80));
    setsockopt(&listener.as_fd(), sockopt::BindToDevice, &"br0".into()).unwrap();
    let connect = || {
        let address = listener.local_addr().unwrap();
        let near = client.enter(|| TcpStream::connect_timeout(&address, PATIENCE).unwrap());
        (near, listener.accept().unwrap().0)
    };
    let deliver = |(near, far): &mut (TcpStream, TcpStream)| {
        far.set_read_timeout(Some(PATIENCE)).and(near.write_all(b"x")).unwrap();
        far.read_exact(&mut [0]).unwrap();
    };
    let mut old = connect();
    daemon.apply(STATEFUL);
    deliver(&mut old);

    bridge.shell("sysctl -q net.ipv4.tcp_syncookies=2");
    let cookies =
        r#"{"dst_port": 80, "tcp_flags": {"set": "syn", "clear": "ack"}, "action": "syn_cookie"}"#;
    daemon.apply(&format!(r#""default_action": "drop", "rules": [{cookies}]"#));
    deliver(&mut connect());
    assert_eq!((daemon.count("/drops/syn_cookie"), problems(&daemon)), (1, vec![]));

    daemon.apply(&format!(
        r#""rules": [{cookies}, {{"interface": "port1", "dst_port": 9, "action": "drop"}}]"#
    ));
    assert!(matches!(&problems(&daemon)[..], [one] if one.contains("a listener is bound to br0")));
    assert!(!arrives(&client, &bridge, &format!("{BRIDGE}:9"), b""));
}

#[test]
fn an_address_above_a_port_counts_as_the_ports_own() {
    let (mut daemon, client, _) = bridged();
    daemon.attempt("--interface port1 --ids mirror").fails_with(BRIDGE);
    daemon.write("test.rules", r#"alert udp any any -> $HOME_NET any (content:"x"; sid:1;)"#);
    daemon.start("--interface port1 --signatures test.rules --eve eve.json");
    assert!(arrives(&client, &daemon.host, &format!("{BRIDGE}:0"), b"x"));
    eventually("it has alerted", || read_eve(&daemon.path("eve.json")).len() == 1);
}

/// A client, and a server whose `eth0` has `mv0` on it, at 198.51.100.2.
fn with_macvlan() -> (Host, Host) {
    let (client, server) = Host::pair();
    server.shell(
        "ip link add mv0 link eth0 address 02:00:00:00:02:00 up type macvlan mode bridge; ip address add 198.51.100.2/24 dev mv0
         sysctl -q net.ipv4.conf.all.arp_ignore=1",
    );
    client.shell("ip address add 198.51.100.1/24 dev eth0");
    (client, server)
}

#[test]
fn a_macvlan_goes_by_its_own_name_with_or_without_its_parent() {
    let (client, server) = with_macvlan();
    let mut daemon = Daemon::on(&server);
    daemon.start("--interface eth0");
    daemon.apply(
        r#""rules": [{"interface": "mv0", "dst_port": 9, "action": "drop"},
            {"interface": "eth0", "dst_port": 10, "action": "drop"}]"#,
    );
    assert!(matches!(&problems(&daemon)[..], [one] if one.contains("filter mv0 too")));
    assert!(daemon.log().contains("filter mv0 too"));

    let passes = || {
        ["192.0.2.2:9", "192.0.2.2:10", "198.51.100.2:9", "198.51.100.2:10"]
            .map(|to| arrives(&client, &server, to, b""))
    };
    daemon.sanctl("interface attach mv0").ok();
    assert_eq!((passes(), problems(&daemon)), ([true, false, false, true], vec![]));
    daemon.sanctl("interface detach eth0").ok();
    let applied = daemon.sanctl("apply -f applied.json");
    assert!(applied.stderr.contains(r#""eth0" is not filtered"#), "{applied:?}");
    assert_eq!(passes(), [true, true, false, true]);
    assert_eq!(
        (daemon.count("/protocols/udp/packets"), daemon.count("/interfaces/mv0/dropped")),
        (6, 2)
    );
}

#[test]
fn a_parent_filters_what_it_has_left_to_a_macvlans_hook_once_that_is_gone() {
    let (client, server) = with_macvlan();
    let mut daemon = Daemon::on(&server);
    daemon.start("--interface eth0");
    daemon.apply(BLOCK_PORT_9);
    daemon.stop(Signal::SIGTERM);
    let is_filtered = || {
        arrives(&client, &server, "198.51.100.2:0", b"")
            && !arrives(&client, &server, "198.51.100.2:9", b"")
    };
    daemon
        .attempt("--interface eth0 --interface mv0 --interface lo --xdp-mode native")
        .fails_with("lo refuses");
    assert!(is_filtered());

    daemon.start("--interface eth0 --interface mv0");
    daemon.stop(Signal::SIGTERM);
    server.shell(
        "ip link delete mv0; ip link set eth0 address 02:00:00:00:02:00
         ip address add 198.51.100.2/24 dev eth0",
    );
    assert!(is_filtered());
}

#[test]
fn what_a_bridge_forwards_to_a_macvlans_address_is_filtered() {
    let (mut daemon, first, second) = bridged();
    second.shell("ip link set eth0 address 02:00:00:00:02:00");
    first.shell("ip neighbour flush all");
    daemon
        .host
        .shell("ip link add mv0 link br0 address 02:00:00:00:02:00 type macvlan mode bridge");
    daemon.start("--interface br0 --interface mv0");
    daemon.apply(BLOCK_PORT_9);
    assert!(
        arrives(&first, &second, "192.0.2.2:0", b"")
            && !arrives(&first, &second, "192.0.2.2:9", b"")
    );
    assert!(matches!(&problems(&daemon)[..], [one] if one.contains("only one of the two")));
}

#[test]
fn a_tunnels_outer_packet_does_not_vouch_for_the_inner_one() {
    let (mut daemon, client, _) = bridged();
    let bridge = daemon.host.clone();
    bridge.shell("ip link add br1 up type bridge; ip address add 198.51.100.2/24 dev br1");
    daemon.start("--interface br0 --interface br1");
    daemon.apply(BLOCK_PORT_9);
    daemon.stop(Signal::SIGTERM);
    bridge.shell("ip link add vx0 up master br1 type vxlan id 7 remote 192.0.2.1 dstport 4789");
    client.shell(&format!(
        "ip link add vx0 up type vxlan id 7 remote {BRIDGE} dstport 4789; ip address add 198.51.100.1/24 dev vx0"
    ));
    eventually("it carries", || arrives(&client, &bridge, "198.51.100.2:0", b""));
    assert!(!arrives(&client, &bridge, "198.51.100.2:9", b""));
}
