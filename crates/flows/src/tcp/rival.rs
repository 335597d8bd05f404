//! Two connections between the same ports.
//!
//! A segment that does not fit its connection may be forged, or show that the ports are in use
//! again, or that the tracker has lost its place. Nothing tells these apart at once. So such
//! segments make a second flow, the *rival*, which is inspected like the first and takes its place
//! once both ends have agreed on it.

use super::{Connection, Stream};
use crate::decode::Segment;
use crate::{Flow, FlowVerdict, Settings, Way};

/// A distance within which a number belongs to a stream. One that cannot be compared has this.
const NEAR: u64 = 1 << 20;
/// The most that a sender has in flight, and so may send again.
const IN_FLIGHT: u64 = 1 << 24;
/// The distance of a number that is outside every window.
const OUTSIDE: u64 = 1 << 32;

/// Which flow a segment belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    Main,
    Rival,
    /// It begins a rival, in place of any other.
    NewRival,
}

/// How far the numbers from `first` to `last` are from where a stream has come, less what they may
/// `lag`, and whether they are behind it.
fn distance(stream: &Stream, first: u32, length: usize, lag: u64) -> (u64, bool) {
    let reached = stream.reached();
    match stream.offset(first) {
        None if stream.base().is_none() => (NEAR, false),
        None => (OUTSIDE, false),
        Some(start) if start + length as u64 >= reached => (start.saturating_sub(reached), false),
        Some(start) => ((reached - start - length as u64).saturating_sub(lag), true),
    }
}

impl Connection {
    /// The distance of a segment's data, whether that is behind the stream, and the distance of
    /// its acknowledgement.
    fn distances(&self, end: usize, segment: &Segment<'_>) -> (u64, bool, u64) {
        if let Some((distance, offer)) = self.handshake.taken(end, segment) {
            return (distance.into(), false, offer.acknowledgement.map_or(NEAR, |_| 0));
        }
        let (own, peer) = (&self.streams[end], &self.streams[1 - end]);
        let (data, is_behind) = distance(own, segment.sequence, segment.data.len(), 0);
        let acknowledged = |number| match distance(peer, number, 0, IN_FLIGHT).0 {
            // It may be for what has come after a long loss.
            NEAR.. if peer.offset(number).is_some_and(|it| peer.end_of_queue() == Some(it)) => 0,
            distance => distance,
        };
        (data, is_behind, segment.acknowledgement.map_or(NEAR, acknowledged))
    }

    fn distance(&self, end: usize, segment: &Segment<'_>) -> u64 {
        let (data, _, acknowledgement) = self.distances(end, segment);
        data + acknowledgement
    }

    /// Data may be far from its place after a loss, but then its acknowledgement is not.
    fn fits(&self, end: usize, segment: &Segment<'_>) -> bool {
        match self.distances(end, segment) {
            (OUTSIDE, ..) => false,
            (data, true, acknowledgement) => data <= IN_FLIGHT && acknowledgement <= NEAR,
            (0, false, _) | (..=NEAR, false, ..=NEAR) => true,
            _ if self.streams[end].may_be_behind => true,
            (_, false, NEAR) => !self.is_picked_up,
            (_, false, acknowledgement) => acknowledgement < NEAR,
        }
    }

    /// Whether a SYN or SYN-ACK can be part of this connection's handshake.
    fn takes_syn(&self, end: usize, segment: &Segment<'_>) -> bool {
        let base = self.streams[end].base();
        match base.map(|base| base == segment.sequence.wrapping_add(1)) {
            Some(true) => !self.is_closed(),
            // The stream holds the data of one SYN only.
            Some(false) => !self.is_established() && segment.data.is_empty(),
            None => !self.is_established() || self.is_late_answer(end, segment),
        }
    }
}

