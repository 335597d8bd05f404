//! What the workers do with a packet: put it in order, inspect it, and send it on its route.
//!
//! Flows are divided among shards by their addresses. Whichever worker has a packet does the work,
//! under the lock of its flow's shard, so no packet has to change threads. Nothing waits
//! for a disk or a client under that lock.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use sanitizer_abi::flows::NO_FLOW;
use sanitizer_abi::steering::{HINT_HELD, HINT_INSPECT, Hint, Placement};
use sanitizer_dataplane::{BlockedFlows, Flows, Ring, segments};
use sanitizer_ids::{Alert, Counters, Engine, Packet, innermost_addresses, is_fragment};

use super::arguments::Arguments;
use super::blocked;
use super::exchange::Exchange;
use super::inspector::{self, Generation};
use super::order::{self, Waiting};
use super::route::Route;
use crate::alerts::Alerts;
use crate::locked;

/// Each has a ring and a worker.
const MAX_SHARDS: usize = 8;

pub struct Pipeline {
    shards: Vec<Shard>,
    /// Made with the first signatures.
    pub flows: OnceLock<Arc<Flows>>,
    blocked: BlockedFlows,
    newest: Mutex<Option<Arc<Generation>>>,
    /// The number of `newest`, or 0.
    newest_number: AtomicU32,
    settings: sanitizer_ids::Settings,
    shared: Arc<sanitizer_ids::Shared>,
    alerts: Alerts,
    pub exchange: Exchange,
}

#[derive(Default)]
struct Shard {
    state: Mutex<State>,
    has_waiting: AtomicBool,
    /// As they were when `state` was last let go, so that no reader waits for a worker.
    counters: Mutex<Counters>,
}

#[derive(Default)]
struct State {
    detection: Option<(Engine, Arc<Generation>)>,
    /// The totals of engines that are gone.
    past: Counters,
    waiting: Waiting,
    /// By a hint's device and interface.
    routes: HashMap<(u32, u32), Arc<Route>, rustc_hash::FxBuildHasher>,
}

impl Shard {
    /// A fault in the engine costs this shard its flows, and not the daemon its worker.
    fn work(&self, work: impl FnOnce(&mut State)) {
        let state = &mut *locked(&self.state);
        if catch_unwind(AssertUnwindSafe(|| work(state))).is_err() {
            tracing::error!("the IDS has a bug, and has forgotten some flows; please report it");
            state.detection = None;
            state.past = locked(&self.counters).totals();
        }
        let mut counters = state.past;
        if let Some((engine, _)) = &state.detection {
            counters += engine.counters();
        }
        *locked(&self.counters) = counters;
    }
}

