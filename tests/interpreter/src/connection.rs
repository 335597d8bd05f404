//! One connection: which packets fit it, and how they move it on.

use sanitizer_abi::connections::{Ending, MAX_SCALE, Phase};
use sanitizer_abi::timeouts::*;
use sanitizer_policy::State;
use sanitizer_policy::names::flag::{ACK, FIN, RST, SYN};

use super::translation::Translation;

/// How far behind a retransmission may lie, however small the window.
const MIN_LOOKBACK: u32 = 0xffff;
/// Covers a segment of which only the first fragment was seen.
const FLIGHT_SLACK: u32 = 1 << 17;
const MAX_WINDOW: u32 = 1 << 30;

/// What a packet is to its connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Segment(Segment),
    Datagram,
    /// An ICMP query.
    Request,
    Reply,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Segment {
    pub flags: u16,
    pub sequence: u32,
    pub acknowledgment: u32,
    /// In sequence numbers.
    pub length: u32,
    pub window: u16,
    /// What a SYN offers, and how much of that `enforce_wscale` takes off.
    pub scale: Option<u8>,
    pub excess: u8,
}

impl Segment {
    pub fn has(self, flags: u16) -> bool {
        self.flags & flags != 0
    }

    pub fn is_pure_syn(self) -> bool {
        self.has(SYN) && !self.has(ACK)
    }

    fn end(self) -> u32 {
        self.sequence.wrapping_add(self.length)
    }
}

/// Who has sent a packet, and how it is seen.
#[derive(Clone, Copy)]
pub struct Sighting {
    pub side: usize,
    pub sent: bool,
    pub loose: bool,
    /// What begins a connection is not expected to be seen on its way out.
    pub overheard: bool,
}

/// What one side has said.
#[derive(Clone, Copy)]
struct Party {
    /// The number behind the last that it has sent, and the highest that it has acknowledged.
    numbers: Option<(u32, u32)>,
    /// The largest that it has offered.
    window: u32,
    scale: u8,
    excess: u8,
    has_finished: bool,
}

/// A SYN that waits for its answer.
#[derive(Clone, Copy)]
struct Offer {
    syn: Segment,
    side: usize,
}

pub struct Connection {
    pub expires: u32,
    pub phase: Phase,
    pub translation: Option<Translation>,
    /// For each direction, what marks the seats that it has taken.
    pub claims: [Option<u64>; 2],
    /// The window in the last SYN that was an offer.
    offered_window: u16,
    ending: Ending,
    protocol: u8,
    started: u32,
    pub opener: usize,
    offer: Option<Offer>,
    /// The host has sent the last SYN, or the datagram that waits for an answer.
    offer_sent: bool,
    pub picked_up: bool,
    /// A segment came in fragments, so its end is not known.
    fragmented: bool,
    /// Each side's FIN was received, and may yet be sent on.
    fin_received: [bool; 2],
    parties: [Party; 2],
}

fn later(one: u32, other: u32) -> u32 {
    if (one.wrapping_sub(other) as i32) < 0 { other } else { one }
}

impl Connection {
    pub fn begun_by(opener: usize, protocol: u8, started: u32) -> Self {
        let party =
            Party { numbers: None, window: 0, scale: MAX_SCALE, excess: 0, has_finished: false };
        Self {
            expires: 0,
            phase: Phase::None,
            translation: None,
            claims: [None; 2],
            offered_window: 0,
            ending: Ending::None,
            protocol,
            started,
            opener,
            offer: None,
            offer_sent: false,
            picked_up: false,
            fragmented: false,
            fin_received: [false; 2],
            parties: [party; 2],
        }
    }

    /// How much lower a scale than it uses the other side was told.
    pub fn excess(&self, side: usize) -> u8 {
        self.parties[side].excess
    }

    /// Whether this side has begun it, and no answer has been seen.
    pub fn is_unanswered(&self, side: usize) -> bool {
        self.phase == Phase::Opening && side == self.opener
    }

    /// Likewise, and its SYN has only been received.
    pub fn has_unsent_offer(&self, side: usize) -> bool {
        self.is_unanswered(side) && !self.offer_sent
    }

    /// Whether a SYN has been answered, and the handshake's last step is to come.
    pub fn awaits_last_ack(&self) -> bool {
        self.phase == Phase::Answered && !self.picked_up
    }

