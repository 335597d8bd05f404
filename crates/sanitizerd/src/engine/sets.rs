//! What sets hold beside their policies, and the writes to a set as a whole.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

use ipnet::IpNet;
use sanitizer_abi::limits::MAX_LISTED_ENTRIES;
use sanitizer_api::Failure;
use sanitizer_api::v1::{self, ErrorReason};
use sanitizer_dataplane::{Members, monotonic_time};
use sanitizer_policy::sets::{Entry, List, NEVER_BAN};
use sanitizer_policy::text::quoted;
use sanitizer_policy::{Host, Policy, Ruleset, Warning};

use super::commit::current_host;
use super::{Change, Engine, Write, compile, kernel_failure};
use crate::sets::{Contents, SetName, lockouts};
use crate::store::{Edit, SetEdit, Store};

const MAX_WARNINGS: usize = 20;

/// Who writes to a set.
pub struct Writer {
    pub author: String,
    pub address: Option<IpAddr>,
    pub validate_only: bool,
}

/// A set that leaves its policy keeps these until its owner's next commit, for a rollback.
pub struct Layers {
    pub members: Arc<Members>,
    pub loaded: BTreeMap<SetName, Arc<List>>,
    /// Each with the time at which it expires.
    pub added: BTreeMap<SetName, BTreeMap<IpNet, Option<SystemTime>>>,
}

impl Layers {
    /// Reads the store, and puts the added entries into the kernel.
    pub fn load(store: &Store, members: Arc<Members>) -> Result<Self, Failure> {
        let mut layers =
            Self { members, loaded: store.loads()?.into_iter().collect(), added: BTreeMap::new() };
        for (set, prefix, expires) in store.added_entries()? {
            layers.put(&set, prefix, expires)?;
            layers.added.entry(set).or_default().insert(prefix, expires);
        }
        Ok(layers)
    }

    /// Tells the kernel of an added entry.
    pub fn put(
        &self,
        set: &SetName,
        prefix: IpNet,
        expires: Option<SystemTime>,
    ) -> Result<(), Failure> {
        let left = expires.map(|time| time.duration_since(SystemTime::now()).unwrap_or_default());
        self.members
            .add(set.id(), prefix, left.map(|left| monotonic_time() + left))
            .map_err(kernel_failure)
    }

    /// Gives each open set what was loaded into it.
    pub fn fill(&self, ruleset: &mut Ruleset) -> Result<(), Failure> {
        for set in ruleset.sets.iter_mut().filter(|set| set.is_open) {
            set.lists = self.loaded.get(&SetName::of(set)).cloned().into_iter().collect();
        }
        let count: usize = ruleset.sets.iter().map(|set| set.entry_count()).sum();
        if count <= MAX_LISTED_ENTRIES {
            return Ok(());
        }
        let cause = format!(
            "all sets together would list {count} entries, more than the limit of {MAX_LISTED_ENTRIES}"
        );
        Err(Failure::new(ErrorReason::LimitExceeded, cause))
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
        let own = self.loaded.keys().chain(self.added.keys()).filter(|set| set.owner == owner);
        own.filter(|set| !policies.iter().any(|policy| policy.sets.contains_key(&set.name)))
            .cloned()
            .collect()
    }

    /// Drops all that a set holds, once the store has.
    pub fn forget(&mut self, set: &SetName) {
        self.loaded.remove(set);
        let mut added = self.added.remove(set).unwrap_or_default().into_keys();
        let outcome =
            added.try_for_each(|prefix| self.members.remove(set.id(), prefix)).and_then(|()| {
                let mut own = self
                    .members
                    .bans(monotonic_time())?
                    .into_iter()
                    .filter(|ban| ban.0 == set.id());
                own.try_for_each(|(id, prefix, _)| self.members.lift_ban(id, prefix))
            });
        outcome.unwrap_or_else(|error| tracing::error!("{error}"));
    }
}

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

