//! Lays out the searches for grams and pairs, and the patterns that they lead to.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use sanitizer_abi::ReprC;
use sanitizer_abi::prefilter::{
    CANDIDATES_OFFSET, Candidate, GRAM_SHIFT, GRAMS_OFFSET, LONE_PAIRS, MAX_CANDIDATES,
    MAX_PATTERNS, PAIRS_OFFSET, PATTERN_BYTES, PATTERNS_OFFSET, Pattern, SLOT_SHIFT, SLOTS_OFFSET,
    gram_hash,
};
use sanitizer_signatures::{PortSet, Signature};

use super::clue::Window;
use super::keys::{CASE_BIT, Keys};
use super::scopes::{ScopeBuilder, exposure};

/// With this much for each gram, a filter lets a few in 1,000 others through. Each costs as much as
/// 30 that it stops, but what a larger filter saves there it loses to the cache.
const FILTER_BYTES_PER_GRAM: usize = 8;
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

/// What the tables' header says of a section.
pub struct Searches {
    pub gram_mask: u32,
    pub lone_pairs: [u32; LONE_PAIRS],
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

        let (mut keys, mut pair_groups) = (Keys::default(), FxHashMap::default());
        for ((signature, window), class) in windows {
            let pattern = pattern(signature, window, class);
            let identity = (pattern, window.min_before);
            if let Entry::Vacant(new) = pair_groups.entry(identity) {
                let number = self.patterns.len();
                (number < MAX_PATTERNS).then(|| self.patterns.push(pattern))?;
                new.insert(keys.add(window, number as u16, exposure(signature)));
            }
            if let Some(group) = pair_groups[&identity] {
                scopes.add_pairs(signature, group);
            }
        }

        let wanted = (keys.grams.len() * FILTER_BYTES_PER_GRAM).next_power_of_two();
        let mask = wanted.clamp(FILTER_BYTES.0, FILTER_BYTES.1) - 1;
        section[GRAMS_OFFSET..][..mask + u64::SIZE].fill(u8::MAX);
        for gram in &keys.grams {
            let hash = gram_hash(gram.key);
            let word = &mut section[GRAMS_OFFSET + ((hash >> GRAM_SHIFT) as usize & mask)..];
            (u64::read(word) & !hash).write(word);
        }
        for (&pair, &groups) in &keys.groups {
            section[PAIRS_OFFSET + pair as usize] = groups;
        }
        let searches = Searches { gram_mask: mask as u32, lone_pairs: keys.lone_pairs() };
        self.put_slots([keys.grams, keys.pairs].concat(), section).map(|()| searches)
    }

    fn put_slots(&mut self, mut candidates: Vec<Candidate>, section: &mut [u8]) -> Option<()> {
        let slot = |candidate: &Candidate| (gram_hash(candidate.key) >> SLOT_SHIFT) as usize;
        (self.candidates.len() + candidates.len() <= MAX_CANDIDATES).then_some(())?;
        candidates.sort_by_key(slot);
        for members in candidates.chunk_by_mut(|one, other| slot(one) == slot(other)) {
            members.last_mut()?.ends_slot = 1;
            let first = self.candidates.len() as u32;
            first.write(&mut section[SLOTS_OFFSET + slot(&members[0]) * u32::SIZE..]);
            self.candidates.extend_from_slice(members);
        }
        Some(())
    }

    pub fn put_shared(&self, image: &mut Vec<u8>) {
        image.resize(PATTERNS_OFFSET + self.patterns.len() * Pattern::SIZE, 0);
        for (index, candidate) in self.candidates.iter().enumerate() {
            candidate.write(&mut image[CANDIDATES_OFFSET + index * Candidate::SIZE..]);
        }
        for (index, pattern) in self.patterns.iter().enumerate() {
            pattern.write(&mut image[PATTERNS_OFFSET + index * Pattern::SIZE..]);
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
        bytes: ReprC::read(&bytes),
        masks: ReprC::read(&masks),
        src_ports: hull(&signature.source.ports),
        dst_ports: hull(&signature.destination.ports),
        payload_lengths: [*lengths.start() as u16, *lengths.end() as u16],
        max_before: window.max_before as u16,
        max_after: window.max_after as u16,
        length: window.bytes.len() as u8,
        class,
        padding: Default::default(),
    }
}
