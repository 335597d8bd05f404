//! Joins the pieces of a TLS hello, which come in any order and over several packets.

use std::collections::BTreeMap;

use crate::support::reader::Reader;

/// The furthest that a piece may reach.
const LENGTH_LIMIT: u64 = 65_535;

/// The most that the pieces behind a hole may take, with what each costs to keep.
const WAITING_LIMIT: usize = 128 << 10;
const PIECE_BYTES: usize = 48;

#[derive(Default)]
pub(super) struct Crypto {
    /// From the start, without a hole.
    joined: Vec<u8>,
    /// By offset.
    waiting: BTreeMap<usize, Vec<u8>>,
    waiting_bytes: usize,
}

impl Crypto {
    /// Returns whether the piece is within the limits.
    pub fn add(&mut self, offset: u64, piece: &[u8]) -> bool {
        if offset.saturating_add(piece.len() as u64) > LENGTH_LIMIT {
            return false;
        }
        let offset = offset as usize;
        if offset > self.joined.len() {
            return self.keep(offset, piece);
        }
        self.join(offset, piece);
        while let Some(next) =
            self.waiting.first_entry().filter(|it| *it.key() <= self.joined.len())
        {
            let (offset, piece) = next.remove_entry();
            self.waiting_bytes -= PIECE_BYTES + piece.len();
            self.join(offset, &piece);
        }
        true
    }

    fn join(&mut self, offset: usize, piece: &[u8]) {
        self.joined.extend_from_slice(piece.get(self.joined.len() - offset..).unwrap_or_default());
    }

    fn keep(&mut self, offset: usize, piece: &[u8]) -> bool {
        if self.waiting_bytes + PIECE_BYTES + piece.len() > WAITING_LIMIT {
            return false;
        }
        let kept = self.waiting.entry(offset).or_insert_with(|| {
            self.waiting_bytes += PIECE_BYTES;
            Vec::new()
        });
        let more = piece.get(kept.len()..).unwrap_or_default();
        kept.extend_from_slice(more);
        self.waiting_bytes += more.len();
        true
    }

    /// The type and the body of the first message, once that is whole.
    pub fn message(&self) -> Option<(u8, &[u8])> {
        let mut reader = Reader(&self.joined);
        Some((reader.u8()?, reader.vector(3)?.0))
    }

    pub fn memory(&self) -> usize {
        self.joined.capacity() + self.waiting_bytes
    }
}
