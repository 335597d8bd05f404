//! The tunnels in which clouds and switches deliver mirrored traffic.

use super::{Context, Datagram, ETHERNET, IPV4, IPV6, Layer, UDP, be16};

// The kernel stage has these ports too, in `bpf/inspect/encapsulation.h`, to punt their packets.
const VXLAN_PORT: u16 = 4789;
const GENEVE_PORT: u16 = 6081;
const TEREDO_PORT: u16 = 3544;
pub const ERSPAN: u16 = 0x88be;
const ERSPAN_III: u16 = 0x22eb;

impl<'a> Datagram<'a> {
    /// What it carries, if it is a tunnel's packet.
    pub fn tunnelled(&self) -> Option<Layer<'a>> {
        let (origin, (ether_type, length)) = match (self.protocol, self.destination.port()) {
            (4, _) => ("ipv4 tunnel", (IPV4, 0)),
            (41, _) => ("ipv6 tunnel", (IPV6, 0)),
            (47, _) => ("gre tunnel", gre(self.rest)?),
            (UDP, VXLAN_PORT) => ("vxlan encapsulation", vxlan(self.rest)?),
            (UDP, GENEVE_PORT) => ("geneve encapsulation", geneve(self.rest)?),
            (UDP, port) if [port, self.source.port()].contains(&TEREDO_PORT) => {
                ("teredo tunnel", teredo(self.rest)?)
            }
            _ => return None,
        };
        let context = Context { depth: self.context.depth + 1, origin, ..Context::default() };
        let bytes = self.rest.get(length..).filter(|_| !self.is_fragment())?;
        Some(Layer { ether_type, bytes, context })
    }
}

// Each of these gives the type of what follows its header, and the header's length.

fn vxlan(bytes: &[u8]) -> Option<(u16, usize)> {
    (bytes.first()? & 0x08 != 0).then_some((ETHERNET, 8))
}

fn geneve(bytes: &[u8]) -> Option<(u16, usize)> {
    let (version, option_words) = (bytes.first()? >> 6, bytes.first()? & 0x3f);
    (version == 0).then_some((be16(bytes, 2)?, 8 + usize::from(option_words) * 4))
}

fn teredo(bytes: &[u8]) -> Option<(u16, usize)> {
    let mut length = 0;
    if let [0, 1, client_id, authentication, ..] = *bytes {
        length = 13 + usize::from(client_id) + usize::from(authentication);
    }
    // The origin indication.
    if be16(bytes, length)? == 0 {
        length += 8;
    }
    // Other traffic may use the port, so the packet has to fill the datagram exactly.
    let packet = bytes.get(length..)?;
    let fits = usize::from(be16(packet, 4)?) + 40 == packet.len();
    (packet[0] >> 4 == 6 && fits).then_some((IPV6, length))
}

fn gre(bytes: &[u8]) -> Option<(u16, usize)> {
    const CHECKSUM: u16 = 0x8000;
    const KEY: u16 = 0x2000;
    const SEQUENCE: u16 = 0x1000;
    const ACKNOWLEDGEMENT: u16 = 0x0080;
    let flags = be16(bytes, 0)?;
    let fields = match flags & 7 {
        0 => CHECKSUM | KEY | SEQUENCE,
        1 => KEY | SEQUENCE | ACKNOWLEDGEMENT,
        _ => return None,
    };
    let length = 4 + 4 * (flags & fields).count_ones() as usize;
    Some(match be16(bytes, 2)? {
        // Type I has no sequence number, and no header of its own.
        ERSPAN if flags & SEQUENCE == 0 => (ETHERNET, length),
        ERSPAN_III => {
            let has_subheader = bytes.get(length + 11)? & 1 != 0;
            (ETHERNET, length + if has_subheader { 20 } else { 12 })
        }
        ether_type => (ether_type, length),
    })
}
