//! Finds the flow of a packet, or that flow's rival, and gives the packet to it.

use super::Tracker;
use crate::decode::{Datagram, Segment, Vlans};
use crate::events::Events;
use crate::key::FlowKey;
use crate::table::Entry;
use crate::tcp::Claim;
use crate::{EndReason, Flow, FlowState, FlowVerdict, NextStage, Notice, Outcome, Packet, Ruling};

impl<S: FlowState> Tracker<S> {
    pub(super) fn flow_packet<N: NextStage<State = S>>(
        &mut self,
        packet: &Packet<'_>,
        datagram: &Datagram<'_>,
        vlans: Vlans,
        next_stage: &mut N,
    ) -> Outcome<N::Bypass> {
        let (key, sender) = FlowKey::of(datagram, vlans);
        let segment = datagram.segment();
        let mut entry = match self.take_for(packet, (&key, sender), next_stage) {
            Some(entry) if !segment.is_some_and(|it| entry.flow.is_superseded(sender, &it)) => {
                entry
            }
            old => {
                if let Some(mut old) = old {
                    self.end(&mut old, EndReason::Reuse, next_stage);
                } else if self.flows.len() >= self.most_flows() {
                    self.end_weakest(next_stage);
                }
                self.counters.flows_created += 1;
                Entry::new(Flow::new(key, sender, packet, datagram), S::default())
            }
        };
        if self.checks.records && segment.is_none() && entry.flow.tally.is_over(packet.time) {
            // The flow keeps its bits and its verdict for longer.
            self.reassembly(&mut entry, next_stage).notify(Notice::Ended(EndReason::Timeout));
            entry.flow.begin_record(packet.time);
        }
        let was_dropped = entry.flow.verdict == FlowVerdict::Drop;
        self.inherit_verdict(&mut entry.flow, packet);
        let rivalling = segment.and_then(|segment| {
            let rival =
                self.take_rival(&mut entry, sender, (packet, datagram), &segment, next_stage);
            Some((segment, rival?))
        });
        let mut outcome = Outcome::default();
        if let Some((segment, mut rival)) = rivalling {
            let events =
                self.misfit_events(&mut entry.flow, &rival.flow, sender, (packet, datagram));
            // What the kernel has passed unseen was not the rival's.
            let packet = Packet { progress: None, events: &events, ..*packet };
            outcome.drop =
                self.reassembly(&mut rival, next_stage).packet(sender, &packet, datagram);
            entry = self.choose_main(entry, rival, sender, &segment, next_stage);
        } else {
            outcome.drop = self.reassembly(&mut entry, next_stage).packet(sender, packet, datagram);
            outcome.bypass = next_stage.bypass(&entry.flow, &entry.state, sender);
        }
        outcome.drop &= packet.inline;
        let flow = &entry.flow;
        outcome.ruling = if flow.verdict != FlowVerdict::Drop {
            let is_answered = flow.connection.as_ref().is_some_and(|it| it.is_answered());
            is_answered.then(|| Ruling::Renewed(key.id()))
        } else {
            let (sid, lasts) = (flow.dropped_by, flow.block_time());
            (flow.parties.transport.is_some() && (outcome.drop || !was_dropped))
                .then(|| Ruling::Blocked { flow: key.id(), sid, lasts })
        };
        self.put_back(entry);
        if self.waiting.len() > self.settings.max_flows {
            self.visit_next_waiting(true, next_stage);
        }
        outcome
    }

    /// The events of a segment that goes to a rival. The one that begins it is at odds with `main`.
    fn misfit_events(
        &self,
        main: &mut Flow,
        rival: &Flow,
        sender: usize,
        packet: (&Packet<'_>, &Datagram<'_>),
    ) -> Events {
        let mut events = packet.0.events.to_vec();
        if let Some(observer) = &mut main.observer {
            if self.checks.stream_events && rival.observer.is_none() && !main.is_dormant {
                observer.clone().observe(sender, packet, (true, main.parties.client), &mut events);
            }
            observer.lose_step(sender);
        }
        events
    }

    /// Drops a flow that an earlier daemon has dropped. The kernel does so too, but it does not look
    /// into tunnels.
    fn inherit_verdict(&self, flow: &mut Flow, packet: &Packet<'_>) {
        let is_first_inline = packet.inline && !flow.parties.is_inline();
        if is_first_inline
            && !flow.connection.as_ref().is_some_and(|it| it.saw_syn())
            && let Some(sid) = self.group.blocked_by(&flow.key.id(), packet.time)
        {
            (flow.verdict, flow.dropped_by) = (FlowVerdict::Drop, sid);
            flow.parties.sends_inline = [true; 2];
        }
    }

    /// The flow's rival, if the segment belongs to that or begins a new one.
    fn take_rival(
        &mut self,
        main: &mut Entry<S>,
        sender: usize,
        (packet, datagram): (&Packet<'_>, &Datagram<'_>),
        segment: &Segment<'_>,
        next_stage: &mut impl NextStage<State = S>,
    ) -> Option<Box<Entry<S>>> {
        if self.claim(main, sender, segment) == Claim::Main {
            return None;
        }
        // The kernel may have passed the bytes that make the segment fit.
        if let Some(progress) = &packet.progress {
            self.reassembly(main, next_stage).catch_up(sender, progress);
        }
        let rival = match self.claim(main, sender, segment) {
            Claim::Main => return None,
            Claim::Rival => main.rival.take()?,
            Claim::NewRival => {
                let continues = !segment.syn || segment.acknowledgement.is_some();
                let state = if continues { main.state.continued() } else { S::default() };
                let mut rival =
                    Entry::new(Flow::new(main.flow.key, sender, packet, datagram), state);
                self.reassembly(&mut rival, next_stage).open(sender, segment, packet);
                rival.flow.connection.as_ref()?;
                rival.flow.take_after(&main.flow, continues);
                main.flow.lend_record(&mut rival.flow);
                self.counters.flows_created += 1;
                self.end_rival(main, EndReason::Reuse, next_stage);
                rival
            }
        };
        Some(rival)
    }

    fn claim(&self, main: &Entry<S>, sender: usize, segment: &Segment<'_>) -> Claim {
        let rival = main.rival.as_ref().map(|rival| &rival.flow);
        main.flow.claim(rival, sender, segment, &self.settings)
    }

    /// The flow that stays in the table, after its rival has had a segment.
    fn choose_main(
        &mut self,
        mut main: Box<Entry<S>>,
        mut rival: Box<Entry<S>>,
        sender: usize,
        segment: &Segment<'_>,
        next_stage: &mut impl NextStage<State = S>,
    ) -> Box<Entry<S>> {
        if !main.flow.yields_to(&rival.flow, sender, segment) {
            main.rival = Some(rival);
            return main;
        }
        (rival.is_scheduled, rival.flow.pulse) = (main.is_scheduled, main.flow.pulse);
        rival.flow.succeed(&mut main.flow);
        let is_verified = rival.flow.connection.as_ref().is_some_and(|it| it.is_verified);
        if is_verified || main.flow.verdict == FlowVerdict::Drop {
            self.end(&mut main, EndReason::Reuse, next_stage);
        } else {
            // The agreement may have been forged, and then the ends go on as before.
            rival.rival = Some(main);
        }
        rival
    }
}
