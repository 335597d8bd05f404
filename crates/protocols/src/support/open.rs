//! The transactions that a parser has open, in the order of their ids.

use std::collections::VecDeque;

use crate::{Counters, Transaction};

pub struct Ledger<T> {
    open: VecDeque<T>,
    next_id: u64,
}

impl<T> Default for Ledger<T> {
    fn default() -> Self {
        Self { open: VecDeque::new(), next_id: 0 }
    }
}

impl<T: Transaction> Ledger<T> {
    /// Adds the transaction that is made from the next id.
    pub fn begin(&mut self, counters: &mut Counters, new: impl FnOnce(u64) -> T) -> &mut T {
        let position = self.open.len();
        self.open.reserve_exact(usize::from(position == 0));
        self.open.push_back(new(self.next_id));
        self.next_id += 1;
        counters.app_transactions += 1;
        &mut self.open[position]
    }

    pub fn is_unused(&self) -> bool {
        self.next_id == 0
    }

    pub fn at(&self, position: usize) -> Option<&dyn Transaction> {
        Some(self.open.get(position)?)
    }

    pub fn get(&self, id: u64) -> Option<&T> {
        self.open.get(self.position(id)?)
    }

    pub fn get_mut(&mut self, id: u64) -> Option<&mut T> {
        let position = self.position(id)?;
        self.open.get_mut(position)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.open.iter_mut()
    }

    pub fn release(&mut self, id: u64) {
        self.position(id).and_then(|position| self.open.remove(position));
        self.open.shrink_to(4 * self.open.len() + 1);
    }

    /// `held` gives what one transaction holds besides itself.
    pub fn memory(&self, held: impl Fn(&T) -> usize) -> usize {
        self.open.capacity() * size_of::<T>() + self.open.iter().map(held).sum::<usize>()
    }

    fn position(&self, id: u64) -> Option<usize> {
        self.open.binary_search_by_key(&id, T::id).ok()
    }
}
