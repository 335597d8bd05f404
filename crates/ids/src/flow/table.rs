//! The flows of one engine, by key and by age.

use std::time::Duration;

use hashlink::LinkedHashMap;

use super::{Flow, FlowKey};

/// How long a flow may be silent: one that is unanswered or closed, any other, and one that is
/// dormant. The kernel shows a packet of a busy flow only every 30 seconds.
const TIMEOUTS: [Duration; 3] =
    [Duration::from_secs(60), Duration::from_secs(600), Duration::from_secs(86_400)];
const DORMANT: usize = 2;

/// What flows hold memory for.
#[derive(Clone, Copy)]
pub enum Pool {
    Streams,
    Parsers,
}

impl Flow {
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

    pub fn take(&mut self, key: &FlowKey) -> Option<Box<Flow>> {
        let flow = [1, 0, DORMANT].into_iter().find_map(|list| self.lists[list].remove(key));
        self.taken(flow)
    }

    pub fn put(&mut self, mut flow: Box<Flow>) {
        flow.charged = [Pool::Streams, Pool::Parsers].map(|pool| flow.memory(pool));
        self.memory = std::array::from_fn(|pool| self.memory[pool] + flow.charged[pool]);
        let list = if flow.is_dormant { DORMANT } else { usize::from(flow.is_lasting()) };
        self.lists[list].insert(flow.key, flow);
    }

    pub fn take_expired(&mut self, now: Duration) -> Option<Box<Flow>> {
        let flow = self.lists.iter_mut().zip(TIMEOUTS).find_map(|(list, timeout)| {
            let (_, oldest) = list.front()?;
            (now.saturating_sub(oldest.last_seen) > timeout).then(|| list.pop_front())?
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
        let flow = flow?;
        self.memory = std::array::from_fn(|pool| self.memory[pool] - flow.charged[pool]);
        Some(flow)
    }

    /// If a pool is over its cap, frees a quarter of it, so that this walk is rare: first the
    /// flows that hold much, then the longest silent. Returns how many flows lost their share.
    pub fn enforce(&mut self, pool: Pool, cap: usize) -> u64 {
        const MUCH: usize = 64 << 10;
        let (total, mut freed) = (&mut self.memory[pool as usize], 0);
        if *total <= cap {
            return 0;
        }
        for least in [MUCH, 0] {
            for flow in self.lists.iter_mut().flat_map(LinkedHashMap::values_mut) {
                if *total <= cap - cap / 4 {
                    return freed;
                }
                if flow.charged[pool as usize] > least {
                    *total -= std::mem::take(&mut flow.charged[pool as usize]);
                    flow.free(pool);
                    flow.rival.iter_mut().for_each(|rival| rival.free(pool));
                    freed += 1;
                }
            }
        }
        freed
    }
}
