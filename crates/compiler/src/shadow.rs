//! Finds rules whose packets all go to earlier rules.

use sanitizer_policy::Ruleset;

use crate::entry::Entry;
use crate::graph::Graph;
use crate::region::{Region, Unmatchable};

/// Earlier rules that each region is compared with.
const MAX_CANDIDATES: usize = 256;

/// A region that covers another is on the walk of every packet in it, so one walk finds it. A rule
/// that only several others hide together is not found.
pub fn shadowed(
    ruleset: &Ruleset,
    regions: &[Region],
    entries: &[Entry],
    graph: &Graph,
) -> Vec<(usize, Unmatchable)> {
    // What `@self` covers today says nothing of tomorrow.
    let is_fixed =
        |region: &Region| !ruleset.rules[region.rank as usize].rule.matches.names_own_addresses();
    let hider = |region: &Region| {
        let candidates = graph.candidates(region.family, region.example()).take(MAX_CANDIDATES);
        let earlier = candidates
            .map(|entry| &entries[entry as usize])
            .filter(|entry| entry.rank < region.rank);
        let covering = earlier
            .map(|entry| &regions[entry.region as usize])
            .filter(|other| other.covers(region));
        covering.filter(|other| is_fixed(other) && is_fixed(region)).map(|other| other.rank).min()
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