fn wall_clock() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Pipeline {
    pub fn new(arguments: &Arguments, blocked: BlockedFlows, alerts: Alerts) -> Self {
        let count = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_SHARDS);
        Self {
            shards: std::iter::repeat_with(Shard::default).take(count).collect(),
            flows: OnceLock::new(),
            blocked,
            newest: Mutex::default(),
            newest_number: AtomicU32::new(0),
            settings: arguments.tracking.settings(arguments.fail_closed),
            shared: Arc::default(),
            alerts,
            exchange: Exchange::default(),
        }
    }

    pub fn shard_count(&self) -> usize {
        self.shards.len()
    }

    /// Gives a device these routes and no others, by the index that its packets go by.
    pub fn set_routes(&self, device: u32, new: &[(u32, Arc<Route>)]) {
        for shard in &self.shards {
            let routes = &mut locked(&shard.state).routes;
            routes.retain(|&(known, _), _| known != device);
            routes.extend(new.iter().map(|(index, route)| ((device, *index), route.clone())));
        }
    }

    /// Comes before the kernel's swap. A shard changes over with the first packet that has met the
    /// new tables, or when it is next tended.
    pub fn announce(&self, generation: Option<Arc<Generation>>) {
        let number = generation.as_ref().map_or(0, |generation| generation.number);
        if let Some(Generation { detector, .. }) = generation.as_deref() {
            self.shared.inherit_blocked(|| blocked::inherit(&self.blocked, detector, wall_clock()));
        }
        *locked(&self.newest) = generation;
        self.newest_number.store(number, Relaxed);
    }

    /// Whether some packet waits for others, so that [`Self::tend`] is needed soon.
    pub fn has_waiting(&self) -> bool {
        self.shards.iter().any(|shard| shard.has_waiting.load(Relaxed))
    }

    /// The kernel knows only the outer addresses, and the two directions of a mirrored flow may
    /// come through different tunnels.
    fn shard_of(&self, hint: &Hint, frame: &[u8]) -> &Shard {
        let inner = (hint.flow == NO_FLOW).then(|| innermost_addresses(frame)).flatten();
        &self.shards[match inner.filter(|(_, is_tunnelled)| *is_tunnelled || hint.owner == 0) {
            Some((addresses, _)) => inspector::digest(addresses) as usize % self.shards.len(),
            None => Ring::index_for(hint, self.shards.len()),
        }]
    }

    pub fn take(&self, hint: &Hint, frame: &[u8]) {
        let shard = self.shard_of(hint, frame);
        shard.work(|state| {
            let flow = self.flows.get().and_then(|flows| flows.of(hint));
            if flow.is_some_and(|flow| order::is_early(hint, flow.inspected())) {
                let now = Instant::now();
                if let Some((hint, frame)) = state.waiting.add(hint, frame, now) {
                    self.process(state, &hint, &frame);
                }
                self.process_overdue(state, now);
                shard.has_waiting.store(true, Relaxed);
            } else {
                self.process_run(state, hint, frame);
            }
        });
    }

    /// Does what depends on time alone.
    pub fn tend(&self) {
        for shard in &self.shards {
            shard.work(|state| {
                self.process_overdue(state, Instant::now());
                shard.has_waiting.store(!state.waiting.is_empty(), Relaxed);
                self.change_over(state);
                if let Some((engine, _)) = &mut state.detection {
                    engine.expire(wall_clock(), &mut |alert| self.alerts.publish(alert));
                }
            });
        }
        self.exchange.give_up(Instant::now());
    }

    /// The engines' counters, summed.
    pub fn counters(&self) -> Counters {
        let mut sum = Counters::default();
        self.shards.iter().for_each(|shard| sum += *locked(&shard.counters));
        sum
    }

    /// Returns only if no worker is stuck.
    pub fn wait_for_each_shard(&self) {
        self.shards.iter().for_each(|shard| drop(locked(&shard.state)));
    }

    fn process_overdue(&self, state: &mut State, now: Instant) {
        while let Some((hint, frame)) = state.waiting.overdue(now) {
            self.process_run(state, &hint, &frame);
        }
    }

    /// Processes a packet, and those that waited for it.
    fn process_run(&self, state: &mut State, hint: &Hint, frame: &[u8]) {
        self.process(state, hint, frame);
        let mut last = *hint;
        while let Some((hint, frame)) = state.waiting.after(&last) {
            self.process(state, &hint, &frame);
            last = hint;
        }
    }

    fn change_over(&self, state: &mut State) {
        let own = state.detection.as_ref().map_or(0, |(_, generation)| generation.number);
        if own == self.newest_number.load(Relaxed) {
            return;
        }
        let newest = locked(&self.newest).clone();
        state.detection = match (state.detection.take(), newest) {
            (Some((mut engine, _)), Some(newest)) => {
                engine.set_detector(newest.detector.clone());
                Some((engine, newest))
            }
            (None, Some(newest)) => {
                let (detector, shared) = (newest.detector.clone(), self.shared.clone());
                let engine = Engine::new(detector, shared, self.settings.clone());
                let flows = self.flows.get().expect("the table is made before a generation");
                Some((engine.with_recall(inspector::recall(flows.clone())), newest))
            }
            (Some((mut engine, _)), None) => {
                engine.finish(&mut |alert| self.alerts.publish(alert));
                state.past += engine.counters().totals();
                None
            }
            (None, None) => None,
        };
    }

    /// Merged datagrams are inspected and returned one by one, and so are a tunnel's segments.
    fn process(&self, state: &mut State, hint: &Hint, frame: &[u8]) {
        if let Some(frames) = segments::split(frame, hint.segment_bytes as u16) {
            let hint = Hint { segment_bytes: 0, ..*hint };
            frames.iter().for_each(|frame| self.process_one(state, &hint, frame));
        } else {
            self.process_one(state, hint, frame);
        }
        // The later fragments have no flow in the kernel, and must not be overtaken either.
        if hint.flags & HINT_HELD != 0
            && let Some(flow) = self.flows.get().and_then(|flows| flows.of(hint))
            && !is_fragment(frame)
        {
            flow.settle(hint);
        }
    }

    fn process_one(&self, state: &mut State, hint: &Hint, frame: &[u8]) {
        if state.detection.as_ref().is_none_or(|(_, own)| own.number != hint.generation) {
            self.change_over(state);
        }
        let Some(route) = state.routes.get(&(hint.device, hint.interface)) else { return };
        let (time, by_rule) = (wall_clock(), route.offloads_to_ids(hint));
        let mut drop = false;
        if let Some((engine, generation)) = &mut state.detection
            && (by_rule || hint.flags & HINT_INSPECT != 0)
        {
            let packet = Packet {
                time,
                frame,
                interface: &route.interface,
                inline: hint.flags & HINT_HELD != 0
                    && (by_rule || route.placement == Placement::Inline),
                separate_vlans: route.placement == Placement::Mirror,
                way: route.way_of(hint),
                ..Default::default()
            };
            let (flows, mut publish) =
                (self.flows.get(), |alert: &Alert| self.alerts.publish(alert));
            let mut outcome =
                inspector::inspect(engine, flows.map(Arc::as_ref), hint, packet, &mut publish);
            drop = outcome.drop;
            blocked::enforce(&self.blocked, hint, &mut outcome);
            if let Some(flows) = flows {
                generation.answer(flows, hint, outcome.release);
            }
        }
        if let Some(flow) = self.flows.get().and_then(|flows| flows.of(hint))
            && order::is_latest(hint, flow.inspected())
        {
            flow.set_inspected(hint.serial);
        }
        route.finish(hint, frame, time, drop, &self.exchange);
    }
}

