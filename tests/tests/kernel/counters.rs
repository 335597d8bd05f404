//! What is counted, and which counters a swap keeps.

use sanitizer_abi::PacketVerdict::{Drop, Pass};
use sanitizer_policy::{DropReason, Named, Operator, Policy, ProtocolClass};
use sanitizer_tests::kernel::{Kernel, policy};
use sanitizer_tests::packet::*;

use crate::cases::ethernet;

/// Packets and bytes, by rank.
fn rule_counts(kernel: &Kernel) -> Vec<(u64, u64)> {
    let tallies = kernel.runner.dataplane().rule_stats();
    tallies.iter().map(|tally| (tally.packets, tally.bytes)).collect()
}

fn rule_packets(kernel: &Kernel) -> Vec<u64> {
    rule_counts(kernel).iter().map(|count| count.0).collect()
}

#[test]
fn each_packet_is_counted_under_its_protocol_reason_operator_and_rule() {
    let mut kernel = Kernel::with(
        r#""scrub": {"normalize": ["sanitize_flags", "clear_reserved"]}, "non_ip": "drop",
           "rules": [{"protocol": "tcp", "dst_port": 443, "normalize": "strip_syn_data"},
                     {"protocol": "udp", "action": "drop"},
                     {"protocol": "sctp", "action": "pass"},
                     {"protocol": "esp", "action": "drop"}]"#,
    );
    let signature = [&[19, 18][..], &[0; 16]].concat();
    let packets = [
        Packet::v4(TCP),
        Packet { flags: ACK | 0x200, ..Packet::v6(TCP) },
        Packet { flags: SYN | 0x200, ports: (1, 443), payload: vec![0; 46], ..Packet::v4(TCP) },
        Packet { flags: SYN | FIN, ..Packet::v4(TCP) },
        Packet { flags: ACK | 0x200, options: signature, ..Packet::v4(TCP) },
        Packet { cut: Some(10), ..Packet::v4(TCP) },
        Packet::v4(UDP),
        Packet { payload: vec![0; 8938], ..Packet::v6(UDP) },
        Packet::v4(SCTP),
        Packet::v4(ICMP),
        Packet::v6(ICMPV6),
        Packet::v4(47),
    ];
    let mut frames: Vec<_> = packets.iter().map(Packet::frame).collect();
    frames.extend([ethernet(0x0806), ethernet(0x88cc)]);
    frames.iter().for_each(|frame| _ = kernel.run(frame));
    assert_eq!(rule_counts(&kernel), [(1, 100), (2, 42 + 9000), (1, 46), (0, 0)]);

    // None of the rest belongs to a policy.
    kernel.enforce(&[policy("")]);
    let stats = kernel.runner.dataplane().stats().unwrap();
    for &class in ProtocolClass::ALL {
        let expected = match class {
            ProtocolClass::Tcp => [6, 4, 2, 1, 2],
            ProtocolClass::Udp => [2, 0, 2, 2, 0],
            ProtocolClass::Sctp => [1, 1, 0, 1, 0],
            ProtocolClass::Icmp | ProtocolClass::Icmpv6 | ProtocolClass::OtherIp => [1, 1, 0, 0, 0],
            ProtocolClass::NonIp => [2, 1, 1, 0, 0],
        };
        let of = stats.protocol(class);
        let actual =
            [of.received.packets, of.packets(Pass), of.packets(Drop), of.matched, of.modified];
        assert_eq!(actual, expected, "{class}");
    }
    for &reason in DropReason::ALL {
        let expected = match reason {
            DropReason::Rule => 2,
            DropReason::NonIp | DropReason::TruncatedTcp | DropReason::InvalidTcpFlags => 1,
            _ => 0,
        };
        assert_eq!(stats.drops(reason), expected, "{reason}");
    }
    for &operator in Operator::ALL {
        let expected = match operator {
            Operator::ClearReserved => 2,
            Operator::SanitizeFlags | Operator::StripSynData => 1,
            _ => 0,
        };
        assert_eq!(stats.operator(operator), expected, "{operator}");
    }
    assert_eq!(stats.signed_segments(), 1);

    let total = stats.total();
    assert_eq!([total.received.packets, total.packets(Pass), total.packets(Drop)], [14, 9, 5]);
    assert_eq!(total.received.bytes, frames.concat().len() as u64);
}

/// Rules with these names, each of which takes one port. An empty name is left out.
fn ports(owner: &str, rules: &[(&str, u16)]) -> Policy {
    let rule = |&(name, port): &(&str, u16)| match name {
        "" => format!(r#"{{"dst_port": {port}}}"#),
        _ => format!(r#"{{"name": "{name}", "dst_port": {port}}}"#),
    };
    let rules: Vec<_> = rules.iter().map(rule).collect();
    policy(&format!(r#""owner": "{owner}", "rules": [{}]"#, rules.join(",")))
}

/// Sends as many packets to each port as its number.
fn send(kernel: &mut Kernel, ports: &[u16]) {
    for &port in ports {
        let frame = Packet { ports: (9, port), ..Packet::v4(UDP) }.frame();
        (0..port).for_each(|_| _ = kernel.run(&frame));
    }
}

#[test]
fn counters_follow_a_rule_that_moves_or_changes() {
    let mut kernel = Kernel::with("");
    kernel.enforce(&[ports("default", &[("a", 1), ("b", 2), ("", 3)])]);
    send(&mut kernel, &[1, 2, 3]);
    kernel.enforce(&[ports("default", &[("", 3), ("new", 4), ("b", 5), ("a", 1)])]);
    assert_eq!(rule_packets(&kernel), [3, 0, 2, 1]);
    send(&mut kernel, &[1, 2, 3, 4, 5]);
    assert_eq!(rule_packets(&kernel), [6, 4, 7, 2]);
}

#[test]
fn a_rule_that_comes_back_or_has_another_owner_starts_at_zero() {
    let (mut kernel, first) = (Kernel::with(""), [ports("x", &[("a", 1), ("b", 2)])]);
    kernel.enforce(&first);
    send(&mut kernel, &[1, 2]);
    kernel.enforce(&[ports("x", &[("b", 2)]), ports("y", &[("a", 1), ("b", 3)])]);
    assert_eq!(rule_packets(&kernel), [2, 0, 0]);
    kernel.enforce(&first);
    assert_eq!(rule_packets(&kernel), [0, 2]);
}

#[test]
fn a_counter_that_is_used_again_starts_at_zero() {
    let mut kernel = Kernel::with("");
    for round in 0..5 {
        let names: Vec<_> = (0..2000).map(|index| format!("{round}-{index}")).collect();
        let rules: Vec<_> = names.iter().map(String::as_str).zip(1..).collect();
        kernel.enforce(&[ports("default", &rules)]);
        assert_eq!(rule_packets(&kernel), [0; 2000]);
        send(&mut kernel, &[1, 2, 3]);
    }
}