impl Flow {
    pub(crate) fn claim(
        &self,
        rival: Option<&Self>,
        end: usize,
        segment: &Segment<'_>,
        settings: &Settings,
    ) -> Claim {
        let rival = rival.and_then(|rival| rival.connection.as_deref());
        let Some(main) = self.connection.as_deref() else {
            return self.claim_alone(rival, end, segment);
        };
        if segment.syn && !segment.rst && !segment.fin {
            let is_answer_to_rival = rival.is_some_and(|it| it.awaits(end, segment));
            let is_answer_to_main = main.awaits(end, segment);
            let is_repeated = main.is_established() || segment.acknowledgement.is_none();
            return match main.takes_syn(end, segment) {
                true if is_repeated || is_answer_to_main || !is_answer_to_rival => Claim::Main,
                _ if !self.may_be_renewed() => Claim::Main,
                _ if is_answer_to_rival => Claim::Rival,
                _ if rival.is_some_and(|it| it.takes_syn(end, segment)) => Claim::Rival,
                _ => Claim::NewRival,
            };
        }
        if self.verdict == FlowVerdict::Drop || segment.syn {
            return Claim::Main;
        }
        let is_closer = |rival: &Connection| {
            rival.distance(end, segment) < main.distance(end, segment) && rival.fits(end, segment)
        };
        if rival.is_some_and(is_closer) {
            return Claim::Rival;
        }
        let can_be_picked_up = settings.midstream
            && segment.acknowledgement.is_some()
            && !segment.rst
            && !segment.data.is_empty();
        if can_be_picked_up && !main.fits(end, segment) { Claim::NewRival } else { Claim::Main }
    }

    /// A flow without a connection gives way to any SYN, unless it has been dropped.
    fn claim_alone(&self, rival: Option<&Connection>, end: usize, segment: &Segment<'_>) -> Claim {
        match segment.acknowledgement {
            _ if self.verdict != FlowVerdict::Drop
                || !segment.syn
                || segment.rst
                || segment.fin =>
            {
                Claim::Main
            }
            None => Claim::NewRival,
            Some(_) if rival.is_some_and(|it| it.awaits(end, segment)) => Claim::Rival,
            Some(_) => Claim::Main,
        }
    }

    /// A source that has been caught cannot use the ports again until the flow is dormant. But a
    /// forger must not be able to reserve them.
    pub(crate) fn may_be_renewed(&self) -> bool {
        let is_verified = self.connection.as_ref().is_some_and(|it| it.is_verified);
        self.verdict != FlowVerdict::Drop || self.is_dormant || !is_verified
    }

    /// Whether the ends have moved on to `rival`, which has just had this segment.
    pub(crate) fn yields_to(&self, rival: &Self, end: usize, segment: &Segment<'_>) -> bool {
        let Some(connection) = &rival.connection else { return false };
        if self.verdict == FlowVerdict::Drop {
            return connection.handshake.has_sound_answer();
        }
        let is_agreed = match rival.is_two_sided() {
            true => connection.distances(end, segment).2 == 0,
            false => !self.is_two_sided() && !connection.is_picked_up,
        };
        connection.is_established() && !segment.rst && is_agreed
    }

    /// Starts to follow the connection, if the packet can begin one.
    pub(crate) fn open(
        &mut self,
        sender: usize,
        segment: &Segment<'_>,
        way: Way,
        settings: &Settings,
    ) {
        let Some(mut connection) = Connection::open(sender, segment, way, settings) else { return };
        if connection.is_picked_up {
            connection.client = self.parties.likely_client(sender);
        }
        self.parties.client = connection.client;
        self.parties.is_guess = connection.is_picked_up;
        self.connection = Some(connection.into());
    }

    /// Makes this new flow the rival of `main`, with which it shares its ends. `continues` says that
    /// it does not begin with a SYN.
    pub(crate) fn take_after(&mut self, main: &Self, continues: bool) {
        if continues {
            self.verdict = main.verdict;
        }
        if self.parties.is_guess && !main.parties.is_guess {
            self.parties.client = main.parties.client;
        }
    }
}
