//! A flow's `flowbits` and `flowint` counters. They are kept by name, so they survive a reload.

use sanitizer_signatures::state::name_key;
use sanitizer_signatures::{BitChange, FlowIntOperand};

#[derive(Default)]
pub struct Variables {
    bits: Vec<u64>,
    counters: Vec<(u64, u32)>,
}

impl Variables {
    /// The keys of all that are set.
    pub fn keys(&self) -> impl Iterator<Item = &u64> {
        self.bits.iter().chain(self.counters.iter().map(|(key, _)| key))
    }

    pub fn is_set(&self, name: &str) -> bool {
        !self.bits.is_empty() && self.bits.contains(&name_key(name))
    }

    pub fn change(&mut self, name: &str, change: BitChange) {
        let key = name_key(name);
        match (self.bits.iter().position(|&bit| bit == key), change) {
            (None, BitChange::Set | BitChange::Toggle) => self.bits.push(key),
            (Some(place), BitChange::Unset | BitChange::Toggle) => _ = self.bits.swap_remove(place),
            _ => {}
        }
    }

    pub fn counter(&self, name: &str) -> Option<u32> {
        let key = name_key(name);
        self.counters.iter().find(|counter| counter.0 == key).map(|counter| counter.1)
    }

    pub fn operand(&self, operand: &FlowIntOperand) -> u32 {
        match operand {
            FlowIntOperand::Number(number) => *number,
            FlowIntOperand::Counter(name) => self.counter(name).unwrap_or(0),
        }
    }

    /// Gives a counter the result of an operation on its value and the operand's.
    pub fn update(&mut self, name: &str, operand: &FlowIntOperand, operation: fn(u32, u32) -> u32) {
        let (key, operand) = (name_key(name), self.operand(operand));
        match self.counters.iter_mut().find(|counter| counter.0 == key) {
            Some((_, value)) => *value = operation(*value, operand),
            None => self.counters.push((key, operation(0, operand))),
        }
    }
}
