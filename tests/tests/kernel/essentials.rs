//! What keeps a host on the network passes before the rules, and `non_ip` decides what is not IP.

use std::net::Ipv4Addr;

use sanitizer_dataplane::Arrival;
use sanitizer_policy::DropReason;
use sanitizer_tests::dhcp::{advertise, discover, offer, solicit};
use sanitizer_tests::kernel::Kernel;
use sanitizer_tests::packet::*;

use crate::cases::{edited, ethernet, ip};
use crate::connections::{FIREWALL, Tracked};

const IGMP: u8 = 2;
const ARP: u16 = 0x0806;
const LLDP: u16 = 0x88cc;
const LACP: u16 = 0x8809;
const EAPOL: u16 = 0x888e;
const OFFERED: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 77);
const BRIDGES: [u8; 6] = [1, 0x80, 0xc2, 0, 0, 0];

const DROP_ALL: &str = r#""non_ip": "drop", "rules": [{"action": "drop"}]"#;

fn icmpv6(kind: u16, src: &str, ttl: u8) -> Packet {
    Packet { ports: (kind, 0), src: ip(src), ttl, ..Packet::v6(ICMPV6) }
}

/// An LLC frame.
fn llc(dst: [u8; 6], start: &[u8]) -> Vec<u8> {
    [&dst[..], &[2; 6], &[0, 46], start, &[0; 43]].concat()
}

fn essential_packets() -> Vec<Packet> {
    let mut packets = vec![
        Packet { dst: ip("224.0.0.1"), ttl: 1, ipv4_options: vec![148, 4], ..Packet::v4(IGMP) },
        Packet { dst: ip("239.1.2.3"), ttl: 1, ..Packet::v4(IGMP) },
        offer(1, ADDRESSEE, OFFERED),
        Packet { vlans: vec![7], dst: ip("255.255.255.255"), ..offer(1, ADDRESSEE, OFFERED) },
        advertise(1),
        icmpv6(135, "::", 255),
        icmpv6(143, "::", 1),
    ];
    packets.extend((133..=137).map(|discovery| icmpv6(discovery, "fe80::1", 255)));
    packets.extend(
        [130, 131, 132, 143]
            .map(|mld| Packet { extensions: vec![(0, 8)], ..icmpv6(mld, "fe80::1", 1) }),
    );
    packets
}

