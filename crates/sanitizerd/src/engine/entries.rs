//! The entries of sets that come and go one by one. They make no commit and no new generation.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ipnet::IpNet;
use sanitizer_abi::limits::{MAX_ADDED, MAX_BANS};
use sanitizer_api::{ErrorReason, Failure};
use sanitizer_policy::DEFAULT_OWNER;
use sanitizer_policy::mapped::unmap_prefix;
use sanitizer_policy::sets::{Entry, List};

use super::commit::current_host;
use super::room::ADDED;
use super::{Engine, Problem, SetWriter};
use crate::failure::kernel_failure;
use crate::model::SetName;
use crate::sets::EntryKind;
use crate::store::{Edit, SetEdit};

/// The most entries that a line of the log names, and the most warnings about deleted ones.
const MAX_NAMED: usize = 10;

pub struct Addition {
    /// The prefixes that were not in the set yet.
    pub added_count: usize,
    pub expires: Option<SystemTime>,
    pub warnings: Vec<String>,
}

pub struct Deletion {
    pub deleted_count: u32,
    pub lifted_bans: Vec<Entry>,
    pub warnings: Vec<String>,
}

/// The prefixes that an entry is kept as. The kernel has none of length 0. An IPv6 range goes
/// without those that the store would read back as IPv4.
fn prefixes(entry: Entry) -> impl Iterator<Item = IpNet> {
    let own = entry.prefixes().filter(|&prefix| unmap_prefix(prefix) == prefix);
    own.flat_map(|prefix| prefix.subnets(prefix.prefix_len().max(1))).flatten()
}

/// It stops once they are more than can be added.
pub(super) fn distinct_prefixes(entries: &[Entry]) -> Vec<IpNet> {
    let mut all = BTreeSet::new();
    for prefix in entries.iter().copied().flat_map(prefixes) {
        if all.insert(prefix) && all.len() > MAX_ADDED {
            break;
        }
    }
    Vec::from_iter(all)
}

pub(super) fn named(entries: &[Entry]) -> String {
    let first: Vec<_> = entries.iter().take(MAX_NAMED).map(Entry::to_string).collect();
    match entries.len() - first.len() {
        0 => first.join(" "),
        rest => format!("{} and {rest} more", first.join(" ")),
    }
}

impl Engine {
    pub fn add_entries(
        &mut self,
        writer: &SetWriter,
        set: &SetName,
        entries: &[Entry],
        ttl: Option<Duration>,
    ) -> Result<Addition, Failure> {
        self.handle.sets().set(set)?;
        let (wanted, expires) =
            (distinct_prefixes(entries), ttl.map(|ttl| SystemTime::now() + ttl));
        let added_count = self.make_room(writer, &set.owner, |engine| {
            wanted.iter().filter(|prefix| engine.layers.added.get(set, prefix).is_none()).count()
        })?;
        if !writer.validate_only {
            self.add_prefixes(set, &wanted, expires)?;
            tracing::info!(
                author = writer.author,
                owner = set.owner,
                ttl_seconds = ttl.map(|ttl| ttl.as_secs_f64()),
                "add to {set}: {}",
                named(entries)
            );
        }
        // The entries are in force by now, and a warning is not worth failing the call for.
        let warnings =
            self.lockouts(writer, set, &entries.iter().copied().collect()).unwrap_or_default();
        Ok(Addition { added_count, expires, warnings })
    }

    /// Returns what `count_new` gives in the end. Bans by hand take the room of `default`'s entries.
    pub(super) fn make_room(
        &mut self,
        writer: &SetWriter,
        owner: &str,
        count_new: impl Fn(&Self) -> usize,
    ) -> Result<usize, Failure> {
        let check = |engine: &Self| {
            let new = count_new(engine);
            let before =
                engine.layers.added.usage().plus(DEFAULT_OWNER, engine.handle.bans.manual().len());
            ADDED.check_for(writer, before, before.plus(owner, new)).map(|()| new)
        };
        if check(self).is_err() {
            self.expire_entries()?;
        }
        check(self).map_err(|failure| {
            Failure::new(ErrorReason::LimitExceeded, format!("{failure}; load a list instead"))
        })
    }

    /// The kernel comes first, so that a ban does not wait for the disk.
    fn add_prefixes(
        &mut self,
        set: &SetName,
        wanted: &[IpNet],
        expires: Option<SystemTime>,
    ) -> Result<(), Failure> {
        let layers = &self.layers;
        let outcome = wanted.iter().try_for_each(|&prefix| layers.put(set.id(), prefix, expires));
        let store = |()| Ok(self.store.save(&[Edit::Sets(SetEdit::Add(set, wanted, expires))])?);
        if let Err(failure) = outcome.and_then(store) {
            for prefix in wanted {
                match layers.added.get(set, prefix) {
                    Some(before) => layers.put(set.id(), *prefix, before)?,
                    None => layers.members.remove(set.id(), *prefix).map_err(kernel_failure)?,
                }
            }
            return Err(failure);
        }
        layers.added.insert(set.clone(), wanted, expires);
        Ok(())
    }

