//! Large policies: many rules, long lists and long walks.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use sanitizer_policy::{Policy, Ruleset};
use sanitizer_tests::kernel::{Kernel, host, policy};
use sanitizer_tests::packet::*;
use sanitizer_tests::random::Random;

/// A different address for each number, none next to another.
fn address(ipv6: bool, number: usize) -> IpAddr {
    let bits = (number as u32).wrapping_mul(0x9e37_79b1) << 1;
    if ipv6 {
        Ipv6Addr::from_bits(0xfd00 << 112 | u128::from(bits) << 48).into()
    } else {
        Ipv4Addr::from_bits(bits).into()
    }
}

fn addresses(ipv6: bool, numbers: std::ops::Range<usize>) -> Vec<String> {
    numbers.map(|number| address(ipv6, number).to_string()).collect()
}

fn rules(count: usize, fields: impl Fn(usize) -> String) -> [Policy; 1] {
    let rule = |index| format!(r#"{{"name": "r{index}", {}}}"#, fields(index));
    let rules: Vec<_> = (0..count).map(rule).collect();
    [policy(&format!(r#""rules": [{}]"#, rules.join(",")))]
}

/// The rule that takes a packet between the addresses with these numbers.
fn rule_for(kernel: &mut Kernel, ipv6: bool, src: usize, dst: usize, port: usize) -> Option<usize> {
    let plain = Packet::new(TCP, address(ipv6, src), address(ipv6, dst));
    kernel.run(&Packet { ports: (9, port as u16), ..plain }.frame()).rule
}

#[test]
fn the_most_rules_span_pages_and_are_swapped_whole() {
    const COUNT: usize = 100_000;
    let policies = [false, true].map(|ipv6| {
        rules(COUNT, |index| {
            format!(r#""src": "{}", "dst_port": {}"#, address(ipv6, index), index % 1000)
        })
    });
    let mut kernel = Kernel::with("");
    let probes = [0, 1, 2047, 2048, 33_333, 65_536, COUNT - 1];
    for ipv6 in [false, true, false] {
        assert!(kernel.enforce(&policies[usize::from(ipv6)]) > 2);
        for index in probes {
            assert_eq!(rule_for(&mut kernel, ipv6, index, 0, index % 1000), Some(index));
        }
        assert_eq!(rule_for(&mut kernel, ipv6, 5, 0, 6), None);
        assert_eq!(rule_for(&mut kernel, !ipv6, 5, 0, 5), None);
    }
    let counts = kernel.runner.dataplane().rule_stats();
    assert_eq!(probes.map(|index| counts[index].packets), [3; 7]);
}

#[test]
fn a_long_list_holds_its_items_and_no_others() {
    const LENGTH: usize = 30_000;
    let mut kernel = Kernel::with("");
    for (ipv6, field) in [(false, "src"), (true, "src"), (false, "not_src"), (true, "not_src")] {
        kernel.enforce(&rules(1, |_| format!(r#""{field}": {:?}"#, addresses(ipv6, 0..LENGTH))));
        for number in (0..2 * LENGTH).step_by(1499).chain([LENGTH - 1, LENGTH]) {
            let expected = (number < LENGTH) == (field == "src");
            let matched = rule_for(&mut kernel, ipv6, number, 0, 80).is_some();
            assert_eq!(matched, expected, "{field} {number}");
        }
    }
}

#[test]
fn lists_with_a_billion_combinations_match_exactly() {
    const LENGTH: usize = 1000;
    let ports: Vec<_> = (0..LENGTH).map(|index| 2 * index).collect();
    let mut kernel = Kernel::with("");
    for ipv6 in [false, true] {
        kernel.enforce(&rules(10, |rule| {
            let own = addresses(ipv6, rule * LENGTH..(rule + 1) * LENGTH);
            format!(r#""src": {own:?}, "dst": {own:?}, "dst_port": {ports:?}"#)
        }));
        for src in (0..10 * LENGTH).step_by(333) {
            let (dst, port) = (src ^ 1, ports[src % LENGTH]);
            assert_eq!(rule_for(&mut kernel, ipv6, src, dst, port), Some(src / LENGTH));
            assert_eq!(rule_for(&mut kernel, ipv6, src, dst, port + 1), None);
            assert_eq!(rule_for(&mut kernel, ipv6, src, dst + LENGTH, port), None);
        }
    }
}

#[test]
fn a_long_walk_reaches_its_last_step() {
    const COUNT: usize = 3000;
    // Each rule takes one port more than the one before, and all share the middle of the range.
    let nested = rules(COUNT, |index| format!(r#""dst_port": "{}-65535""#, COUNT - index));
    let compiled = sanitizer_compiler::compile(&Ruleset::new(&nested), &host()).unwrap();
    assert!(compiled.worst_steps > 1000, "these rules no longer make a long walk");

    let mut kernel = Kernel::with("");
    kernel.enforce(&nested);
    for ipv6 in [false, true] {
        for index in (0..100).chain([COUNT / 2, COUNT - 1]) {
            assert_eq!(rule_for(&mut kernel, ipv6, 1, 2, COUNT - index), Some(index));
        }
        assert_eq!(rule_for(&mut kernel, ipv6, 1, 2, 0), None);
    }
}

#[test]
fn wide_ranges_that_mostly_hide_each_other_keep_their_order() {
    let mut random = Random::new(0);
    let mut any = || address(false, random.below(1 << 31));
    let ranges: Vec<_> = (0..5000)
        .map(|_| (any(), any()))
        .map(|(one, other)| one.min(other)..=one.max(other))
        .collect();
    let mut kernel = Kernel::with("");
    kernel.enforce(&rules(ranges.len(), |index| {
        format!(r#""src": "{}-{}""#, ranges[index].start(), ranges[index].end())
    }));
    for src in ranges.iter().flat_map(|range| [*range.start(), *range.end()]) {
        let first = ranges.iter().position(|range| range.contains(&src));
        assert_eq!(kernel.run(&Packet { src, ..Packet::v4(UDP) }.frame()).rule, first, "{src}");
    }
}
