//! ClassBench rule sets as policies, and larger or IPv6 ones derived from them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;
use std::sync::Arc;

use ipnet::IpNet;
use sanitizer_policy::{
    Action, Address, AddressField, DEFAULT_OWNER, Match, NumberField, Numbers, Policy, Rule,
};

/// Reads lines of `@src dst sports dports protocol/mask flags/mask`. Rules pass and drop in turn.
pub fn read(path: &Path) -> Policy {
    let text = std::fs::read_to_string(path).unwrap();
    let rules = text.lines().map(|line| {
        let columns: Vec<_> = line.trim_start_matches('@').split('\t').collect();
        let mut matches = Match::default();
        for (field, prefix) in [AddressField::Src, AddressField::Dst].into_iter().zip(&columns) {
            matches.addresses.insert(field, vec![prefix.parse().unwrap()]);
        }
        for (field, range) in
            [NumberField::SrcPort, NumberField::DstPort].into_iter().zip(&columns[2..])
        {
            let (first, last) = range.split_once(" : ").unwrap();
            let (first, last) = (first.parse().unwrap(), last.parse().unwrap());
            if (first, last) != (0, 0xffff) {
                matches.numbers.insert(field, vec![Numbers::Range { first, last }]);
            }
        }
        if let Some(protocol) = columns[4].strip_suffix("/0xFF") {
            let number = u32::from_str_radix(&protocol[2..], 16).unwrap();
            matches.numbers.insert(NumberField::Protocol, vec![Numbers::One(number)]);
        }
        matches
    });
    policy_of(rules)
}

/// A policy of numbered rules that pass and drop in turn.
pub fn policy_of(matches: impl IntoIterator<Item = Match>) -> Policy {
    let rules = matches.into_iter().enumerate().map(|(index, matches)| {
        let action = if index % 2 == 0 { Action::Pass } else { Action::Drop };
        Arc::new(Rule { name: format!("r{index}"), ..Rule::new(matches, action) })
    });
    Policy { rules: rules.collect(), ..Policy::empty(DEFAULT_OWNER) }
}

/// The same rules in IPv6. Each octet becomes 32 bits, so both halves of an address matter.
pub fn as_ipv6(policy: &Policy) -> Policy {
    policy_of(policy.rules.iter().map(|rule| {
        moved(&rule.matches, |address, length| {
            let bits = address
                .octets()
                .iter()
                .fold(0, |bits, &octet| bits << 32 | u128::from(octet) << 24 | 0xdb8);
            (Ipv6Addr::from_bits(bits).into(), length / 8 * 32 + length % 8)
        })
    }))
}

/// Each rule `times` times, with its addresses moved elsewhere each time.
pub fn multiplied(policy: &Policy, times: u32) -> Policy {
    policy_of(policy.rules.iter().flat_map(|rule| {
        (0..times).map(|copy| {
            let shift = copy.wrapping_mul(0x9e37_79b9);
            moved(&rule.matches, |address, length| {
                (Ipv4Addr::from_bits(address.to_bits() ^ shift).into(), length)
            })
        })
    }))
}

fn moved(matches: &Match, to: impl Fn(Ipv4Addr, u8) -> (IpAddr, u8)) -> Match {
    let mut matches = matches.clone();
    for address in matches.addresses.values_mut().flatten() {
        if let Address::Prefix(IpNet::V4(prefix)) = *address {
            let (network, length) = to(prefix.network(), prefix.prefix_len());
            *address = Address::Prefix(IpNet::new(network, length).unwrap().trunc());
        }
    }
    matches
}
