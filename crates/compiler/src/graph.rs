//! Builds the graph of steps.
//!
//! A hash step takes the entries that specify its bits and sorts them into buckets, each of which
//! is built in the same way. The other entries are built into the step that comes next, and every
//! bucket ends there too. So a walk needs no stack, and an entry is hardly ever copied.

use rustc_hash::FxHashMap;
use sanitizer_abi::key::{KEY_WORDS, Key};
use sanitizer_abi::tables::{FILTER_INDEX_BITS, HASH_WORDS, HashStep, PAGE_BYTES};

use crate::cube::subsets;
use crate::entry::Entry;
use crate::mask::Chooser;
use crate::region::Family;

/// So few entries are tested one after another.
const MAX_CHAIN: usize = 4;
/// An entry that leaves this many hashed bits open is still copied into each bucket that it fits.
const MAX_OPEN_BITS: u32 = 4;
/// The same for so few entries that their tables stay in the nearest cache, copies and all.
const MAX_OPEN_BITS_OF_FEW: u32 = 8;
const FEW_ENTRIES: usize = 64;
/// Copies in all. Short of this, there may be about one for each entry.
const MAX_COPIES: usize = 100_000;
/// Slots of one hash step: half a page.
const MAX_SLOTS: usize = PAGE_BYTES / 2 / size_of::<u32>();
/// Hash steps inside and behind one another. This bounds the builder's recursion.
const MAX_DEPTH: usize = 200;
/// How often, on average, an entry may be sorted before what is left is merely chained.
const MAX_SORTS_PER_ENTRY: usize = 24;
/// The entries at the head of a chain that later ones are checked against for being hidden.
const MAX_HIDERS: usize = 16;

/// An index into [`Graph::nodes`].
pub type NodeId = u32;

/// The node that ends every walk.
pub const END: NodeId = 0;

/// One step.
pub struct Node {
    pub kind: Kind,
    pub rank: u32,
    pub next: NodeId,
    pub skip: NodeId,
    /// The most steps from here to the end.
    worst_steps: u32,
}

pub enum Kind {
    End,
    /// Tests the entry with this index.
    Test(u32),
    /// Each slot has a node and its filter bits; an empty one has no bits.
    Hash(Box<(HashStep, Vec<(NodeId, u32)>)>),
}

pub struct Graph {
    /// A node comes after all that it leads to.
    pub nodes: Vec<Node>,
    /// The first step of each family.
    pub roots: [NodeId; Family::ALL.len()],
}

impl Graph {
    /// A graph in which a walk finds the best match.
    pub fn new(entries: &[Entry]) -> Self {
        Self::build(entries, MAX_HIDERS)
    }

    /// One in which it can go on to find every other.
    pub fn exhaustive(entries: &[Entry]) -> Self {
        Self::build(entries, 0)
    }

    fn build(entries: &[Entry], max_hiders: usize) -> Self {
        let mut nodes =
            vec![Node { kind: Kind::End, rank: 0, next: END, skip: END, worst_steps: 0 }];
        let roots = Family::ALL.map(|family| {
            let members: Vec<_> = (0..entries.len() as u32)
                .filter(|&index| entries[index as usize].family == family)
                .collect();
            let mut builder = Builder {
                entries,
                max_hiders,
                nodes: &mut nodes,
                chooser: Chooser::new(family, members.len()),
                spare_copies: members.len().min(MAX_COPIES) + 2048,
                max_open_bits: if members.len() <= FEW_ENTRIES {
                    MAX_OPEN_BITS_OF_FEW
                } else {
                    MAX_OPEN_BITS
                },
                tests: FxHashMap::default(),
                spare_sorts: (members.len() + 4096) * MAX_SORTS_PER_ENTRY,
            };
            builder.build(&members, &Key::default(), END, 0)
        });
        Self { nodes, roots }
    }

    pub fn worst_steps(&self) -> u32 {
        self.roots.iter().map(|&root| self.nodes[root as usize].worst_steps).max().unwrap_or(0)
    }

