//! The SYNs and SYN-ACKs of a connection that is opening. Any of them may be the one that its
//! receiver takes, and only the segments that follow tell which.

use crate::Way;
use crate::decode::Segment;

/// With more, the latest are replaced. A connection that then fits none is picked up.
const MOST_OFFERS: usize = 16;

/// How much a side can have sent, unseen, before the first packet that follows the handshake.
pub const FIRST_FLIGHT: u32 = 1 << 16;

/// A SYN, or with an acknowledgement a SYN-ACK.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Offer {
    pub end: usize,
    /// The sequence number of the first byte.
    pub base: u32,
    pub acknowledgement: Option<u32>,
    length: u32,
    pub way: Way,
}

impl Offer {
    pub fn new(end: usize, segment: &Segment<'_>, way: Way) -> Self {
        let (base, length) = (segment.sequence.wrapping_add(1), segment.data.len() as u32);
        Self { end, base, acknowledgement: segment.acknowledgement, length, way }
    }

    /// How far a segment from `end` lies behind this, unless it cannot follow from it.
    fn distance(&self, end: usize, sequence: u32, acknowledgement: u32) -> Option<u32> {
        let [own, peer] =
            if end == self.end { [sequence, acknowledgement] } else { [acknowledgement, sequence] };
        let behind = |number: u32, start: u32| {
            Some(number.wrapping_sub(start)).filter(|&bytes| bytes <= FIRST_FLIGHT)
        };
        // A SYN says nothing of its peer, so any SYN-ACK that fits is closer.
        let peer = self.acknowledgement.map_or(Some(2 * FIRST_FLIGHT), |it| behind(peer, it))?;
        Some(behind(own, self.base)? + peer)
    }
}

/// In the order in which they came.
#[derive(Default)]
pub struct Handshake(Vec<Offer>);

impl Handshake {
    pub fn add(&mut self, offer: Offer) {
        if !self.0.contains(&offer) {
            self.0.truncate(MOST_OFFERS - 1);
            self.0.push(offer);
        }
    }

    fn syns(&self) -> impl Iterator<Item = &Offer> {
        self.0.iter().filter(|offer| offer.acknowledgement.is_none())
    }

    /// The SYN that a SYN-ACK acknowledges.
    pub fn syn_for(&self, answer: &Offer) -> Option<&Offer> {
        let acknowledged = answer.acknowledgement?;
        self.syns()
            .filter(|syn| {
                syn.end != answer.end && acknowledged.wrapping_sub(syn.base) <= syn.length
            })
            .min_by_key(|syn| acknowledged.wrapping_sub(syn.base))
    }

    /// Whether a SYN-ACK answers a SYN, and cannot have come from that SYN's sender.
    pub fn is_sound(&self, answer: &Offer) -> bool {
        self.syn_for(answer).is_some_and(|syn| syn.way.may_answer(answer.way))
    }

    pub fn has_sound_answer(&self) -> bool {
        self.0.iter().any(|offer| self.is_sound(offer))
    }

    /// The client, if this SYN-ACK is taken. In a simultaneous open or a split handshake the client
    /// sends one too, with the number of its own SYN.
    pub fn client(&self, answer: &Offer) -> usize {
        let is_repeated = |syn: &&Offer| (syn.end, syn.base) == (answer.end, answer.base);
        let is_answered = |syn: &&Offer| self.syn_for(answer) == Some(syn);
        let first = self.syns().find(|syn| is_repeated(syn) || is_answered(syn));
        first.map_or(1 - answer.end, |syn| syn.end)
    }

    /// The offer from which a segment from `end` follows most closely, and how closely.
    pub fn taken(&self, end: usize, segment: &Segment<'_>) -> Option<(u32, Offer)> {
        let (sequence, acknowledgement) = (segment.sequence, segment.acknowledgement?);
        let fitting = self
            .0
            .iter()
            .filter_map(|offer| Some((offer.distance(end, sequence, acknowledgement)?, *offer)));
        // Of two that fit alike, the peer's is the one that the segment completes.
        fitting.min_by_key(|(distance, offer)| (*distance, offer.end == end))
    }
}
