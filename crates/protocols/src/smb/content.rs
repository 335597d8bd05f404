//! Puts a file together from reads or writes, which name their offsets and may overtake each other.

use crate::{Counters, File};

/// The most bytes of a file that are hashed.
const HASH_LIMIT: u64 = 64 << 20;
/// The most pieces that wait for earlier ones, and the most of their bytes that are kept for the hashes.
const EARLY_LIMIT: usize = 64;
const EARLY_BYTES: usize = 4 << 20;
const INSPECTED: u64 = File::INSPECTED_BYTES as u64;

pub struct Content {
    /// Its size is that of the part without holes.
    pub file: File,
    /// Its start, for the signatures.
    pub bytes: Vec<u8>,
    is_hashed: bool,
    /// In the order in which they came.
    early: Vec<Piece>,
}

struct Piece {
    offset: u64,
    length: u64,
    /// Its first bytes, as far as they have come and are wanted.
    bytes: Vec<u8>,
}

impl Content {
    pub fn new(is_hashed: bool) -> Self {
        Self { file: File::new(is_hashed), bytes: Vec::new(), is_hashed, early: Vec::new() }
    }

    pub fn wants(&self, offset: u64) -> bool {
        self.is_hashed || offset < INSPECTED
    }

    /// Takes `length` bytes at an offset, of which it is shown all or none.
    pub fn put(&mut self, offset: u64, length: u64, bytes: &[u8], counters: &mut Counters) {
        if offset <= self.file.size {
            return self.append(offset, length, bytes, counters);
        }
        let queued: usize = self.early.iter().map(|piece| piece.bytes.len()).sum();
        if self.is_hashed && queued + bytes.len() > EARLY_BYTES {
            counters.app_limit_hits += 1;
            self.stop_hashing();
        }
        let wanted = if self.is_hashed { length } else { INSPECTED.saturating_sub(offset) };
        let bytes = &bytes[..bytes.len().min(wanted as usize)];
        match self.early.last_mut().filter(|last| last.offset + last.length == offset) {
            Some(last) => {
                if last.bytes.len() as u64 == last.length {
                    last.bytes.extend_from_slice(bytes);
                }
                last.length += length;
            }
            None => self.early.push(Piece { offset, length, bytes: bytes.to_vec() }),
        }
    }

    fn append(&mut self, offset: u64, length: u64, bytes: &[u8], counters: &mut Counters) {
        let before = self.file.size;
        let bytes = bytes.get((before - offset).min(length) as usize..).unwrap_or_default();
        let room = File::INSPECTED_BYTES - self.bytes.len();
        self.bytes.extend_from_slice(&bytes[..bytes.len().min(room)]);
        self.file.add(bytes);
        let missing = (offset + length).saturating_sub(self.file.size);
        if missing > 0 {
            self.file.skip(missing, self.wants(self.file.size));
            self.bytes.resize(self.file.size.min(INSPECTED) as usize, 0);
        }
        if missing > 0 || self.file.size > HASH_LIMIT {
            self.stop_hashing();
        }
        counters.body_limit_hits += u64::from(before <= INSPECTED && self.file.size > INSPECTED);
    }

    fn stop_hashing(&mut self) {
        self.is_hashed = false;
        self.file.skip(0, false);
    }

    /// Ends a read or a write. Returns whether too many pieces wait, so that the farthest is dropped.
    pub fn settle(&mut self, counters: &mut Counters) -> bool {
        while let Some(next) = self.early.iter().position(|piece| piece.offset <= self.file.size) {
            let Piece { offset, length, bytes } = self.early.remove(next);
            self.append(offset, length, &bytes, counters);
        }
        let is_crowded = self.early.len() > EARLY_LIMIT;
        if is_crowded {
            self.early.sort_by_key(|piece| piece.offset);
            self.early.pop();
            self.file.has_gaps = true;
            counters.app_limit_hits += 1;
        }
        is_crowded
    }

    pub fn end(&mut self, is_closed: bool) {
        self.file.has_gaps |= !std::mem::take(&mut self.early).is_empty();
        self.file.end(is_closed);
    }

    pub fn memory(&self) -> usize {
        self.file.memory()
            + self.bytes.capacity()
            + self.early.capacity() * size_of::<Piece>()
            + self.early.iter().map(|piece| piece.bytes.capacity()).sum::<usize>()
    }
}
