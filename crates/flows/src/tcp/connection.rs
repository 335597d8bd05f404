//! Follows a TCP connection's handshake and end, and decides which packets belong to it.
//!
//! A packet that an attacker can forge must not make the tracker lose the connection. So a RST or a
//! new SYN alone ends nothing, and data after a FIN is still taken.

use super::handshake::{FIRST_FLIGHT, Handshake, Offer};
use super::proof::Proof;
use super::stream::Stream;
use crate::decode::Segment;
use crate::{Settings, Way};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    SynSent,
    /// This end has sent a SYN-ACK.
    Answered(usize),
    Established,
}

pub struct Connection {
    phase: Phase,
    /// By end: what it sends.
    pub streams: [Stream; 2],
    /// By end: where its stream will begin, as its peer has acknowledged before any data was seen.
    expected: [Option<u32>; 2],
    pub(crate) client: usize,
    /// The end whose message is under way.
    pub speaker: Option<usize>,
    /// Empty once the connection is established.
    pub(super) handshake: Handshake,
    proof: Proof,
    saw_syn: bool,
    /// Each end has shown that it hears the other.
    pub(crate) is_verified: bool,
    /// Who is client and who is server is a guess.
    pub(crate) is_picked_up: bool,
    /// The latest packet that counts was a RST.
    pub is_reset: bool,
    /// The server did not accept the data in the SYN, which the client may replace.
    pub(crate) refused_syn_data: bool,
    /// The handshake has gone another way than it seemed, so what has been delivered is void.
    pub(crate) has_restarted: bool,
}

/// What a segment is to its connection.
pub struct Followed {
    /// The offset of its data, if the stream should have it.
    pub start: Option<u64>,
    /// Its numbers are those that only the ends know.
    pub has_right_numbers: bool,
}

impl Connection {
    /// The connection that a packet from `end` begins.
    pub(crate) fn open(
        end: usize,
        segment: &Segment<'_>,
        way: Way,
        settings: &Settings,
    ) -> Option<Self> {
        let phase = match (segment.syn, segment.acknowledgement) {
            _ if segment.rst || (segment.fin && (segment.syn || segment.data.is_empty())) => {
                return None;
            }
            (true, None) => Phase::SynSent,
            (true, Some(_)) if settings.midstream || settings.async_oneside => Phase::SynSent,
            (false, Some(_)) if settings.midstream => Phase::Established,
            _ => return None,
        };
        let mut connection = Self {
            phase,
            streams: Default::default(),
            expected: [None; 2],
            client: end,
            speaker: None,
            handshake: Handshake::default(),
            proof: Proof::default(),
            saw_syn: false,
            is_verified: false,
            is_picked_up: phase == Phase::Established,
            is_reset: false,
            refused_syn_data: false,
            has_restarted: false,
        };
        if segment.syn {
            connection.adopt(&Offer::new(end, segment, way));
            connection.has_restarted = false;
        }
        Some(connection)
    }

    pub fn is_established(&self) -> bool {
        self.phase == Phase::Established
    }

    pub fn is_closed(&self) -> bool {
        self.is_reset || self.streams.iter().all(|stream| stream.has_sent_fin())
    }

    pub fn saw_syn(&self) -> bool {
        self.saw_syn
    }

    /// Whether the bytes in the streams have come from the addresses of the ends.
    pub(crate) fn proves_sources(&self) -> bool {
        self.is_verified && self.proof.holds(&self.streams)
    }

    /// Whether some SYN has been answered by a packet that its sender cannot have forged.
    pub(crate) fn is_answered(&self) -> bool {
        self.handshake.has_sound_answer()
    }

    /// Whether a SYN begins another connection, because this one is over for certain.
    pub(crate) fn is_superseded(&self, end: usize, segment: &Segment<'_>) -> bool {
        let (own, peer) = (&self.streams[end], &self.streams[1 - end]);
        let is_one_sided = peer.base().is_none() && self.is_established();
        let is_over = (own.has_sent_fin() && peer.has_sent_fin())
            || (is_one_sided && (own.has_sent_fin() || self.is_reset))
            || (self.is_reset && !self.is_established());
        is_over && own.base() != Some(segment.sequence.wrapping_add(1))
    }

    /// Whether a segment is a SYN-ACK for one of the SYNs that wait for theirs.
    pub(super) fn awaits(&self, end: usize, segment: &Segment<'_>) -> bool {
        self.handshake.syn_for(&Offer::new(end, segment, Way::Unknown)).is_some()
    }

    /// Whether a segment is the SYN-ACK that the client's next packets have overtaken.
    pub(super) fn is_late_answer(&self, end: usize, segment: &Segment<'_>) -> bool {
        let base = segment.sequence.wrapping_add(1);
        segment.acknowledgement.is_some_and(|it| self.streams[1 - end].base() == Some(it))
            && self.expected[end].is_none_or(|it| it.wrapping_sub(base) <= FIRST_FLIGHT)
    }

