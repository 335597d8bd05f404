//! Which packets pass before any rule.

use std::net::{IpAddr, Ipv4Addr};

use sanitizer_abi::ProtocolClass;
use sanitizer_policy::NumberField;

use super::packet::Packet;
use super::{Run, be32, checksum};

const ARP: u16 = 0x0806;
const SLOW_PROTOCOLS: u16 = 0x8809;
const EAPOL: u16 = 0x888e;
const IGMP: u8 = 2;

/// Whether its headers are those of ARP, spanning tree, LACP, 802.1X, neighbour discovery, MLD,
/// IGMP or a DHCP reply.
pub fn looks_essential(packet: &Packet, frame: &[u8]) -> bool {
    let number = |field| packet.get(field).unwrap_or_default();
    let ports = (number(NumberField::SrcPort), number(NumberField::DstPort));
    let ttl = number(NumberField::Ttl);

    match (packet.class, packet.src, packet.dst) {
        _ if packet.fragment => false,
        (ProtocolClass::NonIp, ..) => {
            [ARP, SLOW_PROTOCOLS, EAPOL].contains(&packet.ethertype)
                || (packet.ethertype < 0x600 && is_spanning_tree(frame, &frame[packet.ip_offset..]))
        }
        (ProtocolClass::Udp, IpAddr::V4(_), _) => ports == (67, 68),
        (ProtocolClass::Udp, IpAddr::V6(_), _) => ports == (547, 546),
        (ProtocolClass::Icmpv6, IpAddr::V6(src), _) => match number(NumberField::IcmpType) {
            134 | 137 => ttl == 255 && src.is_unicast_link_local(),
            133 | 135 | 136 => ttl == 255,
            130..=132 | 143 => ttl == 1 && (src.is_unicast_link_local() || src.is_unspecified()),
            _ => false,
        },
        (_, _, IpAddr::V4(dst)) => {
            let stays_on_link = dst.octets()[..3] == [224, 0, 0] || ttl == 1;
            packet.protocol == IGMP && dst.is_multicast() && stays_on_link
        }
        _ => false,
    }
}

fn is_spanning_tree(frame: &[u8], llc: &[u8]) -> bool {
    matches!(
        (&frame[..6], llc.first_chunk::<8>()),
        ([1, 0x80, 0xc2, 0, 0, 0 | 8], Some([0x42, 0x42, 3, ..]))
            | ([1, 0, 0xc, 0xcc, 0xcc, 0xcd], Some([0xaa, 0xaa, 3, 0, 0, 0xc, 1, 0xb]))
    )
}

/// Whether a frame is for many hosts.
pub fn is_to_group(frame: &[u8]) -> bool {
    frame[0] & 1 != 0
}

/// What a DHCP request and its replies have in common.
#[derive(PartialEq, Eq, Hash)]
pub enum Transaction {
    /// The id, and the client's MAC address.
    V4([u8; 4], [u8; 6]),
    /// The id, and the low half of the client's address.
    V6([u8; 3], u64),
}

impl Transaction {
    /// `client` is the packet's source or its destination.
    pub fn of(packet: &Packet, frame: &[u8], client: IpAddr) -> Self {
        fn bytes<const N: usize>(frame: &[u8], at: usize) -> [u8; N] {
            frame.get(at..).and_then(<[u8]>::first_chunk).copied().unwrap_or([0; N])
        }
        let start = packet.transport.start + 8;
        match client {
            IpAddr::V4(_) => Self::V4(bytes(frame, start + 4), bytes(frame, start + 28)),
            IpAddr::V6(client) => Self::V6(bytes(frame, start + 1), client.to_bits() as u64),
        }
    }
}

impl Run<'_> {
    /// The host's own MAC address is taken to be the one that a frame is sent to.
    pub(super) fn admits_as_essential(&mut self, packet: &Packet) -> bool {
        if !self.ruleset.settings.passes_essentials() || !looks_essential(packet, &self.frame) {
            return false;
        }
        match packet.class {
            ProtocolClass::Udp => self.admits_dhcp_reply(packet),
            ProtocolClass::Icmpv6 => is_to_group(&self.frame) || !self.arrival.is_routed,
            _ => true,
        }
    }

    fn admits_dhcp_reply(&mut self, packet: &Packet) -> bool {
        const ADVERTISE: u8 = 2;
        const REPLY: u8 = 7;
        const RECONFIGURE: u8 = 10;
        let message = &self.frame[packet.transport.start + 8..packet.transport.end];
        let sees_requests =
            self.ruleset.tracks_connections() && !self.is_loose() && !self.arrival.overheard;
        let to_group = is_to_group(&self.frame);
        let is_for_own_client = |by_mac_address| match sees_requests {
            true => {
                self.memory.connections.awaits(Transaction::of(packet, &self.frame, packet.dst))
            }
            false => by_mac_address,
        };

        let dst = match packet.dst {
            IpAddr::V6(dst) if dst.is_unicast_link_local() && message.len() >= 4 => {
                return match message[0] {
                    RECONFIGURE => !to_group,
                    ADVERTISE | REPLY => is_for_own_client(!to_group),
                    _ => false,
                };
            }
            IpAddr::V4(dst) if message.len() >= 236 && message[0] == 2 => dst,
            _ => return false,
        };
        let client = &message[28..34];
        let named = [12, 16].map(|at| Ipv4Addr::from(be32(message, at)));
        let is_own = match to_group {
            true => is_for_own_client(!is_to_group(client)),
            false => {
                is_for_own_client(*client == self.frame[..6])
                    && (dst.is_broadcast() || named.contains(&dst))
            }
        };
        if is_own && self.arrival.is_routed {
            let header = &mut self.frame[packet.ip_offset..packet.transport.start];
            let sum = checksum::sum(&[header]);
            header[8] = 1;
            checksum::restore(header, 10, sum);
        }
        is_own
    }
}
