//! The events that come from the policy, and not from the IDS: drops and bans.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use sanitizer_protocols::{members, object};
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::eve::{Address, protocol_name, timestamp};

/// A packet that was dropped under `log`. Times are since the Unix epoch.
pub struct DropEvent<'a> {
    pub time: Duration,
    pub interface: &'a str,
    /// `None` if it is not IP.
    pub packet: Option<DroppedPacket>,
    pub direction: &'static str,
    pub reason: &'static str,
    /// The owner and the name.
    pub rule: Option<(&'a str, &'a str)>,
    /// As on the wire, where it may have been several.
    pub packets: u16,
    pub bytes: u32,
    /// The drops that were not logged since the event before.
    pub left_out: u32,
}

impl DropEvent<'_> {
    pub const TYPE: &'static str = "drop";
}

#[derive(Clone, Copy)]
pub struct DroppedPacket {
    pub ends: [IpAddr; 2],
    pub protocol: u8,
    pub ports: Option<[u16; 2]>,
    pub icmp_type_and_code: Option<(u32, u32)>,
    pub tcp_flags: Option<u32>,
    pub ip_length: u32,
    pub ttl: u32,
}

impl DroppedPacket {
    pub fn sockets(&self) -> [SocketAddr; 2] {
        [0, 1].map(|end| SocketAddr::new(self.ends[end], self.ports.unwrap_or_default()[end]))
    }
}

impl Serialize for DropEvent<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (packet, ports) = (self.packet, self.packet.and_then(|it| it.ports));
        let icmp = packet.and_then(|it| it.icmp_type_and_code);
        object!(serializer,
            "timestamp": timestamp(self.time),
            "in_iface"?: Some(self.interface).filter(|name| !name.is_empty()),
            "event_type": Self::TYPE,
            "src_ip"?: packet.map(|it| Address(it.sockets()[0])),
            "src_port"?: ports.map(|it| it[0]),
            "dest_ip"?: packet.map(|it| Address(it.sockets()[1])),
            "dest_port"?: ports.map(|it| it[1]),
            "proto"?: packet.map(|it| protocol_name(it.protocol)),
            "ip_v"?: packet.map(|it| if it.ends[0].is_ipv4() { 4 } else { 6 }),
            "icmp_type"?: icmp.map(|(kind, _)| kind),
            "icmp_code"?: icmp.map(|(_, code)| code),
            "drop": DropDetails(self),
        )
    }
}

struct DropDetails<'a>(&'a DropEvent<'a>);

impl Serialize for DropDetails<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (Self(event), mut details) = (self, serializer.serialize_map(None)?);
        members!(details,
            "reason": event.reason,
            "rule"?: event.rule.map(|(_, name)| name),
            "owner"?: event.rule.map(|(owner, _)| owner),
            "direction": event.direction,
            "packets": event.packets,
            "bytes": event.bytes,
            "left_out": event.left_out,
            "len"?: event.packet.map(|it| it.ip_length),
            "ttl"?: event.packet.map(|it| it.ttl),
        );
        if let Some(flags) = event.packet.and_then(|it| it.tcp_flags) {
            for (bit, name) in ["fin", "syn", "rst", "psh", "ack", "urg"].into_iter().enumerate() {
                details.serialize_entry(name, &(flags >> bit & 1 == 1))?;
            }
        }
        details.end()
    }
}

/// The start of a ban, or its end.
pub struct BanEvent<'a> {
    pub time: Duration,
    /// The first address, and the address or prefix as people write it.
    pub address: IpAddr,
    pub source: String,
    pub change: BanChange<'a>,
    pub expires: Option<Duration>,
    pub origin: &'a BanOrigin,
}

impl BanEvent<'_> {
    pub const TYPE: &'static str = "ban";
}

#[derive(Clone, Copy)]
pub enum BanChange<'a> {
    Start,
    Expiry,
    /// By whom, if that is known.
    Lift(Option<&'a str>),
}

/// Who or what has imposed a ban. What does not apply, or is not known, is empty or 0.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BanOrigin {
    pub author: String,
    pub comment: String,
    pub owner: String,
    pub set: String,
    pub rule: String,
    pub sid: u32,
}

impl Serialize for BanEvent<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        object!(serializer,
            "timestamp": timestamp(self.time),
            "event_type": Self::TYPE,
            "src_ip": Address(SocketAddr::new(self.address, 0)),
            "ban": BanDetails(self),
        )
    }
}

struct BanDetails<'a>(&'a BanEvent<'a>);

impl Serialize for BanDetails<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(BanEvent { source, change, expires, origin, .. }) = self;
        let given = |text| Some::<&String>(text).filter(|text| !text.is_empty());
        let (action, reason, lifted_by) = match change {
            BanChange::Start => ("start", None, None),
            BanChange::Expiry => ("end", Some("expired"), None),
            BanChange::Lift(author) => ("end", Some("lifted"), *author),
        };
        object!(serializer,
            "action": action,
            "source": source,
            "expires"?: expires.filter(|_| reason.is_none()).map(timestamp),
            "reason"?: reason,
            "lifted_by"?: lifted_by,
            "author"?: given(&origin.author),
            "comment"?: given(&origin.comment),
            "owner"?: given(&origin.owner),
            "set"?: given(&origin.set),
            "rule"?: given(&origin.rule),
            "sid"?: Some(origin.sid).filter(|&sid| sid != 0),
        )
    }
}
