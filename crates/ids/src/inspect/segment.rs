//! Takes a TCP connection through a packet, a silence, and its end.

use std::time::Duration;

use super::{Event, Inspector};
use crate::Progress;
use crate::decode::Segment;
use crate::flow::{Application, FAR, Flow, Followed, Half, NEAR, Placement, Stream, Verdict};

impl Inspector<'_> {
    pub(super) fn segment(
        &mut self,
        flow: &mut Flow,
        sender: usize,
        segment: &Segment<'_>,
        mut event: Event<'_>,
    ) -> bool {
        let Some((packet, _)) = event.packet else { return false };
        let Some(connection) = &mut flow.connection else { return self.step(flow, sender, event) };
        // Of a flow that is still dormant this is a SYN, which may begin another connection.
        let is_opening = !connection.is_established() || flow.is_dormant;
        event.is_in_handshake = is_opening && segment.data.is_empty();
        let Followed { start, has_right_numbers } =
            connection.follow(sender, segment, packet.way, self.settings);
        event.has_right_numbers = has_right_numbers;
        if std::mem::take(&mut connection.has_restarted) {
            (flow.parties.client, flow.application) = (connection.client, Application::default());
            flow.forget_rules();
        }
        if segment.rst || !segment.data.is_empty() {
            flow.last_active = event.time;
        }
        if !segment.syn && flow.application.unconfirmed_by == Some(sender) {
            flow.application.unconfirmed_by = None;
        }
        self.skip_holes(flow, 1 - sender, event.time, false);
        let Some(start) = start else {
            self.counters.stream_strays += u64::from(!segment.data.is_empty());
            return self.step(flow, sender, event);
        };

        let mut is_unsafe = false;
        if !segment.data.is_empty() {
            self.receive(flow, sender, start, segment.data, &mut event);
            is_unsafe = event.arrival.conflicts || event.arrival.placement == Placement::Refused;
        }
        if let Some(Half { stream, .. }) = half(flow, sender).filter(|_| segment.fin) {
            stream.finish_at(start + segment.data.len() as u64);
        }
        let drop = self.step_through_slices(flow, sender, event);
        self.skip_holes(flow, sender, event.time, false);
        drop || is_unsafe
    }

    /// Inspects the stream's new bytes, and then each further slice of its queue that can follow.
    fn step_through_slices(&mut self, flow: &mut Flow, sender: usize, first: Event<'_>) -> bool {
        let (mut event, mut drop) = (first, false);
        while let Some(Half { stream, .. }) = half(flow, sender) {
            event.closes = stream.is_finished();
            if std::mem::take(&mut stream.had_hidden_conflict) {
                self.counters.stream_conflicts += 1;
                // The receiver has both versions, and either may be the one that it uses.
                if flow.parties.sends_inline[sender] && flow.is_inspected() {
                    flow.verdict = Verdict::Drop;
                }
            }
            drop |= self.step(flow, sender, event);
            let Some(Half { stream, .. }) = half(flow, sender) else { break };
            if !stream.take_slice() && !stream.had_hidden_conflict {
                break;
            }
            event = first.sequel();
        }
        drop
    }

    fn receive(
        &mut self,
        flow: &mut Flow,
        sender: usize,
        start: u64,
        data: &[u8],
        event: &mut Event<'_>,
    ) {
        let (end, room) = (start + data.len() as u64, self.settings.out_of_order_memory);
        if flow.ignores_payload() {
            return half(flow, sender).into_iter().for_each(|half| pass_over(half, end));
        }
        if half(flow, sender).is_some_and(|half| end > half.stream.next()) {
            self.take_turn(flow, sender, event.time);
        }
        let (parser, direction) = (flow.application.parser(), flow.parties.direction(sender));
        if parser.is_some_and(|parser| parser.is_interrupted_by(direction, data))
            && half(flow, sender).is_some_and(|half| start == half.stream.next())
        {
            self.settle(flow, sender, event.time);
            half(flow, sender).into_iter().for_each(|half| half.watch.set_fence(start));
        }
        let Some(connection) = &mut flow.connection else { return };
        let window = if connection.speaker == Some(sender) { FAR } else { NEAR };
        let Half { stream, watch } = &mut connection.halves[sender];
        stream.compare_from(watch.horizon(stream.next(), window));
        event.arrival = stream.receive(start, data, room);
        if event.arrival.conflicts && std::mem::take(&mut connection.refused_syn_data) {
            let half = &mut connection.halves[sender];
            let stream = half.stream.base().map(Stream::starting_at).unwrap_or_default();
            *half = Half { stream, ..Half::default() };
            flow.application = Application::default();
            event.arrival = half.stream.receive(start, data, room);
        }
        connection.refused_syn_data &= event.arrival.overlaps;
        self.counters.stream_conflicts += u64::from(event.arrival.conflicts);
        if event.arrival.placement != Placement::Refused {
            return;
        }
        self.counters.stream_cap_hits += 1;
        // Without acknowledgements, nothing else will ever show that a hole is lost for good.
        if !flow.is_two_sided() && !flow.parties.is_inline() {
            self.skip_holes(flow, sender, event.time, true);
            if let Some(half) = half(flow, sender) {
                event.arrival = half.stream.receive(start, data, room);
            }
        }
    }

    /// Begins a message of `sender`, and so ends the peer's, unless one is under way.
    fn take_turn(&mut self, flow: &mut Flow, sender: usize, time: Duration) {
        let Some(connection) = &mut flow.connection else { return };
        if connection.speaker.replace(sender) != Some(sender) {
            let Half { stream, watch } = &mut connection.halves[sender];
            watch.begin_message(stream.next());
            self.settle(flow, 1 - sender, time);
            // A parser may want more, and then lets go of the rest itself.
            let is_parsed = flow.application.parser().is_some();
            if let Some(Half { stream, watch }) = half(flow, 1 - sender).filter(|_| !is_parsed) {
                stream.forget_before(watch.first_needed(stream.next(), NEAR));
            }
        }
    }

    /// Decides the matches that more bytes might have undone.
    fn settle(&mut self, flow: &mut Flow, sender: usize, time: Duration) {
        if half(flow, sender).is_some_and(|half| half.watch.is_undecided()) {
            self.step(flow, sender, Event { settles: true, ..Event::at(time) });
        }
    }

    /// Gives up the holes that the receiver has acknowledged, or with `all` every one.
    fn skip_holes(&mut self, flow: &mut Flow, sender: usize, time: Duration, all: bool) {
        while let Some(offset) = half(flow, sender).and_then(|half| half.stream.end_of_hole(all)) {
            self.settle(flow, sender, time);
            let Some(Half { stream, .. }) = half(flow, sender) else { return };
            stream.skip_hole(offset);
            self.counters.stream_gaps += 1;
            self.step_through_slices(flow, sender, Event::at(time));
        }
    }

    /// Decides what was waiting for a flow's next bytes, which have not come.
    pub fn silence(&mut self, flow: &mut Flow, time: Duration) {
        if flow.connection.as_ref().is_some_and(|connection| connection.is_reset) {
            return self.finish(flow, time);
        }
        for sender in [flow.parties.client, 1 - flow.parties.client] {
            self.settle(flow, sender, time);
        }
    }

    /// Inspects all that is left of a flow.
    pub fn finish(&mut self, flow: &mut Flow, time: Duration) {
        for sender in [flow.parties.client, 1 - flow.parties.client] {
            self.skip_holes(flow, sender, time, true);
            self.settle(flow, sender, time);
            if flow.application.close(flow.parties.direction(sender), self.parsers) {
                self.step(flow, sender, Event { closes: true, ..Event::at(flow.last_parsed) });
            }
        }
    }
}

