//! Puts a file together from reads or writes, which name their offsets and may overtake each other.

use crate::Counters;
use crate::support::named_file::NamedFile;

/// The most pieces that wait for earlier ones, and the most of their bytes that are kept for the hashes.
const EARLY_LIMIT: usize = 64;
const EARLY_BYTES: usize = 32 << 20;

pub struct Content {
    /// The part without holes.
    pub file: NamedFile,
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
    pub fn new(file: NamedFile) -> Self {
        Self { file, early: Vec::new() }
    }

    /// Takes `length` bytes at an offset, of which it is shown all or none.
    pub fn put(&mut self, offset: u64, length: u64, bytes: &[u8], counters: &mut Counters) {
        if offset <= self.file.size() {
            return self.append(offset, length, bytes, counters);
        }
        let queued: usize = self.early.iter().map(|piece| piece.bytes.len()).sum();
        if self.file.wants_from(u64::MAX) && queued + bytes.len() > EARLY_BYTES {
            counters.app_limit_hits += 1;
            self.file.stop_hashing();
        }
        let bytes = &bytes[..self.file.wanted_from(offset).min(bytes.len() as u64) as usize];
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
        let known = (self.file.size() - offset).min(length) as usize;
        self.file.add(bytes.get(known..).unwrap_or_default(), counters);
        if let missing @ 1.. = (offset + length).saturating_sub(self.file.size()) {
            self.file.skip(missing);
        }
    }

    /// Ends a read or a write. Returns whether too many pieces wait, so that the farthest is dropped.
    pub fn settle(&mut self, counters: &mut Counters) -> bool {
        while let Some(next) = self.early.iter().position(|piece| piece.offset <= self.file.size())
        {
            let Piece { offset, length, bytes } = self.early.remove(next);
            self.append(offset, length, &bytes, counters);
        }
        self.file.show();
        let is_crowded = self.early.len() > EARLY_LIMIT;
        if is_crowded {
            self.early.sort_by_key(|piece| piece.offset);
            self.early.pop();
            self.file.lose_rest();
            counters.app_limit_hits += 1;
        }
        is_crowded
    }

    pub fn end(&mut self, is_closed: bool) {
        if !std::mem::take(&mut self.early).is_empty() {
            self.file.lose_rest();
        }
        self.file.end(is_closed);
    }

    pub fn memory(&self) -> usize {
        self.file.memory()
            + self.early.capacity() * size_of::<Piece>()
            + self.early.iter().map(|piece| piece.bytes.len()).sum::<usize>()
    }
}
