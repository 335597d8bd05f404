//! The kinds of event, and what all have in common.

use std::net::SocketAddr;
use std::time::Duration;

use sanitizer_detect::{Contexts, Match};
use sanitizer_flows::{EndReason, Flow, FlowSummary};
use sanitizer_protocols::{AppProtocol, Recognition, Transaction};
use sanitizer_signatures::Signature;

/// Where an engine sends its events.
pub type Sink<'a> = &'a mut dyn FnMut(&Event<'_>);

/// It borrows from the engine.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub kind: Kind<'a>,
    /// Since the Unix epoch.
    pub time: Duration,
    /// The innermost addresses. The ports are 0 if the protocol has none.
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// The IP protocol number.
    pub protocol: u8,
    /// The name of the interface, or empty where there is none.
    pub interface: &'a str,
    /// EVE's `app_proto`.
    pub app_protocol: Option<&'static str>,
    pub(crate) details: Details<'a>,
}

#[derive(Clone, Copy)]
pub enum Kind<'a> {
    Alert(Alert<'a>),
    /// A transaction is complete, or its parser has been given up.
    Transaction(AppProtocol),
    /// A flow has ended.
    Flow(EndReason),
}

#[derive(Clone, Copy)]
pub struct Alert<'a> {
    pub signature: &'a Signature,
    /// The signature has dropped the packet.
    pub blocked: bool,
    /// The source is [not forged](sanitizer_detect::FlowFacts::verified).
    pub established_tcp: bool,
}

/// What only the EVE form needs.
#[derive(Clone, Copy, Default)]
pub(crate) struct Details<'a> {
    pub packet_number: Option<u64>,
    /// EVE's `pkt_src`.
    pub origin: Option<&'static str>,
    pub vlans: &'a [u16],
    pub has_ports: bool,
    pub icmp_type_and_code: Option<(u8, u8)>,
    pub flow: Option<FlowSummary>,
    pub transaction: Option<&'a dyn Transaction>,
    pub context: Option<&'a Contexts>,
}

impl<'a> Event<'a> {
    pub fn of_match(found: &Match<'a>) -> Self {
        let Match { signature, facts, blocked, interface, recognition, transaction, .. } = *found;
        let established_tcp = facts.flow.is_some_and(|flow| flow.verified);
        let icmp = facts.datagram().and_then(|datagram| datagram.icmp_header());
        Self {
            kind: Kind::Alert(Alert { signature, blocked, established_tcp }),
            time: facts.time,
            source: facts.source,
            destination: facts.destination,
            protocol: facts.protocol,
            interface,
            app_protocol: recognition.name(),
            details: Details {
                packet_number: facts.packet.and_then(|(packet, _)| packet.number),
                origin: Some(facts.context.origin),
                vlans: facts.context.vlans.ids(),
                has_ports: facts.has_ports,
                icmp_type_and_code: icmp.map(|header| (header[0], header[1])),
                flow: facts.flow.map(|flow| flow.summary),
                transaction,
                context: found.context,
            },
        }
    }

    pub fn of_transaction(
        flow: &'a Flow,
        protocol: AppProtocol,
        transaction: &'a dyn Transaction,
    ) -> Self {
        let mut event = Self::about(flow, Kind::Transaction(protocol), Some(protocol.name()));
        event.details.transaction = Some(transaction);
        event
    }

    pub fn of_ended_flow(flow: &'a Flow, recognition: Recognition, reason: EndReason) -> Self {
        Self::about(flow, Kind::Flow(reason), recognition.name())
    }

    /// An event that goes from a flow's client to its server.
    fn about(flow: &'a Flow, kind: Kind<'a>, app_protocol: Option<&'static str>) -> Self {
        let [source, destination] = flow.parties.in_order(flow.parties.ends);
        Self {
            kind,
            time: flow.last_seen(),
            source,
            destination,
            protocol: flow.protocol,
            interface: &flow.interface,
            app_protocol,
            details: Details {
                vlans: flow.context.vlans.ids(),
                has_ports: flow.has_ports,
                flow: Some(flow.summary(flow.parties.client)),
                ..Details::default()
            },
        }
    }

    pub fn alert(&self) -> Option<Alert<'a>> {
        if let Kind::Alert(alert) = self.kind { Some(alert) } else { None }
    }

    /// EVE's `event_type`.
    pub fn type_name(&self) -> &'static str {
        match self.kind {
            Kind::Alert(_) => "alert",
            Kind::Transaction(protocol) => protocol.name(),
            Kind::Flow(_) => "flow",
        }
    }
}
