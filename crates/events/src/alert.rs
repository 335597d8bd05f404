//! What an alert says beyond its flow: the signature, and the evidence.

use std::net::SocketAddr;

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use sanitizer_detect::Match;
use sanitizer_flows::Direction;
use sanitizer_protocols::{members, object};
use sanitizer_signatures::{Metadata, Target};
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::eve::{Address, Flow};
use crate::file::FileInfo;
use crate::{Alert, Event};

/// The most files that an alert lists.
const FILE_LIMIT: usize = 32;

pub fn add<M: SerializeMap>(
    event: &Event<'_>,
    alert: Alert<'_>,
    object: &mut M,
) -> Result<(), M::Error> {
    members!(object, "alert": Matched(event, alert));
    let protocol = event.details.application.and_then(|it| it.recognition.protocol());
    if let (Some(protocol), Some(transaction)) = (protocol, event.details.transaction) {
        let [request, response] = Direction::BOTH.map(|direction| {
            protocol.descriptor().states[direction.index()]
                .get(transaction.progress(direction).unwrap_or(0))
        });
        members!(object, "ts_progress"?: request, "tc_progress"?: response);
    }
    event.add_transaction(object)?;
    let files = Vec::from_iter((0..FILE_LIMIT).map_while(|position| FileInfo::of(event, position)));
    members!(object, "files"?: Some(files).filter(|all| !all.is_empty()));
    if let Some(flow) = &event.details.flow {
        event.add_protocols(object)?;
        members!(object,
            "direction": if flow.direction == Direction::ToServer { "to_server" } else { "to_client" },
            "flow": Flow(event, flow),
        );
    }
    if alert.shows_payload { add_payload(alert.found, object) } else { Ok(()) }
}

fn add_payload<M: SerializeMap>(found: &Match<'_>, object: &mut M) -> Result<(), M::Error> {
    let payload = found.stream.unwrap_or(found.facts.payload());
    let is_plain = |byte: &u8| matches!(byte, b' '..=b'~' | b'\r' | b'\n');
    let printable = payload.iter().map(|byte| if is_plain(byte) { char::from(*byte) } else { '.' });
    members!(object,
        "payload": Base64(payload),
        "payload_length": payload.len(),
        "payload_printable": String::from_iter(printable),
        "stream": u8::from(found.stream.is_some()),
    );
    if let Some((packet, _)) = found.facts.packet {
        members!(object, "packet": Base64(packet.frame), "packet_info": Ethernet);
    }
    Ok(())
}

struct Base64<'a>(&'a [u8]);

impl Serialize for Base64<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&Base64Display::new(self.0, &BASE64_STANDARD))
    }
}

/// The link type of every packet that the IDS gets.
struct Ethernet;

impl Serialize for Ethernet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        object!(serializer, "linktype": 1, "linktype_name": "EN10MB")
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
        object!(serializer,
            "action": if blocked { "blocked" } else { "allowed" },
            "gid": signature.gid,
            "signature_id": signature.sid,
            "rev": signature.rev,
            "signature": signature.message,
            "category": signature.class.as_ref().map_or("", |class| &class.description),
            "severity": signature.priority,
            "source"?: roles.map(|[attacker, _]| end(attacker)),
            "target"?: roles.map(|[_, target]| end(target)),
            "context"?: Some(&self.1.found.notes.context).filter(|it| !it.is_empty()),
            "metadata"?: Grouped::of(&signature.metadata),
            "references"?: Some(Vec::from_iter(signature.references())).filter(|all| !all.is_empty()),
            "rule": signature.text.as_str(),
        )
    }
}

struct End {
    address: SocketAddr,
    has_port: bool,
}

impl Serialize for End {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        object!(serializer,
            "ip": Address(self.address),
            "port"?: self.has_port.then_some(self.address.port()),
        )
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