#[cfg(test)]
mod tests {
    use sanitizer_ids::Detector;

    use super::*;

    #[test]
    fn counters_need_no_shard_and_only_gauges_fall_after_a_panic() {
        let detector = Arc::new(Detector::new(Vec::new(), &Default::default(), Default::default()));
        let prefilter = crate::inspection::prefilter_for(&detector);
        let generation = Arc::new(Generation::new(1, detector.clone(), prefilter).unwrap());
        let mut frame = Vec::new();
        let headers = etherparse::PacketBuilder::ethernet2([2; 6], [4; 6]);
        headers.ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64).udp(1, 2).write(&mut frame, b"a").unwrap();

        let shard = Shard::default();
        let counted = || {
            let _stuck_worker = locked(&shard.state);
            let Counters { packets, flows_created, flows, .. } = *locked(&shard.counters);
            [packets, flows_created, flows]
        };
        for round in 1..=2 {
            shard.work(|state| {
                let mut engine = Engine::new(detector.clone(), Arc::default(), Default::default());
                engine.inspect(&Packet { frame: &frame, ..Default::default() }, &mut |_| {});
                state.detection = Some((engine, generation.clone()));
            });
            assert_eq!(counted(), [round, round, 1]);
            shard.work(|_| panic!("a bug"));
            assert_eq!(counted(), [round, round, 0]);
        }
    }
}
