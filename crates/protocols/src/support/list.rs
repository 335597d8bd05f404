//! Short values, such as addresses or lines, of which a peer can send any number.

use serde::{Serialize, Serializer};

use crate::Text;

/// At most `COUNT` values, with at most `BYTES` together.
#[derive(Default)]
pub struct List<const COUNT: usize, const BYTES: usize> {
    bytes: Vec<u8>,
    ends: Vec<u32>,
}

impl<const COUNT: usize, const BYTES: usize> List<COUNT, BYTES> {
    /// Returns whether there was room.
    pub fn push(&mut self, value: &[u8]) -> bool {
        let has_room = !self.is_full() && self.bytes.len() + value.len() <= BYTES;
        if has_room {
            self.bytes.extend_from_slice(value);
            self.ends.push(self.bytes.len() as u32);
        }
        has_room
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.len() == COUNT
    }

    pub fn get(&self, position: usize) -> Option<&[u8]> {
        let end = *self.ends.get(position)?;
        let start = position.checked_sub(1).map_or(0, |before| self.ends[before]);
        Some(&self.bytes[start as usize..end as usize])
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        (0..self.len()).filter_map(|position| self.get(position))
    }

    /// For a member of EVE that is left out when it would be empty.
    pub fn if_any(&self) -> Option<&Self> {
        (!self.is_empty()).then_some(self)
    }

    pub fn memory(&self) -> usize {
        self.bytes.capacity() + self.ends.capacity() * size_of::<u32>()
    }
}

impl<const COUNT: usize, const BYTES: usize> Serialize for List<COUNT, BYTES> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter().map(Text))
    }
}
