//! What a stateful policy that drops by default must let through, and must not, on live hosts.

use std::net::{IpAddr, TcpStream, UdpSocket};
use std::time::Duration;

use nix::sys::signal::Signal;
use sanitizer_tests::dhcp::{assert_gets_lease, discover, offer};
use sanitizer_tests::hosts::Host;
use sanitizer_tests::packet::*;
use sanitizer_tests::program::{PATIENCE, eventually};
use sanitizer_tests::transfer::{Feature, Transfer};

use crate::connections::{Network, echo_datagram, firewall, start};
use crate::support::{MODES, problems};

const FIREWALL: &str = r#""default_action": "drop", "rules": [
    {"state": ["established", "related"], "action": "pass"},
    {"state": "new", "dst_port": 80, "action": "pass"}]"#;

fn listener(host: &Host, address: (IpAddr, u16)) -> UdpSocket {
    let socket = host.bind_udp(address);
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

fn is_empty(socket: &UdpSocket) -> bool {
    socket.set_nonblocking(true).unwrap();
    socket.recv(&mut [0]).is_err()
}

/// The frames that the tests build go to this address.
fn take_address(host: &Host, interface: &str) {
    host.shell(&format!("ip link set {interface} address 02:00:00:00:00:02"));
}

#[test]
fn with_three_times_the_table_in_idle_connections_the_host_and_its_inside_still_work() {
    const MAX_FLOWS: usize = 128;
    for interfaces in ["--interface eth1", "--interface eth1 --interface eth0"] {
        let network = Network::new();
        let Network { router, peer, .. } = &network;
        let daemon = start(router, &firewall(""), &format!("{interfaces} --max-flows {MAX_FLOWS}"));
        let server = router.listen("198.51.100.1:80");
        let connect =
            |_| (TcpStream::connect("198.51.100.1:80").unwrap(), server.accept().unwrap());
        let idle = peer.enter(|| Vec::from_iter((0..3 * MAX_FLOWS).map(connect)));
        let is_pressed = || problems(&daemon).iter().any(|it| it.contains("raise --max-flows"));
        eventually("the status tells of it", is_pressed);
        assert!(daemon.log().contains("the flow table is nearly full"));

        let own = ((router, "198.51.100.1"), (peer, "198.51.100.2"));
        for (client, server) in network.outbound().into_iter().chain([own]) {
            assert!(
                (0..40).all(|_| echo_datagram(client, server, 0, 50, PATIENCE)),
                "{}",
                client.1
            );
            (0..10).for_each(|_| _ = client.0.shell(&format!("ping -c 1 -W 20 {}", server.1)));
            (0..10).for_each(|_| _ = client.0.echo(server.0, server.1, 10_000));
        }
        assert_eq!(daemon.stats()["total"]["dropped"], 0, "{interfaces}");

        drop(idle);
        eventually("the problem is over", || {
            daemon.sanctl("flow delete --all").ok();
            !is_pressed()
        });
    }
}

#[test]
fn a_flood_from_outside_displaces_nothing_that_the_inside_has_begun() {
    const MAX_FLOWS: usize = 1024;
    for interfaces in ["--interface eth1", "--interface eth1 --interface eth0"] {
        let Network { host: inside, router, peer } = &Network::new();
        take_address(router, "eth1");
        router.shell(
            "nft 'table ip nat { chain in { type nat hook prerouting priority -100
                udp dport 80 dnat to 192.0.2.1; }; }'",
        );
        let daemon = start(router, &firewall(""), &format!("{interfaces} --max-flows {MAX_FLOWS}"));
        let (wire, outside) = (peer.wire("eth0"), IpAddr::from([198, 51, 100, 2]));
        let _service = listener(inside, ([0; 4].into(), 80));
        let server = listener(peer, (outside, 53));
        let stranger = Packet::new(UDP, outside, [198, 51, 100, 1].into());
        let mut frames = (1..).map(|port| Packet { ports: (port, 80), ..stranger.clone() }.frame());
        let mut flood = || frames.by_ref().take(3 * MAX_FLOWS).for_each(|frame| wire.send(&frame));

        flood();
        let clients = [(); 10].map(|()| listener(inside, ([192, 0, 2, 1].into(), 0)));
        for client in &clients {
            client.send_to(b"question", (outside, 53)).unwrap();
            server.recv(&mut [0]).unwrap();
        }
        flood();
        for client in &clients {
            server.send_to(b"answer", client.local_addr().unwrap()).unwrap();
            client.recv(&mut [0]).expect(interfaces);
        }
        assert!(daemon.count("/protocols/udp/packets") > 5 * MAX_FLOWS as u64);
    }
}

