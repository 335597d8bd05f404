//! `fleet status`, and the wait for hosts to converge.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, anyhow};
use sanitizer_fleet::{BadRevision, Error, Fleet, Manifest, Report, State};
use sanitizer_policy::Named;
use sanitizer_text::printable;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::Etcd;
use crate::output::{sections, table};
use crate::{Context, write};

/// The pause between two polls of the reports doubles from the shortest to the longest.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// How long the last poll may take, even past the deadline.
const LAST_LOOK: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    wait: Wait,
    #[command(flatten)]
    etcd: Etcd,
}

impl Status {
    pub async fn run(self, context: &Context) -> Result<()> {
        let mut start = Survey::default();
        let (survey, outcome) = if self.wait.is_wanted() {
            self.wait.run(&self.etcd, None, start, None).await
        } else {
            start.update(&self.etcd.connect().await?).await?;
            (Some(start), Ok(()))
        };
        let show = |survey: Survey| context.output.show_value(|| survey.json(), || survey.text());
        // The exit status is the answer, even if nobody reads the rest.
        outcome.and(survey.map_or(Ok(()), show))
    }
}

#[derive(clap::Args)]
pub struct Wait {
    /// Wait this long, such as 60s, for every host to converge; exit with 1 unless all do
    #[arg(long, value_name = "TIME", value_parser = patience)]
    wait: Option<Duration>,
    /// Wait for at least this many hosts [default: 1]
    #[arg(long, value_name = "COUNT", requires = "wait", value_parser = clap::value_parser!(u32).range(1..))]
    hosts: Option<u32>,
}

fn patience(text: &str) -> Result<Duration> {
    Ok(LONGEST_WAIT.min(write::duration(text)?.try_into()?))
}

impl Wait {
    pub fn is_wanted(&self) -> bool {
        self.wait.is_some()
    }

    /// Waits, through any absence of etcd, for the revision with this id or else for the latest.
    /// Returns the survey too, if etcd ever answered.
    pub(super) async fn run(
        &self,
        etcd: &Etcd,
        mut connection: Option<Fleet>,
        mut survey: Survey,
        id: Option<&str>,
    ) -> (Option<Survey>, Result<()>) {
        let deadline = Instant::now() + self.wait.unwrap_or_default();
        let (mut pause, mut has_answered) = (SHORTEST_PAUSE, false);
        loop {
            let look = async {
                let fleet = match connection.take() {
                    Some(fleet) => fleet,
                    None => etcd.connect().await?,
                };
                survey.update(&fleet).await.map(|()| connection = Some(fleet))
            };
            let look = timeout_at(deadline.max(Instant::now() + LAST_LOOK), look).await;
            let look = look.unwrap_or_else(|_| Err(Error::Call("etcd does not answer".into())));
            let (outcome, is_final) = match look {
                Ok(()) => {
                    has_answered = true;
                    self.judge(&survey, id)
                }
                Err(error) => {
                    let is_final = matches!(error, Error::File { .. } | Error::PasswordInPlainText);
                    (Err(error.into()), is_final)
                }
            };
            if is_final || Instant::now() >= deadline {
                return (has_answered.then_some(survey), outcome);
            }
            sleep_until(deadline.min(Instant::now() + pause)).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Returns the outcome so far, and whether waiting cannot change it.
    fn judge(&self, survey: &Survey, id: Option<&str>) -> (Result<()>, bool) {
        if id.is_some() && id != survey.id() {
            return (Err(anyhow!("the revision was replaced before all hosts had it")), true);
        }
        let wanted = survey.reports.len().max(self.hosts.unwrap_or(1) as usize);
        let [converged, failed] = [State::Converged, State::Failed].map(|one| survey.count(one));
        let outcome = match (converged == wanted, failed) {
            (true, _) => Ok(()),
            (_, 0) => Err(anyhow!("only {converged} of {wanted} hosts have converged in time")),
            _ => Err(anyhow!("{failed} of {wanted} hosts have failed")),
        };
        (outcome, converged + failed == wanted)
    }
}

/// The fleet as it was last seen.
#[derive(Default)]
pub struct Survey {
    /// The published revision's id and manifest.
    published: Option<(String, Result<Manifest, BadRevision>)>,
    /// The last report of each host that was ever seen.
    reports: BTreeMap<String, Report>,
    missing: BTreeSet<String>,
}

impl Survey {
    pub fn expecting(reports: BTreeMap<String, Report>) -> Self {
        Self { reports, ..Default::default() }
    }

    async fn update(&mut self, fleet: &Fleet) -> Result<(), Error> {
        let (reports, published) = (fleet.reports().await?, fleet.published(None).await?);
        self.published = published.map(|published| (published.id.clone(), published.manifest()));
        self.missing =
            self.reports.keys().filter(|name| !reports.contains_key(*name)).cloned().collect();
        self.reports.extend(reports);
        Ok(())
    }

    fn id(&self) -> Option<&str> {
        self.published.as_ref().map(|(id, _)| id.as_str())
    }

    fn hosts(&self) -> impl Iterator<Item = (&String, State, &Report)> {
        self.reports.iter().map(|(name, report)| {
            let is_missing = self.missing.contains(name);
            (name, if is_missing { State::Missing } else { report.state(self.id()) }, report)
        })
    }

    fn count(&self, wanted: State) -> usize {
        self.hosts().filter(|&(_, state, _)| state == wanted).count()
    }

    pub fn json(&self) -> Value {
        let read = self.published.as_ref().map(|(_, manifest)| manifest.as_ref());
        let published = read.and_then(Result::ok).map(|manifest| {
            json!({
                "revision": manifest.revision,
                "id": self.id(),
                "time": manifest.time,
                "author": manifest.author,
                "comment": manifest.comment,
                "confirm_within_seconds": manifest.confirm_within_seconds,
            })
        });
        let counts = State::ALL.iter().map(|&state| (state.name(), self.count(state)));
        let hosts = self.hosts().map(|(name, state, report)| {
            json!({
                "name": name,
                "state": state.name(),
                "revision": report.in_force.as_ref().map(|revision| revision.number),
                "version": report.version,
                "time": report.time,
                "error": report.error_under(self.id()),
            })
        });
        json!({
            "published": published,
            "error": read.and_then(Result::err).map(BadRevision::to_string),
            "counts": counts.collect::<Value>(),
            "hosts": hosts.collect::<Value>(),
        })
    }

    pub fn text(&self) -> String {
        let head = match &self.published {
            None => "nothing is published".into(),
            Some((_, Err(bad))) => bad.to_string(),
            Some((_, Ok(Manifest { revision, time, author, comment, .. }))) => {
                let parts = [(", published ", time), (" by ", author), (": ", comment)];
                let given = parts.into_iter().filter(|(_, part)| !part.is_empty());
                let rest: String = given.flat_map(|(joint, part)| [joint, part]).collect();
                format!("revision {revision}{rest}")
            }
        };
        let rows = self.hosts().map(|(name, state, report)| {
            let revision = report.in_force.as_ref().map(|revision| revision.number.to_string());
            [
                name.clone(),
                state.name().into(),
                revision.unwrap_or_else(|| "none".into()),
                report.time.clone(),
                report.version.clone(),
                report.error_under(self.id()).unwrap_or_default().into(),
            ]
        });
        let (converged, all) = (self.count(State::Converged), self.reports.len());
        sections([
            format!("{}\n{converged} of {all} hosts have converged", printable(&head)),
            table(["HOST", "STATE", "REVISION", "REPORTED", "VERSION", "ERROR"], rows),
        ])
    }
}
