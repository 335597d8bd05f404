//! What signatures remember between packets: bits, counters and rates.

use std::sync::Arc;

use super::AddressSet;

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
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StateChange {
    FlowBit {
        name: String,
        change: BitChange,
    },
    /// A bit that this sets lasts for `seconds`.
    HostBit {
        bit: HostBit,
        change: BitChange,
        seconds: u32,
    },
    FlowIntSet {
        name: String,
        operand: FlowIntOperand,
    },
    /// A counter that is not set counts as 0, here and in a subtraction.
    FlowIntAdd {
        name: String,
        operand: FlowIntOperand,
    },
    FlowIntSubtract {
        name: String,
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

/// Which of a signature's matches become alerts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Threshold {
    pub kind: ThresholdKind,
    pub track: Track,
    pub rate: Rate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub count: u32,
    pub seconds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThresholdKind {
    /// The first `count` matches of each period.
    Limit,
    /// Every `count`th match of a period.
    Threshold,
    /// Only the `count`th match of a period.
    Both,
    /// Every match after the first `count` of a period.
    DetectionFilter,
}

/// What matches are counted by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Track {
    Source,
    Destination,
    /// Both addresses, in either order.
    Pair,
    Rule,
    Flow,
}

/// A `threshold.config`. In its entries a `gid` or `sid` of 0 stands for all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ThresholdConfig {
    pub thresholds: Vec<ThresholdOverride>,
    pub suppressions: Vec<Suppression>,
}

impl ThresholdConfig {
    /// The threshold in force. An entry that names the sid replaces the signature's `own`; one
    /// for all sids applies only where there is none.
    pub fn threshold(&self, gid: u32, sid: u32, own: Option<Threshold>) -> Option<Threshold> {
        let entry = |gid, sid| {
            let mut latest_first = self.thresholds.iter().rev();
            Some(latest_first.find(|entry| (entry.gid, entry.sid) == (gid, sid))?.threshold)
        };
        entry(gid, sid).or(own).or_else(|| entry(gid, 0)).or_else(|| entry(0, 0))
    }

    pub fn suppressions(&self, gid: u32, sid: u32) -> impl Iterator<Item = &Suppression> {
        let covers = |named, actual| named == 0 || named == actual;
        self.suppressions.iter().filter(move |it| covers(it.gid, gid) && covers(it.sid, sid))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThresholdOverride {
    pub gid: u32,
    pub sid: u32,
    pub threshold: Threshold,
}

/// No alert for a packet from one of `sources`, or to one of `destinations`.
#[derive(Clone, Debug, PartialEq)]
pub struct Suppression {
    pub gid: u32,
    pub sid: u32,
    pub sources: Arc<AddressSet>,
    pub destinations: Arc<AddressSet>,
}
