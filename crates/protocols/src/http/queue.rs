//! The open exchanges of a connection. Nothing here takes longer with more of them pipelined.

use std::collections::VecDeque;
use std::ops::Range;

use super::exchange::Exchange;

/// Oldest first.
#[derive(Default)]
pub(super) struct Queue {
    /// Each with the memory that it had when it was last counted.
    exchanges: VecDeque<(Exchange, usize)>,
    counted: usize,
    /// The ids of those that have been lent for a change since they were last counted.
    changed: Range<u64>,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.exchanges.len()
    }

    /// The position of the first exchange whose id is at least this.
    pub fn position(&self, id: u64) -> usize {
        self.exchanges.partition_point(|(exchange, _)| exchange.id < id)
    }

    pub fn at(&self, position: usize) -> Option<&Exchange> {
        Some(&self.exchanges.get(position)?.0)
    }

    pub fn find(&self, id: u64) -> Option<&Exchange> {
        self.at(self.position(id)).filter(|exchange| exchange.id == id)
    }

    pub fn change(&mut self, position: usize) -> &mut Exchange {
        let (exchange, _) = &mut self.exchanges[position];
        let (id, Range { start, end }) = (exchange.id, self.changed.clone());
        self.changed = if start < end { start.min(id)..end.max(id + 1) } else { id..id + 1 };
        exchange
    }

    pub fn push(&mut self, exchange: Exchange) {
        if self.exchanges.capacity() == 0 {
            self.exchanges.reserve_exact(1);
        }
        self.exchanges.push_back((exchange, 0));
    }

    pub fn remove(&mut self, id: u64) {
        if self.find(id).is_some()
            && let Some((_, counted)) = self.exchanges.remove(self.position(id))
        {
            self.counted -= counted;
        }
        if self.exchanges.is_empty() {
            self.exchanges.shrink_to(1);
        }
    }

    /// The positions of those that have changed. Their memory is counted anew.
    pub fn take_changed(&mut self) -> Range<usize> {
        let ids = std::mem::take(&mut self.changed);
        let positions = self.position(ids.start)..self.position(ids.end);
        for (exchange, counted) in self.exchanges.range_mut(positions.clone()) {
            let memory = exchange.memory();
            self.counted = self.counted + memory - std::mem::replace(counted, memory);
        }
        positions
    }

    pub fn memory(&self) -> usize {
        self.exchanges.capacity() * size_of::<(Exchange, usize)>() + self.counted
    }
}
