//! The owners' policies and histories at one revision. A commit makes a new state, sharing the rest.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use sanitizer_api::etag::policy_etag;
use sanitizer_policy::{DEFAULT_OWNER, Policy};

use crate::model::Commit;
use crate::store::{self, History, Store};

/// Owners with a policy; and as many more whose policy is empty, before the oldest is forgotten.
/// `default` counts for neither.
pub const MAX_OWNERS: usize = 1000;
pub const MAX_HISTORY_ENTRIES: usize = 100;
pub const MAX_HISTORY_BYTES: usize = 64 << 20;
/// Of all owners but `default` together, so that they can fill neither the disk nor a backup.
const MAX_OTHERS_HISTORY_BYTES: usize = 512 << 20;
/// The policy in force and the one before it are kept whatever their size, for rollback.
const MIN_HISTORY_ENTRIES: usize = 2;

#[derive(Clone, Default)]
pub struct State {
    pub revision: u64,
    pub owners: BTreeMap<String, Arc<Owner>>,
}

#[derive(Clone)]
pub struct Owner {
    pub policy: Arc<Policy>,
    pub etag: String,
    /// Oldest first, each with the size of its stored policy.
    history: Vec<(Arc<Commit>, usize)>,
    /// Its commits since the daemon started, whether or not the history still has them.
    pub commits_made: u64,
    /// When the last commit is rolled back, unless it is confirmed.
    pub deadline: Option<Instant>,
    /// What it is then rolled back to, which must not depend on the disk.
    fallback: Option<Arc<Policy>>,
}

impl State {
    pub fn load(store: &Store) -> Result<Self, store::Error> {
        let mut state = Self::default();
        for history in store.histories()? {
            let History { commits, policy, fallback } = history?;
            let (last, _) = commits.last().expect("an owner is known by its commits");
            state.revision = state.revision.max(last.revision);
            let owner = Owner {
                policy: Arc::new(policy),
                etag: last.policy_etag.clone(),
                deadline: deadline(last),
                history: commits
                    .into_iter()
                    .map(|(commit, bytes)| (Arc::new(commit), bytes))
                    .collect(),
                commits_made: 0,
                fallback: fallback.map(Arc::new),
            };
            state.owners.insert(owner.policy.owner.clone(), Arc::new(owner));
        }
        Ok(state)
    }

    /// An owner that has written nothing has an empty policy.
    pub fn owner(&self, name: &str) -> Arc<Owner> {
        self.owners.get(name).cloned().unwrap_or_else(|| {
            let policy = Policy::empty(name);
            Arc::new(Owner {
                etag: policy_etag(&policy),
                policy: Arc::new(policy),
                history: Vec::new(),
                commits_made: 0,
                deadline: None,
                fallback: None,
            })
        })
    }

    pub fn policies(&self) -> impl Iterator<Item = &Policy> {
        self.owners.values().map(|owner| &*owner.policy)
    }

    /// The policies, with each whose time is up replaced by what it falls back on.
    pub fn policies_due(&self, now: Instant) -> impl Iterator<Item = &Policy> {
        let owners = self.owners.values();
        owners.map(move |it| it.fallback().filter(|_| it.is_overdue(now)).unwrap_or(&it.policy))
    }

    /// The policies, with `policy` in the place of its owner's.
    pub fn policies_with<'a>(&'a self, policy: &'a Policy) -> impl Iterator<Item = &'a Policy> {
        self.policies().filter(|other| other.owner != policy.owner).chain([policy])
    }

    /// The commits of the chosen owners, oldest first.
    pub fn commits(&self, is_chosen: impl Fn(&str) -> bool) -> Vec<&Commit> {
        let chosen = self.owners.iter().filter(|(name, _)| is_chosen(name));
        let mut commits: Vec<_> = chosen.flat_map(|(_, owner)| owner.commits()).collect();
        commits.sort_unstable_by_key(|commit| commit.revision);
        commits
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.owners.values().filter_map(|owner| owner.deadline).min()
    }

    /// Shortens the other owners' histories until they fit, the largest first. Returns the revisions that leave.
    pub fn trim_histories(&mut self) -> Vec<u64> {
        let others = self.owners.iter_mut().filter(|(name, _)| *name != DEFAULT_OWNER);
        let mut sized: Vec<_> = others.map(|(_, owner)| (owner.history_bytes(), owner)).collect();
        let (mut total, mut leaving) = (sized.iter().map(|it| it.0).sum::<usize>(), Vec::new());
        while total > MAX_OTHERS_HISTORY_BYTES {
            let spare = sized.iter_mut().filter(|it| it.1.history.len() > MIN_HISTORY_ENTRIES);
            let Some((size, owner)) = spare.max_by_key(|it| it.0) else { break };
            let (commit, bytes) = Arc::make_mut(owner).history.remove(0);
            (*size, total) = (*size - bytes, total - bytes);
            leaving.push(commit.revision);
        }
        leaving
    }

