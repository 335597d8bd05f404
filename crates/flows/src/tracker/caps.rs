//! Keeps a tracker's flows, bytes and fragments within their caps.

use super::Tracker;
use crate::budget::Resource;
use crate::reassembly::Reassembly;
use crate::table::Entry;
use crate::{EndReason, FlowState, FlowVerdict, NextStage, Notice};

/// The flows that hold more than this are the first to lose their bytes.
const HEAVY_FLOW_BYTES: usize = 64 << 10;

impl<S: FlowState> Tracker<S> {
    pub(super) fn most_flows(&mut self) -> usize {
        self.budget.allowance(Resource::Flows, self.flows.len(), self.settings.max_flows)
    }

    pub(super) fn most_fragment_memory(&mut self) -> usize {
        let (held, cap) = (self.fragments.memory(), self.settings.fragment_memory);
        self.budget.allowance(Resource::FragmentMemory, held, cap)
    }

    /// Ends the flow that is least worth keeping, and returns whether there was any.
    pub(super) fn end_weakest(&mut self, next_stage: &mut impl NextStage<State = S>) -> bool {
        let Some(mut entry) = self.flows.take_weakest() else { return false };
        self.counters.flow_cap_hits += u64::from(!entry.flow.is_dormant);
        self.recall(&mut entry.flow);
        self.end(&mut entry, EndReason::Forced, next_stage);
        true
    }

    pub(super) fn enforce_caps(&mut self, next_stage: &mut impl NextStage<State = S>) {
        // Other trackers may have claimed their share.
        while self.flows.len() > self.most_flows() && self.end_weakest(next_stage) {}
        let (held, cap) = (self.flows.total_memory(), self.settings.flow_memory);
        let cap = self.budget.allowance(Resource::FlowMemory, held, cap);
        if held > cap {
            // Freeing a quarter at once makes the walk rare.
            self.shrink_flows(cap - cap / 4, next_stage);
        }
        let cap = self.most_fragment_memory();
        self.counters.fragment_cap_hits += self.fragments.enforce(cap);
    }

    /// Frees what nobody needs, then the flows that hold much, then the longest silent.
    fn shrink_flows(&mut self, goal: usize, next_stage: &mut impl NextStage<State = S>) {
        let Self { flows, settings, checks, counters, .. } = self;
        flows.shrink(goal, 0, |it| {
            next_stage.notify(&mut it.flow, &mut it.state, Notice::MemoryShort)
        });
        for least in [HEAVY_FLOW_BYTES, 0] {
            flows.shrink(goal, least, |entry| {
                let [streams, parsers] = entry.own_memory().map(|bytes| bytes > 0);
                counters.stream_cap_hits += u64::from(streams);
                counters.app_cap_hits += u64::from(parsers);
                let Entry { flow, state, .. } = entry;
                let is_guarded = flow.parties.is_inline() && flow.is_inspected();
                if (streams || parsers) && settings.fail_closed && is_guarded {
                    flow.verdict = FlowVerdict::Drop;
                }
                Reassembly { flow, state, next_stage, settings, checks: *checks, counters }.evict();
            });
        }
    }
}
