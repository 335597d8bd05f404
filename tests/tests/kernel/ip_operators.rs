//! The exact effect of each IP and ICMP operator.

use std::collections::BTreeSet;

use sanitizer_dataplane::Arrival;
use sanitizer_policy::Operator::{self, *};
use sanitizer_policy::{DropReason, Named};
use sanitizer_tests::kernel::{Kernel, policy};
use sanitizer_tests::packet::*;

use crate::cases::{Edit, both_families, edited, ip};

const UNCHANGED: Edit = |_| {};
const DONT_FRAGMENT: u16 = 0x4000;
const RESERVED: u16 = 0x8000;
const ROUTER_ALERT: &[u8] = &[148, 4, 0, 0];

fn v6(packet: &mut Packet) {
    *packet = Packet::v6(packet.protocol);
}

fn query(packet: &mut Packet) {
    (packet.ports.1, packet.payload) =
        (53, sanitizer_tests::floods::dns_message("example.org", 1, None));
}

fn ping(packet: &mut Packet, code: u16) {
    (packet.protocol, packet.ports) =
        if packet.src.is_ipv6() { (ICMPV6, (128, code)) } else { (ICMP, (8, code)) };
}

/// The operator, how what it meets differs from a UDP packet over IPv4, and what it does to that.
#[rustfmt::skip]
const REWRITES: &[(Operator, Edit, Edit)] = &[
    (MinTtl, |p| p.ttl = 3, |p| p.ttl = 20),
    (MinTtl, |p| { v6(p); p.ttl = 1 }, |p| p.ttl = 20),
    (MinTtl, |p| p.ttl = 21, UNCHANGED),
    (MinTtl, |p| (p.ttl, p.dst) = (1, ip("224.0.0.5")), UNCHANGED),
    (MinTtl, |p| (p.ttl, p.src) = (1, ip("169.254.0.1")), UNCHANGED),
    (MinTtl, |p| { v6(p); (p.ttl, p.src) = (1, ip("fe80::1")) }, UNCHANGED),
    (MinTtl, |p| { v6(p); (p.ttl, p.protocol, p.ports) = (1, ICMPV6, (135, 0)) }, UNCHANGED),
    (SetDscp, |p| (p.dscp, p.ecn) = (46, 3), |p| p.dscp = 10),
    (SetDscp, |p| { v6(p); (p.dscp, p.ecn) = (63, 2) }, |p| p.dscp = 10),
    (ClearDf, |p| p.ipv4_flags = DONT_FRAGMENT | RESERVED, |p| p.ipv4_flags = RESERVED),
    (RandomId, |p| p.id = 7, |p| p.id = 0x5eed),
    (RandomId, |p| p.fragment = Some((0, true)), UNCHANGED),
    (RandomId, |p| p.protocol = 51, UNCHANGED),
    (ClearIpReserved, |p| p.ipv4_flags = DONT_FRAGMENT | RESERVED, |p| p.ipv4_flags = DONT_FRAGMENT),
    (StripIpOptions, |p| p.ipv4_options = [&[7, 3, 4], ROUTER_ALERT, &[0, 9]].concat(),
                     |p| p.ipv4_options = [&[1, 1, 1], ROUTER_ALERT, &[0, 0]].concat()),
    (StripIpOptions, |p| p.ipv4_options = ROUTER_ALERT.into(), UNCHANGED),
    (ZeroEchoCode, |p| ping(p, 9), |p| p.ports.1 = 0),
    (ZeroEchoCode, |p| { v6(p); ping(p, 9) }, |p| p.ports.1 = 0),
    (ZeroEchoCode, |p| (p.protocol, p.ports) = (ICMP, (3, 4)), UNCHANGED),
    (TrimPadding, |p| (p.payload, p.padding) = (vec![7; 100], 9), |p| p.padding = 0),
    (TrimPadding, |p| p.padding = 5000, |p| p.padding = 18),
    (TrimPadding, |p| p.padding = 18, UNCHANGED),
];

