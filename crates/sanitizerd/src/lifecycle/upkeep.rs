//! What a running daemon does unasked: it follows the host and the clock, and tidies up.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sanitizer_api::Failure;
use sanitizer_dataplane::HandshakeTimer;
use sanitizer_dataplane::host::Changes;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use crate::blocking::blocking;
use crate::daemon::Daemon;
use crate::engine::{Engine, EngineHandle};
use crate::failure::kernel_failure;
use crate::ids::home_addresses;
use crate::signatures::Findings;

/// How often the hooks are looked over. Netlink announces neither a new tcx program nor a new listener.
const ROUND: Duration = Duration::from_secs(5);
/// The wait before a rollback that failed is tried again.
const RETRY: Duration = Duration::from_secs(2);
/// How long a rollback that is due waits for the engine and the store.
const ENGINE_PATIENCE: Duration = Duration::from_secs(1);
/// How often expired entries and bans are cleared away, and the gateways looked up.
const TIDY: Duration = Duration::from_secs(2);
/// How often the kernel's bans are looked over. A long sweep is followed by ten times its length.
const BANS: Duration = Duration::from_millis(200);
/// How often the mitigation is told of the host's addresses.
const CIRCUMSTANCES: Duration = Duration::from_secs(5);
/// A round of the SYN proxy's timer.
const HANDSHAKES: Duration = Duration::from_secs(1);
/// Freed memory is given back each time that this passes without a commit.
const IDLE: Duration = Duration::from_secs(2);
/// How often the IDS is asked what it has lost.
const LOSSES: Duration = Duration::from_secs(2);
/// The time between `stats` records, as in Suricata.
const STATS: Duration = Duration::from_secs(8);
/// How often what rules have set in lists is saved, and how long a daemon that stops waits for that.
const SAVE: Duration = Duration::from_secs(60);
const SAVE_PATIENCE: Duration = Duration::from_secs(10);

pub fn start(daemon: &Arc<Daemon>, changes: Changes) {
    daemon.spawn(follow_host(daemon.clone(), changes));
    daemon.spawn(follow_home(daemon.clone()));
    let findings = daemon.signature_findings();
    findings.log_since(&Findings::default());
    daemon.spawn(log_signature_findings(daemon.clone(), findings));
    daemon.spawn(follow_deadlines(daemon.clone(), daemon.watch(), |state| state.next_deadline()));
    daemon.spawn(follow_deadlines(
        daemon.clone(),
        daemon.engine_handle().waiting_loads.watch(),
        |waits| waits.values().map(|wait| wait.deadline).min(),
    ));
    daemon.spawn(tidy_sets(daemon.clone()));
    daemon.spawn(follow_bans(daemon.clone()));
    daemon.spawn(mitigate(daemon.clone()));
    daemon.spawn(time_handshakes(daemon.clone()));
    daemon.spawn(keep_saving_indicators(daemon.clone()));
    daemon.spawn(super::flow_pressure::report(daemon.clone()));
    daemon.spawn(follow_losses(daemon.clone()));
    daemon.spawn(publish_stats(daemon.clone()));
    daemon.spawn(release_memory_when_idle(daemon.clone()));
}

/// Keeps attachments, interface names and `@self` current.
async fn follow_host(daemon: Arc<Daemon>, changes: Changes) {
    let changed = Arc::new(Notify::new());
    let notifier = changed.clone();
    std::thread::spawn(move || {
        loop {
            match changes.wait() {
                Ok(()) => notifier.notify_one(),
                Err(error) => return tracing::error!("{error}"),
            }
        }
    });
    loop {
        if let Err(failure) = daemon.with_engine(Engine::follow_host).await {
            tracing::error!("cannot follow a change of interfaces or addresses: {failure}");
        }
        _ = timeout(ROUND, changed.notified()).await;
    }
}

/// Keeps the host's addresses in the default `HOME_NET` current.
async fn follow_home(daemon: Arc<Daemon>) {
    let (mut placements, mut last) = (daemon.packet_io.placements(), None);
    loop {
        let home = home_addresses(
            placements.borrow_and_update().iter().map(|it| (it.placement, &it.addresses)),
        );
        if last.replace(home.clone()).as_ref() != Some(&home)
            && let Err(failure) = daemon.catalog.set_home(home).await
        {
            tracing::error!("HOME_NET lags behind the host's addresses: {failure}");
        }
        _ = placements.changed().await;
    }
}

/// Logs what keeps signatures from their job, when they or the interfaces change.
async fn log_signature_findings(daemon: Arc<Daemon>, mut logged: Findings) {
    let mut listings = daemon.catalog.watch();
    let mut placements = daemon.packet_io.placements();
    loop {
        let findings = daemon.signature_findings();
        findings.log_since(&logged);
        logged = findings;
        tokio::select! {
            Ok(()) = listings.changed() => {}
            _ = placements.changed() => {}
        }
    }
}

