//! What the workers do with a packet: put it in order, show it to the inspector and the offloader,
//! and send it on its route. A fragment that `reassemble` has taken joins its datagram instead.
//!
//! Flows are divided among shards by their addresses. Whichever worker has a packet does the work,
//! under the lock of its flow's shard, so no packet has to change threads. Nothing waits
//! for a disk or a client under that lock.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Mutex, RwLock};
use rustc_hash::FxBuildHasher;
use sanitizer_abi::flows::NO_FLOW;
use sanitizer_abi::steering::{
    FRAGMENT_TO_JOIN, FRAGMENT_TO_JOIN_STRICTLY, METADATA_HELD, METADATA_OFFLOADED, Metadata,
};
use sanitizer_dataplane::{Flows, Onward, Ring, segments};
use sanitizer_ids::{JoinCounts, Joiner, Origin, Whole, innermost_addresses, is_fragment};
use sanitizer_signatures::Rejection;

use super::answers::{AnswerRate, Answers, answers};
use super::handlers::{Inspector, Offloader, Punted};
use super::order::{self, ReorderBuffer};
use super::route::{HeldVerdict, Passage, Route};

/// Each shard has a ring and a worker.
const MAX_SHARDS: usize = 8;

pub struct Pipeline {
    shards: Vec<Shard>,
    /// Made with the first signatures.
    pub flows: OnceLock<Arc<Flows>>,
    pub offloader: OnceLock<Arc<dyn Offloader>>,
    /// The broadcast addresses of the host's subnets.
    pub broadcasts: RwLock<Vec<IpAddr>>,
    answer_rate: Mutex<AnswerRate>,
    /// A shard adds to these as it counts, so that no reader waits for a worker.
    join_counts: Mutex<JoinCounts>,
    /// The joiners' clock counts from here.
    start: Instant,
}

#[derive(Default)]
struct Shard {
    state: Mutex<ShardState>,
    has_waiting: AtomicBool,
}

#[derive(Default)]
struct ShardState {
    inspector: Option<Box<dyn Inspector>>,
    waiting: ReorderBuffer,
    joiner: Option<Joiner>,
    /// By the metadata's device and interface.
    routes: HashMap<(u32, u32), Arc<Route>, FxBuildHasher>,
}

impl Shard {
    /// A panic in the inspector costs this shard its flows, and not the daemon its worker.
    fn work(&self, work: impl FnOnce(&mut ShardState)) {
        let state = &mut *self.state.lock();
        let has_panicked = catch_unwind(AssertUnwindSafe(|| work(state))).is_err();
        if has_panicked {
            tracing::error!("the IDS has a bug, and has forgotten some flows; please report it");
        }
        if let Some(inspector) = &mut state.inspector {
            if has_panicked {
                inspector.reset();
            }
            inspector.publish_counters();
        }
    }
}