/// The operator, what it meets, and why it drops that if it does.
#[rustfmt::skip]
const CHECKS: &[(Operator, Edit, Option<DropReason>)] = {
    use DropReason::*;
    &[
        (VerifyChecksums, |p| p.payload = vec![7; 8901], None),
        (VerifyChecksums, |p| p.checksum = Checksum::Partial, None),
        (VerifyChecksums, |p| p.checksum = Checksum::Fixed(0), None),
        (VerifyChecksums, |p| ping(p, 0), None),
        (VerifyChecksums, |p| { v6(p); ping(p, 0) }, None),
        (VerifyChecksums, |p| { v6(p); p.checksum = Checksum::Fixed(0) }, Some(BadChecksum)),
        (VerifyChecksums, |p| p.checksum = Checksum::Fixed(1), Some(BadChecksum)),
        (VerifyChecksums, |p| (p.protocol, p.checksum) = (TCP, Checksum::Fixed(1)), Some(BadChecksum)),
        (VerifyChecksums, |p| { ping(p, 0); p.checksum = Checksum::Fixed(1) }, Some(BadChecksum)),
        (DropImpossibleSources, |p| p.src = ip("127.0.0.1"), Some(ImpossibleSource)),
        (DropImpossibleSources, |p| p.src = ip("224.0.0.1"), Some(ImpossibleSource)),
        (DropImpossibleSources, |p| p.src = ip("255.255.255.255"), Some(ImpossibleSource)),
        (DropImpossibleSources, |p| p.src = ip("0.0.0.0"), Some(ImpossibleSource)),
        (DropImpossibleSources, |p| (p.src, p.ports) = (ip("0.0.0.0"), (68, 67)), None),
        (DropImpossibleSources, |p| { v6(p); p.src = ip("::1") }, Some(ImpossibleSource)),
        (DropImpossibleSources, |p| { v6(p); p.src = ip("ff02::1") }, Some(ImpossibleSource)),
        (DropImpossibleSources, |p| { v6(p); (p.src, p.protocol) = (ip("::"), ICMPV6) }, None),
        (DropMalformedDns, query, None),
        (DropMalformedDns, |p| p.payload = vec![7; 30], None),
        (DropMalformedDns, |p| (p.ports.0, p.payload) = (53, vec![7; 30]), Some(MalformedDns)),
        (DropMalformedDns, |p| { query(p); p.payload.pop(); }, Some(MalformedDns)),
        (DropMalformedDns, |p| { query(p); p.payload.truncate(11) }, Some(MalformedDns)),
        (DropMalformedDns, |p| { query(p); p.payload[5] = 2 }, Some(MalformedDns)),
        (DropMalformedDns, |p| { query(p); p.payload[2] = 3 << 3 }, Some(MalformedDns)),
        (DropMalformedDns, |p| { query(p); p.payload[12] = 0xc0 }, Some(MalformedDns)),
        (DropMalformedDns, |p| { query(p); p.payload[7] = 1 }, Some(MalformedDns)),
        (DropMalformedDns, |p| { query(p); (p.payload[2], p.payload[7]) = (0x82, 1) }, None),
        (DropMalformedDns, |p| { query(p); (p.payload[5], p.payload[11]) = (0, 1) }, None),
        (DropSourceRoutes, |p| p.ipv4_options = vec![1, 131, 3, 4], Some(SourceRoute)),
        (DropSourceRoutes, |p| p.ipv4_options = vec![7, 3, 131], None),
        (DropSourceRoutes, |p| { v6(p); p.extensions = vec![(43, 24)] }, Some(SourceRoute)),
        (DropSourceRoutes, |p| { v6(p); (p.extensions, p.route) = (vec![(43, 24)], [4, 1]) }, None),
        (DropBroadcastEcho, |p| { ping(p, 0); p.dst = ip("255.255.255.255") }, Some(BroadcastEcho)),
        (DropBroadcastEcho, |p| { v6(p); ping(p, 0); p.dst = ip("ff02::1") }, Some(BroadcastEcho)),
        (DropBroadcastEcho, |p| ping(p, 0), None),
        (DropTinyFragments, |p| p.fragment = Some((0, true)), None),
        (DropTinyFragments, |p| (p.protocol, p.fragment, p.cut) = (SCTP, Some((0, true)), Some(8)), Some(TinyFragment)),
        (DropTinyFragments, |p| (p.protocol, p.fragment) = (TCP, Some((1, false))), Some(TinyFragment)),
        (DropTinyFragments, |p| (p.payload, p.fragment) = (vec![7], Some((9, true))), Some(TinyFragment)),
        (DropOversizedFragments, |p| p.fragment = Some((8188, false)), None),
        (DropOversizedFragments, |p| p.fragment = Some((8189, false)), Some(OversizedFragment)),
        (DropOversizedFragments, |p| { v6(p); p.fragment = Some((8190, false)) }, None),
        (DropOversizedFragments, |p| { v6(p); p.fragment = Some((8191, false)) }, Some(OversizedFragment)),
        (DropOverlappingFragments, |p| (p.fragment, p.cut) = (Some((9, true)), Some(0)), Some(OverlappingFragment)),
    ]
};

