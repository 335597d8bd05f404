//! Chooses the bits of the key that a hash step looks at.
//!
//! More bits make smaller buckets, but leave out more entries: those that do not specify the bits
//! must be copied into several buckets, or searched afterwards by every packet. The search tries
//! one field at a time against an estimate of the steps that would remain.

use sanitizer_abi::key::{Field, KEY_WORDS, Key};
use sanitizer_abi::tables::HASH_WORDS;

use crate::cube::Cube;
use crate::region::Family;

/// Entries that the estimate looks at.
const MAX_SAMPLE: usize = 2048;
/// Masks tried for each field.
const MAX_CANDIDATES: usize = 8;
/// Passes over all fields.
const MAX_ROUNDS: usize = 3;

// The cost model, in steps. Its results change little with any of these numbers.
/// To search `n` entries takes about `STEPS_FACTOR * n ^ STEPS_POWER` steps.
const STEPS_FACTOR: f32 = 1.5;
const STEPS_POWER: f32 = 0.3;
/// What a copy of an entry costs, through the cache that it takes.
const COPY_COST: f32 = 0.2;
/// Below this many entries, copies cost less.
const ENTRIES_THAT_FILL_THE_CACHE: f32 = 4000.0;
/// The share of packets that go on to the entries left out, although they matched a hashed one.
const GOING_ON: f32 = 0.2;

/// A field, or one word of a wider one.
#[derive(Clone, Copy)]
struct Column {
    word: usize,
    bits: u64,
}

/// Finds masks for the entries of one family.
pub struct Chooser {
    columns: Vec<Column>,
    copy_cost: f32,
    /// The estimated steps to search this many entries.
    steps: Vec<f32>,
    /// Counts of the sample's buckets, by hash.
    counts: Vec<(u64, u32)>,
}

/// What the chosen bits make of one entry.
#[derive(Clone, Copy, Default)]
struct Cut {
    hash: u64,
    /// How many of the bits it leaves open.
    open_bits: u32,
}

impl Cut {
    /// Adds the share of `bits` in one word, or with a `sign` of -1 takes it away.
    fn with(self, cube: &Cube, word: usize, bits: u64, sign: i32) -> Self {
        let product =
            u128::from(cube.value[word] & bits) * u128::from(crate::graph::multiplier(word as u64));
        let hash = product as u64 ^ (product >> 64) as u64;
        let open_bits = (bits & !cube.mask[word]).count_ones() as i32;
        Self {
            hash: self.hash.wrapping_add(hash.wrapping_mul(sign as u64)),
            open_bits: self.open_bits.wrapping_add_signed(sign * open_bits),
        }
    }
}

impl Chooser {
    pub fn new(family: Family, most_entries: usize) -> Self {
        let addresses = Family::ALL.map(Family::address_fields);
        let others = Field::ALL.iter().filter(|field| !addresses.as_flattened().contains(field));
        let mut columns = Vec::new();
        for field in family.address_fields().iter().chain(others) {
            let mut key = Key::default();
            field.put(&mut key, field.highest());
            let words = key.into_iter().enumerate().filter(|(_, bits)| *bits != 0);
            columns.extend(words.map(|(word, bits)| Column { word, bits }));
        }
        let steps = |entries: f32| entries.min(STEPS_FACTOR * entries.powf(STEPS_POWER));
        Self {
            columns,
            copy_cost: COPY_COST * (most_entries as f32 / ENTRIES_THAT_FILL_THE_CACHE).min(1.0),
            steps: (0..=most_entries).map(|entries| steps(entries as f32)).collect(),
            counts: Vec::new(),
        }
    }

