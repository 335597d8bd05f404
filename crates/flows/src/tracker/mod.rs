//! The tracker: packets in, deliveries and verdicts out.

mod caps;
mod flow_packets;
mod layers;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

pub use self::layers::{innermost_addresses, is_fragment};
use crate::budget::Budget;
use crate::decode::Layer;
use crate::defrag::{self, Defragmenter};
use crate::key::FlowKey;
use crate::reassembly::Reassembly;
use crate::table::{Entry, FlowTable};
use crate::{
    Checks, Counters, EndReason, Flow, FlowState, NextStage, Notice, Outcome, Packet, Pool, Recall,
    Settings, TrackerGroup, Transport,
};

/// After this long without data, a message counts as over.
const SILENCE: Duration = Duration::from_secs(1);

/// How often, on the packets' clock, the tracker looks for what has timed out.
const TICK: Duration = Duration::from_millis(250);

/// Follows the flows of one worker. `S` is what the next stage keeps with each.
pub struct Tracker<S> {
    group: Arc<TrackerGroup>,
    settings: Settings,
    checks: Checks,
    budget: Budget,
    counters: Counters,
    flows: FlowTable<S>,
    /// The flows to look at again if they fall silent, and when.
    waiting: VecDeque<(Duration, FlowKey)>,
    fragments: Defragmenter,
    now: Duration,
    last_tick: Duration,
    recall: Recall,
}

impl<S: FlowState> Tracker<S> {
    pub fn new(group: Arc<TrackerGroup>, settings: Settings) -> Self {
        Self {
            budget: Budget::new(group.totals.clone()),
            group,
            settings,
            checks: Checks::default(),
            counters: Counters::default(),
            flows: FlowTable::default(),
            waiting: VecDeque::new(),
            fragments: Defragmenter::default(),
            now: Duration::ZERO,
            last_tick: Duration::ZERO,
            recall: Box::new(|_| None),
        }
    }

    pub fn set_checks(&mut self, checks: Checks) {
        self.checks = checks;
    }

    /// Lets it ask how far a flow has come that ends or turns dormant.
    pub fn set_recall(&mut self, recall: Recall) {
        self.recall = recall;
    }

    pub fn track<N: NextStage<State = S>>(
        &mut self,
        packet: &Packet<'_>,
        next_stage: &mut N,
    ) -> Outcome<N::Bypass> {
        self.advance(packet.time, next_stage);
        self.counters.packets += 1;
        self.counters.bytes += packet.frame.len() as u64;
        let mut outcome = self.layer(packet, Layer::frame(packet.frame), 0, next_stage);
        outcome.drop &= packet.inline;
        self.counters.dropped_packets += u64::from(outcome.drop);
        self.enforce_caps(next_stage);
        outcome
    }

    /// Learns the time of a packet, whether or not that is shown.
    pub fn advance(&mut self, now: Duration, next_stage: &mut impl NextStage<State = S>) {
        self.now = now;
        if now.abs_diff(self.last_tick) >= TICK {
            self.expire(now, next_stage);
        }
    }

    /// Ends what has timed out. [`Tracker::track`] does so too: this is for when no packets come.
    pub fn expire(&mut self, now: Duration, next_stage: &mut impl NextStage<State = S>) {
        (self.now, self.last_tick) = (now, now);
        self.fragments.expire(now, defrag::TIMEOUT);
        // Those that are put back are not looked at again in this round.
        for _ in 0..self.waiting.len() {
            if self.waiting.front().is_some_and(|&(since, _)| now.abs_diff(since) >= SILENCE) {
                self.visit_next_waiting(false, next_stage);
            }
        }
        while let Some(mut entry) = self.flows.take_expired(now) {
            let sequences = self.recall(&mut entry.flow);
            if let Some(mut entry) = self.time_out(entry, next_stage) {
                entry.flow.skip_unseen(sequences);
                self.flows.put(entry);
            }
        }
        self.enforce_caps(next_stage);
    }

    /// Ends every flow, as at the end of a capture.
    pub fn finish(&mut self, next_stage: &mut impl NextStage<State = S>) {
        let mut entries: Vec<_> = std::iter::from_fn(|| self.flows.take_weakest()).collect();
        entries.sort_by_key(|entry| entry.flow.tally.start);
        for entry in &mut entries {
            self.recall(&mut entry.flow);
            // How soon a timeout is noticed depends on which packets were shown.
            let is_late = entry.flow.has_timed_out(self.now);
            self.end(
                entry,
                if is_late { EndReason::Timeout } else { EndReason::Shutdown },
                next_stage,
            );
        }
        self.waiting.clear();
        self.fragments.expire(Duration::MAX, Duration::ZERO);
        self.enforce_caps(next_stage);
    }

