//! Searches a buffer for thousands of patterns at once.
//!
//! Each pattern is filed under a few of its *grams*, short runs of bytes, in a hash table behind a
//! bit filter. A pattern with four grams in a row is met by looking at every fourth position only.
//! Unlike an automaton's steps, the look-ups do not wait for each other, the filters fit in the
//! cache, and building them takes milliseconds.
//!
//! Binary protocols are full of zeros, and text of blanks. So only a pattern that is all *padding* is
//! filed under such a gram, and a run of it is searched once.

use std::ops::{Range, RangeInclusive};

use rustc_hash::FxHashMap;

use super::RuleId;
use super::grams::{Table, gram_hash, has_grams, is_padding, placed_hash, word_hash};
use crate::matching::{equal, find};

/// The width of the grams and the distance between look-ups, for ever shorter patterns.
const TIERS: [(usize, usize); 5] = [(8, 4), (4, 2), (3, 2), (3, 1), (2, 1)];

/// Bounds how much of a stream is searched again with each segment.
pub const LONGEST_PATTERN: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pattern<'a> {
    /// From 1 to [`LONGEST_PATTERN`].
    pub bytes: &'a [u8],
    pub nocase: bool,
    /// The only places where it can start. It is then looked for nowhere else.
    pub starts: Option<RangeInclusive<u16>>,
}

#[derive(Clone, Copy)]
pub struct Hit {
    pub rule: RuleId,
    /// Where the rule's pattern first ends.
    pub end: usize,
}

/// The results of searches, and what a search needs to report each pattern only once.
#[derive(Default)]
pub struct Hits {
    pub found: Vec<Hit>,
    /// For each pattern, the last search that found it.
    found_in: Vec<u64>,
    search: u64,
}

struct Stored {
    bytes: Box<[u8]>,
    nocase: bool,
    rules: Box<[RuleId]>,
}

#[derive(Default)]
pub struct Matcher {
    patterns: Vec<Stored>,
    tiers: [Table; TIERS.len()],
    /// The patterns of one byte, which are searched for one by one.
    gramless: Vec<u32>,
    /// The patterns with known starts, by position and first byte.
    placed: Table,
    /// Those positions, in order.
    positions: Vec<u16>,
    longest: usize,
}

impl Matcher {
    pub fn new<'a>(patterns: impl IntoIterator<Item = (Pattern<'a>, RuleId)>) -> Self {
        let mut rules: FxHashMap<Pattern<'a>, Vec<RuleId>> = FxHashMap::default();
        for (pattern, rule) in patterns {
            rules.entry(pattern).or_default().push(rule);
        }
        let mut matcher = Self::default();
        let mut tiers = TIERS.map(|_| Vec::new());
        let mut placed = Vec::new();
        for (id, (Pattern { bytes, nocase, starts }, rules)) in (0..).zip(rules) {
            let tier = TIERS.iter().position(|&tier| has_grams(bytes, tier));
            match (starts, tier) {
                (Some(starts), _) => {
                    placed
                        .extend(starts.clone().map(|at| (placed_hash(at, bytes[0]), id, bytes, 0)));
                    matcher.positions.extend(starts);
                }
                (None, Some(tier)) => tiers[tier].push((id, bytes, nocase)),
                (None, None) => matcher.gramless.push(id),
            }
            matcher.longest = matcher.longest.max(bytes.len());
            matcher.patterns.push(Stored { bytes: bytes.into(), nocase, rules: rules.into() });
        }
        matcher.positions.sort_unstable();
        matcher.positions.dedup();
        matcher.placed = Table::new(placed);
        matcher.tiers = std::array::from_fn(|tier| Table::of_grams(&tiers[tier], TIERS[tier]));
        matcher
    }

    /// Finds the patterns that can be anywhere, and that end after the first `known` bytes.
    pub fn search(&self, haystack: &[u8], known: usize, hits: &mut Hits) {
        let mut search = Search::new(self, haystack, known, hits);
        search.tier::<{ TIERS[0].0 }, { TIERS[0].1 }>(&self.tiers[0]);
        search.tier::<{ TIERS[1].0 }, { TIERS[1].1 }>(&self.tiers[1]);
        search.tier::<{ TIERS[2].0 }, { TIERS[2].1 }>(&self.tiers[2]);
        search.tier::<{ TIERS[3].0 }, { TIERS[3].1 }>(&self.tiers[3]);
        search.tier::<{ TIERS[4].0 }, { TIERS[4].1 }>(&self.tiers[4]);
        for &id in &self.gramless {
            search.search_alone(id, 0..haystack.len());
        }
    }

    /// Does the same for the patterns that have a place, counted from the start of `haystack`.
    pub fn search_places(&self, haystack: &[u8], known: usize, hits: &mut Hits) {
        if self.positions.last().is_none_or(|&last| known >= usize::from(last) + self.longest) {
            return;
        }
        let mut search = Search::new(self, haystack, known, hits);
        for &position in &self.positions {
            let Some(&byte) = haystack.get(usize::from(position)) else { break };
            let hash = placed_hash(position, byte);
            if Table::may_hold(&self.placed.filter, hash) {
                search.verify(&self.placed, hash, position.into());
            }
        }
    }
}

