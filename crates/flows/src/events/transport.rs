//! The events of what follows an IP header.

use super::{Events, PacketEvent, event, icmp, tunnel};
use crate::decode::{Datagram, ESP, GRE, ICMP, ICMPV6, SCTP, TCP, UDP, be16};

const NO_NEXT_HEADER: u8 = 59;

pub fn check(datagram: &Datagram<'_>, events: &mut Events) {
    let Datagram { transport_header: header, rest, is_malformed, .. } = *datagram;
    let is_ipv4 = datagram.source.is_ipv4();
    let if_malformed = |event| is_malformed.then_some(event);
    let event = match datagram.protocol {
        TCP if !is_malformed => return check_tcp_options(&header[20..], events),
        TCP if rest.len() < 20 => Some(event!("tcp.pkt_too_small")),
        TCP if rest[12] >> 4 < 5 => Some(event!("tcp.invalid_optlen")),
        TCP => Some(event!("tcp.hlen_too_small")),
        UDP => check_udp(datagram),
        ICMP if !is_ipv4 => Some(event!("ipv6.icmpv4")),
        ICMPV6 if is_ipv4 => Some(event!("ipv4.icmpv6")),
        ICMP => if_malformed(event!("icmpv4.pkt_too_small"))
            .or_else(|| icmp::check_v4(header, datagram)),
        ICMPV6 => if_malformed(event!("icmpv6.pkt_too_small"))
            .or_else(|| icmp::check_v6(header, datagram)),
        SCTP => if_malformed(event!("sctp.pkt_too_small")),
        ESP => (rest.len() < 8).then_some(event!("esp.pkt_too_small")),
        GRE => tunnel::check_gre(rest),
        _ if is_ipv4 => None,
        4 | 41 => tunnel::check_in_ipv6(datagram.protocol, rest),
        NO_NEXT_HEADER => (!rest.is_empty()).then_some(event!("ipv6.data_after_none_header")),
        _ => Some(event!("ipv6.unknown_next_header")),
    };
    events.extend(event);
}

fn check_udp(datagram: &Datagram<'_>) -> Option<PacketEvent> {
    let Datagram { transport_header, rest, is_malformed, .. } = *datagram;
    let header = if is_malformed { rest } else { transport_header };
    match be16(header, 4).filter(|_| header.len() >= 8).map(usize::from) {
        None => Some(event!("udp.hlen_too_small")),
        Some(..8) => Some(event!("udp.len_invalid")),
        Some(claimed) => (claimed > 8 + rest.len()).then_some(event!("udp.pkt_too_small")),
    }
}

fn check_tcp_options(mut rest: &[u8], events: &mut Events) {
    const WINDOW_SCALE: u8 = 3;
    let mut seen = 0u64;
    loop {
        let (kind, length) = match *rest {
            [] | [_] | [0, ..] => return,
            [1, ..] => (1, 1),
            [kind, length @ 2..=255, ..] if usize::from(length) <= rest.len() => {
                (kind, length.into())
            }
            _ => return events.push(event!("tcp.opt_invalid_len")),
        };
        // Whether the length is one that the option may have, and whether it may come only once.
        let (fits, is_single) = match kind {
            2 => (length == 4, true),
            WINDOW_SCALE => (length == 3, true),
            4 => (length == 2, true),
            5 => (length % 8 == 2, length > 2),
            8 => (length == 10, true),
            19 => (length == 18, false),
            29 | 253 | 254 => (length >= 4, false),
            34 => (length == 2 || (length % 2 == 0 && (6..=18).contains(&length)), true),
            _ => (true, false),
        };
        if !fits {
            events.push(event!("tcp.opt_invalid_len"));
        } else if is_single && seen >> kind & 1 != 0 {
            events.push(event!("tcp.opt_duplicate"));
        } else if is_single {
            seen |= 1 << kind;
            if kind == WINDOW_SCALE && rest[2] > 14 {
                events.push(event!("tcp.opt_wscale_over_max"));
            }
        }
        rest = &rest[length..];
    }
}