/// Puts an operator in force as `scrub` and as a rule, and calls `check` each time.
fn under(kernel: &mut Kernel, operator: Operator, mut check: impl FnMut(&mut Kernel)) {
    let object = format!(r#"{{"normalize": "{operator}", "ttl_min": 20, "dscp_value": 10}}"#);
    for members in [format!(r#""scrub": {object}"#), format!(r#""rules": [{object}]"#)] {
        kernel.enforce(&[policy(&members)]);
        check(kernel);
    }
}

#[test]
fn every_operator_has_a_case() {
    let covered = REWRITES.iter().map(|case| case.0).chain(CHECKS.iter().map(|case| case.0));
    let covered = covered.chain([Operator::DropSpoofed, Operator::Reassemble]);
    let all = Operator::ALL.iter().copied().filter(|operator| !operator.is_for_tcp());
    assert_eq!(BTreeSet::from_iter(covered), all.collect());
}

#[test]
fn a_source_without_a_way_back_is_dropped() {
    under(&mut Kernel::with(""), Operator::DropSpoofed, |kernel| {
        for frame in both_families(UDP).map(|packet| packet.frame()) {
            let arrival = Arrival { interface: 1, is_spoofed: true, ..Arrival::default() };
            assert_eq!(kernel.run_as(arrival, &frame).verdict, Err(DropReason::SpoofedSource));
            assert_eq!(kernel.run(&frame).verdict, Ok(frame));
        }
    });
}

#[test]
fn only_fragments_leave_to_be_reassembled() {
    under(&mut Kernel::with(""), Operator::Reassemble, |kernel| {
        for whole in both_families(UDP) {
            assert!(!kernel.run(&whole.frame()).is_to_join);
            for fragment in [Some((0, true)), Some((9, false))] {
                assert!(kernel.run(&Packet { fragment, ..whole.clone() }.frame()).is_to_join);
            }
        }
    });
}

#[test]
fn rewrites_leave_valid_checksums() {
    let mut kernel = Kernel::with("");
    for &(operator, before, after) in REWRITES {
        under(&mut kernel, operator, |kernel| {
            for vlans in [vec![], vec![10]] {
                let input = Packet { vlans, ..edited(&Packet::v4(UDP), before) };
                let (outcome, output) = (kernel.run(&input.frame()), edited(&input, after).frame());
                assert_eq!(outcome.operators.contains(&operator), input.frame() != output);
                assert!(outcome.verdict == Ok(output), "{operator}: {input:?}");
            }
        });
    }
}

#[test]
fn checks_drop_under_their_own_reasons() {
    let mut kernel = Kernel::with("");
    for &(operator, edit, reason) in CHECKS {
        let packet = edited(&Packet::v4(UDP), edit);
        under(&mut kernel, operator, |kernel| {
            assert_eq!(kernel.run(&packet.frame()).verdict.err(), reason, "{operator}: {packet:?}");
        });
    }
}

#[test]
fn the_ip_header_and_the_link_layer_are_checked_too() {
    let mut kernel = Kernel::with(r#""scrub": {"profile": "strict"}"#);
    let mut frame = edited(&Packet::v4(UDP), |p| ping(p, 0)).frame();
    frame[..6].fill(0xff);
    assert_eq!(kernel.run(&frame).verdict, Err(DropReason::BroadcastEcho));
    frame[22] ^= 1;
    assert_eq!(kernel.run(&frame).verdict, Err(DropReason::BadChecksum));
}

#[test]
fn rules_see_what_scrub_has_done() {
    let mut kernel = Kernel::with(
        r#""scrub": {"normalize": ["min_ttl", "set_dscp"], "ttl_min": 70, "dscp_value": 10},
           "rules": [{"ttl": 70, "dscp": 10, "action": "drop"}]"#,
    );
    assert_eq!(kernel.run(&Packet::v6(TCP).frame()).verdict, Err(DropReason::Rule));
}
