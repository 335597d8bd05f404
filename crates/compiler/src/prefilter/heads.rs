//! Merges what signatures ask of a packet's head into as many groups as a word has bits.

use rustc_hash::FxHashMap;
use sanitizer_abi::ReprC;
use sanitizer_abi::prefilter::{
    HEAD_BYTES, HEAD_ROWS, HEADS_OFFSET, ROW_LENGTH, ROW_LENGTH_EIGHTHS,
};
use sanitizer_signatures::Signature;

use super::scopes::{ScopeBuilder, exposure};

const GROUPS: usize = u64::BITS as usize;
/// Payloads are taken to be random, but for full segments of zeros, as in programs and disk images.
const SHARE_OF_ZEROS: f64 = 0.05;
const FULL_SEGMENT_BYTES: usize = 1448;

/// A bit for each value of a byte.
type Values = [u64; 4];
const ALL: Values = [u64::MAX; 4];

/// The values that are allowed in each row.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Head {
    rows: [Values; HEAD_ROWS],
    /// A bit for each row that may not allow all.
    narrowed: u64,
}

impl Head {
    pub fn any() -> Self {
        Self { rows: [ALL; HEAD_ROWS], narrowed: 0 }
    }

    pub fn narrow(&mut self, row: usize, allows: impl Fn(u8) -> bool) {
        for value in (0..=u8::MAX).filter(|&value| !allows(value)) {
            self.rows[row][usize::from(value / 64)] &= !(1 << (value % 64));
            self.narrowed |= 1 << row;
        }
    }

    /// The share of packets that this head or the other allows, once they are merged.
    fn odds_with(&self, other: &Self) -> f64 {
        // The two rows of the length say much the same.
        let mut rows = self.narrowed & other.narrowed & !(1 << ROW_LENGTH);
        let mut odds = 1.0;
        while rows != 0 {
            let row = rows.trailing_zeros() as usize;
            let either = self.rows[row].iter().zip(&other.rows[row]);
            odds *= f64::from(either.map(|(a, b)| (a | b).count_ones()).sum::<u32>()) / 256.0;
            rows &= rows - 1;
        }
        let allows = |row: usize, value: usize| {
            (self.rows[row][value / 64] | other.rows[row][value / 64]) >> (value % 64) & 1 != 0
        };
        let allows_zeros = allows(ROW_LENGTH_EIGHTHS, FULL_SEGMENT_BYTES / 8)
            && (0..HEAD_BYTES).all(|row| allows(row, 0));
        odds * (1.0 - SHARE_OF_ZEROS) + if allows_zeros { SHARE_OF_ZEROS } else { 0.0 }
    }
}

struct Group<'a> {
    head: Head,
    signatures: Vec<&'a Signature>,
    /// A guess at the share of flows that one of them applies to.
    exposure: f64,
    /// The share of their packets that it allows.
    odds: f64,
}

impl<'a> Group<'a> {
    fn new(head: Head, signatures: Vec<&'a Signature>) -> Self {
        let exposure = signatures.iter().map(|it| exposure(it)).sum::<f64>().min(1.0);
        Self { odds: head.odds_with(&head), head, signatures, exposure }
    }

    /// The share of packets that would be punted in addition.
    fn loss_with(&self, other: &Self) -> f64 {
        let odds = self.head.odds_with(&other.head);
        self.exposure * (odds - self.odds) + other.exposure * (odds - other.odds)
    }

    fn absorb(&mut self, other: Self) {
        let words = self.head.rows.as_flattened_mut().iter_mut();
        words.zip(other.head.rows.as_flattened()).for_each(|(word, more)| *word |= more);
        self.head.narrowed &= other.head.narrowed;
        self.signatures.extend(other.signatures);
        self.exposure = (self.exposure + other.exposure).min(1.0);
        self.odds = self.head.odds_with(&self.head);
    }
}

/// Writes a section's rows.
pub fn put(heads: Vec<(&Signature, Head)>, section: &mut [u8], scopes: &mut ScopeBuilder) {
    let mut alike: FxHashMap<Head, Vec<&Signature>> = FxHashMap::default();
    for (signature, head) in heads {
        alike.entry(head).or_default().push(signature);
    }
    let mut waiting: Vec<_> = alike.into_iter().map(|(head, all)| Group::new(head, all)).collect();
    // Heads of one shape merge best, so they are let in together.
    waiting.sort_by_key(|group| (group.head.narrowed, group.head.rows));
    let mut groups = Vec::new();
    for group in waiting {
        groups.push(group);
        if groups.len() > GROUPS {
            merge_closest(&mut groups);
        }
    }

    let mut rows = vec![[0u64; 256]; HEAD_ROWS];
    for (bit, group) in groups.iter().enumerate() {
        for (words, allowed) in rows.iter_mut().zip(&group.head.rows) {
            for (value, word) in words.iter_mut().enumerate() {
                *word |= (allowed[value / 64] >> (value % 64) & 1) << bit;
            }
        }
        group.signatures.iter().for_each(|signature| scopes.add_head(signature, bit));
    }
    for (index, word) in rows.as_flattened().iter().enumerate() {
        word.write(&mut section[HEADS_OFFSET + index * u64::SIZE..]);
    }
}

fn merge_closest(groups: &mut Vec<Group>) {
    let pairs = (0..groups.len()).flat_map(|later| (0..later).map(move |earlier| (earlier, later)));
    let losses =
        pairs.map(|(earlier, later)| (groups[earlier].loss_with(&groups[later]), earlier, later));
    if let Some((_, earlier, later)) = losses.min_by(|one, other| one.0.total_cmp(&other.0)) {
        let absorbed = groups.swap_remove(later);
        groups[earlier].absorb(absorbed);
    }
}