#[test]
fn a_ping_to_a_group_gets_its_replies() {
    let (peer, host) = Host::pair();
    peer.shell("echo 0 >/proc/sys/net/ipv4/icmp_echo_ignore_broadcasts");
    let _daemon = start(&host, FIREWALL, "--interface eth0");
    // The host would answer its own ping, were it not for these.
    host.shell("echo 1 >/proc/sys/net/ipv6/icmp/echo_ignore_multicast");
    for target in ["-b 192.0.2.255", "-I eth0 224.0.0.1", "-I 2001:db8::2 ff02::1%eth0"] {
        host.shell(&format!("ping -c 1 -w 20 {target}"));
    }
}

#[test]
fn reversed_fragments_reach_an_open_port_and_no_closed_one() {
    for mode in MODES {
        let (client, host) = Host::pair();
        take_address(&host, "eth0");
        let _daemon = start(&host, FIREWALL, &format!("--interface eth0 --xdp-mode {mode}"));
        let wire = client.wire("eth0");
        for plain in [Packet::v4(UDP), Packet::v6(UDP)] {
            let [closed, open] = [81, 80].map(|port| listener(&host, (plain.dst, port)));
            for id in 1..=40 {
                let ports = (id, 80 + id % 2);
                let whole = Packet { id, ports, payload: vec![7; 4000], ..plain.clone() };
                whole.fragments(150).iter().rev().for_each(|frame| wire.send(frame));
            }
            (0..20).for_each(|_| assert_eq!(open.recv(&mut [0; 5000]).unwrap(), 4000, "{mode}"));
            assert!(is_empty(&closed), "{mode}");
        }
    }
}

#[test]
fn a_stateless_policy_lets_the_path_mtu_be_found() {
    for mode in MODES {
        let network = Network::new();
        // The peer still offers the MSS of its own link.
        network.router.shell(
            "ip route add 198.51.100.2 dev eth1 mtu lock 1300
            ip route add 2001:db8:1::2 dev eth1 mtu lock 1300",
        );
        let policy =
            r#""default_action": "drop", "rules": [{"protocol": "tcp", "action": "pass"}]"#;
        let _daemon = start(&network.host, policy, &format!("--interface eth0 --xdp-mode {mode}"));
        for ((host, _), (peer, address)) in network.outbound() {
            host.echo(peer, address, 100_000);
            assert!(host.shell(&format!("ip route get {address}")).contains("mtu 1300"));
        }
    }
}

#[test]
fn a_real_dhcp_client_gets_its_lease() {
    for policy in [FIREWALL, r#""default_action": "drop""#] {
        let (server, host) = Host::pair();
        host.shell("ip -4 address flush dev eth0");
        let mut daemon = start(&host, policy, "--interface eth0");
        // No daemon tells the kernel program of this address, but the tracker sees the request.
        if policy == FIREWALL {
            assert!(daemon.stop(Signal::SIGTERM));
            host.shell("ip link set eth0 address 02:00:00:00:00:77");
        }
        assert_gets_lease(&host, &server, "eth0", [192, 0, 2, 77].into());
    }
}