impl Engine {
    pub fn load_set(
        &mut self,
        writer: &Writer,
        set: &SetName,
        list: List,
    ) -> Result<v1::LoadSetResponse, Failure> {
        self.catch_up()?;
        let (policy, list) = (self.state().owner(&set.owner).policy.clone(), Arc::new(list));
        let mut warnings = self.lockouts(writer, set, &list)?;
        if !policy.rules.iter().any(|rule| rule.uses_set(&set.name)) && set.name != NEVER_BAN {
            warnings.push(format!("no rule names @{}, so it has no effect yet", set.name));
        }
        let is_open = policy.sets.get(&set.name).is_some_and(|declared| declared.is_open());
        let open = |engine: &mut Self, validate_only| {
            let mut opened = Policy::clone(&policy);
            opened.sets.insert(set.name.clone(), Arc::default());
            engine.commit_sets(writer, validate_only, opened, format!("load {set}"))
        };

        // While the policy gives the list, a loaded one lies unused; so the commit is the one step.
        let mut commit = if is_open { None } else { open(self, true)? };
        if !writer.validate_only {
            self.replace_loaded(set, list.clone(), &[])?;
            commit = if is_open { None } else { open(self, false)? };
            tracing::info!(
                author = writer.author,
                owner = set.owner,
                entries = list.len(),
                "load {set}"
            );
        }
        Ok(v1::LoadSetResponse { listed_count: list.len() as u32, commit, warnings })
    }

    pub fn delete_set(
        &mut self,
        writer: &Writer,
        set: &SetName,
    ) -> Result<v1::DeleteSetResponse, Failure> {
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
        let commit =
            self.commit_sets(writer, writer.validate_only, policy, format!("delete {set}"))?;
        if !writer.validate_only {
            self.store.save(&[Edit::Sets(SetEdit::Forget(set))])?;
            self.layers.forget(set);
        }
        Ok(v1::DeleteSetResponse { commit })
    }

    /// Stores a set's new list with further edits, and puts it in force if the set is open.
    pub(super) fn replace_loaded(
        &mut self,
        set: &SetName,
        list: Arc<List>,
        more: &[Edit],
    ) -> Result<(), Failure> {
        let old = self.layers.loaded.insert(set.clone(), list.clone());
        let edits = [&[Edit::Sets(SetEdit::Load(set, &list))], more].concat();
        let view = self.shared.sets();
        let mut replace = || match view.set(set) {
            Ok(enforced) if enforced.is_open => {
                let (ruleset, host) = (view.enforced.ruleset.clone(), current_host()?);
                let tables = compile(&ruleset, &host)?.tables;
                self.enforce(view.enforced.revision, ruleset, &host, tables, &edits)
            }
            _ => Ok(self.store.save(&edits)?),
        };
        let outcome = replace();
        if outcome.is_err() {
            self.layers.loaded.remove(set);
            self.layers.loaded.extend(old.map(|old| (set.clone(), old)));
        }
        outcome
    }

    /// Warnings about new entries of a set.
    pub(super) fn lockouts(
        &self,
        writer: &Writer,
        set: &SetName,
        new: &List,
    ) -> Result<Vec<String>, Failure> {
        let (policy, view) = (self.state().owner(&set.owner).policy.clone(), self.shared.sets());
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

    /// Tells the kernel whom bans spare, and which addresses may answer with cookies.
    pub(super) fn describe_host(&self, ruleset: &Ruleset, host: &Host) -> Result<(), Failure> {
        let gateways = ruleset.bans().then(sanitizer_dataplane::gateways).transpose();
        let gateways = gateways.map_err(kernel_failure)?.unwrap_or_default();
        self.layers.members.set_host(&host.addresses, &gateways).map_err(kernel_failure)
    }

    fn commit_sets(
        &mut self,
        writer: &Writer,
        validate_only: bool,
        policy: Policy,
        operation: String,
    ) -> Result<Option<v1::Commit>, Failure> {
        let mut write =
            Write::new(&policy.owner.clone(), &writer.author, Change::Sets(policy, operation));
        write.options.validate_only = validate_only;
        Ok(self.write(write)?.result.unwrap_or_default().commit)
    }
}