    /// The window field that stands for the one in a side's SYN, by the scale that its peer knows.
    pub fn offered_window_field(&self, side: usize) -> u16 {
        self.offered_window >> (self.parties[side].scale - self.parties[side].excess)
    }

    /// Whether a blind sender could not have made a segment that fits.
    pub fn proves_source(&self, segment: Segment, seen: Sighting) -> bool {
        matches!(self.phase, Phase::Open | Phase::Closing)
            && !self.picked_up
            && !seen.loose
            && !segment.has(RST)
    }

    /// What was only received may have been forged in the host's name, to have an "answer" let in.
    fn may_answer(&self, seen: Sighting) -> bool {
        self.offer_sent || seen.sent || (seen.overheard && self.phase == Phase::Opening)
    }

    pub fn judge(&self, role: Role, seen: Sighting) -> State {
        let (is_opener, is_opening) = (seen.side == self.opener, self.phase == Phase::Opening);
        let is_unasked = is_opening && !self.may_answer(seen);
        match role {
            Role::Segment(syn) if syn.is_pure_syn() && is_opening && !is_opener && !is_unasked => {
                State::Established
            }
            Role::Segment(syn) if syn.is_pure_syn() => State::New,
            Role::Segment(segment) if self.admits(segment, seen) => State::Established,
            Role::Segment(_) => State::Invalid,
            Role::Reply if is_opener || is_unasked => State::Invalid,
            Role::Request if !is_opener => State::New,
            _ if (is_opener && is_opening) || is_unasked => State::New,
            _ => State::Established,
        }
    }

    /// Whether an ICMP error may be about a segment of `side` with this sequence number.
    pub fn may_have_sent(&self, side: usize, sequence: u32) -> bool {
        self.offer_acknowledged(side, sequence.wrapping_add(1)).is_some()
            || (self.phase != Phase::Opening && self.is_in_flight(side, sequence))
    }

    fn admits(&self, segment: Segment, seen: Sighting) -> bool {
        if seen.loose || self.offer_answered(segment, seen).is_some() {
            true
        } else if self.phase != Phase::Opening {
            self.is_in_window(segment, 1 - seen.side) && !self.misses_answer(segment, seen)
        } else if seen.side == self.opener {
            segment.has(RST) && self.offer_acknowledged(seen.side, segment.sequence).is_some()
        } else {
            // A peer that remembers an earlier connection answers a SYN with a bare ACK.
            segment.length == 0 && !segment.has(RST) && self.may_answer(seen)
        }
    }

    /// A handshake's last step has no slack, or a blind sender would soon guess it.
    fn misses_answer(&self, segment: Segment, seen: Sighting) -> bool {
        let is_last_step = self.awaits_last_ack() && seen.side == self.opener && !segment.has(RST);
        let numbers = self.parties[seen.side].numbers.filter(|_| is_last_step);
        numbers.is_some_and(|(_, answer)| {
            later(segment.acknowledgment, answer) != segment.acknowledgment
        })
    }

    fn is_in_window(&self, segment: Segment, receiver: usize) -> bool {
        let Party { numbers: Some((_, expected)), window, .. } = self.parties[receiver] else {
            // With nothing to hold it to, it is believed unless it would end the connection.
            return !segment.has(RST);
        };
        let ahead = i64::from(segment.sequence.wrapping_sub(expected) as i32);
        let has_number = segment.has(ACK) && !(segment.has(RST) && segment.acknowledgment == 0);
        ahead <= window.into()
            && ahead + i64::from(segment.length) >= -i64::from(window.max(MIN_LOOKBACK))
            && (!has_number || self.is_in_flight(receiver, segment.acknowledgment))
    }

    pub fn is_in_flight(&self, side: usize, number: u32) -> bool {
        let receiver = self.parties[1 - side];
        let window = receiver.numbers.map_or(MAX_WINDOW, |_| receiver.window);
        let numbers = self.parties[side].numbers;
        numbers.is_none_or(|(end, _)| end.wrapping_sub(number) <= window + FLIGHT_SLACK)
    }

    fn offer_acknowledged(&self, side: usize, number: u32) -> Option<Offer> {
        self.offer.filter(|offer| {
            offer.side == side
                && (1..=offer.syn.length).contains(&number.wrapping_sub(offer.syn.sequence))
        })
    }

    /// The offer that a segment accepts or refuses.
    fn offer_answered(&self, segment: Segment, seen: Sighting) -> Option<Offer> {
        self.offer_acknowledged(1 - seen.side, segment.acknowledgment)
            .filter(|_| segment.has(SYN | RST) && segment.has(ACK) && self.may_answer(seen))
    }

