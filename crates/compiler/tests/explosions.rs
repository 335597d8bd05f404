//! Rule sets that could make tables explode get a slower layout or a refusal.

use std::net::Ipv4Addr;
use std::ops::Range;
use std::sync::Arc;

use sanitizer_compiler::{Compiled, Error, compile};
use sanitizer_policy::{Host, Policy, Ruleset, json};

fn policy(count: usize, fields: impl Fn(usize) -> String) -> Policy {
    let rule = |index| {
        let text = format!(r#"{{"name": "r{index}", {}}}"#, fields(index));
        Arc::new(json::read_rule(&text).unwrap())
    };
    Policy { rules: (0..count).map(rule).collect(), ..Policy::empty("x") }
}

fn compiled(count: usize, fields: impl Fn(usize) -> String) -> Result<Compiled, Error> {
    compile(&Ruleset::new([&policy(count, fields)]), &Host::default())
}

#[track_caller]
fn assert_within(compiled: Result<Compiled, Error>, most_steps: u32, most_megabytes: usize) {
    let Compiled { tables, worst_steps, .. } = compiled.unwrap();
    let bytes: usize = tables.pages().map(<[u8]>::len).sum();
    assert!(worst_steps <= most_steps, "{worst_steps} steps");
    assert!(bytes <= most_megabytes << 20, "{bytes} bytes");
}

/// A different address for each number, none next to another.
fn address(number: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits((number as u32).wrapping_mul(0x9e37_79b1) << 1)
}

fn addresses(numbers: Range<usize>) -> String {
    format!("{:?}", numbers.map(|number| address(number).to_string()).collect::<Vec<_>>())
}

/// Addresses that no other rule has.
fn own(rule: usize, length: usize) -> String {
    addresses(rule * length..(rule + 1) * length)
}

fn three_lists(rule: usize, length: usize) -> String {
    let (own, ports) = (own(rule, length), Vec::from_iter((0..length).map(|port| 2 * port)));
    format!(r#""src": {own}, "dst": {own}, "dst_port": {ports:?}"#)
}

#[test]
fn lists_are_not_multiplied_out() {
    assert_within(compiled(1, |rule| three_lists(rule, 10_000)), 32, 2);
    assert_within(compiled(10_000, |rule| three_lists(rule, 5)), 32, 16);
}

#[test]
fn half_a_million_listed_addresses_are_still_hashed() {
    assert_within(compiled(10_000, |rule| format!(r#""src": {}"#, own(rule, 50))), 32, 48);
}

#[test]
fn other_rules_do_not_crowd_out_a_long_list() {
    let fields = |rule| match rule {
        3000 => format!(r#""src": {}"#, own(1, 70_000)),
        _ => three_lists(rule, 7),
    };
    assert_within(compiled(3001, fields), 32, 24);
}

#[test]
fn a_list_that_many_rules_share_is_stored_once() {
    let shared = addresses(0..300);
    assert_within(compiled(2000, |rule| format!(r#""src": {shared}, "dst_port": {rule}"#)), 32, 2);
}

#[test]
fn rules_that_others_hide_take_no_steps() {
    assert_within(compiled(10_000, |_| three_lists(0, 3)), 32, 1);
    let wide_range = |rule| {
        let (one, other) = (address(rule * rule + 1), address(rule * rule * 7 + 2));
        format!(r#""src": "{}-{}""#, one.min(other), one.max(other))
    };
    assert_within(compiled(40_000, wide_range), 2000, 2);
}

#[test]
fn rules_that_no_hash_tells_apart_are_chained_or_refused() {
    let nested = |rule| format!(r#""dst_port": "{}-65535""#, 30_000 - rule);
    assert_within(compiled(1000, nested), 1000, 1);
    let all_but_one =
        |rule| format!(r#""not_src": "{}", "ip_length": "{rule}-65535""#, address(rule));
    assert!(matches!(compiled(30_000, all_but_one), Err(Error::TooSlow(_))));
}

#[test]
fn a_list_too_long_to_search_is_refused_with_its_rule() {
    let error = compiled(1, |_| format!(r#""not_src": {}"#, addresses(1..70_000))).err().unwrap();
    assert_eq!(
        error.to_string(),
        "rule \"r0\" has 70000 values in lists that cannot be hashed, more than the limit of 65535; \
         split the rule"
    );
}

#[test]
fn too_many_rules_or_values_are_refused() {
    let copies = |count, fields: &str| {
        let mut policy = policy(1, |_| fields.into());
        policy.rules = vec![policy.rules[0].clone(); count];
        compile(&Ruleset::new([&policy]), &Host::default()).err()
    };
    assert_eq!(copies(100_001, r#""ttl": 1"#), Some(Error::TooManyRules(100_001)));
    assert_eq!(copies(100_000, &three_lists(0, 1000)), Some(Error::TooManyValues));
}
