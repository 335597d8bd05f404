//! Everything that takes packets in user space: the IDS's second stage, and offload.

mod arguments;
mod blocked;
mod exchange;
mod inspector;
mod offload;
mod order;
mod pipeline;
mod plan;
mod recording;
mod route;
mod station;
mod stations;
mod worker;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use ipnet::IpNet;
use sanitizer_abi::steering::Placement;
use sanitizer_api::Failure;
use sanitizer_api::v1::{self, ErrorReason};
use sanitizer_compiler::prefilter::Prefilter;
use sanitizer_dataplane::host::{Interface, Snapshot};
use sanitizer_dataplane::{Hooked, Steering, Wish};
use sanitizer_ids::{Counters, Detector};
use sanitizer_policy::text::quoted;
use tokio::sync::watch;

pub use arguments::{Arguments, Tracking};
pub use exchange::Exchange;
pub use inspector::{Generation, inspect, recall};

use crate::alerts::Alerts;
use crate::engine::kernel_failure;
use crate::locked;
use crate::signatures::{Activation, Surroundings, Watched};
use crate::store::Store;
use offload::Offload;
use pipeline::Pipeline;
use recording::Recording;
use stations::Stations;

/// Packets after which it is odd that none has touched `HOME_NET`.
const ENOUGH_TO_JUDGE: u64 = 100;

pub struct Inspection {
    arguments: Arguments,
    state_directory: Option<PathBuf>,
    store: Store,
    steering: Arc<Steering>,
    pipeline: Arc<Pipeline>,
    /// The engine takes this under the kernel's lock, so nobody holds it while waiting for a disk.
    stations: Mutex<Stations>,
    /// Held through a change of offload settings, until it is stored.
    changing_offloads: Mutex<()>,
    last_generation: AtomicU32,
    /// The addresses that join the default `HOME_NET`.
    pub home: watch::Sender<Vec<IpNet>>,
    pub surroundings: watch::Sender<Surroundings>,
    problems: Mutex<Vec<String>>,
    recordings: Mutex<Vec<Arc<Recording>>>,
}

impl Inspection {
    /// `interfaces` are about to be attached. It starts nothing yet.
    pub fn new(
        arguments: &Arguments,
        state_directory: Option<PathBuf>,
        store: Store,
        steering: Arc<Steering>,
        alerts: Alerts,
        interfaces: &[&Interface],
    ) -> anyhow::Result<Self> {
        let pipeline = Arc::new(Pipeline::new(arguments, steering.blocked_flows(), alerts));
        let mut stations = Stations::new(arguments.clone(), steering.clone(), pipeline.clone());
        for (name, settings) in store.offloads()? {
            // A full disk must not keep the filter from starting.
            let offload = Offload::new(&name, settings, state_directory.as_deref()).unwrap_or_else(
                |failure| {
                    tracing::error!("{failure}");
                    Offload { settings, recording: None }
                },
            );
            stations.offloads.insert(name, offload);
        }
        Ok(Self {
            home: watch::Sender::new(home_of(arguments, interfaces.iter().copied())),
            surroundings: watch::Sender::default(),
            problems: Mutex::default(),
            recordings: Mutex::default(),
            changing_offloads: Mutex::default(),
            arguments: arguments.clone(),
            state_directory,
            store,
            steering,
            pipeline,
            stations: Mutex::new(stations),
            last_generation: AtomicU32::new(0),
        })
    }

    /// Readies the kernel for an interface that is about to be hooked. Returns what the IDS and
    /// offload ask of its hooks.
    pub fn expect(&self, snapshot: &Snapshot, interface: &Interface) -> Wish {
        locked(&self.stations).expect(snapshot, interface)
    }

    /// Follows the devices that are hooked.
    pub fn follow(&self, hooked: Vec<Hooked>) {
        let stations = &mut locked(&self.stations);
        stations.hooked = hooked;
        let home = home_of(&self.arguments, stations.named());
        self.home.send_if_modified(|old| std::mem::replace(old, home) != *old);
        self.arrange(stations);
    }

