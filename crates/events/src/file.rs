//! EVE's `fileinfo` object.

use sanitizer_protocols::{Buffer, FileState, Text, Transfer, object};
use serde::{Serialize, Serializer};

use crate::Event;

pub struct FileInfo<'a> {
    transfer: Transfer<'a>,
    transaction: u64,
    /// No more of the file will be seen.
    is_last_word: bool,
}

impl<'a> FileInfo<'a> {
    /// Of the message that an event is about.
    pub fn of(event: &Event<'a>, position: usize) -> Option<Self> {
        let transaction = event.details.transaction?;
        let transfer = transaction.file(event.direction(), position)?;
        Some(Self {
            transfer,
            transaction: transaction.recorded_id(),
            is_last_word: event.alert().is_none(),
        })
    }
}

impl Serialize for FileInfo<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Transfer { name, file, range } = &self.transfer;
        let [md5, sha1, sha256] =
            Buffer::FILE_HASHES.map(|hash| file.digest(hash).map(hex::encode));
        object!(serializer,
            "filename": Text(name),
            "gaps": file.has_gaps,
            "state": match file.state {
                FileState::Closed => "CLOSED",
                FileState::Open if !self.is_last_word => "UNKNOWN",
                FileState::Open | FileState::Truncated => "TRUNCATED",
            },
            "md5"?: md5,
            "sha1"?: sha1,
            "sha256"?: sha256,
            "stored": false,
            "size": file.size,
            "start"?: range.as_ref().map(|range| range.start()),
            "end"?: range.as_ref().map(|range| range.end()),
            "tx_id": self.transaction,
        )
    }
}
