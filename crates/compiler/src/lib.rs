//! Compiles a ruleset to the tables that the kernel program walks.
//!
//! Each rule becomes *regions* of the key space (`region`), each region one or more *entries* that
//! a single step can test (`entry`), the entries a graph of hash and test steps (`graph`), and the
//! graph bytes (`layout`). Signatures have tables of their own ([`prefilter`]).
//!
//! This crate does no I/O. It is internal to Sanitizer and may change in any release.

mod contents;
mod cube;
mod entry;
mod graph;
mod guard;
mod header;
mod layout;
mod mask;
mod piece;
pub mod prefilter;
mod region;
mod set_table;
mod shadow;
mod terms;
mod values;

use sanitizer_abi::limits::{KEPT_RULES, KEPT_SETS, MAX_RULES, MAX_SETS, MAX_STEPS};
use sanitizer_abi::tables::{MAX_PAGES, PAGE_BYTES};
use sanitizer_policy::{DEFAULT_OWNER, Direction, Host, Ruleset};
use sanitizer_text::quoted;

pub use guard::{member, prefix_of, source_sizes};
pub use layout::Tables;
pub use region::Unmatchable;
pub use set_table::set_table;
pub use shadow::passing_ahead;

use entry::Entries;
use graph::Graph;
use region::Region;

/// Ranges in all lists of all rules, once `@self` is filled in.
const MAX_RANGES: usize = 4_000_000;

/// A graph with a walk this long is built again, without the rules that others hide.
const LONG_WALK: u32 = 256;

/// The result of compiling.
pub struct Compiled {
    pub tables: Tables,
    /// The most steps that any packet can take.
    pub worst_steps: u32,
    pub cost: Cost,
    /// The rules that no packet can match, by rank.
    pub unmatchable: Vec<(usize, Unmatchable)>,
}

/// What a ruleset takes of the compiler's limits.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub ranges: usize,
    pub table_bytes: usize,
    pub steps: usize,
}

impl Cost {
    pub const LIMIT: Self =
        Self { ranges: MAX_RANGES, table_bytes: MAX_PAGES * PAGE_BYTES, steps: MAX_STEPS as usize };
}

/// A ruleset that is valid, but too large or too slow to enforce.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("all owners together have {0} rules, more than the limit of {MAX_RULES}")]
    TooManyRules(usize),
    #[error("all owners together have {0} sets, more than the limit of {MAX_SETS}")]
    TooManySets(usize),
    #[error("the rules' lists hold more than the limit of {MAX_RANGES} values")]
    TooManyValues,
    #[error(
        "rule {} has {values} values in lists that cannot be hashed, more than the limit of \
         {limit}; split the rule",
        quoted(rule)
    )]
    ListsTooLong { rule: String, values: usize, limit: usize },
    #[error(
        "the tables need more than the limit of {limit} bytes; use fewer rules or shorter lists"
    )]
    TablesTooLarge { limit: usize },
    #[error(
        "the rules overlap so much that a packet could take {0} steps, more than the limit of \
         {MAX_STEPS}; tell them apart by address, protocol or port, or merge them"
    )]
    TooSlow(u32),
}

