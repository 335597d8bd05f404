//! Writes ClassBench rules for nftables and iptables.

use std::fmt::Write;

use sanitizer_policy::{Action, AddressField, NumberField, Numbers, Policy, Rule};

use super::lane::INTERFACE;

/// A chain at ingress, which is the earliest hook that nftables has.
pub fn at_ingress(declarations: &str, rules: &str) -> String {
    let hook = format!("type filter hook ingress device {INTERFACE} priority 0");
    format!("table netdev filter {{\n{declarations}\nchain filter {{\n{hook}\n{rules}}}\n}}\n")
}

/// Its sets take no elements that overlap, so these rules have to be a chain.
pub fn nftables(policy: &Policy) -> String {
    let words = ["ip saddr", "ip daddr", "ip protocol", "th sport", "th dport"];
    let line = |rule: &Rule| {
        let verdict = if rule.action == Action::Drop { "drop" } else { "accept" };
        format!("{}{verdict}\n", conditions(rule, words, '-'))
    };
    at_ingress("", &policy.rules.iter().map(|rule| line(rule)).collect::<String>())
}

pub fn iptables(policy: &Policy, table: &str, chain: &str) -> String {
    let words = ["-s", "-d", "-p", "--sport", "--dport"];
    let line = |rule: &Rule| {
        let verdict = if rule.action == Action::Drop { "DROP" } else { "ACCEPT" };
        format!("-A {chain} {}-j {verdict}\n", conditions(rule, words, ':'))
    };
    format!("*{table}\n{}COMMIT\n", policy.rules.iter().map(|rule| line(rule)).collect::<String>())
}

fn conditions(rule: &Rule, words: [&str; 5], range_sign: char) -> String {
    let address = |field| Some(rule.matches.addresses.get(&field)?[0].to_string());
    let number = |field| match rule.matches.numbers.get(&field)?[0] {
        Numbers::Range { first, last } if first != last => {
            Some(format!("{first}{range_sign}{last}"))
        }
        Numbers::Range { first: only, .. } | Numbers::One(only) => Some(only.to_string()),
        Numbers::Masked { .. } => unreachable!("ClassBench masks no field"),
    };
    let addresses = [AddressField::Src, AddressField::Dst].map(address);
    let numbers = [NumberField::Protocol, NumberField::SrcPort, NumberField::DstPort].map(number);
    let mut text = String::new();
    for (word, value) in words.into_iter().zip(addresses.into_iter().chain(numbers)) {
        if let Some(value) = value.filter(|value| !value.ends_with("/0")) {
            _ = write!(text, "{word} {value} ");
        }
    }
    text
}
