//! The events of ICMP and ICMPv6 messages.

use std::net::IpAddr;

use super::{PacketEvent, event};
use crate::decode::{Datagram, be32};

pub fn check_v4(header: &[u8], datagram: &Datagram<'_>) -> Option<PacketEvent> {
    let (kind, code, body) = (header[0], header[1], datagram.rest);
    let last_code = match kind {
        0 | 4 | 8 | 12..=18 => 0,
        3 => 15,
        5 => 3,
        9 => u8::MAX,
        11 => 1,
        _ => return Some(event!("icmpv4.unknown_type")),
    };
    let needed = match kind {
        _ if code > last_code => return Some(event!("icmpv4.unknown_code")),
        3 | 4 | 5 | 11 | 12 if !body.is_empty() => return check_quote(body, datagram),
        9 => usize::from(header[4]) * usize::from(header[5]) * 4,
        13 | 14 => 12,
        _ => 0,
    };
    (body.len() < needed).then_some(event!("icmpv4.ipv4_trunc_pkt"))
}

/// An error quotes a packet that its own receiver has sent.
fn check_quote(quote: &[u8], error: &Datagram<'_>) -> Option<PacketEvent> {
    let source = be32(quote, 12).map(|bits| IpAddr::V4(bits.into()));
    let header = usize::from(quote[0] & 0x0f) * 4;
    if quote.len() >= 20 && quote[0] >> 4 != 4 {
        Some(event!("icmpv4.ipv4_unknown_ver"))
    } else if !(20..=quote.len()).contains(&header) {
        Some(event!("icmpv4.ipv4_trunc_pkt"))
    } else {
        (source != Some(error.destination.ip())).then_some(event!("icmpv4.ipv4_emb_addr_mismatch"))
    }
}

pub fn check_v6(header: &[u8], datagram: &Datagram<'_>) -> Option<PacketEvent> {
    let (kind, code, body) = (header[0], header[1], datagram.rest);
    let is_known_code = match kind {
        1 => code <= 6,
        3 => code <= 1,
        4 | 139 | 140 => code <= 2,
        138 => matches!(code, 0..=2 | 255),
        150..=153 => true,
        155 => matches!(code, 0..=3 | 128..=132),
        2 | 128..=159 => code == 0,
        100 | 101 | 200 | 201 => return Some(event!("icmpv6.experimentation_type")),
        0 | 127 => return Some(event!("icmpv6.unknown_type")),
        _ => return Some(event!("icmpv6.unassigned_type")),
    };
    match kind {
        _ if !is_known_code => Some(event!("icmpv6.unknown_code")),
        1..=4 if body.len() < 40 => Some(event!("icmpv6.ipv6_trunc_pkt")),
        1..=4 if body[0] >> 4 != 6 => Some(event!("icmpv6.ipv6_unknown_version")),
        130..=132 if datagram.ip_header[7] != 1 => {
            Some(event!("icmpv6.mld_message_with_invalid_hl"))
        }
        _ => None,
    }
}