    /// Takes note of a packet's flags and numbers.
    pub(crate) fn follow(
        &mut self,
        end: usize,
        segment: &Segment<'_>,
        way: Way,
        settings: &Settings,
    ) -> Followed {
        let start = if segment.rst {
            let own = &self.streams[end];
            self.is_reset |= own.base().is_none() || own.is_next(segment.sequence);
            None
        } else if segment.syn {
            self.follow_syn(end, segment, way).filter(|_| !segment.fin)
        } else {
            self.follow_data(end, segment, way, settings)
        };
        let has_right_numbers = self.proof.judge(&self.streams, end, segment, start.is_some());
        Followed { start, has_right_numbers }
    }

    fn follow_syn(&mut self, end: usize, segment: &Segment<'_>, way: Way) -> Option<u64> {
        let offer = Offer::new(end, segment, way);
        let is_first = self.streams[end].base().is_none();
        if !self.is_established() {
            self.handshake.add(offer);
            self.saw_syn |= offer.acknowledgement.is_none();
            let is_answer = self.phase == Phase::SynSent && self.awaits(end, segment);
            if is_answer || (is_first && offer.acknowledgement.is_none()) {
                self.adopt(&offer);
            }
        } else if is_first && self.is_late_answer(end, segment) {
            self.begin_at(end, offer.base);
        }
        (self.streams[end].base() == Some(offer.base)).then_some(0)
    }

    /// Has the streams begin where an offer says.
    fn adopt(&mut self, offer: &Offer) {
        self.begin_at(offer.end, offer.base);
        let Some(acknowledgement) = offer.acknowledgement else { return };
        let base = self.handshake.syn_for(offer).map_or(acknowledgement, |syn| syn.base);
        self.begin_at(1 - offer.end, base);
        if self.phase == Phase::SynSent {
            let peer = &self.streams[1 - offer.end];
            self.refused_syn_data = peer.offset(acknowledgement) < Some(peer.next());
        }
        self.phase = Phase::Answered(offer.end);
        let client = self.handshake.client(offer);
        self.has_restarted |= std::mem::replace(&mut self.client, client) != client;
    }

    fn begin_at(&mut self, end: usize, base: u32) {
        let stream = &mut self.streams[end];
        if stream.base() != Some(base) {
            self.has_restarted |= stream.next() > 0;
            *stream = Stream::starting_at(base);
        }
    }

    fn follow_data(
        &mut self,
        end: usize,
        segment: &Segment<'_>,
        way: Way,
        settings: &Settings,
    ) -> Option<u64> {
        let acknowledgement = segment.acknowledgement?;
        if !self.is_established() {
            self.follow_handshake(end, segment, way, settings)?;
        }
        let peer = &mut self.streams[1 - end];
        peer.acknowledge(acknowledgement);
        if peer.base().is_none() {
            self.expected[1 - end] = Some(acknowledgement);
        }
        if self.streams[end].base().is_none() {
            // A keep-alive names the byte before the next, so only data shows where a stream is.
            if segment.data.is_empty() && !segment.fin {
                return None;
            }
            let is_near = |it: &u32| segment.sequence.wrapping_sub(*it) <= FIRST_FLIGHT;
            self.begin_at(end, self.expected[end].filter(is_near).unwrap_or(segment.sequence));
        }
        let own = &self.streams[end];
        let start = own.offset(segment.sequence)?;
        self.is_reset &= segment.data.is_empty() || start != own.next();
        Some(start)
    }

    /// `None` if the packet does not fit the handshake.
    fn follow_handshake(
        &mut self,
        end: usize,
        segment: &Segment<'_>,
        way: Way,
        settings: &Settings,
    ) -> Option<()> {
        let taken = self.handshake.taken(end, segment).map(|(_, offer)| offer);
        let answer = taken.filter(|offer| offer.acknowledgement.is_some());
        if let Some(offer) = answer.or(taken.filter(|_| self.phase == Phase::SynSent)) {
            self.adopt(&offer);
        }
        let (own, peer) = (&self.streams[end], &self.streams[1 - end]);
        if own.base().is_some() {
            own.offset(segment.sequence)?;
        }
        let acknowledged = (peer.offset(segment.acknowledgement?))
            .filter(|&it| it <= peer.next() + u64::from(FIRST_FLIGHT));
        match (self.phase, acknowledged) {
            (Phase::Answered(server), Some(acknowledged)) if server != end => {
                let is_sound = |it: Offer| self.handshake.is_sound(&it) && it.way.may_answer(way);
                self.is_verified = acknowledged <= peer.next() && answer.is_some_and(is_sound);
            }
            (Phase::Answered(server), None) if server != end => {
                if segment.data.is_empty() || !settings.midstream || peer.next() > 0 {
                    return None;
                }
                // The client has taken a SYN-ACK that was not seen.
                self.streams[server] = Stream::default();
            }
            // With Fast Open a server answers before the handshake is over.
            (Phase::Answered(_), _)
                if self.saw_syn && (peer.next() > 0 || !settings.async_oneside) =>
            {
                return Some(());
            }
            (Phase::Answered(_), _) => {}
            _ if !settings.async_oneside && !settings.midstream => return None,
            // A bare ACK may come before the server's own SYN, or be for an older connection.
            _ if own.base().is_none() => _ = acknowledged.filter(|_| !segment.data.is_empty())?,
            _ => {}
        }
        (self.phase, self.handshake) = (Phase::Established, Handshake::default());
        Some(())
    }
}
