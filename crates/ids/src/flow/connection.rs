//! Follows a TCP connection's handshake and end, and decides which packets belong to it.
//!
//! A packet that an attacker can forge must not make the engine lose the connection. So a RST or a
//! new SYN alone ends nothing, and data after a FIN is still taken.

use super::stream::Stream;
use super::watch::Watch;
use crate::Settings;
use crate::decode::Segment;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    SynSent,
    /// This end has sent a SYN-ACK.
    Answered(usize),
    Established,
}

/// What one end sends.
#[derive(Default)]
pub struct Half {
    pub stream: Stream,
    pub watch: Watch,
}

pub struct Connection {
    phase: Phase,
    /// By end, as in [`FlowKey`](super::FlowKey).
    pub halves: [Half; 2],
    /// The end whose message is under way.
    pub speaker: Option<usize>,
    saw_syn: bool,
    /// Each end has shown that it hears the other.
    pub is_verified: bool,
    /// Who is client and who is server is a guess.
    pub is_picked_up: bool,
    /// The latest packet that counts was a RST.
    pub is_reset: bool,
    /// By end: it has sent a SYN with another sequence number, which may begin a new connection.
    has_rival: [bool; 2],
    /// The server did not accept the data in the SYN, which the client may replace.
    pub refused_syn_data: bool,
}

impl Connection {
    /// The connection that a packet from `end` begins, and which end is its client.
    /// With `after_syn`, a SYN has been seen before.
    pub fn open(
        end: usize,
        segment: &Segment<'_>,
        after_syn: bool,
        settings: &Settings,
    ) -> Option<(Self, usize)> {
        let mut halves: [Half; 2] = Default::default();
        halves[end].stream = Stream::starting_at(segment.sequence.wrapping_add(segment.syn.into()));
        let picks_up_answers = after_syn || settings.midstream || settings.async_oneside;
        let (phase, client) = match (segment.syn, segment.acknowledgement) {
            _ if segment.rst || (segment.fin && (segment.syn || segment.data.is_empty())) => {
                return None;
            }
            (true, None) => (Phase::SynSent, end),
            (true, Some(acknowledgement)) if picks_up_answers => {
                halves[1 - end].stream = Stream::starting_at(acknowledgement);
                (Phase::Answered(end), 1 - end)
            }
            (false, Some(_)) if settings.midstream => (Phase::Established, end),
            _ => return None,
        };
        let connection = Self {
            phase,
            halves,
            speaker: None,
            saw_syn: phase == Phase::SynSent || after_syn,
            is_verified: false,
            is_picked_up: phase == Phase::Established,
            is_reset: false,
            has_rival: [false; 2],
            refused_syn_data: false,
        };
        Some((connection, client))
    }

    pub fn is_established(&self) -> bool {
        self.phase == Phase::Established
    }

    pub fn is_closed(&self) -> bool {
        self.is_reset || self.halves.iter().all(|half| half.stream.has_sent_fin())
    }

    /// Whether a packet begins another connection between the same ports.
    pub fn is_superseded(&self, end: usize, segment: &Segment<'_>) -> bool {
        let own = &self.halves[end].stream;
        if !segment.syn || segment.rst || own.base() == Some(segment.sequence.wrapping_add(1)) {
            return false;
        }
        match segment.acknowledgement {
            Some(acknowledgement) => {
                self.has_rival[1 - end] && !self.answers_syn(end, acknowledgement)
            }
            None => {
                let peer = &self.halves[1 - end].stream;
                let is_one_sided = peer.base().is_none() && self.is_established();
                (own.has_sent_fin() && peer.has_sent_fin())
                    || (is_one_sided && (own.has_sent_fin() || self.is_reset))
                    || (self.is_reset && !self.is_established())
            }
        }
    }

    fn answers_syn(&self, end: usize, acknowledgement: u32) -> bool {
        let peer = &self.halves[1 - end].stream;
        !self.is_established() && peer.offset(acknowledgement).is_some_and(|it| it <= peer.next())
    }

    /// Takes note of a packet's flags, and gives the offset of its data if the stream should have it.
    pub fn follow(
        &mut self,
        end: usize,
        segment: &Segment<'_>,
        settings: &Settings,
    ) -> Option<u64> {
        if segment.rst {
            let own = &self.halves[end].stream;
            self.is_reset |= own.base().is_none() || own.is_next(segment.sequence);
            return None;
        }
        if segment.syn {
            return self.follow_syn(end, segment).filter(|_| !segment.fin);
        }
        let acknowledgement = segment.acknowledgement?;
        if !self.is_established() {
            self.follow_handshake(end, segment.sequence, acknowledgement, settings)?;
        }
        let own = &mut self.halves[end].stream;
        if own.base().is_none() {
            *own = Stream::starting_at(segment.sequence);
        }
        let start = own.offset(segment.sequence)?;
        self.is_reset &= segment.data.is_empty() || start != own.next();
        self.halves[1 - end].stream.acknowledge(acknowledgement);
        Some(start)
    }

    fn follow_syn(&mut self, end: usize, segment: &Segment<'_>) -> Option<u64> {
        let base = segment.sequence.wrapping_add(1);
        let known = self.halves[end].stream.base();
        if known == Some(base) && self.phase != Phase::SynSent {
            return Some(0);
        }
        let Some(acknowledgement) = segment.acknowledgement else {
            self.has_rival[end] |= known != Some(base);
            return (known == Some(base)).then_some(0);
        };
        let is_late_answer =
            known.is_none() && self.halves[1 - end].stream.base() == Some(acknowledgement);
        if self.answers_syn(end, acknowledgement) {
            let peer = &self.halves[1 - end].stream;
            self.refused_syn_data = peer.offset(acknowledgement) < Some(peer.next());
            self.phase = Phase::Answered(end);
        } else if !is_late_answer {
            return None;
        }
        if known != Some(base) {
            self.halves[end] = Half { stream: Stream::starting_at(base), ..Half::default() };
        }
        Some(0)
    }

    /// `None` if the packet does not fit the handshake.
    fn follow_handshake(
        &mut self,
        end: usize,
        sequence: u32,
        acknowledgement: u32,
        settings: &Settings,
    ) -> Option<()> {
        /// How much a server can have sent, unseen, before the handshake's last packet.
        const FIRST_FLIGHT: u64 = 1 << 16;
        let (own, peer) = (&self.halves[end].stream, &self.halves[1 - end].stream);
        if own.base().is_some() {
            own.offset(sequence)?;
        }
        let acknowledged =
            peer.offset(acknowledgement).filter(|&it| it <= peer.next() + FIRST_FLIGHT);
        match self.phase {
            Phase::Answered(server) if server != end => {
                self.is_verified = acknowledged? <= peer.next() && self.saw_syn;
            }
            // With Fast Open a server answers before the handshake is over.
            Phase::Answered(_) if self.saw_syn && (peer.next() > 0 || !settings.async_oneside) => {
                return Some(());
            }
            Phase::Answered(_) => {}
            _ if !settings.async_oneside && !settings.midstream => return None,
            _ if own.base().is_none() => _ = acknowledged?,
            _ => {}
        }
        self.phase = Phase::Established;
        Some(())
    }

    pub fn memory(&self) -> usize {
        self.halves.iter().map(|half| half.stream.memory() + half.watch.memory()).sum()
    }

    pub fn free(&mut self) {
        for Half { stream, watch } in &mut self.halves {
            stream.free();
            watch.free();
        }
    }
}