#[test]
fn essentials_pass_before_the_rules_unless_turned_off() {
    let mut on = Kernel::with(DROP_ALL);
    let mut off = Kernel::with(&format!(r#""essentials": false, {DROP_ALL}"#));
    let packets = essential_packets().into_iter().map(|packet| (packet.frame(), DropReason::Rule));
    let spanning_trees = [
        llc(BRIDGES, &[0x42, 0x42, 3]),
        llc([1, 0, 0xc, 0xcc, 0xcc, 0xcd], &[0xaa, 0xaa, 3, 0, 0, 0xc, 1, 0xb]),
    ];
    let others = [ARP, LACP, EAPOL].map(ethernet).into_iter().chain(spanning_trees);
    for (frame, reason) in packets.chain(others.map(|frame| (frame, DropReason::NonIp))) {
        assert_eq!(on.run(&frame).verdict.as_ref(), Ok(&frame));
        assert_eq!(off.run(&frame).verdict, Err(reason), "{frame:02x?}");
    }
}

#[test]
fn what_only_looks_essential_meets_the_rules() {
    let lookalikes = [
        icmpv6(135, "2001:db8::1", 254),
        icmpv6(130, "2001:db8::1", 1),
        icmpv6(128, "fe80::1", 255),
        icmpv6(138, "fe80::1", 255),
        Packet { fragment: Some((0, true)), ..icmpv6(134, "fe80::1", 255) },
        Packet { ports: (135, 0), ttl: 255, ..Packet::v4(ICMPV6) },
        Packet { ports: (135, 0), ttl: 255, ..Packet::v4(ICMP) },
        Packet { ttl: 1, ..Packet::v6(IGMP) },
        Packet::v4(IGMP),
        Packet { ttl: 1, ..Packet::v4(IGMP) },
        Packet { dst: ip("239.1.2.3"), ..Packet::v4(IGMP) },
        icmpv6(134, "2001:db8::1", 255),
        icmpv6(137, "2001:db8::1", 255),
        icmpv6(130, "fe80::1", 2),
        Packet { ports: (67, 68), payload: vec![0; 300], ..Packet::v4(UDP) },
        offer(1, [2, 0, 0, 0, 0, 9], OFFERED),
        Packet { dst: ip("10.0.0.5"), ..offer(1, ADDRESSEE, OFFERED) },
        edited(&offer(1, ADDRESSEE, OFFERED), |it| it.payload.truncate(100)),
        Packet { dst: ip("2001:db8::2"), ..advertise(1) },
        edited(&advertise(1), |it| it.payload[0] = 1),
        Packet { ports: (68, 67), ..Packet::v4(UDP) },
        Packet { ports: (67, 53), ..Packet::v4(UDP) },
        Packet { ports: (67, 68), ..Packet::v4(TCP) },
        Packet { ports: (67, 68), ..Packet::v6(UDP) },
        Packet { ports: (547, 546), ..Packet::v4(UDP) },
    ];
    let mut kernel = Kernel::with(DROP_ALL);
    for packet in lookalikes {
        assert_eq!(kernel.run(&packet.frame()).verdict, Err(DropReason::Rule), "{packet:?}");
    }
    for frame in [llc(ADDRESSEE, &[0x42, 0x42, 3]), llc(BRIDGES, &[0xaa, 0xaa, 3, 0, 0, 0, 8, 0])] {
        assert_eq!(kernel.run(&frame).verdict, Err(DropReason::NonIp));
    }
}

#[test]
fn no_essential_reaches_a_host_behind_a_router() {
    let (mut kernel, routed) =
        (Kernel::with(DROP_ALL), Arrival { is_routed: true, ..Arrival::default() });
    for vlans in [vec![], vec![0], vec![7], vec![7, 8]] {
        let solicitation = Packet { vlans, ..icmpv6(135, "2001:db8::1", 255) };
        assert_eq!(kernel.run_as(routed, &solicitation.frame()).verdict, Err(DropReason::Rule));
    }
    let offer = offer(1, ADDRESSEE, OFFERED);
    let spent = Packet { ttl: 1, ..offer.clone() };
    assert_eq!(kernel.run_as(routed, &offer.frame()).verdict, Ok(spent.frame()));
}

#[test]
fn under_tracking_a_dhcp_reply_needs_its_request() {
    let mut host = Tracked::with(FIREWALL);
    let exchanges = [
        (discover(7, ADDRESSEE), [7, 8].map(|id| offer(id, ADDRESSEE, OFFERED))),
        (discover(7, ADDRESSEE), [ADDRESSEE, [2; 6]].map(|client| offer(7, client, OFFERED))),
        (solicit(7), [advertise(7), Packet { dst: ip("fe80::3"), ..advertise(7) }]),
        (solicit(7), [7, 8].map(advertise)),
    ];
    for (request, replies) in exchanges {
        let passing =
            |host: &mut Tracked| replies.each_ref().map(|it| host.receive(it).verdict.is_ok());
        assert_eq!(passing(&mut host), [false, false]);
        let bridged = Arrival { sent: true, forwarded_from: 2, ..host.arrival };
        host.kernel.run_as(bridged, &request.frame());
        assert_eq!(passing(&mut host), [false, false]);
        host.send(&request);
        assert_eq!(passing(&mut host), [true, false]);
        host.wait(31);
        assert_eq!(passing(&mut host), [false, false]);
    }
}

#[test]
fn non_ip_decides_other_frames_and_default_action_decides_ip() {
    let cases = [
        ("", None, None),
        (r#""non_ip": "drop""#, Some(DropReason::NonIp), None),
        (r#""default_action": "drop""#, None, Some(DropReason::DefaultAction)),
        (r#""rules": [{"action": "drop"}]"#, None, Some(DropReason::Rule)),
    ];
    for (members, of_lldp, of_ip) in cases {
        let mut kernel = Kernel::with(members);
        assert_eq!(kernel.run(&ethernet(LLDP)).verdict.err(), of_lldp, "{members}");
        assert_eq!(kernel.run(&Packet::v6(UDP).frame()).verdict.err(), of_ip, "{members}");
    }
}
