//! Writes to policies, their confirmation and their rollback.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use sanitizer_api::etag::etag_of_bytes;
use sanitizer_api::{ErrorReason, Failure, convert};
use sanitizer_dataplane::host::Snapshot;
use sanitizer_policy::{Host, Policy, Rule, Ruleset};
use sanitizer_text::quoted;

use super::edit::{Draft, RuleWrite};
use super::filed::{Readings, filed_lists, keep_lists};
use super::{Engine, Owner, Problem, State, compile, mitigation, room, warnings};
use crate::failure::kernel_failure;
use crate::model::{Commit, Receipt, RuleCounts};
use crate::store::{Edit, SetEdit, Setting};

const MAX_REQUEST_ID_BYTES: usize = 128;
pub(super) const MAX_COMMENT_BYTES: usize = 1024;
pub(super) const TIMER: &str = "confirm timer";
const MAX_CONFIRM_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

#[allow(clippy::large_enum_variant, reason = "there is one for each call")]
pub enum Change {
    Replace(Policy),
    /// The policy with a set declared or deleted, and that operation.
    Sets(Policy, String),
    /// The daemon's own rules against floods.
    Mitigate(Policy),
    Rule(RuleWrite),
    /// A write that could not be read fails the batch in its turn.
    Batch(Vec<Result<RuleWrite, Failure>>),
    /// To a revision, or with 0 to the one before the last.
    Rollback(u64),
}

impl Change {
    fn replacement(&self) -> Option<&Policy> {
        match self {
            Self::Replace(policy) => Some(policy),
            _ => None,
        }
    }
}

#[derive(Default)]
pub struct WriteOptions {
    /// The etag that the policy must have, unless this is empty.
    pub policy_etag: String,
    pub validate_only: bool,
    /// A retry with the same id gets the first answer again. Empty for none.
    pub request_id: String,
    /// The commit is rolled back unless it is confirmed within this time.
    pub confirm_within: Option<Duration>,
    pub comment: String,
    /// Takes lists that look like downloads that went wrong.
    pub force: bool,
}

pub struct Write {
    pub owner: String,
    pub author: String,
    /// Where the author calls from.
    pub address: Option<IpAddr>,
    /// Whether the author may learn other owners' names.
    pub sees_all: bool,
    pub change: Change,
    pub options: WriteOptions,
    /// Tells a retry from another request with the same id.
    pub request_hash: String,
    /// Stored in the same transaction.
    pub setting: Option<(Setting, String)>,
}

impl Write {
    pub fn new(owner: &str, author: &str, change: Change) -> Self {
        let (owner, author) = (owner.to_owned(), author.to_owned());
        Self {
            owner,
            author,
            address: None,
            sees_all: true,
            change,
            options: Default::default(),
            request_hash: String::new(),
            setting: None,
        }
    }
}

/// What a change comes to.
struct Planned {
    policy: Policy,
    operation: String,
    /// The rule that a write of one rule leaves.
    rule: Option<Arc<Rule>>,
}

impl Engine {
    pub fn write(&mut self, write: Write) -> Result<Receipt, Failure> {
        self.check_not_followed(&write.owner)?;
        self.catch_up().and_then(|()| self.commit(write))
    }

    /// Rolls back what is overdue. Without that, a write would put an overdue commit in force again.
    pub(super) fn catch_up(&mut self) -> Result<(), Failure> {
        match self.roll_back_unconfirmed() {
            Err(failure) if failure.reason != ErrorReason::LimitExceeded => Err(failure),
            _ => Ok(()),
        }
    }

