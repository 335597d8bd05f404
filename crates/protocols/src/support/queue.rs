//! The open transactions of a connection. Nothing here takes longer with more of them.

use std::collections::VecDeque;
use std::ops::Range;

use crate::{Counters, Transaction};

pub trait Queued: Transaction {
    /// The bytes that it holds besides its own.
    fn memory(&self) -> usize;
}

/// Oldest first.
pub struct Queue<T> {
    /// Each with the memory that it had when it was last counted.
    items: VecDeque<(T, usize)>,
    counted: usize,
    next_id: u64,
    /// The ids of those that have been lent for a change since they were last counted.
    changed: Range<u64>,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { items: VecDeque::new(), counted: 0, next_id: 0, changed: 0..0 }
    }
}

impl<T: Queued> Queue<T> {
    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// The position of the first transaction whose id is at least this.
    pub fn position(&self, id: u64) -> usize {
        self.items.partition_point(|(item, _)| item.id() < id)
    }

    pub fn at(&self, position: usize) -> Option<&T> {
        Some(&self.items.get(position)?.0)
    }

    pub fn find(&self, id: u64) -> Option<&T> {
        self.at(self.position(id)).filter(|item| item.id() == id)
    }

    pub fn change(&mut self, position: usize) -> &mut T {
        let (item, _) = &mut self.items[position];
        let (id, Range { start, end }) = (item.id(), self.changed.clone());
        self.changed = if start < end { start.min(id)..end.max(id + 1) } else { id..id + 1 };
        item
    }

    pub fn find_mut(&mut self, id: u64) -> Option<&mut T> {
        self.find(id)?;
        Some(self.change(self.position(id)))
    }

    /// Whether it has never had one.
    pub fn is_unused(&self) -> bool {
        self.next_id == 0
    }

    /// Adds the transaction that is made from the next id.
    pub fn begin(&mut self, counters: &mut Counters, new: impl FnOnce(u64) -> T) -> &mut T {
        counters.app_transactions += 1;
        self.push(new(self.next_id))
    }

    pub fn push(&mut self, item: T) -> &mut T {
        self.next_id = item.id() + 1;
        if self.items.capacity() == 0 {
            self.items.reserve_exact(1);
        }
        self.items.push_back((item, 0));
        self.change(self.len() - 1)
    }

    pub fn remove(&mut self, id: u64) {
        if self.find(id).is_some()
            && let Some((_, counted)) = self.items.remove(self.position(id))
        {
            self.counted -= counted;
        }
        if self.items.is_empty() {
            self.items.shrink_to(1);
        }
    }

    /// The positions of those that have changed. Their memory is counted anew.
    pub fn take_changed(&mut self) -> Range<usize> {
        let ids = std::mem::take(&mut self.changed);
        let positions = self.position(ids.start)..self.position(ids.end);
        for (item, counted) in self.items.range_mut(positions.clone()) {
            let memory = item.memory();
            self.counted = self.counted + memory - std::mem::replace(counted, memory);
        }
        positions
    }

    pub fn memory(&self) -> usize {
        self.items.capacity() * size_of::<(T, usize)>() + self.counted
    }
}