    /// Moves on past a packet that has been judged to have this state.
    pub fn advance(&mut self, role: Role, seen: Sighting, state: State, tick: u32) {
        let (is_opener, earlier) = (seen.side == self.opener, self.phase);
        match (role, self.phase) {
            // Kept as closed, a refused connection could be reopened by whoever forged its SYN.
            (Role::Segment(segment), phase) if segment.has(RST) && phase <= Phase::Answered => {
                self.expires = 0;
                return;
            }
            (Role::Segment(segment), _) => {
                self.fragmented |= segment.length == 0xffff;
                self.advance_by_segment(segment, seen, state);
            }
            (_, Phase::None) if state == State::Established => self.pick_up(seen),
            (_, Phase::None) => self.phase = Phase::Opening,
            (_, Phase::Opening) if state == State::Established => self.phase = Phase::Answered,
            (_, Phase::Answered) if is_opener => self.phase = Phase::Open,
            _ => {}
        }
        if !matches!(role, Role::Segment(_)) && self.phase == Phase::Opening && is_opener {
            self.offer_sent |= seen.sent;
        }
        let timeout = match role {
            // Anyone can repeat a SYN, so one that changes nothing keeps nothing alive.
            Role::Segment(segment) if segment.has(SYN) && self.phase == earlier => return,
            Role::Segment(segment) => self.timeout_after(segment, seen),
            Role::Datagram => self.datagram_timeout(earlier >= Phase::Answered, tick),
            Role::Request | Role::Reply => QUERY_TICKS,
        };
        self.expires = tick + timeout;
    }

    fn timeout_after(&self, segment: Segment, seen: Sighting) -> u32 {
        match (self.ending, self.phase) {
            _ if segment.has(RST) => RESET_TICKS,
            (Ending::FinWait, _) => FIN_WAIT_TICKS,
            (Ending::CloseWait, _) => CLOSE_WAIT_TICKS,
            (Ending::LastAck, _) => LAST_ACK_TICKS,
            (Ending::TimeWait, _) => TIME_WAIT_TICKS,
            (Ending::Reset, _) => RESET_TICKS,
            (_, Phase::Opening) => SYN_SENT_TICKS,
            (_, Phase::Answered) if self.picked_up => UNACKNOWLEDGED_TICKS,
            (_, Phase::Answered) => SYN_RECEIVED_TICKS,
            _ if self.is_waiting(segment, seen) => UNACKNOWLEDGED_TICKS,
            _ => ESTABLISHED_TICKS,
        }
    }

    /// Whether one side waits for the other: for an acknowledgment, a window, or a probe's answer.
    fn is_waiting(&self, segment: Segment, Sighting { side, loose, .. }: Sighting) -> bool {
        let lags = |one: u32, other: u32| (one.wrapping_sub(other) as i32) < 0;
        let numbers = self.parties[side].numbers.zip(self.parties[1 - side].numbers);
        // Of a connection that is seen one way, there is no telling.
        let Some(((own_end, own_acknowledged), (end, acknowledged))) = numbers else {
            return loose;
        };
        !self.fragmented
            && (lags(acknowledged, own_end)
                || lags(own_acknowledged, end)
                || lags(segment.sequence, acknowledged)
                || segment.window == 0)
    }

    fn datagram_timeout(&self, was_answered: bool, tick: u32) -> u32 {
        const UDP: u8 = 17;
        const GRE: u8 = 47;
        const SCTP: u8 = 132;
        let is_old = self.picked_up || tick - self.started >= UDP_STREAM_AGE;
        match self.protocol {
            UDP if was_answered && is_old => UDP_STREAM_TICKS,
            GRE if was_answered => GRE_STREAM_TICKS,
            SCTP if self.phase >= Phase::Answered => SCTP_TICKS,
            UDP | GRE | SCTP => QUERY_TICKS,
            _ => OTHER_PROTOCOL_TICKS,
        }
    }

    /// A receiver answers any other RST with an ACK (RFC 5961), and that revives the connection.
    fn is_exact(&self, reset: Segment, side: usize) -> bool {
        self.parties[1 - side].numbers.is_none_or(|(_, expected)| reset.sequence == expected)
            || self.parties[side].numbers.is_some_and(|(end, _)| reset.sequence == end)
    }

