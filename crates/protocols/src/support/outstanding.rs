//! The transactions of a parser whose answers come in any order.

use std::collections::VecDeque;
use std::ops::Range;

use crate::{Counters, Direction, Transaction};

/// The most transactions of a flow that are open.
const OPEN_LIMIT: usize = 1024;

pub trait Entry: Transaction {
    /// The most bytes that those which are open hold together.
    const BYTE_LIMIT: usize;

    /// The bytes that it holds outside itself.
    fn memory(&self) -> usize;

    /// Completes it as it is.
    fn abandon(&mut self);
}

pub struct Outstanding<T> {
    all: VecDeque<T>,
    /// The positions of those that are not complete, oldest first.
    open: Vec<usize>,
    next_id: u64,
    changed: Option<Range<usize>>,
    open_bytes: usize,
    complete_bytes: usize,
}

impl<T> Default for Outstanding<T> {
    fn default() -> Self {
        let (all, open, next_id, changed) = Default::default();
        Self { all, open, next_id, changed, open_bytes: 0, complete_bytes: 0 }
    }
}

impl<T: Entry> Outstanding<T> {
    /// Adds the transaction that is made with the next id, and returns its position.
    pub fn begin(&mut self, with_id: impl FnOnce(u64) -> T) -> usize {
        let (entry, position) = (with_id(self.next_id), self.all.len());
        self.next_id += 1;
        self.all.reserve_exact(usize::from(position == 0));
        self.all.push_back(entry);
        self.open.push(position);
        self.account(position);
        position
    }

    /// Changes a transaction that is open.
    pub fn edit<R>(&mut self, position: usize, change: impl FnOnce(&mut T) -> R) -> R {
        self.open_bytes -= self.all[position].memory();
        let result = change(&mut self.all[position]);
        self.account(position);
        result
    }

    fn account(&mut self, position: usize) {
        let entry = &self.all[position];
        if Direction::BOTH.into_iter().all(|it| entry.is_complete(it)) {
            self.complete_bytes += entry.memory();
            self.open.retain(|&it| it != position);
        } else {
            self.open_bytes += entry.memory();
        }
        let Range { start, end } = self.changed.take().unwrap_or(position..position);
        self.changed = Some(start.min(position)..end.max(position + 1));
    }

    /// The positions of those that are open, oldest first.
    pub fn open_positions(&self) -> Vec<usize> {
        self.open.clone()
    }

    pub fn oldest_open(&self, fits: impl Fn(&T) -> bool) -> Option<usize> {
        self.open.iter().copied().find(|&position| fits(&self.all[position]))
    }

    pub fn newest_open(&self, fits: impl Fn(&T) -> bool) -> Option<usize> {
        self.open.iter().copied().rfind(|&position| fits(&self.all[position]))
    }

    /// The position of the transaction with an id, if it is open.
    pub fn open_by_id(&self, id: u64) -> Option<usize> {
        let place = self.open.binary_search_by_key(&id, |&position| self.all[position].id());
        Some(self.open[place.ok()?])
    }

    /// Abandons the oldest while too much is open, and says whether any was.
    pub fn trim(&mut self, counters: &mut Counters) -> bool {
        let before = self.open.len();
        while self.open.len() > OPEN_LIMIT || self.open_bytes > T::BYTE_LIMIT {
            self.edit(self.open[0], T::abandon);
            counters.app_limit_hits += 1;
        }
        self.open.len() < before
    }

    pub fn abandon(&mut self, fits: impl Fn(&T) -> bool) {
        while let Some(position) = self.newest_open(&fits) {
            self.edit(position, T::abandon);
        }
    }

    pub fn get(&self, position: usize) -> Option<&T> {
        self.all.get(position)
    }

    pub fn take_changed(&mut self) -> Range<usize> {
        self.changed.take().unwrap_or_default()
    }

    pub fn release(&mut self, id: u64) {
        let Ok(position) = self.all.binary_search_by_key(&id, T::id) else { return };
        self.complete_bytes -= self.all.remove(position).map_or(0, |entry| entry.memory());
        self.open.iter_mut().filter(|it| **it > position).for_each(|it| *it -= 1);
        if self.all.is_empty() {
            self.all.shrink_to(1);
            self.open.shrink_to(4);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn memory(&self) -> usize {
        self.all.capacity() * size_of::<T>()
            + self.open.capacity() * size_of::<usize>()
            + self.open_bytes
            + self.complete_bytes
    }
}
