//! Takes a flow through a packet, a silence, and its end, and tells the next stage what comes of it.

use std::time::Duration;

use crate::decode::{Datagram, Segment};
use crate::events::{Events, event};
use crate::tcp::Followed;
use crate::{
    Arrival, Checks, Counters, Delivery, Disposition, Flow, FlowVerdict, NextStage, Notice, Packet,
    Progress, Settings, Stream,
};

/// One flow, while something happens to it.
pub struct Reassembly<'a, N: NextStage> {
    pub flow: &'a mut Flow,
    pub state: &'a mut N::State,
    pub next_stage: &'a mut N,
    pub settings: &'a Settings,
    pub checks: Checks,
    pub counters: &'a mut Counters,
}

impl<N: NextStage> Reassembly<'_, N> {
    /// Returns whether to drop the packet.
    pub fn packet(&mut self, sender: usize, packet: &Packet<'_>, datagram: &Datagram<'_>) -> bool {
        let segment = datagram.segment();
        if self.flow.is_dormant {
            self.flow.begin_record(packet.time);
        }
        self.flow.count(sender, packet, datagram);
        if let Some(segment) = segment.filter(|_| self.flow.connection.is_none()) {
            self.open(sender, &segment, packet);
        }
        if self.flow.verdict == FlowVerdict::Drop {
            // A client that uses the ports again has to end what the server has left of the flow.
            let is_bare_reset = segment.is_some_and(|it| it.rst && it.data.is_empty());
            let is_exempt = is_bare_reset && self.flow.may_be_renewed();
            let muted = Packet { is_muted: true, ..*packet };
            return !is_exempt || self.next_stage.lone_packet(&muted, datagram);
        }
        // What the kernel says of a tunnel's flow is not about the flows inside.
        if let Some(progress) = packet.progress.filter(|_| datagram.context.depth == 0) {
            self.catch_up(sender, &progress);
        }
        self.flow.is_dormant &= segment.is_some_and(|it| it.syn);
        let (time, carried) = (packet.time, Some((packet, datagram)));
        let drop = match segment {
            Some(segment) => self.segment(sender, &segment, (packet, datagram)),
            None => self.deliver(Delivery { sender, time, packet: carried, ..Delivery::default() }),
        };
        self.notify(Notice::PacketDone);
        drop || self.flow.verdict == FlowVerdict::Drop
    }

    /// Starts to follow the connection, if the segment can begin one.
    pub fn open(&mut self, sender: usize, segment: &Segment<'_>, packet: &Packet<'_>) {
        self.flow.open(sender, segment, packet.way, self.settings);
        if self.flow.connection.as_ref().is_some_and(|it| it.is_picked_up) {
            self.notify(Notice::PickedUp);
        }
    }

    fn segment(
        &mut self,
        sender: usize,
        segment: &Segment<'_>,
        (packet, datagram): (&Packet<'_>, &Datagram<'_>),
    ) -> bool {
        let (time, mut events) = (packet.time, Events::new());
        let with_events;
        let mut delivery =
            Delivery { sender, time, packet: Some((packet, datagram)), ..Delivery::default() };
        self.observe(sender, (packet, datagram), &mut events);
        let gaps = self.counters.stream_gaps;
        let start = self.follow(segment, packet, &mut delivery);
        if let Some(start) = start {
            if !segment.data.is_empty() {
                delivery.arrival = self.receive(sender, start, segment.data, time);
            }
            if segment.fin {
                self.stream(sender).finish_at(start + segment.data.len() as u64);
            }
        }
        let Arrival { conflicts, disposition, .. } = delivery.arrival;
        let is_refused = disposition == Disposition::Refused;

        if self.checks.stream_events {
            let differs = conflicts || (start.is_some() && self.stream(sender).had_hidden_conflict);
            let found = [
                (self.counters.stream_gaps > gaps, event!("stream.reassembly_seq_gap")),
                (differs, event!("stream.reassembly_overlap_different_data")),
                (is_refused, event!("stream.reassembly_insert_memcap")),
            ];
            events.extend(found.into_iter().filter_map(|(holds, event)| holds.then_some(event)));
            events.extend(packet.events);
            with_events = Packet { events: &events, ..*packet };
            delivery.packet = Some((&with_events, datagram));
        }
        if start.is_none() {
            return self.deliver(delivery);
        }
        let drop = self.deliver_slices(delivery);
        self.skip_holes(sender, time, false);
        drop || conflicts || is_refused
    }

    fn observe(
        &mut self,
        sender: usize,
        packet: (&Packet<'_>, &Datagram<'_>),
        events: &mut Events,
    ) {
        let Flow { observer, connection, parties, .. } = &mut *self.flow;
        if self.checks.observes_connections() {
            let tracked = (connection.is_some(), parties.client);
            observer.get_or_insert_default().observe(sender, packet, tracked, events);
        } else {
            *observer = None;
        }
    }

    /// Has the connection follow a segment. Gives the offset of its data, if the stream should have it.
    fn follow(
        &mut self,
        segment: &Segment<'_>,
        packet: &Packet<'_>,
        delivery: &mut Delivery<'_>,
    ) -> Option<u64> {
        let Delivery { sender, time, .. } = *delivery;
        let connection = self.flow.connection.as_mut()?;
        // Of a flow that is still dormant this is a SYN, which may begin another connection.
        let is_opening = !connection.is_established() || self.flow.is_dormant;
        delivery.is_in_handshake = is_opening && segment.data.is_empty();
        let Followed { start, has_right_numbers } =
            connection.follow(sender, segment, packet.way, self.settings);
        delivery.has_right_numbers = has_right_numbers;
        if std::mem::take(&mut connection.has_restarted) {
            self.flow.parties.client = connection.client;
            self.notify(Notice::Restarted);
        }
        if segment.rst || !segment.data.is_empty() {
            self.flow.last_active = time;
        }
        self.skip_holes(1 - sender, time, false);
        self.counters.stream_strays += u64::from(start.is_none() && !segment.data.is_empty());
        start
    }

    fn receive(&mut self, sender: usize, start: u64, data: &[u8], time: Duration) -> Arrival {
        let (end, room) = (start + data.len() as u64, self.settings.out_of_order_memory);
        if self.flow.ignores_payload() {
            self.stream(sender).pass_over(end);
            return Arrival::default();
        }
        if let Some(connection) = &mut self.flow.connection
            && end > connection.streams[sender].next()
            && connection.speaker.replace(sender) != Some(sender)
        {
            self.notify(Notice::Turn { sender, time });
        }
        self.notify(Notice::Arriving { sender, time, start, data });
        let mut arrival = self.stream(sender).receive(start, data, room);
        if let Some(connection) = &mut self.flow.connection {
            let replaces_syn_data = arrival.conflicts && connection.refused_syn_data;
            connection.refused_syn_data &= arrival.overlaps && !replaces_syn_data;
            if replaces_syn_data {
                let stream = &mut connection.streams[sender];
                *stream = stream.base().map(Stream::starting_at).unwrap_or_default();
                self.notify(Notice::Restarted);
                arrival = self.stream(sender).receive(start, data, room);
            }
        }
        self.counters.stream_conflicts += u64::from(arrival.conflicts);
        if arrival.disposition != Disposition::Refused {
            return arrival;
        }
        self.counters.stream_cap_hits += 1;
        if self.flow.is_two_sided() || self.flow.parties.is_inline() {
            return arrival;
        }
        // Without acknowledgements, nothing else will ever show that a hole is lost for good.
        self.skip_holes(sender, time, true);
        self.stream(sender).receive(start, data, room)
    }

    /// Delivers the stream's new bytes, and then each further slice of its queue that can follow.
    fn deliver_slices(&mut self, first: Delivery<'_>) -> bool {
        let Delivery { sender, time, .. } = first;
        let (mut delivery, mut drop) = (first, false);
        loop {
            delivery.closes = self.stream(sender).is_finished();
            if std::mem::take(&mut self.stream(sender).had_hidden_conflict) {
                self.counters.stream_conflicts += 1;
                // The receiver has both versions, and either may be the one that it uses.
                if self.flow.parties.sends_inline[sender] && self.flow.is_inspected() {
                    self.flow.verdict = FlowVerdict::Drop;
                }
            }
            drop |= self.deliver(delivery);
            let stream = self.stream(sender);
            if !stream.take_slice() && !stream.had_hidden_conflict {
                return drop;
            }
            let holds_packet = first.is_inline();
            delivery = Delivery { sender, time, holds_packet, ..Delivery::default() };
        }
    }

    /// Gives up the holes that the receiver has acknowledged, or with `all` every one.
    fn skip_holes(&mut self, sender: usize, time: Duration, all: bool) {
        while let Some(offset) = self.flow.streams().get(sender).and_then(|it| it.end_of_hole(all))
        {
            self.notify(Notice::Pause { sender, time });
            self.stream(sender).skip_hole(offset);
            self.counters.stream_gaps += 1;
            self.deliver_slices(Delivery { sender, time, ..Delivery::default() });
        }
    }

    /// Accounts for the packets that the kernel has passed unseen.
    pub fn catch_up(&mut self, sender: usize, progress: &Progress<'_>) {
        if self.flow.is_dormant {
            let mut sequences = [progress.sender, progress.receiver].map(|it| it.next_sequence);
            sequences.swap(0, sender);
            return self.flow.skip_unseen(sequences);
        }
        let ignores_payload = self.flow.ignores_payload();
        let Some(connection) = &mut self.flow.connection else { return };
        if let Some(sequence) = progress.receiver.next_sequence {
            let stream = &mut connection.streams[1 - sender];
            let known = stream.size();
            stream.learn_position(sequence);
            if stream.size() > known {
                connection.speaker = Some(1 - sender);
            }
        }
        let Some((resumed, sequence)) = progress.resumed.zip(progress.sender.next_sequence) else {
            return;
        };
        let stream = &mut connection.streams[sender];
        let Some(offset) = stream.learn_position(sequence).filter(|&it| it > stream.next()) else {
            return;
        };
        if ignores_payload {
            stream.pass_over(offset);
        } else {
            stream.skip_to(offset, resumed.history);
        }
        connection.speaker = Some(if resumed.message_bytes == 0 { 1 - sender } else { sender });
        let message_start = offset.saturating_sub(resumed.message_bytes.into());
        self.notify(Notice::Bypassed { sender, message_start });
    }

    /// Lets the next stage decide what was waiting for the flow's next bytes, which have not come.
    pub fn silence(&mut self, time: Duration) {
        if self.flow.connection.as_ref().is_some_and(|connection| connection.is_reset) {
            return self.close(time);
        }
        for sender in self.flow.parties.in_order([0, 1]) {
            self.notify(Notice::Pause { sender, time });
        }
    }

    /// Delivers all that is left.
    pub fn close(&mut self, time: Duration) {
        for sender in self.flow.parties.in_order([0, 1]) {
            self.skip_holes(sender, time, true);
            self.notify(Notice::Pause { sender, time });
            self.notify(Notice::Closed { sender });
        }
    }

    /// Frees all the flow's bytes, so that the messages under way are not inspected in full.
    pub fn evict(&mut self) {
        self.flow.streams_mut().iter_mut().for_each(Stream::free);
        self.notify(Notice::Evicted);
    }

    fn deliver(&mut self, mut delivery: Delivery<'_>) -> bool {
        if !self.flow.is_followed() {
            return false;
        }
        if let Some(stream) = self.flow.streams_mut().get_mut(delivery.sender) {
            (delivery.gap, delivery.fresh) = stream.deliver();
        }
        let drop = self.next_stage.deliver(self.flow, self.state, delivery);
        self.discard_ignored_payload();
        drop
    }

    pub fn notify(&mut self, notice: Notice<'_>) {
        self.next_stage.notify(self.flow, self.state, notice);
        self.discard_ignored_payload();
    }

    fn discard_ignored_payload(&mut self) {
        if !self.flow.ignores_payload() {
            return;
        }
        for stream in self.flow.streams_mut() {
            // What waits behind a hole has come, and is no gap once it is of no interest.
            if let Some(end) = stream.end_of_queue() {
                stream.pass_over(end);
            }
            stream.free();
        }
    }

    /// Only for a flow that has a connection.
    fn stream(&mut self, sender: usize) -> &mut Stream {
        &mut self.flow.streams_mut()[sender]
    }
}
