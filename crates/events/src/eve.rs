//! An event in Suricata's EVE JSON: what all kinds begin with, and the protocols' records.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, UNIX_EPOCH};

use sanitizer_flows::{Direction, FlowSummary};
use sanitizer_protocols::{AppProtocol, in_full, members, object};
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::community_id::community_id;
use crate::file::FileInfo;
use crate::{Event, Kind, alert, flow_record, metadata};

impl Serialize for Event<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (details, mut event) = (&self.details, serializer.serialize_map(None)?);
        let has_ip = !details.lacks_ip;
        let shows_ports = has_ip && (details.has_ports || !matches!(self.kind, Kind::Flow { .. }));
        members!(event,
            "timestamp": timestamp(self.time),
            "flow_id"?: details.flow.map(|flow| flow.id),
            "in_iface"?: Some(self.interface).filter(|name| !name.is_empty()),
            "pcap_cnt"?: details.packet_number,
            "event_type": self.type_name(),
            "vlan"?: Some(details.vlans).filter(|vlans| !vlans.is_empty()),
            "src_ip"?: has_ip.then_some(Address(self.source)),
            "src_port"?: shows_ports.then_some(self.source.port()),
            "dest_ip"?: has_ip.then_some(Address(self.destination)),
            "dest_port"?: shows_ports.then_some(self.destination.port()),
            "proto"?: has_ip.then(|| protocol_name(self.protocol)),
            "ip_v"?: has_ip.then_some(if self.source.is_ipv4() { 4 } else { 6 }),
            "icmp_type"?: details.icmp_type_and_code.map(|(kind, _)| kind),
            "icmp_code"?: details.icmp_type_and_code.map(|(_, code)| code),
            "pkt_src"?: details.origin,
            "community_id"?: has_ip.then(|| community_id(self)),
            "tunnel"?: details.tunnel,
            "tx_id"?: details.transaction.map(|transaction| transaction.recorded_id()),
        );
        metadata::add(self, &mut event)?;
        match self.kind {
            Kind::Alert(matched) => alert::add(self, matched, &mut event)?,
            Kind::Transaction(_) => self.add_transaction(&mut event)?,
            Kind::File(position) => {
                self.add_transaction(&mut event)?;
                members!(event, "app_proto"?: self.app_protocol, "fileinfo"?: FileInfo::of(self, position));
            }
            Kind::Anomaly(name) => {
                members!(event, "anomaly": Anomaly { name, parser: self.app_protocol });
            }
            Kind::Flow { flow, reason, transactions } => {
                self.add_protocols(&mut event)?;
                flow_record::write(&mut event, flow, reason, transactions)?;
            }
        }
        event.end()
    }
}

impl Event<'_> {
    pub(crate) fn add_transaction<M: SerializeMap>(&self, event: &mut M) -> Result<(), M::Error> {
        let mut results = Ok(());
        if let Some(transaction) = self.details.transaction {
            transaction.describe(&mut |key, value| {
                if results.is_ok() {
                    results = event.serialize_entry(key, value);
                }
            });
        }
        results
    }

    pub(crate) fn add_protocols<M: SerializeMap>(&self, event: &mut M) -> Result<(), M::Error> {
        let Some(application) = self.details.application else { return Ok(()) };
        let dissent = |direction| application.dissent.filter(|it| it.0 == direction)?.1.name();
        members!(event,
            "app_proto"?: self.app_protocol,
            "app_proto_ts"?: dissent(Direction::ToServer),
            "app_proto_tc"?: dissent(Direction::ToClient),
            "app_proto_orig"?: application.original.map(AppProtocol::name),
            // A transaction tells it itself.
            "parent_id"?: application.parent.filter(|_| self.details.transaction.is_none()),
        );
        Ok(())
    }
}

struct Anomaly {
    name: &'static str,
    /// The protocol whose parser has found it, unless recognition has.
    parser: Option<&'static str>,
}

impl Serialize for Anomaly {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        object!(serializer,
            "app_proto"?: self.parser,
            "type": "applayer",
            "event": self.name,
            "layer": if self.parser.is_some() { "proto_parser" } else { "proto_detect" },
        )
    }
}

pub(crate) struct Flow<'a>(pub &'a Event<'a>, pub &'a FlowSummary);

impl Serialize for Flow<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(event, flow) = self;
        let (client, server) = match flow.direction {
            Direction::ToServer => (event.source, event.destination),
            Direction::ToClient => (event.destination, event.source),
        };
        let mut summary = serializer.serialize_map(None)?;
        members!(summary,
            "pkts_toserver": flow.packets[0],
            "pkts_toclient": flow.packets[1],
            "bytes_toserver": flow.bytes[0],
            "bytes_toclient": flow.bytes[1],
            "start": timestamp(flow.start),
            "src_ip": Address(client),
            "dest_ip": Address(server),
            "src_port"?: event.details.has_ports.then_some(client.port()),
            "dest_port"?: event.details.has_ports.then_some(server.port()),
        );
        summary.end()
    }
}

/// An end's IP address. Suricata writes those of IPv6 in full.
pub(crate) struct Address(pub SocketAddr);

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.ip() {
            IpAddr::V4(address) => address.serialize(serializer),
            IpAddr::V6(address) => serializer.serialize_str(&in_full(address)),
        }
    }
}

pub fn timestamp(time: Duration) -> String {
    /// The end of the year 9999. A capture can claim a later time, which has no such form.
    const LATEST: Duration = Duration::from_secs(253_402_300_799);
    let mut text = humantime::format_rfc3339_micros(UNIX_EPOCH + time.min(LATEST)).to_string();
    text.pop();
    text + "+0000"
}

pub(crate) fn protocol_name(number: u8) -> Cow<'static, str> {
    match number {
        1 => "ICMP".into(),
        2 => "IGMP".into(),
        4 => "IP-in-IP".into(),
        6 => "TCP".into(),
        17 => "UDP".into(),
        41 => "IPv6".into(),
        47 => "GRE".into(),
        50 => "ESP".into(),
        51 => "AH".into(),
        58 => "IPv6-ICMP".into(),
        132 => "SCTP".into(),
        _ => format!("{number:03}").into(),
    }
}
