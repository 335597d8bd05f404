//! What rules have set and unset in a list. Traffic chooses these keys, so their memory is bounded.

use std::hash::RandomState;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use hashlink::LinkedHashMap;

use crate::limits::LEARNED_BYTES;

/// What the map and the allocator take for an entry, beside its key.
const OVERHEAD: usize = 80;

pub(crate) struct Learned {
    /// Whether each is set, oldest first.
    keys: LinkedHashMap<Box<[u8]>, bool, RandomState>,
    pub bytes: usize,
    /// The bytes of all lists.
    total: Arc<AtomicUsize>,
    /// Entries that were forgotten for lack of room.
    pub evicted: u64,
    /// The `memcap` under which one was last forgotten.
    pub full_at: Option<usize>,
    /// Rises with each change.
    pub version: u64,
}

impl Learned {
    pub fn new(total: Arc<AtomicUsize>) -> Self {
        let keys = LinkedHashMap::with_hasher(RandomState::new());
        Self { keys, bytes: 0, total, evicted: 0, full_at: None, version: 0 }
    }

    pub fn get(&self, key: &[u8]) -> Option<bool> {
        if self.keys.is_empty() { None } else { self.keys.get(key).copied() }
    }

    /// The oldest entries make room, as in Suricata.
    pub fn put(&mut self, key: &[u8], is_set: bool, memcap: usize) {
        self.forget(key);
        let size = key.len() + OVERHEAD;
        while self.bytes + size > memcap || self.total.load(Relaxed) + size > LEARNED_BYTES {
            self.evicted += 1;
            self.full_at = Some(memcap);
            let oldest = if size <= memcap { self.keys.pop_front() } else { None };
            let Some((oldest, _)) = oldest else { return };
            self.release(oldest.len() + OVERHEAD);
        }
        self.keys.insert(key.into(), is_set);
        self.bytes += size;
        self.total.fetch_add(size, Relaxed);
        self.version += 1;
    }

    pub fn forget(&mut self, key: &[u8]) {
        if self.keys.remove(key).is_some() {
            self.release(key.len() + OVERHEAD);
        }
    }

    /// Leaves it empty. The memory is free once the result is dropped.
    pub fn take(&mut self) -> Self {
        let mut empty = Self::new(self.total.clone());
        (empty.evicted, empty.version) = (self.evicted, self.version + 1);
        std::mem::replace(self, empty)
    }

    fn release(&mut self, size: usize) {
        self.bytes -= size;
        self.total.fetch_sub(size, Relaxed);
        self.version += 1;
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], bool)> {
        self.keys.iter().map(|(key, &is_set)| (&**key, is_set))
    }
}

impl Drop for Learned {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
    }
}
