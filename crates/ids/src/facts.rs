//! What signatures can know of a packet and its flow, apart from the bytes that they search.

use std::net::SocketAddr;
use std::time::Duration;

use sanitizer_signatures::{AppProtocol, Direction};

use crate::Packet;
use crate::alert::FlowSummary;
use crate::decode::{Context, Datagram};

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
    /// The source is not forged: see [`Alert::established_tcp`](crate::Alert::established_tcp).
    pub verified: bool,
    /// For `stream_size`: of the client, then of the server.
    pub stream_sizes: Option<[u64; 2]>,
    pub recognition: Recognition,
    /// The receiver has answered the bytes by which the protocol was recognised, or need not.
    pub recognition_confirmed: bool,
    /// What comes from this source could be dropped.
    pub sends_inline: bool,
}

/// What is known of a flow's application protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Recognition {
    #[default]
    Pending,
    Failed,
    Found(AppProtocol),
}

impl Recognition {
    pub fn protocol(self) -> Option<AppProtocol> {
        match self {
            Self::Found(protocol) => Some(protocol),
            Self::Pending | Self::Failed => None,
        }
    }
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
