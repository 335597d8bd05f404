//! `reassemble`, in front of a host and of what is behind it.

use std::net::{IpAddr, UdpSocket};
use std::time::Duration;

use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::packet::{Packet, UDP};
use sanitizer_tests::program::{PATIENCE, eventually};
use sanitizer_tests::replay::read_eve;

use crate::connections::{Network, echo_datagram, start};
use crate::support::{MODES, problems};

const POLICY: &str = r#""scrub": {"normalize": "reassemble"}, "default_action": "drop", "rules": [
    {"fragment": true, "action": "drop"},
    {"protocol": "udp", "ip_length": "30000-65535", "action": "drop"},
    {"protocol": "udp", "dst_port": 80, "action": "pass"},
    {"protocol": ["icmp", "icmpv6"], "action": "pass"}]"#;
const BRIEFLY: Duration = Duration::from_millis(300);

fn listener(host: &Host, address: IpAddr) -> UdpSocket {
    let socket = host.bind_udp((address, 80));
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

#[test]
fn rules_judge_whole_datagrams_for_the_host_and_its_inside() {
    for mode in MODES {
        let network = Network::new();
        let daemon = start(&network.router, POLICY, &format!("--interface eth1 --xdp-mode {mode}"));
        for ((inner, outer), own) in
            network.outbound().into_iter().zip(["198.51.100.1", "2001:db8:1::1"])
        {
            for end in [inner, (&network.router, own)] {
                assert!(echo_datagram(outer, end, 80, 20_000, PATIENCE), "{mode} {}", end.1);
                assert!(!echo_datagram(outer, end, 80, 40_000, BRIEFLY), "{mode} {}", end.1);
                assert!(!echo_datagram(outer, end, 81, 20_000, BRIEFLY), "{mode} {}", end.1);
            }
        }
        daemon.expect_count("/reassembly/reassembled", 12);
        assert_eq!(problems(&daemon), [""; 0]);
    }
}

#[test]
fn a_bridge_passes_on_what_fits_its_other_side() {
    let ((client, server), bridge) = ((Host::create(), Host::create()), Host::create());
    bridge.shell("ip link add br0 up type bridge mcast_snooping 0");
    for (host, last) in [(&client, 1), (&server, 2)] {
        bridge.connect(&format!("port{last}"), host, "eth0");
        bridge.shell(&format!("ip link set port{last} master br0"));
        host.shell(&format!("ip address add 192.0.2.{last}/24 dev eth0; ip address add 2001:db8::{last}/64 dev eth0 nodad"));
    }
    let daemon = start(&bridge, POLICY, "--interface port1");
    for (near, far) in [("192.0.2.1", "192.0.2.2"), ("2001:db8::1", "2001:db8::2")] {
        assert!(echo_datagram((&client, near), (&server, far), 80, 20_000, PATIENCE), "{far}");
        assert!(!echo_datagram((&client, near), (&server, far), 80, 40_000, BRIEFLY), "{far}");
    }
    daemon.expect_count("/reassembly/reassembled", 4);
}

#[test]
fn a_sender_of_fragments_still_learns_the_path_mtu() {
    let network = Network::new();
    for host in [&network.host, &network.router] {
        host.shell("ip link set eth0 mtu 1300");
    }
    let _daemon = start(&network.router, POLICY, "--interface eth1");
    for (inner, outer) in network.outbound() {
        eventually("a datagram gets through", || echo_datagram(outer, inner, 80, 5000, BRIEFLY));
    }
    assert!(network.peer.shell("ip route get 2001:db8::1").contains("mtu 1300"));
}

#[test]
fn the_ids_and_the_host_get_the_same_bytes_of_overlapping_fragments() {
    for placement in ["host", "inline"] {
        let (client, server) = Host::pair();
        server.shell("ip link set eth0 address 02:00:00:00:00:02");
        let mut daemon = Daemon::on(&server);
        daemon.write_policy("policy.json", POLICY);
        daemon.write(
            "test.rules",
            r#"alert udp any any -> any any (content:"aaaaaaaa"; dsize:3000; sid:1;)
            alert udp any any -> any any (content:"bbbbbbbb"; sid:2;)"#,
        );
        daemon.start(&format!("--interface eth0 --policy policy.json --ids {placement} --signatures test.rules --eve eve.json"));
        let wire = client.wire("eth0");
        for plain in [Packet::v4(UDP), Packet::v6(UDP)] {
            let socket = listener(&server, plain.dst);
            let cut = |id, byte, units| {
                Packet { id, ports: (9, 80), payload: vec![byte; 3000], ..plain.clone() }
                    .fragments(units)
            };
            let (real, other, later) = (cut(1, b'a', 150), cut(1, b'b', 50), cut(2, b'a', 150));
            for frame in
                [&real[0], &other[1], &real[2], &real[1]].into_iter().chain(later.iter().rev())
            {
                wire.send(frame);
            }
            // RFC 5722 lets no IPv6 datagram with an overlap through.
            for _ in 0..if plain.dst.is_ipv4() { 2 } else { 1 } {
                let mut buffer = [0; 4000];
                let length = socket.recv(&mut buffer).unwrap();
                assert!(buffer[..length] == [b'a'; 3000]);
            }
        }
        daemon.expect_count("/reassembly/reassembled", 3);
        daemon.expect_count("/reassembly/overlapping", 1);
        let sids = || {
            Vec::from_iter(
                read_eve(&daemon.path("eve.json")).iter().map(sanitizer_tests::replay::sid),
            )
        };
        eventually("each datagram has alerted", || sids().len() >= 3);
        assert_eq!(sids(), [1; 3], "{placement}");
    }
}

#[test]
fn a_flood_of_lone_fragments_is_evicted_and_keeps_nothing_out() {
    let (client, server) = Host::pair();
    server.shell("ip link set eth0 address 02:00:00:00:00:02");
    let (daemon, wire) = (start(&server, POLICY, "--interface eth0"), client.wire("eth0"));
    let mut numbers = 0..2_000_000u32;
    eventually("the cap is reached", || {
        for number in numbers.by_ref().take(500) {
            let (src, id) = ([203, 0, 113, (number >> 16) as u8].into(), number as u16);
            wire.send(
                &Packet {
                    src,
                    id,
                    fragment: Some((9, true)),
                    payload: vec![7; 1392],
                    ..Packet::v4(UDP)
                }
                .frame(),
            );
        }
        daemon.count("/reassembly/evicted") > 0
    });
    assert!(echo_datagram((&client, "192.0.2.1"), (&server, "192.0.2.2"), 80, 20_000, PATIENCE));
    assert!(server.shell("cat /proc/net/sockstat").contains("FRAG: inuse 0 "));
}