/// Accounts for the packets that the kernel has passed unseen.
pub fn catch_up(flow: &mut Flow, sender: usize, progress: &Progress<'_>) {
    if flow.is_dormant {
        let mut sequences = [progress.sender, progress.receiver].map(|it| it.next_sequence);
        sequences.swap(0, sender);
        return flow.skip_unseen(sequences);
    }
    if let Some((connection, sequence)) =
        flow.connection.as_mut().zip(progress.receiver.next_sequence)
    {
        let stream = &mut connection.halves[1 - sender].stream;
        let known = stream.size();
        stream.hint(sequence);
        if stream.size() > known {
            connection.speaker = Some(1 - sender);
        }
    }
    let Some((resumed, sequence)) = progress.resumed.zip(progress.sender.next_sequence) else {
        return;
    };
    let Some(Half { stream, .. }) = half(flow, sender) else { return };
    let Some(offset) = stream.hint(sequence).filter(|&offset| offset > stream.next()) else {
        return;
    };
    let ignores_payload = flow.ignores_payload();
    let Some(connection) = &mut flow.connection else { return };
    let half = &mut connection.halves[sender];
    let message_start = offset.saturating_sub(resumed.message_bytes.into());
    if message_start > half.watch.message_start {
        half.watch.begin_message(message_start);
    }
    connection.speaker = Some(if resumed.message_bytes == 0 { 1 - sender } else { sender });
    if ignores_payload {
        pass_over(half, offset);
    } else {
        half.stream.skip_to(offset, resumed.history);
        half.watch.searched = offset;
    }
}

fn half(flow: &mut Flow, sender: usize) -> Option<&mut Half> {
    Some(&mut flow.connection.as_mut()?.halves[sender])
}

/// Has the last bytes searched again, as the beginning of another protocol.
pub(super) fn begin_again(flow: &mut Flow, sender: usize, length: usize) {
    let Some(Half { stream, watch }) = half(flow, sender) else { return };
    let start = stream.next().saturating_sub(length as u64);
    (watch.parsed, watch.searched) = (start, start);
    watch.set_fence(start);
}

/// What waits behind a hole has come, and is no gap once it is of no interest.
pub(super) fn pass_over_queues(flow: &mut Flow) {
    for half in flow.connection.iter_mut().flat_map(|connection| &mut connection.halves) {
        if let Some(end) = half.stream.end_of_queue() {
            pass_over(half, end);
        }
    }
}

/// Counts the bytes up to an offset, and keeps none.
fn pass_over(Half { stream, watch }: &mut Half, offset: u64) {
    stream.skip_to(offset.max(stream.next()), &[]);
    (watch.parsed, watch.searched) = (stream.next(), stream.next());
}
