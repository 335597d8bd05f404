//! What the tracker remembers of a conversation.

use std::net::SocketAddr;
use std::time::Duration;

use crate::decode::{Context, Datagram, ESP, Segment, TCP, UDP};
use crate::key::FlowKey;
use crate::tally::{Baseline, Tally};
use crate::timeouts::Pulse;
use crate::{Connection, Direction, Observer, Packet, Parties, Stream, Transport};

/// What a rule has decided for a whole flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowVerdict {
    Open,
    Pass,
    Drop,
    /// A rule would have dropped it, were it inline.
    WouldDrop,
}

/// A flow at one moment, as an event shows it.
#[derive(Clone, Copy)]
pub struct FlowSummary {
    /// That of its record.
    pub id: u64,
    /// Stays the same when a flow goes on after a silence, with another record.
    pub lasting_id: u64,
    pub start: Duration,
    /// Of the packet or message that the event is about.
    pub direction: Direction,
    /// To the server, then to the client.
    pub packets: [u64; 2],
    pub bytes: [u64; 2],
}

/// Its two ends are numbered 0 and 1, the lower address and port first.
pub struct Flow {
    pub(crate) key: FlowKey,
    pub(crate) lasting_id: u64,
    pub(crate) tally: Tally,
    /// Its packets are in the record of the other flow between the same ports, and it has none.
    pub shares_record: bool,
    /// Present once the kernel has told its counts.
    pub(crate) baseline: Option<Baseline>,
    pub(crate) pulse: Pulse,
    /// When it last had data, or was reset.
    pub(crate) last_active: Duration,
    pub parties: Parties,
    pub protocol: u8,
    /// The tags and tunnels of its first packet, for events between packets.
    pub context: Context,
    pub has_ports: bool,
    /// Where its first packet came.
    pub interface: Box<str>,
    /// By end.
    has_sent: [bool; 2],
    pub verdict: FlowVerdict,
    /// Its verdict is `Pass` only because a signature has said `bypass`.
    pub is_bypassed: bool,
    pub has_alerted: bool,
    /// The sid of the signature that has dropped it, or 0.
    pub dropped_by: u32,
    /// The next stage has no use for the rest of its payload.
    pub is_encrypted: bool,
    /// The next stage parses it for records, even once a rule has passed it.
    pub is_recorded: bool,
    /// Absent unless it is TCP, and for TCP that is inspected packet by packet.
    pub connection: Option<Box<Connection>>,
    /// Present for TCP, if [records or stream events](crate::Checks) are asked for.
    pub observer: Option<Box<Observer>>,
    /// It has timed out, and is kept without its bytes in case it goes on.
    pub(crate) is_dormant: bool,
}

impl Flow {
    pub(crate) fn new(
        key: FlowKey,
        sender: usize,
        packet: &Packet<'_>,
        datagram: &Datagram<'_>,
    ) -> Self {
        let transport = match datagram.protocol {
            TCP => Some(Transport::Tcp),
            UDP => Some(Transport::Udp),
            _ => None,
        };
        let is_answer = datagram.segment().is_some_and(|it| it.syn && it.acknowledgement.is_some());
        let tally = Tally::new(&key, packet.time);
        Self {
            key,
            lasting_id: tally.id,
            tally,
            baseline: Baseline::at(sender, packet),
            pulse: Pulse::new(packet),
            parties: Parties {
                ends: key.ends.map(SocketAddr::from),
                client: if is_answer { 1 - sender } else { sender },
                is_guess: true,
                transport,
                sends_inline: [false; 2],
            },
            context: datagram.context,
            has_ports: datagram.has_ports(),
            interface: packet.interface.into(),
            has_sent: [false; 2],
            shares_record: false,
            is_bypassed: false,
            has_alerted: false,
            observer: None,
            protocol: datagram.protocol,
            verdict: FlowVerdict::Open,
            dropped_by: 0,
            is_encrypted: false,
            is_recorded: false,
            connection: None,
            last_active: packet.time,
            is_dormant: false,
        }
    }

    /// Whether a packet begins another conversation under the same key. A dropped flow stays
    /// dropped, or a forged SYN would let its retransmissions through.
    pub(crate) fn is_superseded(&self, sender: usize, segment: &Segment<'_>) -> bool {
        let is_syn =
            segment.syn && !segment.fin && !segment.rst && segment.acknowledgement.is_none();
        is_syn
            && self.verdict != FlowVerdict::Drop
            && self.connection.as_ref().is_none_or(|it| it.is_superseded(sender, segment))
    }

    pub(crate) fn count(&mut self, sender: usize, packet: &Packet<'_>, datagram: &Datagram<'_>) {
        self.pulse.note(packet);
        self.parties.sends_inline[sender] |= packet.inline;
        self.tally.add_own(sender, packet, datagram);
        self.has_sent[sender] = true;
        self.has_sent[1 - sender] |= packet.progress.is_some_and(|it| it.receiver.packets > 0);
    }

    /// ESP's security parameters index.
    pub fn spi(&self) -> Option<u32> {
        (self.protocol == ESP).then_some(self.key.selector)
    }

    /// Leaves the rest of the flow uninspected, unless it has another verdict.
    pub fn bypass(&mut self) {
        if self.verdict == FlowVerdict::Open {
            (self.verdict, self.is_bypassed) = (FlowVerdict::Pass, true);
        }
    }

    /// The time of the last packet that the tracker was shown.
    pub fn last_seen(&self) -> Duration {
        self.pulse.last_seen
    }

    pub fn is_inspected(&self) -> bool {
        match self.verdict {
            FlowVerdict::Open => true,
            FlowVerdict::WouldDrop => self.parties.is_inline(),
            FlowVerdict::Pass | FlowVerdict::Drop => false,
        }
    }

    /// Whether its bytes are delivered, for the signatures or for records alone.
    pub fn is_followed(&self) -> bool {
        self.is_inspected()
            || (self.is_recorded && !self.is_bypassed && self.verdict != FlowVerdict::Drop)
    }

    pub fn ignores_payload(&self) -> bool {
        self.is_encrypted || !self.is_followed()
    }

    pub fn is_two_sided(&self) -> bool {
        self.has_sent == [true; 2]
    }

    pub fn is_established(&self) -> bool {
        match self.parties.transport {
            Some(Transport::Tcp) => self.connection.as_ref().is_some_and(|it| it.is_established()),
            _ => self.is_two_sided(),
        }
    }

    /// By end. There are none without a connection.
    pub fn streams(&self) -> &[Stream] {
        self.connection.as_ref().map_or(&[], |connection| &connection.streams)
    }

    pub fn streams_mut(&mut self) -> &mut [Stream] {
        self.connection.as_mut().map_or(&mut [], |connection| &mut connection.streams)
    }

    /// Whether the bytes in its streams cannot have been forged.
    pub fn proves_sources(&self) -> bool {
        self.connection.as_ref().is_some_and(|it| it.proves_sources()) && self.context.depth == 0
    }

    pub fn summary(&self, sender: usize) -> FlowSummary {
        FlowSummary {
            id: self.tally.id,
            lasting_id: self.lasting_id,
            start: self.tally.start,
            direction: self.parties.direction(sender),
            packets: self.parties.in_order(self.tally.packets),
            bytes: self.parties.in_order(self.tally.bytes),
        }
    }
}
