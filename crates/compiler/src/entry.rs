//! Multiplies out the lists of each region into entries, as far as a budget allows.
//!
//! A list that is multiplied out can be hashed on. One that is not becomes a *condition*, which is
//! searched after the rest of the entry has matched.

use rustc_hash::FxHashMap;
use sanitizer_abi::key::{Field, Key, RANGE_GUARDS, WORD_RANGES};

use crate::contents::Content;
use crate::cube::Cube;
use crate::piece::{Comparison, Piece, Pieces};
use crate::region::{Constraint, Family, Region};

/// Entries of all regions together, unless their own lists need more.
const MAX_ENTRIES: usize = 400_000;

/// Lines of the tables that regions' own lists may take. Without entries for one of its lists, a
/// rule that has only lists cannot be hashed, and every packet must search it.
const MAX_NEEDED_LINES: usize = 1_000_000;

/// A list is a region's own if at most this many regions have it.
const MAX_SHARERS: usize = 4;

/// Entries that any policy may spend on combinations of several lists.
const FREE_ENTRIES: usize = 20_000;

/// Combinations of several lists in one region. A single list can be longer.
const MAX_COMBINATIONS: usize = 256;

/// What one test step checks.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub rank: u32,
    pub family: Family,
    /// The index of its region.
    pub region: u32,
    /// Holds every key that matches.
    pub cube: Cube,
    /// The bounds of the fields in the word of ranges.
    pub low: u64,
    pub high: u64,
    /// An index into [`Entries::conditions`].
    pub conditions: Option<u32>,
}

impl Entry {
    /// Whether it plainly matches every key that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let at_most =
            |left: u64, right: u64| ((right | RANGE_GUARDS) - left) & RANGE_GUARDS == RANGE_GUARDS;
        (self.conditions.is_none() || self.conditions == other.conditions)
            && at_most(self.low, other.low)
            && at_most(other.high, self.high)
            && self.cube.covers(&other.cube)
    }

    fn narrowed(mut self, field: Field, piece: Piece) -> Self {
        self.cube.put(field, piece.pattern);
        if Comparison::of(field) == Comparison::Range {
            for (bound, value) in [(&mut self.low, piece.span.0), (&mut self.high, piece.span.1)] {
                let mut key = Key::default();
                key[WORD_RANGES] = *bound;
                field.put(&mut key, value);
                *bound = key[WORD_RANGES];
            }
        }
        self
    }
}

/// The entries of all regions.
pub struct Entries<'a> {
    /// In the order of their ranks.
    pub all: Vec<Entry>,
    /// Each distinct group of conditions, with the rank of a rule that has it.
    pub conditions: Vec<(u32, Conditions<'a>)>,
}

/// What is tested behind a test step.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Conditions<'a> {
    pub constraints: Vec<&'a Constraint>,
    pub contents: &'a [Content],
}

impl<'a> Entries<'a> {
    pub fn new(regions: &'a [Region]) -> Self {
        let survey = Survey::new(regions);
        let mut entries = Self { all: Vec::with_capacity(regions.len()), conditions: Vec::new() };
        let mut known_conditions = FxHashMap::default();

        for (index, region) in regions.iter().enumerate() {
            let fields = survey.pieces_within_budget(index, region);
            let inexact =
                region.constraints.iter().zip(&fields).filter(|(_, pieces)| !pieces.exact);
            let constraints = inexact.map(|(constraint, _)| constraint).collect();
            let inexact = Conditions { constraints, contents: region.contents() };
            let conditions =
                (!inexact.constraints.is_empty() || region.contents.is_some()).then(|| {
                    *known_conditions.entry(inexact).or_insert_with_key(|inexact| {
                        entries.conditions.push((region.rank, inexact.clone()));
                        entries.conditions.len() as u32 - 1
                    })
                });
            let widest = Entry {
                rank: region.rank,
                family: region.family,
                region: index as u32,
                cube: Cube::default(),
                low: 0,
                high: ((1 << RANGE_GUARDS.ilog2()) - 1) & !RANGE_GUARDS,
                conditions,
            };
            entries.all.extend((0..combinations(&fields)).map(|mut combination| {
                region.constraints.iter().zip(&fields).fold(
                    widest,
                    |entry, ((field, _), Pieces { pieces, .. })| {
                        let piece = pieces[combination % pieces.len()];
                        combination /= pieces.len();
                        entry.narrowed(*field, piece)
                    },
                )
            }));
        }
        entries
    }
}

