//! What is known of a file that is transferred: its size, whether it is whole, and its hashes.

use std::ops::RangeInclusive;

use sha2::Digest;

use crate::Buffer;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FileState {
    #[default]
    Open,
    /// Its end was seen.
    Closed,
    /// It was broken off, or some of its bytes were lost.
    Truncated,
}

#[derive(Default)]
pub struct File {
    /// With the bytes that were lost.
    pub size: u64,
    pub state: FileState,
    pub has_gaps: bool,
    hashing: Hashing,
}

#[derive(Default)]
enum Hashing {
    #[default]
    Off,
    Running(Box<(md5::Md5, sha1::Sha1, sha2::Sha256)>),
    Done(Box<([u8; 16], [u8; 20], [u8; 32])>),
}

/// A file, as a transaction has it.
pub struct Transfer<'a> {
    pub name: &'a [u8],
    pub file: &'a File,
    /// Where it lies in a larger file of which only this part is sent.
    pub range: Option<RangeInclusive<u64>>,
}

impl File {
    /// How much of a file is read unless [more is needed](crate::Needs). It is Suricata's default.
    pub const INSPECTED_BYTES: usize = 100 << 10;

    /// Those of a protocol that shows its files.
    pub const BUFFERS: [Buffer; 5] = [
        Buffer::FILE_DATA,
        Buffer::FILE_NAME,
        Buffer::FILE_MD5,
        Buffer::FILE_SHA1,
        Buffer::FILE_SHA256,
    ];

    pub(crate) fn new(is_hashed: bool) -> Self {
        let hashing = if is_hashed { Hashing::Running(Box::default()) } else { Hashing::Off };
        Self { hashing, ..Self::default() }
    }

    pub(crate) fn add(&mut self, data: &[u8]) {
        self.size = self.size.saturating_add(data.len() as u64);
        if let Hashing::Running(hashers) = &mut self.hashing {
            // Each hash waits for its own last step, so block by block they overlap in the CPU.
            for block in data.chunks(64) {
                hashers.0.update(block);
                hashers.1.update(block);
                hashers.2.update(block);
            }
        }
    }

    /// Counts bytes that it is not shown. With `is_lost`, they were wanted.
    pub(crate) fn skip(&mut self, length: u64, is_lost: bool) {
        self.size = self.size.saturating_add(length);
        self.has_gaps |= is_lost;
        self.hashing = Hashing::Off;
    }

    /// Only the first call counts.
    pub(crate) fn end(&mut self, is_whole: bool) {
        if self.state != FileState::Open {
            return;
        }
        let is_closed = is_whole && !self.has_gaps;
        self.state = if is_closed { FileState::Closed } else { FileState::Truncated };
        if let (Hashing::Running(hashers), true) = (std::mem::take(&mut self.hashing), is_closed) {
            let (md5, sha1, sha256) = *hashers;
            let digests = (md5.finalize().into(), sha1.finalize().into(), sha256.finalize().into());
            self.hashing = Hashing::Done(Box::new(digests));
        }
    }

    /// The value of [`Buffer::FILE_MD5`] or its kin. Only a whole file has one.
    pub fn digest(&self, buffer: Buffer) -> Option<&[u8]> {
        let Hashing::Done(digests) = &self.hashing else { return None };
        match buffer {
            Buffer::FILE_MD5 => Some(&digests.0),
            Buffer::FILE_SHA1 => Some(&digests.1),
            Buffer::FILE_SHA256 => Some(&digests.2),
            _ => None,
        }
    }

    pub(crate) fn memory(&self) -> usize {
        match &self.hashing {
            Hashing::Off => 0,
            Hashing::Running(hashers) => size_of_val(&**hashers),
            Hashing::Done(digests) => size_of_val(&**digests),
        }
    }
}
