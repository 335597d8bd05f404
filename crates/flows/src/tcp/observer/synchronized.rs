//! A connection from its handshake on, and its events. The functions that take a segment return
//! whether its receiver would have.

use super::side::{Header, precedes};
use super::{ACK, FIN, Observer, Phase, SYN, TcpState};
use crate::PacketEvent;
use crate::events::{Events, event};

/// After so many segments in a row that do not fit, it is the observer that has lost its place.
const MOST_MISFITS: u8 = 8;

/// The events for a wrong acknowledgement, and for a wrong sequence number.
fn faults(state: TcpState, is_fin: bool) -> [PacketEvent; 2] {
    use TcpState::*;
    match (state, is_fin) {
        (FinWait1, true) => {
            [event!("stream.fin1_invalid_ack"), event!("stream.fin1_fin_wrong_seq")]
        }
        (FinWait1, _) => [event!("stream.fin1_invalid_ack"), event!("stream.fin1_ack_wrong_seq")],
        (FinWait2, true) => {
            [event!("stream.fin2_invalid_ack"), event!("stream.fin2_fin_wrong_seq")]
        }
        (FinWait2, _) => [event!("stream.fin2_invalid_ack"), event!("stream.fin2_ack_wrong_seq")],
        (Closing, _) => {
            [event!("stream.closing_invalid_ack"), event!("stream.closing_ack_wrong_seq")]
        }
        (TimeWait, _) => {
            [event!("stream.timewait_invalid_ack"), event!("stream.timewait_ack_wrong_seq")]
        }
        (CloseWait, true) => {
            [event!("stream.closewait_invalid_ack"), event!("stream.closewait_fin_out_of_window")]
        }
        (CloseWait, _) => {
            [event!("stream.closewait_invalid_ack"), event!("stream.closewait_ack_out_of_window")]
        }
        (LastAck, _) => {
            [event!("stream.lastack_invalid_ack"), event!("stream.lastack_ack_wrong_seq")]
        }
        (_, true) => [event!("stream.fin_invalid_ack"), event!("stream.fin_out_of_window")],
        _ => [event!("stream.est_invalid_ack"), event!("stream.est_packet_out_of_window")],
    }
}

impl Observer {
    pub(super) fn take(&mut self, end: usize, header: &Header<'_>) {
        let scale = self.scale(end);
        self.sides[end].take(header, scale);
        if header.has(FIN) {
            self.closer.get_or_insert(end);
        }
    }

    pub(super) fn count_misfit(&mut self, end: usize, header: &Header<'_>) -> bool {
        self.sides[end].misfits += 1;
        if self.sides[end].misfits < MOST_MISFITS {
            return false;
        }
        let scale = self.scale(end);
        self.phase = Phase::Synchronized;
        self.sides[end].resynchronize(header, scale);
        self.take(end, header);
        true
    }

    /// Whether it is for bytes that cannot have been sent, or lags by more than a window.
    fn is_wrong_acknowledgement(&self, end: usize, header: &Header<'_>) -> bool {
        let (own, number) = (&self.sides[end], header.acknowledgement);
        let is_unsent = self.sides[1 - end].end.is_some_and(|it| precedes(it, number));
        let oldest = own.acknowledged.map(|it| it.wrapping_sub(own.window));
        // A FIN needs no room in the window.
        (is_unsent && !own.allows(number.wrapping_sub(1), self.scale(end)))
            || (own.window > 0 && oldest.is_some_and(|it| precedes(number, it)))
    }

