//! Runs the IDS in the daemon: an engine for each shard of packet I/O, and the changes of their
//! signatures in step with the kernel's prefilter.

mod arguments;
mod blocked;
mod inspector;
mod losses;
mod prefilter;
mod stats;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Instant, SystemTime};

use ipnet::IpNet;
use sanitizer_abi::steering::Placement;
use sanitizer_api::Failure;
use sanitizer_dataplane::{Stats, Steering};
use sanitizer_ids::{Counters, Detector, Records};

pub use arguments::Tracking;
use inspector::{Common, CountersSnapshot, ShardInspector};
use losses::Losses;
pub use prefilter::{Generation, inspect, prefilter_for, recall};
pub use stats::stats_record;

use crate::events::{Events, Header};
use crate::failure::kernel_failure;
use crate::packet_io::{PacketIo, Placed};
use crate::signatures::{Activation, Monitored, Surroundings};

/// Packets after which it is odd that none has touched `HOME_NET`.
const ENOUGH_TO_JUDGE: u64 = 100;

pub struct Ids {
    packet_io: Arc<PacketIo>,
    steering: Arc<Steering>,
    common: Arc<Common>,
    last_generation: AtomicU32,
    /// One for each shard.
    counters: Vec<CountersSnapshot>,
    losses: Losses,
    start: Instant,
}

impl Ids {
    /// Becomes the inspector of `packet_io`. It has no signatures yet.
    pub fn new(
        settings: sanitizer_ids::Settings,
        records: Records,
        packet_io: Arc<PacketIo>,
        steering: Arc<Steering>,
        events: Events,
    ) -> Self {
        let common = Arc::new(Common::new(settings, records, steering.blocked_flows(), events));
        let mut counters = Vec::new();
        packet_io.inspect_with(|| {
            let inspector = ShardInspector::new(common.clone());
            counters.push(inspector.snapshot());
            Box::new(inspector)
        });
        Self {
            packet_io,
            steering,
            common,
            last_generation: AtomicU32::new(0),
            counters,
            losses: Losses::default(),
            start: Instant::now(),
        }
    }

    /// Readies both stages for new signatures. No packet meets them until the result is called.
    pub fn prepare(
        self: &Arc<Self>,
        detector: Option<Arc<Detector>>,
    ) -> Result<Activation, Failure> {
        let prepare = |detector: Arc<Detector>| {
            let flows = self.packet_io.prepare_for_signatures(self.common.settings.max_flows)?;
            self.common.flows.get_or_init(|| flows.clone());
            let prefilter = prefilter_for(&detector);
            let number = self.last_generation.fetch_add(1, Relaxed) + 1;
            Generation::new(
                number,
                detector,
                prefilter,
                self.common.records,
                (&self.steering, &flows),
            )
            .map(Arc::new)
        };
        let detector = detector_for(detector, self.common.records);
        let (generation, this) =
            (detector.map(prepare).transpose().map_err(kernel_failure)?, self.clone());
        Ok(Box::new(move || this.activate(generation)))
    }

    fn activate(&self, generation: Option<Arc<Generation>>) {
        self.packet_io.change_signatures(generation.is_some(), || {
            self.common.announce(generation.clone());
            if let Err(error) = self.steering.select(generation.as_ref().map(|it| &it.tables)) {
                tracing::error!("{error}");
            }
        });
    }

    /// Ends the flows that are open, so that each has its record. Packet I/O has stopped.
    pub fn finish(&self) {
        self.common.announce(None);
        self.packet_io.tick();
    }

    pub fn surroundings(&self) -> Surroundings {
        let monitored = |placed: &Placed| Monitored {
            name: placed.name.clone(),
            placement: placed.placement,
            addresses: placed.addresses.iter().copied().map(IpNet::from).collect(),
        };
        let placements = self.packet_io.placements();
        let all = placements.borrow();
        Surroundings {
            can_drop: all.iter().any(|placed| placed.ids_can_drop),
            interfaces: all.iter().map(monitored).collect(),
        }
    }

    /// The sum of what the shards have published.
    pub fn counters(&self) -> Counters {
        let mut sum = Counters::default();
        self.counters.iter().for_each(|shard| sum += shard.get());
        sum
    }

    pub fn records(&self) -> Records {
        self.common.records
    }

    pub fn publish_stats(&self, kernel: &Stats) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let record = stats_record(now, self.start.elapsed(), kernel, &self.counters());
        self.common.events.publish_record(
            "stats",
            Header { time: now, ..Header::default() },
            &record,
        );
    }

    /// Looks for new losses. `uninspected` is the kernel's count of the packets that it could not punt.
    pub fn update_losses(&self, uninspected: u64) {
        self.losses.update(uninspected, &self.common.events.counts(), &self.counters());
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        let warning = home_net_warning(&self.counters()).filter(|_| self.common.has_signatures());
        warning.into_iter().chain(self.losses.problems())
    }
}

/// The detector that the IDS runs with, if it has to run: records need no signatures.
pub fn detector_for(loaded: Option<Arc<Detector>>, records: Records) -> Option<Arc<Detector>> {
    loaded.or_else(|| records.types.needs_packets().then(Arc::default))
}

/// The addresses that join the default `HOME_NET`, given each interface's placement and addresses.
pub fn home_addresses<'a>(
    interfaces: impl Iterator<Item = (Placement, &'a Vec<IpAddr>)>,
) -> Vec<IpNet> {
    let own = interfaces.filter(|it| matches!(it.0, Placement::Host | Placement::Inline));
    let mut addresses: Vec<IpAddr> = own.flat_map(|(_, addresses)| addresses).copied().collect();
    addresses.sort_unstable();
    addresses.dedup();
    addresses.into_iter().map(IpNet::from).collect()
}

/// Most signatures are about `HOME_NET`, and are silent if it is wrong.
pub fn home_net_warning(counters: &Counters) -> Option<String> {
    let (packets, home_net_packets) =
        (counters.tracking.packets, counters.detection.home_net_packets);
    (packets >= ENOUGH_TO_JUDGE && home_net_packets == 0).then(|| {
        format!(
            "none of the {packets} packets inspected was from or to HOME_NET, so most signatures \
             cannot match; name your networks with --var HOME_NET=[CIDR,...]"
        )
    })
}
