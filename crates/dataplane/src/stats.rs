//! Sums the CPUs' counters.

use libbpf_rs::{MapCore, MapFlags, MapHandle};
use sanitizer_abi::connections::State;
use sanitizer_abi::counters::{
    Count, Counter, Counters, OUTCOME_MATCHED, OUTCOME_MODIFIED, OUTCOME_VERDICT_SHIFT, Tally,
    VerdictTallies, operator_slot,
};
use sanitizer_abi::steering::Interest;
use sanitizer_abi::{DropReason, Named, Operator, PacketVerdict, ProtocolClass, ReprC};

use crate::error::{Doing, Error};

/// The counters of all CPUs, as read at one time.
pub struct Stats(Vec<Counters>);

/// The counts of some received packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub received: Tally,
    pub by_verdict: VerdictTallies,
    /// The packets that a rule matched.
    pub matched: u64,
    /// The packets that were rewritten and not dropped.
    pub modified: u64,
}

impl Traffic {
    pub fn packets(&self, verdict: PacketVerdict) -> u64 {
        self.by_verdict.of(verdict).packets
    }
}

impl Stats {
    pub(crate) fn read(map: &MapHandle) -> Result<Self, Error> {
        let values =
            map.lookup_percpu(&0u32.to_ne_bytes(), MapFlags::ANY).doing("read the counters")?;
        Ok(Self(values.iter().flatten().map(|bytes| Counters::read(bytes)).collect()))
    }

    /// The value of one of [`sanitizer_abi::counters::COUNTERS`].
    pub fn count(&self, counter: &Counter) -> Count {
        counter.sum(&self.0)
    }

    pub fn total(&self) -> Traffic {
        self.traffic(ProtocolClass::ALL)
    }

    pub fn protocol(&self, class: ProtocolClass) -> Traffic {
        self.traffic(&[class])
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

    /// The packets of interest that could not be punted.
    pub fn uninspected(&self) -> u64 {
        self.0.iter().map(|cpu| cpu.uninspected).sum()
    }

    /// All that a slot for interfaces has ever counted.
    pub(crate) fn slot(&self, slot: u16) -> VerdictTallies {
        VerdictTallies::from_fn(|verdict| {
            self.0.iter().map(|cpu| cpu.interfaces[usize::from(slot)].of(verdict)).sum()
        })
    }

    fn traffic(&self, classes: &[ProtocolClass]) -> Traffic {
        let sum = |is_wanted: &dyn Fn(usize) -> bool| -> Tally {
            let rows = self
                .0
                .iter()
                .flat_map(|cpu| classes.iter().map(|&class| &cpu.outcomes[class as usize]));
            let cells = rows.flat_map(|row| row.iter().enumerate());
            cells.filter(|(outcome, _)| is_wanted(*outcome)).map(|(_, tally)| *tally).sum()
        };
        let has = |outcome: usize, verdict: PacketVerdict| {
            outcome >> OUTCOME_VERDICT_SHIFT == verdict as usize
        };
        let by_verdict = VerdictTallies::from_fn(|verdict| sum(&|outcome| has(outcome, verdict)));
        let is_modified = |it| it & OUTCOME_MODIFIED != 0 && !has(it, PacketVerdict::Drop);
        Traffic {
            received: by_verdict.total(),
            by_verdict,
            matched: sum(&|outcome| outcome & OUTCOME_MATCHED != 0).packets,
            modified: sum(&is_modified).packets,
        }
    }
}
