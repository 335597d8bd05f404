//! One connection: which packets fit it, and how they move it on.

use sanitizer_abi::connections::{
    CLOSED_TICKS, CLOSING_TICKS, MAX_SCALE, OPEN_DATAGRAM_TICKS, OPEN_TCP_TICKS, OPENING_TICKS,
    Phase,
};

use crate::State;
use crate::names::flag::{ACK, FIN, RST, SYN};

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
    opener: usize,
    offer: Option<Offer>,
    /// The host has sent the last SYN, or the datagram that waits for an answer.
    offer_sent: bool,
    picked_up: bool,
    parties: [Party; 2],
}

fn later(one: u32, other: u32) -> u32 {
    if (one.wrapping_sub(other) as i32) < 0 { other } else { one }
}

impl Connection {
    pub fn begun_by(opener: usize) -> Self {
        let party =
            Party { numbers: None, window: 0, scale: MAX_SCALE, excess: 0, has_finished: false };
        Self {
            expires: 0,
            phase: Phase::None,
            opener,
            offer: None,
            offer_sent: false,
            picked_up: false,
            parties: [party; 2],
        }
    }

    /// How much lower a scale than it uses the other side was told.
    pub fn excess(&self, side: usize) -> u8 {
        self.parties[side].excess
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
        let is_last_step = self.phase == Phase::Answered
            && !self.picked_up
            && seen.side == self.opener
            && !segment.has(RST);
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

    fn is_in_flight(&self, side: usize, number: u32) -> bool {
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
        let is_opener = seen.side == self.opener;
        match (role, self.phase) {
            // Kept as closed, a refused connection could be reopened by whoever forged its SYN.
            (Role::Segment(segment), phase) if segment.has(RST) && phase <= Phase::Answered => {
                self.expires = 0;
                return;
            }
            (Role::Segment(segment), _) => self.advance_by_segment(segment, seen, state),
            (_, Phase::None) if state == State::Established => self.pick_up(seen),
            (_, Phase::None) => self.phase = Phase::Opening,
            (_, Phase::Opening) if state == State::Established => self.phase = Phase::Answered,
            (_, Phase::Answered) if is_opener => self.phase = Phase::Open,
            _ => {}
        }
        if !matches!(role, Role::Segment(_)) && self.phase == Phase::Opening && is_opener {
            self.offer_sent |= seen.sent;
        }
        let lifetime = match (self.phase, role) {
            (Phase::Open, Role::Segment(_)) => OPEN_TCP_TICKS,
            (Phase::Open, _) => OPEN_DATAGRAM_TICKS,
            (Phase::Closing, _) => CLOSING_TICKS,
            (Phase::Closed, _) => CLOSED_TICKS,
            _ => OPENING_TICKS,
        };
        self.expires = tick + lifetime;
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
        } else if let Some(offer) = self.offer_answered(segment, seen) {
            self.accept(offer, segment);
        } else if self.phase == Phase::None || (is_stuck && seen.sent) {
            self.pick_up(seen);
            self.follow_stream(segment, seen, state);
        } else if !is_stuck {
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
            self.offer = Some(Offer { syn: received.map_or(syn, |offer| offer.syn), side });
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
        self.picked_up = false;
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
