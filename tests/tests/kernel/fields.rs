//! Which packets each match field takes, and which rule comes first.

use sanitizer_policy::{AddressField, DropReason, Named, NumberField};
use sanitizer_tests::kernel::{Kernel, policy};
use sanitizer_tests::packet::*;

use crate::cases::{Edit, both_families, edited, ip};

/// A field, its value, what matches it and what does not. Each edit is of TCP in both families.
type Case = (&'static str, &'static str, &'static [Edit], &'static [Edit]);

fn icmp(packet: &mut Packet, kind: u16, code: u16) {
    (packet.protocol, packet.ports) =
        (if packet.src.is_ipv4() { ICMP } else { ICMPV6 }, (kind, code));
}

fn udp(packet: &mut Packet, length: usize, checksum: u16) {
    (packet.protocol, packet.payload) = (UDP, vec![0; length - 8]);
    packet.checksum = Checksum::Fixed(checksum);
}

fn ip_length(packet: &mut Packet, length: usize) {
    packet.payload = vec![0; length - if packet.src.is_ipv4() { 40 } else { 60 }];
}

#[rustfmt::skip]
const NUMBERS: &[Case] = &[
    ("vlan", r#""10-20""#, &[|p| p.vlans = vec![10], |p| p.vlans = vec![0xe000 | 20, 5]],
        &[|_| {}, |p| p.vlans = vec![9], |p| p.vlans = vec![21, 10]]),
    ("vlan", "0", &[|p| p.vlans = vec![0]], &[|_| {}]),
    ("protocol", r#"["tcp", 47]"#,
        &[|p| p.protocol = 47, |p| p.extensions = vec![(0, 8), (43, 24)], |p| p.fragment = Some((9, false))],
        &[|p| p.protocol = UDP]),
    ("src_port", r#"[53, "1024-2047"]"#,
        &[|p| p.ports.0 = 53, |p| p.ports.0 = 1024, |p| (p.protocol, p.ports.0) = (UDP, 2047)],
        &[|p| p.ports = (1023, 53), |p| p.ports.0 = 2048, |p| icmp(p, 53, 0)]),
    ("dst_port", "80",
        &[|p| p.protocol = UDP, |p| p.protocol = SCTP, |p| p.fragment = Some((0, true)), |p| p.ipv4_options = vec![1; 40]],
        &[|p| p.ports = (80, 81), |p| p.fragment = Some((1, false)), |p| icmp(p, 0, 80)]),
    ("dst_port", r#"{"value": 1, "mask": 257}"#, &[|p| p.ports.1 = 1, |p| p.ports.1 = 0xfeff],
        &[|p| p.ports.1 = 2, |p| p.ports.1 = 257]),
    ("dst_port", r#""0-65535""#, &[|p| p.ports.1 = 0], &[|p| p.protocol = 47]),
    ("not_src_port", r#"[53, "1024-2047"]"#, &[|p| p.ports.0 = 52, |p| (p.protocol, p.ports.0) = (UDP, 2048)],
        &[|p| p.ports.0 = 53, |p| p.ports.0 = 2047, |p| icmp(p, 8, 0), |p| p.fragment = Some((1, false))]),
    ("not_dst_port", "80", &[|p| p.ports = (80, 81)], &[|_| {}, |p| p.protocol = 47]),
    ("ether_type", "35020", &[|p| p.ether_type = Some(0x88cc), |p| (p.ether_type, p.vlans) = (Some(0x88cc), vec![7])],
        &[|_| {}, |p| p.ether_type = Some(0x88cd)]),
    ("tcp_flags", r#"{"set": ["syn"], "clear": ["ack"]}"#, &[|p| p.flags = SYN, |p| p.flags = SYN | ECE],
        &[|p| p.flags = SYN | ACK, |p| p.flags = 0]),
    ("tcp_flags", r#"{"value": 0, "mask": 511}"#, &[|p| p.flags = 0, |p| p.flags = 0xe00],
        &[|p| p.flags = AE, |p| p.protocol = UDP]),
    ("window", r#""0-8""#, &[|p| p.window = 0, |p| p.window = 8], &[|p| p.window = 9, |p| udp(p, 8, 0)]),
    ("udp_length", r#""10-12""#, &[|p| udp(p, 10, 0), |p| udp(p, 12, 0)],
        &[|p| udp(p, 9, 0), |p| udp(p, 13, 0), |p| p.window = 10]),
    ("udp_checksum", "0", &[|p| udp(p, 8, 0)], &[|p| udp(p, 8, 1), |p| p.checksum = Checksum::Fixed(0)]),
    ("udp_checksum", r#"{"value": 52, "mask": 255}"#, &[|p| udp(p, 8, 0x1234)], &[|p| udp(p, 8, 0x3412)]),
    ("icmp_type", r#""3-8""#, &[|p| icmp(p, 3, 0), |p| icmp(p, 8, 0)], &[|p| icmp(p, 9, 3), |p| p.ports.0 = 8]),
    ("icmp_code", "0", &[|p| icmp(p, 3, 0)], &[|p| icmp(p, 0, 3), |p| p.ports.1 = 0]),
    ("ip_length", r#""100-9000""#, &[|p| ip_length(p, 100), |p| ip_length(p, 9000)],
        &[|p| ip_length(p, 99), |p| ip_length(p, 9001), |p| p.padding = 100]),
    ("ttl", r#""1-5""#, &[|p| p.ttl = 1, |p| p.ttl = 5], &[|p| p.ttl = 0, |p| p.ttl = 6]),
    ("dscp", "46", &[|p| p.dscp = 46], &[|p| p.dscp = 47, |p| p.dscp = 14]),
    ("fragment", "true", &[|p| p.fragment = Some((0, true)), |p| p.fragment = Some((1, false))], &[|_| {}]),
    ("fragment", "false", &[|_| {}], &[|p| p.fragment = Some((0, true)), |p| p.fragment = Some((1, true))]),
];

/// A value of an address field, addresses in it, and addresses outside it.
#[rustfmt::skip]
const ADDRESSES: &[(&str, &[&str], &[&str])] = &[
    (r#""10.0.0.1""#, &["10.0.0.1"], &["10.0.0.0", "10.0.0.2", "::ffff:10.0.0.1"]),
    (r#""10.1.0.0/17""#, &["10.1.0.0", "10.1.127.255"], &["10.0.255.255", "10.1.128.0"]),
    (r#""0.0.0.0/0""#, &["0.0.0.0", "255.255.255.255"], &["::"]),
    (r#""::/0""#, &["::", "ffff::1"], &["0.0.0.0"]),
    (r#""10.0.0.3-10.0.9.4""#, &["10.0.0.3", "10.0.9.4"], &["10.0.0.2", "10.0.9.5"]),
    (r#""fd00::/65""#, &["fd00::", "fd00::7fff:0:0:1"], &["fd00::8000:0:0:0", "fd00:0:0:1::"]),
    (r#""fd00::3-fd00:0:0:1::2""#, &["fd00::3", "fd00:0:0:1::2"], &["fd00::2", "fd00:0:0:1::3"]),
    (r#"["10.0.0.1", "fd00::1"]"#, &["10.0.0.1", "fd00::1"], &["10.0.0.2", "fd00::2"]),
    (r#""@self""#, &["192.0.2.2", "2001:db8::2"], &["192.0.2.3", "2001:db8::3"]),
];

fn drop_where(kernel: &mut Kernel, field: &str, value: &str) {
    kernel.enforce(&[policy(&format!(r#""rules": [{{"{field}": {value}, "action": "drop"}}]"#))]);
}

fn matches(kernel: &mut Kernel, packet: &Packet) -> bool {
    let frame = packet.frame();
    let verdict = kernel.run(&frame).verdict;
    assert!(verdict == Ok(frame) || verdict == Err(DropReason::Rule), "{packet:?}");
    verdict.is_err()
}

#[test]
fn every_number_field_hits_and_misses() {
    for field in NumberField::ALL {
        assert!(NUMBERS.iter().any(|case| case.0 == field.name()), "{field} has no case");
    }
    let mut kernel = Kernel::with("");
    for &(field, value, hits, misses) in NUMBERS {
        drop_where(&mut kernel, field, value);
        for plain in both_families(TCP) {
            for (edits, expected) in [(hits, true), (misses, false)] {
                for packet in edits.iter().map(|edit| edited(&plain, edit)) {
                    assert_eq!(
                        matches(&mut kernel, &packet),
                        expected,
                        "{field} {value} {packet:?}"
                    );
                }
            }
        }
    }
}

#[test]
fn every_address_field_hits_and_misses() {
    let mut kernel = Kernel::with("");
    for &field in AddressField::ALL {
        let (is_source, negated) = match field {
            AddressField::Src => (true, false),
            AddressField::NotSrc => (true, true),
            AddressField::Dst => (false, false),
            AddressField::NotDst => (false, true),
        };
        for &(value, inside, outside) in ADDRESSES {
            drop_where(&mut kernel, field.name(), value);
            for text in inside.iter().chain(outside) {
                let address = ip(text);
                let other = ip(if address.is_ipv4() { "198.51.100.1" } else { "2001:db8:1::1" });
                let (src, dst) = if is_source { (address, other) } else { (other, address) };
                let matched = matches(&mut kernel, &Packet::new(UDP, src, dst));
                assert_eq!(matched, inside.contains(text) != negated, "{field} {value} {text}");
            }
        }
    }
}

#[test]
fn mac_addresses_hit_and_miss() {
    let (mut kernel, listed, other) =
        (Kernel::with(""), [2, 0, 0, 0, 0xab, 9], [2, 0, 0, 0, 0xab, 8]);
    for (field, hit, miss) in [("dst_mac", 0, 1), ("src_mac", 1, 0)] {
        drop_where(&mut kernel, field, r#"["02:00:00:00:AB:09", "ff:ff:ff:ff:ff:ff"]"#);
        for ether_type in [None, Some(0x88cc)] {
            for (side, expected) in [(hit, true), (miss, false)] {
                let mut frame = Packet { ether_type, ..Packet::v4(UDP) }.frame();
                frame[..12].copy_from_slice(&[other, other].concat());
                frame[6 * side..][..6].copy_from_slice(&listed);
                assert_eq!(kernel.run(&frame).verdict.is_err(), expected, "{field} {ether_type:?}");
            }
        }
    }
}

#[test]
fn an_interface_that_the_host_lacks_matches_nothing() {
    let mut kernel = Kernel::with("");
    let cases = [
        (r#"["eth1", "eth3", "wg0"]"#, [true, false, true]),
        (r#""wg0""#, [false; 3]),
        (r#""eth*""#, [true; 3]),
        (r#"["eth2*", "wg*"]"#, [false, true, false]),
    ];
    for (value, expected) in cases {
        drop_where(&mut kernel, "interface", value);
        let frame = Packet::v4(TCP).frame();
        assert_eq!([1, 2, 3].map(|index| kernel.run_on(index, &frame).verdict.is_err()), expected);
    }
}

#[test]
fn a_rule_needs_all_of_its_fields() {
    let mut kernel = Kernel::with(
        r#""rules": [{"src": "192.0.2.0/24", "not_src": "192.0.2.9", "protocol": "tcp",
                      "dst_port": 80, "ttl": 64, "action": "drop"}]"#,
    );
    let misses: [Edit; 5] = [
        |p| p.src = ip("192.0.3.1"),
        |p| p.src = ip("192.0.2.9"),
        |p| p.protocol = UDP,
        |p| p.ports.1 = 81,
        |p| p.ttl = 63,
    ];
    assert!(matches(&mut kernel, &Packet::v4(TCP)));
    assert!(!misses.iter().any(|edit| matches(&mut kernel, &edited(&Packet::v4(TCP), edit))));
}

#[test]
fn rules_are_tried_by_priority_then_owner_then_position() {
    // The rule that is nth in order takes the TTLs up to n, and leaves n in the window.
    let rule = |nth: u8, more: &str| {
        format!(r#"{{"ttl": "0-{nth}", "normalize": "force_window", "window_value": {nth}{more}}}"#)
    };
    let owned = |owner: &str, rules: &[String]| {
        policy(&format!(r#""owner": "{owner}", "rules": [{}]"#, rules.join(",")))
    };
    let disabled = rule(9, r#", "priority": 0, "enabled": false"#);
    let mut kernel = Kernel::with("");
    kernel.enforce(&[
        owned("zeta", &[rule(5, ""), disabled, rule(1, r#", "priority": 999"#)]),
        owned("default", &[rule(3, r#", "priority": 1000"#), rule(4, "")]),
        owned("alpha", &[rule(6, r#", "priority": 1001"#), rule(2, "")]),
    ]);
    for ttl in 1..=6 {
        let packet = Packet { ttl, ..Packet::v4(TCP) };
        let expected = Packet { window: ttl.into(), ..packet.clone() };
        assert_eq!(kernel.run(&packet.frame()).verdict, Ok(expected.frame()), "{ttl}");
    }
}

#[test]
fn rules_see_what_scrub_has_done() {
    let mut kernel = Kernel::with(
        r#""scrub": {"normalize": ["clear_syn_fin", "force_window", "strip_syn_data"], "window_value": 7},
           "rules": [{"tcp_flags": {"clear": "fin"}, "window": 7, "ip_length": [40, 60], "action": "drop"}]"#,
    );
    for plain in both_families(TCP) {
        assert!(matches(&mut kernel, &Packet { flags: SYN | FIN, payload: vec![1; 99], ..plain }));
    }
}
