//! Sums the CPUs' counters.

use libbpf_rs::{MapCore, MapFlags, MapHandle};
use sanitizer_abi::connections::State;
use sanitizer_abi::counters::{
    Counters, InterfaceCounters, OUTCOME_DROPPED, OUTCOME_HELD, OUTCOME_MATCHED, OUTCOME_MODIFIED,
    Tally, operator_slot,
};
use sanitizer_abi::steering::Interest;
use sanitizer_abi::{DropReason, Named, Operator, ProtocolClass, ReprC};

use crate::error::{Doing, Error};

/// The counters of all CPUs, as read at one time.
pub struct Stats(Vec<Counters>);

/// What became of some packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Verdicts {
    /// All of them: those passed, those dropped and those offloaded.
    pub received: Tally,
    pub passed: u64,
    pub dropped: u64,
    pub dropped_bytes: u64,
    /// Those that user space took over.
    pub offloaded: u64,
    /// Those that a rule matched.
    pub matched: u64,
    /// Those that were rewritten and passed.
    pub modified: u64,
}

impl Stats {
    pub(crate) fn read(map: &MapHandle) -> Result<Self, Error> {
        let values =
            map.lookup_percpu(&0u32.to_ne_bytes(), MapFlags::ANY).doing("read the counters")?;
        Ok(Self(values.iter().flatten().map(|bytes| Counters::read(bytes)).collect()))
    }

    pub fn total(&self) -> Verdicts {
        self.verdicts(ProtocolClass::ALL)
    }

    pub fn protocol(&self, class: ProtocolClass) -> Verdicts {
        self.verdicts(&[class])
    }

    pub fn drops(&self, reason: DropReason) -> u64 {
        self.0.iter().map(|cpu| cpu.drops[reason as usize]).sum()
    }

    /// The packets that an operator changed or dropped.
    pub fn operator(&self, operator: Operator) -> u64 {
        self.0.iter().map(|cpu| cpu.operators[operator_slot(operator)]).sum()
    }

    /// The segments that operators left alone because they are signed.
    pub fn signed_segments(&self) -> u64 {
        self.0.iter().map(|cpu| cpu.signed_segments).sum()
    }

    /// The packets that audited rules and settings would have dropped for this reason.
    pub fn audited_drops(&self, reason: DropReason) -> u64 {
        self.0.iter().map(|cpu| cpu.audited_drops[reason as usize]).sum()
    }

    /// The packets that this operator would have changed or dropped, where it is audited.
    pub fn audited_operator(&self, operator: Operator) -> u64 {
        self.0.iter().map(|cpu| cpu.audited_operators[operator_slot(operator)]).sum()
    }

    /// The received packets that audited operators would have rewritten and passed.
    pub fn audited_rewrites(&self) -> u64 {
        self.0.iter().map(|cpu| cpu.audited_rewrites).sum()
    }

    /// The received packets that have had this state.
    pub fn state(&self, state: State) -> u64 {
        self.0.iter().map(|cpu| cpu.states[state as usize]).sum()
    }

    /// The packets whose connection found no room in the flow table.
    pub fn untracked(&self) -> u64 {
        self.0.iter().map(|cpu| cpu.untracked).sum()
    }

    /// The packets in which the IDS's kernel stage has taken this interest.
    pub fn interest(&self, interest: Interest) -> u64 {
        self.0.iter().map(|cpu| cpu.interests[interest as usize]).sum()
    }

    /// The packets of interest that could not be sent up.
    pub fn uninspected(&self) -> u64 {
        self.0.iter().map(|cpu| cpu.uninspected).sum()
    }

    /// The offloaded packets that could not be sent up, and passed.
    pub fn offload_bypassed(&self) -> u64 {
        self.0.iter().map(|cpu| cpu.offload_bypassed).sum()
    }

    /// All that a slot for interfaces has ever counted.
    pub(crate) fn slot(&self, slot: u16) -> InterfaceCounters {
        let cpus = || self.0.iter().map(|cpu| &cpu.interfaces[usize::from(slot)]);
        InterfaceCounters {
            passed: cpus().map(|it| it.passed).sum(),
            dropped: cpus().map(|it| it.dropped).sum(),
            held: cpus().map(|it| it.held).sum(),
        }
    }

    fn verdicts(&self, classes: &[ProtocolClass]) -> Verdicts {
        let with = |set: usize, clear: usize| -> Tally {
            let rows = self
                .0
                .iter()
                .flat_map(|cpu| classes.iter().map(|&class| &cpu.outcomes[class as usize]));
            let cells = rows.flat_map(|row| row.iter().enumerate());
            cells
                .filter(|(outcome, _)| outcome & (set | clear) == set)
                .map(|(_, tally)| *tally)
                .sum()
        };
        Verdicts {
            received: with(0, 0),
            passed: with(0, OUTCOME_DROPPED | OUTCOME_HELD).packets,
            offloaded: with(OUTCOME_HELD, 0).packets,
            dropped: with(OUTCOME_DROPPED, 0).packets,
            dropped_bytes: with(OUTCOME_DROPPED, 0).bytes,
            matched: with(OUTCOME_MATCHED, 0).packets,
            modified: with(OUTCOME_MODIFIED, OUTCOME_DROPPED).packets,
        }
    }
}
