//! What a write to a policy leaves: an entry in the history, and an answer.

use std::sync::Arc;
use std::time::SystemTime;

use sanitizer_policy::{Policy, Rule, Warning};

/// An entry in an owner's history.
#[derive(Clone)]
pub struct Commit {
    /// 0 in the answer to a dry run.
    pub revision: u64,
    pub owner: String,
    pub author: String,
    pub time: SystemTime,
    pub operation: String,
    pub comment: String,
    pub rules: RuleCounts,
    pub policy_etag: String,
    /// When the commit is rolled back, for as long as it waits to be confirmed.
    pub confirm_deadline: Option<SystemTime>,
}

/// What a commit has done to its owner's rules, and how many it leaves.
#[derive(Clone, Copy, Default)]
pub struct RuleCounts {
    pub created: u32,
    pub updated: u32,
    pub deleted: u32,
    pub total: u32,
}

impl RuleCounts {
    pub fn between(old: &Policy, new: &Policy) -> Self {
        let changes = old.rule_changes(new);
        Self {
            created: changes.created.len() as u32,
            updated: changes.updated.len() as u32,
            deleted: changes.deleted.len() as u32,
            total: new.rules.len() as u32,
        }
    }
}

/// The answer to a write. It is stored if the write has a request id, so that a retry gets it again.
pub struct Receipt {
    /// `None` if the write has changed nothing.
    pub commit: Option<Commit>,
    pub policy_etag: String,
    pub warnings: Vec<Warning>,
    pub warnings_omitted: u32,
    /// The rule that was created or updated, if the write was about one rule.
    pub rule: Option<Arc<Rule>>,
}
