//! The events of tunnels' own headers.

use super::{PacketEvent, event};
use crate::decode::be16;

const CHECKSUM: u16 = 0x8000;
const ROUTING: u16 = 0x4000;
const KEY: u16 = 0x2000;
const SEQUENCE: u16 = 0x1000;
const STRICT_ROUTE: u16 = 0x0800;
const RECURSION: u16 = 0x0700;
const ACKNOWLEDGEMENT: u16 = 0x0080;
const RESERVED: u16 = 0x0078;

/// For each version of GRE, the flags that it forbids.
const FORBIDDEN: [&[(u16, PacketEvent)]; 2] = [
    &[(RECURSION, event!("gre.version0_recur")), (RESERVED, event!("gre.version0_flags"))],
    &[
        (CHECKSUM, event!("gre.version1_chksum")),
        (ROUTING, event!("gre.version1_route")),
        (STRICT_ROUTE, event!("gre.version1_ssr")),
        (RECURSION, event!("gre.version1_recur")),
        (RESERVED, event!("gre.version1_flags")),
    ],
];

pub fn check_gre(bytes: &[u8]) -> Option<PacketEvent> {
    let Some((flags, protocol)) = be16(bytes, 0).zip(be16(bytes, 2)) else {
        return Some(event!("gre.pkt_too_small"));
    };
    let Some(forbidden) = FORBIDDEN.get(usize::from(flags & 7)) else {
        return Some(event!("gre.wrong_version"));
    };
    if let Some((_, event)) = forbidden.iter().find(|(bits, _)| flags & bits != 0) {
        return Some(*event);
    }
    let behind = |fields: [u16; 3]| {
        bytes.get(4 + 4 * fields.iter().filter(|&&bits| flags & bits != 0).count()..)
    };
    if flags & 7 == 1 {
        return match behind([KEY, SEQUENCE, ACKNOWLEDGEMENT]) {
            _ if protocol != 0x880b => Some(event!("gre.version1_wrong_protocol")),
            _ if flags & KEY == 0 => Some(event!("gre.version1_no_key")),
            rest => rest.is_none().then_some(event!("gre.version1_hdr_too_big")),
        };
    }
    match behind([CHECKSUM | ROUTING, KEY, SEQUENCE]) {
        None => Some(event!("gre.version0_hdr_too_big")),
        Some(routes) if flags & ROUTING != 0 => check_routes(routes),
        // ERSPAN II
        Some(rest) if protocol == 0x88be && flags & SEQUENCE != 0 => {
            match rest.first_chunk::<8>() {
                None => Some(event!("erspan.header_too_small")),
                Some(header) => {
                    (header[0] >> 4 != 1).then_some(event!("erspan.unsupported_version"))
                }
            }
        }
        Some(_) => None,
    }
}

/// RFC 1701's source route entries end with an empty one.
fn check_routes(mut rest: &[u8]) -> Option<PacketEvent> {
    while let [_, _, _, length, after @ ..] = rest {
        if matches!(rest, [0, 0, _, 0, ..]) {
            return None;
        }
        rest = after.get(usize::from(*length)..).unwrap_or_default();
    }
    Some(event!("gre.version0_malformed_sre_hdr"))
}

/// For IPv4, which is protocol 4, or IPv6 in IPv6.
pub fn check_in_ipv6(protocol: u8, inner: &[u8]) -> Option<PacketEvent> {
    match (protocol, inner.len()) {
        (4, ..20) => Some(event!("ipv6.ipv4_in_ipv6_too_small")),
        (4, _) => (inner[0] >> 4 != 4).then_some(event!("ipv6.ipv4_in_ipv6_wrong_version")),
        (_, ..40) => Some(event!("ipv6.ipv6_in_ipv6_too_small")),
        _ => (inner[0] >> 4 != 6).then_some(event!("ipv6.ipv6_in_ipv6_wrong_version")),
    }
}
