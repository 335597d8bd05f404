//! Verifies checksums. One that a sender has left for its NIC to finish is neither right nor wrong.

use super::{Events, event};
use crate::decode::{Datagram, ICMP, ICMPV6, ROUTING, TCP, UDP, be16};

/// The one's complement sum of parts, of which only the last may have an odd length.
fn sum(parts: &[&[u8]]) -> u16 {
    let of_part = |part: &&[u8]| {
        let (words, rest) = part.as_chunks::<4>();
        let mut last = [0; 4];
        last[..rest.len()].copy_from_slice(rest);
        words.iter().chain([&last]).map(|word| u64::from(u32::from_be_bytes(*word))).sum::<u64>()
    };
    let mut total: u64 = parts.iter().map(of_part).sum();
    while total > 0xffff {
        total = (total >> 16) + (total & 0xffff);
    }
    total as u16
}

/// With `is_partial`, the transport's checksum is known not to be that of these bytes.
pub fn check(datagram: &Datagram<'_>, is_partial: bool, events: &mut Events) {
    let is_ipv4 = datagram.source.is_ipv4();
    let mut add = |is_right: bool, [right, wrong]: [_; 2]| {
        events.push(if is_right { right } else { wrong });
    };
    // A NIC that fills the field in finds zeros there.
    if is_ipv4 && !datagram.context.defragmented && be16(datagram.ip_header, 10) != Some(0) {
        let results = [event!("ipv4-csum:valid"), event!("ipv4-csum:invalid")];
        add(sum(&[datagram.ip_header]) == 0xffff, results);
    }
    let (at, results) = match (datagram.protocol, is_ipv4) {
        (TCP, true) => (16, [event!("tcpv4-csum:valid"), event!("tcpv4-csum:invalid")]),
        (TCP, false) => (16, [event!("tcpv6-csum:valid"), event!("tcpv6-csum:invalid")]),
        (UDP, true) => (6, [event!("udpv4-csum:valid"), event!("udpv4-csum:invalid")]),
        (UDP, false) => (6, [event!("udpv6-csum:valid"), event!("udpv6-csum:invalid")]),
        (ICMP, true) => (2, [event!("icmpv4-csum:valid"), event!("icmpv4-csum:invalid")]),
        (ICMPV6, false) => (2, [event!("icmpv6-csum:valid"), event!("icmpv6-csum:invalid")]),
        _ => return,
    };
    if let Some(is_right) = verify(datagram, at).filter(|_| !is_partial) {
        add(is_right, results);
    }
}

/// `None` if the checksum at this offset is absent, unfinished or beyond telling.
fn verify(datagram: &Datagram<'_>, at: usize) -> Option<bool> {
    let Datagram { protocol, ip_header, transport_header, rest, .. } = *datagram;
    let (checksum, is_ipv4) = (be16(transport_header, at)?, datagram.source.is_ipv4());
    if protocol == ICMP {
        return Some(sum(&[transport_header, rest]) == 0xffff);
    }
    if protocol == UDP && checksum == 0 {
        // IPv6 allows that only to tunnels.
        return (!is_ipv4 && datagram.tunnelled().is_none()).then_some(false);
    }
    let addresses = if is_ipv4 { &ip_header[12..20] } else { &ip_header[8..40] };
    let length = ((transport_header.len() + rest.len()) as u32).to_be_bytes();
    let without_length = sum(&[addresses, &[0, protocol]]).to_be_bytes();
    let pseudo_header = sum(&[&without_length, &length]).to_be_bytes();
    if sum(&[&pseudo_header, transport_header, rest]) == 0xffff {
        return Some(true);
    }
    // Windows leaves the length out when the NIC is to cut segments.
    let is_unfinished = [pseudo_header, without_length].contains(&checksum.to_be_bytes());
    (!is_unfinished && !is_routed(ip_header, is_ipv4)).then_some(false)
}

/// Whether the sum may be for a final destination that the fixed header does not name.
fn is_routed(ip_header: &[u8], is_ipv4: bool) -> bool {
    match is_ipv4 {
        true => crate::decode::options(ip_header).any(|(kind, _)| matches!(kind, 131 | 137)),
        false => super::ipv6::extensions(ip_header).any(|(kind, _)| kind == ROUTING),
    }
}
