//! What the services share. Writers take turns at the engine, and readers never wait for it.

use std::sync::Arc;
use std::time::SystemTime;

use sanitizer_api::Failure;
use sanitizer_api::v1::ErrorReason;
use tokio::sync::{Mutex, watch};

use crate::alerts::Alerts;
use crate::engine::{Engine, Kernel, Shared, State};
use crate::inspection::Inspection;
use crate::listen::Plan;
use crate::losses::Losses;
use crate::signatures::{Catalog, Findings};
use crate::store::Store;

pub struct Daemon {
    engine: Arc<Mutex<Engine>>,
    /// Held by the one read-only or limited client that may wait for the engine.
    antechamber: Mutex<()>,
    shared: Arc<Shared>,
    reading: Arc<Mutex<Arc<Shared>>>,
    reading_sets: Arc<Mutex<Arc<Shared>>>,
    stopping: watch::Sender<bool>,
    pub start_time: SystemTime,
    pub store: Store,
    pub catalog: Catalog,
    pub alerts: Alerts,
    pub inspection: Arc<Inspection>,
    pub losses: Losses,
    pub socket_filters: Arc<crate::sansock::Registry>,
    listening: Plan,
}

impl Daemon {
    pub fn new(
        engine: Engine,
        store: Store,
        catalog: Catalog,
        alerts: Alerts,
        listening: Plan,
    ) -> Self {
        Self {
            shared: engine.shared().clone(),
            reading: Arc::new(Mutex::new(engine.shared().clone())),
            reading_sets: Arc::new(Mutex::new(engine.shared().clone())),
            inspection: engine.inspection().clone(),
            engine: Arc::new(Mutex::new(engine)),
            stopping: watch::Sender::new(false),
            start_time: SystemTime::now(),
            losses: Losses::default(),
            socket_filters: Arc::default(),
            antechamber: Mutex::default(),
            store,
            catalog,
            alerts,
            listening,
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
        let _turn = if has_all_rights { None } else { Some(self.antechamber.lock().await) };
        self.with_engine(work).await
    }

    pub fn shared(&self) -> &Shared {
        &self.shared
    }

    pub fn state(&self) -> Arc<State> {
        self.shared.state.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Arc<State>> {
        self.shared.state.subscribe()
    }

    /// Readers take turns, so that however many there are, a commit waits for one at most.
    pub async fn read_kernel<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Kernel) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let shared = self.reading.clone().lock_owned().await;
        blocking(move || read(&shared.kernel())).await
    }

    pub fn signature_findings(&self) -> Findings {
        self.catalog.listing().needs.findings(&self.inspection.surroundings.borrow())
    }

    /// These readers take turns too, but apart: going through all bans takes too long for the kernel's lock.
    pub async fn read_sets<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Shared) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let shared = self.reading_sets.clone().lock_owned().await;
        blocking(move || read(&shared)).await
    }

    /// It may wait a moment for the access file's disk.
    pub fn problems(&self) -> Vec<String> {
        let mut problems = Vec::from_iter(self.store.problem());
        problems.extend(self.shared.problems.borrow().values().cloned());
        problems.extend(self.shared.interface_problems.lock().iter().cloned());
        problems.extend(self.catalog.problem().into_iter().chain(self.alerts.problem()));
        problems.extend(self.signature_findings().problems);
        problems.extend(self.inspection.problems().into_iter().chain(self.losses.problems()));
        problems.extend(self.listening.problems().chain(sanitizer_cli::log_queue::problem()));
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

pub fn stopping() -> Failure {
    Failure::new(ErrorReason::Stopping, "the daemon is stopping")
}

/// Runs slow work off the threads that serve connections.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|error| {
        Failure::new(ErrorReason::Unspecified, format!("the daemon has a bug: {error}"))
    })?
}