/// What all regions ask for, and what each can have.
struct Survey {
    /// The entries of each region.
    allowances: Vec<usize>,
    /// How many lists have each piece. A piece that many rules share does little to tell them apart.
    popularity: FxHashMap<(Field, Piece), usize>,
}

impl Survey {
    fn new(regions: &[Region]) -> Self {
        let mut sharers = FxHashMap::<_, usize>::default();
        for constraint in regions.iter().flat_map(|region| &region.constraints) {
            if constraint.1.len() > 1 {
                *sharers.entry(constraint).or_default() += 1;
            }
        }

        let mut popularity = FxHashMap::default();
        let (mut claims, mut longest_lists, mut spare_lines) = (Vec::new(), 0, MAX_NEEDED_LINES);
        for region in regions {
            let fields = fine_pieces(region);
            for ((field, _), list) in region.constraints.iter().zip(&fields) {
                if (2..=MAX_COMBINATIONS).contains(&list.pieces.len()) {
                    list.pieces
                        .iter()
                        .for_each(|&piece| *popularity.entry((*field, piece)).or_default() += 1);
                }
            }
            let longest = fields.iter().map(|list| list.pieces.len()).max().unwrap_or(1);
            let own = region.constraints.iter().zip(&fields).filter(|(constraint, _)| {
                constraint.1.len() > 1 && sharers[constraint] <= MAX_SHARERS
            });
            let lines_each = if region.family == Family::V6 { 2 } else { 1 };
            let affordable = own
                .map(|(_, list)| list.pieces.len())
                .filter(|length| length * lines_each <= spare_lines);
            let need = affordable.max().unwrap_or(1);
            spare_lines = spare_lines.saturating_sub(need * lines_each);
            claims.push((need, combinations(&fields).min(longest.max(MAX_COMBINATIONS))));
            longest_lists += longest;
        }

        // Needs are met first. Wishes are, up to the highest cap that keeps within the budget.
        let budget = (FREE_ENTRIES + 2 * longest_lists).min(MAX_ENTRIES);
        let under = |cap: usize| claims.iter().map(move |&(need, wish)| wish.min(cap).max(need));
        let fits = |cap| under(cap).sum::<usize>() <= budget;
        let bits = (0..=MAX_ENTRIES.ilog2()).rev().map(|bit| 1 << bit);
        let cap = bits.fold(0, |cap, bit| if fits(cap | bit) { cap | bit } else { cap });
        Self { allowances: under(cap).collect(), popularity }
    }

    /// Merges lists until the combinations fit: first those too long, then those that tell least.
    fn pieces_within_budget(&self, index: usize, region: &Region) -> Vec<Pieces> {
        let (mut fields, allowance) = (fine_pieces(region), self.allowances[index]);
        while combinations(&fields) > allowance {
            let lists = region
                .constraints
                .iter()
                .zip(&mut fields)
                .filter(|(_, list)| list.pieces.len() > 1);
            let worst = lists.max_by_key(|((field, _), Pieces { pieces, .. })| {
                let shares =
                    pieces.iter().map(|&piece| self.popularity.get(&(*field, piece)).unwrap_or(&1));
                let share = shares.sum::<usize>() / pieces.len();
                (pieces.len() > allowance, share.ilog2(), std::cmp::Reverse(pieces.len()))
            });
            worst.expect("several combinations need a list").1.merge();
        }
        fields
    }
}

fn fine_pieces(region: &Region) -> Vec<Pieces> {
    region.constraints.iter().map(|(field, values)| Pieces::fine(*field, values)).collect()
}

fn combinations(fields: &[Pieces]) -> usize {
    fields.iter().fold(1, |product, list| list.pieces.len().saturating_mul(product))
}
