//! Lays a set's lists out as the search trees of [`sanitizer_abi::sets`].

use std::sync::Arc;

use sanitizer_abi::Shared;
use sanitizer_abi::sets::{Forest, NODE_IS_LEAF, NODE_WORDS, SET_BLOCK_BYTES, SetHeader};
use sanitizer_policy::sets::{List, SetId};

const NODE_KEYS: usize = NODE_WORDS - 1;

/// The bytes of a set's table, in whole blocks.
pub fn set_table(id: SetId, lists: &[Arc<List>]) -> Vec<u8> {
    let mut bytes = vec![0; SET_BLOCK_BYTES];
    let v4 = plant(&mut bytes, lists.iter().map(|list| list.v4()).collect());
    let v6 = plant(&mut bytes, lists.iter().map(|list| list.v6()).collect());
    SetHeader { id: id.0, forests: [v4, v6], ..Default::default() }.write(&mut bytes);
    bytes
}

/// An address of one family.
trait Key: Copy + Ord {
    const HIGHEST: Self;
    const NODE_BYTES: usize = NODE_WORDS * size_of::<Self>();
    /// At most this many keys to a tree, on average.
    const KEYS_TO_A_TREE: usize;

    fn previous(self) -> Option<Self>;
    /// What its tree is chosen by.
    fn number(self) -> u64;
    fn write_node(keys: &[Self; NODE_WORDS], link: u32, node: &mut [u8]);
}

impl Key for u32 {
    const HIGHEST: Self = Self::MAX;
    /// Half a node, so that few trees need a second level.
    const KEYS_TO_A_TREE: usize = 8;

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
    /// Real lists crowd into a few networks, and leave most of these large roots empty.
    const KEYS_TO_A_TREE: usize = 64;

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
    let mut spans = lists.concat();
    // This sort merges the sorted runs.
    spans.sort();
    spans.dedup_by(|later, kept| {
        let touches = later[0].previous().is_none_or(|before| before <= kept[1]);
        if touches {
            kept[1] = kept[1].max(later[1]);
        }
        touches
    });
    let from_lowest = spans.first().is_some_and(|span| span[0].previous().is_none());
    let mut keys = Vec::with_capacity(2 * spans.len());
    for [first, last] in spans {
        keys.extend(first.previous());
        keys.push(last);
    }
    (keys, from_lowest)
}

/// Appends the trees of one family.
fn plant<K: Key>(bytes: &mut Vec<u8>, lists: Vec<&[[K; 2]]>) -> Forest {
    let (keys, from_lowest) = edges(lists);
    // A few strays far from the rest must not stretch the trees over empty space.
    let strays = keys.len() / 1024;
    let number_at = |index: usize| keys.get(index).map_or(0, |key| key.number());
    let (base, top) = (number_at(strays), number_at(keys.len().saturating_sub(strays + 1)));
    let trees = keys.len().div_ceil(K::KEYS_TO_A_TREE).next_power_of_two() as u64;
    let shift = (0..63).find(|shift| (top - base) >> shift < trees).unwrap_or(63);
    let last = ((top - base) >> shift) as u32;
    let forest = Forest { base, first: grow::<K>(bytes, last as usize + 1), last, shift };

    let mut start = 0;
    for tree in 0..=last {
        let count =
            keys[start..].iter().take_while(|key| forest.tree_of(key.number()) == tree).count();
        let below = start + usize::from(from_lowest);
        put_tree(bytes, forest.first + tree, &keys[start..start + count], below);
        start += count;
    }
    bytes.resize(bytes.len().next_multiple_of(SET_BLOCK_BYTES), 0);
    forest
}

/// Makes room for nodes, and returns the number of the first.
fn grow<K: Key>(bytes: &mut Vec<u8>, nodes: usize) -> u32 {
    let start = bytes.len();
    bytes.resize(start + nodes * K::NODE_BYTES, 0);
    (start / K::NODE_BYTES) as u32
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
        let first = grow::<K>(bytes, children);
        for (child, parting) in own.iter_mut().enumerate().take(children) {
            let (start, end) = (child * stride, keys.len().min((child + 1) * stride - 1));
            put_tree(bytes, first + child as u32, &keys[start..end], below + start);
            *parting = keys.get(end).copied().unwrap_or(K::HIGHEST);
        }
        first
    };
    K::write_node(&own, link, &mut bytes[node as usize * K::NODE_BYTES..]);
}
