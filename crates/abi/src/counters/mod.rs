//! What each CPU counts.

#[macro_use]
mod report;

use crate::connections::State;
use crate::limits::{KEPT_RULES, MAX_RULES};
use crate::steering::Interest;
use crate::{DropReason, Named, Operator, PacketVerdict, ProtocolClass};
use report::variants;
pub use report::{Count, Counter, Shape, Topic};

shared_constants! {
    /// In an outcome: a rule matched.
    OUTCOME_MATCHED: usize = 1;
    /// In an outcome: an operator changed the packet.
    OUTCOME_MODIFIED: usize = 2;
    /// Where an outcome has the [`PacketVerdict`].
    OUTCOME_VERDICT_SHIFT: u32 = 2;
    /// The number of outcomes; a power of two.
    OUTCOMES: usize = PacketVerdict::ALL.len().next_power_of_two() << OUTCOME_VERDICT_SHIFT;

    /// A de Bruijn sequence: times any one bit, it has a different number at the top. BPF has no
    /// instruction that finds a bit's position.
    BIT_SPREADER: u64 = 0x03f7_9d71_b4cb_0a89;
    /// How far to shift that product down.
    BIT_SPREADER_SHIFT: u32 = 58;
    /// The numbers that can come out.
    OPERATOR_SLOTS: usize = 64;

    /// Named interfaces.
    MAX_INTERFACES: usize = 511;
    /// Slot 0 counts what comes by no named interface. A power of two.
    INTERFACE_SLOTS: usize = MAX_INTERFACES + 1;

    /// Rule counters in a block. Blocks are added as policies grow.
    BLOCK_COUNTERS: usize = 2048;
    /// Enough blocks for two full generations with no rule in common. A limit has a counter too.
    MAX_BLOCKS: usize = (4 * (MAX_RULES + KEPT_RULES)).div_ceil(BLOCK_COUNTERS);
}

/// Where an operator is counted.
pub const fn operator_slot(operator: Operator) -> usize {
    (operator.bit().wrapping_mul(BIT_SPREADER) >> BIT_SPREADER_SHIFT) as usize
}

fn operator_slots() -> Vec<(&'static str, usize)> {
    Operator::ALL.iter().map(|&operator| (operator.name(), operator_slot(operator))).collect()
}

shared_struct! {
    /// Packets, and their bytes as received.
    struct Tally as tally {
        packets: u64,
        bytes: u64,
    }
}

impl std::ops::Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            packets: self.packets.wrapping_add(other.packets),
            bytes: self.bytes.wrapping_add(other.bytes),
        }
    }
}

impl std::ops::Sub for Tally {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            packets: self.packets.wrapping_sub(other.packets),
            bytes: self.bytes.wrapping_sub(other.bytes),
        }
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), std::ops::Add::add)
    }
}

shared_struct! {
    /// Some packets, by their [`PacketVerdict`].
    struct VerdictTallies as verdict_tallies {
        tallies: [Tally; PacketVerdict::ALL.len()],
    }
}

impl VerdictTallies {
    pub fn from_fn(tally: impl Fn(PacketVerdict) -> Tally) -> Self {
        Self { tallies: std::array::from_fn(|index| tally(PacketVerdict::ALL[index])) }
    }

    pub fn of(&self, verdict: PacketVerdict) -> Tally {
        self.tallies[verdict as usize]
    }

    pub fn total(&self) -> Tally {
        self.tallies.into_iter().sum()
    }
}

shared_struct! {
    /// The interface that a slot of [`Counters::interfaces`] belongs to.
    struct SlotOwner as slot_owner {
        /// Padded with zeros, and all zeros in a free slot.
        name: [u8; 16],
        /// What the slot had counted when it became this interface's.
        start: VerdictTallies,
    }
}