    fn arrange(&self, stations: &mut Stations) {
        stations.arrange();
        let surroundings = surroundings_of(&self.arguments, stations);
        self.surroundings.send_if_modified(|old| std::mem::replace(old, surroundings) != *old);
        *locked(&self.recordings) =
            stations.offloads.values().filter_map(|offload| offload.recording.clone()).collect();
        let problems = stations.problems.iter().map(|(name, cause)| format!("{name}: {cause}"));
        let fallbacks: Vec<_> = (stations.named())
            .filter_map(|interface| self.arguments.check_mirror(interface).err())
            .map(|cause| format!("the IDS falls back to `host`: {cause}"))
            .collect();
        let mut shown = locked(&self.problems);
        for fallback in fallbacks.iter().filter(|fallback| !shown.contains(*fallback)) {
            tracing::warn!("{fallback}");
        }
        *shown = problems.chain(fallbacks).collect();
    }

    /// Readies both stages for new signatures. No packet meets them until the result is called.
    pub fn prepare(
        self: &Arc<Self>,
        detector: Option<Arc<Detector>>,
    ) -> Result<Activation, Failure> {
        let prepare = |detector: Arc<Detector>| {
            let flows = self.steering.flows(self.arguments.tracking.max_flows as usize)?;
            self.pipeline.flows.get_or_init(|| flows);
            locked(&self.stations).start_rings()?;
            let prefilter = prefilter_for(&detector);
            Generation::new(self.last_generation.fetch_add(1, Relaxed) + 1, detector, prefilter)
                .map(Arc::new)
        };
        let (generation, this) =
            (detector.map(prepare).transpose().map_err(kernel_failure)?, self.clone());
        Ok(Box::new(move || {
            let stations = &mut locked(&this.stations);
            this.pipeline.announce(generation.clone());
            if let Err(error) = this.steering.select(generation.as_ref().map(|it| &it.tables)) {
                tracing::error!("{error}");
            }
            this.pipeline.tend();
            stations.has_signatures = generation.is_some();
            this.arrange(stations);
        }))
    }

    pub fn start_offload(
        &self,
        author: &str,
        request: v1::StartOffloadRequest,
    ) -> Result<v1::OffloadStatus, Failure> {
        let (name, settings) = (&request.interface, request.settings.unwrap_or_default());
        let directory = self.state_directory.as_deref();
        Offload::check(&settings, directory).map_err(|failure| failure.within("settings"))?;
        if locked(&self.stations).named().all(|interface| interface.name != *name) {
            let cause = format!("the daemon is not attached to {}", quoted(name));
            return Err(Failure::of_field(ErrorReason::InterfaceNotFound, "interface", cause));
        }
        self.store.check_usable()?;
        if !request.validate_only {
            self.change_offload(name, Some(Offload::new(name, settings, directory)?))?;
            tracing::info!(author, interface = name, "start offload");
        }
        Ok(locked(&self.stations).describe(name))
    }

    pub fn stop_offload(
        &self,
        author: &str,
        request: v1::StopOffloadRequest,
    ) -> Result<(), Failure> {
        let name = &request.interface;
        if !locked(&self.stations).offloads.contains_key(name) {
            let cause = format!("offloading is not started on {}", quoted(name));
            return Err(Failure::of_field(ErrorReason::InterfaceNotFound, "interface", cause));
        }
        if !request.validate_only {
            self.change_offload(name, None)?;
            tracing::info!(author, interface = name, "stop offload");
        }
        Ok(())
    }

