//! Lays a set's lists out as the search trees of [`sanitizer_abi::sets`].

use std::borrow::Cow;
use std::sync::Arc;

use sanitizer_abi::ReprC;
use sanitizer_abi::sets::{Division, NODE_IS_LEAF, NODE_WORDS, SET_BLOCK_BYTES, SetHeader};
use sanitizer_policy::sets::{List, SetId};

const NODE_KEYS: usize = NODE_WORDS - 1;
const MAX_SHARES: usize = u16::MAX as usize + 1;
/// The numbers of districts that are tried.
const DISTRICT_COUNTS: [usize; 4] = [1 << 4, 1 << 8, 1 << 12, MAX_SHARES];

/// The bytes of a set's table, in whole blocks.
pub fn set_table(id: SetId, lists: &[Arc<List>]) -> Vec<u8> {
    let mut bytes = vec![0; SET_BLOCK_BYTES];
    let v4 = plant(&mut bytes, lists.iter().map(|list| list.v4()).collect());
    let v6 = plant(&mut bytes, lists.iter().map(|list| list.v6()).collect());
    SetHeader { id: id.0, districts: [v4, v6], ..Default::default() }.write(&mut bytes);
    bytes
}

/// An address of one family.
trait Key: Copy + Ord {
    const HIGHEST: Self;
    const NODE_BYTES: usize = NODE_WORDS * size_of::<Self>();
    /// On average, a tree has from this many keys to twice as many.
    const KEYS_TO_A_TREE: usize;

    fn previous(self) -> Option<Self>;
    /// What its tree is chosen by.
    fn number(self) -> u64;
    fn write_node(keys: &[Self; NODE_WORDS], link: u32, node: &mut [u8]);
}

impl Key for u32 {
    const HIGHEST: Self = Self::MAX;
    /// A third of a node, so that few trees need a second level.
    const KEYS_TO_A_TREE: usize = 5;

    fn previous(self) -> Option<Self> {
        self.checked_sub(1)
    }

    fn number(self) -> u64 {
        self.into()
    }

    fn write_node(keys: &[Self; NODE_WORDS], link: u32, node: &mut [u8]) {
        keys.write(node);
        link.write(&mut node[NODE_KEYS * Self::SIZE..]);
    }
}

impl Key for u128 {
    const HIGHEST: Self = Self::MAX;
    /// Two levels: these nodes are too large to leave most of them half empty.
    const KEYS_TO_A_TREE: usize = 48;

    fn previous(self) -> Option<Self> {
        self.checked_sub(1)
    }

    fn number(self) -> u64 {
        (self >> 64) as u64
    }

    fn write_node(keys: &[Self; NODE_WORDS], link: u32, node: &mut [u8]) {
        [keys.map(Self::number), keys.map(|key| key as u64)].write(node);
        u64::from(link).write(&mut node[NODE_KEYS * u64::SIZE..]);
    }
}

/// The addresses behind which membership changes, and whether the lowest address is a member.
fn edges<K: Key>(lists: Vec<&[[K; 2]]>) -> (Vec<K>, bool) {
    let mut spans = Cow::from(lists.first().copied().unwrap_or_default());
    if lists.len() > 1 {
        spans = lists.concat().into();
        // This sort merges the sorted runs.
        spans.to_mut().sort();
    }
    let mut keys: Vec<K> = Vec::with_capacity(2 * spans.len());
    for &[first, last] in &*spans {
        match keys.last_mut() {
            Some(end) if first.previous() <= Some(*end) => *end = last.max(*end),
            _ => {
                keys.extend(first.previous());
                keys.push(last);
            }
        }
    }
    (keys, spans.first().is_some_and(|span| span[0].previous().is_none()))
}

/// Divides the numbers from the first key to the last into so many shares at most.
fn divide<K: Key>(keys: &[K], shares: usize) -> Division {
    // A few strays far from the rest must not stretch the shares over empty space.
    let strays = keys.len() / 1024;
    let number_at = |index: usize| keys.get(index).map_or(0, |key| key.number());
    let (base, top) = (number_at(strays), number_at(keys.len().saturating_sub(strays + 1)));
    let shares = shares.clamp(1, MAX_SHARES) as u64;
    let shift = (0..63).find(|shift| (top - base) >> shift < shares).unwrap_or(63);
    Division { base, first: 0, last: ((top - base) >> shift).min(shares - 1) as u16, shift }
}

fn into_trees<K: Key>(district: &[K]) -> Division {
    divide(district, district.len().div_ceil(K::KEYS_TO_A_TREE))
}

/// The keys of each share in turn.
fn shares<K: Key>(division: Division, mut keys: &[K]) -> impl Iterator<Item = &[K]> {
    (0..=division.last.into()).map(move |share| {
        let count = keys.iter().take_while(|key| division.share_of(key.number()) == share).count();
        let own;
        (own, keys) = keys.split_at(count);
        own
    })
}

