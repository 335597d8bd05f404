//! The entries that were added and removed through the API.

use std::collections::HashMap;

use crate::prefix::Lengths;
use crate::{Kind, Note};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Added(Note),
    /// It hides what the list's file has.
    Removed,
}

/// Sets the change of one key, or with `None` undoes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    pub key: Vec<u8>,
    pub change: Option<Change>,
}

#[derive(Default)]
pub(crate) struct Changes {
    /// Each with its place in the order of writing.
    by_key: HashMap<Box<[u8]>, (u64, Change)>,
    written: u64,
    removed: usize,
    lengths: Lengths,
}

impl Changes {
    pub fn apply(&mut self, kind: Kind, Edit { key, change }: Edit) {
        if let Some((_, Change::Removed)) = self.by_key.remove(&*key) {
            self.removed -= 1;
        }
        let Some(change) = change else { return };
        if kind.is_address() {
            self.lengths.add(&key);
        }
        self.written += 1;
        self.removed += usize::from(change == Change::Removed);
        self.by_key.insert(key.into(), (self.written, change));
    }

    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn removed(&self) -> usize {
        self.removed
    }

    pub fn own(&self, key: &[u8]) -> Option<&Change> {
        self.by_key.get(key).map(|(_, change)| change)
    }

    /// The latest change of this key, or of a prefix that holds it.
    pub fn find(&self, kind: Kind, key: &[u8]) -> Option<&Change> {
        match kind.is_address() {
            true => self.latest_of_prefixes(key, |_| true),
            false => self.own(key),
        }
    }

    /// Like [`Self::find`], as if the key's own change were undone.
    pub fn find_wider(&self, kind: Kind, key: &[u8]) -> Option<&Change> {
        kind.is_address().then(|| self.latest_of_prefixes(key, |other| other != key))?
    }

    fn latest_of_prefixes(&self, key: &[u8], counts: impl Fn(&[u8]) -> bool) -> Option<&Change> {
        let mut latest = None;
        self.lengths.find(key, |wider| {
            let found = self.by_key.get(wider).filter(|_| counts(wider));
            latest = latest.into_iter().chain(found).max_by_key(|it: &&(u64, Change)| it.0);
            None::<()>
        });
        latest.map(|(_, change)| change)
    }

    /// In the order of writing.
    pub fn added(&self) -> impl Iterator<Item = &[u8]> {
        let mut all = Vec::from_iter(self.by_key.iter().filter(|it| it.1.1 != Change::Removed));
        all.sort_unstable_by_key(|(_, (place, _))| place);
        all.into_iter().map(|(key, _)| &**key)
    }
}