    /// If the kernel or the store refuses the change, it is undone.
    fn change_offload(&self, name: &str, offload: Option<Offload>) -> Result<(), Failure> {
        let _turn = locked(&self.changing_offloads);
        let (before, starts) = (locked(&self.stations).offloads.clone(), offload.is_some());
        let mut after = before.clone();
        after.remove(name);
        after.extend(offload.map(|offload| (name.to_owned(), offload)));
        // Returns the interface's problem.
        let arrange = |offloads: &BTreeMap<_, _>| {
            let stations = &mut locked(&self.stations);
            stations.offloads = offloads.clone();
            self.arrange(stations);
            stations.problems.get(name).cloned()
        };
        let settings = after.iter().map(|(name, offload)| (name, offload.settings));
        let outcome = match arrange(&after).filter(|_| starts) {
            Some(cause) => Err(Failure::new(ErrorReason::KernelFailed, cause)),
            None => self.store.save_offloads(settings).map_err(Failure::from),
        };
        if outcome.is_err() {
            arrange(&before);
        } else if let Some(Offload { recording: Some(ended), .. }) = before.get(name) {
            ended.flush();
        }
        outcome
    }

    /// What is not working as it should.
    pub fn problems(&self) -> Vec<String> {
        let mut problems = locked(&self.problems).clone();
        problems.extend(locked(&self.recordings).iter().filter_map(|it| it.problem()));
        problems.extend(home_net_warning(&self.counters()));
        problems
    }

    /// Returns only if no worker is stuck.
    pub fn wait_for_each_shard(&self) {
        self.pipeline.wait_for_each_shard();
    }

    pub fn status(&self) -> Vec<v1::OffloadStatus> {
        locked(&self.stations).describe_all()
    }

    pub fn counters(&self) -> Counters {
        self.pipeline.counters()
    }

    pub fn exchange(&self) -> &Exchange {
        &self.pipeline.exchange
    }

    /// Finishes the packets that have come. The kernel goes on as it does without sockets.
    pub fn stop(&self) {
        locked(&self.stations).stop();
        let recordings = locked(&self.recordings).clone();
        recordings.iter().for_each(|recording| recording.flush());
    }
}

/// The kernel stage's tables for a detector's signatures.
pub fn prefilter_for(detector: &Detector) -> Prefilter {
    let prefilter = Prefilter::compile(detector.signatures(), &sanitizer_ids::LANDMARKS);
    if prefilter.is_everything() {
        tracing::warn!(
            "the signatures on raw payload outgrow the kernel's tables, so user space has to see \
             every packet; load fewer of them"
        );
    }
    prefilter
}

fn surroundings_of(arguments: &Arguments, stations: &Stations) -> Surroundings {
    let watched = |interface: &Interface| Watched {
        name: interface.name.clone(),
        placement: arguments.safe_placement(interface),
        addresses: interface.addresses.iter().copied().map(IpNet::from).collect(),
    };
    let holds_packets = |interface: &Watched| match interface.placement {
        Placement::Inline => true,
        Placement::Mirror => false,
        Placement::Host | Placement::Off => (stations.offloads.get(&interface.name))
            .is_some_and(|offload| offload.settings.consumer() == v1::Consumer::Ids),
    };
    let interfaces: Vec<_> = stations.named().map(watched).collect();
    Surroundings { can_drop: interfaces.iter().any(holds_packets), interfaces }
}

fn home_of<'a>(
    arguments: &Arguments,
    interfaces: impl Iterator<Item = &'a Interface>,
) -> Vec<IpNet> {
    let is_own = |interface: &&Interface| {
        matches!(arguments.safe_placement(interface), Placement::Host | Placement::Inline)
    };
    let mut addresses: Vec<IpAddr> =
        interfaces.filter(is_own).flat_map(|it| it.addresses.clone()).collect();
    addresses.sort_unstable();
    addresses.dedup();
    addresses.into_iter().map(IpNet::from).collect()
}

/// Most signatures are about `HOME_NET`, and are silent if it is wrong.
pub fn home_net_warning(counters: &Counters) -> Option<String> {
    let Counters { packets, home_net_packets, .. } = *counters;
    (packets >= ENOUGH_TO_JUDGE && home_net_packets == 0).then(|| {
        format!(
            "none of the {packets} packets inspected was from or to HOME_NET, so most signatures \
             cannot match; name your networks with --var HOME_NET=[CIDR,...]"
        )
    })
}
