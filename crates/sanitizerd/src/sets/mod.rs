//! What the sets in force hold. Only the engine changes them, but for bans.

mod alert_bans;
mod in_force;
mod lockout;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ipnet::IpNet;
use sanitizer_api::Failure;
use sanitizer_dataplane::{Error, Members, monotonic_time};
use sanitizer_policy::Ruleset;
use sanitizer_policy::sets::{Entry, OwnedSet};

use crate::failure::kernel_failure;
use crate::model::{Enforced, SetName};
pub use alert_bans::{AlertBans, Orders};
pub use in_force::SetsInForce;
pub use lockout::{lockouts, vital_addresses};

/// How an entry came into its set.
#[derive(Clone, Copy)]
pub enum EntryKind {
    /// By the policy, or by a load.
    Listed,
    Added,
    Banned,
}

/// An entry of a set, and how it came there.
#[derive(Clone, Copy)]
pub struct SetItem {
    pub entry: Entry,
    pub kind: EntryKind,
    pub expires: Option<SystemTime>,
}

impl SetItem {
    pub fn listed(entry: Entry) -> Self {
        Self { entry, kind: EntryKind::Listed, expires: None }
    }

    /// `end` is on the kernel's clock.
    pub fn until(entry: Entry, kind: EntryKind, end: Option<Duration>) -> Self {
        let expires = end.map(|end| SystemTime::now() + end.saturating_sub(monotonic_time()));
        Self { entry, kind, expires }
    }
}

/// The sets in force.
#[derive(Clone)]
pub struct View {
    pub enforced: Arc<Enforced>,
    pub members: Arc<Members>,
}

impl View {
    pub fn set(&self, name: &SetName) -> Result<&OwnedSet, Failure> {
        let ruleset = &self.enforced.ruleset;
        let index = ruleset.set_index(&name.owner, &name.name).ok_or_else(|| name.not_found())?;
        Ok(&ruleset.sets[index])
    }

    /// A set's bans in order, each with its end on the kernel's clock.
    pub fn bans_in(&self, set: &SetName) -> Result<Vec<(IpNet, Duration)>, Failure> {
        let all = self.members.bans(monotonic_time()).map_err(kernel_failure)?;
        let mut own: Vec<_> =
            all.into_iter().filter(|ban| ban.0 == set.id()).map(|ban| (ban.1, ban.2)).collect();
        own.sort_unstable();
        Ok(own)
    }

    pub fn contents(&self) -> Contents<'_> {
        Contents { ruleset: &self.enforced.ruleset, members: &self.members, now: monotonic_time() }
    }
}

/// What a ruleset's sets hold at one time, in all their layers. It need not be in force.
pub struct Contents<'a> {
    pub ruleset: &'a Ruleset,
    pub members: &'a Members,
    /// On the kernel program's clock.
    pub now: Duration,
}

impl Contents<'_> {
    /// An entry that holds the address.
    pub fn find(&self, set: &OwnedSet, address: IpAddr) -> Result<Option<SetItem>, Error> {
        if let Some(item) = self.find_unbanned(set, address)? {
            return Ok(Some(item));
        }
        Ok(match self.members.ban_on(set.id(), address, self.now)? {
            Some(_) if self.spares(&set.owner, address)? => None,
            ban => {
                ban.map(|(prefix, end)| SetItem::until(prefix.into(), EntryKind::Banned, Some(end)))
            }
        })
    }

    /// Likewise, for a warning, which is not worth failing a write for.
    pub fn entry_in(&self, owner: &str, set: &str, address: IpAddr) -> Option<Entry> {
        let set = &self.ruleset.sets[self.ruleset.set_index(owner, set)?];
        Some(self.find(set, address).ok()??.entry)
    }

    /// Whether no ban into one of this owner's sets holds for the address.
    fn spares(&self, owner: &str, address: IpAddr) -> Result<bool, Error> {
        let ruleset = self.ruleset;
        for index in ruleset.never_ban(owner).into_iter().flatten() {
            if self.find_unbanned(&ruleset.sets[index], address)?.is_some() {
                return Ok(true);
            }
        }
        self.members.is_spared(address)
    }

    fn find_unbanned(&self, set: &OwnedSet, address: IpAddr) -> Result<Option<SetItem>, Error> {
        if let Some(entry) = set.find(address) {
            return Ok(Some(SetItem::listed(entry)));
        }
        let added = self.members.added_entry(set.id(), address, self.now)?;
        Ok(added.map(|(prefix, end)| SetItem::until(prefix.into(), EntryKind::Added, end)))
    }
}
