//! Chooses the grams or the pair by which the kernel finds each window.

use rustc_hash::FxHashMap;
use sanitizer_abi::ReprC;
use sanitizer_abi::flows::TAIL_BYTES;
use sanitizer_abi::prefilter::{Candidate, GRAM_FOLD, GRAM_STRIDE, LONE_PAIRS};
use sanitizer_signatures::trigger::rarity;

use super::clue::Window;

pub const CASE_BIT: u8 = 0x20;
const GRAM_BYTES: usize = 4;
/// The values of a byte once it is folded.
const WILDCARD_GRAMS: usize = 128;
/// The grams that a section spends on the wildcards around short windows. More would clog its Bloom
/// filter, so further such windows are searched for as pairs.
const MAX_WILDCARD_GRAMS: usize = 16_000;
/// The same for signatures that apply to under this share of the flows, which alone pay for pairs.
const MAX_RARE_WILDCARD_GRAMS: usize = 2000;
const RARE_EXPOSURE: f64 = 0.2;
/// Below this are the signatures for one service. Their pairs, as in FTP's commands, are common in
/// text, and so share no group with any for the web.
const NICHE_EXPOSURE: f64 = 0.02;

/// A section's candidates.
#[derive(Default)]
pub struct Keys {
    pub grams: Vec<Candidate>,
    pub pairs: Vec<Candidate>,
    /// The bits of each pair's groups.
    pub groups: FxHashMap<u32, u8>,
    /// How many candidates each gram has.
    crowds: FxHashMap<u32, i32>,
    wildcard_grams: usize,
    lone_pairs: Vec<u32>,
}

/// Four bytes of a window, or three at one of its ends and a wildcard.
#[derive(Clone, Copy)]
enum Gram {
    Within { start: usize },
    AtStart,
    AtEnd,
}

fn folded(gram: &[u8]) -> u32 {
    u32::read(gram) | GRAM_FOLD
}

/// The places in a window, counted modulo the stride, at which the search can step into it.
fn phases(window: &Window) -> impl Iterator<Item = usize> {
    // The search keeps step with a payload's start, and with that of a message in the tail.
    let is_early = window.max_before + window.bytes.len() <= TAIL_BYTES;
    let starts = if is_early { window.min_before..=window.max_before } else { 0..=GRAM_STRIDE };
    starts.take(GRAM_STRIDE).map(|start| (GRAM_STRIDE - start % GRAM_STRIDE) % GRAM_STRIDE)
}

impl Keys {
    pub fn lone_pairs(&self) -> [u32; LONE_PAIRS] {
        std::array::from_fn(|group| self.lone_pairs.get(group).copied().unwrap_or(0))
    }

    /// Windows come in falling order of exposure. Returns the bit of the window's group, if it has
    /// to be searched for as a pair.
    pub fn add(&mut self, window: &Window, pattern: u16, exposure: f64) -> Option<u8> {
        let limit =
            if exposure < RARE_EXPOSURE { MAX_RARE_WILDCARD_GRAMS } else { MAX_WILDCARD_GRAMS };
        let wildcard_grams = |grams: &[Gram]| {
            WILDCARD_GRAMS * grams.iter().filter(|it| !matches!(it, Gram::Within { .. })).count()
        };
        let room = limit.saturating_sub(self.wildcard_grams);
        let grams: Option<Vec<_>> =
            phases(window).map(|phase| self.best_gram(window.bytes, phase)).collect();
        let Some(grams) = grams.filter(|grams| wildcard_grams(grams) <= room) else {
            return Some(self.add_pair(window, pattern, exposure));
        };
        self.wildcard_grams += wildcard_grams(&grams);
        grams.into_iter().for_each(|gram| self.add_gram(window.bytes, gram, pattern));
        None
    }

    /// The gram in this phase that is rarest, in traffic and among the patterns so far.
    fn best_gram(&self, bytes: &[u8], phase: usize) -> Option<Gram> {
        let worth = |gram: &[u8]| rarity(gram) - 2 * self.crowds.get(&folded(gram)).unwrap_or(&0);
        let whole = bytes.windows(GRAM_BYTES).enumerate().skip(phase).step_by(GRAM_STRIDE);
        match whole.max_by_key(|(_, gram)| worth(gram)) {
            Some((start, _)) => Some(Gram::Within { start }),
            None if bytes.len() == phase + GRAM_BYTES - 1 => Some(Gram::AtEnd),
            None if bytes.len() >= GRAM_BYTES - 1 && phase == GRAM_STRIDE - 1 => {
                Some(Gram::AtStart)
            }
            None => None,
        }
    }

    fn add_gram(&mut self, bytes: &[u8], gram: Gram, pattern: u16) {
        let mut add = |gram: &[u8], lead: usize| {
            let key = folded(gram);
            *self.crowds.entry(key).or_default() += 1;
            self.grams.push(Candidate { key, pattern, lead: lead as u8, ends_slot: 0 });
        };
        let wildcards = (0..=u8::MAX).filter(|byte| byte & CASE_BIT != 0);
        match (gram, bytes) {
            (Gram::Within { start }, _) => add(&bytes[start..], start + 1),
            (Gram::AtStart, &[a, b, c, ..]) => wildcards.for_each(|any| add(&[any, a, b, c], 0)),
            (Gram::AtEnd, &[.., a, b, c]) => {
                wildcards.for_each(|any| add(&[a, b, c, any], bytes.len() - 2));
            }
            _ => unreachable!("a gram has at most one wildcard"),
        }
    }

    /// Returns the bit of its group.
    fn add_pair(&mut self, window: &Window, pattern: u16, exposure: f64) -> u8 {
        let (known, pairs) = (self.pairs.len(), window.bytes.windows(2).enumerate());
        let rarest = pairs.max_by_key(|(_, pair)| rarity(pair));
        let (start, pair) = rarest.expect("a window has two bytes");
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
        let lone = match self.pairs[known..] {
            [Candidate { key, .. }] => self.lone_group(key),
            _ => None,
        };
        // A flow that some rare window applies to meets only a share of the other rare ones.
        let rare = LONE_PAIRS + 2..u8::BITS as usize;
        let group = 1
            << match lone {
                Some(group) => group,
                None if exposure >= RARE_EXPOSURE => LONE_PAIRS,
                None if exposure >= NICHE_EXPOSURE => LONE_PAIRS + 1,
                None => rare.start + usize::from(pattern) % rare.len(),
            };
        for pair in &self.pairs[known..] {
            *self.groups.entry(pair.key).or_default() |= group;
        }
        group
    }

    fn lone_group(&mut self, pair: u32) -> Option<usize> {
        if self.lone_pairs.len() < LONE_PAIRS && !self.lone_pairs.contains(&pair) {
            self.lone_pairs.push(pair);
        }
        self.lone_pairs.iter().position(|&lone| lone == pair)
    }
}