    /// The best mask that has none of the `known` bits, or `None` if no mask tells the cubes apart.
    /// A cube may leave up to `max_open_bits` of it open and still be hashed.
    pub fn choose(&mut self, cubes: &[&Cube], known: &Key, max_open_bits: u32) -> Option<Key> {
        let size = cubes.len().min(MAX_SAMPLE);
        let sample: Vec<_> =
            (0..size).map(|index| cubes[spread(index, size, cubes.len())]).collect();
        let candidates: Vec<_> =
            self.columns.iter().map(|&column| candidates(&sample, column, known)).collect();

        let (mut mask, mut best) = (Key::default(), f32::INFINITY);
        let (mut cuts, mut trial) = (vec![Cut::default(); size], Vec::with_capacity(size));
        let mut unchanged = 0;
        for index in (0..self.columns.len()).cycle().take(MAX_ROUNDS * self.columns.len()) {
            let Column { word, bits } = self.columns[index];
            let words_used =
                (0..KEY_WORDS).filter(|&other| other == word || mask[other] != 0).count();
            for &candidate in candidates[index].iter().filter(|_| words_used <= HASH_WORDS) {
                let current = mask[word] & bits;
                if candidate == current {
                    continue;
                }
                trial.clear();
                trial.extend(cuts.iter().zip(&sample).map(|(cut, cube)| {
                    cut.with(cube, word, current, -1).with(cube, word, candidate, 1)
                }));
                let cost = self.estimate(&trial, cubes.len(), max_open_bits);
                // On a tie, more bits turn away more packets that match nothing.
                if cost < best || (cost == best && candidate.count_ones() > current.count_ones()) {
                    unchanged = if cost < best { 0 } else { unchanged };
                    (best, mask[word]) = (cost, mask[word] & !bits | candidate);
                    std::mem::swap(&mut cuts, &mut trial);
                }
            }
            unchanged += 1;
            if unchanged >= self.columns.len() {
                break;
            }
        }
        best.is_finite().then_some(mask)
    }

    /// The steps that remain after the hash step; infinite if it would sort nothing.
    fn estimate(&mut self, cuts: &[Cut], entries: usize, max_open_bits: u32) -> f32 {
        let table_bits = (2 * cuts.len()).next_power_of_two().ilog2();
        self.counts.clear();
        self.counts.resize(1 << table_bits, (0, 0));
        let (mut hashed, mut copies) = (0, 0);
        for cut in cuts.iter().filter(|cut| cut.open_bits <= max_open_bits) {
            let mut slot =
                (cut.hash.wrapping_mul(crate::graph::multiplier(0)) >> (64 - table_bits)) as usize;
            while self.counts[slot].1 != 0 && self.counts[slot].0 != cut.hash {
                slot = (slot + 1) % (1 << table_bits);
            }
            self.counts[slot] = (cut.hash, self.counts[slot].1 + 1);
            hashed += 1;
            copies += (1 << cut.open_bits) - 1;
        }
        if hashed < 2 || self.counts.iter().any(|&(_, count)| count as usize == cuts.len()) {
            return f32::INFINITY;
        }

        let scale = (entries - 1) as f32 / (cuts.len() - 1) as f32;
        let bucket_steps =
            |count: u32| self.steps[1 + (count.saturating_sub(1) as f32 * scale) as usize];
        // Summed in whole thousandths, so that the order of the buckets cannot break a tie.
        let thousandths =
            |&(_, count): &(u64, u32)| u64::from(count) * (1000.0 * bucket_steps(count)) as u64;
        let in_buckets = self.counts.iter().map(thousandths).sum::<u64>() as f32 / 1000.0;
        let left_out = self.steps[(cuts.len() - hashed) * entries / cuts.len()];
        let share = (cuts.len() - hashed) as f32 / cuts.len() as f32;
        (in_buckets + self.copy_cost * copies as f32) / cuts.len() as f32
            + left_out * (GOING_ON + (1.0 - GOING_ON) * share)
    }
}

/// The `index`th of `size` places among `length`: evenly spread, but in step with no pattern.
fn spread(index: usize, size: usize, length: usize) -> usize {
    let (start, end) = (index * length / size, (index + 1) * length / size);
    start + crate::graph::multiplier(index as u64) as usize / 2 % (end - start)
}

/// The masks worth trying in one column: none, those that the cubes have, and all of those together.
fn candidates(sample: &[&Cube], column: Column, known: &Key) -> Vec<u64> {
    let usable = column.bits & !known[column.word];
    let mut masks: Vec<_> = sample
        .iter()
        .map(|cube| cube.mask[column.word] & usable)
        .filter(|&mask| mask != 0)
        .collect();
    if masks.is_empty() {
        return masks;
    }
    masks.sort_unstable_by_key(|&mask| (mask.count_ones(), mask));
    let common = masks.iter().fold(usable, |common, mask| common & mask);
    let all = masks.iter().fold(0, |all, mask| all | mask);
    // Few entries have short prefixes, yet leaving those out costs most: look closer at that end.
    let places = (0..MAX_CANDIDATES as u32).rev().map(|halvings| (masks.len() - 1) >> halvings);
    let mut candidates: Vec<_> =
        [0, common].into_iter().chain(places.map(|place| masks[place])).chain([all]).collect();
    candidates.dedup();
    candidates
}
