//! The lists that come with a policy, from its sets' files.

use std::sync::Arc;
use std::time::SystemTime;

use sanitizer_api::{ErrorReason, Failure};
use sanitizer_lists::check_succession;
use sanitizer_policy::Policy;
use sanitizer_policy::sets::{Digest, List};

use super::Engine;
use super::sets::Layers;
use crate::model::SetName;
use crate::store::{Edit, SetEdit};

/// Gives sets that came with only a digest the lists that the policy in force has.
pub fn keep_lists(mut new: Policy, old: &Policy) -> Result<Policy, Failure> {
    for (name, set) in new.sets.iter_mut().filter(|(_, set)| set.filed_list().is_none()) {
        if let Some(filed) = &set.filed {
            let same =
                old.sets.values().filter_map(|set| set.filed.as_ref()).find(|old| *old == filed);
            let cause = "the policy in force has no files with this digest; upload their entries";
            let missing = || Failure::invalid(format!("policy.sets.{name}.files_digest"), cause);
            Arc::make_mut(set).filed = Some(same.ok_or_else(missing)?.clone());
        }
    }
    Ok(new)
}

/// The lists of a policy's files, each with whether the policy before lacks it.
pub fn filed_lists(new: &Policy, old: &Policy) -> Vec<(Arc<List>, bool)> {
    let is_new = |list: &List| {
        !old.sets
            .values()
            .filter_map(|set| set.filed_list())
            .any(|old| old.digest() == list.digest())
    };
    new.sets
        .values()
        .filter_map(|set| set.filed_list())
        .map(|list| (list.clone(), is_new(list)))
        .collect()
}

/// The sets whose files have been read for a policy, each with the digest of what they held.
pub struct Readings(Vec<(SetName, Digest)>);

impl Readings {
    pub fn of(policy: Option<&Policy>) -> Self {
        let all = policy.into_iter().flat_map(|policy| {
            policy.filed_lists().map(|(name, list)| {
                (SetName { owner: policy.owner.clone(), name: name.clone() }, list.digest())
            })
        });
        Self(all.collect())
    }

    /// The edits that date the lists. They must follow those that store the lists.
    pub(super) fn edits(&self, time: SystemTime) -> impl Iterator<Item = Edit<'_>> {
        self.0.iter().map(move |(set, digest)| Edit::Sets(SetEdit::Date(set, *digest, time)))
    }
}

impl Layers {
    /// Refuses a new list that looks like a download that went wrong.
    pub fn check_filed_lists(&self, new: &Policy, old: &Policy) -> Result<(), Failure> {
        for (name, list) in new.filed_lists() {
            let set = SetName { owner: new.owner.clone(), name: name.clone() };
            let before = old.sets.get(name).and_then(|declared| match declared.is_open() {
                true => self.loaded.get(&set),
                false => declared.filed_list(),
            });
            if before.is_some_and(|before| before.digest() == list.digest()) {
                continue;
            }
            let cut_off = new.sets[name].filed.as_ref().and_then(|filed| filed.cut_off.clone());
            let leap = || Some(check_succession(before?, list).err()?.to_string());
            if let Some(cause) = cut_off.or_else(leap) {
                return Err(Failure::new(ErrorReason::SuspectList, format!("{set}: {cause}")));
            }
        }
        Ok(())
    }
}

impl Engine {
    /// Notes that lists which are in force have been read again.
    pub fn date_lists(&self, readings: &Readings) -> Result<(), Failure> {
        Ok(self.store.save(&Vec::from_iter(readings.edits(SystemTime::now())))?)
    }
}
