//! An event in Suricata's EVE JSON, with its keys in Suricata's order.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, UNIX_EPOCH};

use sanitizer_flows::{Direction, EndReason, FlowSummary};
use sanitizer_signatures::{Metadata, Target};
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::{Alert, Event, Kind};

/// Writes members of an object. A member that is marked with `?` is an `Option`, and left out if `None`.
macro_rules! members {
    ($object:ident) => {};
    ($object:ident, $key:literal?: $value:expr $(, $($rest:tt)*)?) => {
        if let Some(value) = $value {
            $object.serialize_entry($key, &value)?;
        }
        members!($object $(, $($rest)*)?)
    };
    ($object:ident, $key:literal: $value:expr $(, $($rest:tt)*)?) => {
        $object.serialize_entry($key, &$value)?;
        members!($object $(, $($rest)*)?)
    };
    ($object:ident,) => {};
}

impl Serialize for Event<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (details, mut event) = (&self.details, serializer.serialize_map(None)?);
        members!(event,
            "timestamp": timestamp(self.time),
            "flow_id"?: details.flow.map(|flow| flow.id),
            "in_iface"?: Some(self.interface).filter(|name| !name.is_empty()),
            "pcap_cnt"?: details.packet_number,
            "event_type": self.type_name(),
            "vlan"?: Some(details.vlans).filter(|vlans| !vlans.is_empty()),
            "src_ip": Address(self.source),
            "src_port": self.source.port(),
            "dest_ip": Address(self.destination),
            "dest_port": self.destination.port(),
            "proto": protocol_name(self.protocol),
            "icmp_type"?: details.icmp_type_and_code.map(|(kind, _)| kind),
            "icmp_code"?: details.icmp_type_and_code.map(|(_, code)| code),
            "pkt_src"?: details.origin,
            "tx_id"?: details.transaction.map(|transaction| transaction.id()),
            "alert"?: self.alert().map(|alert| Matched(self, alert)),
        );
        if let Some(transaction) = details.transaction {
            let mut facts = serde_json::Map::new();
            transaction.describe(&mut facts);
            facts.iter().try_for_each(|(key, value)| event.serialize_entry(key, value))?;
        }
        if let Some(flow) =
            details.flow.as_ref().filter(|_| !matches!(self.kind, Kind::Transaction(_)))
        {
            let is_to_server = flow.direction == Direction::ToServer;
            members!(event,
                "app_proto"?: self.app_protocol,
                "direction"?: self.alert().map(|_| if is_to_server { "to_server" } else { "to_client" }),
                "flow": Flow(self, flow),
            );
        }
        event.end()
    }
}

/// The signature of an alert.
struct Matched<'a>(&'a Event<'a>, Alert<'a>);

impl Serialize for Matched<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(&Event { source, destination, details, .. }, Alert { signature, blocked, .. }) =
            *self;
        let end = |address| End { address, has_port: details.has_ports };
        let roles = signature.target.map(|target| match target {
            Target::Source => [destination, source],
            Target::Destination => [source, destination],
        });
        let mut alert = serializer.serialize_map(None)?;
        members!(alert,
            "action": if blocked { "blocked" } else { "allowed" },
            "gid": signature.gid,
            "signature_id": signature.sid,
            "rev": signature.rev,
            "signature": signature.message,
            "category": signature.class.as_ref().map_or("", |class| &class.description),
            "severity": signature.priority,
            "source"?: roles.map(|[attacker, _]| end(attacker)),
            "target"?: roles.map(|[_, target]| end(target)),
            "context"?: details.context,
            "metadata"?: Grouped::of(&signature.metadata),
        );
        alert.end()
    }
}

struct End {
    address: SocketAddr,
    has_port: bool,
}

impl Serialize for End {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut end = serializer.serialize_map(None)?;
        members!(end,
            "ip": Address(self.address),
            "port"?: self.has_port.then_some(self.address.port()),
        );
        end.end()
    }
}

/// Metadata, with the values of each key in a list.
struct Grouped<'a>(Vec<(&'a str, Vec<&'a str>)>);

impl<'a> Grouped<'a> {
    fn of(metadata: &'a Metadata) -> Option<Self> {
        let mut groups: Vec<(_, Vec<_>)> = Vec::new();
        for (key, value) in metadata.pairs() {
            match groups.iter_mut().find(|(known, _)| *known == key) {
                Some((_, values)) => values.push(value),
                None => groups.push((key, vec![value])),
            }
        }
        (!groups.is_empty()).then_some(Self(groups))
    }
}

impl Serialize for Grouped<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, values)| (key, values)))
    }
}

struct Flow<'a>(&'a Event<'a>, &'a FlowSummary);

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
        );
        if let Kind::Flow(reason) = event.kind {
            members!(summary,
                "end": timestamp(event.time),
                "age": event.time.saturating_sub(flow.start).as_secs(),
                "reason": reason_name(reason),
            );
        } else {
            members!(summary,
                "src_ip": Address(client),
                "dest_ip": Address(server),
                "src_port"?: event.details.has_ports.then_some(client.port()),
                "dest_port"?: event.details.has_ports.then_some(server.port()),
            );
        }
        summary.end()
    }
}

/// An end's IP address. Suricata writes those of IPv6 in full.
struct Address(SocketAddr);

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.ip() {
            IpAddr::V4(address) => address.serialize(serializer),
            IpAddr::V6(address) => {
                address.segments().map(|it| format!("{it:04x}")).join(":").serialize(serializer)
            }
        }
    }
}

fn timestamp(time: Duration) -> String {
    /// The end of the year 9999. A capture can claim a later time, which has no such form.
    const LATEST: Duration = Duration::from_secs(253_402_300_799);
    let mut text = humantime::format_rfc3339_micros(UNIX_EPOCH + time.min(LATEST)).to_string();
    text.pop();
    text + "+0000"
}

fn reason_name(reason: EndReason) -> &'static str {
    match reason {
        EndReason::Timeout => "timeout",
        EndReason::Reuse => "tcp_reuse",
        EndReason::Forced => "forced",
        EndReason::Shutdown => "shutdown",
    }
}

fn protocol_name(number: u8) -> Cow<'static, str> {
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
