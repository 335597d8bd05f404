//! The entries that were added to sets one by one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use ipnet::IpNet;
use parking_lot::Mutex;

use super::room::Usage;
use crate::model::SetName;
use crate::sets::{EntryKind, SetItem};

/// Each with the time at which it expires.
type Prefixes = BTreeMap<IpNet, Option<SystemTime>>;

/// Clones share them, and only the engine changes them.
#[derive(Clone, Default)]
pub struct Added(Arc<Mutex<BTreeMap<SetName, Prefixes>>>);

impl Added {
    /// A set's entries that have not expired.
    pub fn items_of(&self, set: &SetName) -> Vec<SetItem> {
        let (all, now) = (self.0.lock(), SystemTime::now());
        let own = all.get(set).into_iter().flatten().filter(|it| !has_expired(it.1, now));
        own.map(|(&prefix, &expires)| SetItem {
            entry: prefix.into(),
            kind: EntryKind::Added,
            expires,
        })
        .collect()
    }

    /// When an entry expires; `None` if there is no such entry.
    pub(super) fn get(&self, set: &SetName, prefix: &IpNet) -> Option<Option<SystemTime>> {
        self.0.lock().get(set)?.get(prefix).copied()
    }

    pub(super) fn sets(&self) -> Vec<SetName> {
        self.0.lock().keys().cloned().collect()
    }

    pub(super) fn usage(&self) -> Usage {
        Usage::of(self.0.lock().iter().map(|(set, own)| (&*set.owner, own.len())))
    }

    pub(super) fn expired(&self, now: SystemTime) -> Vec<(SetName, Vec<IpNet>)> {
        let of_set = |(set, own): (&SetName, &Prefixes)| {
            let expired = own.iter().filter(|it| has_expired(it.1, now));
            let expired: Vec<_> = expired.map(|(&prefix, _)| prefix).collect();
            (!expired.is_empty()).then(|| (set.clone(), expired))
        };
        self.0.lock().iter().filter_map(of_set).collect()
    }

    pub(super) fn insert(&self, set: SetName, prefixes: &[IpNet], expires: Option<SystemTime>) {
        self.0.lock().entry(set).or_default().extend(prefixes.iter().map(|&it| (it, expires)));
    }

    pub(super) fn remove(&self, set: &SetName, prefix: &IpNet) {
        self.0.lock().get_mut(set).map(|own| own.remove(prefix));
    }

    pub(super) fn remove_all(&self, set: &SetName) -> impl Iterator<Item = IpNet> + use<> {
        self.0.lock().remove(set).unwrap_or_default().into_keys()
    }
}

fn has_expired(expires: &Option<SystemTime>, now: SystemTime) -> bool {
    expires.is_some_and(|time| time <= now)
}
