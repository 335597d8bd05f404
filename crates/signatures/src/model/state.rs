//! What signatures remember between packets: bits, counters and texts.

use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StateTest {
    /// `flowbits`: at least one of the names is set or, with `set` false, at least one is not.
    FlowBits { any_of: Vec<String>, set: bool },
    /// `xbits` and `hostbits`
    HostBit { bit: HostBit, set: bool },
    /// `flowint` with `isset` or `notset`
    FlowIntIsSet { name: String, set: bool },
    /// `flowint` with a comparison, which fails if the counter is not set.
    FlowInt { name: String, relation: Relation, operand: FlowIntOperand },
    /// `xbits` with `track tx`
    TransactionBit { name: String },
    /// `flowvar`: the text that a `pcre` has captured holds these bytes.
    FlowText { name: String, bytes: Vec<u8> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StateChange {
    FlowBit {
        name: Arc<str>,
        change: BitChange,
    },
    /// A bit that this sets lasts for `seconds`.
    HostBit {
        bit: HostBit,
        change: BitChange,
        seconds: u32,
    },
    TransactionBit {
        name: String,
    },
    FlowIntSet {
        name: Arc<str>,
        operand: FlowIntOperand,
    },
    /// A counter that is not set counts as 0, here and in a subtraction.
    FlowIntAdd {
        name: Arc<str>,
        operand: FlowIntOperand,
    },
    FlowIntSubtract {
        name: Arc<str>,
        operand: FlowIntOperand,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BitChange {
    Set,
    Unset,
    Toggle,
}

/// A bit that belongs to an address, or to a pair of them, and so outlives flows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostBit {
    pub name: String,
    pub key: HostKey,
}

/// `Source` and `Destination` pick an address of the packet, and share one table of hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostKey {
    Source,
    Destination,
    /// Both addresses, in either order.
    Pair,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FlowIntOperand {
    Number(u32),
    /// Another counter of the flow; 0 if it is not set.
    Counter(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Relation {
    Less,
    LessOrEqual,
    Equal,
    NotEqual,
    GreaterOrEqual,
    Greater,
}

impl Relation {
    pub fn holds(self, left: u64, right: u64) -> bool {
        match self {
            Self::Less => left < right,
            Self::LessOrEqual => left <= right,
            Self::Equal => left == right,
            Self::NotEqual => left != right,
            Self::GreaterOrEqual => left >= right,
            Self::Greater => left > right,
        }
    }
}