    pub fn delete_entries(
        &mut self,
        writer: &SetWriter,
        set: &SetName,
        entries: &[Entry],
    ) -> Result<Deletion, Failure> {
        let view = self.handle.sets();
        let (enforced, all): (_, List) = (view.set(set)?, entries.iter().copied().collect());
        let mut bans = view.bans_in(set)?;
        bans.retain(|(prefix, _)| all.find((*prefix).into()).is_some());
        let banned: List = bans.iter().map(|&(prefix, _)| prefix.into()).collect();
        let loaded = self.layers.loaded.get(set).filter(|_| enforced.is_open).cloned();

        let is_added = |prefix: &IpNet| self.layers.added.get(set, prefix).is_some();
        let (mut added, mut holes, mut deleted_count) = (Vec::new(), Vec::new(), 0);
        for &entry in entries.iter().collect::<BTreeSet<_>>() {
            let before = added.len();
            added.extend(prefixes(entry).filter(is_added));
            // Lifting a ban must not also take its address off a blocklist.
            let was_temporary = added.len() > before || banned.find(entry).is_some();
            let is_hole =
                !was_temporary && loaded.as_ref().is_some_and(|list| list.find(entry).is_some());
            holes.extend(is_hole.then_some(entry));
            deleted_count += u32::from(was_temporary || is_hole);
        }
        let lifted: Vec<Entry> = bans.iter().map(|&(prefix, _)| prefix.into()).collect();
        if writer.validate_only {
            return Ok(Deletion { deleted_count, lifted_bans: lifted, warnings: Vec::new() });
        }

        let removal = SetEdit::Remove(set, &added);
        match loaded.filter(|_| !holes.is_empty()) {
            Some(old) => {
                let list = Arc::new(old.without(&holes.into_iter().collect()));
                // What is left of the list is as old as it was.
                let time = self.store.load_time(set, old.digest());
                let date = time.map(|time| SetEdit::Date(set, list.digest(), time));
                let edits = [removal, SetEdit::Load(set, &list)].into_iter().chain(date);
                self.replace_loaded(set, list.clone(), &Vec::from_iter(edits.map(Edit::Sets)))?;
            }
            None => self.store.save(&[Edit::Sets(removal)])?,
        }
        self.drop_added(set, &added)?;
        self.handle.bans.lift(
            &view,
            bans.iter().map(|&(prefix, _)| (set.id(), prefix)),
            &writer.author,
        )?;
        tracing::info!(
            author = writer.author,
            owner = set.owner,
            lifted_bans = (!lifted.is_empty()).then(|| named(&lifted)),
            "delete from {set}: {}",
            named(entries)
        );
        Ok(Deletion {
            deleted_count,
            lifted_bans: lifted,
            warnings: self.still_held(set, entries)?,
        })
    }

    fn still_held(&self, set: &SetName, entries: &[Entry]) -> Result<Vec<String>, Failure> {
        let view = self.handle.sets();
        let enforced = view.set(set)?;
        let describe = |entry: &Entry| {
            let item = view.contents().find(enforced, entry.first()).ok()??;
            let advice = match item.kind {
                EntryKind::Listed if enforced.is_open => "which was loaded; delete it once more",
                EntryKind::Listed => "which the policy gives; change it there",
                _ => "which must be deleted as a whole",
            };
            Some(format!("{entry} is still in the set by the entry {}, {advice}", item.entry))
        };
        Ok(entries.iter().filter_map(describe).take(MAX_NAMED).collect())
    }

    /// Frees the room of expired entries and bans, which the kernel already ignores, and looks up the
    /// gateways that bans spare.
    pub fn tidy_sets(&mut self) -> Result<(), Failure> {
        let view = self.handle.sets();
        if view.enforced.ruleset.bans() {
            self.describe_host(&view.enforced.ruleset, &current_host()?)?;
        }
        let was_full = self.handle.bans.automatic(&view)?.was_full();
        let problem = was_full.then(|| {
            format!(
                "{MAX_BANS} sources are banned, which is the limit; further ones are only limited"
            )
        });
        self.handle.set_problem(Problem::Bans, problem);
        self.expire_entries()
    }

    fn expire_entries(&mut self) -> Result<(), Failure> {
        let now = SystemTime::now();
        self.expire_bans(now)?;
        let expired = self.layers.added.expired(now);
        if !expired.is_empty() {
            self.store.save(&[Edit::Sets(SetEdit::Expire(now))])?;
        }
        expired.iter().try_for_each(|(set, prefixes)| self.drop_added(set, prefixes))
    }

    fn drop_added(&mut self, set: &SetName, prefixes: &[IpNet]) -> Result<(), Failure> {
        for prefix in prefixes {
            self.layers.members.remove(set.id(), *prefix).map_err(kernel_failure)?;
            self.layers.added.remove(set, prefix);
        }
        Ok(())
    }
}
