//! Follows a connection's state and windows as its ends would, for stream events and for the
//! flow's record. It has no say in what is reassembled.
//!
//! The kernel bypasses only segments that follow plainly from each side's last one
//! (`bpf/inspect/ledger.h`). Those raise no event here, and change only what a [`LastSegment`] holds.

mod opening;
mod side;
mod synchronized;

use self::side::{Header, Side};
use crate::decode::Datagram;
use crate::events::{Events, event};
use crate::{LastSegment, Packet};

const FIN: u8 = 0x01;
const SYN: u8 = 0x02;
const RST: u8 = 0x04;
const ACK: u8 = 0x10;

/// A connection's state, by the names that Suricata gives them: those of the server's socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TcpState {
    SynSent,
    SynReceived,
    Established,
    FinWait1,
    FinWait2,
    Closing,
    TimeWait,
    CloseWait,
    LastAck,
    Closed,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    /// No segment so far can begin a connection.
    #[default]
    Absent,
    SynSent,
    SynReceived,
    Synchronized,
}

#[derive(Clone, Default)]
pub struct Observer {
    phase: Phase,
    /// By end.
    sides: [Side; 2],
    /// The end that has sent the first SYN.
    opener: usize,
    /// The ends that have sent a RST which their peer would believe.
    has_reset: [bool; 2],
    /// The segments that such an end has sent since.
    after_reset: u8,
    /// The end that has sent the first FIN.
    closer: Option<usize>,
    /// The SYNs, or once one is answered the SYN-ACKs, that have differed from the one before.
    other_offers: u8,
    /// The other end has answered with a SYN of its own.
    is_split: bool,
    /// The data in the first SYN.
    syn_bytes: u32,
    /// The SYN has asked for Fast Open, under which the server may send early.
    may_open_fast: bool,
}

impl Observer {
    /// Takes a segment from `end`. `can_open` says that the tracker follows the connection, and
    /// `client` whom it takes for the client.
    pub(crate) fn observe(
        &mut self,
        end: usize,
        (packet, datagram): (&Packet<'_>, &Datagram<'_>),
        (can_open, client): (bool, usize),
        events: &mut Events,
    ) {
        let Some(header) = Header::of(datagram) else { return };
        if !header.has(ACK) && header.acknowledgement != 0 {
            events.push(event!("stream.pkt_broken_ack"));
        }
        let is_taken = match self.phase {
            Phase::Absent => self.begin(end, &header, can_open, events),
            _ if header.has(RST) => self.take_reset(end, &header, events),
            Phase::SynSent | Phase::SynReceived => self.open(end, &header, packet.inline, events),
            Phase::Synchronized => self.go_on(end, &header, client, events),
        };
        let own = &mut self.sides[end];
        if self.phase != Phase::Absent {
            own.flags |= header.flags;
        }
        own.timestamp = header.aligned_timestamp;
        // The kernel reads no segment that comes in fragments.
        own.is_in_step = is_taken && !datagram.context.defragmented && own.is_told_by(&header);
    }

    /// Takes the last of the segments of `end` that the kernel has passed unseen.
    pub(crate) fn catch_up(&mut self, end: usize, last: &LastSegment) {
        if self.phase != Phase::Absent {
            let scale = self.scale(end);
            self.sides[end].adopt(last, scale);
        }
    }

    /// The kernel's last segment of this end is not the last that was observed.
    pub(crate) fn lose_step(&mut self, end: usize) {
        self.sides[end].is_in_step = false;
    }

    /// Whether the kernel, from the last segments alone, will punt all that matters here.
    pub fn allows_bypass(&self) -> bool {
        let is_in_step = self.sides.iter().all(|side| side.is_in_step || side.end.is_none());
        match self.phase {
            Phase::Absent => true,
            // Only the end that is not seen can take the handshake further, and its first is punted.
            Phase::SynSent if self.sides[1 - self.opener].flags == 0 => !self.is_reset(),
            Phase::SynSent | Phase::SynReceived => false,
            Phase::Synchronized => is_in_step && !self.is_reset(),
        }
    }

    /// By how many bits an end's windows are shifted. Without the handshake, it is the most possible.
    pub fn scale(&self, end: usize) -> u8 {
        match [end, 1 - end].map(|it| self.sides[it].offered_scale) {
            [Some(None), _] | [_, Some(None)] => 0,
            [Some(Some(scale)), _] => scale,
            [None, _] => side::MOST_SCALE,
        }
    }

    fn is_reset(&self) -> bool {
        self.has_reset.contains(&true)
    }

    /// All flags that each end has sent.
    pub fn flags(&self) -> [u8; 2] {
        self.sides.each_ref().map(|side| side.flags)
    }

    pub(crate) fn add_flags(&mut self, flags: [u8; 2]) {
        self.sides.iter_mut().zip(flags).for_each(|(side, flags)| side.flags |= flags);
    }

    pub(crate) fn clear_flags(&mut self) {
        self.sides.iter_mut().for_each(|side| side.flags = 0);
    }

    pub fn state(&self, client: usize) -> Option<TcpState> {
        let is_acknowledged = |end: usize| {
            self.sides[end].fin.is_some_and(|it| self.sides[1 - end].has_acknowledged(it))
        };
        let have_finished = self.sides.iter().all(|side| side.fin.is_some());
        Some(match (self.phase, self.closer) {
            (Phase::Absent, _) => return None,
            _ if self.is_reset() => TcpState::Closed,
            (Phase::SynSent, _) => TcpState::SynSent,
            (Phase::SynReceived, _) => TcpState::SynReceived,
            (_, None) => TcpState::Established,
            (_, Some(closer)) => match (closer == client, have_finished) {
                (_, true) if is_acknowledged(1 - closer) => TcpState::Closed,
                (true, true) => TcpState::LastAck,
                (true, false) => TcpState::CloseWait,
                (false, true) if is_acknowledged(closer) => TcpState::TimeWait,
                (false, true) => TcpState::Closing,
                (false, false) if is_acknowledged(closer) => TcpState::FinWait2,
                (false, false) => TcpState::FinWait1,
            },
        })
    }
}