    /// The entries that a packet with this key would be tested against, if none matched.
    pub fn candidates(&self, family: Family, key: Key) -> impl Iterator<Item = u32> {
        let after = move |&id: &NodeId| {
            let node = &self.nodes[id as usize];
            match &node.kind {
                Kind::End => None,
                Kind::Test(_) => Some(node.next),
                Kind::Hash(hash) => {
                    let (slot, bit) = hash.0.slot(&key);
                    let (bucket, filter) = hash.1[slot];
                    Some(if filter & bit == 0 { node.next } else { bucket })
                }
            }
        };
        std::iter::successors(Some(self.roots[family as usize]), after).filter_map(|id| match self
            .nodes[id as usize]
            .kind
        {
            Kind::Test(entry) => Some(entry),
            _ => None,
        })
    }
}

/// The hashed bits of a key, by the step's words.
type Bits = [u64; HASH_WORDS];

struct Builder<'a> {
    entries: &'a [Entry],
    nodes: &'a mut Vec<Node>,
    chooser: Chooser,
    /// The test of each entry that leads on to each node. Copies of an entry share these.
    tests: FxHashMap<(u32, NodeId), NodeId>,
    max_hiders: usize,
    max_open_bits: u32,
    spare_copies: usize,
    spare_sorts: usize,
}

/// Entries divided by a hash step.
struct Division {
    step: HashStep,
    /// Sorted, so that each bucket is a run with its entries in the order of their ranks.
    hashed: Vec<(Bits, u32)>,
    left_out: Vec<u32>,
}

impl Builder<'_> {
    /// Builds steps that find the best match among `members` and then go on to `next`. The packets
    /// that can match agree on the `known` bits.
    fn build(&mut self, members: &[u32], known: &Key, next: NodeId, depth: usize) -> NodeId {
        let worth_hashing =
            members.len() > MAX_CHAIN && depth < MAX_DEPTH && members.len() <= self.spare_sorts;
        let Some(division) = worth_hashing.then(|| self.divide(members, known)).flatten() else {
            return self.chain(members, next);
        };
        let Division { mut step, hashed, left_out } = division;
        let next = self.build(&left_out, known, next, depth + 1);

        let mut known = *known;
        for (word, mask) in step.words().into_iter().zip(step.masks) {
            known[word] |= mask;
        }
        let mut buckets: Vec<_> = hashed.chunk_by(|left, right| left.0 == right.0).collect();
        let mut slots = vec![(next, 0); size_table(&mut step, &buckets)];
        // Buckets that share a slot are searched in turn. The one built last has the best rank.
        buckets.sort_unstable_by_key(|bucket| std::cmp::Reverse(bucket[0].1));
        for bucket in &buckets {
            let (slot, bit) = slot_of(&step, bucket[0].0);
            let members: Vec<_> = bucket.iter().map(|&(_, member)| member).collect();
            let (behind, filter) = slots[slot];
            slots[slot] = (self.build(&members, &known, behind, depth + 1), filter | bit);
        }
        let rank = buckets.last().map_or(0, |best| self.entries[best[0].1 as usize].rank);
        self.add(Kind::Hash(Box::new((step, slots))), rank, next)
    }

    fn divide(&mut self, members: &[u32], known: &Key) -> Option<Division> {
        self.spare_sorts -= members.len();
        let cubes: Vec<_> =
            members.iter().map(|&member| &self.entries[member as usize].cube).collect();
        for max_open_bits in [self.max_open_bits, 0] {
            let mask = self.chooser.choose(&cubes, known, max_open_bits)?;
            let division = self.divide_by(members, &mask, max_open_bits);
            let copies = division.hashed.len() + division.left_out.len() - members.len();
            if let Some(spare) = self.spare_copies.checked_sub(copies) {
                self.spare_copies = spare;
                return Some(division);
            }
        }
        None
    }

    fn divide_by(&self, members: &[u32], mask: &Key, max_open_bits: u32) -> Division {
        let mut step = HashStep::default();
        for (index, word) in (0..KEY_WORDS).filter(|&word| mask[word] != 0).enumerate() {
            (step.offsets[index], step.masks[index]) =
                ((word * size_of::<u64>()) as u8, mask[word]);
        }
        let of_step =
            |key: &Key| -> Bits { std::array::from_fn(|i| key[step.words()[i]] & step.masks[i]) };

        let (mut hashed, mut left_out) = (Vec::with_capacity(members.len()), Vec::new());
        for &member in members {
            let cube = &self.entries[member as usize].cube;
            let (value, open) = (of_step(&cube.value), of_step(&cube.mask.map(|word| !word)));
            if open.iter().map(|bits| bits.count_ones()).sum::<u32>() > max_open_bits {
                left_out.push(member);
                continue;
            }
            for first in subsets(open[0]) {
                for second in subsets(open[1]) {
                    let copy =
                        |third| ([value[0] | first, value[1] | second, value[2] | third], member);
                    hashed.extend(subsets(open[2]).map(copy));
                }
            }
        }
        hashed.sort_unstable();
        Division { step, hashed, left_out }
    }

    /// Tests the members in turn, but for those that an earlier one hides.
    fn chain(&mut self, members: &[u32], next: NodeId) -> NodeId {
        let entry = |member: u32| &self.entries[member as usize];
        let mut visible: Vec<u32> = Vec::with_capacity(members.len());
        for &member in members {
            if !visible
                .iter()
                .take(self.max_hiders)
                .any(|&earlier| entry(earlier).covers(entry(member)))
            {
                visible.push(member);
            }
        }
        visible.into_iter().rfold(next, |next, member| {
            if let Some(&test) = self.tests.get(&(member, next)) {
                return test;
            }
            let test = self.add(Kind::Test(member), self.entries[member as usize].rank, next);
            *self.tests.entry((member, next)).or_insert(test)
        })
    }

    fn add(&mut self, kind: Kind, rank: u32, next: NodeId) -> NodeId {
        let node = |id: NodeId| &self.nodes[id as usize];
        let mut skip = next;
        while skip != END && node(skip).rank >= rank {
            skip = node(skip).skip;
        }
        let buckets = match &kind {
            Kind::Hash(hash) => hash.1.as_slice(),
            _ => &[],
        };
        let later = buckets
            .iter()
            .fold(node(next).worst_steps, |worst, slot| worst.max(node(slot.0).worst_steps));
        self.nodes.push(Node { kind, rank, next, skip, worst_steps: later + 1 });
        self.nodes.len() as NodeId - 1
    }
}