struct Search<'a> {
    matcher: &'a Matcher,
    haystack: &'a [u8],
    known: usize,
    hits: &'a mut Hits,
}

impl<'a> Search<'a> {
    fn new(matcher: &'a Matcher, haystack: &'a [u8], known: usize, hits: &'a mut Hits) -> Self {
        hits.search += 1;
        if hits.found_in.len() < matcher.patterns.len() {
            hits.found_in.resize(matcher.patterns.len(), 0);
        }
        Self { matcher, haystack, known, hits }
    }

    fn tier<const WIDTH: usize, const STRIDE: usize>(&mut self, table: &Table) {
        /// Look-ups in one turn of the loop, which then needs only one bounds check.
        const UNROLLED: usize = 8;
        /// A vectorised search is slow to start, so it is not for a short text, or many hits.
        const SHORT: usize = 48;
        const MOST_RESTARTS: usize = 16;
        let (haystack, filter) = (self.haystack, &*table.filter);
        if filter.is_empty() {
            return;
        }
        let mut at = (self.known + 1).saturating_sub(self.matcher.longest);
        if let Some(searcher) = &table.vectorised {
            for _ in 0..MOST_RESTARTS {
                let Some(rest) = haystack.get(at..).filter(|rest| rest.len() >= SHORT) else {
                    break;
                };
                let Some(found) = searcher.find(rest) else { return };
                let hash = gram_hash(&rest[found.range()]);
                at = self.verify_gram::<WIDTH>(table, hash, at + found.start());
            }
        }
        while let Some(block) = haystack.get(at..at + UNROLLED * STRIDE + 8) {
            let mut resumes = at;
            for step in 0..UNROLLED {
                let word =
                    block[step * STRIDE..].first_chunk().map_or(0, |&b| u64::from_le_bytes(b));
                let hash = word_hash(word, WIDTH);
                if Table::may_hold(filter, hash) && at + step * STRIDE >= resumes {
                    resumes = self.verify_gram::<WIDTH>(table, hash, at + step * STRIDE);
                }
            }
            at = resumes.max(at + UNROLLED * STRIDE);
        }
        while let Some(gram) = haystack.get(at..at + WIDTH) {
            let hash = gram_hash(gram);
            let is_hit = Table::may_hold(filter, hash);
            let resumes = if is_hit { self.verify_gram::<WIDTH>(table, hash, at) } else { at };
            at = resumes.max(at + STRIDE);
        }
    }

