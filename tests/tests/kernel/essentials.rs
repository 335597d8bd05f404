//! What keeps a host on the network passes before the rules, and `non_ip` decides what is not IP.

use sanitizer_policy::DropReason;
use sanitizer_tests::kernel::Kernel;
use sanitizer_tests::packet::*;

use crate::cases::{ethernet, ip};

const IGMP: u8 = 2;
const ARP: u16 = 0x0806;
const LLDP: u16 = 0x88cc;

const DROP_ALL: &str = r#""non_ip": "drop", "rules": [{"action": "drop"}]"#;

fn icmpv6(kind: u16, src: &str, ttl: u8) -> Packet {
    Packet { ports: (kind, 0), src: ip(src), ttl, ..Packet::v6(ICMPV6) }
}

fn essential_packets() -> Vec<Packet> {
    let mut packets = vec![
        Packet { dst: ip("224.0.0.1"), ttl: 1, ipv4_options: vec![148, 4], ..Packet::v4(IGMP) },
        Packet { ports: (67, 68), ..Packet::v4(UDP) },
        Packet { ports: (67, 68), vlans: vec![7], ..Packet::v4(UDP) },
        Packet { ports: (547, 546), ..Packet::v6(UDP) },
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
    for (frame, reason) in packets.chain([(ethernet(ARP), DropReason::NonIp)]) {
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
