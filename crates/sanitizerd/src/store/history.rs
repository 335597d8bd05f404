//! Reads commits, their policies and their receipts.

use std::collections::BTreeMap;

use rusqlite::OptionalExtension;
use sanitizer_api::etag::etag_of_bytes;
use sanitizer_policy::Policy;

use super::{Error, Store, messages};
use crate::model::{Commit, Receipt};

/// What a start needs to know of one owner.
pub struct History {
    /// Oldest first, each with the size of its policy and of the lists that it brought. Never empty.
    pub commits: Vec<(Commit, usize)>,
    /// The policy that the last commit left.
    pub policy: Policy,
    /// The policy before that, if the last commit waits to be confirmed.
    pub fallback: Option<Policy>,
}

impl Store {
    /// Reads the owners' policies one at a time, as the iterator advances.
    pub fn histories(&self) -> Result<impl Iterator<Item = Result<History, Error>>, Error> {
        let mut by_owner = BTreeMap::<_, Vec<_>>::new();
        for (commit, bytes) in self.commits()? {
            by_owner.entry(commit.owner.clone()).or_default().push((commit, bytes));
        }
        Ok(by_owner.into_iter().map(|(owner, commits)| {
            let (last, _) = commits.last().expect("an owner is known by its commits");
            let policy = self.policy(last)?;
            let before = |_| match commits.iter().nth_back(1) {
                Some((commit, _)) => self.policy(commit),
                None => Ok(Policy::empty(&owner)),
            };
            let fallback = last.confirm_deadline.map(before).transpose()?;
            Ok(History { commits, policy, fallback })
        }))
    }

    /// Every commit, oldest first, with the size of its policy and of the lists that it brought.
    fn commits(&self) -> Result<Vec<(Commit, usize)>, Error> {
        let lists = "SELECT coalesce(sum(new_bytes), 0) FROM commit_lists WHERE revision = commits.revision";
        let rows: Vec<(Vec<u8>, u32)> = self.rows(&format!(
            "SELECT summary, length(policy) + ({lists}) FROM commits ORDER BY revision"
        ))?;
        rows.iter().map(|(summary, bytes)| Ok((self.decode(summary)?, *bytes as usize))).collect()
    }

    /// The policy that a commit left.
    pub fn policy(&self, commit: &Commit) -> Result<Policy, Error> {
        let query = "SELECT policy FROM commits WHERE revision = ?";
        let bytes: Option<Vec<u8>> = self
            .run(|db| db.query_row(query, [commit.revision as i64], |row| row.get(0)).optional())?;
        let damaged = |cause: &dyn std::fmt::Display| {
            self.damaged(&format!("the policy of revision {}: {cause}", commit.revision))
        };
        let bytes = bytes
            .filter(|bytes| etag_of_bytes(bytes) == commit.policy_etag)
            .ok_or_else(|| damaged(&"its checksum is wrong"))?;
        let mut policy = messages::decode_policy(&bytes).map_err(|cause| damaged(&cause))?;
        if policy.owner != commit.owner {
            return Err(damaged(&"it is another owner's"));
        }
        self.attach_lists(&mut policy)?;
        Ok(policy)
    }

    /// The hash of the request that had this id, and its answer.
    pub fn receipt(
        &self,
        owner: &str,
        request_id: &str,
    ) -> Result<Option<(String, Receipt)>, Error> {
        let query = "SELECT request_hash, receipt FROM receipts WHERE owner = ? AND request_id = ?";
        let row: Option<(String, Vec<u8>)> = self
            .run(|db| db.query_row(query, [owner, request_id], |row| row.try_into()).optional())?;
        row.map(|(hash, receipt)| Ok((hash, self.decode(&receipt)?))).transpose()
    }
}
