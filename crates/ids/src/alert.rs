//! An alert.

use std::net::SocketAddr;
use std::time::Duration;

use sanitizer_signatures::{Direction, Signature};

use crate::app::Transaction;

/// Where an engine sends its alerts.
pub type Sink<'a> = &'a mut dyn FnMut(&Alert<'_>);

/// A match to report. It borrows from the engine, and serializes as Suricata's EVE JSON.
#[derive(Clone, Copy)]
pub struct Alert<'a> {
    pub signature: &'a Signature,
    /// Since the Unix epoch.
    pub time: Duration,
    /// The innermost addresses. The ports are 0 if the protocol has none.
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// The IP protocol number.
    pub protocol: u8,
    /// The signature dropped the packet.
    pub blocked: bool,
    /// The source is not forged: the whole TCP handshake was seen, outside any tunnel, and what has
    /// matched came in segments that were in the window and acknowledged what had been sent.
    pub established_tcp: bool,
    /// As in [`Packet`](crate::Packet).
    pub interface: &'a str,
    pub(crate) details: Details<'a>,
}

/// What only the EVE form needs.
#[derive(Clone, Copy, Default)]
pub(crate) struct Details<'a> {
    pub packet_number: Option<u64>,
    /// EVE's `pkt_src`.
    pub origin: &'static str,
    pub vlans: &'a [u16],
    pub has_ports: bool,
    pub icmp_type_and_code: Option<(u8, u8)>,
    pub flow: Option<FlowSummary>,
    pub transaction: Option<&'a dyn Transaction>,
}

#[derive(Clone, Copy)]
pub(crate) struct FlowSummary {
    pub id: u64,
    pub start: Duration,
    pub direction: Direction,
    pub app_protocol: Option<&'static str>,
    /// To the server, then to the client.
    pub packets: [u64; 2],
    pub bytes: [u64; 2],
}

impl Alert<'_> {
    /// EVE's `app_proto`.
    pub fn app_protocol(&self) -> Option<&'static str> {
        self.details.flow?.app_protocol
    }
}