/// Small districts fit a crowded list better, but fewer of them stay in the CPU's cache.
fn into_districts<K: Key>(keys: &[K]) -> Division {
    let counts = DISTRICT_COUNTS.into_iter().filter(|count| count * NODE_WORDS <= keys.len());
    let (mut best, mut least) = (divide(keys, 1), f64::INFINITY);
    for count in counts {
        // Costs are in nodes fetched after the root. The most districts cost about half of one.
        let own_cost = 0.5 * count as f64 / MAX_SHARES as f64;
        if own_cost >= least {
            break;
        }
        let division = divide(keys, count);
        let trees = shares(division, keys).flat_map(|keys| shares(into_trees(keys), keys));
        let fetches = trees.map(|keys| keys.len() * keys.len().max(1).ilog(NODE_WORDS) as usize);
        let cost = own_cost + fetches.sum::<usize>() as f64 / keys.len() as f64;
        if cost < least {
            (best, least) = (division, cost);
        }
    }
    best
}

/// Appends the districts and trees of one family.
fn plant<K: Key>(bytes: &mut Vec<u8>, lists: Vec<&[[K; 2]]>) -> Division {
    let (keys, from_lowest) = edges(lists);
    let mut districts = into_districts(&keys);
    districts.first = grow(bytes, usize::from(districts.last) + 1, Division::SIZE);
    end_block(bytes);
    // Districts without a key share two trees: one outside the list, and one inside.
    let bare = grow(bytes, 2, K::NODE_BYTES);
    (0..2).for_each(|below| put_tree::<K>(bytes, bare + below as u32, &[], below));

    let mut below = usize::from(from_lowest);
    for (district, keys) in (districts.first as usize..).zip(shares(districts, &keys)) {
        let mut trees = Division { first: bare + below as u32 % 2, ..into_trees(keys) };
        if !keys.is_empty() {
            trees.first = grow(bytes, usize::from(trees.last) + 1, K::NODE_BYTES);
            for (root, keys) in (trees.first..).zip(shares(trees, keys)) {
                put_tree(bytes, root, keys, below);
                below += keys.len();
            }
        }
        trees.write(&mut bytes[district * Division::SIZE..]);
    }
    end_block(bytes);
    districts
}

/// Makes room for things of one size, and returns the number of the first.
fn grow(bytes: &mut Vec<u8>, count: usize, size: usize) -> u32 {
    let start = bytes.len();
    bytes.resize(start + count * size, 0);
    (start / size) as u32
}

fn end_block(bytes: &mut Vec<u8>) {
    bytes.resize(bytes.len().next_multiple_of(SET_BLOCK_BYTES), 0);
}

/// Writes a tree with its root at `node`. `below` keys come before its own.
fn put_tree<K: Key>(bytes: &mut Vec<u8>, node: u32, keys: &[K], below: usize) {
    let mut own = [K::HIGHEST; NODE_WORDS];
    let link = if keys.len() <= NODE_KEYS {
        own[..keys.len()].copy_from_slice(keys);
        NODE_IS_LEAF | (below % 2) as u32
    } else {
        // Each child is a full tree, and the key behind it stays here to part it from the next.
        let stride = NODE_WORDS.pow(keys.len().ilog(NODE_WORDS));
        let children = keys.len() / stride + 1;
        let first = grow(bytes, children, K::NODE_BYTES);
        for (child, parting) in own.iter_mut().enumerate().take(children) {
            let (start, end) = (child * stride, keys.len().min((child + 1) * stride - 1));
            put_tree(bytes, first + child as u32, &keys[start..end], below + start);
            *parting = keys.get(end).copied().unwrap_or(K::HIGHEST);
        }
        first
    };
    K::write_node(&own, link, &mut bytes[node as usize * K::NODE_BYTES..]);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of the keys whose tree is more than one node.
    fn deep_share(keys: &[u32]) -> f64 {
        let districts = shares(into_districts(keys), keys);
        let trees = districts.flat_map(|keys| shares(into_trees(keys), keys)).map(<[_]>::len);
        trees.filter(|&count| count > NODE_KEYS).sum::<usize>() as f64 / keys.len() as f64
    }

    #[test]
    fn most_trees_are_one_node_whether_a_list_is_spread_or_crowded() {
        let hash = |index: u32| xxhash_rust::xxh3::xxh3_64(&index.to_le_bytes()) as u32;
        for host_bits in [31, 12] {
            let draw = |index| hash(index % 400) << host_bits | hash(index) >> (32 - host_bits);
            let mut keys: Vec<_> = (0..200_000).map(draw).collect();
            keys.sort_unstable();
            keys.dedup();
            let share = deep_share(&keys);
            assert!(share < 0.2, "{host_bits} host bits: {share}");
        }
    }
}
