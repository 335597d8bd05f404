//! Sets of keys that agree on some bits.

use sanitizer_abi::key::{Field, KEY_WORDS, Key};

use crate::values::Pattern;

/// The keys whose bits under `mask` equal `value`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cube {
    pub value: Key,
    pub mask: Key,
}

impl Cube {
    pub fn put(&mut self, field: Field, pattern: Pattern) {
        field.put(&mut self.value, pattern.value);
        field.put(&mut self.mask, pattern.mask);
    }

    pub fn covers(&self, other: &Self) -> bool {
        (0..KEY_WORDS).all(|word| {
            let mask = self.mask[word];
            mask & !other.mask[word] == 0 && other.value[word] & mask == self.value[word]
        })
    }
}

/// Every number that has no bits outside `mask`.
pub fn subsets(mask: u64) -> impl Iterator<Item = u64> {
    std::iter::successors(Some(mask), move |&bits| (bits != 0).then(|| (bits - 1) & mask))
}
