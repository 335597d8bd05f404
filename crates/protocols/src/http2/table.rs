//! HPACK's table of fields (RFC 7541, section 2.3).
//!
//! Entries count from the newest. A table that is larger than the sender's therefore gives the same
//! fields, and one that has lost its older entries gives no wrong ones.

use std::collections::VecDeque;
use std::sync::Arc;

/// The most bytes of entries that are kept, as HPACK counts them.
const SIZE_LIMIT: usize = 64 << 10;

const INITIAL_SIZE: u64 = 4_096;

/// What HPACK counts for an entry besides its name and value.
const ENTRY_BYTES: usize = 32;

#[rustfmt::skip]
const STATIC: [(&str, &str); 61] = [
    (":authority", ""), (":method", "GET"), (":method", "POST"), (":path", "/"),
    (":path", "/index.html"), (":scheme", "http"), (":scheme", "https"), (":status", "200"),
    (":status", "204"), (":status", "206"), (":status", "304"), (":status", "400"),
    (":status", "404"), (":status", "500"), ("accept-charset", ""),
    ("accept-encoding", "gzip, deflate"), ("accept-language", ""), ("accept-ranges", ""),
    ("accept", ""), ("access-control-allow-origin", ""), ("age", ""), ("allow", ""),
    ("authorization", ""), ("cache-control", ""), ("content-disposition", ""),
    ("content-encoding", ""), ("content-language", ""), ("content-length", ""),
    ("content-location", ""), ("content-range", ""), ("content-type", ""), ("cookie", ""),
    ("date", ""), ("etag", ""), ("expect", ""), ("expires", ""), ("from", ""), ("host", ""),
    ("if-match", ""), ("if-modified-since", ""), ("if-none-match", ""), ("if-range", ""),
    ("if-unmodified-since", ""), ("last-modified", ""), ("link", ""), ("location", ""),
    ("max-forwards", ""), ("proxy-authenticate", ""), ("proxy-authorization", ""), ("range", ""),
    ("referer", ""), ("refresh", ""), ("retry-after", ""), ("server", ""), ("set-cookie", ""),
    ("strict-transport-security", ""), ("transfer-encoding", ""), ("user-agent", ""), ("vary", ""),
    ("via", ""), ("www-authenticate", ""),
];

/// Entries share a name, or two bytes could have a long one copied.
type Entry = (Arc<[u8]>, Box<[u8]>);

#[derive(Default)]
pub(super) struct Table {
    /// Newest first.
    entries: VecDeque<Entry>,
    size: usize,
    /// The largest size that either end has named.
    allowed: u64,
}

impl Table {
    pub fn get(&self, index: u64) -> Option<(&[u8], &[u8])> {
        match STATIC.get(usize::try_from(index).ok()?.checked_sub(1)?) {
            Some((name, value)) => Some((name.as_bytes(), value.as_bytes())),
            None => self.entry(index).map(|(name, value)| (&**name, &**value)),
        }
    }

    fn entry(&self, index: u64) -> Option<&Entry> {
        self.entries.get(usize::try_from(index).ok()?.checked_sub(STATIC.len() + 1)?)
    }

    /// The name of an entry, for a new one.
    pub fn share_name(&self, index: u64) -> Option<Arc<[u8]>> {
        let shared = self.entry(index).map(|(name, _)| name.clone());
        shared.or_else(|| Some(self.get(index)?.0.into()))
    }

    pub fn allow(&mut self, size: u64) {
        self.allowed = self.allowed.max(size);
    }

    /// Returns whether it has kept all that the sender may refer to.
    pub fn insert(&mut self, name: Arc<[u8]>, value: &[u8]) -> bool {
        let wanted = self.allowed.max(INITIAL_SIZE);
        self.size += ENTRY_BYTES + name.len() + value.len();
        self.entries.push_front((name, value.into()));
        let overflows = self.size > SIZE_LIMIT && wanted > SIZE_LIMIT as u64;
        while self.size as u64 > wanted.min(SIZE_LIMIT as u64)
            && let Some((name, value)) = self.entries.pop_back()
        {
            self.size -= ENTRY_BYTES + name.len() + value.len();
        }
        !overflows
    }

    /// For when the sender may have added entries unseen.
    pub fn forget(&mut self) {
        (self.entries, self.size) = (VecDeque::new(), 0);
    }

    pub fn memory(&self) -> usize {
        self.size + self.entries.capacity() * size_of::<Entry>()
    }
}
