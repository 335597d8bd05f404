//! An alert, and its form in Suricata's EVE JSON.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, UNIX_EPOCH};

use sanitizer_signatures::{Direction, Signature, Target};
use serde_json::{Map, Value, json};

use crate::app::Transaction;

/// Where an engine sends its alerts.
pub type Sink<'a> = &'a mut dyn FnMut(&Alert<'_>);

/// A match to report. It borrows from the engine: [`Alert::to_eve`] gives a form to keep.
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
    /// The whole TCP handshake was seen, outside any tunnel, so neither address is forged.
    pub established_tcp: bool,
    /// As in [`Packet`](crate::Packet).
    pub interface: &'a str,
    /// That of the packet; empty if the alert had to wait, as for the end of a flow.
    pub payload: &'a [u8],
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
    /// One JSON object, with its keys in Suricata's order.
    pub fn to_eve(&self) -> Value {
        let details = &self.details;
        let mut event = Map::new();
        let mut put = |key: &str, value: Option<Value>| {
            event.extend(value.map(|value| (key.to_owned(), value)));
        };
        put("timestamp", Some(timestamp(self.time)));
        put("flow_id", details.flow.map(|flow| flow.id.into()));
        put("in_iface", (!self.interface.is_empty()).then(|| self.interface.into()));
        put("pcap_cnt", details.packet_number.map(Value::from));
        put("event_type", Some("alert".into()));
        put("vlan", (!details.vlans.is_empty()).then(|| details.vlans.into()));
        put("src_ip", Some(address(self.source.ip())));
        put("src_port", Some(self.source.port().into()));
        put("dest_ip", Some(address(self.destination.ip())));
        put("dest_port", Some(self.destination.port().into()));
        put("proto", Some(protocol_name(self.protocol)));
        put("icmp_type", details.icmp_type_and_code.map(|(kind, _)| kind.into()));
        put("icmp_code", details.icmp_type_and_code.map(|(_, code)| code.into()));
        put("pkt_src", Some(details.origin.into()));
        put("tx_id", details.transaction.map(|transaction| transaction.id().into()));
        put("alert", Some(self.describe_signature()));
        if let Some(transaction) = details.transaction {
            transaction.describe(&mut event);
        }
        if let Some(flow) = &details.flow {
            self.describe_flow(flow, &mut event);
        }
        event.into()
    }

    fn describe_signature(&self) -> Value {
        let signature = self.signature;
        let mut alert = json!({
            "action": if self.blocked { "blocked" } else { "allowed" },
            "gid": signature.gid,
            "signature_id": signature.sid,
            "rev": signature.rev,
            "signature": signature.message,
            "category": signature.class.as_ref().map_or("", |class| &class.description),
            "severity": signature.priority,
        });
        if let Some(target) = signature.target {
            let ends = match target {
                Target::Source => [("source", self.destination), ("target", self.source)],
                Target::Destination => [("source", self.source), ("target", self.destination)],
            };
            for (role, end) in ends {
                alert[role]["ip"] = address(end.ip());
                if self.details.has_ports {
                    alert[role]["port"] = end.port().into();
                }
            }
        }
        for (key, value) in signature.metadata.pairs() {
            match &mut alert["metadata"][key] {
                Value::Array(values) => values.push(value.into()),
                absent => *absent = json!([value]),
            }
        }
        alert
    }

    fn describe_flow(&self, flow: &FlowSummary, event: &mut Map<String, Value>) {
        let (direction, client, server) = match flow.direction {
            Direction::ToServer => ("to_server", self.source, self.destination),
            Direction::ToClient => ("to_client", self.destination, self.source),
        };
        let mut summary = json!({
            "pkts_toserver": flow.packets[0],
            "pkts_toclient": flow.packets[1],
            "bytes_toserver": flow.bytes[0],
            "bytes_toclient": flow.bytes[1],
            "start": timestamp(flow.start),
            "src_ip": address(client.ip()),
            "dest_ip": address(server.ip()),
        });
        if self.details.has_ports {
            summary["src_port"] = client.port().into();
            summary["dest_port"] = server.port().into();
        }
        event.extend(flow.app_protocol.map(|name| ("app_proto".to_owned(), name.into())));
        event.insert("direction".to_owned(), direction.into());
        event.insert("flow".to_owned(), summary);
    }
}

fn timestamp(time: Duration) -> Value {
    /// The end of the year 9999. A capture can claim a later time, which has no such form.
    const LATEST: Duration = Duration::from_secs(253_402_300_799);
    let text = humantime::format_rfc3339_micros(UNIX_EPOCH + time.min(LATEST)).to_string();
    text.replace('Z', "+0000").into()
}

/// Suricata writes IPv6 addresses in full.
fn address(address: IpAddr) -> Value {
    match address {
        IpAddr::V4(address) => address.to_string().into(),
        IpAddr::V6(address) => {
            address.segments().map(|segment| format!("{segment:04x}")).join(":").into()
        }
    }
}

fn protocol_name(number: u8) -> Value {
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
