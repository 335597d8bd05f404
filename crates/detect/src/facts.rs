//! What signatures can know of a packet and its flow, apart from the bytes that they search.

use std::net::SocketAddr;
use std::time::Duration;

use sanitizer_flows::decode::{Context, Datagram};
use sanitizer_flows::{Delivery, Direction, Flow, FlowSummary, Packet};
use sanitizer_protocols::{Application, Recognition, RecognitionAnomaly};

pub struct Facts<'a> {
    pub time: Duration,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub protocol: u8,
    pub has_ports: bool,
    pub context: Context,
    /// Absent when a flow is inspected between its packets: after a gap, a wait, or at its end.
    pub packet: Option<(&'a Packet<'a>, &'a Datagram<'a>)>,
    /// Whether a drop takes effect.
    pub inline: bool,
    pub flow: Option<FlowFacts>,
}

#[derive(Clone, Copy)]
pub struct FlowFacts {
    pub summary: FlowSummary,
    pub established: bool,
    /// The source is not forged: the whole TCP handshake was seen, outside any tunnel, and these
    /// bytes came in segments that were in the window and acknowledged what had been sent.
    pub verified: bool,
    /// For `stream_size`: of the client, then of the server.
    pub stream_sizes: Option<[u64; 2]>,
    pub recognition: Recognition,
    /// By direction: it differs from the flow's if that direction's first bytes did.
    pub recognitions: [Recognition; 2],
    /// Before the flow switched to another protocol.
    pub original: Recognition,
    /// What this packet has shown to be odd about the recognition.
    pub anomaly: Option<RecognitionAnomaly>,
    /// The receiver has answered the bytes by which the protocol was recognised, or need not.
    pub recognition_confirmed: bool,
    /// What comes from this source could be dropped.
    pub sends_inline: bool,
}

impl<'a> Facts<'a> {
    /// Those of a packet that has no flow.
    pub fn of(packet: &'a Packet<'a>, datagram: &'a Datagram<'a>) -> Self {
        Self {
            time: packet.time,
            source: datagram.source,
            destination: datagram.destination,
            protocol: datagram.protocol,
            has_ports: datagram.has_ports(),
            context: datagram.context,
            packet: Some((packet, datagram)),
            inline: packet.inline,
            flow: None,
        }
    }

    pub fn of_delivery(flow: &Flow, application: &Application, delivery: &Delivery<'a>) -> Self {
        let Delivery { sender, time, packet, .. } = *delivery;
        let parties = &flow.parties;
        let sizes = flow.connection.as_ref().map(|it| it.streams.each_ref().map(|it| it.size()));
        let between_packets = Context { origin: "stream (detect/log)", ..flow.context };
        Self {
            time,
            source: parties.ends[sender],
            destination: parties.ends[1 - sender],
            protocol: flow.protocol,
            has_ports: flow.has_ports,
            context: packet.map_or(between_packets, |(_, datagram)| datagram.context),
            packet,
            inline: delivery.is_inline(),
            flow: Some(FlowFacts {
                summary: flow.summary(sender),
                established: flow.is_established() && !delivery.is_in_handshake,
                verified: flow.proves_sources() && (packet.is_none() || delivery.has_right_numbers),
                stream_sizes: sizes.map(|sizes| parties.in_order(sizes)),
                recognition: application.recognition,
                recognitions: Direction::BOTH.map(|it| application.recognition_of(it)),
                original: application.original.map_or(application.recognition, Recognition::Found),
                anomaly: application
                    .anomaly
                    .filter(|_| packet.is_some() && !application.was_picked_up),
                sends_inline: parties.sends_inline[sender],
                recognition_confirmed: application.is_confirmed(flow),
            }),
        }
    }

    pub fn datagram(&self) -> Option<&'a Datagram<'a>> {
        self.packet.map(|(_, datagram)| datagram)
    }

    pub fn payload(&self) -> &'a [u8] {
        self.datagram().and_then(Datagram::payload).unwrap_or_default()
    }

    pub fn direction(&self) -> Option<Direction> {
        self.flow.as_ref().map(|flow| flow.summary.direction)
    }

    pub fn recognition(&self) -> Recognition {
        self.flow.as_ref().map_or(Recognition::Pending, |flow| flow.recognition)
    }
}
