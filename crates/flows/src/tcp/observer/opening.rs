//! The handshake, and its events. Each function returns whether the segment was taken.

use super::side::{Header, precedes};
use super::{ACK, FIN, Observer, Phase, RST, SYN};
use crate::events::{Events, event};

/// More different SYNs than this, after the first, are a flood; and likewise SYN-ACKs.
const MOST_OTHER_SYNS: u8 = 10;
const MOST_OTHER_ANSWERS: u8 = 5;
const FAST_OPEN: u8 = 34;

impl Observer {
    pub(super) fn begin(
        &mut self,
        end: usize,
        header: &Header<'_>,
        can_open: bool,
        events: &mut Events,
    ) -> bool {
        if !can_open || header.has(RST) {
            if header.has(RST) {
                events.push(event!("stream.rst_but_no_session"));
            } else if header.has(FIN) {
                events.push(event!("stream.fin_but_no_session"));
            }
            return false;
        }
        match header.flags & (SYN | ACK) {
            SYN => {
                (self.phase, self.opener) = (Phase::SynSent, end);
                self.take_offer(header);
            }
            ACK => {
                self.phase = Phase::Synchronized;
                self.take(end, header);
            }
            0 => return false,
            _ => {
                (self.phase, self.opener) = (Phase::SynReceived, 1 - end);
                self.sides[end].take_syn(header);
            }
        }
        true
    }

    fn take_offer(&mut self, syn: &Header<'_>) {
        self.sides[self.opener].take_syn(syn);
        self.syn_bytes = syn.length;
        self.may_open_fast = syn.length > 0 || syn.option(FAST_OPEN).is_some();
    }

    pub(super) fn open(
        &mut self,
        end: usize,
        header: &Header<'_>,
        is_inline: bool,
        events: &mut Events,
    ) -> bool {
        match header.flags & (SYN | ACK) {
            _ if header.has(SYN) && header.has(FIN) => false,
            SYN => self.take_syn(end, header, events),
            ACK => self.complete(end, header, is_inline, events),
            0 => false,
            _ => self.take_answer(end, header, events),
        }
    }

    /// Counts an offer that differs from the last, and returns whether there have been too many.
    fn is_flooded(&mut self, most: u8) -> bool {
        self.other_offers = self.other_offers.saturating_add(1);
        self.other_offers > most
    }

    fn take_syn(&mut self, end: usize, header: &Header<'_>, events: &mut Events) -> bool {
        let is_other = self.sides[end].initial.is_some_and(|it| it != header.sequence);
        match (self.phase, end == self.opener) {
            (Phase::SynSent, true) => {
                if is_other && self.is_flooded(MOST_OTHER_SYNS) {
                    events.push(event!("stream.3whs_syn_flood"));
                }
                self.take_offer(header);
            }
            (Phase::SynSent, false) => {
                self.is_split = true;
                self.sides[end].take_syn(header);
            }
            (_, true) if is_other => {
                events.push(event!("stream.3whs_syn_resend_diff_seq_on_syn_recv"));
            }
            (_, false) if !self.is_split => {
                events.push(event!("stream.3whs_syn_toclient_on_syn_recv"))
            }
            _ => {}
        }
        false
    }

