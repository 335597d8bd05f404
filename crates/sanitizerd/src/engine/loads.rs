//! Loads, which replace a set's list, and their rollback.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use sanitizer_api::{ErrorReason, Failure};
use sanitizer_lists::check_succession;
use sanitizer_policy::Policy;
use sanitizer_policy::sets::{List, NEVER_BAN};

use super::commit::{check_wait, current_host};
use super::waiting::{Wait, operation_of_load};
use super::{Engine, SetWriter, WriteOptions, compile, room};
use crate::model::{Commit, SetName};
use crate::store::{Edit, SetEdit};

/// A new list for a set, and the terms on which it is taken.
pub struct Load {
    pub list: Arc<List>,
    pub force: bool,
    pub confirm_within: Option<Duration>,
}

pub struct LoadOutcome {
    pub listed_count: usize,
    /// The commit that has declared the set as `{}`, if the policy did not have it so.
    pub commit: Option<Commit>,
    pub warnings: Vec<String>,
    pub confirm_deadline: Option<SystemTime>,
    /// Whether the set had this list already.
    pub unchanged: bool,
}

pub struct RollbackOutcome {
    pub listed_count: usize,
    /// The commit that has undone the one which the load made, if that was waiting.
    pub commit: Option<Commit>,
    pub warnings: Vec<String>,
}

impl Engine {
    pub fn load_set(
        &mut self,
        writer: &SetWriter,
        set: &SetName,
        load: &Load,
    ) -> Result<LoadOutcome, Failure> {
        let wait = load.confirm_within.map(check_wait).transpose();
        let wait = wait.map_err(|failure| failure.within("start"))?;
        self.catch_up()?;
        let (policy, list) = (self.state().owner(&set.owner).policy.clone(), &load.list);
        let is_open = policy.sets.get(&set.name).is_some_and(|declared| declared.is_open());
        let earlier = self.list_in_force(set);
        let mut outcome = LoadOutcome {
            listed_count: list.len(),
            commit: None,
            warnings: self.lockouts(writer, set, list)?,
            confirm_deadline: self.handle.confirm_deadline(set).filter(|_| is_open),
            unchanged: is_open && earlier.digest() == list.digest(),
        };
        if !policy.rules.iter().any(|rule| rule.uses_set(&set.name)) && set.name != NEVER_BAN {
            outcome.warnings.push(format!("no rule names @{}, so it has no effect yet", set.name));
        }

        // A second load that waited would fall back on a list that nobody confirmed.
        let is_retry = outcome.unchanged && wait.is_some();
        if outcome.confirm_deadline.is_some() && !is_retry {
            let cause =
                format!("the last load of the {set} is waiting; confirm it or roll it back first");
            return Err(Failure::new(ErrorReason::ConfirmationPending, cause));
        }
        // The commit's dry run comes first: if that is refused, the advice to use --force would not help.
        if !is_open {
            outcome.commit = self.open_set(writer, set, load, true)?;
        }
        if !load.force {
            let refusal = |leap| Failure::new(ErrorReason::SuspectList, format!("{set}: {leap}"));
            check_succession(&earlier, list).map_err(refusal)?;
        }
        let enforced = self.handle.sets().enforced;
        room::check_load(writer, &enforced.ruleset, &self.layers.waits, set, list.len())?;
        if writer.validate_only {
            return Ok(outcome);
        }

        let now = SystemTime::now();
        if outcome.unchanged {
            let edits = [SetEdit::Load(set, list), SetEdit::Date(set, list.digest(), now)];
            self.replace_loaded(set, list.clone(), &edits.map(Edit::Sets))?;
        } else {
            let wait =
                wait.filter(|_| is_open).map(|wait| Wait::new(now..now + wait, earlier.clone()));
            self.supersede(set, &earlier, list, wait)?;
        }
        // While the policy gives the list, a loaded one lies unused; so the commit is the one step.
        if !is_open {
            outcome.commit = self.open_set(writer, set, load, false)?;
        }
        tracing::info!(
            author = writer.author,
            owner = set.owner,
            entries = list.len(),
            forced = load.force.then_some(true),
            "load {set}"
        );
        Ok(LoadOutcome { confirm_deadline: self.handle.confirm_deadline(set), ..outcome })
    }

