//! What tells one flow from another.

use std::hash::{Hash, Hasher};
use std::net::{IpAddr, SocketAddr};

use crate::decode::{Datagram, ESP, ICMP, Vlans, be32};

/// A TCP or UDP flow, on whichever VLAN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FlowId {
    pub protocol: u8,
    /// The lower comes first.
    pub ends: [SocketAddr; 2],
    /// The tunnels around it.
    pub depth: u8,
}

/// The same for both directions. The lower address and port is *end* 0, and the other end 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlowKey {
    pub ends: [(IpAddr, u16); 2],
    protocol: u8,
    depth: u8,
    vlans: Vlans,
    /// In place of ports: ESP's SPI, or the ICMP type that each end sends.
    pub selector: u32,
}

/// The type that answers an ICMP message, or that it answers; or else 0.
fn counterpart(protocol: u8, kind: u8) -> u8 {
    let pairs: &[[u8; 2]] = match protocol {
        ICMP => &[[8, 0], [10, 9], [13, 14], [15, 16], [17, 18]],
        _ => &[
            [128, 129],
            [130, 131],
            [133, 134],
            [135, 136],
            [139, 140],
            [144, 145],
            [146, 147],
            [148, 149],
            [152, 151],
            [157, 158],
        ],
    };
    pairs.iter().find(|pair| pair.contains(&kind)).map_or(0, |[one, other]| one ^ other ^ kind)
}

impl FlowKey {
    /// For an ICMP error from one end of a flow about the other's packet: the key, and that end.
    pub fn reported_by(datagram: &Datagram<'_>, vlans: Vlans) -> Option<(Self, usize)> {
        let quoted = datagram.unreachable()?;
        let (key, sender) = Self::of(&quoted, vlans);
        let is_from_receiver = quoted.destination.ip() == datagram.source.ip()
            && quoted.source.ip() == datagram.destination.ip();
        is_from_receiver.then_some((key, 1 - sender))
    }

    /// The key, and the end that sent the datagram.
    pub fn of(datagram: &Datagram<'_>, vlans: Vlans) -> (Self, usize) {
        let mut ends = [datagram.source, datagram.destination].map(|end| (end.ip(), end.port()));
        let sender = usize::from(ends[0] > ends[1]);
        ends.swap(0, sender);
        let (protocol, depth) = (datagram.protocol, datagram.context.depth);
        let selector = match datagram.icmp_header() {
            Some(&[kind, ..]) => {
                let mut kinds = [kind, counterpart(protocol, kind)];
                kinds.swap(0, sender);
                // A host that pings itself sends both.
                if ends[0] == ends[1] {
                    kinds.sort_unstable();
                }
                u16::from_be_bytes(kinds).into()
            }
            _ if protocol == ESP => be32(datagram.rest, 0).unwrap_or(0),
            _ => 0,
        };
        (Self { ends, protocol, depth, vlans, selector }, sender)
    }

    pub fn id(&self) -> FlowId {
        FlowId { protocol: self.protocol, ends: self.ends.map(SocketAddr::from), depth: self.depth }
    }
}

/// Hashes in three large steps, where the derived method would take a dozen small ones.
impl Hash for FlowKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let mut rest = u128::from(self.selector) << 16
            | u128::from(self.protocol) << 8
            | u128::from(self.depth);
        for (address, port) in self.ends {
            state.write_u128(match address {
                IpAddr::V4(address) => address.to_bits().into(),
                IpAddr::V6(address) => address.to_bits(),
            });
            rest = rest << 16 | u128::from(port);
        }
        state.write_u128(self.vlans.ids().iter().fold(rest, |all, &id| all << 16 | u128::from(id)));
    }
}