    pub(super) fn take_reset(
        &mut self,
        end: usize,
        header: &Header<'_>,
        events: &mut Events,
    ) -> bool {
        let (own, peer) = (&self.sides[end], &self.sides[1 - end]);
        if header.length > 0 {
            events.push(event!("stream.rst_with_data"));
        }
        let is_acceptable = if self.phase == Phase::SynSent {
            // Of several SYNs, it may refuse any.
            let refused =
                peer.initial.map(|it| header.acknowledgement.wrapping_sub(it).wrapping_sub(1));
            end == self.opener
                || self.other_offers > 0
                || refused.is_none_or(|it| it <= self.syn_bytes)
        } else if header.has(ACK)
            && header.acknowledgement != 0
            && self.is_wrong_acknowledgement(end, header)
        {
            if !self.is_reset() {
                events.extend([event!("stream.pkt_invalid_ack"), event!("stream.rst_invalid_ack")]);
            }
            false
        } else {
            // As in RFC 5961, it must have the very number that is due, or that of the FIN.
            let is_due = |it: u32| {
                it == header.sequence
                    || (own.fin.is_some() && it.wrapping_sub(1) == header.sequence)
            };
            let is_acknowledged_ahead = own.end.is_some_and(|it| precedes(it, header.sequence))
                && peer.acknowledged == Some(header.sequence);
            own.end.is_none_or(is_due) || is_acknowledged_ahead
        };
        self.has_reset[end] |= is_acceptable;
        false
    }

    pub(super) fn go_on(
        &mut self,
        end: usize,
        header: &Header<'_>,
        client: usize,
        events: &mut Events,
    ) -> bool {
        let state = self.state(client).unwrap_or(TcpState::Established);
        if header.has(SYN) {
            events.extend(self.late_syn(end, header, state, client));
            return false;
        }
        if !header.has(ACK) {
            events.extend(header.has(FIN).then_some(event!("stream.fin_invalid_ack")));
            return false;
        }
        let (own, peer) = (&self.sides[end], &self.sides[1 - end]);
        if state == TcpState::Closed {
            // An end that has sent a RST has forgotten the connection.
            let goes_on = self.has_reset[end] && !self.has_reset[1 - end];
            events.extend(goes_on.then_some(event!("stream.suspected_rst_inject")));
            if goes_on && own.end == Some(header.sequence) {
                self.after_reset += 1;
                if header.length > 0 || self.after_reset == MOST_MISFITS {
                    (self.has_reset[end], self.after_reset) = (false, 0);
                }
            }
            self.take(end, header);
            return true;
        }

        let is_new = own.end.is_none_or(|it| precedes(it, header.data_end()));
        let is_behind = own.end.is_some_and(|it| precedes(header.sequence, it));
        if !is_behind
            && own.timestamp != 0
            && header.timestamp().is_some_and(|it| precedes(it, own.timestamp))
        {
            events.push(event!("stream.pkt_invalid_timestamp"));
        }
        if self.is_bad_window_update(end, header) {
            events.push(event!("stream.pkt_bad_window_update"));
        }
        let [wrong_acknowledgement, wrong_sequence] = faults(state, header.has(FIN));
        if self.is_wrong_acknowledgement(end, header) {
            events.extend([event!("stream.pkt_invalid_ack"), wrong_acknowledgement]);
            return self.count_misfit(end, header);
        }
        if own.window == 0
            && own.acknowledged == peer.end
            && peer.end.is_some_and(|it| it.wrapping_add(1) == header.acknowledgement)
        {
            events.push(event!("stream.est_ack_zwp_data"));
        }
        if header.length == 1 && peer.window == 0 && peer.acknowledged == Some(header.sequence) {
            // It probes a closed window.
            return false;
        }
        let is_past_fin =
            own.fin.is_some() && own.end.is_some_and(|it| precedes(it, header.sequence));
        let is_outside =
            is_new && own.end.is_some() && !peer.allows(header.data_end(), self.scale(1 - end));
        let is_stale_fin = header.has(FIN)
            && own.fin.is_none()
            && peer.has_acknowledged(header.end().wrapping_add(1));
        if is_past_fin || is_outside || is_stale_fin {
            events.push(wrong_sequence);
            return self.count_misfit(end, header);
        }
        self.check_repetition(end, header, state, events);
        self.take(end, header);
        true
    }

