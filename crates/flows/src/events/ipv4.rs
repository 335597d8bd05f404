//! The events of IPv4's header and options.

use std::ops::RangeInclusive;

use super::{Events, event};
use crate::decode::be16;

const RECORD_ROUTE: u8 = 7;
const TIMESTAMP: u8 = 68;
const LOOSE_ROUTE: u8 = 131;
const CIPSO: u8 = 134;
const STRICT_ROUTE: u8 = 137;

/// The options that are known, and the lengths that their RFCs allow.
const OPTIONS: [(u8, RangeInclusive<usize>); 10] = [
    (RECORD_ROUTE, 3..=40),
    // Quick-Start
    (25, 8..=40),
    (TIMESTAMP, 5..=40),
    // Basic security
    (130, 3..=40),
    (LOOSE_ROUTE, 3..=40),
    // Extended security
    (133, 3..=40),
    (CIPSO, 10..=40),
    // Stream id
    (136, 4..=4),
    (STRICT_ROUTE, 3..=40),
    // Router alert
    (148, 4..=4),
];

/// Returns whether the packet is all there. One that was put together has its first fragment's
/// header, which has had its events.
pub fn check(bytes: &[u8], is_reassembled: bool, events: &mut Events) -> bool {
    let header = bytes.first().map_or(0, |it| usize::from(it & 0x0f) * 4);
    let length = usize::from(be16(bytes, 2).unwrap_or(0));
    events.push(match () {
        () if bytes.len() < 20 => event!("ipv4.pkt_too_small"),
        () if bytes[0] >> 4 != 4 => event!("ipv4.wrong_ip_version"),
        () if header < 20 => event!("ipv4.hlen_too_small"),
        () if length < header => event!("ipv4.iplen_smaller_than_hlen"),
        () if length > bytes.len() => event!("ipv4.trunc_pkt"),
        () => {
            if !is_reassembled {
                check_options(&bytes[20..header], events);
            }
            return true;
        }
    });
    false
}

fn check_options(mut rest: &[u8], events: &mut Events) {
    if !rest.len().is_multiple_of(8) {
        events.push(event!("ipv4.opt_pad_required"));
    }
    let mut seen = [false; OPTIONS.len()];
    loop {
        let option = match *rest {
            [] | [0, ..] => return,
            [1, ..] => &rest[..1],
            [_] => return events.push(event!("ipv4.opt_eol_required")),
            [_, length, ..] => match rest.get(..length.into()).filter(|_| length >= 2) {
                Some(option) => option,
                None => return events.push(event!("ipv4.opt_invalid_len")),
            },
        };
        rest = &rest[option.len()..];
        events.extend(match OPTIONS.iter().position(|(kind, _)| *kind == option[0]) {
            None => (option != [1]).then_some(event!("ipv4.opt_invalid")),
            Some(known) if std::mem::replace(&mut seen[known], true) => {
                Some(event!("ipv4.opt_duplicate"))
            }
            Some(known) if !OPTIONS[known].1.contains(&option.len()) => {
                Some(event!("ipv4.opt_invalid_len"))
            }
            Some(_) => (!is_well_formed(option)).then_some(event!("ipv4.opt_malformed")),
        });
    }
}

/// For an option of a length that it may have.
fn is_well_formed(option: &[u8]) -> bool {
    // A pointer counts from 1, and names the next free entry.
    let points_at_entry = |first: usize, entry: usize| {
        let pointer = usize::from(option[2]);
        (first..=option.len() + 1).contains(&pointer) && (pointer - first).is_multiple_of(entry)
    };
    match option[0] {
        RECORD_ROUTE | LOOSE_ROUTE | STRICT_ROUTE => points_at_entry(4, 4),
        TIMESTAMP => points_at_entry(5, if matches!(option[3] & 0x0f, 1 | 3) { 8 } else { 4 }),
        CIPSO => {
            let mut tags = &option[6..];
            while let [1 | 2 | 5 | 6, length @ 4..=255, 0, ..] | [7, length @ 4..=255, ..] = *tags
                && let Some(rest) = tags.get(length.into()..)
            {
                tags = rest;
            }
            tags.is_empty()
        }
        _ => true,
    }
}