fn wall_clock() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Pipeline {
    pub fn new() -> Self {
        let count = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_SHARDS);
        Self {
            shards: std::iter::repeat_with(Shard::default).take(count).collect(),
            flows: OnceLock::new(),
            offloader: OnceLock::new(),
            broadcasts: RwLock::default(),
            answer_rate: Mutex::default(),
            join_counts: Mutex::default(),
            start: Instant::now(),
        }
    }

    pub fn set_inspectors(&self, mut make: impl FnMut() -> Box<dyn Inspector>) {
        self.shards.iter().for_each(|shard| shard.state.lock().inspector = Some(make()));
    }

    pub fn join_counts(&self) -> JoinCounts {
        *self.join_counts.lock()
    }

    pub fn shard_count(&self) -> usize {
        self.shards.len()
    }

    /// Gives a device these routes and no others, by the index that its packets go by.
    pub fn set_routes(&self, device: u32, new: &[(u32, Arc<Route>)]) {
        for shard in &self.shards {
            let routes = &mut shard.state.lock().routes;
            routes.retain(|&(known, _), _| known != device);
            routes.extend(new.iter().map(|(index, route)| ((device, *index), route.clone())));
        }
    }

    /// Whether some packet waits for others, so that [`Self::tick`] is needed soon.
    pub fn has_waiting(&self) -> bool {
        self.shards.iter().any(|shard| shard.has_waiting.load(Relaxed))
    }

    /// The kernel knows only the outer addresses, and the two directions of a mirrored flow may
    /// come through different tunnels.
    fn shard_of(&self, metadata: &Metadata, frame: &[u8]) -> &Shard {
        let inner = (metadata.flow == NO_FLOW).then(|| innermost_addresses(frame)).flatten();
        &self.shards[match inner.filter(|(_, is_tunnelled)| *is_tunnelled || metadata.owner == 0) {
            Some((addresses, _)) => {
                BuildHasherDefault::<DefaultHasher>::default().hash_one(addresses) as usize
                    % self.shards.len()
            }
            None => Ring::index_for(metadata, self.shards.len()),
        }]
    }

    pub fn take(&self, metadata: &Metadata, frame: &[u8]) {
        let shard = self.shard_of(metadata, frame);
        if matches!(metadata.purpose, FRAGMENT_TO_JOIN | FRAGMENT_TO_JOIN_STRICTLY) {
            return shard.work(|state| self.join(state, metadata, frame));
        }
        shard.work(|state| {
            let flow = self.flows.get().and_then(|flows| flows.of(metadata));
            if flow.is_some_and(|flow| order::is_early(metadata, flow.inspected())) {
                let now = Instant::now();
                if let Some((metadata, frame)) = state.waiting.add(metadata, frame, now) {
                    self.process(state, &metadata, &frame);
                }
                self.process_overdue(state, now);
                shard.has_waiting.store(true, Relaxed);
            } else {
                self.process_run(state, metadata, frame);
            }
        });
    }

    /// Does what depends on time alone.
    pub fn tick(&self) {
        for shard in &self.shards {
            shard.work(|state| {
                self.process_overdue(state, Instant::now());
                shard.has_waiting.store(!state.waiting.is_empty(), Relaxed);
                state.inspector.iter_mut().for_each(|inspector| inspector.tick(wall_clock()));
                if let Some(joiner) = &mut state.joiner {
                    joiner.expire(self.start.elapsed());
                    *self.join_counts.lock() += std::mem::take(&mut joiner.counts);
                }
            });
        }
        self.offloader.get().inspect(|offloader| offloader.tick(Instant::now()));
    }

    /// Returns only if no worker is stuck.
    pub fn wait_for_each_shard(&self) {
        self.shards.iter().for_each(|shard| drop(shard.state.lock()));
    }

    fn join(&self, state: &mut ShardState, metadata: &Metadata, frame: &[u8]) {
        let Some(route) = state.routes.get(&(metadata.device, metadata.interface)) else { return };
        let joiner =
            state.joiner.get_or_insert_with(|| Joiner::new(Joiner::MEMORY / self.shards.len()));
        let is_strict = metadata.purpose == FRAGMENT_TO_JOIN_STRICTLY;
        let origin = Origin { link: route.sends_by, mtu: route.mtu, is_strict };
        let whole = joiner.add(frame, origin, self.start.elapsed());
        *self.join_counts.lock() += std::mem::take(&mut joiner.counts);
        if let Some(Whole { frame, fragment_bytes }) = whole {
            route.send(&frame, Passage::plain(Onward::Datagram { fragment_bytes }));
        }
    }

    /// Tells the ends of a packet that a signature has rejected.
    fn reject(&self, state: &ShardState, packet: &Punted, rejection: Rejection) {
        let answers = answers(packet.frame, rejection, &self.broadcasts.read());
        let Some(Answers { to_sender, to_receiver }) = answers else { return };
        if !self.answer_rate.lock().allows(Instant::now()) {
            return;
        }
        let (inward, outward) = match Passage::of(packet.metadata).onward {
            Onward::Sent { .. } => (to_sender, to_receiver),
            _ => (to_receiver, to_sender),
        };
        let exit = state.routes.get(&(packet.route.sends_by, packet.route.sends_by));
        inward.inspect(|it| packet.route.send(it, Passage::plain(Onward::Received)));
        let sent = Passage::plain(Onward::Sent { mark: 0, priority: 0 });
        outward.inspect(|it| exit.unwrap_or(packet.route).send(it, sent));
    }

    fn process_overdue(&self, state: &mut ShardState, now: Instant) {
        while let Some((metadata, frame)) = state.waiting.overdue(now) {
            self.process_run(state, &metadata, &frame);
        }
    }

    /// Processes a packet, and those that waited for it.
    fn process_run(&self, state: &mut ShardState, metadata: &Metadata, frame: &[u8]) {
        self.process(state, metadata, frame);
        let mut last = *metadata;
        while let Some((metadata, frame)) = state.waiting.after(&last) {
            self.process(state, &metadata, &frame);
            last = metadata;
        }
    }

    /// Merged datagrams are inspected and returned one by one, and so are a tunnel's segments.
    fn process(&self, state: &mut ShardState, metadata: &Metadata, frame: &[u8]) {
        if let Some(frames) = segments::split(frame, metadata.segment_bytes) {
            let metadata = Metadata { segment_bytes: 0, ..*metadata };
            frames.iter().for_each(|frame| self.process_one(state, &metadata, frame));
        } else {
            self.process_one(state, metadata, frame);
        }
        // The later fragments have no flow in the kernel, and must not be overtaken either.
        if metadata.flags & METADATA_HELD != 0
            && let Some(flow) = self.flows.get().and_then(|flows| flows.of(metadata))
            && !is_fragment(frame)
        {
            flow.settle(metadata);
        }
    }

    fn process_one(&self, state: &mut ShardState, metadata: &Metadata, frame: &[u8]) {
        let Some(route) = state.routes.get(&(metadata.device, metadata.interface)) else { return };
        let (flows, is_held) =
            (self.flows.get().map(Arc::as_ref), metadata.flags & METADATA_HELD != 0);
        let packet = Punted { metadata, frame, time: wall_clock(), route, flows };
        let dropped = state.inspector.as_mut().and_then(|it| it.inspect(&packet));
        if let Some(rejection) = dropped.filter(|it| *it != Rejection::default() && is_held) {
            self.reject(state, &packet, rejection);
        }
        if let Some(flow) = flows.and_then(|flows| flows.of(metadata))
            && order::is_latest(metadata, flow.inspected())
        {
            flow.set_inspected(metadata.serial);
        }
        let (is_offloaded, passage) =
            (metadata.flags & METADATA_OFFLOADED != 0, Passage::of(metadata));
        let is_kept = is_offloaded
            && self.offloader.get().is_some_and(|it| it.offer(&packet, dropped.is_some()));
        match dropped {
            _ if is_kept || !is_held => {}
            Some(_) => route.settle(HeldVerdict::Dropped, frame, passage),
            // The way that it has come by is there for other packets.
            None if is_offloaded && !route.has_consumer => route.fail(frame, passage),
            None => route.settle(HeldVerdict::Passed, frame, passage),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{self, Sender};

    use super::*;

    struct Spy(Sender<&'static str>);

    impl Inspector for Spy {
        fn inspect(&mut self, _: &Punted) -> Option<Rejection> {
            None
        }

        fn tick(&mut self, _: Duration) {}

        fn reset(&mut self) {
            self.0.send("reset").unwrap();
        }

        fn publish_counters(&self) {
            self.0.send("publish").unwrap();
        }
    }

    #[test]
    fn an_inspector_publishes_after_all_work_and_is_reset_after_a_panic() {
        let (shard, (spy, calls)) = (Shard::default(), mpsc::channel());
        shard.work(|state| state.inspector = Some(Box::new(Spy(spy))));
        shard.work(|_| panic!("a bug"));
        assert_eq!(Vec::from_iter(calls.try_iter()), ["publish", "reset", "publish"]);
    }
}
