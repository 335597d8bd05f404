//! A file that arrives in order, and its start, which signatures search.

use crate::{Buffer, Counters, File, FileState, Needs, Transfer};

/// A larger file is not hashed.
const HASHING_LIMIT: u64 = 64 << 20;

/// Unless the flow is inline, a file is shown when it ends, and each time it has grown by this.
const STEP: usize = 32 << 10;

/// How a parser is to treat the files that begin now.
#[derive(Clone, Copy, Default)]
pub struct Handling {
    pub needs: Needs,
    pub is_inline: bool,
}

pub struct NamedFile {
    pub name: Vec<u8>,
    start: Vec<u8>,
    file: File,
    is_hashed: bool,
    is_inline: bool,
}

impl NamedFile {
    pub fn new(name: Vec<u8>, Handling { needs, is_inline }: Handling) -> Self {
        let is_hashed = needs.whole_files;
        Self { name, start: Vec::new(), file: File::new(is_hashed), is_hashed, is_inline }
    }

    pub fn add(&mut self, data: &[u8], counters: &mut Counters) {
        let was_full = self.is_full();
        self.start.extend_from_slice(&data[..data.len().min(self.room())]);
        self.file.add(data);
        counters.body_limit_hits += u64::from(!was_full && self.is_full());
        if self.file.size > HASHING_LIMIT {
            self.is_hashed = false;
            self.file.skip(0, false);
        }
    }

    /// Counts bytes that it does not get. Within its start they read as zeros.
    pub fn skip(&mut self, length: u64) {
        let zeros = length.min(self.room() as u64) as usize;
        self.start.resize(self.start.len() + zeros, 0);
        self.file.skip(length, self.wants_bytes());
        self.is_hashed = false;
    }

    pub fn end(&mut self, is_whole: bool) {
        self.file.end(is_whole);
    }

    /// Keeps only so much of a file that has ended.
    pub fn shorten(&mut self, length: usize) {
        self.start.truncate(length);
        self.start.shrink_to_fit();
    }

    /// Whether further bytes would be searched or hashed.
    pub fn wants_bytes(&self) -> bool {
        self.is_hashed || !self.is_full()
    }

    pub fn has_ended(&self) -> bool {
        self.file.state != FileState::Open
    }

    /// It rises whenever [`Self::buffer`] has something new.
    pub fn revision(&self) -> u32 {
        1 + self.shown() as u32 + u32::from(self.has_ended())
    }

    pub fn buffer(&self, buffer: Buffer) -> Option<&[u8]> {
        match buffer {
            Buffer::FILE_NAME => Some(&self.name),
            Buffer::FILE_DATA => {
                let shown = &self.start[..self.shown().min(self.start.len())];
                (!shown.is_empty() || self.has_ended()).then_some(shown)
            }
            hash => self.file.digest(hash),
        }
    }

    pub fn transfer(&self) -> Transfer<'_> {
        Transfer { name: &self.name, file: &self.file, range: None }
    }

    pub fn memory(&self) -> usize {
        self.name.capacity() + self.start.capacity() + self.file.memory()
    }

    fn is_full(&self) -> bool {
        self.file.size > File::INSPECTED_BYTES as u64
    }

    fn room(&self) -> usize {
        (File::INSPECTED_BYTES as u64).saturating_sub(self.file.size) as usize
    }

    fn shown(&self) -> usize {
        let length = File::INSPECTED_BYTES - self.room();
        let shows_all = self.is_inline || self.has_ended() || self.room() == 0;
        if shows_all { length } else { length - length % STEP }
    }
}
