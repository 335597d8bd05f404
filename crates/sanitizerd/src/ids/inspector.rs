//! One shard's engine, as the workers drive it.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use sanitizer_abi::steering::{
    METADATA_HELD, METADATA_INSPECT, METADATA_OFFLOADED, METADATA_SENT, Placement,
};
use sanitizer_dataplane::{BlockedFlows, Flows};
use sanitizer_ids::{Counters, Engine, Packet, Settings, Way};

use super::blocked;
use super::prefilter::{self, Generation};
use crate::events::Events;
use crate::model::Consumer;
use crate::packet_io::{Inspector, Punted};

/// What the inspectors of all shards have in common.
pub struct Common {
    pub settings: Settings,
    pub events: Events,
    /// The kernel's table, from the first signatures on.
    pub flows: OnceLock<Arc<Flows>>,
    blocked: BlockedFlows,
    across_engines: Arc<sanitizer_ids::Shared>,
    newest: Mutex<Option<Arc<Generation>>>,
    /// The number of `newest`, or 0.
    newest_number: AtomicU32,
}

impl Common {
    pub fn new(settings: Settings, blocked: BlockedFlows, events: Events) -> Self {
        Self {
            settings,
            events,
            flows: OnceLock::new(),
            blocked,
            across_engines: Arc::default(),
            newest: Mutex::default(),
            newest_number: AtomicU32::new(0),
        }
    }

    /// Comes before the kernel's swap. A shard changes over with the first packet that has met the
    /// new tables, or at its next tick.
    pub fn announce(&self, generation: Option<Arc<Generation>>) {
        let number = generation.as_ref().map_or(0, |generation| generation.number);
        if let Some(Generation { detector, .. }) = generation.as_deref() {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            self.across_engines.inherit_blocked(|| blocked::inherit(&self.blocked, detector, now));
        }
        *self.newest.lock() = generation;
        self.newest_number.store(number, Relaxed);
    }
}

/// A shard's counters as they were when its lock was last released. Its own lock is held only to
/// copy them, so no reader waits for a worker.
#[derive(Clone, Default)]
pub struct CountersSnapshot(Arc<Mutex<Counters>>);

impl CountersSnapshot {
    pub fn get(&self) -> Counters {
        *self.0.lock()
    }
}

pub struct ShardInspector {
    common: Arc<Common>,
    detection: Detection,
}

/// A shard's engine, and the counters of all that it has had.
#[derive(Default)]
struct Detection {
    /// `None` while there are no signatures.
    current: Option<(Engine, Arc<Generation>)>,
    /// The totals of engines that are gone.
    past: Counters,
    snapshot: CountersSnapshot,
}

impl Detection {
    /// The number of the engine's generation, or 0.
    fn generation(&self) -> u32 {
        self.current.as_ref().map_or(0, |(_, generation)| generation.number)
    }

    /// Drops the engine without asking it anything, and keeps the totals that it last published.
    fn reset(&mut self) {
        self.current = None;
        self.past = self.snapshot.get().totals();
    }

    fn publish(&self) {
        let mut counters = self.past;
        if let Some((engine, _)) = &self.current {
            counters += engine.counters();
        }
        *self.snapshot.0.lock() = counters;
    }
}

impl ShardInspector {
    pub fn new(common: Arc<Common>) -> Self {
        Self { common, detection: Detection::default() }
    }

    pub fn snapshot(&self) -> CountersSnapshot {
        self.detection.snapshot.clone()
    }

    /// Takes up the newest signatures, if the shard has others.
    fn change_over(&mut self) {
        let Self { common, detection } = self;
        if detection.generation() == common.newest_number.load(Relaxed) {
            return;
        }
        let newest = common.newest.lock().clone();
        detection.current = match (detection.current.take(), newest) {
            (Some((mut engine, _)), Some(newest)) => {
                engine.set_detector(newest.detector.clone());
                Some((engine, newest))
            }
            (None, Some(newest)) => {
                let (detector, shared) = (newest.detector.clone(), common.across_engines.clone());
                let engine = Engine::new(detector, shared, common.settings.clone());
                let flows = common.flows.get().expect("the table is made before a generation");
                Some((engine.with_recall(prefilter::recall(flows.clone())), newest))
            }
            (Some((mut engine, _)), None) => {
                engine.finish(&mut |alert| common.events.publish(alert));
                detection.past += engine.counters().totals();
                None
            }
            (None, None) => None,
        };
    }
}

impl Inspector for ShardInspector {
    fn inspect(&mut self, &Punted { metadata, frame, time, route, flows }: &Punted) -> bool {
        if self.detection.current.is_none() || self.detection.generation() != metadata.generation {
            self.change_over();
        }
        let Some((engine, generation)) = &mut self.detection.current else { return false };
        let by_rule = metadata.flags & METADATA_OFFLOADED != 0 && route.consumer == Consumer::Ids;
        if !by_rule && metadata.flags & METADATA_INSPECT == 0 {
            return false;
        }
        let packet = Packet {
            time,
            frame,
            interface: &route.interface,
            inline: metadata.flags & METADATA_HELD != 0
                && (by_rule || route.placement == Placement::Inline),
            separate_vlans: route.placement == Placement::Mirror,
            way: match route.placement {
                Placement::Mirror => Way::Unknown,
                _ if metadata.flags & METADATA_SENT != 0 => Way::Sent,
                _ => Way::Link(route.link),
            },
            ..Default::default()
        };
        let Common { events, blocked, .. } = &*self.common;
        let mut outcome =
            prefilter::inspect(engine, flows, metadata, packet, &mut |alert| events.publish(alert));
        blocked::enforce(blocked, metadata, &mut outcome);
        if let Some(flows) = flows {
            generation.answer(flows, metadata, outcome.release);
        }
        outcome.drop
    }

    fn tick(&mut self, now: Duration) {
        self.change_over();
        if let Some((engine, _)) = &mut self.detection.current {
            engine.expire(now, &mut |alert| self.common.events.publish(alert));
        }
    }

    fn reset(&mut self) {
        self.detection.reset();
    }

    fn publish_counters(&self) {
        self.detection.publish();
    }
}

#[cfg(test)]
mod tests {
    use sanitizer_ids::Detector;

    use super::*;

    #[test]
    fn counters_need_no_shard_and_only_gauges_fall_after_a_panic() {
        let detector = Arc::new(Detector::new(Vec::new(), &Default::default(), Default::default()));
        let prefilter = prefilter::prefilter_for(&detector);
        let generation = Arc::new(Generation::new(1, detector.clone(), prefilter).unwrap());
        let mut frame = Vec::new();
        let headers = etherparse::PacketBuilder::ethernet2([2; 6], [4; 6]);
        headers.ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64).udp(1, 2).write(&mut frame, b"a").unwrap();

        let mut detection = Detection::default();
        let snapshot = detection.snapshot.clone();
        let counted = || {
            let Counters { packets, flows_created, flows, .. } = snapshot.get();
            [packets, flows_created, flows]
        };
        for round in 1..=2 {
            let mut engine = Engine::new(detector.clone(), Arc::default(), Default::default());
            engine.inspect(&Packet { frame: &frame, ..Default::default() }, &mut |_| {});
            detection.current = Some((engine, generation.clone()));
            detection.publish();
            assert_eq!(counted(), [round, round, 1]);
            detection.reset();
            detection.publish();
            assert_eq!(counted(), [round, round, 0]);
        }
    }
}
