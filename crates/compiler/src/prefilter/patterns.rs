//! Lays out the searches for grams and pairs, and the patterns that they lead to.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use sanitizer_abi::Shared;
use sanitizer_abi::prefilter::{
    CANDIDATES_OFFSET, Candidate, GRAM_FOLD, GRAM_SHIFT, GRAMS_OFFSET, MAX_CANDIDATES,
    MAX_PATTERNS, PAIRS_OFFSET, PATTERN_BYTES, PATTERNS_OFFSET, Pattern, SCOPE_MAIN_PAIR,
    SCOPE_PAIRS, SLOT_SHIFT, SLOTS_OFFSET, gram_hash,
};
use sanitizer_signatures::{PortSet, Signature};

use super::clue::{GRAM_SPAN, Window, rarity};
use super::scopes::{ScopeBuilder, exposure};

const GRAM_BYTES: usize = 4;
const CASE_BIT: u8 = 0x20;
/// The values of a byte once it is folded.
const WILDCARD_GRAMS: usize = 128;
/// The grams that a section spends on the wildcards around windows of 3 and 4 bytes. More would
/// clog its Bloom filter, so further such windows are searched for as pairs.
const MAX_WILDCARD_GRAMS: usize = 10_000;
/// The same for signatures that apply to under this share of the flows, which alone pay for pairs.
const MAX_RARE_WILDCARD_GRAMS: usize = 2000;
const RARE_EXPOSURE: f64 = 0.02;
/// A filter is as small as lets about one gram in 10,000 through, because one that fits the
/// first-level cache is a third faster.
const FILTER_BYTES_PER_GRAM: usize = 3;
const FILTER_BYTES: (usize, usize) = (1 << 13, 1 << (u64::BITS - GRAM_SHIFT));

/// What both sections share.
pub struct Patterns {
    patterns: Vec<Pattern>,
    candidates: Vec<Candidate>,
}

impl Default for Patterns {
    fn default() -> Self {
        Self { patterns: Vec::new(), candidates: vec![Candidate::default()] }
    }
}

/// What the page's header says of a section.
pub struct Searches {
    pub gram_mask: u32,
    pub main_pair: u32,
}

impl Patterns {
    /// Writes a section's searches. Returns `None` if there is no room.
    pub fn put_section(
        &mut self,
        windows: &[(&Signature, Window)],
        section: &mut [u8],
        scopes: &mut ScopeBuilder,
    ) -> Option<Searches> {
        let classes = scopes.classify(windows);
        let mut windows: Vec<_> = windows.iter().zip(classes).collect();
        windows.sort_by(|((one, _), _), ((other, _), _)| exposure(other).total_cmp(&exposure(one)));

        let (mut keys, mut pair_searches) = (Keys::default(), FxHashMap::default());
        for ((signature, window), class) in windows {
            let pattern = pattern(signature, window, class);
            if let Entry::Vacant(new) = pair_searches.entry(pattern) {
                let number = self.patterns.len();
                (number < MAX_PATTERNS).then(|| self.patterns.push(pattern))?;
                new.insert(keys.add(window, number as u16, exposure(signature)));
            }
            if let Some(search) = pair_searches[&pattern] {
                scopes.add_pairs(signature, search);
            }
        }

        let wanted = (keys.grams.len() * FILTER_BYTES_PER_GRAM).next_power_of_two();
        let mask = wanted.clamp(FILTER_BYTES.0, FILTER_BYTES.1) - 1;
        section[GRAMS_OFFSET..PAIRS_OFFSET].fill(u8::MAX);
        for gram in &keys.grams {
            let hash = gram_hash(gram.key);
            let word = &mut section[GRAMS_OFFSET + ((hash >> GRAM_SHIFT) as usize & mask)..];
            (u64::read(word) & !hash).write(word);
        }
        for pair in &keys.pairs {
            section[PAIRS_OFFSET + pair.key as usize] = 1;
        }
        let searches = Searches { gram_mask: mask as u32, main_pair: keys.main_pair() };
        self.put_slots([keys.grams, keys.pairs].concat(), section).map(|()| searches)
    }

    fn put_slots(&mut self, mut candidates: Vec<Candidate>, section: &mut [u8]) -> Option<()> {
        let slot = |candidate: &Candidate| (gram_hash(candidate.key) >> SLOT_SHIFT) as usize;
        (self.candidates.len() + candidates.len() <= MAX_CANDIDATES).then_some(())?;
        candidates.sort_by_key(slot);
        for members in candidates.chunk_by_mut(|one, other| slot(one) == slot(other)) {
            members.last_mut()?.ends_slot = 1;
            let first = self.candidates.len() as u16;
            first.write(&mut section[SLOTS_OFFSET + slot(&members[0]) * u16::SIZE..]);
            self.candidates.extend_from_slice(members);
        }
        Some(())
    }

    pub fn put_shared(&self, page: &mut [u8]) {
        for (index, candidate) in self.candidates.iter().enumerate() {
            candidate.write(&mut page[CANDIDATES_OFFSET + index * Candidate::SIZE..]);
        }
        for (index, pattern) in self.patterns.iter().enumerate() {
            pattern.write(&mut page[PATTERNS_OFFSET + index * Pattern::SIZE..]);
        }
    }
}