/// Rolls back the commits, or the loads, that were not confirmed in time.
async fn follow_deadlines<T>(
    daemon: Arc<Daemon>,
    mut states: watch::Receiver<T>,
    next_deadline: fn(&T) -> Option<Instant>,
) {
    loop {
        let Some(deadline) = next_deadline(&states.borrow_and_update()) else {
            _ = states.changed().await;
            continue;
        };
        if tokio::time::timeout_at(deadline.into(), states.changed()).await.is_err()
            && let Err(failure) = roll_back(&daemon).await
        {
            tracing::error!("{failure}");
            tokio::time::sleep(RETRY).await;
        }
    }
}

/// Has the engine roll back. While that is held up, the kernel is rolled back without it.
async fn roll_back(daemon: &Arc<Daemon>) -> Result<(), Failure> {
    let mut turn = pin!(daemon.with_engine(Engine::roll_back_unconfirmed));
    if let Ok(outcome) = timeout(ENGINE_PATIENCE, &mut turn).await {
        return outcome;
    }
    loop {
        let asked = daemon.clone();
        if let Err(failure) = blocking(move || asked.engine_handle().roll_back_in_kernel()).await {
            tracing::error!("cannot roll back in the kernel: {failure}");
        }
        if timeout(ENGINE_PATIENCE, &mut turn).await.is_ok() {
            break;
        }
    }
    // What held the engine may have been the confirmation, which the kernel must then follow.
    daemon.with_engine(|engine| engine.enforce_state().and(engine.roll_back_unconfirmed())).await
}

async fn tidy_sets(daemon: Arc<Daemon>) {
    let mut was_failing = false;
    loop {
        tokio::time::sleep(TIDY).await;
        let outcome = daemon.with_engine(Engine::tidy_sets).await;
        if let (Err(failure), false) = (&outcome, was_failing) {
            tracing::warn!("cannot clear expired entries away: {failure}");
        }
        was_failing = outcome.is_err();
    }
}

/// Gives the events of automatic bans. It waits for no commit, and `tidy_sets` reports its failures.
async fn follow_bans(daemon: Arc<Daemon>) {
    loop {
        let start = Instant::now();
        let update = |handle: &EngineHandle| {
            handle
                .sets_in_force
                .view()
                .map_or(Ok(()), |view| handle.bans.automatic(&view).map(drop))
        };
        _ = daemon.read_sets(update).await;
        tokio::time::sleep(BANS.max(10 * start.elapsed()).min(TIDY)).await;
    }
}

/// Keeps the rules against floods as the mitigation wants them. The status shows a failure.
async fn mitigate(daemon: Arc<Daemon>) {
    let (mut states, mut configured) = (daemon.watch(), None::<Instant>);
    loop {
        let is_due = configured.is_none_or(|last| last.elapsed() >= CIRCUMSTANCES);
        let floods = daemon.floods.clone();
        let turn = daemon.with_engine(move |engine| {
            let told = if is_due { engine.configure_mitigation(&floods) } else { Ok(()) };
            _ = engine.mitigate(&floods);
            told
        });
        match turn.await {
            Ok(()) if is_due => configured = Some(Instant::now()),
            Ok(()) => {}
            Err(failure) => {
                tracing::warn!("the mitigation lags behind the policy or the host: {failure}")
            }
        }
        tokio::select! {
            () = daemon.floods.concluded.notified() => {}
            Ok(()) = states.changed() => configured = None,
            () = tokio::time::sleep(CIRCUMSTANCES) => {}
        }
    }
}

async fn time_handshakes(daemon: Arc<Daemon>) {
    let steering = daemon.engine_handle().kernel().dataplane.steering().clone();
    let timer = Arc::new(Mutex::new(HandshakeTimer::new(steering)));
    let mut was_failing = false;
    loop {
        tokio::time::sleep(HANDSHAKES).await;
        let timer = timer.clone();
        let outcome = blocking(move || timer.lock().round().map_err(kernel_failure)).await;
        if let (Err(failure), false) = (&outcome, was_failing) {
            tracing::warn!("the SYN proxy cannot renew lost handshakes: {failure}");
        }
        was_failing = outcome.is_err();
    }
}

async fn keep_saving_indicators(daemon: Arc<Daemon>) {
    loop {
        tokio::time::sleep(SAVE).await;
        save_indicators(&daemon).await;
    }
}

pub async fn save_indicators_at_last(daemon: &Daemon) {
    if timeout(SAVE_PATIENCE, save_indicators(daemon)).await.is_err() {
        tracing::warn!("the saving of indicator lists is not waited for");
    }
}

async fn save_indicators(daemon: &Daemon) {
    let indicators = daemon.indicators.clone();
    _ = tokio::task::spawn_blocking(move || indicators.save()).await;
}

async fn follow_losses(daemon: Arc<Daemon>) {
    loop {
        tokio::time::sleep(LOSSES).await;
        daemon.update_losses().await;
    }
}

async fn publish_stats(daemon: Arc<Daemon>) {
    loop {
        tokio::time::sleep(STATS).await;
        daemon.publish_stats().await;
    }
}

/// The allocator by itself gives memory back only while it is in use.
async fn release_memory_when_idle(daemon: Arc<Daemon>) {
    let mut states = daemon.watch();
    loop {
        if timeout(IDLE, states.changed()).await.is_err() {
            _ = tokio::task::spawn_blocking(|| mimalloc::collect(true)).await;
        }
    }
}
