//! One shard's engine, as the workers drive it.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use sanitizer_abi::steering::{
    BOUND_FOR_INLINE, COPY_OF_MALFORMED, METADATA_HELD, METADATA_INSPECT, METADATA_OFFLOADED,
    METADATA_SENT, Placement,
};
use sanitizer_dataplane::{BlockedFlows, Flows};
use sanitizer_ids::{Counters, Engine, EngineGroup, Packet, Records, Settings, Way};
use sanitizer_signatures::Rejection;

use super::blocked;
use super::prefilter::{self, Generation};
use crate::events::Events;
use crate::model::Consumer;
use crate::packet_io::{Inspector, Punted};

/// What the inspectors of all shards have in common.
pub struct Common {
    pub settings: Settings,
    pub records: Records,
    pub events: Events,
    /// The kernel's table, from the first signatures on.
    pub flows: OnceLock<Arc<Flows>>,
    blocked: BlockedFlows,
    group: EngineGroup,
    newest: Mutex<Option<Arc<Generation>>>,
    /// The number of `newest`, or 0.
    newest_number: AtomicU32,
}

impl Common {
    pub fn new(
        settings: Settings,
        records: Records,
        blocked: BlockedFlows,
        events: Events,
    ) -> Self {
        Self {
            settings,
            records,
            events,
            flows: OnceLock::new(),
            blocked,
            group: EngineGroup::default(),
            newest: Mutex::default(),
            newest_number: AtomicU32::new(0),
        }
    }

    /// One that has no signatures yet.
    fn engine(&self) -> Engine {
        let mut engine = Engine::new(Arc::default(), self.group.clone(), self.settings.clone());
        engine.set_records(self.records);
        engine
    }

    pub fn has_signatures(&self) -> bool {
        self.newest.lock().as_ref().is_some_and(|it| !it.detector.signatures().is_empty())
    }

    /// Comes before the kernel's swap. A shard changes over with the first packet that has met the
    /// new tables, or at its next tick.
    pub fn announce(&self, generation: Option<Arc<Generation>>) {
        let number = generation.as_ref().map_or(0, |generation| generation.number);
        if let Some(Generation { detector, .. }) = generation.as_deref() {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            self.group.trackers.inherit_blocked(|| blocked::inherit(&self.blocked, detector, now));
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
struct Detection {
    engine: Engine,
    /// That of the engine's signatures, if it has any.
    generation: Option<Arc<Generation>>,
    /// The totals of engines that are gone.
    past: Counters,
    snapshot: CountersSnapshot,
}

impl Detection {
    fn new(engine: Engine) -> Self {
        let (generation, past, snapshot) = Default::default();
        Self { engine, generation, past, snapshot }
    }

    /// The number of the engine's generation, or 0.
    fn number(&self) -> u32 {
        self.generation.as_ref().map_or(0, |generation| generation.number)
    }

    /// Replaces the engine without asking it anything, and keeps the totals that it last published.
    fn reset(&mut self, engine: Engine) {
        (self.engine, self.generation) = (engine, None);
        self.past = self.snapshot.get().totals();
    }

    fn publish(&self) {
        let mut counters = self.past;
        counters += self.engine.counters();
        *self.snapshot.0.lock() = counters;
    }
}

impl ShardInspector {
    pub fn new(common: Arc<Common>) -> Self {
        Self { detection: Detection::new(common.engine()), common }
    }

    pub fn snapshot(&self) -> CountersSnapshot {
        self.detection.snapshot.clone()
    }

    /// Takes up the newest signatures, if the shard has others.
    fn change_over(&mut self) {
        let Self { common, detection } = self;
        if detection.number() == common.newest_number.load(Relaxed) {
            return;
        }
        detection.generation = common.newest.lock().clone();
        let engine = &mut detection.engine;
        match detection.generation.as_ref().zip(common.flows.get()) {
            Some((newest, flows)) => {
                engine.set_detector(newest.detector.clone());
                engine.set_recall(prefilter::recall(flows.clone()));
            }
            // The kernel punts no more packets of its flows.
            None => {
                engine.finish(&mut |event| common.events.publish(event));
                engine.set_detector(Arc::default());
            }
        }
    }
}

impl Inspector for ShardInspector {
    fn inspect(
        &mut self,
        &Punted { metadata, frame, time, route, flows }: &Punted,
    ) -> Option<Rejection> {
        if self.detection.generation.is_none() || self.detection.number() != metadata.generation {
            self.change_over();
        }
        let Detection { engine, generation: Some(generation), .. } = &mut self.detection else {
            return None;
        };
        let by_rule = metadata.flags & METADATA_OFFLOADED != 0 && route.consumer == Consumer::Ids;
        if !by_rule && metadata.flags & METADATA_INSPECT == 0 {
            return None;
        }
        let packet = Packet {
            time,
            frame,
            interface: &route.interface,
            inline: (metadata.flags & METADATA_HELD != 0 || metadata.purpose == COPY_OF_MALFORMED)
                && (by_rule
                    || metadata.purpose == BOUND_FOR_INLINE
                    || route.placement == Placement::Inline),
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
            prefilter::inspect(engine, flows, metadata, packet, &mut |event| events.publish(event));
        blocked::enforce(blocked, metadata, &mut outcome);
        if let Some(flows) = flows {
            generation.answer(flows, metadata, outcome.bypass);
        }
        outcome.drop.then(|| engine.rejection())
    }

    fn tick(&mut self, now: Duration) {
        self.change_over();
        self.detection.engine.expire(now, &mut |event| self.common.events.publish(event));
    }

    fn reset(&mut self) {
        self.detection.reset(self.common.engine());
    }

    fn publish_counters(&self) {
        self.detection.publish();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_need_no_shard_and_only_gauges_fall_after_a_panic() {
        let engine = || Engine::new(Arc::default(), EngineGroup::default(), Settings::default());
        let mut frame = Vec::new();
        let headers = etherparse::PacketBuilder::ethernet2([2; 6], [4; 6]);
        headers.ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64).udp(1, 2).write(&mut frame, b"a").unwrap();

        let mut detection = Detection::new(engine());
        let snapshot = detection.snapshot.clone();
        let counted = || {
            let tracking = snapshot.get().tracking;
            [tracking.packets, tracking.flows_created, tracking.flows]
        };
        for round in 1..=2 {
            detection.engine.inspect(&Packet { frame: &frame, ..Default::default() }, &mut |_| {});
            detection.publish();
            assert_eq!(counted(), [round, round, 1]);
            detection.reset(engine());
            detection.publish();
            assert_eq!(counted(), [round, round, 0]);
        }
    }
}