    fn take_answer(&mut self, end: usize, header: &Header<'_>, events: &mut Events) -> bool {
        let (own, peer) = (&self.sides[end], &self.sides[1 - end]);
        let accepted =
            peer.initial.map(|it| header.acknowledgement.wrapping_sub(it).wrapping_sub(1));
        let answers =
            accepted.is_none_or(|it| it <= if end == self.opener { 0 } else { self.syn_bytes });
        let is_repeated = own.initial == Some(header.sequence);
        let is_first = self.phase == Phase::SynSent;
        let fault = match (end == self.opener, is_first) {
            (true, _) if self.is_split && !answers => event!("stream.4whs_synack_with_wrong_ack"),
            (true, _) if self.is_split && !is_repeated => {
                event!("stream.4whs_synack_with_wrong_syn")
            }
            (true, true) if !self.is_split => event!("stream.3whs_synack_in_wrong_direction"),
            (true, false) if !self.is_split => event!("stream.3whs_synack_toserver_on_syn_recv"),
            // Of several SYNs only the last is kept, and the answer may be to any.
            (false, true) if !answers && self.other_offers == 0 => {
                event!("stream.3whs_synack_with_wrong_ack")
            }
            (false, false) if own.acknowledged.is_some_and(|it| it != header.acknowledgement) => {
                event!("stream.3whs_synack_resend_with_diff_ack")
            }
            _ => {
                if is_first {
                    (self.phase, self.other_offers) = (Phase::SynReceived, 0);
                    if end != self.opener && accepted == Some(0) && self.syn_bytes > 0 {
                        events.push(event!("stream.3whs_synack_tfo_data_ignored"));
                    }
                    let peer = &mut self.sides[1 - end];
                    peer.end = Some(header.acknowledgement);
                    if !answers {
                        peer.initial = Some(header.acknowledgement.wrapping_sub(1));
                        peer.offered_scale = None;
                    }
                } else if !is_repeated && self.is_flooded(MOST_OTHER_ANSWERS) {
                    events.push(event!("stream.3whs_synack_flood"));
                }
                self.sides[end].take_syn(header);
                return true;
            }
        };
        events.push(fault);
        false
    }

    /// Takes a segment that has an ACK and no SYN.
    fn complete(
        &mut self,
        end: usize,
        header: &Header<'_>,
        is_inline: bool,
        events: &mut Events,
    ) -> bool {
        let (own, peer) = (&self.sides[end], &self.sides[1 - end]);
        if self.phase == Phase::SynSent {
            // The SYN-ACK was not seen. Once the server sends data, there has been one.
            if end == self.opener || header.length == 0 {
                return false;
            }
            self.phase = Phase::Synchronized;
            self.take(end, header);
            return true;
        }
        let is_near = |number: u32, first: Option<u32>, last: Option<u32>| {
            first.is_none_or(|it| precedes(it, number))
                && last.is_none_or(|it| !precedes(it, number))
        };
        // The segments before it may have been lost, on either side.
        let right_sequence = is_near(header.sequence, own.initial, None)
            && peer.allows(header.sequence, self.scale(1 - end));
        let sent = peer.end.map(|it| it.wrapping_add(own.window));
        let right_acknowledgement = is_near(header.acknowledgement, peer.initial, sent);
        let is_early = end != self.opener && !self.is_split && peer.initial.is_some();
        let fault = match (right_sequence, right_acknowledgement) {
            (true, true) if is_early && is_inline && header.length > 0 && !self.may_open_fast => {
                event!("stream.3whs_ack_data_inject")
            }
            (true, true) => {
                self.phase = Phase::Synchronized;
                self.take(end, header);
                return true;
            }
            // The client may have taken one of the earlier SYN-ACKs.
            (true, false) if end == self.opener && self.other_offers > 0 => {
                let server = &mut self.sides[1 - end];
                server.initial = Some(header.acknowledgement.wrapping_sub(1));
                server.end = Some(header.acknowledgement);
                self.phase = Phase::Synchronized;
                self.take(end, header);
                return true;
            }
            (false, _) if self.is_split => event!("stream.4whs_wrong_seq"),
            (true, false) if self.is_split => event!("stream.4whs_invalid_ack"),
            (true, false) if end != self.opener => event!("stream.3whs_ack_in_wrong_dir"),
            (true, false) => event!("stream.3whs_right_seq_wrong_ack_evasion"),
            (false, _) => event!("stream.3whs_wrong_seq_wrong_ack"),
        };
        events.push(fault);
        self.count_misfit(end, header)
    }
}