    pub fn counters(&self) -> Counters {
        Counters {
            flows: self.flows.len() as u64,
            stream_memory: self.flows.memory(Pool::Streams) as u64,
            app_memory: self.flows.memory(Pool::Parsers) as u64,
            fragment_memory: self.fragments.memory() as u64,
            ..self.counters
        }
    }

    /// Counts what the kernel has passed since the flow's last packet. For each end that has sent
    /// data since, gives where that ends.
    fn recall(&self, flow: &mut Flow) -> [Option<u32>; 2] {
        let Some(recalled) = flow.baseline.and_then(|it| (self.recall)(it.place)) else {
            return [None; 2];
        };
        flow.count_up_to(recalled.sides, recalled.unseen_for);
        recalled.sides.map(|side| side.next_sequence)
    }

    /// Takes a packet's flow out of the table, with its counts brought up to that packet.
    fn take_for(
        &mut self,
        packet: &Packet<'_>,
        (key, sender): (&FlowKey, usize),
        next_stage: &mut impl NextStage<State = S>,
    ) -> Option<Box<Entry<S>>> {
        let mut entry = self.flows.take(key)?;
        let flow = &mut entry.flow;
        if packet.progress.map(|it| it.place) != flow.baseline.map(|it| it.place) {
            self.recall(flow);
        }
        flow.count_unseen(sender, packet);
        // For records, the kernel tells the time of the last packet, and not only of a heartbeat.
        let is_exact = self.checks.records && flow.parties.transport == Some(Transport::Tcp);
        if flow.has_timed_out(packet.time) || (is_exact && flow.has_been_silent(packet.time)) {
            entry = self.time_out(entry, next_stage)?;
        }
        entry.flow.pulse.note(packet);
        Some(entry)
    }

    /// Ends a flow, and returns it if it is to be kept dormant.
    fn time_out(
        &mut self,
        mut entry: Box<Entry<S>>,
        next_stage: &mut impl NextStage<State = S>,
    ) -> Option<Box<Entry<S>>> {
        self.end(&mut entry, EndReason::Timeout, next_stage);
        entry.flow.retire().then_some(())?;
        self.reassembly(&mut entry, next_stage).evict();
        Some(entry)
    }

    fn put_back(&mut self, mut entry: Box<Entry<S>>) {
        if !entry.is_scheduled && entry.is_waiting() {
            entry.is_scheduled = true;
            self.waiting.push_back((self.now, entry.flow.key));
        }
        self.flows.put(entry);
    }

    /// Decides what the first waiting flow waits for, if it has been silent, or in any case.
    fn visit_next_waiting(
        &mut self,
        in_any_case: bool,
        next_stage: &mut impl NextStage<State = S>,
    ) {
        let key = self.waiting.pop_front().map(|(_, key)| key);
        let Some(mut main) = key.and_then(|key| self.flows.take(&key)) else { return };
        let now = self.now;
        main.is_scheduled = false;
        let mut rival = main.rival.take();
        for entry in rival.iter_mut().chain([&mut main]) {
            if in_any_case || now.abs_diff(entry.flow.last_active) >= SILENCE {
                self.reassembly(entry, next_stage).silence(now);
            }
        }
        main.rival = rival;
        self.put_back(main);
    }

    fn end(
        &mut self,
        entry: &mut Entry<S>,
        reason: EndReason,
        next_stage: &mut impl NextStage<State = S>,
    ) {
        self.end_rival(entry, reason, next_stage);
        // A dormant flow has ended already, when it timed out.
        if !entry.flow.is_dormant {
            let last_seen = entry.flow.last_seen();
            let mut reassembly = self.reassembly(entry, next_stage);
            reassembly.close(last_seen);
            reassembly.notify(Notice::Ended(reason));
        }
    }

    fn end_rival(
        &mut self,
        main: &mut Entry<S>,
        reason: EndReason,
        next_stage: &mut impl NextStage<State = S>,
    ) {
        let Some(mut rival) = main.rival.take() else { return };
        self.end(&mut rival, reason, next_stage);
        if rival.flow.shares_record {
            main.flow.absorb(&mut rival.flow);
        }
    }

    fn reassembly<'a, N: NextStage<State = S>>(
        &'a mut self,
        entry: &'a mut Entry<S>,
        next_stage: &'a mut N,
    ) -> Reassembly<'a, N> {
        let Entry { flow, state, .. } = entry;
        Reassembly {
            flow,
            state,
            next_stage,
            settings: &self.settings,
            checks: self.checks,
            counters: &mut self.counters,
        }
    }
}
