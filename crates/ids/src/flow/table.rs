//! The flows of one engine, by key and by age.

use std::time::Duration;

use hashlink::LinkedHashMap;

use super::{Flow, FlowKey, Pool};
use crate::{Counters, Packet, Place, Progress};

/// How long a flow may be silent: one that is unanswered or closed, any other, and one that is
/// dormant.
const TIMEOUTS: [Duration; 3] =
    [Duration::from_secs(60), Duration::from_secs(600), Duration::from_secs(86_400)];
const DORMANT: usize = 2;

/// When a flow's packets have come. It must time out alike whichever of them the kernel has shown.
#[derive(Clone, Copy)]
pub struct Pulse {
    pub last_seen: Duration,
    /// No packet has come since, seen or unseen.
    silent_from: Duration,
    /// Present if packets may pass unseen.
    pub place: Option<Place>,
}

impl Pulse {
    pub fn new(packet: &Packet<'_>) -> Self {
        let place = packet.progress.map(|it| it.place);
        let pulse = Self { last_seen: packet.time, silent_from: packet.time, place };
        Self { silent_from: pulse.latest_unseen(), ..pulse }
    }

    fn latest_unseen(&self) -> Duration {
        self.last_seen + self.place.map_or(Duration::ZERO, |_| Progress::HEARTBEAT)
    }

    pub fn note(&mut self, packet: &Packet<'_>) {
        (self.last_seen, self.silent_from) = (packet.time, self.silent_from.max(packet.time));
        if packet.progress.is_some_and(|it| it.is_heartbeat) {
            *self = Self::new(packet);
        }
    }
}

impl Flow {
    fn list(&self) -> usize {
        if self.is_dormant { DORMANT } else { usize::from(self.is_lasting()) }
    }

    /// The table may find that out a little later.
    pub fn has_timed_out(&self, now: Duration) -> bool {
        now.saturating_sub(self.pulse.silent_from) > TIMEOUTS[self.list()]
    }

    /// How long it stays dropped without a packet.
    pub fn block_time(&self) -> Duration {
        TIMEOUTS[usize::from(self.is_established())]
    }
}

#[derive(Default)]
pub struct FlowTable {
    /// One for each timeout, the longest silent first.
    lists: [LinkedHashMap<FlowKey, Box<Flow>>; 3],
    /// By [`Pool`].
    memory: [usize; 2],
}

impl FlowTable {
    pub fn len(&self) -> usize {
        self.lists.iter().map(LinkedHashMap::len).sum()
    }

    pub fn memory(&self, pool: Pool) -> usize {
        self.memory[pool as usize]
    }

    pub fn total_memory(&self) -> usize {
        self.memory.iter().sum()
    }

    pub fn take(&mut self, key: &FlowKey) -> Option<Box<Flow>> {
        let flow = [1, 0, DORMANT].into_iter().find_map(|list| self.lists[list].remove(key));
        self.taken(flow)
    }

    pub fn put(&mut self, mut flow: Box<Flow>) {
        charge(&mut flow, &mut self.memory);
        self.lists[flow.list()].insert(flow.key, flow);
    }

    pub fn take_expired(&mut self, now: Duration) -> Option<Box<Flow>> {
        let flow = self.lists.iter_mut().zip(TIMEOUTS).find_map(|(list, timeout)| {
            let (_, oldest) = list.front()?;
            (now.saturating_sub(oldest.pulse.latest_unseen()) > timeout)
                .then(|| list.pop_front())?
        });
        self.taken(flow.map(|(_, flow)| flow))
    }

    /// Takes the flow that is least worth keeping. A flood of unanswered flows displaces only
    /// its own kind, but a quarter of the table stays open to them, so that new ones can start.
    pub fn take_weakest(&mut self) -> Option<Box<Flow>> {
        let list = usize::from(self.lists[0].len() * 4 < self.len());
        let flow = self.lists[DORMANT].pop_front().or_else(|| self.lists[list].pop_front());
        self.taken(flow.map(|(_, flow)| flow))
    }

    fn taken(&mut self, flow: Option<Box<Flow>>) -> Option<Box<Flow>> {
        let mut flow = flow?;
        let charged = std::mem::take(&mut flow.charged);
        self.memory = std::array::from_fn(|pool| self.memory[pool] - charged[pool]);
        Some(flow)
    }

    /// If the flows hold more than `cap`, frees a quarter of it, so that this walk is rare: first
    /// what no signature needs, then the flows that hold much, then the longest silent.
    pub fn enforce(&mut self, cap: usize, fails_closed: bool, counters: &mut Counters) {
        const MUCH: usize = 64 << 10;
        if self.total_memory() <= cap {
            return;
        }
        for (least, evicts) in [(0, false), (MUCH, true), (0, true)] {
            for flow in self.lists.iter_mut().flat_map(LinkedHashMap::values_mut) {
                if self.memory.iter().sum::<usize>() <= cap - cap / 4 {
                    return;
                }
                if flow.charged.iter().sum::<usize>() > least {
                    if evicts {
                        flow.evict(fails_closed, counters)
                    } else {
                        flow.free_spare()
                    }
                    charge(flow, &mut self.memory);
                }
            }
        }
    }
}

/// Brings a flow's part in the totals up to date.
fn charge(flow: &mut Flow, totals: &mut [usize; 2]) {
    let held = [Pool::Streams, Pool::Parsers].map(|pool| flow.memory(pool));
    *totals = std::array::from_fn(|pool| totals[pool] + held[pool] - flow.charged[pool]);
    flow.charged = held;
}
