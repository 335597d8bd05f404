//! The flow bits and counters that a signature depends on.

use crate::{Direction, Signature, StateTest};

/// Stands for a name. Names come from the rules, not from the traffic, so 64 bits keep them apart.
pub fn name_key(name: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(name.as_bytes())
}

/// In a flow's [`mask`]: the start of a message is being looked for.
pub const SEEKING: u64 = 1 << 63;

/// In a flow's [`mask`]: no packet has gone this way yet, and a signature waits for the first.
pub fn awaiting_first(direction: Direction) -> u64 {
    mask([direction.index() as u64])
}

/// A bit for each key. Two sets whose masks share no bit share no key.
pub fn mask(keys: impl IntoIterator<Item = u64>) -> u64 {
    keys.into_iter().fold(0, |mask, key| mask | 1 << (key % 63))
}

impl Signature {
    /// The keys of the variables that it requires. Unless there are none, one at least must be set.
    pub fn required_variables(&self) -> impl Iterator<Item = u64> {
        let names = self.state_tests.iter().flat_map(|test| match test {
            StateTest::FlowBits { any_of, set: true } => any_of.as_slice(),
            StateTest::FlowIntIsSet { name, set: true } | StateTest::FlowInt { name, .. } => {
                std::slice::from_ref(name)
            }
            _ => &[],
        });
        names.map(|name| name_key(name))
    }
}