    pub fn roll_back_set(
        &mut self,
        writer: &SetWriter,
        set: &SetName,
    ) -> Result<RollbackOutcome, Failure> {
        self.catch_up()?;
        if !self.handle.sets().set(set)?.is_open {
            let cause = format!("the policy gives the list of the {set}; roll the policy back");
            return Err(Failure::new(ErrorReason::NoEarlierList, cause));
        }
        let list = self.earlier_list(set)?;
        let mut outcome = RollbackOutcome {
            listed_count: list.len(),
            commit: None,
            warnings: self.lockouts(writer, set, &list)?,
        };
        match self.handle.waiting_commit_of(set) {
            _ if writer.validate_only => {}
            Some(_) => {
                outcome.commit = self.roll_back_waiting_commit(&set.owner, &writer.author)?
            }
            None => self.restore(&writer.author, set, list)?,
        }
        Ok(outcome)
    }

    pub(super) fn earlier_list(&self, set: &SetName) -> Result<Arc<List>, Failure> {
        self.store.earlier_load(set)?.ok_or_else(|| {
            Failure::new(ErrorReason::NoEarlierList, format!("the {set} has no load to roll back"))
        })
    }

    /// Puts a set's earlier list in force, and keeps the present one in its place.
    pub(super) fn restore(
        &mut self,
        author: &str,
        set: &SetName,
        earlier: Arc<List>,
    ) -> Result<(), Failure> {
        let entries = earlier.len();
        self.replace_loaded(set, earlier, &[Edit::Sets(SetEdit::RollBack(set))])?;
        self.layers.waits.set(set, None);
        tracing::info!(author, owner = set.owner, entries, "roll back {set}");
        Ok(())
    }

    /// Stores the edits and gives a set this list, which is then in force if the set is open.
    pub(super) fn replace_loaded(
        &mut self,
        set: &SetName,
        list: Arc<List>,
        edits: &[Edit],
    ) -> Result<(), Failure> {
        let digest = list.digest();
        let old = self.layers.loaded.insert(set.clone(), list);
        let is_change = old.as_ref().is_none_or(|old| old.digest() != digest);
        let view = self.handle.sets();
        let mut replace = || match view.set(set) {
            Ok(enforced) if enforced.is_open && is_change => {
                let (mut ruleset, host) = (view.enforced.ruleset.clone(), current_host()?);
                self.layers.fill(&mut ruleset);
                room::check_lists(&view.enforced.ruleset, &ruleset, &self.layers.waits)?;
                let compiled = compile(&ruleset, &host)?;
                self.enforce(view.enforced.revision, ruleset, &host, compiled, edits)
            }
            _ => Ok(self.store.save(edits)?),
        };
        let outcome = replace();
        // If the new list equals the old one, the old one stays, since the tables share it.
        if outcome.is_err() || !is_change {
            self.layers.loaded.remove(set);
            self.layers.loaded.extend(old.map(|old| (set.clone(), old)));
        }
        outcome
    }

    /// Gives a set a new list, and keeps `earlier` for a rollback.
    fn supersede(
        &mut self,
        set: &SetName,
        earlier: &List,
        list: &Arc<List>,
        wait: Option<Wait>,
    ) -> Result<(), Failure> {
        let edits = [
            SetEdit::KeepEarlier(set, earlier, wait.as_ref().map(|wait| &wait.time)),
            SetEdit::Load(set, list),
            SetEdit::Date(set, list.digest(), SystemTime::now()),
        ];
        let before = self.layers.waits.set(set, wait.clone());
        self.replace_loaded(set, list.clone(), &edits.map(Edit::Sets))
            .inspect_err(|_| _ = self.layers.waits.set(set, before))
    }

    /// All that a set lists, whether it was loaded or the policy gives it.
    fn list_in_force(&self, set: &SetName) -> Arc<List> {
        let view = self.handle.sets();
        match view.set(set).map_or(&[][..], |enforced| &enforced.lists) {
            [list] => list.clone(),
            lists => Arc::new(lists.iter().flat_map(|list| list.iter()).collect()),
        }
    }

    /// Makes the commit that declares a set as `{}`.
    fn open_set(
        &mut self,
        writer: &SetWriter,
        set: &SetName,
        &Load { confirm_within, .. }: &Load,
        validate_only: bool,
    ) -> Result<Option<Commit>, Failure> {
        let mut policy = Policy::clone(&self.state().owner(&set.owner).policy);
        policy.sets.insert(set.name.clone(), Arc::default());
        let options = WriteOptions { validate_only, confirm_within, ..Default::default() };
        self.commit_sets(writer, options, policy, operation_of_load(set))
    }
}
