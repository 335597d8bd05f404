//! Loads that are rolled back unless they are confirmed.
//!
//! A load that has to declare its set makes a commit, and then it is the commit that waits.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use sanitizer_api::{ErrorReason, Failure};
use sanitizer_policy::sets::List;
use tokio::sync::watch;

use super::commit::TIMER;
use super::state::end_of;
use super::{Change, Engine, EngineHandle, Problem, SetWriter, Write};
use crate::model::{Commit, SetName};
use crate::store::{Edit, SetEdit};

#[derive(Clone)]
pub struct Wait {
    /// From the load to its deadline.
    pub time: Range<SystemTime>,
    pub deadline: Instant,
    /// The list that it would fall back on, which must not depend on the disk.
    pub earlier: Arc<List>,
}

impl Wait {
    pub fn new(time: Range<SystemTime>, earlier: Arc<List>) -> Self {
        Self { deadline: end_of(&time), time, earlier }
    }
}

/// The loads that wait. Clones share them, and only the engine changes them.
#[derive(Clone, Default)]
pub struct Waits(watch::Sender<BTreeMap<SetName, Wait>>);

impl Waits {
    pub fn watch(&self) -> watch::Receiver<BTreeMap<SetName, Wait>> {
        self.0.subscribe()
    }

    /// The sets whose loads wait, each with its deadline.
    pub fn deadlines(&self) -> Vec<(SetName, SystemTime)> {
        self.0.borrow().iter().map(|(set, wait)| (set.clone(), wait.time.end)).collect()
    }

    pub(super) fn get(&self, set: &SetName) -> Option<Wait> {
        self.0.borrow().get(set).cloned()
    }

    /// Refuses a plain rollback while a load waits: its author means the load, and not an earlier commit.
    pub(super) fn check_none_of(&self, owner: &str) -> Result<(), Failure> {
        let waits = self.0.borrow();
        let Some(set) = waits.keys().find(|set| set.owner == owner) else { return Ok(()) };
        let cause = format!(
            "a load of the {set} is waiting; undo it with `sanctl set rollback {}`, or name the \
             revision to roll the policy back to",
            set.name
        );
        Err(Failure::new(ErrorReason::ConfirmationPending, cause))
    }

    /// Returns the wait that the set had.
    pub(super) fn set(&self, set: &SetName, wait: Option<Wait>) -> Option<Wait> {
        let before = self.get(set);
        self.0.send_modify(|waits| {
            waits.remove(set);
            waits.extend(wait.map(|wait| (set.clone(), wait)));
        });
        before
    }

    /// The lists that the loads whose time is up fall back on.
    pub(super) fn fallbacks_due(&self, now: Instant) -> BTreeMap<SetName, Arc<List>> {
        let waits = self.0.borrow();
        let late = waits.iter().filter(|(_, wait)| wait.deadline <= now);
        late.map(|(set, wait)| (set.clone(), wait.earlier.clone())).collect()
    }

    /// The sets whose time is up, and the others.
    fn late_and_timely(&self) -> [Vec<SetName>; 2] {
        let (waits, now) = (self.0.borrow(), Instant::now());
        let (late, timely) = waits.keys().cloned().partition(|set| waits[set].deadline <= now);
        [late, timely]
    }
}

/// What the history calls the commit that a load makes.
pub fn operation_of_load(set: &SetName) -> String {
    format!("load {set}")
}

impl EngineHandle {
    /// When a set's last load is rolled back, unless it is confirmed.
    pub fn confirm_deadline(&self, set: &SetName) -> Option<SystemTime> {
        let own = self.waiting_loads.get(set).map(|wait| wait.time.end);
        own.or_else(|| self.waiting_commit_of(set)?.confirm_deadline)
    }

    /// The commit that a load of this set has made, if that waits.
    pub(super) fn waiting_commit_of(&self, set: &SetName) -> Option<Commit> {
        let owner = self.state.borrow().owners.get(&set.owner)?.clone();
        let waiting = owner.last_commit().filter(|_| owner.deadline.is_some());
        waiting.filter(|commit| commit.operation == operation_of_load(set)).cloned()
    }
}

