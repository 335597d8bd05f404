//! What signatures have noted in a flow. It is kept by name, so it survives a reload.

use std::sync::Arc;

use sanitizer_signatures::state::name_key;
use sanitizer_signatures::{BitChange, FlowIntOperand};

/// The most bits of transactions. The oldest are of those that have ended.
const TRANSACTION_BIT_LIMIT: usize = 64;

/// A flow's variable. Each kind has its own names.
#[derive(Clone, Debug, PartialEq)]
pub enum Variable {
    /// `flowbits`
    Bit,
    /// `flowint`
    Counter(u32),
    /// What a `pcre` has captured.
    Text(Box<[u8]>),
    /// The latest that `entropy` has matched in a buffer.
    Entropy(f64),
}

#[derive(Default)]
pub struct Variables {
    /// With the key of each name, oldest first.
    named: Vec<(u64, Arc<str>, Variable)>,
    /// The key of each, and the id of its transaction.
    transaction_bits: Vec<(u64, u64)>,
    /// The id of the transaction that is being inspected.
    pub(crate) transaction: u64,
}

impl Variables {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Variable)> {
        self.named.iter().map(|(_, name, value)| (&**name, value))
    }

    /// The keys of all that are set.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &u64> {
        self.named.iter().map(|(key, ..)| key)
    }

    /// The place of the variable that has this name and this one's kind.
    fn place(&self, name: &str, kind: &Variable) -> Option<usize> {
        let key = (!self.named.is_empty()).then(|| name_key(name))?;
        let kind = std::mem::discriminant(kind);
        self.named.iter().position(|it| it.0 == key && std::mem::discriminant(&it.2) == kind)
    }

    pub(crate) fn set(&mut self, name: &Arc<str>, value: Variable) {
        match self.place(name, &value) {
            Some(place) => self.named[place].2 = value,
            None => self.named.push((name_key(name), name.clone(), value)),
        }
    }

    pub(crate) fn is_set(&self, name: &str) -> bool {
        self.place(name, &Variable::Bit).is_some()
    }

    pub(crate) fn change(&mut self, name: &Arc<str>, change: BitChange) {
        match (self.place(name, &Variable::Bit), change) {
            (None, BitChange::Set | BitChange::Toggle) => self.set(name, Variable::Bit),
            (Some(place), BitChange::Unset | BitChange::Toggle) => _ = self.named.remove(place),
            _ => {}
        }
    }

    pub(crate) fn counter(&self, name: &str) -> Option<u32> {
        let (.., value) = &self.named[self.place(name, &Variable::Counter(0))?];
        if let Variable::Counter(count) = value { Some(*count) } else { None }
    }

    pub(crate) fn text(&self, name: &str) -> Option<&[u8]> {
        let (.., value) = &self.named[self.place(name, &Variable::Text(Box::default()))?];
        if let Variable::Text(text) = value { Some(text) } else { None }
    }

    pub(crate) fn operand(&self, operand: &FlowIntOperand) -> u32 {
        match operand {
            FlowIntOperand::Number(number) => *number,
            FlowIntOperand::Counter(name) => self.counter(name).unwrap_or(0),
        }
    }

    /// Gives a counter the result of an operation on its value and the operand's.
    pub(crate) fn update(
        &mut self,
        name: &Arc<str>,
        operand: &FlowIntOperand,
        operation: fn(u32, u32) -> u32,
    ) {
        let result = operation(self.counter(name).unwrap_or(0), self.operand(operand));
        self.set(name, Variable::Counter(result));
    }

    pub(crate) fn is_set_in_transaction(&self, name: &str) -> bool {
        self.transaction_bits.contains(&(name_key(name), self.transaction))
    }

    pub(crate) fn set_in_transaction(&mut self, name: &str) {
        if !self.is_set_in_transaction(name) {
            self.transaction_bits
                .drain(..usize::from(self.transaction_bits.len() == TRANSACTION_BIT_LIMIT));
            self.transaction_bits.push((name_key(name), self.transaction));
        }
    }

    /// Another parser will use the ids again.
    pub(crate) fn forget_transactions(&mut self) {
        self.transaction_bits = Vec::new();
    }
}
