//! The flows of one tracker, by key and by age.

use std::time::Duration;

use hashlink::LinkedHashMap;

use crate::key::FlowKey;
use crate::timeouts::{DORMANT, TIMEOUTS};
use crate::{Flow, FlowState, Pool, Stream};

/// A flow, and what the next stage keeps with it.
pub struct Entry<S> {
    pub flow: Flow,
    pub state: S,
    /// Has the segments that do not fit the flow's connection. It has no rival of its own.
    pub rival: Option<Box<Self>>,
    /// The tracker will look at it again shortly.
    pub is_scheduled: bool,
    /// Its memory as the table has counted it, by [`Pool`].
    charged: [usize; 2],
}

impl<S: FlowState> Entry<S> {
    pub fn new(flow: Flow, state: S) -> Box<Self> {
        Box::new(Self { flow, state, rival: None, is_scheduled: false, charged: [0; 2] })
    }

    /// By [`Pool`], without the rival's.
    pub fn own_memory(&self) -> [usize; 2] {
        let streams: usize = self.flow.streams().iter().map(Stream::memory).sum();
        [streams + self.state.memory(Pool::Streams), self.state.memory(Pool::Parsers)]
    }

    /// Whether something is to be decided if it falls silent.
    pub fn is_waiting(&self) -> bool {
        self.state.is_waiting(&self.flow) || self.rival.as_ref().is_some_and(|it| it.is_waiting())
    }

    /// Brings its part in the totals up to date.
    fn charge(&mut self, totals: &mut [usize; 2]) {
        let (own, rival) = (self.own_memory(), self.rival.as_ref().map(|it| it.own_memory()));
        for (pool, total) in totals.iter_mut().enumerate() {
            let held = own[pool] + rival.map_or(0, |rival| rival[pool]);
            *total = *total + held - std::mem::replace(&mut self.charged[pool], held);
        }
    }
}

#[derive(Default)]
pub struct FlowTable<S> {
    /// One for each timeout, the longest silent first.
    lists: [LinkedHashMap<FlowKey, Box<Entry<S>>>; 3],
    /// By [`Pool`].
    memory: [usize; 2],
}

impl<S: FlowState> FlowTable<S> {
    pub fn len(&self) -> usize {
        self.lists.iter().map(LinkedHashMap::len).sum()
    }

    pub fn memory(&self, pool: Pool) -> usize {
        self.memory[pool as usize]
    }

    pub fn total_memory(&self) -> usize {
        self.memory.iter().sum()
    }

    pub fn take(&mut self, key: &FlowKey) -> Option<Box<Entry<S>>> {
        let entry = [1, 0, DORMANT].into_iter().find_map(|list| self.lists[list].remove(key));
        self.taken(entry)
    }

    pub fn put(&mut self, mut entry: Box<Entry<S>>) {
        entry.charge(&mut self.memory);
        self.lists[entry.flow.timeout_class()].insert(entry.flow.key, entry);
    }

    pub fn take_expired(&mut self, now: Duration) -> Option<Box<Entry<S>>> {
        let expired = self.lists.iter_mut().zip(TIMEOUTS).find_map(|(list, timeout)| {
            let (_, oldest) = list.front()?;
            (now.saturating_sub(oldest.flow.pulse.latest_unseen()) > timeout)
                .then(|| list.pop_front())?
        });
        self.taken(expired.map(|(_, entry)| entry))
    }

    /// Takes the flow that is least worth keeping. A flood of unanswered flows displaces only
    /// its own kind, but a quarter of the table stays open to them, so that new ones can start.
    pub fn take_weakest(&mut self) -> Option<Box<Entry<S>>> {
        let list = usize::from(self.lists[0].len() * 4 < self.len());
        let weakest = self.lists[DORMANT].pop_front().or_else(|| self.lists[list].pop_front());
        self.taken(weakest.map(|(_, entry)| entry))
    }

    fn taken(&mut self, entry: Option<Box<Entry<S>>>) -> Option<Box<Entry<S>>> {
        let mut entry = entry?;
        let charged = std::mem::take(&mut entry.charged);
        self.memory = std::array::from_fn(|pool| self.memory[pool] - charged[pool]);
        Some(entry)
    }

    /// Has `free` take memory from the flows that hold more than `least` bytes, and from their
    /// rivals, the longest silent first, until all together hold no more than `goal`.
    pub fn shrink(&mut self, goal: usize, least: usize, mut free: impl FnMut(&mut Entry<S>)) {
        for entry in self.lists.iter_mut().flat_map(LinkedHashMap::values_mut) {
            if self.memory.iter().sum::<usize>() <= goal {
                return;
            }
            if entry.charged.iter().sum::<usize>() > least {
                free(entry);
                entry.rival.iter_mut().for_each(|rival| free(rival));
                entry.charge(&mut self.memory);
            }
        }
    }
}