    pub(super) fn commit(&mut self, write: Write) -> Result<Receipt, Failure> {
        let Write {
            owner: name,
            author,
            address,
            sees_all,
            change,
            options,
            request_hash,
            setting,
        } = write;
        let wait = check_options(&options).map_err(|failure| failure.within("options"))?;
        if let Some(receipt) = self.earlier_answer(&name, &options, &request_hash)? {
            return Ok(receipt);
        }
        let mut state = State::clone(&self.state());
        let mut owner = Owner::clone(&state.owner(&name));
        check_preconditions(&owner, &options, &change)?;
        if matches!(change, Change::Rollback(0)) && owner.deadline.is_none() {
            self.layers.waits.check_none_of(&name)?;
        }

        let ends_the_wait = owner.deadline.is_some();
        let is_guarded = !options.force && !matches!(change, Change::Rollback(_));
        let readings = Readings::of(change.replacement());
        let (is_own, is_of_rules) = (
            matches!(change, Change::Mitigate(_)),
            matches!(change, Change::Rule(_) | Change::Batch(_)),
        );
        let Planned { policy, operation, rule } = self.plan(&owner, change)?;
        if !is_own {
            mitigation::check_not_automatic(&owner.policy, &policy)?;
        }
        if is_guarded {
            self.layers.check_filed_lists(&policy, &owner.policy)?;
        }
        room::check_policy(&state, &policy, wait.is_some())?;
        let (mut ruleset, host) = (Ruleset::new(state.policies_with(&policy)), current_host()?);
        self.layers.fill(&mut ruleset);
        let compiled = compile(&ruleset, &host)?;
        // The confirm timer's rollback gets any room that there is.
        if !ends_the_wait {
            let enforced = self.handle.sets().enforced;
            room::check_lists(&enforced.ruleset, &ruleset, &self.layers.waits)?;
            room::check_cost(&name, enforced.cost, compiled.cost)?;
        }
        let stored = convert::encode_policy(&policy);
        let lockouts = self.layers.lockouts(&policy, &ruleset, &host, address);
        let [idle, misplaced] = {
            let kernel = self.handle.kernel();
            let hooks = kernel.dataplane.hooks();
            [warnings::idle_interfaces, warnings::passing_traffic]
                .map(|it| it(&policy, &host, hooks))
        };
        let unmatchable = compiled.warnings(&ruleset, &policy.owner, sees_all);
        let added =
            if is_of_rules { owner.policy.rule_changes(&policy).created } else { Vec::new() };
        let late = warnings::late_drops(&name, &added, &unmatchable, &ruleset, &host, sees_all);
        let all = (lockouts.into_iter())
            .chain(warnings::absent_consumer(&policy, &self.packet_io))
            .chain(misplaced)
            .chain(policy.warnings())
            .chain(unmatchable)
            .chain(late)
            .chain(idle);
        let (warnings, warnings_omitted) = warnings::listed(all);
        let (policy_etag, now) = (etag_of_bytes(&stored), SystemTime::now());
        let commit = (policy_etag != owner.etag).then(|| Commit {
            revision: if options.validate_only { 0 } else { state.revision + 1 },
            owner: name.clone(),
            author: author.clone(),
            time: now,
            operation: operation.clone(),
            comment: options.comment.clone(),
            rules: RuleCounts::between(&owner.policy, &policy),
            policy_etag: policy_etag.clone(),
            confirm_deadline: wait.map(|wait| now + wait),
        });
        let receipt =
            Receipt { commit: commit.clone(), policy_etag, warnings, warnings_omitted, rule };
        if options.validate_only {
            return Ok(receipt);
        }

        let mut edits: Vec<_> =
            setting.iter().map(|(setting, value)| Edit::Set(*setting, value)).collect();
        if !options.request_id.is_empty() {
            edits.push(Edit::AddReceipt {
                owner: &name,
                request_id: &options.request_id,
                request_hash: &request_hash,
                receipt: &receipt,
            });
        }
        let Some(commit) = commit else {
            edits.extend(readings.edits(now));
            self.store.save(&edits)?;
            tracing::info!(author, owner = name, "{operation}: no change");
            return Ok(receipt);
        };

        let lists = filed_lists(&policy, &owner.policy);
        let new_lists = lists.iter().filter(|(_, is_new)| *is_new);
        let bytes = stored.len() + new_lists.map(|(list, _)| list.byte_count()).sum::<usize>();
        let mut abandoned = self.layers.abandoned(&name, &[&policy, &owner.policy]);
        let settled = owner.settle();
        edits.extend(settled.iter().map(Edit::AmendCommit));
        edits.extend(lists.iter().map(|(list, is_new)| {
            Edit::Sets(SetEdit::Keep { revision: commit.revision, list, is_new: *is_new })
        }));
        edits.extend(readings.edits(now));
        edits.extend(owner.advance(policy, &commit, bytes).into_iter().map(Edit::ForgetCommit));
        edits.push(Edit::AddCommit { commit: &commit, policy: &stored });
        state.revision = commit.revision;
        state.owners.insert(name.clone(), Arc::new(owner));
        let forgotten = state.forget_an_empty_owner();
        if let Some(owner) = &forgotten {
            edits.extend(owner.commits().map(|commit| Edit::ForgetCommit(commit.revision)));
            edits.push(Edit::ForgetReceipts { owner: &owner.policy.owner });
            abandoned.extend(self.layers.abandoned(&owner.policy.owner, &[]));
        }
        edits.extend(state.trim_histories().into_iter().map(Edit::ForgetCommit));
        edits.extend(abandoned.iter().map(|set| Edit::Sets(SetEdit::Forget(set))));
        self.enforce(commit.revision, ruleset, &host, compiled, &edits)?;
        abandoned.iter().for_each(|set| self.layers.forget(set));
        self.handle.state.send_replace(Arc::new(state));
        tracing::info!(author, owner = name, revision = commit.revision, "{operation}");
        Ok(receipt)
    }