counters! {
    /// A packet is counted in exactly one of these, so all totals derived from them add up.
    outcomes: [[Tally; OUTCOMES]; ProtocolClass::ALL.len()],
    drops: [u64; DropReason::ALL.len()] => {
        field: "drops",
        metric: "dropped_packets",
        help: "Packets dropped at XDP or tc.",
        topic: Topic::Policy,
        shape: Shape::ByName {
            label: "reason",
            heading: "DROP REASON",
            names: variants::<DropReason>,
        },
    },
    operators: [u64; OPERATOR_SLOTS] => {
        field: "operators",
        metric: "operator_packets",
        help: "Packets that an operator changed or dropped.",
        topic: Topic::Policy,
        shape: Shape::ByName { label: "operator", heading: "OPERATOR", names: operator_slots },
    },
    sent: [u64; PacketVerdict::ALL.len()] => {
        field: "sent.packets",
        metric: "sent_packets",
        help: "Packets that have met the policy or the inline IDS on their way out.",
        topic: Topic::Sent,
        shape: Shape::ByName {
            label: "verdict",
            heading: "SENT: VERDICT",
            names: variants::<PacketVerdict>,
        },
    },
    sent_drops: [u64; DropReason::ALL.len()] => {
        field: "sent.drops",
        metric: "sent_dropped_packets",
        help: "Packets dropped on their way out.",
        topic: Topic::Sent,
        shape: Shape::ByName {
            label: "reason",
            heading: "SENT: DROP REASON",
            names: variants::<DropReason>,
        },
    },
    unanswered_rejects: u64 => {
        field: "unanswered_rejects",
        metric: "unanswered_reject_packets",
        help: "Rejected packets that got no answer, since too many had been sent.",
        topic: Topic::Policy,
        shape: Shape::Single { note: Some("rejected packets were over the rate of answers") },
    },
    unlogged_drops: u64 => {
        field: "unlogged_drops",
        metric: "unlogged_drop_packets",
        help: "Drops that were to be logged, and were over the rate of the log.",
        topic: Topic::Policy,
        shape: Shape::Single { note: Some("drops were left out of the log") },
    },
    unreassembled: u64 => {
        field: "unreassembled",
        metric: "unreassembled_packets",
        help: "Fragments that met the rules one by one, since user space could not reassemble them.",
        topic: Topic::Policy,
        shape: Shape::Single { note: Some("fragments came while user space could not reassemble") },
    },
    signed_segments: u64 => {
        field: "signed_segments",
        metric: "signed_segments",
        help: "TCP segments that operators left alone because they are signed.",
        topic: Topic::Policy,
        shape: Shape::Single { note: Some("signed segments were left alone") },
    },
    audited_drops: [u64; DropReason::ALL.len()] => {
        field: "audit.drops",
        metric: "audit_dropped_packets",
        help: "Packets that audited rules and settings would have dropped.",
        topic: Topic::Audit,
        shape: Shape::ByName {
            label: "reason",
            heading: "AUDIT: WOULD DROP",
            names: variants::<DropReason>,
        },
    },
    audited_operators: [u64; OPERATOR_SLOTS] => {
        field: "audit.operators",
        metric: "audit_operator_packets",
        help: "Packets that an audited operator would have changed or dropped.",
        topic: Topic::Audit,
        shape: Shape::ByName {
            label: "operator",
            heading: "AUDIT: OPERATOR",
            names: operator_slots,
        },
    },
    audited_rewrites: u64 => {
        field: "audit.modified",
        metric: "audit_modified_packets",
        help: "Packets that audited operators would have rewritten and passed.",
        topic: Topic::Audit,
        shape: Shape::Single { note: None },
    },
    states: [u64; State::ALL.len()] => {
        field: "states",
        metric: "tracked_packets",
        help: "Packets that the tracker has judged.",
        topic: Topic::Connections,
        shape: Shape::ByName { label: "state", heading: "STATE", names: variants::<State> },
    },
    untracked: u64 => {
        field: "untracked",
        metric: "untracked_packets",
        help: "Packets whose connection found no room in the flow table.",
        topic: Topic::Connections,
        shape: Shape::Single {
            note: Some("packets found no room in the flow table; see --max-flows"),
        },
    },
    interests: [u64; Interest::ALL.len()] => {
        field: "ids.interests",
        metric: "ids_prefilter_packets",
        help: "Packets that the kernel stage has seen, by why user space was to see them.",
        topic: Topic::Ids,
        shape: Shape::ByName {
            label: "interest",
            heading: "IDS INTEREST",
            names: variants::<Interest>,
        },
    },
    uninspected: u64 => {
        field: "ids.uninspected",
        metric: "ids_uninspected_packets",
        help: "Packets of interest that did not reach user space.",
        topic: Topic::Ids,
        shape: Shape::Single { note: Some("packets of interest were not inspected") },
    },
    offload_bypassed: u64 => {
        field: "offload_bypassed",
        metric: "offload_bypassed_packets",
        help: "Packets to be offloaded that passed without reaching user space.",
        topic: Topic::Policy,
        shape: Shape::Single { note: Some("offloaded packets passed without reaching user space") },
    },
    /// Advances with each packet, and decides which are timed.
    sampling_phase: u64,
    /// The part of `unlogged_drops` that logged drops have told of.
    unlogged_drops_told: u64,
    /// The jiffy in which a drop was last over the log's rate, and that drop's group.
    muted_drops: u64,
    /// When the current packet came, if it is being timed. The top bits: it is being observed.
    timing_since: u64,
    /// By slot. They are here to spare each packet another look-up.
    interfaces: [VerdictTallies; INTERFACE_SLOTS],
}

const _: () = assert!(size_of::<Counters>() <= 32 << 10, "too large for a per-CPU map's value");
