//! Bytes that wait for those before them: TCP segments out of order, and IP fragments.
//!
//! Pieces are kept whole, and come out in the order of their starts. Whoever joins them skips the
//! bytes that it already has, which gives the overlap policy known as BSD: the piece that starts
//! first wins, and of two that start together, the one that arrived first.

use std::collections::BTreeMap;
use std::ops::RangeBounds;

/// What a piece costs in the tree and the allocator, besides its bytes.
const OVERHEAD: usize = 96;

#[derive(Default)]
pub struct Pieces {
    /// By start and end.
    pieces: BTreeMap<(u64, u64), Box<[u8]>>,
    memory: usize,
}

impl Pieces {
    /// The bytes that an earlier piece with the same start has for all of this one.
    pub fn duplicate(&self, start: u64, length: usize) -> Option<&[u8]> {
        let mut as_long = self.pieces.range((start, start + length as u64)..=(start, u64::MAX));
        as_long.next().map(|(_, bytes)| &bytes[..length])
    }

    /// Takes a piece that has no [duplicate](Self::duplicate).
    pub fn insert(&mut self, start: u64, bytes: &[u8]) {
        self.memory += bytes.len() + OVERHEAD;
        self.pieces.insert((start, start + bytes.len() as u64), bytes.into());
    }

    pub fn first_start(&self) -> Option<u64> {
        self.pieces.first_key_value().map(|(&(start, _), _)| start)
    }

    /// Takes out the first piece, unless it starts after `reached`.
    pub fn pop(&mut self, reached: u64) -> Option<(u64, Box<[u8]>)> {
        let first = self.pieces.first_entry().filter(|first| first.key().0 <= reached)?;
        let ((start, _), bytes) = first.remove_entry();
        self.memory -= bytes.len() + OVERHEAD;
        if self.pieces.is_empty() {
            // An emptied tree keeps its root.
            self.pieces = BTreeMap::new();
        }
        Some((start, bytes))
    }

    /// The start and end of the pieces in a range of these.
    pub fn spans(
        &self,
        range: impl RangeBounds<(u64, u64)>,
    ) -> impl DoubleEndedIterator<Item = (u64, u64)> {
        self.pieces.range(range).map(|(&span, _)| span)
    }

    pub fn memory(&self) -> usize {
        /// The tree's first node, however few pieces it holds.
        const ROOT: usize = 384;
        if self.pieces.is_empty() { 0 } else { ROOT + self.memory }
    }
}