    /// Tries the patterns under the gram at a position. Returns the next position that can tell more.
    #[inline(never)]
    fn verify_gram<const WIDTH: usize>(&mut self, table: &Table, hash: u64, at: usize) -> usize {
        if !is_padding(&self.haystack[at..at + WIDTH]) {
            self.verify(table, hash, at);
            return at + 1;
        }
        let is_alike = |byte: &&u8| is_padding(&[**byte, self.haystack[at]]);
        let earlier = self.haystack[..at].iter().rev().take(LONGEST_PATTERN);
        let start = at - earlier.take_while(is_alike).count();
        let end = at + self.haystack[at..].iter().take_while(is_alike).count();
        for entry in table.entries(hash).filter(|entry| entry.begins_within(end - start)) {
            if !self.is_found(entry.pattern) {
                self.search_alone(entry.pattern, start..end);
            }
        }
        end + 1 - WIDTH
    }

    fn search_alone(&mut self, pattern: u32, within: Range<usize>) {
        let Stored { bytes, nocase, .. } = &self.matcher.patterns[pattern as usize];
        let from = (self.known + 1).saturating_sub(bytes.len()).max(within.start);
        let rest = self.haystack.get(from..within.end);
        if let Some(found) = rest.and_then(|rest| find(rest, bytes, *nocase)) {
            self.report(pattern, from + found);
        }
    }

    fn is_found(&self, pattern: u32) -> bool {
        self.hits.found_in[pattern as usize] == self.hits.search
    }

    #[inline(never)]
    fn verify(&mut self, table: &Table, hash: u64, at: usize) {
        for entry in table.entries(hash) {
            let Some(place) = entry.place(self.haystack, at) else { continue };
            if place.end <= self.known || self.is_found(entry.pattern) {
                continue;
            }
            let Stored { bytes, nocase, .. } = &self.matcher.patterns[entry.pattern as usize];
            if equal(&self.haystack[place.clone()], bytes, *nocase) {
                self.report(entry.pattern, place.start);
            }
        }
    }

    fn report(&mut self, pattern: u32, start: usize) {
        self.hits.found_in[pattern as usize] = self.hits.search;
        let Stored { bytes, rules, .. } = &self.matcher.patterns[pattern as usize];
        self.hits.found.extend(rules.iter().map(|&rule| Hit { rule, end: start + bytes.len() }));
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn finds_exactly_what_a_plain_search_finds() {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        let text = |random: &mut ChaCha8Rng, length| -> Vec<u8> {
            (0..length).map(|_| b"aAb\0 "[random.random_range(0..5)]).collect()
        };
        let mut hits = Hits::default();
        for length in 20..900 {
            let (mut haystack, other) = (text(&mut random, length), text(&mut random, length));
            let (start, end) = (random.random_range(0..length), random.random_range(0..length));
            haystack[start.min(end)..end].fill(0);
            let patterns: Vec<_> = (0..60)
                .map(|_| {
                    let length = random.random_range(1..=20);
                    let start = random.random_range(0..=haystack.len() - length);
                    let source = if random.random() { &haystack } else { &other };
                    let starts = random.random_bool(0.2).then(|| start as u16..=start as u16 + 2);
                    Pattern { bytes: &source[start..][..length], nocase: random.random(), starts }
                })
                .collect();
            let known = random.random_range(0..length);
            let matcher = Matcher::new(patterns.iter().cloned().zip((0..).map(RuleId)));
            matcher.search(&haystack, known, &mut hits);
            matcher.search_places(&haystack, known, &mut hits);
            let mut found: Vec<_> = hits.found.drain(..).map(|hit| (hit.rule.0, hit.end)).collect();
            found.sort_unstable();

            let first_end = |(Pattern { bytes, nocase, starts }, id): (&Pattern<'_>, u32)| {
                let start = haystack.windows(bytes.len()).enumerate().position(|(start, text)| {
                    start + bytes.len() > known
                        && starts.as_ref().is_none_or(|starts| starts.contains(&(start as u16)))
                        && (text == *bytes || *nocase && text.eq_ignore_ascii_case(bytes))
                });
                Some((id, start? + bytes.len()))
            };
            let expected: Vec<_> = patterns.iter().zip(0..).filter_map(first_end).collect();
            assert_eq!(found, expected);
        }
    }
}
