//! Starts the daemon, and stops it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};
use sanitizer_cli::{Stop, log_queue};
use sanitizer_dataplane::host::{Changes, Snapshot};
use sanitizer_dataplane::{Dataplane, Error};
use tokio::signal::unix::{SignalKind, signal};

use crate::alerts::Alerts;
use crate::apart::patiently;
use crate::arguments::Serve;
use crate::daemon::Daemon;
use crate::engine::Engine;
use crate::inspection::Inspection;
use crate::listen::Plan;
use crate::policy_file::Unfinished;
use crate::reload::{Watch, follow_files};
use crate::signatures::Catalog;
use crate::{boot, services, supervisor, upkeep};

/// How long calls in progress may take to finish once the daemon is told to stop.
const GRACE: Duration = Duration::from_secs(2);

pub fn run(arguments: &Serve) -> Result<()> {
    // The store and the socket are closed to others from their first moment.
    umask(Mode::from_bits_truncate(0o077));
    log_queue::start()?;
    // Room for more connections. Without it, fewer are accepted.
    _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(serve(arguments));
    runtime.shutdown_timeout(GRACE);
    result
}

async fn serve(arguments: &Serve) -> Result<()> {
    let hangup = signal(SignalKind::hangup())?;
    let mut rotate = signal(SignalKind::user_defined1())?;
    let mut stop = Stop::listen()?;

    // All that can be checked is checked before an interface is touched.
    let plan = defer(arguments, plan_listening(arguments))?;
    let membership = defer(arguments, arguments.fleet.check())?;
    let changes = Changes::subscribe()?;
    let snapshot = Snapshot::take()?;
    let named = arguments.interfaces.iter().map(|name| snapshot.interface(name));
    let named = named.filter(|found| found.is_ok() || !arguments.before_network);
    let named = named.collect::<Result<Vec<_>, _>>()?;
    // At boot, a mirror with an address falls back to `host` instead.
    let checked = if arguments.before_network { &[][..] } else { &named[..] };
    let placements = defer(arguments, arguments.inspection.check(&arguments.interfaces, checked))?;
    let watch = Watch::new(arguments);
    Error::missing_capabilities().map_or(Ok(()), Err)?;
    let (store, pins) = boot::open(arguments)?;
    let (alerts, eve) = match defer(arguments, Alerts::start(arguments.signatures.eve.as_deref()))?
    {
        Ok(alerts) => (alerts, Ok(())),
        Err(error) => (Alerts::start(None)?, Err(error)),
    };
    let mut dataplane = pins.map_or_else(Dataplane::load, Dataplane::load_pinned)?;
    dataplane.size_flow_table(arguments.inspection.tracking.max_flows as usize);
    let inspection = Arc::new(Inspection::new(
        &arguments.inspection,
        arguments.state_directory().map(Path::to_owned),
        store.clone(),
        dataplane.steering().clone(),
        alerts.clone(),
        &named,
    )?);
    let mut engine =
        Engine::new(store.clone(), dataplane, inspection.clone(), arguments.xdp_mode.required())?;
    ensure!(
        arguments.policy.is_some() || !engine.would_lose_a_running_policy()?,
        "a filter is running, and this store is new, so starting would let everything through; \
         correct --state-dir, give --policy, or run `sanitizerd detach` first"
    );
    let (home, hooked) = (inspection.home.borrow().clone(), inspection.clone());
    let hook = Box::new(move |detector| hooked.prepare(detector));
    alerts.ban_with(engine.shared().alert_bans.clone());
    let catalog =
        Catalog::open(&arguments.signatures, store.clone(), home, hook, arguments.before_network);
    let catalog = defer(arguments, catalog)?;
    let bound = match plan {
        Ok(plan) => {
            let sockets = plan.bind(arguments.before_network).await;
            defer(arguments, sockets)?.map(|sockets| (plan, sockets))
        }
        Err(error) => Err(error),
    };
    let sansock = defer(arguments, crate::sansock::Service::bind(&arguments.sansock))?;

    if let Ok(Some(membership)) = &membership {
        engine.follow_fleet(&membership.owner);
    }
    engine.roll_back_unconfirmed().unwrap_or_else(|failure| tracing::error!("{failure}"));
    // What is stored may be the fleet's, which the file must not replace.
    let may_apply = membership.is_ok() || engine.state().revision == 0;
    let unfinished = match arguments.policy.as_ref().filter(|_| may_apply) {
        Some(path) => boot::apply_policy_file(arguments, &mut engine, &store, path)?,
        None => Unfinished::default(),
    };
    boot::mark_pins(arguments, &engine, &store)?;
    engine.start(&arguments.interfaces, arguments.before_network)?;
    placements.and(eve)?;
    let (plan, (listeners, _socket_files)) = bound?;
    let (membership, catalog, sansock) = (membership?, catalog?, sansock?);

    let is_pinned = engine.shared().kernel().dataplane.pins().is_some();
    let gate = plan.gate();
    let daemon = Arc::new(Daemon::new(engine, store, catalog, alerts, plan));
    crate::losses::update(&daemon).await;
    let servers = services::serve(&daemon, gate, listeners).await?;
    let _sansock_file = sansock.map(|service| service.serve(daemon.socket_filters.clone()));
    upkeep::start(&daemon, changes);
    if let Some(membership) = membership {
        daemon.spawn(crate::fleet::follow(daemon.clone(), membership));
    }
    tracing::info!("ready");
    supervisor::ready(&daemon).await;
    tokio::spawn(supervisor::feed_watchdog(daemon.clone()));
    daemon.spawn(follow_files(daemon.clone(), arguments.policy.clone(), unfinished, hangup, watch));
    let late = daemon.clone();
    daemon.spawn(async move { late.catalog.catch_up().await });

    loop {
        tokio::select! {
            _ = rotate.recv() => daemon.alerts.reopen(),
            () = stop.requested() => break,
        }
    }
    supervisor::stopping();
    daemon.stop().await;
    _ = tokio::time::timeout(GRACE, servers.join_all()).await;
    let fails_closed = inspection.status().iter().any(|it| it.ids_fails_closed);
    inspection.stop();
    daemon.alerts.flush(GRACE);
    if is_pinned {
        if fails_closed {
            tracing::warn!(
                "with --fail-closed, packets for the IDS are dropped until a daemon runs again: \
                 that is every new connection"
            );
        }
        tracing::info!("stopped; filtering goes on until `sanitizerd detach`");
    } else {
        daemon.shared().kernel().dataplane.serve(Snapshot::default(), Default::default());
        tracing::info!("stopped, and filtering with it");
    }
    Ok(())
}

/// At boot, files that hang count as missing.
fn plan_listening(arguments: &Serve) -> Result<Plan> {
    let api = arguments.api.clone();
    match arguments.before_network {
        true => {
            patiently("a TLS file, the access file or the user database", move || Plan::new(&api))?
        }
        false => Plan::new(&api),
    }
}

/// Fails at once; or with `--before-network` hands the failure back, to be raised once the policy is
/// in force, so that a booting host is not left without one.
fn defer<T>(arguments: &Serve, outcome: Result<T, impl Into<anyhow::Error>>) -> Result<Result<T>> {
    let outcome: Result<T> = outcome.map_err(Into::into);
    if arguments.before_network { Ok(outcome) } else { outcome.map(Ok) }
}
