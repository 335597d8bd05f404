//! What the services share. Writers take turns at the engine, and readers never wait for it.

use std::sync::Arc;
use std::time::SystemTime;

use sanitizer_api::Failure;
use tokio::sync::{Mutex, watch};

use crate::access::listen::Endpoints;
use crate::blocking::blocking;
use crate::engine::{Engine, EngineHandle, Kernel, State};
use crate::events::Events;
use crate::failure::stopping;
use crate::floods::Floods;
use crate::ids::Ids;
use crate::indicators::Indicators;
use crate::offload::Offload;
use crate::packet_io::PacketIo;
use crate::signatures::{Catalog, Findings};
use crate::store::Store;

pub struct Daemon {
    engine: Arc<Mutex<Engine>>,
    /// Held by the one read-only or limited client that may wait for the engine.
    restricted_turn: Mutex<()>,
    handle: Arc<EngineHandle>,
    /// Held by the one reader that may take the kernel's lock.
    reading: Arc<Mutex<Arc<EngineHandle>>>,
    /// Held by the one reader that may go through the sets.
    reading_sets: Arc<Mutex<Arc<EngineHandle>>>,
    stopping: watch::Sender<bool>,
    pub start_time: SystemTime,
    pub store: Store,
    pub catalog: Catalog,
    pub indicators: Arc<Indicators>,
    pub events: Events,
    pub packet_io: Arc<PacketIo>,
    pub ids: Arc<Ids>,
    pub offload: Offload,
    pub floods: Arc<Floods>,
    pub socket_filters: Arc<crate::sansock::Registry>,
    endpoints: Endpoints,
}

/// The parts that a punted or sampled packet, and what is learnt from it, pass through.
pub struct PacketPath {
    pub packet_io: Arc<PacketIo>,
    pub ids: Arc<Ids>,
    pub offload: Offload,
    pub floods: Arc<Floods>,
    pub events: Events,
}

impl Daemon {
    pub fn new(
        engine: Engine,
        store: Store,
        catalog: Catalog,
        PacketPath { packet_io, ids, offload, floods, events }: PacketPath,
        endpoints: Endpoints,
    ) -> Self {
        Self {
            handle: engine.handle().clone(),
            reading: Arc::new(Mutex::new(engine.handle().clone())),
            reading_sets: Arc::new(Mutex::new(engine.handle().clone())),

            engine: Arc::new(Mutex::new(engine)),
            stopping: watch::Sender::new(false),
            start_time: SystemTime::now(),

            socket_filters: Arc::default(),
            restricted_turn: Mutex::default(),
            store,
            indicators: catalog.indicators.clone(),
            catalog,
            events,
            packet_io,
            ids,
            offload,
            floods,
            endpoints,
        }
    }

    /// Waits for its turn. Once `work` has begun it runs to its end, even if the caller has gone.
    pub async fn with_engine<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Engine) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let mut engine = self.engine.clone().lock_owned().await;
        if *self.stopping.borrow() {
            return Err(stopping());
        }
        blocking(move || work(&mut engine)).await
    }

    /// The same for a client. However many calls restricted clients make, an admin and the confirm
    /// timer wait for two of them at most.
    pub async fn with_engine_for<T: Send + 'static>(
        &self,
        has_all_rights: bool,
        work: impl FnOnce(&mut Engine) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let _turn = if has_all_rights { None } else { Some(self.restricted_turn.lock().await) };
        self.with_engine(work).await
    }

    pub fn engine_handle(&self) -> &EngineHandle {
        &self.handle
    }

    pub fn state(&self) -> Arc<State> {
        self.handle.state.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Arc<State>> {
        self.handle.state.subscribe()
    }

    /// Readers take turns, so that however many there are, a commit waits for one at most.
    pub async fn read_kernel<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Kernel) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let handle = self.reading.clone().lock_owned().await;
        blocking(move || read(&handle.kernel())).await
    }

    pub fn signature_findings(&self) -> Findings {
        self.catalog.listing().needs.findings(&self.ids.surroundings())
    }

    /// Readers of sets have a queue of their own, since going through all bans takes too long for the
    /// kernel's lock.
    pub async fn read_sets<T: Send + 'static>(
        &self,
        read: impl FnOnce(&EngineHandle) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let handle = self.reading_sets.clone().lock_owned().await;
        blocking(move || read(&handle)).await
    }

    /// Brings the IDS's losses up to date.
    pub async fn update_losses(&self) {
        let read = |kernel: &Kernel| Ok(kernel.dataplane.stats().map(|stats| stats.uninspected()));
        if let Ok(Ok(uninspected)) = self.read_kernel(read).await {
            self.ids.update_losses(uninspected);
        }
    }

    /// Gives a `stats` record, if those are asked for.
    pub async fn publish_stats(&self) {
        if self.ids.records().types.stats
            && let Ok(Ok(stats)) = self.read_kernel(|kernel| Ok(kernel.dataplane.stats())).await
        {
            self.ids.publish_stats(&stats);
        }
    }

    /// All that `sanctl status` lists. It may wait a moment for the access file's disk.
    pub fn problems(&self) -> Vec<String> {
        let mut problems = Vec::from_iter(self.store.problem());
        problems.extend(self.handle.problems.borrow().values().cloned());
        problems.extend(self.handle.interface_problems.lock().iter().cloned());
        problems.extend(self.catalog.problem().into_iter().chain(self.events.problems()));
        problems.extend(self.signature_findings().problems);
        problems.extend(self.indicators.problems());
        problems.extend(self.packet_io.status().problems());
        problems.extend(self.offload.problems().into_iter().chain(self.ids.problems()));
        problems.extend(self.endpoints.problems().chain(sanitizer_cli::log_queue::problem()));
        problems
    }

    /// Ends the streams, refuses further writes, and waits for the one in progress.
    pub async fn stop(&self) {
        self.stopping.send_replace(true);
        self.catalog.stop().await;
        drop(self.engine.lock().await);
    }

    /// Runs a task until the daemon stops, after which its work would only fail.
    pub fn spawn(self: &Arc<Self>, task: impl Future<Output = ()> + Send + 'static) {
        let daemon = self.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = daemon.stopped() => {}
                () = task => {}
            }
        });
    }

    pub async fn stopped(&self) -> Failure {
        _ = self.stopping.subscribe().wait_for(|stopping| *stopping).await;
        stopping()
    }
}
