//! Decides what to do about the published revision, and remembers how that went.

use std::time::{Duration, Instant};

use anyhow::Result;
use sanitizer_api::ErrorReason;
use sanitizer_fleet::{Error, Fleet, Lists, Published, Report, Revision, Trouble};
use tokio::sync::watch;

use super::{BEAT, set_problem};
use crate::daemon::Daemon;
use crate::engine::{Problem, Trial};

/// A full disk or a limit may pass, so a revision that failed is tried again, ever more rarely.
const LONGEST_RETRY: Duration = Duration::from_secs(300);

pub struct Revisions<'a> {
    daemon: &'a Daemon,
    owner: &'a str,
    lists: Lists,
    in_force: Option<Revision>,
    trial: Option<Trial>,
    refusal: Option<RefusedRevision>,
    reports: watch::Sender<Report>,
}

/// Why the published revision is not in force.
struct RefusedRevision {
    id: String,
    cause: String,
    time: Instant,
    /// `None` if it is not tried again.
    wait: Option<Duration>,
}

impl<'a> Revisions<'a> {
    pub fn new(daemon: &'a Daemon, owner: &'a str) -> Self {
        Self {
            daemon,
            owner,
            lists: Lists::default(),
            in_force: None,
            trial: None,
            refusal: None,
            reports: watch::Sender::default(),
        }
    }

    pub fn reports(&self) -> watch::Receiver<Report> {
        self.reports.subscribe()
    }

    pub fn has_trial(&self) -> bool {
        self.trial.is_some()
    }

    /// Comes after each new connection, which is what a revision on trial has to allow.
    pub async fn resume(&mut self) -> Result<()> {
        if let Some(trial) = self.trial.take() {
            let Revision { number, id } = trial.revision().clone();
            match self.daemon.with_engine(|engine| engine.end_trial(trial)).await {
                Ok(true) => {}
                Ok(false) => {
                    let cause = format!(
                        "revision {number} was rolled back, since etcd could not be reached under it; if it was not to blame, publish it with --force"
                    );
                    self.refusal =
                        Some(RefusedRevision { id, cause, time: Instant::now(), wait: None });
                }
                Err(failure) => self.refuse(&id, format!("revision {number}: {failure}")),
            }
        }
        self.look_at_engine().await
    }

    /// Fails only if etcd or the daemon does; a bad revision is reported.
    pub async fn take(&mut self, fleet: &Fleet, published: Option<&Published>) -> Result<()> {
        let Some(published) = published else {
            self.refusal = None;
            self.report();
            let problem = "the fleet has no revision, and the policy in force stays; publish one with `sanctl fleet apply`";
            set_problem(self.daemon, Problem::FleetRevision, Some(problem.into()));
            return Ok(());
        };
        self.refusal.take_if(|refusal| refusal.id != published.id);
        let is_due = self
            .refusal
            .as_ref()
            .is_none_or(|refusal| refusal.wait.is_some_and(|wait| refusal.time.elapsed() >= wait));
        if is_due && self.in_force.as_ref().is_none_or(|revision| revision.id != published.id) {
            match self.apply(fleet, published).await? {
                Ok(trial) => (self.trial, self.refusal) = (trial, None),
                Err(cause) => self.refuse(&published.id, cause),
            }
            // A revision on trial is not yet in force for good, and the report stays as it was.
            if self.trial.is_none() {
                self.look_at_engine().await?;
            }
        }
        self.report();
        let problem = self.refusal.as_ref().map(|refusal| {
            format!(
                "the fleet's revision is not in force, and the policy before it stays: {}",
                refusal.cause
            )
        });
        set_problem(self.daemon, Problem::FleetRevision, problem);
        Ok(())
    }

    /// The outer error is etcd's, and the inner one the revision's.
    async fn apply(
        &mut self,
        fleet: &Fleet,
        published: &Published,
    ) -> Result<Result<Option<Trial>, String>, Error> {
        let manifest = match published.manifest() {
            Ok(manifest) => manifest,
            Err(bad) => return Ok(Err(bad.to_string())),
        };
        let number = manifest.revision;
        let outcome = match fleet.download(published, &mut self.lists).await {
            Ok(policy) if policy.owner != self.owner => Err(format!(
                "it belongs to the owner \"{}\", and this host's --follow-owner is \"{}\"",
                policy.owner, self.owner
            )),
            Ok(policy) => {
                let revision = Revision { number, id: published.id.clone() };
                let taking = self
                    .daemon
                    .with_engine(move |engine| engine.take_revision(revision, &manifest, policy));
                taking.await.map_err(|failure| match failure.reason {
                    ErrorReason::SuspectList => {
                        format!("{failure}; if that is meant, publish it with --force")
                    }
                    _ => failure.to_string(),
                })
            }
            Err(Error::Bad(bad)) => Err(bad.to_string()),
            Err(error) => return Err(error),
        };
        Ok(outcome.map_err(|cause| format!("revision {number}: {cause}")))
    }

    fn refuse(&mut self, id: &str, cause: String) {
        let before = self.refusal.take().and_then(|refusal| refusal.wait);
        let wait = Some(before.map_or(BEAT, |wait| LONGEST_RETRY.min(wait * 2)));
        self.refusal =
            Some(RefusedRevision { id: id.to_owned(), cause, time: Instant::now(), wait });
    }

    async fn look_at_engine(&mut self) -> Result<()> {
        self.in_force = self.daemon.with_engine(|engine| engine.fleet_revision()).await?;
        self.report();
        Ok(())
    }

    fn report(&self) {
        let refusal = self.refusal.as_ref();
        let report = Report {
            version: env!("CARGO_PKG_VERSION").into(),
            in_force: self.in_force.clone(),
            error: refusal.map(|refusal| Trouble::new(Some(&refusal.id), &refusal.cause)),
            ..Default::default()
        };
        self.reports.send_if_modified(|old| std::mem::replace(old, report.clone()) != report);
    }
}