    /// Confirms the commit with this revision, or with 0 the one that waits.
    pub(super) fn confirm(
        &mut self,
        author: &str,
        name: &str,
        revision: u64,
        validate_only: bool,
    ) -> Result<Commit, Failure> {
        let mut state = State::clone(&self.state());
        let mut owner = Owner::clone(&state.owner(name));
        let is_meant = |commit: &Commit| match revision {
            0 => commit.confirm_deadline.is_some(),
            revision => commit.revision == revision,
        };
        let is_late = owner.deadline.is_some_and(|deadline| deadline <= Instant::now());
        let Some(last) = owner.last_commit().filter(|commit| is_meant(commit) && !is_late).cloned()
        else {
            let cause = format!(
                "no such commit of \"{name}\" is waiting to be confirmed; the history shows whether it was rolled back, and the log whether a load was"
            );
            return Err(Failure::new(ErrorReason::NothingToConfirm, cause));
        };
        let Some(settled) = owner.settle().filter(|_| !validate_only) else {
            return Ok(last);
        };
        self.store.save(&[Edit::AmendCommit(&settled)])?;
        state.owners.insert(name.to_owned(), Arc::new(owner));
        self.handle.state.send_replace(Arc::new(state));
        tracing::info!(author, owner = name, revision = settled.revision, "confirm");
        Ok(settled)
    }

    /// Rolls back each commit and each load whose time is up.
    pub fn roll_back_unconfirmed(&mut self) -> Result<(), Failure> {
        let loads = self.roll_back_late_loads();
        self.roll_back_late_commits().and(loads)
    }

    fn roll_back_late_commits(&mut self) -> Result<(), Failure> {
        let (state, now) = (self.state(), Instant::now());
        let mut failure = None;
        for (name, _) in state.owners.iter().filter(|(_, owner)| owner.is_overdue(now)) {
            if let Err(error) = self.roll_back_waiting_commit(name, TIMER) {
                failure = Some(Failure::new(
                    error.reason,
                    format!(
                        "cannot store the rollback of \"{name}\", so reads still show the unconfirmed policy: {error}"
                    ),
                ));
            }
        }
        self.handle.set_problem(Problem::Rollback, failure.as_ref().map(Failure::to_string));
        // A full disk must not keep an operator locked out. The stored deadline has passed, so a
        // restart comes to the same rollback.
        if failure.is_some() {
            self.enforce_state()?;
        }
        failure.map_or(Ok(()), Err)
    }

    fn earlier_answer(
        &self,
        owner: &str,
        options: &WriteOptions,
        hash: &str,
    ) -> Result<Option<Receipt>, Failure> {
        if options.request_id.is_empty() || options.validate_only {
            return Ok(None);
        }
        match self.store.receipt(owner, &options.request_id)? {
            Some((earlier, _)) if earlier != hash => Err(Failure::of_field(
                ErrorReason::RequestIdReused,
                "options.request_id",
                "it was used for a different request",
            )),
            found => Ok(found.map(|(_, receipt)| receipt)),
        }
    }

