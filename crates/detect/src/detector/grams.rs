//! A hash table of *grams*, short runs of a pattern's bytes, behind a bit filter.

use std::ops::Range;

use aho_corasick::packed;
use rustc_hash::FxHashMap;

/// The widest grams that a vectorised search is tried for.
const VECTORISED_WIDTH: usize = 3;

pub struct Entry {
    tag: u32,
    pub pattern: u32,
    /// The bytes of the pattern before the gram.
    lead: u8,
    length: u8,
    /// The pattern's first and last byte, which rule out most places without fetching the rest.
    ends: [u8; 2],
}

impl Entry {
    /// Where the pattern would lie if its gram were at a position, unless it cannot be there.
    #[inline(always)]
    pub fn place(&self, haystack: &[u8], at: usize) -> Option<Range<usize>> {
        let start = at.checked_sub(self.lead.into())?;
        let end = start + usize::from(self.length);
        let difference = (haystack.get(end - 1)? ^ self.ends[1]) | (haystack[start] ^ self.ends[0]);
        (difference & !0x20 == 0).then_some(start..end)
    }

    /// Whether it is its pattern's first gram, and that has at most so many bytes.
    pub fn begins_within(&self, length: usize) -> bool {
        self.lead == 0 && usize::from(self.length) <= length
    }
}

#[derive(Default)]
pub struct Table {
    /// A word for each bucket, in which the bits of its entries' hashes are clear.
    pub filter: Box<[u64]>,
    /// Where each bucket's entries begin, and where the last one's end.
    bounds: Box<[u32]>,
    entries: Box<[Entry]>,
    /// A vectorised search for the grams, if they are short and few, and the processor has one.
    pub vectorised: Option<packed::Searcher>,
}

impl Table {
    /// Takes the hash of each entry, the id and bytes of its pattern, and its lead.
    pub fn new(mut entries: Vec<(u64, u32, &[u8], usize)>) -> Self {
        if entries.is_empty() {
            return Self::default();
        }
        let buckets = (entries.len() * 3 / 2).next_power_of_two().clamp(64, 1 << 18);
        entries.sort_unstable_by_key(|&(hash, ..)| bucket(hash, buckets));
        let (mut filter, mut bounds) = (vec![u64::MAX; buckets], vec![0; buckets + 1]);
        for &(hash, ..) in &entries {
            filter[bucket(hash, buckets)] &= !hash;
            bounds[bucket(hash, buckets) + 1] += 1;
        }
        for index in 0..buckets {
            bounds[index + 1] += bounds[index];
        }
        let entry = |(hash, pattern, bytes, lead): (_, _, &[u8], usize)| Entry {
            tag: tag(hash),
            pattern,
            lead: lead as u8,
            length: bytes.len() as u8,
            ends: [bytes[0], bytes[bytes.len() - 1]],
        };
        let entries = entries.into_iter().map(entry).collect();
        Self { filter: filter.into(), bounds: bounds.into(), entries, vectorised: None }
    }

    /// Takes the id and bytes of each pattern, and whether it ignores case.
    ///
    /// Files each pattern under its rarest grams. The patterns are the best sample of the traffic
    /// that there is: what many of them hold, such as `.com` or `HTTP`, is common on the wire too.
    pub fn of_grams(patterns: &[(u32, &[u8], bool)], (width, stride): (usize, usize)) -> Self {
        let mut uses: FxHashMap<u64, usize> = FxHashMap::default();
        for gram in patterns.iter().flat_map(|(_, bytes, _)| bytes.windows(width)) {
            *uses.entry(gram_hash(gram)).or_default() += 1;
        }
        let mut entries = Vec::with_capacity(patterns.len() * stride);
        let (mut costs, mut spellings) = (Vec::new(), Vec::new());
        for &(id, bytes, nocase) in patterns {
            costs.clear();
            costs.extend(bytes.windows(width).map(|gram| match is_padding(gram) {
                true => u32::MAX as usize,
                false => uses[&gram_hash(gram)] * dullness(gram),
            }));
            let runs = costs.windows(stride).map(|run| run.iter().sum::<usize>());
            let (_, first) = runs.zip(0..).min().unwrap_or_default();
            let leads = first..first + stride;
            entries.extend(leads.map(|lead| (gram_hash(&bytes[lead..][..width]), id, bytes, lead)));
            if width <= VECTORISED_WIDTH {
                spellings.extend(spellings_of(&bytes[first..][..width], nocase));
            }
        }
        spellings.sort_unstable();
        spellings.dedup();
        Self { vectorised: packed::Searcher::new(spellings), ..Self::new(entries) }
    }

    #[inline(always)]
    pub fn may_hold(filter: &[u64], hash: u64) -> bool {
        !filter.is_empty() && filter[bucket(hash, filter.len())] & hash == 0
    }

    #[inline(always)]
    pub fn entries(&self, hash: u64) -> impl Iterator<Item = &Entry> {
        let bucket = bucket(hash, self.filter.len());
        let entries = &self.entries[self.bounds[bucket] as usize..self.bounds[bucket + 1] as usize];
        entries.iter().filter(move |entry| entry.tag == tag(hash))
    }
}

/// Whether these bytes all hash alike.
#[inline(always)]
pub fn is_padding(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| (byte ^ bytes[0]) & !0x20 == 0)
}

/// Whether a pattern has so many grams of this width in a row. Padding counts only if that is all it has.
pub fn has_grams(bytes: &[u8], (width, stride): (usize, usize)) -> bool {
    let is_all_padding = is_padding(bytes);
    let mut runs = bytes.windows(width + stride - 1);
    runs.any(|run| is_all_padding || !run.windows(width).any(is_padding))
}

fn spellings_of(gram: &[u8], nocase: bool) -> impl Iterator<Item = Vec<u8>> {
    (0..1 << gram.len()).map(move |flips: u32| {
        let is_flipped =
            |place: usize| nocase && flips >> place & 1 != 0 && gram[place].is_ascii_alphabetic();
        (0..gram.len())
            .map(|place| gram[place] ^ if is_flipped(place) { 0x20 } else { 0 })
            .collect()
    })
}

/// Grows with how often a gram is likely to occur: padding is worst, then plain words.
fn dullness(gram: &[u8]) -> usize {
    let repeats = gram.windows(2).filter(|pair| pair[0] == pair[1]).count();
    let plain = gram.iter().filter(|byte| matches!(byte, 0 | b' ' | b'a'..=b'z')).count();
    1 + plain + 4 * repeats * repeats
}

/// Hashes a word's lowest bytes. Both cases of a letter hash alike, so one table serves patterns with
/// and without `nocase`.
#[inline(always)]
pub fn word_hash(word: u64, width: usize) -> u64 {
    let ignored = 0x2020_2020_2020_2020 | !(u64::MAX >> (64 - 8 * width));
    (word | ignored).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[inline(always)]
pub fn gram_hash(gram: &[u8]) -> u64 {
    word_hash(gram.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)), gram.len())
}

pub fn placed_hash(position: u16, byte: u8) -> u64 {
    // Each hexadecimal digit gets a byte, where the folding of case leaves it alone.
    let digits = u64::from(position & 0x0f0f) | u64::from(position >> 4 & 0x0f0f) << 16;
    word_hash(digits << 8 | u64::from(byte), size_of::<u64>())
}

#[inline(always)]
fn bucket(hash: u64, buckets: usize) -> usize {
    (hash >> 40) as usize & (buckets - 1)
}

fn tag(hash: u64) -> u32 {
    (hash >> 26) as u32
}
