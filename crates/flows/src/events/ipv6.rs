//! The events of IPv6's header and extension headers.

use super::{Events, PacketEvent, event};
use crate::decode::{DESTINATION_OPTIONS, FRAGMENT, HOP_BY_HOP, ROUTING, be16, extension_length};

const AUTHENTICATION: u8 = 51;

/// How often an extension may come, and the event of one more.
const REPEATS: [(u8, u8, PacketEvent); 5] = [
    (HOP_BY_HOP, 1, event!("ipv6.exthdr_dupl_hh")),
    (ROUTING, 1, event!("ipv6.exthdr_dupl_rh")),
    (FRAGMENT, 1, event!("ipv6.exthdr_dupl_fh")),
    (AUTHENTICATION, 1, event!("ipv6.exthdr_dupl_ah")),
    (DESTINATION_OPTIONS, 2, event!("ipv6.exthdr_dupl_dh")),
];

/// The kind of each extension header of a packet, and its bytes unless it is cut short.
pub fn extensions(packet: &[u8]) -> impl Iterator<Item = (u8, Option<&[u8]>)> {
    let mut next = Some((packet[6], &packet[40..]));
    std::iter::from_fn(move || {
        let (kind, rest) = next.take()?;
        let length = extension_length(kind, rest.get(1).copied().unwrap_or(0))?;
        let split = rest.split_at_checked(length);
        let is_last = |header: &[u8]| kind == FRAGMENT && is_part(header);
        next = split.filter(|(header, _)| !is_last(header)).map(|(it, rest)| (it[0], rest));
        Some((kind, split.map(|(header, _)| header)))
    })
}

/// Whether a fragment header has an offset, or says that more follow.
fn is_part(header: &[u8]) -> bool {
    be16(header, 2).is_some_and(|field| field & !6 != 0)
}

/// Returns whether the packet is all there. In one that was put together, the headers up to the
/// fragment header have had their events.
pub fn check(bytes: &[u8], is_reassembled: bool, events: &mut Events) -> bool {
    let length = 40 + usize::from(be16(bytes, 4).unwrap_or(0));
    events.push(match () {
        () if bytes.len() < 40 => event!("ipv6.pkt_too_small"),
        () if bytes[0] >> 4 != 6 => event!("ipv6.wrong_ip_version"),
        () if length > bytes.len() => event!("ipv6.trunc_pkt"),
        () => return check_extensions(&bytes[..length], is_reassembled, events),
    });
    false
}

fn check_extensions(packet: &[u8], mut is_repeated: bool, events: &mut Events) -> bool {
    let (mut counts, mut left) = ([0u8; REPEATS.len()], packet.len() - 40);
    for (kind, header) in extensions(packet) {
        let Some(header) = header else {
            events.push(event!("ipv6.trunc_exthdr"));
            return false;
        };
        left -= header.len();
        if is_repeated {
            is_repeated = kind != FRAGMENT;
            continue;
        }
        if let Some(index) = REPEATS.iter().position(|it| it.0 == kind) {
            if counts[index] == REPEATS[index].1 {
                raise(events, true, REPEATS[index].2);
                continue;
            }
            counts[index] += 1;
        }
        match kind {
            HOP_BY_HOP | DESTINATION_OPTIONS => check_options(kind, &header[2..], events),
            ROUTING => raise(events, header[2] == 0, event!("ipv6.rh_type_0")),
            AUTHENTICATION => {
                raise(events, header[2..4] != [0, 0], event!("ipv6.exthdr_ah_res_not_null"));
            }
            FRAGMENT => {
                let is_ragged = header[3] & 1 != 0 && !left.is_multiple_of(8);
                raise(events, header[1] != 0, event!("ipv6.fh_non_zero_reserved_field"));
                raise(events, !is_part(header), event!("ipv6.exthdr_useless_fh"));
                raise(events, is_ragged, event!("ipv6.frag_invalid_length"));
            }
            _ => {}
        }
    }
    true
}

/// A packet can repeat a fault thousands of times.
fn raise(events: &mut Events, holds: bool, event: PacketEvent) {
    if holds && !events.contains(&event) {
        events.push(event);
    }
}

fn check_options(extension: u8, mut rest: &[u8], events: &mut Events) {
    let [unknown, only_padding] = match extension {
        HOP_BY_HOP => [event!("ipv6.hopopts_unknown_opt"), event!("ipv6.hopopts_only_padding")],
        _ => [event!("ipv6.dstopts_unknown_opt"), event!("ipv6.dstopts_only_padding")],
    };
    let mut has_content = false;
    while let [kind, after @ ..] = rest {
        if *kind == 0 {
            rest = after;
            continue;
        }
        // PadN, router alert, jumbo payload and home address.
        let least = [(1, 0), (5, 2), (0xc2, 4), (0xc9, 16)].into_iter().find(|it| it.0 == *kind);
        let length = after.first().filter(|&&it| least.is_none_or(|(_, least)| it >= least));
        let Some(next) = length.and_then(|&it| after.get(1 + usize::from(it)..)) else {
            return raise(events, true, event!("ipv6.exthdr_invalid_optlen"));
        };
        raise(events, least.is_none(), unknown);
        raise(events, rest.starts_with(&[1, 0]), event!("ipv6.zero_len_padn"));
        (has_content, rest) = (has_content || *kind != 1, next);
    }
    raise(events, !has_content, only_padding);
}