    fn plan(&self, owner: &Owner, change: Change) -> Result<Planned, Failure> {
        let name = &owner.policy.owner;
        let planned = |policy, operation| Planned { policy, operation, rule: None };
        Ok(match change {
            Change::Replace(policy) => planned(keep_lists(policy, &owner.policy)?, "apply".into()),
            Change::Sets(policy, operation) => planned(policy, operation),
            Change::Mitigate(policy) if policy.automatic => planned(policy, "meet a flood".into()),
            Change::Mitigate(policy) => {
                planned(policy, "withdraw the rules against a flood".into())
            }
            Change::Rule(write) => {
                let verb = match &write {
                    RuleWrite::Create(..) => "create rule".into(),
                    RuleWrite::Update { .. } => "update rule".into(),
                    RuleWrite::Delete { name, .. } => format!("delete rule {}", quoted(name)),
                };
                let mut draft = Draft::of(&owner.policy);
                let (position, policy) = (draft.write(write)?, draft.finish());
                let rule = position.map(|position| policy.rules[position].clone());
                let operation = rule
                    .as_ref()
                    .map_or(verb.clone(), |rule| format!("{verb} {}", quoted(&rule.name)));
                Planned { policy, operation, rule }
            }
            Change::Batch(writes) => {
                let (mut draft, operation) =
                    (Draft::of(&owner.policy), format!("batch of {}", writes.len()));
                draft.write_all(writes)?;
                planned(draft.finish(), operation)
            }
            Change::Rollback(0) => match owner.commits().rev().take(2).collect::<Vec<_>>()[..] {
                [_, before] => self.plan(owner, Change::Rollback(before.revision))?,
                [_] => planned(Policy::empty(name), "roll back to an empty policy".into()),
                _ => {
                    return Err(Failure::new(
                        ErrorReason::RevisionNotFound,
                        format!("\"{name}\" has no commit to roll back"),
                    ));
                }
            },
            Change::Rollback(revision) => planned(
                self.policy_at(name, revision)?,
                format!("roll back to revision {revision}"),
            ),
        })
    }
}

pub(super) fn current_host() -> Result<Host, Failure> {
    Ok(Snapshot::take().map_err(kernel_failure)?.host())
}

/// Returns how long the write may wait for its confirmation.
fn check_options(options: &WriteOptions) -> Result<Option<Duration>, Failure> {
    check_length("request_id", &options.request_id, MAX_REQUEST_ID_BYTES)?;
    check_length("comment", &options.comment, MAX_COMMENT_BYTES)?;
    options.confirm_within.map(check_wait).transpose()
}

pub(super) fn check_length(field: &str, text: &str, limit: usize) -> Result<(), Failure> {
    if text.len() <= limit {
        return Ok(());
    }
    Err(Failure::invalid(field, format!("{} bytes are more than the limit of {limit}", text.len())))
}

pub(super) fn check_wait(wait: Duration) -> Result<Duration, Failure> {
    let sound = Some(wait).filter(|wait| !wait.is_zero() && *wait <= MAX_CONFIRM_WAIT);
    sound.ok_or_else(|| {
        Failure::invalid("confirm_within", "it must be above zero, and at most a day")
    })
}

fn check_preconditions(
    owner: &Owner,
    options: &WriteOptions,
    change: &Change,
) -> Result<(), Failure> {
    let name = &owner.policy.owner;
    if !options.policy_etag.is_empty() && options.policy_etag != owner.etag {
        let cause =
            format!("the policy of \"{name}\" has changed since it was read; read it again");
        return Err(Failure::of_field(ErrorReason::EtagMismatch, "options.policy_etag", cause));
    }
    // A second commit that waited would fall back on a policy that nobody confirmed.
    let ends_the_wait = matches!(change, Change::Rollback(_)) && options.confirm_within.is_none();
    if owner.deadline.is_some() && !ends_the_wait {
        let cause =
            format!("the last commit of \"{name}\" is waiting; confirm it or roll it back first");
        return Err(Failure::new(ErrorReason::ConfirmationPending, cause));
    }
    Ok(())
}