/// Compiles a ruleset for one host, in bounded time and memory.
pub fn compile(ruleset: &Ruleset, host: &Host) -> Result<Compiled, Error> {
    if !fits(ruleset.rules.iter().map(|rule| &*rule.owner), MAX_RULES, KEPT_RULES) {
        return Err(Error::TooManyRules(ruleset.rules.len()));
    }
    if !fits(ruleset.sets.iter().map(|set| &*set.owner), MAX_SETS, KEPT_SETS) {
        return Err(Error::TooManySets(ruleset.sets.len()));
    }
    // By direction: those of the enforced rules, and those of the audited.
    let mut regions: [[Vec<Region>; 2]; 2] = Default::default();
    let (mut automatic, mut unmatchable, mut ranges) = (Vec::new(), Vec::new(), 0);
    for (rank, rule) in ruleset.enabled() {
        let sets = |name: &str| ruleset.set_index(&ruleset.rules[rank].owner, name);
        match region::regions(rank as u32, rule, host, &sets) {
            Ok(found) => {
                ranges += found.iter().map(Region::value_count).sum::<usize>();
                let owned = &ruleset.rules[rank];
                match owned.is_automatic {
                    true => &mut automatic,
                    false => {
                        &mut regions[rule.direction() as usize][usize::from(owned.is_audited())]
                    }
                }
                .extend(found);
            }
            Err(reason) => unmatchable.push((rank, reason)),
        }
        if ranges > MAX_RANGES {
            return Err(Error::TooManyValues);
        }
    }

    let mut visible = [Vec::new(), Vec::new()];
    let [visible_in, visible_out] = &mut visible;
    let graphs =
        [(Direction::In, visible_in), (Direction::Out, visible_out)].map(|(way, visible)| {
            let [enforced, audited] = &regions[way as usize];
            let entries = Entries::new(audited);
            let audited = (Graph::exhaustive(&entries.all), entries);
            [first_match_graph(ruleset, host, enforced, visible, &mut unmatchable), audited]
        });
    let steps = |pair: &[(Graph, Entries); 2]| pair.iter().map(|it| it.0.worst_steps()).sum();
    let automatic = Entries::new(&automatic);
    let automatic = (Graph::new(&automatic.all), automatic);
    // The automatic rules have a walk of their own, so that no policy leaves them too few steps.
    let worst_steps = graphs.iter().map(steps).fold(automatic.0.worst_steps(), u32::max);
    if worst_steps > MAX_STEPS {
        return Err(Error::TooSlow(worst_steps));
    }
    unmatchable.sort_by_key(|(rank, _)| *rank);
    let tables = layout::lay_out(ruleset, &graphs, &automatic)?;
    let table_bytes = tables.pages().map(<[u8]>::len).sum();
    let cost = Cost { ranges, table_bytes, steps: worst_steps as usize };
    Ok(Compiled { tables, worst_steps, cost, unmatchable })
}

/// The graph of one direction's enforced rules. Adds those that others hide to `unmatchable`, and
/// keeps the regions of the rest in `visible` if it is built again without them.
fn first_match_graph<'a>(
    ruleset: &Ruleset,
    host: &Host,
    regions: &'a [Region],
    visible: &'a mut Vec<Region>,
    unmatchable: &mut Vec<(usize, Unmatchable)>,
) -> (Graph, Entries<'a>) {
    let entries = Entries::new(regions);
    let graph = Graph::new(&entries.all);
    let hidden = shadow::shadowed(ruleset, host, regions, &entries.all, &graph);
    unmatchable.extend(&hidden);
    if graph.worst_steps() <= LONG_WALK || hidden.is_empty() {
        return (graph, entries);
    }
    drop((entries, graph));
    let is_visible = |region: &&Region| {
        hidden.binary_search_by_key(&(region.rank as usize), |(rank, _)| *rank).is_err()
    };
    visible.extend(regions.iter().filter(is_visible).cloned());
    let entries = Entries::new(visible);
    (Graph::new(&entries.all), entries)
}

/// Whether there is room for things with these owners. `kept` is for `default` beside the others.
fn fits<'a>(owners: impl ExactSizeIterator<Item = &'a str>, limit: usize, kept: usize) -> bool {
    let all = owners.len();
    let own = owners.filter(|owner| *owner == DEFAULT_OWNER).count();
    own.max(all - own) <= limit && all <= limit + kept
}

impl Compiled {
    /// Warnings about the rules of `owner` that can never match. `ruleset` is what was compiled.
    /// Other owners and their rules are named only to one who `sees_all`.
    pub fn warnings(
        &self,
        ruleset: &Ruleset,
        owner: &str,
        sees_all: bool,
    ) -> Vec<sanitizer_policy::Warning> {
        let own = self.unmatchable.iter().filter(|(rank, _)| &*ruleset.rules[*rank].owner == owner);
        own.map(|(rank, reason)| sanitizer_policy::Warning {
            rule: Some(ruleset.rules[*rank].rule.name.clone()),
            message: format!("it can never match: {}", reason.explain(ruleset, owner, sees_all)),
        })
        .collect()
    }
}