    /// Removes and returns the owner that has been empty longest, if there are too many such.
    pub fn forget_an_empty_owner(&mut self) -> Option<Arc<Owner>> {
        let others = || self.owners.values().filter(|owner| owner.policy.owner != DEFAULT_OWNER);
        let empty = || others().filter(|owner| owner.is_empty() && owner.deadline.is_none());
        let oldest = empty().min_by_key(|owner| owner.last_commit().map(|commit| commit.revision));
        let name = oldest.filter(|_| empty().count() > MAX_OWNERS)?.policy.owner.clone();
        self.owners.remove(&name)
    }
}

impl Owner {
    pub fn is_empty(&self) -> bool {
        *self.policy == Policy::empty(&self.policy.owner)
    }

    /// Oldest first.
    pub fn commits(&self) -> impl DoubleEndedIterator<Item = &Commit> {
        self.history.iter().map(|(commit, _)| &**commit)
    }

    fn history_bytes(&self) -> usize {
        self.history.iter().map(|(_, bytes)| bytes).sum()
    }

    pub fn last_commit(&self) -> Option<&Commit> {
        self.commits().next_back()
    }

    /// The policy that its waiting commit falls back on.
    pub fn fallback(&self) -> Option<&Policy> {
        self.fallback.as_deref()
    }

    pub fn is_overdue(&self, now: Instant) -> bool {
        self.deadline.is_some_and(|due| due <= now)
    }

    /// Ends the wait for a confirmation, if there is one, and returns the commit as it then stands.
    pub fn settle(&mut self) -> Option<Commit> {
        self.deadline.take()?;
        self.fallback = None;
        let commit = Arc::make_mut(&mut self.history.last_mut()?.0);
        commit.confirm_deadline = None;
        Some(commit.clone())
    }

    /// Takes on a new policy of `bytes` when stored. Returns the revisions that leave the history.
    pub fn advance(&mut self, policy: Policy, commit: &Commit, bytes: usize) -> Vec<u64> {
        self.fallback = commit.confirm_deadline.map(|_| self.policy.clone());
        (self.policy, self.etag, self.deadline) =
            (Arc::new(policy), commit.policy_etag.clone(), deadline(commit));
        self.history.push((Arc::new(commit.clone()), bytes));
        self.commits_made += 1;
        let mut total = 0;
        let fitting =
            self.history.iter().rev().take(MAX_HISTORY_ENTRIES).take_while(|(_, bytes)| {
                total += bytes;
                total <= MAX_HISTORY_BYTES
            });
        let leaving = self.history.len().saturating_sub(fitting.count().max(MIN_HISTORY_ENTRIES));
        self.history.drain(..leaving).map(|(commit, _)| commit.revision).collect()
    }
}

fn deadline(commit: &Commit) -> Option<Instant> {
    Some(end_of(&(commit.time..commit.confirm_deadline?)))
}

/// A clock that was set back does not stretch the wait beyond what was asked for.
pub fn end_of(wait: &Range<SystemTime>) -> Instant {
    let left = wait.end.duration_since(SystemTime::now().max(wait.start));
    Instant::now() + left.unwrap_or(Duration::ZERO)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_owners_histories_share_one_limit_and_the_largest_gives_way() {
        let mut state = State::default();
        let mut commit = |name: &str, bytes| {
            state.revision += 1;
            let mut owner = Owner::clone(&state.owner(name));
            let commit = Commit {
                revision: state.revision,
                owner: name.into(),
                author: String::new(),
                time: SystemTime::now(),
                operation: String::new(),
                comment: String::new(),
                rules: Default::default(),
                policy_etag: String::new(),
                confirm_deadline: None,
            };
            owner.advance(Policy::empty(name), &commit, bytes);
            state.owners.insert(name.into(), Arc::new(owner));
            state.trim_histories().len()
        };
        let mut repeat = |name: &str, bytes| (0..8).map(|_| commit(name, bytes)).sum::<usize>();
        assert_eq!(repeat(DEFAULT_OWNER, 8 << 20) + repeat("small", 1000), 0);
        let left: usize = (0..16).map(|number| repeat(&format!("o{number}"), 8 << 20)).sum();
        // Of their 128 commits, 63 fit beside the small ones.
        assert_eq!(left, 128 - 63);
        for (name, owner) in &state.owners {
            let expected = if name.starts_with('o') { 3..=4 } else { 8..=8 };
            assert!(expected.contains(&owner.history.len()), "{name}");
        }
    }
}