fn pattern(signature: &Signature, window: &Window, class: u8) -> Pattern {
    let (mut bytes, mut masks) = ([0; PATTERN_BYTES], [0; PATTERN_BYTES]);
    for (index, byte) in window.bytes.iter().enumerate() {
        masks[index] = if window.nocase && byte.is_ascii_alphabetic() { !CASE_BIT } else { !0 };
        bytes[index] = byte & masks[index];
    }
    let ports_hold = !signature.bidirectional && signature.services.is_empty();
    let hull = |ports: &PortSet| match (ports.ranges().first(), ports.ranges().last()) {
        (Some(first), Some(last)) if ports_hold => [first.0, last.1],
        _ => [0, u16::MAX],
    };
    let lengths = &window.payload_lengths;
    Pattern {
        bytes: Shared::read(&bytes),
        masks: Shared::read(&masks),
        src_ports: hull(&signature.source.ports),
        dst_ports: hull(&signature.destination.ports),
        payload_lengths: [*lengths.start() as u16, *lengths.end() as u16],
        max_before: window.max_before as u16,
        max_after: window.max_after as u16,
        length: window.bytes.len() as u8,
        class,
        lasts: window.lasts.into(),
        padding: Default::default(),
    }
}

/// A section's candidates.
#[derive(Default)]
struct Keys {
    grams: Vec<Candidate>,
    pairs: Vec<Candidate>,
    /// How many candidates each gram has.
    crowds: FxHashMap<u32, i32>,
    wildcard_grams: usize,
}

fn folded(gram: &[u8]) -> u32 {
    u32::read(gram) | GRAM_FOLD
}

impl Keys {
    /// Windows come in falling order of exposure.
    fn main_pair(&self) -> u32 {
        self.pairs.first().map_or(0, |pair| pair.key)
    }

    /// Returns the scope's bit for the search, if the window has to be searched for as a pair.
    fn add(&mut self, window: &Window, pattern: u16, exposure: f64) -> Option<u64> {
        let limit =
            if exposure < RARE_EXPOSURE { MAX_RARE_WILDCARD_GRAMS } else { MAX_WILDCARD_GRAMS };
        let bytes = window.bytes;
        let wildcard_grams = GRAM_SPAN.saturating_sub(bytes.len()) * WILDCARD_GRAMS;
        if bytes.len() == 2 || (wildcard_grams > 0 && self.wildcard_grams + wildcard_grams > limit)
        {
            let known = self.pairs.len();
            self.add_pair(window, pattern);
            let is_main = self.pairs[known..].iter().all(|pair| pair.key == self.main_pair());
            return Some(if is_main { SCOPE_MAIN_PAIR } else { SCOPE_PAIRS });
        }
        self.wildcard_grams += wildcard_grams;
        let wildcards = (0..=u8::MAX).filter(|byte| byte & CASE_BIT != 0);
        match *bytes {
            [a, b, c] => wildcards.for_each(|any| {
                self.add_gram(&[any, a, b, c], pattern, 0);
                self.add_gram(&[a, b, c, any], pattern, 1);
            }),
            [a, b, c, _] => {
                wildcards.for_each(|any| self.add_gram(&[any, a, b, c], pattern, 0));
                self.add_gram(bytes, pattern, 1);
            }
            _ => {
                let start = self.best_span(bytes);
                for start in [start, start + 1] {
                    self.add_gram(&bytes[start..], pattern, start + 1);
                }
            }
        }
        None
    }

    /// Where the two grams start that are rarest, in traffic and among the patterns so far.
    fn best_span(&self, bytes: &[u8]) -> usize {
        let worth = |gram: &[u8]| rarity(gram) - 2 * self.crowds.get(&folded(gram)).unwrap_or(&0);
        let spans = bytes.windows(GRAM_SPAN).enumerate();
        let best = spans.max_by_key(|(_, span)| span.windows(GRAM_BYTES).map(worth).min());
        best.map_or(0, |(start, _)| start)
    }

    fn add_gram(&mut self, gram: &[u8], pattern: u16, lead: usize) {
        let key = folded(gram);
        *self.crowds.entry(key).or_default() += 1;
        self.grams.push(Candidate { key, pattern, lead: lead as u8, ends_slot: 0 });
    }

    fn add_pair(&mut self, window: &Window, pattern: u16) {
        let pairs = window.bytes.windows(2).enumerate();
        let Some((start, pair)) = pairs.max_by_key(|(_, pair)| rarity(pair)) else {
            return;
        };
        let spellings = |byte: u8| {
            let has_two = window.nocase && byte.is_ascii_alphabetic();
            std::iter::once(byte).chain(has_two.then_some(byte ^ CASE_BIT))
        };
        for first in spellings(pair[0]) {
            self.pairs.extend(spellings(pair[1]).map(|second| Candidate {
                key: u16::from_ne_bytes([first, second]).into(),
                pattern,
                lead: start as u8 + 1,
                ends_slot: 0,
            }));
        }
    }
}
