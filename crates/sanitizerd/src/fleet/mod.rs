//! Follows a fleet: stays connected to etcd, takes its revisions, and reports on them.

mod arguments;
mod name;
mod reporter;
mod revisions;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use sanitizer_fleet::{Access, Address, Error, Fleet, Secrets};
use sanitizer_text::printable;
use tokio::time::{sleep, timeout};

use crate::daemon::Daemon;
use crate::engine::Problem;
use crate::files::apart::{Apart, PATIENCE};
pub use arguments::Arguments;
use arguments::Membership;
use revisions::Revisions;

/// How often the lease is renewed, and the manifest read in case the watch has fallen silent.
const BEAT: Duration = Duration::from_secs(5);
/// The wait between connections doubles from the first to the second.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

/// Runs for as long as the daemon does.
pub async fn follow(daemon: Arc<Daemon>, membership: Membership) {
    let Membership { address, owner, name, .. } = &membership;
    tracing::info!(owner, name = name.text, "following {address}");
    let (mut revisions, mut pause) = (Revisions::new(&daemon, owner), SHORTEST_PAUSE);
    loop {
        let start = Instant::now();
        let Err(error) = session(&daemon, &membership, &mut revisions).await else { continue };
        let problem = format!("the fleet is out of reach, and the policy in force stays: {error}");
        set_problem(&daemon, Problem::FleetConnection, Some(problem));
        set_problem(&daemon, Problem::FleetReport, None);
        pause = if start.elapsed() > BEAT { SHORTEST_PAUSE } else { LONGEST_PAUSE.min(pause * 2) };
        // The hosts that etcd has lost at once should not return at once.
        let share = RandomState::new().hash_one(()) as f64 / u64::MAX as f64;
        sleep(pause.mul_f64(0.5 + share / 2.0)).await;
    }
}

/// Lasts as long as one connection. Ends well when a revision on trial needs a new one.
async fn session(
    daemon: &Daemon,
    membership: &Membership,
    revisions: &mut Revisions<'_>,
) -> Result<()> {
    let fleet = Fleet::connect(&membership.address, &secrets(daemon, membership).await?).await?;
    revisions.resume().await?;
    let reports = revisions.reports();
    let take_each = async {
        // The watch comes before the read, so that no change falls between them.
        let (mut watch, mut published) = (fleet.watch().await?, None);
        loop {
            published = fleet.published(published).await?;
            set_problem(daemon, Problem::FleetConnection, None);
            revisions.take(&fleet, published.as_ref()).await?;
            if revisions.has_trial() {
                return anyhow::Ok(());
            }
            timeout(BEAT, watch.changed()).await.unwrap_or(Ok(()))?;
        }
    };
    tokio::select! {
        outcome = take_each => outcome,
        never = reporter::run(daemon, &fleet, &membership.name, reports) => match never {},
    }
}

fn begin_reading(access: &Access, address: &Address) -> Apart<Result<Secrets, Error>> {
    let (access, address) = (access.clone(), address.clone());
    Apart::begin(move || access.read(&address))
}

/// Waits for as long as the files hang, since each further try would leave a thread behind.
async fn secrets(daemon: &Daemon, membership: &Membership) -> Result<Secrets> {
    let mut reading = begin_reading(&membership.access, &membership.address);
    if let Ok(read) = timeout(PATIENCE, reading.outcome()).await {
        return Ok(read??);
    }
    let problem = "the fleet is out of reach, and the policy in force stays: a file with the credentials for etcd does not answer";
    set_problem(daemon, Problem::FleetConnection, Some(problem.into()));
    Ok(reading.outcome().await??)
}

/// Shows it in the status, and logs when it comes, changes or goes.
fn set_problem(daemon: &Daemon, kind: Problem, problem: Option<String>) {
    let handle = daemon.engine_handle();
    if handle.problems.borrow().get(&kind) == problem.as_ref() {
        return;
    }
    match (&problem, kind) {
        (Some(problem), _) => tracing::warn!("{}", printable(problem)),
        (None, Problem::FleetConnection) => tracing::info!("the fleet is in reach again"),
        (None, _) => {}
    }
    handle.set_problem(kind, problem);
}