    fn check_repetition(
        &self,
        end: usize,
        header: &Header<'_>,
        state: TcpState,
        events: &mut Events,
    ) {
        let (own, peer) = (&self.sides[end], &self.sides[1 - end]);
        let is_keep_alive = header.length == 1 && peer.acknowledged == Some(header.data_end());
        if header.length == 0 || is_keep_alive {
            return;
        }
        if own.initial.is_some_and(|it| it.wrapping_sub(header.sequence) < 1 << 16)
            && own.end != Some(header.sequence)
            && own
                .end
                .zip(own.initial)
                .is_some_and(|(end, first)| end.wrapping_sub(first) < 1 << 30)
        {
            events.push(event!("stream.reassembly_segment_before_base_seq"));
        }
        let is_spurious = peer.has_acknowledged(header.data_end());
        events.extend(is_spurious.then_some(event!("stream.pkt_spurious_retransmission")));
        let is_before = peer.has_acknowledged(header.data_end().wrapping_add(1));
        events.extend(match state {
            TcpState::Established if is_before => Some(event!("stream.est_pkt_before_last_ack")),
            TcpState::CloseWait if is_before => {
                Some(event!("stream.closewait_pkt_before_last_ack"))
            }
            _ => None,
        });
        let is_repeated = own.end.is_some_and(|it| !precedes(it, header.data_end()));
        let is_closing =
            state != TcpState::Established && !(state == TcpState::LastAck && header.has(FIN));
        if is_closing && is_repeated && !is_spurious {
            events.push(event!("stream.pkt_retransmission"));
        }
    }

    /// A segment from beyond both sides' numbers that shrinks the window: a way to stall a sensor.
    fn is_bad_window_update(&self, end: usize, header: &Header<'_>) -> bool {
        let (own, peer) = (&self.sides[end], &self.sides[1 - end]);
        let edge =
            header.acknowledgement.wrapping_add((u32::from(header.window) + 1) << self.scale(end));
        !header.has(FIN)
            && own.end.is_some_and(|it| precedes(it, header.sequence))
            && peer.end.is_some_and(|it| precedes(it, header.acknowledgement))
            && own.acknowledged.is_some_and(|it| precedes(edge, it.wrapping_add(own.window)))
    }

    fn late_syn(
        &self,
        end: usize,
        header: &Header<'_>,
        state: TcpState,
        client: usize,
    ) -> Option<PacketEvent> {
        let (own, peer) = (&self.sides[end], &self.sides[1 - end]);
        let differs = |initial: Option<u32>, number| initial.is_some_and(|it| it != number);
        let is_answer = header.has(ACK);
        match state {
            TcpState::Established if header.has(FIN) => Some(event!("stream.fin_syn")),
            // Without the handshake, it may be the handshake's own, and only late.
            TcpState::Established if own.initial.is_none() => None,
            TcpState::Established => match (is_answer, end == client) {
                (true, true) => (!self.is_split).then_some(event!("stream.est_synack_toserver")),
                (true, false)
                    if peer.initial.is_some_and(|it| {
                        header.acknowledgement.wrapping_sub(it).wrapping_sub(1) > self.syn_bytes
                    }) =>
                {
                    Some(event!("stream.est_synack_resend_with_diff_ack"))
                }
                (true, false) if differs(own.initial, header.sequence) => {
                    Some(event!("stream.est_synack_resend_with_diff_seq"))
                }
                // A server sends it again if the ACK is lost, but not once it has had that.
                (true, false) => (own.end != Some(header.end())
                    || own.acknowledged != Some(header.acknowledgement))
                .then_some(event!("stream.est_synack_resend")),
                (false, false) => Some(event!("stream.est_syn_toclient")),
                (false, true) if differs(own.initial, header.sequence) => {
                    Some(event!("stream.est_syn_resend_diff_seq"))
                }
                (false, true) => Some(event!("stream.est_syn_resend")),
            },
            TcpState::Closed => None,
            TcpState::LastAck | TcpState::TimeWait if differs(own.initial, header.sequence) => None,
            _ => Some(event!("stream.shutdown_syn_resend")),
        }
    }
}
