//! What each CPU counts.

use crate::connections::State;
use crate::limits::{KEPT_RULES, MAX_RULES};
use crate::steering::Interest;
use crate::{DropReason, Named, Operator, ProtocolClass};

shared_constants! {
    /// In an outcome: a rule matched.
    OUTCOME_MATCHED: usize = 1;
    /// In an outcome: an operator changed the packet.
    OUTCOME_MODIFIED: usize = 2;
    /// In an outcome: the packet was dropped.
    OUTCOME_DROPPED: usize = 4;
    /// In an outcome: the packet was handed to user space, and neither passed nor dropped.
    OUTCOME_HELD: usize = 8;
    /// Combinations of the outcome bits.
    OUTCOMES: usize = 16;

    /// A de Bruijn sequence: times any one bit, it has a different number at the top. BPF has no
    /// instruction that finds a bit's position.
    BIT_SPREADER: u64 = 0x03f7_9d71_b4cb_0a89;
    /// How far to shift that product down.
    BIT_SPREADER_SHIFT: u32 = 58;
    /// The numbers that can come out.
    OPERATOR_SLOTS: usize = 64;

    /// Named interfaces. One CPU's [`Counters`] must fit in 32 KiB.
    MAX_INTERFACES: usize = 511;
    /// Slot 0 counts what comes by none of them. A power of two.
    INTERFACE_SLOTS: usize = MAX_INTERFACES + 1;

    /// Rule counters in a block. Blocks are added as policies grow.
    BLOCK_COUNTERS: usize = 2048;
    /// Enough blocks for two full generations with no rule in common.
    MAX_BLOCKS: usize = (2 * (MAX_RULES + KEPT_RULES)).div_ceil(BLOCK_COUNTERS);
}

/// Where an operator is counted.
pub const fn operator_slot(operator: Operator) -> usize {
    (operator.bit().wrapping_mul(BIT_SPREADER) >> BIT_SPREADER_SHIFT) as usize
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
    /// What became of one named interface's packets.
    struct InterfaceCounters as interface_counters {
        passed: Tally,
        dropped: Tally,
        /// Taken over by user space.
        held: Tally,
    }
}

shared_struct! {
    /// Whose a slot of [`Counters::interfaces`] is.
    struct SlotOwner as slot_owner {
        /// Zeros fill it up. A free slot has none.
        name: [u8; 16],
        /// What the slot had counted when it became this interface's.
        start: InterfaceCounters,
    }
}

shared_struct! {
    /// One CPU's counters.
    struct Counters as counters {
        /// A packet is counted in exactly one of these, so all totals derived from them add up.
        outcomes: [[Tally; OUTCOMES]; ProtocolClass::ALL.len()],
        drops: [u64; DropReason::ALL.len()],
        /// How often each operator changed or dropped a packet, by [`operator_slot`].
        operators: [u64; OPERATOR_SLOTS],
        /// Segments that operators left alone because they are signed.
        signed_segments: u64,
        /// What audited rules and settings would have dropped.
        audited_drops: [u64; DropReason::ALL.len()],
        /// How often each audited operator would have changed or dropped a packet.
        audited_operators: [u64; OPERATOR_SLOTS],
        /// The packets that they would have rewritten and passed.
        audited_rewrites: u64,
        /// The received packets that the tracker has judged.
        states: [u64; State::ALL.len()],
        /// Packets whose connection found no room in the flow table.
        untracked: u64,
        /// The packets that the IDS's kernel stage has seen, received or sent.
        interests: [u64; Interest::ALL.len()],
        /// Packets of interest that could not be sent up.
        uninspected: u64,
        /// Offloaded packets that could not be sent up, and passed.
        offload_bypassed: u64,
        /// Advances with each packet, and decides which are timed.
        sampling_phase: u64,
        /// When the packet in hand came, if it is being timed. The top bit: it is being captured.
        timing_since: u64,
        /// By slot. They are here to spare each packet another look-up.
        interfaces: [InterfaceCounters; INTERFACE_SLOTS],
    }
}
