//! The `tunnel` object of an alert: the outermost packet, which has carried the one that matched.

use sanitizer_detect::Facts;
use sanitizer_flows::Packet;
use sanitizer_flows::decode::Layer;
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::eve::{Address, protocol_name};

#[derive(Clone, Copy)]
pub(crate) struct Tunnel<'a> {
    packet: &'a Packet<'a>,
    depth: u8,
}

impl<'a> Tunnel<'a> {
    pub fn of(facts: &Facts<'a>) -> Option<Self> {
        let (packet, _) = facts.packet.filter(|_| facts.context.depth > 0)?;
        Some(Self { packet, depth: facts.context.depth })
    }
}

impl Serialize for Tunnel<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        if let Ok(Some(outer)) = Layer::frame(self.packet.frame).decode() {
            object.serialize_entry("src_ip", &Address(outer.source))?;
            object.serialize_entry("src_port", &outer.source.port())?;
            object.serialize_entry("dest_ip", &Address(outer.destination))?;
            object.serialize_entry("dest_port", &outer.destination.port())?;
            object.serialize_entry("proto", &protocol_name(outer.protocol))?;
        }
        object.serialize_entry("depth", &self.depth)?;
        self.packet.number.map_or(Ok(()), |number| object.serialize_entry("pcap_cnt", &number))?;
        object.serialize_entry("pkt_src", "wire/pcap")?;
        object.end()
    }
}
