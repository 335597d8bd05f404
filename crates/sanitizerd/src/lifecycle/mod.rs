//! Starts the daemon, keeps it running, and stops it.

mod arguments;
mod boot;
mod flow_pressure;
mod reload;
pub mod supervisor;
mod upkeep;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};
use sanitizer_cli::{Stop, log_queue};
use sanitizer_dataplane::host::{Changes, Snapshot};
use sanitizer_dataplane::{Dataplane, Error};
use tokio::signal::unix::{SignalKind, signal};

use crate::access::listen::Endpoints;
use crate::bans::Bans;
use crate::daemon::{Daemon, PacketPath};
use crate::engine::Engine;
use crate::events::{Destinations, Events};
use crate::files::apart::patiently;
use crate::floods::Floods;
use crate::ids::{Ids, home_addresses};
use crate::indicators::Indicators;
use crate::offload::Offload;
use crate::packet_io::{PacketIo, Placements};
use crate::policy_file::Unfinished;
use crate::services;
use crate::signatures::Catalog;
pub use arguments::Serve;
use reload::{FileWatcher, follow_files};

/// How long calls in progress may take to finish once the daemon is told to stop.
const GRACE: Duration = Duration::from_secs(2);

pub fn run(arguments: &Serve) -> Result<()> {
    // The store and the socket are closed to others from their first moment.
    umask(Mode::from_bits_truncate(0o077));
    log_queue::start()?;
    // More descriptors allow more connections. If this fails, fewer are accepted.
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
    let endpoints = defer(arguments, check_endpoints(arguments))?;
    let membership = defer(arguments, arguments.fleet.check())?;
    let changes = Changes::subscribe()?;
    let snapshot = Snapshot::take()?;
    let named = arguments.interfaces.iter().map(|name| snapshot.interface(name));
    let named = named.filter(|found| found.is_ok() || !arguments.before_network);
    let named = named.collect::<Result<Vec<_>, _>>()?;
    let flags = defer(arguments, arguments.packet_io.check(&arguments.interfaces))?;
    let watcher = FileWatcher::new(arguments);
    Error::missing_capabilities().map_or(Ok(()), Err)?;
    let (store, pins) = boot::open(arguments)?;
    let placements = Placements::at_start(&arguments.packet_io, store.placements()?);
    // At boot, a mirror with an address falls back to `host` instead.
    if !arguments.before_network {
        placements.check_flags(&named)?;
    }
    let destinations = Destinations {
        file: arguments.signatures.eve.as_deref(),
        sockets: Some(&arguments.events),
        state_directory: arguments.state_directory().filter(|_| store.check_usable().is_ok()),
    };
    let types = arguments.tracking.records().types;
    let start_events = |destinations| Events::start(&destinations, types.alerts);
    let (events, eve) = match defer(arguments, start_events(destinations))? {
        Ok(events) => (events, Ok(())),
        Err(error) => (start_events(Destinations { file: None, ..destinations })?, Err(error)),
    };
    let mut dataplane = pins.map_or_else(Dataplane::load, Dataplane::load_pinned)?;
    dataplane.size_flow_table(arguments.tracking.max_flows as usize);
    let steering = dataplane.steering().clone();
    let packet_io = Arc::new(PacketIo::new(&arguments.packet_io, steering.clone()));
    packet_io.set_placements(placements.clone());
    let settings = arguments.tracking.settings(arguments.packet_io.fail_closed);
    let ids = Arc::new(Ids::new(
        settings,
        arguments.tracking.records(),
        packet_io.clone(),
        steering.clone(),
        events.clone(),
    ));
    let offload = Offload::new(packet_io.clone(), store.clone(), arguments.state_directory())?;
    let bans = Bans::new(types.bans.then(|| events.clone()));
    let mut engine = Engine::new(
        store.clone(),
        dataplane,
        packet_io.clone(),
        bans,
        arguments.xdp_mode.required(),
    )?;
    ensure!(
        arguments.policy.is_some() || !engine.would_lose_a_running_policy()?,
        "a filter is running, and this store is new, so starting would let everything through; \
         correct --state-dir, give --policy, or run `sanitizerd detach` first"
    );
    let home = home_addresses(named.iter().map(|it| (placements.safe(it), &it.addresses)));
    let preparer = ids.clone();
    let prepare = Box::new(move |detector| preparer.prepare(detector));
    events.ban_with(engine.handle().alert_bans.clone());
    let sets = engine.handle().sets_in_force.clone();
    let floods = Floods::start(steering, sets.clone(), types.drops.then(|| events.clone()))?;
    let indicators = Indicators::open(store.clone(), arguments.state_directory(), sets)?;
    let catalog = Catalog::open(
        &arguments.signatures,
        store.clone(),
        indicators.into(),
        home,
        prepare,
        arguments.before_network,
    );
    let catalog = defer(arguments, catalog)?;
    let bound = match endpoints {
        Ok(endpoints) => {
            let sockets = endpoints.bind(arguments.before_network).await;
            defer(arguments, sockets)?.map(|sockets| (endpoints, sockets))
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
    flags.and(eve)?;
    boot::save_placements(&store, &placements);
    let (endpoints, (listeners, _socket_files)) = bound?;
    let (membership, catalog, sansock) = (membership?, catalog?, sansock?);

    let is_pinned = engine.handle().kernel().dataplane.pins().is_some();
    let gate = endpoints.gate();
    let path = PacketPath { packet_io, ids, offload, floods, events };
    let daemon = Arc::new(Daemon::new(engine, store, catalog, path, endpoints));
    daemon.update_losses().await;
    let servers = services::serve(&daemon, gate, listeners).await?;
    let _sansock_file = sansock.map(|service| service.serve(daemon.socket_filters.clone()));
    upkeep::start(&daemon, changes);
    if let Some(membership) = membership {
        daemon.spawn(crate::fleet::follow(daemon.clone(), membership));
    }
    tracing::info!("ready");
    supervisor::ready(&daemon).await;
    tokio::spawn(supervisor::feed_watchdog(daemon.clone()));
    daemon.spawn(follow_files(
        daemon.clone(),
        arguments.policy.clone(),
        unfinished,
        hangup,
        watcher,
    ));
    let late = daemon.clone();
    daemon.spawn(async move { late.catalog.catch_up().await });

    loop {
        tokio::select! {
            _ = rotate.recv() => daemon.events.reopen(),
            () = stop.requested() => break,
        }
    }
    supervisor::stopping();
    daemon.stop().await;
    _ = tokio::time::timeout(GRACE, servers.join_all()).await;
    let fails_closed = daemon.packet_io.status().interfaces.values().any(|it| it.ids_fails_closed);
    daemon.packet_io.stop();
    daemon.ids.finish();
    daemon.offload.finish();
    upkeep::save_indicators_at_last(&daemon).await;
    _ = tokio::time::timeout(GRACE, daemon.publish_stats()).await;
    daemon.events.finish(GRACE);
    if is_pinned {
        if fails_closed {
            tracing::warn!(
                "with --fail-closed, packets for the IDS are dropped until a daemon runs again: \
                 that is every new connection"
            );
        }
        tracing::info!("stopped; filtering goes on until `sanitizerd detach`");
    } else {
        daemon.engine_handle().kernel().dataplane.serve(Snapshot::default(), Default::default());
        tracing::info!("stopped, and filtering with it");
    }
    Ok(())
}

/// At boot, files that hang count as missing.
fn check_endpoints(arguments: &Serve) -> Result<Endpoints> {
    let api = arguments.api.clone();
    match arguments.before_network {
        true => patiently("a TLS file, the access file or the user database", move || {
            Endpoints::new(&api)
        })?,
        false => Endpoints::new(&api),
    }
}

/// Fails at once; or with `--before-network` returns the failure, to be raised once the policy is
/// in force, so that a booting host is not left without one.
fn defer<T>(arguments: &Serve, outcome: Result<T, impl Into<anyhow::Error>>) -> Result<Result<T>> {
    let outcome: Result<T> = outcome.map_err(Into::into);
    if arguments.before_network { Ok(outcome) } else { outcome.map(Ok) }
}
