//! Compiles rules to one socket's table, in which each range of sources has only the checks that
//! can decide for it.

use std::collections::{BTreeSet, HashMap};
use std::net::{Ipv6Addr, SocketAddr};

use anyhow::{Result, ensure};
use nix::libc::{IPPROTO_TCP, IPPROTO_UDP};
use sanitizer_abi::socket_filter::{
    MAX_CHECKS_IN_TURN, MAX_SOURCE_CHECKS, MAX_SOURCE_RANGES, SourceCheck, SourceRange,
};
use sanitizer_dataplane::socket_filter::{Table, Transport};
use sanitizer_policy::NumberField;

use crate::rules::{Rule, is_unconditional, point};

/// The last rule must match everything.
pub fn compile(rules: &[Rule], transport: Transport, port: u16) -> Result<Table> {
    // Where each rule begins and ends to apply.
    let mut edges = Vec::new();
    for (rank, rule) in rules.iter().enumerate().filter(|(_, rule)| is_for(rule, transport, port)) {
        for &(first, last) in &rule.sources {
            edges.push((first, rank));
            edges.extend(last.checked_add(1).map(|after| (after, rank)));
        }
    }
    edges.sort_unstable();

    let mut table = Table { ranges: Vec::new(), checks: Vec::new() };
    let (mut applying, mut places) = (BTreeSet::new(), HashMap::new());
    for here in edges.chunk_by(|one, other| one.0 == other.0) {
        for (_, rank) in here {
            if !applying.remove(rank) {
                applying.insert(*rank);
            }
        }
        let start = here[0].0;
        let checks = deciding(applying.iter().flat_map(|&rank| &rules[rank].checks));
        ensure!(
            checks.last().is_some_and(is_unconditional),
            "a packet from {} would meet more than {} pairs of interface and source port; use \
             ranges, or give the rules sources",
            Ipv6Addr::from(start).to_canonical(),
            MAX_CHECKS_IN_TURN - 1
        );
        let first_check = *places.entry(checks).or_insert_with_key(|checks| {
            table.checks.extend(checks);
            (table.checks.len() - checks.len()) as u64
        });
        if table.ranges.last().is_none_or(|last| last.first_check != first_check) {
            let (high, low) = ((start >> 64) as u64, start as u64);
            table.ranges.push(SourceRange { high, low, first_check });
        }
        ensure!(
            table.ranges.len() <= MAX_SOURCE_RANGES && table.checks.len() <= MAX_SOURCE_CHECKS,
            "the rules need more than {MAX_SOURCE_RANGES} ranges of sources (two for a subnet) or \
             {MAX_SOURCE_CHECKS} checks of interface and source port; use wider subnets"
        );
    }
    Ok(table)
}

fn is_for(rule: &Rule, transport: Transport, port: u16) -> bool {
    let protocol = if transport == Transport::Tcp { IPPROTO_TCP } else { IPPROTO_UDP };
    let ports = rule.scope.numbers.get(&NumberField::DstPort);
    rule.scope.allows_protocol(protocol as u8)
        && ports.is_none_or(|ports| ports.iter().any(|ports| ports.contains(port.into())))
}

/// The checks that can decide: those up to the first that always matches, and no more than the
/// kernel tries.
pub fn deciding<'a>(checks: impl IntoIterator<Item = &'a SourceCheck>) -> Vec<SourceCheck> {
    let mut kept = Vec::new();
    for check in checks.into_iter().take(MAX_CHECKS_IN_TURN) {
        kept.push(*check);
        if is_unconditional(check) {
            break;
        }
    }
    kept
}

pub fn start_of(range: &SourceRange) -> u128 {
    (u128::from(range.high) << 64) | u128::from(range.low)
}

/// The position of the range that holds a source.
pub fn range_at(table: &Table, source: u128) -> usize {
    table.ranges.partition_point(|range| start_of(range) <= source) - 1
}

/// Whether the table passes a peer on every interface.
pub fn surely_passes(table: &Table, peer: SocketAddr) -> bool {
    let range = table.ranges[range_at(table, point(peer.ip()))];
    let mut checks = table.checks[range.first_check as usize..].iter().filter(|check| {
        (check.first_port..=check.last_port).contains(&(peer.port() & check.port_mask))
    });
    let is_on_all = |it: &SourceCheck| (it.first_interface, it.last_interface) == (0, u32::MAX);
    checks.find(|check| check.passes == 0 || is_on_all(check)).is_some_and(|it| it.passes != 0)
}