#[test]
fn no_forged_essential_gets_past_a_router() {
    for mode in MODES {
        let Network { host: inside, router, peer } = &Network::new();
        take_address(router, "eth1");
        let daemon = start(router, FIREWALL, &format!("--interface eth1 --xdp-mode {mode}"));
        let (wire, victim) = (peer.wire("eth0"), [192, 0, 2, 1].into());
        let sockets = [router, inside].map(|host| listener(host, ([0; 4].into(), 68)));
        let forged = |packet| Packet { src: [198, 51, 100, 2].into(), ..packet };

        router.wire("eth1").send(&discover(7, ADDRESSEE).frame());
        let own = [198, 51, 100, 1].into();
        let dropped = [
            forged(Packet { payload: b"anything".into(), ..offer(7, ADDRESSEE, own) }),
            forged(offer(8, ADDRESSEE, own)),
            forged(offer(7, [2, 0, 0, 0, 0, 9], own)),
            forged(Packet { dst: IpAddr::V4(victim), ..offer(7, ADDRESSEE, own) }),
            forged(Packet { ttl: 1, ..Packet::new(2, IpAddr::V4(own), IpAddr::V4(own)) }),
            Packet {
                ports: (135, 0),
                ttl: 255,
                ..Packet::new(ICMPV6, "2001:db8:1::2".parse().unwrap(), Packet::v6(0).src)
            },
        ];
        dropped.iter().for_each(|packet| wire.send(&packet.frame()));
        daemon.expect_count("/drops/default_action", dropped.len() as u64);

        // This could be a true offer, so it passes, but only as far as the router.
        wire.send(&forged(offer(7, ADDRESSEE, victim)).frame());
        wire.send(&forged(offer(7, ADDRESSEE, own)).frame());
        assert_eq!(sockets[0].recv(&mut [0; 500]).unwrap(), 244);
        std::thread::sleep(Duration::from_millis(100));
        assert!(sockets.iter().all(is_empty), "{mode}");
        assert_eq!(daemon.count("/drops/default_action"), dropped.len() as u64);
    }
}

#[test]
fn dropping_what_is_not_ip_leaves_spanning_tree_working() {
    let (root, host) = (Host::create(), Host::create());
    root.connect("eth0", &host, "eth0");
    host.shell("ip link add br0 up type bridge stp_state 1; ip link set eth0 master br0");
    let _daemon = start(&host, r#""non_ip": "drop""#, "--interface br0");
    root.shell("ip link add br0 up type bridge stp_state 1 priority 4096 hello_time 100; ip link set eth0 master br0");
    eventually("it knows the root bridge", || {
        host.shell("ip -d link show eth0").contains("designated_root 1000.")
    });
}

#[test]
fn a_host_that_answers_by_an_unfiltered_interface_still_serves() {
    let (client, host) = Host::pair();
    host.connect("eth1", &client, "eth1");
    let lenient =
        "for name in all eth0 eth1; do echo 0 >/proc/sys/net/ipv4/conf/$name/rp_filter; done";
    client.shell(&format!("{lenient}; ip address add 198.51.100.1/24 dev eth1"));
    host.shell(&format!(
        "{lenient}; ip address add 198.51.100.2/24 dev eth1; ip route add 192.0.2.1 via 198.51.100.1
        echo 1 >/proc/sys/net/ipv4/conf/eth1/arp_ignore"
    ));
    let daemon = start(&host, FIREWALL, "--interface eth0");
    Transfer::open((&client, "192.0.2.1"), (&host, "192.0.2.2"), Feature::None).exchange(100_000);
    assert_eq!(daemon.sanctl("flow list --port 80 -o json").json()["flows"][0]["phase"], "opening");
}

#[test]
fn syn_cookies_that_the_host_has_turned_off_are_a_problem() {
    let (_client, host) = Host::pair();
    let daemon =
        start(&host, r#""rules": [{"dst_port": 80, "action": "syn_cookie"}]"#, "--interface eth0");
    for (value, is_problem) in [(0, true), (1, false)] {
        host.shell(&format!("echo {value} >/proc/sys/net/ipv4/tcp_syncookies"));
        eventually("the status tells", || {
            problems(&daemon).concat().contains("tcp_syncookies") == is_problem
        });
    }
}
