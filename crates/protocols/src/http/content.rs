//! What a body holds once it is decompressed: its start, for the signatures, and its files.

use super::multipart::Multipart;
use crate::{Anomalies, File};

/// The most bytes of a body that are inspected.
pub(super) const BODY_LIMIT: usize = File::INSPECTED_BYTES;

#[derive(Default)]
pub(crate) struct Content {
    pub bytes: Vec<u8>,
    /// More has come than is inspected.
    pub is_full: bool,
    pub size: u64,
    /// The bytes beyond the limit are read too, for the files' hashes or sizes.
    pub is_followed: bool,
    pub is_hashed: bool,
    pub files: Files,
}

#[derive(Default)]
pub(crate) enum Files {
    #[default]
    None,
    /// The body is the file.
    Whole(File),
    Parts(Box<Multipart>),
}

impl Content {
    pub fn add(&mut self, data: &[u8], anomalies: &mut Anomalies) {
        let room = if self.is_full { 0 } else { BODY_LIMIT - self.bytes.len() };
        let (inspected, rest) = data.split_at(data.len().min(room));
        self.bytes.extend_from_slice(inspected);
        self.is_full |= !rest.is_empty();
        let (read, unread) = if self.is_followed { (data, 0) } else { (inspected, rest.len()) };
        self.size = self.size.saturating_add(read.len() as u64);
        match self.begin(read.len() as u64) {
            Files::None => {}
            Files::Whole(file) => file.add(read),
            Files::Parts(parts) => parts.add(read, anomalies),
        }
        if unread > 0 {
            self.skip(unread as u64, false);
        }
    }

    /// Counts bytes that it does not get. With `is_lost`, it had wanted them.
    pub fn skip(&mut self, length: u64, is_lost: bool) {
        (self.size, self.is_followed) = (self.size.saturating_add(length), false);
        match self.begin(length) {
            Files::None => {}
            Files::Whole(file) => file.skip(length, is_lost),
            Files::Parts(parts) => parts.skip(length, is_lost),
        }
    }

    /// A body is a file from its first byte on.
    fn begin(&mut self, length: u64) -> &mut Files {
        if length > 0 && matches!(self.files, Files::None) {
            self.files = Files::Whole(File::new(self.is_hashed && self.is_followed));
        }
        &mut self.files
    }

    pub fn end(&mut self, is_whole: bool) {
        self.is_followed = false;
        match &mut self.files {
            Files::None => {}
            Files::Whole(file) => file.end(is_whole),
            Files::Parts(parts) => parts.end(),
        }
    }

    pub fn memory(&self) -> usize {
        self.bytes.capacity()
            + match &self.files {
                Files::None => 0,
                Files::Whole(file) => file.memory(),
                Files::Parts(parts) => parts.memory(),
            }
    }
}