/// Sizes a step's table, and picks the multipliers under which the fewest buckets share a slot.
fn size_table(step: &mut HashStep, buckets: &[&[(Bits, u32)]]) -> usize {
    const MIN_SLOTS: usize = 16;
    const ATTEMPTS: u64 = 16;
    let slots = (2 * buckets.len()).next_power_of_two().clamp(MIN_SLOTS, MAX_SLOTS);
    step.shift = (64 - FILTER_INDEX_BITS - slots.ilog2()) as u8;

    let mut best = (0, *step);
    for attempt in 0..ATTEMPTS {
        step.multipliers =
            std::array::from_fn(|index| multiplier(attempt * HASH_WORDS as u64 + index as u64));
        let mut taken = vec![false; slots];
        let alone = |bucket: &&&[(Bits, u32)]| {
            !std::mem::replace(&mut taken[slot_of(step, bucket[0].0).0], true)
        };
        let used = buckets.iter().filter(alone).count();
        if used > best.0 {
            best = (used, *step);
        }
        if used == buckets.len() {
            break;
        }
    }
    *step = best.1;
    slots
}

fn slot_of(step: &HashStep, bits: Bits) -> (usize, u32) {
    let mut key = Key::default();
    for (word, bits) in step.words().into_iter().zip(bits) {
        key[word] |= bits;
    }
    step.slot(&key)
}

/// An odd number with well-mixed bits: the output function of SplitMix64.
pub const fn multiplier(seed: u64) -> u64 {
    let mut bits = (seed + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31 | 1
}
