//! Offload: the packets that rules send to user space, for a file, gRPC clients or the IDS.

mod exchange;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use sanitizer_api::{ErrorReason, Failure};
use sanitizer_text::quoted;

pub use exchange::{Answer, Exchange, OffloadedPacket};

use crate::files::Recording;
use crate::model::{Consumer, OffloadSettings};
use crate::packet_io::{Offloading, PacketIo};
use crate::store::{self, Store};

const DEFAULT_MAX_FILE_BYTES: u64 = 1 << 30;

pub struct Offload {
    pub exchange: Arc<Exchange>,
    packet_io: Arc<PacketIo>,
    store: Store,
    state_directory: Option<PathBuf>,
    /// Held through a change of settings, until it is stored.
    changing: Mutex<()>,
}

impl Offload {
    /// Becomes the offloader of `packet_io`, with the stored settings.
    pub fn new(
        packet_io: Arc<PacketIo>,
        store: Store,
        state_directory: Option<&Path>,
    ) -> Result<Self, store::Error> {
        let resume = |(name, settings): (String, OffloadSettings)| {
            // A full disk must not keep the filter from starting.
            let recording = record(&name, settings, state_directory).unwrap_or_else(|failure| {
                tracing::error!("{failure}");
                None
            });
            (name, Offloading { settings, recording })
        };
        let exchange = Arc::<Exchange>::default();
        packet_io.offload_with(exchange.clone());
        packet_io.set_offloads(store.offloads()?.into_iter().map(resume).collect());
        let state_directory = state_directory.map(Path::to_owned);
        Ok(Self { exchange, packet_io, store, state_directory, changing: Mutex::default() })
    }

    pub fn start(
        &self,
        author: &str,
        interface: &str,
        settings: OffloadSettings,
        validate_only: bool,
    ) -> Result<(), Failure> {
        let directory = self.state_directory.as_deref();
        if settings.consumer == Consumer::File && directory.is_none() {
            let cause = "this daemon has no directory for the file; start it with --state-dir";
            return Err(Failure::invalid("settings.consumer", cause));
        }
        if self.packet_io.placements().borrow().iter().all(|placed| placed.name != interface) {
            let cause = format!("the daemon is not attached to {}", quoted(interface));
            return Err(Failure::of_field(ErrorReason::InterfaceNotFound, "interface", cause));
        }
        self.store.check_usable()?;
        if !validate_only {
            let recording = record(interface, settings, directory)?;
            self.change(interface, Some(Offloading { settings, recording }))?;
            tracing::info!(author, interface, "start offload");
        }
        Ok(())
    }

    pub fn stop(&self, author: &str, interface: &str, validate_only: bool) -> Result<(), Failure> {
        if self.packet_io.status().offloads().all(|(name, _)| name != interface) {
            let cause = format!("offloading is not started on {}", quoted(interface));
            return Err(Failure::of_field(ErrorReason::InterfaceNotFound, "interface", cause));
        }
        if !validate_only {
            self.change(interface, None)?;
            tracing::info!(author, interface, "stop offload");
        }
        Ok(())
    }

    /// If the kernel or the store refuses the change, it is undone.
    fn change(&self, interface: &str, offload: Option<Offloading>) -> Result<(), Failure> {
        let (_turn, starts) = (self.changing.lock(), offload.is_some());
        let before: BTreeMap<_, _> = self
            .packet_io
            .status()
            .offloads()
            .map(|(name, it)| (name.clone(), it.clone()))
            .collect();
        let mut after = before.clone();
        after.remove(interface);
        after.extend(offload.map(|offload| (interface.to_owned(), offload)));

        let status = self.packet_io.set_offloads(after);
        let problem = status.interfaces.get(interface).and_then(|io| io.problem.as_ref());
        let settings = status.offloads().map(|(name, offload)| (name, offload.settings));
        let outcome = match problem.filter(|_| starts) {
            Some(cause) => Err(Failure::new(ErrorReason::KernelFailed, cause)),
            None => self.store.save_offloads(settings).map_err(Failure::from),
        };
        if outcome.is_err() {
            self.packet_io.set_offloads(before);
        } else if let Some(Offloading { recording: Some(ended), .. }) = before.get(interface) {
            ended.flush();
        }
        outcome
    }

    pub fn problems(&self) -> Vec<String> {
        self.recordings().iter().filter_map(|recording| recording.problem()).collect()
    }

    /// Settles the packets that wait for a client, and completes the files. It follows [`PacketIo::stop`].
    pub fn finish(&self) {
        self.exchange.leave();
        self.recordings().iter().for_each(|recording| recording.flush());
    }

    fn recordings(&self) -> Vec<Arc<Recording>> {
        self.packet_io.status().offloads().filter_map(|(_, it)| it.recording.clone()).collect()
    }
}

/// Starts the file, if the settings ask for one.
fn record(
    interface: &str,
    settings: OffloadSettings,
    state_directory: Option<&Path>,
) -> Result<Option<Arc<Recording>>, Failure> {
    let Some(directory) = state_directory.filter(|_| settings.consumer == Consumer::File) else {
        return Ok(None);
    };
    let max_bytes = settings.max_file_bytes.unwrap_or(DEFAULT_MAX_FILE_BYTES);
    let recording = Recording::start(directory, interface, max_bytes)
        .map_err(|error| Failure::new(ErrorReason::StoreFailed, format!("{error:#}")))?;
    Ok(Some(Arc::new(recording)))
}
