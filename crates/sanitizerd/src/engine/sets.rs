//! What sets hold beside their policies, and the deletion of a set.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

use ipnet::IpNet;
use sanitizer_api::{ErrorReason, Failure};
use sanitizer_dataplane::{Members, monotonic_time};
use sanitizer_policy::sets::{Entry, List, SetId};
use sanitizer_policy::{Host, Policy, Ruleset, Warning};
use sanitizer_text::quoted;

use super::added::Added;
use super::commit::current_host;
use super::waiting::{Wait, Waits};
use super::{Change, Engine, Write, WriteOptions};
use crate::failure::kernel_failure;
use crate::model::{Commit, SetName};
use crate::sets::{Contents, lockouts};
use crate::store::{Edit, SetEdit, Store};

const MAX_WARNINGS: usize = 20;

/// Who writes to a set.
pub struct SetWriter {
    pub author: String,
    pub address: Option<IpAddr>,
    pub validate_only: bool,
    /// Whether it may write only to some sets.
    pub is_limited: bool,
}

/// What sets hold beside their policies: loaded lists, added entries and bans. A set that leaves its
/// policy keeps them until its owner's next commit, for a rollback.
pub struct Layers {
    pub members: Arc<Members>,
    pub loaded: BTreeMap<SetName, Arc<List>>,
    pub added: Added,
    pub waits: Waits,
}

impl Layers {
    /// Reads the store, and puts the added entries into the kernel.
    pub fn load(store: &Store, members: Arc<Members>) -> Result<Self, Failure> {
        let loaded = store.loads()?.into_iter().collect();
        let layers = Self { members, loaded, added: Added::default(), waits: Waits::default() };
        for (set, time) in store.waiting_loads()? {
            let earlier =
                store.earlier_load(&set)?.unwrap_or_else(|| Arc::new(List::from_iter([])));
            layers.waits.set(&set, Some(Wait::new(time, earlier)));
        }
        for (set, prefix, expires) in store.added_entries()? {
            layers.put(set.id(), prefix, expires)?;
            layers.added.insert(set, &[prefix], expires);
        }
        Ok(layers)
    }

    /// Tells the kernel of an added entry.
    pub fn put(
        &self,
        set: SetId,
        prefix: IpNet,
        expires: Option<SystemTime>,
    ) -> Result<(), Failure> {
        let left = expires.map(|time| time.duration_since(SystemTime::now()).unwrap_or_default());
        self.members
            .add(set, prefix, left.map(|left| monotonic_time() + left))
            .map_err(kernel_failure)
    }

    /// Gives each open set what was loaded into it.
    pub fn fill(&self, ruleset: &mut Ruleset) {
        for set in ruleset.sets.iter_mut().filter(|set| set.is_open) {
            set.lists = self.loaded.get(&SetName::of(set)).cloned().into_iter().collect();
        }
    }

    /// Warnings about all that a policy's sets would hold. `ruleset` has been filled.
    pub fn lockouts(
        &self,
        policy: &Policy,
        ruleset: &Ruleset,
        host: &Host,
        caller: Option<IpAddr>,
    ) -> Vec<Warning> {
        let sets = Contents { ruleset, members: &self.members, now: monotonic_time() };
        lockouts(policy, host, caller, |set, address| sets.entry_in(&policy.owner, set, address))
    }

    /// The sets of an owner that hold something, and that none of these policies has.
    pub fn abandoned(&self, owner: &str, policies: &[&Policy]) -> Vec<SetName> {
        let own =
            self.loaded.keys().cloned().chain(self.added.sets()).filter(|set| set.owner == owner);
        own.filter(|set| !policies.iter().any(|policy| policy.sets.contains_key(&set.name)))
            .collect()
    }

    /// Drops all that a set holds. The store must have forgotten the set already.
    pub fn forget(&mut self, set: &SetName) {
        self.loaded.remove(set);
        self.waits.set(set, None);
        let mut added = self.added.remove_all(set);
        let outcome =
            added.try_for_each(|prefix| self.members.remove(set.id(), prefix)).and_then(|()| {
                let own = self
                    .members
                    .bans(monotonic_time())?
                    .into_iter()
                    .filter(|ban| ban.0 == set.id());
                own.for_each(|(id, prefix, _)| self.members.lift_ban(id, prefix));
                Ok(())
            });
        outcome.unwrap_or_else(|error| tracing::error!("{error}"));
    }
}

impl Engine {
    pub fn delete_set(
        &mut self,
        writer: &SetWriter,
        set: &SetName,
    ) -> Result<Option<Commit>, Failure> {
        self.catch_up()?;
        let mut policy = Policy::clone(&self.state().owner(&set.owner).policy);
        policy.sets.remove(&set.name).ok_or_else(|| set.not_found())?;
        let rule = policy.rules.iter().find(|rule| rule.uses_set(&set.name));
        let alerts = policy.alert_bans.iter().any(|order| order.ban.set == set.name);
        let user = rule.map(|rule| format!("the rule {}", quoted(&rule.name)));
        if let Some(user) = user.or(alerts.then(|| "\"alert_bans\"".into())) {
            let cause = format!("{user} names the {set}; change that first");
            return Err(Failure::of_field(ErrorReason::SetInUse, "name", cause));
        }
        let options = WriteOptions { validate_only: writer.validate_only, ..Default::default() };
        let commit = self.commit_sets(writer, options, policy, format!("delete {set}"))?;
        if !writer.validate_only {
            self.store.save(&[Edit::Sets(SetEdit::Forget(set))])?;
            self.layers.forget(set);
        }
        Ok(commit)
    }

    /// Warnings about new entries of a set.
    pub(super) fn lockouts(
        &self,
        writer: &SetWriter,
        set: &SetName,
        new: &List,
    ) -> Result<Vec<String>, Failure> {
        let (policy, view) = (self.state().owner(&set.owner).policy.clone(), self.handle.sets());
        let find = |name: &str, address: IpAddr| -> Option<Entry> {
            if name == set.name {
                return new.find(address.into());
            }
            view.contents().entry_in(&set.owner, name, address)
        };
        let drops =
            policy.rules.iter().filter(|rule| rule.dropped_sets().any(|name| name == set.name));
        let concerned = Policy { rules: drops.cloned().collect(), ..Policy::empty(&set.owner) };
        let warnings = lockouts(&concerned, &current_host()?, writer.address, find);
        Ok(warnings.iter().take(MAX_WARNINGS).map(ToString::to_string).collect())
    }

    /// Tells the kernel whom bans spare, and which addresses may answer.
    pub(super) fn describe_host(&self, ruleset: &Ruleset, host: &Host) -> Result<(), Failure> {
        let around =
            sanitizer_dataplane::Surroundings::for_policy(ruleset).map_err(kernel_failure)?;
        self.layers.members.set_host(&host.addresses, &around).map_err(kernel_failure)
    }

    pub(super) fn commit_sets(
        &mut self,
        writer: &SetWriter,
        options: WriteOptions,
        policy: Policy,
        operation: String,
    ) -> Result<Option<Commit>, Failure> {
        let mut write =
            Write::new(&policy.owner.clone(), &writer.author, Change::Sets(policy, operation));
        write.options = options;
        Ok(self.write(write)?.commit)
    }
}
