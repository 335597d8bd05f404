//! A file that arrives in order, and its start, which signatures search.

use crate::{AppProtocol, Buffer, Counters, File, FileState, Needs, Transfer};

/// A larger file is not hashed.
const HASHING_LIMIT: u64 = 64 << 20;

/// How much of a file signatures search. It is the depth to which Suricata reassembles a stream.
const SEARCHED_BYTES: usize = 1 << 20;

/// Unless the flow is inline, a file is shown when it ends, and each time it has grown by this.
const STEP: usize = 32 << 10;

/// How a parser is to treat the files that begin now.
#[derive(Clone, Copy, Default)]
pub struct Handling {
    pub is_inline: bool,
    is_searched: bool,
    is_hashed: bool,
    /// Its size is wanted, however large.
    pub is_measured: bool,
    /// Its first bytes are kept even if nothing searches them, so that a small one has a size.
    keeps_start: bool,
}

impl Handling {
    /// For a protocol in which only a file's bytes tell its size.
    pub fn of_unframed(is_inline: bool) -> Self {
        Self { is_inline, keeps_start: true, ..Self::default() }
    }

    pub fn of_framed(is_inline: bool) -> Self {
        Self { is_inline, ..Self::default() }
    }

    pub fn provide(&mut self, needs: Needs, protocol: AppProtocol) {
        self.is_searched = needs.file_data.contains(protocol);
        (self.is_hashed, self.is_measured) = (needs.whole_files, needs.file_sizes);
    }
}

pub struct NamedFile {
    /// Its sender may give it several. Records have the last.
    pub names: Vec<Vec<u8>>,
    start: Vec<u8>,
    /// The most bytes of that, and how many signatures can see.
    depth: usize,
    shown: usize,
    revision: u32,
    file: File,
    is_hashed: bool,
    is_inline: bool,
}

impl NamedFile {
    pub fn new(names: Vec<Vec<u8>>, handling: Handling) -> Self {
        let Handling { is_inline, is_searched, is_hashed, keeps_start, .. } = handling;
        let least = if keeps_start { File::INSPECTED_BYTES } else { 0 };
        let depth = if is_searched { SEARCHED_BYTES } else { least };
        let file = File::new(is_hashed);
        Self { names, start: Vec::new(), depth, shown: 0, revision: 1, file, is_hashed, is_inline }
    }

    pub fn add(&mut self, data: &[u8], counters: &mut Counters) {
        let was_full = self.is_full();
        self.start.extend_from_slice(&data[..data.len().min(self.room())]);
        self.file.add(data);
        counters.body_limit_hits += u64::from(!was_full && self.is_full());
        if self.file.size > HASHING_LIMIT {
            self.stop_hashing();
        }
        self.show_if_due();
    }

    /// Counts bytes that it does not get. Within its start they read as zeros.
    pub fn skip(&mut self, length: u64) {
        let zeros = length.min(self.room() as u64) as usize;
        self.start.resize(self.start.len() + zeros, 0);
        self.file.skip(length, self.wants_from(self.file.size));
        self.is_hashed = false;
        self.show_if_due();
    }

    pub fn stop_hashing(&mut self) {
        self.is_hashed = false;
        self.file.skip(0, false);
    }

    /// Learns that bytes behind those that it has will not be added.
    pub fn lose_rest(&mut self) {
        self.file.has_gaps = true;
    }

    pub fn end(&mut self, is_whole: bool) {
        self.revision += u32::from(!self.has_ended());
        self.file.end(is_whole);
        self.show();
    }

    /// Lets signatures see all that it has.
    pub fn show(&mut self) {
        self.show_up_to(self.start.len());
    }

    fn show_if_due(&mut self) {
        let (length, shows_all) = (self.start.len(), self.is_inline || self.room() == 0);
        self.show_up_to(if shows_all { length } else { length - length % STEP });
    }

    fn show_up_to(&mut self, length: usize) {
        if length > self.shown {
            (self.shown, self.revision) = (length, self.revision + 1);
        }
    }

    /// Keeps only so much of its start, which signatures have seen, and adds no more to that.
    pub fn shorten(&mut self, length: usize) {
        self.start.truncate(length);
        self.start.shrink_to_fit();
        (self.depth, self.shown) = (0, self.start.len());
    }

    /// Whether bytes at an offset would be searched or hashed.
    pub fn wants_from(&self, offset: u64) -> bool {
        self.is_hashed || offset < self.depth as u64
    }

    /// How many bytes from an offset on would be.
    pub fn wanted_from(&self, offset: u64) -> u64 {
        if self.is_hashed { u64::MAX } else { (self.depth as u64).saturating_sub(offset) }
    }

    /// Whether further bytes are of use, if only to tell that a file of just its depth has ended.
    pub fn wants_bytes(&self) -> bool {
        self.is_hashed || !self.is_full()
    }

    /// Whether its start may get longer.
    pub fn is_growing(&self) -> bool {
        self.room() > 0 && !self.has_ended()
    }

    pub fn has_ended(&self) -> bool {
        self.file.state != FileState::Open
    }

    pub fn size(&self) -> u64 {
        self.file.size
    }

    pub fn kept_bytes(&self) -> usize {
        self.start.capacity()
    }

    /// It rises whenever [`Self::buffer`] has something new.
    pub fn revision(&self) -> u32 {
        self.revision + self.names.len() as u32
    }

    pub fn name(&self) -> &[u8] {
        self.names.last().map_or(&[], Vec::as_slice)
    }

    pub fn buffer(&self, buffer: Buffer, position: usize) -> Option<&[u8]> {
        match buffer {
            Buffer::FILE_NAME if !self.names.is_empty() => Some(self.names.get(position)?),
            _ if position > 0 => None,
            Buffer::FILE_NAME => Some(&[]),
            Buffer::FILE_DATA => {
                (self.shown > 0 || self.has_ended()).then_some(&self.start[..self.shown])
            }
            hash => self.file.digest(hash),
        }
    }

    pub fn transfer(&self) -> Transfer<'_> {
        Transfer { name: self.name(), file: &self.file, range: None }
    }

    pub fn memory(&self) -> usize {
        let names = self.names.iter().map(|name| size_of_val(name) + name.capacity());
        names.sum::<usize>() + self.start.capacity() + self.file.memory()
    }

    fn is_full(&self) -> bool {
        self.depth == 0 || self.file.size > self.depth as u64
    }

    fn room(&self) -> usize {
        (self.depth as u64).saturating_sub(self.file.size) as usize
    }
}
