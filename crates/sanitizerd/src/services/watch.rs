//! Tells a reader how the policies differ from what it was last told.
//!
//! Nothing is queued for it. A slow reader gets one larger difference in place of many small ones.

use std::collections::HashSet;
use std::sync::Arc;

use prost::Message;
use sanitizer_api::v1::watch_policy_response::{Checkpoint, Event, RuleChanges};
use sanitizer_api::v1::{PolicyPart, WatchPolicyResponse};
use sanitizer_api::{Failure, convert, parts};
use sanitizer_policy::Policy;
use tokio::sync::watch;

use super::streams::Outlet;
use crate::engine::{Owner, State};

/// Commits listed in one checkpoint.
const MAX_LISTED: usize = 500;

pub fn policy_parts<'a>(
    policy: &'a Policy,
    etag: &str,
) -> impl Iterator<Item = PolicyPart> + use<'a> {
    let head = PolicyPart {
        head: Some(convert::head_to_api(policy)),
        policy_etag: etag.to_owned(),
        rules: Vec::new(),
    };
    let runs = parts::runs(policy.rules.iter().map(rule_to_api));
    [head].into_iter().chain(runs.map(|rules| PolicyPart { rules, ..Default::default() }))
}

fn rule_to_api(rule: &Arc<sanitizer_policy::Rule>) -> sanitizer_api::v1::Rule {
    convert::rule_to_api(rule)
}

pub async fn feed(
    mut states: watch::Receiver<Arc<State>>,
    is_watched: impl Fn(&str) -> bool,
    outlet: Outlet<WatchPolicyResponse>,
) -> Result<(), Failure> {
    let send = |event| outlet.send(WatchPolicyResponse { event: Some(event) });
    let mut told: Option<Arc<State>> = None;
    loop {
        let state = states.borrow_and_update().clone();
        let known = told
            .iter()
            .flat_map(|told| told.owners.keys())
            .filter(|name| !state.owners.contains_key(*name));
        let names: Vec<_> =
            known.chain(state.owners.keys()).filter(|name| is_watched(name)).cloned().collect();
        for name in names {
            let (old, new) =
                (told.as_ref().and_then(|told| told.owners.get(&name)), state.owner(&name));
            if old.is_some_and(|old| old.etag == new.etag) {
                continue;
            }
            match old.and_then(|old| rule_changes(&old.policy, &new)) {
                Some(changes) => send(Event::Changes(changes)).await?,
                None => {
                    for part in policy_parts(&new.policy, &new.etag) {
                        send(Event::Part(part)).await?;
                    }
                }
            }
        }
        if let Some(checkpoint) = checkpoint(told.as_deref(), &state, &is_watched) {
            send(Event::Checkpoint(checkpoint)).await?;
        }
        told = Some(state);
        if states.changed().await.is_err() {
            return Ok(());
        }
    }
}

/// `None` if deleting, replacing and appending cannot lead there, or not in one message.
fn rule_changes(old: &Policy, owner: &Owner) -> Option<RuleChanges> {
    let new = &owner.policy;
    if old.head() != new.head() {
        return None;
    }
    let names: HashSet<_> = new.rules.iter().map(|rule| &rule.name).collect();
    let (kept, deleted): (Vec<_>, Vec<_>) =
        old.rules.iter().partition(|rule| names.contains(&rule.name));
    if kept.iter().zip(&new.rules).any(|(kept, new)| kept.name != new.name) {
        return None;
    }
    let differing =
        new.rules.iter().enumerate().filter(|(position, rule)| kept.get(*position) != Some(rule));
    let mut runs = parts::runs(differing.map(|(_, rule)| rule_to_api(rule)));
    let changes = RuleChanges {
        owner: new.owner.clone(),
        deleted: deleted.iter().map(|rule| rule.name.clone()).collect(),
        put: runs.next().unwrap_or_default(),
        policy_etag: owner.etag.clone(),
    };
    (runs.next().is_none() && changes.encoded_len() <= 2 * parts::PART_BYTES).then_some(changes)
}

/// `None` if no watched owner has made a commit since the reader was last told.
fn checkpoint(
    told: Option<&State>,
    state: &State,
    is_watched: impl Fn(&str) -> bool,
) -> Option<Checkpoint> {
    let Some(told) = told else {
        return Some(Checkpoint { revision: state.revision, ..Default::default() });
    };
    let watched = state.owners.iter().filter(|(name, _)| is_watched(name));
    let made: u64 = watched
        .map(|(name, owner)| owner.commits_made.saturating_sub(told.owner(name).commits_made))
        .sum();
    let mut commits = state.commits(&is_watched);
    commits.retain(|commit| commit.revision > told.revision);
    let listed = commits.split_off(commits.len().saturating_sub(MAX_LISTED));
    (!listed.is_empty()).then(|| Checkpoint {
        revision: state.revision,
        commits_omitted: made.saturating_sub(listed.len() as u64),
        commits: listed.into_iter().map(Into::into).collect(),
    })
}