    /// Like netfilter, this does not ask which side has sent the FIN or the ACK.
    fn note_ending(&mut self, segment: Segment, Sighting { side, sent, .. }: Sighting) {
        // A router sends the FIN that it has received.
        if segment.has(FIN) && std::mem::replace(&mut self.fin_received[side], !sent) && sent {
            return;
        }
        self.ending = match (self.ending, segment.has(FIN)) {
            (Ending::None, true) => Ending::FinWait,
            (Ending::FinWait | Ending::CloseWait, true) => Ending::LastAck,
            (Ending::FinWait, false) => Ending::CloseWait,
            (Ending::LastAck, false) => Ending::TimeWait,
            (same, _) => same,
        };
    }

    /// It is open once the other side has spoken too.
    fn pick_up(&mut self, seen: Sighting) {
        (self.phase, self.opener, self.picked_up) = (Phase::Answered, 1 - seen.side, true);
    }

    fn advance_by_segment(&mut self, segment: Segment, seen: Sighting, state: State) {
        let is_stuck = self.phase == Phase::Opening && !seen.loose;
        if segment.is_pure_syn() {
            self.note_offer(segment, seen);
        } else if segment.has(RST) {
            self.phase = Phase::Closed;
            if self.is_exact(segment, seen.side) {
                self.ending = Ending::Reset;
            }
        } else if let Some(offer) = self.offer_answered(segment, seen) {
            self.accept(offer, segment);
        } else if self.ending == Ending::Reset {
            // What crosses a RST leaves it closed.
            self.follow_stream(segment, seen, state);
        } else if self.phase == Phase::None || (is_stuck && seen.sent) {
            self.note_ending(segment, seen);
            self.pick_up(seen);
            self.follow_stream(segment, seen, state);
        } else if !is_stuck {
            self.note_ending(segment, seen);
            self.follow_stream(segment, seen, state);
            let confirms = !segment.has(SYN) && (seen.loose || seen.side == self.opener);
            if self.phase > Phase::Answered || confirms {
                let finished = self.parties.iter().filter(|party| party.has_finished).count();
                self.phase = [Phase::Open, Phase::Closing, Phase::Closed][finished];
            }
        }
    }

    fn note_offer(&mut self, syn: Segment, Sighting { side, sent, .. }: Sighting) {
        if self.phase == Phase::None {
            self.phase = Phase::Opening;
        }
        if self.phase != Phase::Opening || side == self.opener {
            // A router sends the SYN that it has received, and by then operators have changed it.
            let received = self
                .offer
                .filter(|offer| sent && offer.side == side && offer.syn.sequence == syn.sequence);
            let syn = received.map_or(syn, |offer| offer.syn);
            (self.offer, self.offered_window) = (Some(Offer { syn, side }), syn.window);
            self.offer_sent = sent;
        }
    }

    fn accept(&mut self, offer: Offer, answer: Segment) {
        let scales = offer.syn.scale.is_some() && answer.scale.is_some();
        let party = |syn: Segment, acknowledged| Party {
            numbers: Some((syn.end(), acknowledged)),
            window: syn.window.into(),
            scale: syn.scale.filter(|_| scales).unwrap_or(0),
            excess: if scales { syn.excess } else { 0 },
            has_finished: false,
        };
        self.parties[offer.side] = party(offer.syn, answer.sequence.wrapping_add(1));
        self.parties[1 - offer.side] = party(answer, answer.acknowledgment);
        (self.phase, self.opener, self.offer) = (Phase::Answered, offer.side, None);
        (self.picked_up, self.ending) = (false, Ending::None);
    }

    fn follow_stream(&mut self, segment: Segment, seen: Sighting, state: State) {
        // The host has sent it, so it is the tracker that has lost its place.
        if state == State::Invalid {
            self.parties.iter_mut().for_each(|party| party.numbers = None);
            self.picked_up = true;
        }
        let was_checked = self.parties[1 - seen.side].numbers.is_some();
        let sender = &mut self.parties[seen.side];
        if seen.sent || was_checked {
            let told = (segment.end(), segment.acknowledgment);
            let (end, acknowledged) = sender.numbers.unwrap_or(told);
            sender.numbers = Some((later(end, told.0), later(acknowledged, told.1)));
            let scale = if segment.has(SYN) { 0 } else { sender.scale };
            sender.window = sender.window.max(u32::from(segment.window) << scale);
        }
        sender.has_finished |= segment.has(FIN);
    }
}
