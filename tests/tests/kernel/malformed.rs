//! Each kind of malformed packet is dropped under its own reason, and nothing else is.

use std::collections::BTreeSet;

use sanitizer_policy::DropReason::{self, *};
use sanitizer_policy::Named;
use sanitizer_tests::kernel::{Kernel, NOT_BY_POLICY, policy};
use sanitizer_tests::packet::*;

use crate::cases::{Edit, both_families, edited};

// Where headers begin in a plain frame.
const IP: usize = 14;
const AFTER_IPV4: usize = IP + 20;
const AFTER_IPV6: usize = IP + 40;

fn patched(packet: Packet, offset: usize, byte: u8) -> Vec<u8> {
    let mut frame = packet.frame();
    frame[offset] = byte;
    frame
}

fn malformed_frames() -> Vec<(DropReason, Vec<u8>)> {
    let (v4, v6) = (Packet::v4, Packet::v6);
    let start = |packet: Packet, bytes: usize| packet.frame()[..bytes].to_vec();
    // Padding must not stand in for what the IP packet lacks.
    let cut = |packet, bytes| Packet { cut: Some(bytes), padding: 40, ..packet }.frame();
    let extended = |count| Packet { extensions: vec![(60, 8); count], ..v6(TCP) };
    let mut frames = vec![
        (TruncatedEthernet, start(v4(TCP), 13)),
        (TruncatedEthernet, start(Packet { vlans: vec![1], ..v4(TCP) }, 17)),
        (TooManyVlans, Packet { vlans: vec![1, 2, 3], ..v4(TCP) }.frame()),
        (TruncatedIpHeader, start(v4(TCP), AFTER_IPV4 - 1)),
        (TruncatedIpHeader, start(v6(TCP), AFTER_IPV6 - 1)),
        (BadIpVersion, patched(v4(TCP), IP, 0x65)),
        (BadIpVersion, patched(v6(TCP), IP, 0x40)),
        (BadIpHeaderLength, patched(v4(TCP), IP, 0x44)),
        (BadIpLength, patched(v4(TCP), IP + 3, 19)),
        (BadIpLength, patched(v4(TCP), IP + 3, 0)),
        (TruncatedExtensionHeader, patched(extended(1), AFTER_IPV6 + 1, 3)),
        (TruncatedExtensionHeader, patched(extended(1), IP + 5, 7)),
        (TooManyExtensionHeaders, extended(9).frame()),
        (TruncatedIcmp, cut(v4(ICMP), 7)),
        (TruncatedIcmp, cut(v6(ICMPV6), 7)),
    ];
    for (plain, transport) in [(v4 as fn(u8) -> Packet, AFTER_IPV4), (v6, AFTER_IPV6)] {
        frames.extend([
            (TruncatedIpPacket, start(plain(TCP), transport + 19)),
            (TruncatedTcp, cut(plain(TCP), 19)),
            (TruncatedTcp, cut(Packet { options: vec![1; 8], ..plain(TCP) }, 27)),
            (BadTcpOffset, patched(plain(TCP), transport + 12, 0x40)),
            (TruncatedUdp, cut(plain(UDP), 7)),
            (BadUdpLength, patched(plain(UDP), transport + 5, 7)),
            (BadUdpLength, patched(Packet { padding: 40, ..plain(UDP) }, transport + 5, 9)),
            (TruncatedSctp, cut(plain(SCTP), 11)),
        ]);
    }
    frames
}

#[test]
fn each_kind_is_dropped_under_its_own_reason() {
    for members in ["", r#""rules": [{"action": "pass"}]"#] {
        let mut kernel = Kernel::with(members);
        for (reason, frame) in malformed_frames() {
            assert_eq!(kernel.run(&frame).verdict, Err(reason), "{frame:02x?}");
        }
    }
}

#[test]
fn every_kind_has_a_case() {
    let by_operator =
        DropReason::ALL.iter().filter(|it| (TinyFragment..=MalformedDns).contains(it));
    let by_policy = [Rule, DefaultAction, NonIp].into_iter().chain(by_operator.copied());
    let mut reasons: BTreeSet<_> = malformed_frames().iter().map(|case| case.0).collect();
    reasons.extend(by_policy.chain(NOT_BY_POLICY));
    assert_eq!(Vec::from_iter(reasons), DropReason::ALL);
}

#[test]
fn what_is_only_unusual_passes_unchanged() {
    let unusual: &[Edit] = &[
        |p| p.padding = 18,
        |p| p.checksum = Checksum::Partial,
        |p| p.checksum = Checksum::Fixed(0),
        |p| p.vlans = vec![0, 4095],
        |p| (p.ipv4_options, p.extensions) = (vec![1; 40], vec![(60, 8); 8]),
        |p| p.options = vec![2, 200, 0, 0],
        |p| p.payload = vec![7; 9000],
        // BIG TCP, whose length fields are 0.
        |p| p.payload = vec![7; 70_000],
        // A first fragment is shorter than its UDP length, and a later one has no header.
        |p| (p.fragment, p.payload, p.cut) = (Some((0, true)), vec![7; 2000], Some(64)),
        |p| (p.fragment, p.cut) = (Some((8, false)), Some(1)),
    ];
    let mut kernel = Kernel::with(r#""rules": [{"dst_port": 9, "action": "drop"}]"#);
    for plain in [TCP, UDP, SCTP, ICMP, ICMPV6, 253].into_iter().flat_map(both_families) {
        for (index, edit) in unusual.iter().enumerate() {
            let frame = edited(&plain, edit).frame();
            assert!(kernel.run(&frame).verdict == Ok(frame), "case {index} of {plain:?}");
        }
    }
}

#[test]
fn a_tiny_first_fragment_is_dropped_if_the_policy_looks_at_its_header() {
    let cases: &[(&str, &[u8])] = &[
        ("", &[]),
        (r#""rules": [{"protocol": "tcp", "ttl": 1}]"#, &[]),
        (r#""rules": [{"dst_port": 22, "enabled": false}]"#, &[]),
        (r#""rules": [{"dst_port": 22}]"#, &[TCP, UDP, SCTP]),
        (r#""rules": [{"action": "pass"}, {"protocol": "udp", "src_port": 53}]"#, &[UDP]),
        (r#""rules": [{"tcp_flags": {"set": "syn"}}]"#, &[TCP]),
        (r#""rules": [{"icmp_type": 8}]"#, &[ICMP, ICMPV6]),
        (r#""rules": [{"normalize": "clear_reserved"}]"#, &[TCP]),
        (r#""scrub": {"normalize": "sanitize_flags"}"#, &[TCP]),
    ];
    let mut packets = vec![Packet::v4(ICMP), Packet::v6(ICMPV6)];
    packets.extend([TCP, UDP, SCTP].into_iter().flat_map(both_families));

    let mut kernel = Kernel::with("");
    for &(members, dropped) in cases {
        kernel.enforce(&[policy(members)]);
        for plain in &packets {
            // A TCP header is not whole without its options.
            let cuts: &[usize] = if plain.protocol == TCP { &[0, 8, 24] } else { &[0, 4] };
            for &cut in cuts {
                let (fragment, options) = (Some((0, true)), vec![1; 8]);
                let frame = Packet { fragment, options, cut: Some(cut), ..plain.clone() }.frame();
                let expected = if dropped.contains(&plain.protocol) {
                    Err(TinyFragment)
                } else {
                    Ok(frame.clone())
                };
                assert_eq!(kernel.run(&frame).verdict, expected, "{members} {cut} {plain:?}");
            }
        }
    }
}
