//! The kinds of event, and what all have in common.

use std::net::SocketAddr;
use std::time::Duration;

use sanitizer_detect::{Match, Variables};
use sanitizer_flows::{Direction, EndReason, Flow, FlowSummary};
use sanitizer_protocols::{AppProtocol, Application, Finding, RecognitionAnomaly, Transaction};
use sanitizer_signatures::Signature;

use crate::tunnel::Tunnel;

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
    /// The file at this position of its message has ended.
    File(usize),
    /// By its name. It is in the event's transaction, or else in the flow's recognition.
    Anomaly(&'static str),
    /// A flow has ended.
    Flow {
        flow: &'a Flow,
        reason: EndReason,
        transactions: u64,
    },
}

#[derive(Clone, Copy)]
pub struct Alert<'a> {
    pub signature: &'a Signature,
    /// The signature has dropped the packet.
    pub blocked: bool,
    /// The source is [not forged](sanitizer_detect::FlowFacts::verified).
    pub established_tcp: bool,
    pub(crate) found: &'a Match<'a>,
    pub(crate) shows_payload: bool,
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
    pub application: Option<&'a Application>,
    pub variables: Option<&'a Variables>,
    pub transaction: Option<&'a dyn Transaction>,
    pub tunnel: Option<Tunnel<'a>>,
    /// The frame has no IP header, so the addresses and the protocol mean nothing.
    pub lacks_ip: bool,
}

impl<'a> Event<'a> {
    pub fn of_match(found: &'a Match<'a>, shows_payload: bool) -> Self {
        let Match { signature, facts, blocked, interface, application, variables, .. } = *found;
        let established_tcp = facts.flow.is_some_and(|flow| flow.verified);
        let icmp = facts.datagram().and_then(|datagram| datagram.icmp_header());
        Self {
            kind: Kind::Alert(Alert { signature, blocked, established_tcp, found, shows_payload }),
            time: facts.time,
            source: facts.source,
            destination: facts.destination,
            protocol: facts.protocol,
            interface,
            app_protocol: application.and_then(|it| it.recognition.name()),
            details: Details {
                packet_number: facts.packet.and_then(|(packet, _)| packet.number),
                origin: Some(facts.context.origin),
                vlans: facts.context.vlans.ids(),
                has_ports: facts.has_ports,
                icmp_type_and_code: icmp.map(|header| (header[0], header[1])),
                flow: facts.flow.map(|flow| flow.summary),
                application,
                variables,
                transaction: found.transaction,
                tunnel: Tunnel::of(facts),
                lacks_ip: facts.datagram().is_some_and(|it| !it.has_ip_header()),
            },
        }
    }

    pub fn of_transaction(
        subject: Subject<'a>,
        protocol: AppProtocol,
        transaction: &'a dyn Transaction,
    ) -> Self {
        let is_answer =
            !protocol.descriptor().is_two_way && transaction.revision(Direction::ToClient) > 0;
        let direction = if is_answer { Direction::ToClient } else { Direction::ToServer };
        let kind = Kind::Transaction(transaction.recorded_as().unwrap_or(protocol));
        Self::about(subject, kind, direction).within(protocol, transaction)
    }

    pub fn of_finding(
        subject: Subject<'a>,
        (protocol, transaction): (AppProtocol, &'a dyn Transaction),
        direction: Direction,
        finding: Finding,
    ) -> Self {
        let kind = match finding {
            Finding::File(position) => Kind::File(position),
            Finding::Anomaly(it) => {
                Kind::Anomaly(protocol.descriptor().anomalies[usize::from(it.0)])
            }
        };
        Self::about(subject, kind, direction).within(protocol, transaction)
    }

    pub fn of_recognition(
        subject: Subject<'a>,
        direction: Direction,
        anomaly: RecognitionAnomaly,
    ) -> Self {
        Self::about(subject, Kind::Anomaly(anomaly.name()), direction)
    }

    pub fn of_ended_flow(
        subject: Subject<'a>,
        application: &'a Application,
        reason: EndReason,
    ) -> Self {
        let (flow, transactions) = (subject.flow, application.transactions);
        let mut event =
            Self::about(subject, Kind::Flow { flow, reason, transactions }, Direction::ToServer);
        event.time = flow.end();
        event.app_protocol = application.recognition.name();
        event.details.application = Some(application);
        event
    }

    fn about(
        Subject { flow, variables }: Subject<'a>,
        kind: Kind<'a>,
        direction: Direction,
    ) -> Self {
        let sender = flow.parties.in_order([0, 1])[direction.index()];
        Self {
            kind,
            time: flow.last_seen(),
            source: flow.parties.ends[sender],
            destination: flow.parties.ends[1 - sender],
            protocol: flow.protocol,
            interface: &flow.interface,
            app_protocol: None,
            details: Details {
                vlans: flow.context.vlans.ids(),
                has_ports: flow.has_ports,
                flow: Some(flow.summary(sender)),
                variables: Some(variables),
                ..Details::default()
            },
        }
    }

    fn within(mut self, protocol: AppProtocol, transaction: &'a dyn Transaction) -> Self {
        (self.app_protocol, self.details.transaction) = (Some(protocol.name()), Some(transaction));
        self
    }

    pub fn alert(&self) -> Option<Alert<'a>> {
        if let Kind::Alert(alert) = self.kind { Some(alert) } else { None }
    }

    /// EVE's `event_type`.
    pub fn type_name(&self) -> &'static str {
        match self.kind {
            Kind::Alert(_) => "alert",
            Kind::Transaction(protocol) => protocol.descriptor().event_type,
            Kind::File(_) => "fileinfo",
            Kind::Anomaly(_) => "anomaly",
            Kind::Flow { .. } => "flow",
        }
    }

    pub(crate) fn direction(&self) -> Direction {
        self.details.flow.map_or(Direction::ToServer, |flow| flow.direction)
    }
}

/// The flow that a record is about.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub flow: &'a Flow,
    pub variables: &'a Variables,
}
