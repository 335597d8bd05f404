//! The files of a mail.

use super::Notes;
use crate::smtp::Odd;
use crate::support::list::List;
use crate::support::named_file::{Handling, NamedFile};
use crate::{Buffer, Transfer};

const FILE_LIMIT: usize = 1_024;

/// The most bytes of a name in `file.name`.
const NAME_LIMIT: usize = 1_024;

/// A record has only this much of a name, and only so many names.
const RECORDED_NAME: usize = 255;
const RECORDED_NAMES: usize = 100;

/// Once the files that have ended hold more, the oldest keep only their first bytes.
const BUDGET: usize = 1 << 20;
const SHORTENED: usize = 256;

#[derive(Default)]
pub struct Attachments {
    /// With those of forwarded mails, which are read and are no files.
    pub names: List<RECORDED_NAMES, { RECORDED_NAMES * RECORDED_NAME }>,
    files: Vec<NamedFile>,
    /// The positions of those that have hashes.
    hashed: Vec<usize>,
    /// For each name: the position of its file, and its place among that one's.
    named: Vec<(usize, usize)>,
    /// How many have been shortened.
    shortened: usize,
    /// The sums over the files that have ended.
    revisions: u32,
    held: usize,
}

impl Attachments {
    pub fn note_name(&mut self, name: &[u8], notes: &mut Notes<'_>) {
        notes.odd_if(name.len() > RECORDED_NAME, Odd::MimeLongFilename);
        notes.odd_if(!self.names.push(recorded(name)), Odd::MimeMaxAttachments);
    }

    pub fn begin(&mut self, mut names: Vec<Vec<u8>>, handling: Handling, notes: &mut Notes<'_>) {
        if self.files.len() == FILE_LIMIT {
            notes.odd_if(true, Odd::MimeMaxAttachments);
            notes.counters.app_limit_hits += 1;
            return;
        }
        for name in &mut names {
            if let Some(excess) = name.len().checked_sub(NAME_LIMIT) {
                // The end of a name tells more than its middle.
                name.drain(RECORDED_NAME..RECORDED_NAME + excess);
            }
            name.shrink_to_fit();
        }
        self.named.extend((0..names.len().max(1)).map(|place| (self.files.len(), place)));
        self.files.push(NamedFile::new(names, handling));
    }

    pub fn open(&self) -> Option<&NamedFile> {
        self.files.last().filter(|file| !file.has_ended())
    }

    pub fn open_mut(&mut self) -> Option<&mut NamedFile> {
        self.files.last_mut().filter(|file| !file.has_ended())
    }

    pub fn end(&mut self, is_whole: bool) {
        let Some(file) = self.files.last_mut().filter(|file| !file.has_ended()) else { return };
        file.end(is_whole);
        (self.revisions, self.held) = (self.revisions + file.revision(), self.held + file.memory());
        if file.buffer(Buffer::FILE_MD5, 0).is_some() {
            self.hashed.push(self.files.len() - 1);
        }
    }

    /// For when signatures have seen all that has come. The last file with data may be searched again.
    pub fn make_room(&mut self) {
        while self.held > BUDGET && self.shortened + 2 < self.files.len() {
            let file = &mut self.files[self.shortened];
            self.held -= file.memory();
            file.shorten(SHORTENED);
            (self.held, self.shortened) = (self.held + file.memory(), self.shortened + 1);
        }
    }

    pub fn revision(&self) -> u32 {
        self.revisions + self.open().map_or(0, NamedFile::revision)
    }

    pub fn buffer(&self, buffer: Buffer, position: usize) -> Option<&[u8]> {
        let (file, position) = match buffer {
            Buffer::FILE_NAME => *self.named.get(position)?,
            Buffer::FILE_DATA => (position, 0),
            _ => (*self.hashed.get(position)?, 0),
        };
        self.of_file(buffer, file, position)
    }

    pub fn of_file(&self, buffer: Buffer, file: usize, position: usize) -> Option<&[u8]> {
        self.files.get(file)?.buffer(buffer, position)
    }

    pub fn transfer(&self, position: usize) -> Option<Transfer<'_>> {
        let transfer = self.files.get(position)?.transfer();
        Some(Transfer { name: recorded(transfer.name), ..transfer })
    }

    pub fn memory(&self) -> usize {
        self.names.memory()
            + self.files.capacity() * size_of::<NamedFile>()
            + self.hashed.capacity() * size_of::<usize>()
            + self.named.capacity() * size_of::<(usize, usize)>()
            + self.held
            + self.open().map_or(0, NamedFile::memory)
    }
}

fn recorded(name: &[u8]) -> &[u8] {
    &name[..name.len().min(RECORDED_NAME)]
}
