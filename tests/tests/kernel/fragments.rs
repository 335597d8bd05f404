//! Later fragments follow their first, and may not cover what has passed.

use sanitizer_policy::DropReason::{self, *};
use sanitizer_tests::packet::*;

use crate::cases::both_families;
use crate::connections::{FIREWALL, Tracked};

/// The drop of a fragment with this many units of 8 bytes.
fn fate(
    host: &mut Tracked,
    whole: &Packet,
    offset: u16,
    units: usize,
    more: bool,
) -> Option<DropReason> {
    let piece = Packet {
        fragment: Some((offset, more)),
        payload: vec![0; 8 * (units - 1)],
        ..whole.clone()
    };
    host.receive(&piece).verdict.err()
}

#[test]
fn later_fragments_follow_their_first() {
    let host = &mut Tracked::with(FIREWALL);
    for wanted in both_families(UDP) {
        let unwanted = Packet { ports: (1, 9), id: 2, ..wanted.clone() };
        assert_eq!(
            fate(host, &wanted, 4, 4, true),
            Some(DefaultAction),
            "it is ahead of its first"
        );
        assert_eq!(fate(host, &wanted, 0, 4, true), None);
        assert_eq!(fate(host, &unwanted, 0, 4, true), Some(DefaultAction));
        assert_eq!(fate(host, &wanted, 8, 4, false), None);
        assert_eq!(fate(host, &unwanted, 4, 4, false), Some(FirstFragmentDropped));
        assert_eq!(fate(host, &wanted, 8, 4, false), Some(DefaultAction), "each follows only once");
        assert_eq!(fate(host, &wanted, 4, 4, true), None);
        assert_eq!(fate(host, &wanted, 12, 4, true), Some(DefaultAction), "the datagram is whole");
        host.wait(35);
        assert_eq!(fate(host, &unwanted, 4, 4, false), Some(DefaultAction));
    }
}

#[test]
fn overlaps_are_dropped_in_any_order_and_an_id_can_be_used_again() {
    let host = &mut Tracked::with(r#""scrub": {"normalize": "drop_overlapping_fragments"}"#);
    for whole in [both_families(UDP), both_families(UDP)].concat() {
        assert_eq!(fate(host, &whole, 8, 4, false), None);
        assert_eq!(fate(host, &whole, 0, 9, true), Some(OverlappingFragment));
        assert_eq!(fate(host, &whole, 0, 4, true), None);
        assert_eq!(fate(host, &whole, 3, 2, true), Some(OverlappingFragment));
        assert_eq!(fate(host, &whole.reversed(), 0, 1, false), None);
        assert_eq!(fate(host, &whole, 4, 4, true), None);
    }
}