impl Engine {
    /// Confirms the commit that is meant; and without a revision, the owner's loads too.
    /// Returns that commit, and the sets of those loads.
    pub fn confirm_all(
        &mut self,
        author: &str,
        owner: &str,
        revision: u64,
        validate_only: bool,
    ) -> Result<(Option<Commit>, Vec<SetName>), Failure> {
        let [_, mut sets] = self.layers.waits.late_and_timely();
        sets.retain(|set| set.owner == owner && revision == 0);
        let commit = match self.confirm(author, owner, revision, validate_only) {
            Err(failure) if failure.reason == ErrorReason::NothingToConfirm && !sets.is_empty() => {
                None
            }
            outcome => Some(outcome?),
        };
        if !validate_only {
            sets.iter().try_for_each(|set| self.keep_load(author, set))?;
        }
        Ok((commit, sets))
    }

    pub fn confirm_set(&mut self, writer: &SetWriter, set: &SetName) -> Result<(), Failure> {
        let &SetWriter { ref author, validate_only, .. } = writer;
        if let Some(Commit { revision, .. }) = self.handle.waiting_commit_of(set) {
            return self.confirm(author, &set.owner, revision, validate_only).map(drop);
        }
        let [_, timely] = self.layers.waits.late_and_timely();
        if !timely.contains(set) {
            let cause = format!(
                "no load of the {set} is waiting to be confirmed; the log shows whether it was rolled back"
            );
            return Err(Failure::new(ErrorReason::NothingToConfirm, cause));
        }
        if validate_only { Ok(()) } else { self.keep_load(author, set) }
    }

    pub(super) fn roll_back_late_loads(&mut self) -> Result<(), Failure> {
        let mut failure = None;
        for (set, earlier) in self.layers.waits.fallbacks_due(Instant::now()) {
            if let Err(error) = self.roll_back_late_load(&set, earlier) {
                let cause = format!("cannot store the rollback of the {set}: {error}");
                failure = Some(Failure::new(error.reason, cause));
            }
        }
        self.handle.set_problem(Problem::SetRollback, failure.as_ref().map(Failure::to_string));
        failure.map_or(Ok(()), Err)
    }

    /// Rolls back an owner's waiting commit, with the load that made it if one did.
    pub(super) fn roll_back_waiting_commit(
        &mut self,
        owner: &str,
        author: &str,
    ) -> Result<Option<Commit>, Failure> {
        let mut sets = self.layers.loaded.keys().filter(|set| set.owner == owner);
        let loaded = sets.find(|set| self.handle.waiting_commit_of(set).is_some()).cloned();
        let receipt = self.commit(Write::new(owner, author, Change::Rollback(0)))?;
        // The list now lies unused, but a later policy that declares the set as `{}` would enforce it.
        if let Some(set) = loaded {
            let outcome = self.earlier_list(&set).and_then(|list| self.restore(author, &set, list));
            outcome.unwrap_or_else(|failure| tracing::error!("{failure}"));
        }
        Ok(receipt.commit)
    }

    fn keep_load(&mut self, author: &str, set: &SetName) -> Result<(), Failure> {
        self.store.save(&[Edit::Sets(SetEdit::Confirm(set))])?;
        self.layers.waits.set(set, None);
        tracing::info!(author, owner = set.owner, "confirm {set}");
        Ok(())
    }

    fn roll_back_late_load(&mut self, set: &SetName, earlier: Arc<List>) -> Result<(), Failure> {
        let Err(failure) = self.restore(TIMER, set, earlier.clone()) else { return Ok(()) };
        // A full disk must not keep an operator locked out. The stored deadline has passed, so a
        // restart comes to the same rollback.
        self.replace_loaded(set, earlier, &[]).and(Err(failure))
    }
}
