//! The owner whose policy comes from a fleet, and the commits that bring it.

use std::time::Duration;

use sanitizer_api::etag::policy_etag;
use sanitizer_api::{ErrorReason, Failure};
use sanitizer_fleet::{Manifest, Revision};
use sanitizer_policy::Policy;
use serde::{Deserialize, Serialize};

use super::commit::MAX_COMMENT_BYTES;
use super::{Change, Engine, Write};
use crate::store::{Edit, Setting};

const AUTHOR: &str = "fleet";

/// The last revision that was taken, as it is stored.
#[derive(Serialize, Deserialize)]
struct Taken {
    owner: String,
    revision: Revision,
    /// The revision's etag. The owner's differs if its policy was changed while the daemon followed nothing.
    etag: String,
    /// See [`Manifest::origin`].
    #[serde(default)]
    origin: Option<String>,
}

/// A revision that is rolled back unless the host can still reach etcd.
pub struct Trial {
    commit: u64,
    taken: Taken,
}

impl Trial {
    pub fn revision(&self) -> &Revision {
        &self.taken.revision
    }
}

impl Engine {
    /// Leaves this owner to a fleet, from its first revision on.
    pub fn follow_fleet(&mut self, owner: &str) {
        self.followed_owner = Some(owner.to_owned());
    }

    pub(super) fn check_not_followed(&self, owner: &str) -> Result<(), Failure> {
        if self.followed_owner.as_deref() != Some(owner) || self.taken()?.is_none() {
            return Ok(());
        }
        let cause = format!(
            "the policy of \"{owner}\" follows a fleet; change it with `sanctl fleet apply`, or give this host's own rules another owner"
        );
        Err(Failure::new(ErrorReason::OwnerFollowsFleet, cause))
    }

    pub fn fleet_revision(&self) -> Result<Option<Revision>, Failure> {
        Ok(self.taken_in_force()?.map(|taken| taken.revision))
    }

    /// Puts a revision's policy and lists in force, in one commit.
    pub fn take_revision(
        &mut self,
        revision: Revision,
        manifest: &Manifest,
        policy: Policy,
    ) -> Result<Option<Trial>, Failure> {
        self.catch_up()?;
        let owner = policy.owner.clone();
        // A commit that still waits is from before a restart, and nobody is left to confirm it.
        if self.state().owner(&owner).deadline.is_some() {
            self.commit(Write::new(&owner, AUTHOR, Change::Rollback(0)))?;
        }

        let origin = manifest.origin(&revision.id).map(String::from);
        // The publisher has checked the lists against `origin`. The host checks them again only if it
        // has missed that, and comes from another revision of the fleet.
        let is_vouched_for =
            self.taken_in_force()?.zip(origin.as_ref()).is_none_or(|(last, origin)| {
                last.revision.id == *origin || last.origin.as_ref() == Some(origin)
            });
        let taken = Taken { owner: owner.clone(), revision, etag: policy_etag(&policy), origin };
        let is_change = taken.etag != self.state().owner(&owner).etag;
        let wait = manifest.confirm_within_seconds.filter(|_| is_change);
        let mut write = Write::new(&owner, AUTHOR, Change::Replace(policy));
        write.options.comment = comment(manifest);
        write.options.force = is_vouched_for;
        write.options.confirm_within = wait.map(|seconds| Duration::from_secs(seconds.into()));
        write.setting = wait.is_none().then(|| (Setting::FleetRevision, taken.to_json()));
        let receipt = self.commit(write)?;
        for warning in receipt.warnings {
            tracing::warn!("{warning}");
        }
        Ok(wait.and(receipt.commit).map(|commit| Trial { commit: commit.revision, taken }))
    }

    /// Keeps a revision, now that etcd has been reached under it. Returns false if that is too late.
    pub fn end_trial(&mut self, Trial { commit, taken }: Trial) -> Result<bool, Failure> {
        match self.confirm(AUTHOR, &taken.owner, commit, false) {
            Ok(_) => self.store.save(&[Edit::Set(Setting::FleetRevision, &taken.to_json())])?,
            Err(failure) if failure.reason == ErrorReason::NothingToConfirm => {
                return self.catch_up().map(|()| false);
            }
            Err(failure) => return Err(failure),
        }
        Ok(true)
    }

    fn taken_in_force(&self) -> Result<Option<Taken>, Failure> {
        Ok(self.taken()?.filter(|taken| self.state().owner(&taken.owner).etag == taken.etag))
    }

    fn taken(&self) -> Result<Option<Taken>, Failure> {
        let stored = self.setting(Setting::FleetRevision)?;
        let taken = stored.and_then(|text| serde_json::from_str::<Taken>(&text).ok());
        Ok(taken.filter(|taken| Some(&taken.owner) == self.followed_owner.as_ref()))
    }
}

impl Taken {
    fn to_json(&self) -> String {
        serde_json::to_string(self).expect("its keys are text")
    }
}

/// The commit's comment in the history.
fn comment(Manifest { revision, author, comment, .. }: &Manifest) -> String {
    let mut text = format!("fleet revision {revision}");
    for (joint, part) in [(" by ", author), (": ", comment)] {
        text.extend([joint, part].into_iter().filter(|_| !part.is_empty()));
    }
    let end = (0..=MAX_COMMENT_BYTES).rfind(|&end| text.is_char_boundary(end));
    text.truncate(end.unwrap_or_default());
    text
}
