//! Finds rules whose packets go to earlier rules.

use sanitizer_policy::{Host, Ruleset, interface_prefix};

use crate::entry::Entry;
use crate::graph::Graph;
use crate::region::{self, Family, Region, Unmatchable};

/// Earlier rules that each region is compared with.
const MAX_CANDIDATES: usize = 256;

/// For each of these rules, the first earlier one that may pass some of its packets.
pub fn passing_ahead(ruleset: &Ruleset, host: &Host, ranks: &[usize]) -> Vec<Option<usize>> {
    let regions_of = |rank: usize| {
        let owned = &ruleset.rules[rank];
        let sets = |name: &str| ruleset.set_index(&owned.owner, name);
        region::regions(rank as u32, &owned.rule, host, &sets).unwrap_or_default()
    };
    let (own, mut found) =
        (Vec::from_iter(ranks.iter().map(|&it| regions_of(it))), vec![None; ranks.len()]);
    for (rank, rule) in ruleset.deciding().filter(|(_, rule)| !rule.action.drops()) {
        if ranks.iter().zip(&found).all(|(&later, found)| later <= rank || found.is_some()) {
            break;
        }
        let earlier = regions_of(rank);
        for ((&later, own), found) in ranks.iter().zip(&own).zip(&mut found) {
            let meets = || own.iter().any(|own| earlier.iter().any(|it| own.may_meet(it)));
            let is_ahead =
                rank < later && ruleset.rules[later].rule.direction() == rule.direction();
            *found = found.or_else(|| (is_ahead && meets()).then_some(rank));
        }
    }
    found
}

/// A region that covers another is on the walk of every packet in it, so one walk finds it. A rule
/// that only several others hide together is not found. The result is in the order of the ranks.
pub fn shadowed(
    ruleset: &Ruleset,
    host: &Host,
    regions: &[Region],
    entries: &[Entry],
    graph: &Graph,
) -> Vec<(usize, Unmatchable)> {
    let matches = |region: &Region| &ruleset.rules[region.rank as usize].rule.matches;
    // What `@self` covers today says nothing of tomorrow, when a missing interface may be there too.
    let is_fixed = |region: &Region| !matches(region).names_own_addresses();
    let is_whole = |region: &Region| {
        let mut names = matches(region).interfaces.iter().flatten();
        names.all(|name| interface_prefix(name).is_none() && host.interfaces.contains_key(name))
    };
    // Walks too long to follow mean that rules overlap much, and then the earliest hide most.
    let suspects = if graph.worst_steps() as usize > MAX_CANDIDATES { MAX_CANDIDATES } else { 0 };
    let earliest = Family::ALL.map(|family| {
        let own = regions.iter().filter(|region| region.family == family);
        own.take(suspects).collect::<Vec<_>>()
    });
    let hider = |region: &Region| {
        let walk = graph.candidates(region.family, region.example()).take(MAX_CANDIDATES);
        let on_walk = walk.map(|entry| &regions[entries[entry as usize].region as usize]);
        let found = earliest[region.family as usize]
            .iter()
            .copied()
            .chain(on_walk)
            .find(|other| other.rank < region.rank && other.covers(region) && is_fixed(other));
        found.filter(|_| is_fixed(region) && is_whole(region)).map(|other| other.rank)
    };
    let rules = regions.chunk_by(|left, right| left.rank == right.rank);
    rules
        .filter_map(|own| {
            let first = hider(&own[0])?;
            let all_hidden = own[1..].iter().all(|region| hider(region).is_some());
            all_hidden.then_some((own[0].rank as usize, Unmatchable::Shadowed(first as usize)))
        })
        .collect()
}
