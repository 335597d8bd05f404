//! Fragments reach open ports in any order, and no datagram a closed one.

use rand::seq::SliceRandom;
use sanitizer_policy::DropReason::{self, *};
use sanitizer_tests::packet::*;
use sanitizer_tests::random::Random;

use crate::cases::both_families;
use crate::connections::{FIREWALL, Tracked};

/// The drop of a fragment with this many units of 8 bytes.
fn verdict(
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

/// Ways to open port 80 and no other.
const POLICIES: [&str; 5] = [
    FIREWALL,
    r#""scrub": {"profile": "strict"}, "rules": [
        {"state": "established", "action": "pass"}, {"dst_port": 80, "action": "pass"}, {"action": "drop"}]"#,
    r#""rules": [{"dst_port": 80, "action": "pass"}, {"state": "new", "action": "drop"}]"#,
    r#""default_action": "drop", "rules": [{"dst_port": 80, "action": "pass"}]"#,
    r#""rules": [{"dst_port": 80, "action": "pass"}, {"protocol": "udp", "action": "drop"}]"#,
];

fn passing(host: &mut Tracked, frames: &[Vec<u8>]) -> Vec<bool> {
    frames.iter().map(|frame| host.kernel.run_as(host.arrival, frame).verdict.is_ok()).collect()
}

fn datagram(plain: &Packet, id: u16, port: u16, bytes: usize) -> Packet {
    Packet { id, ports: (id, port), payload: vec![0; bytes], ..plain.clone() }
}

#[test]
fn any_order_reaches_an_open_port_and_none_a_closed_one() {
    for (seed, policy) in POLICIES.into_iter().enumerate() {
        let (host, mut random) = (&mut Tracked::with(policy), Random::new(seed as u64));
        for id in 1..60 {
            let (plain, port) = (random.pick(&both_families(UDP)), random.pick(&[80, 81]));
            let whole = datagram(&plain, id, port, random.pick(&[1500, 4000, 65_000]));
            let mut frames = whole.fragments(random.pick(&[69, 185]));
            let first = frames[0].clone();
            match id % 4 {
                0 => frames.reverse(),
                // Every other one first, which leaves the most gaps.
                1 => {
                    frames = [1, 0]
                        .iter()
                        .flat_map(|&skip| frames.iter().skip(skip).step_by(2))
                        .cloned()
                        .collect()
                }
                _ => frames.shuffle(&mut random.0),
            }
            let first_at = frames.iter().position(|frame| *frame == first).unwrap();
            let expected = Vec::from_iter((0..frames.len()).map(|at| port == 80 || at < first_at));
            assert_eq!(passing(host, &frames), expected, "{policy}: {id}");
            host.wait(1);
        }
    }
}

#[test]
fn later_fragments_follow_their_first() {
    let host = &mut Tracked::with(FIREWALL);
    for wanted in both_families(UDP) {
        let unwanted = Packet { ports: (1, 9), id: 2, ..wanted.clone() };
        assert_eq!(verdict(host, &wanted, 0, 4, true), None);
        assert_eq!(verdict(host, &unwanted, 0, 4, true), Some(DefaultAction));
        assert_eq!(verdict(host, &wanted, 8, 4, false), None);
        assert_eq!(verdict(host, &unwanted, 4, 4, false), Some(FirstFragmentDropped));
        assert_eq!(
            verdict(host, &wanted, 8, 4, false),
            Some(DefaultAction),
            "each follows only once"
        );
        assert_eq!(verdict(host, &wanted, 4, 4, true), None);
        assert_eq!(verdict(host, &unwanted, 4, 4, false), None, "its id is free again");
    }
}

#[test]
fn an_early_fragment_cannot_rewrite_the_header_of_its_first() {
    let host = &mut Tracked::with(FIREWALL);
    for plain in both_families(TCP) {
        let frames = Packet { flags: SYN, payload: vec![0; 12], ..plain };
        assert_eq!(passing(host, &frames.fragments(1)[1..2]), [true]);
        let first = host.kernel.run_as(host.arrival, &frames.fragments(3)[0]);
        assert_eq!(first.verdict, Err(OverlappingFragment));
    }
}

#[test]
fn a_drop_that_no_first_fragment_escapes_takes_the_later_ones_too() {
    for rule in [r#""src": "192.0.2.1""#, r#""fragment": "later""#, r#""fragment": true"#] {
        let rules = format!(r#""rules": [{{{rule}, "action": "drop"}}, "#);
        let host = &mut Tracked::with(&FIREWALL.replace(r#""rules": ["#, &rules));
        assert_eq!(verdict(host, &Packet::v4(UDP), 4, 4, false), Some(Rule), "{rule}");
    }
    let host = &mut Tracked::with(r#""default_action": "drop""#);
    assert_eq!(verdict(host, &Packet::v4(UDP), 4, 4, false), Some(DefaultAction));
}

#[test]
fn first_and_later_match_their_own() {
    for (value, expected) in [("first", [true, false, true]), ("later", [true, true, false])] {
        let host = &mut Tracked::with(&format!(
            r#""rules": [{{"fragment": "{value}", "action": "drop"}}]"#
        ));
        for plain in both_families(UDP) {
            let whole = datagram(&plain, 1, 80, 100);
            assert_eq!(
                passing(host, &[vec![whole.frame()], whole.fragments(8)].concat()),
                expected
            );
        }
    }
}

#[test]
fn fragments_without_a_first_cannot_fill_the_hosts_memory() {
    let host = &mut Tracked::with(FIREWALL);
    let frames = |id| datagram(&Packet::v4(UDP), id, 80, 2952).fragments(185);
    let reversed = |id| Vec::from_iter(frames(id).into_iter().rev());
    assert!(
        (1..2000).all(|id| passing(host, &reversed(id)) == [true; 2]),
        "these give their room back"
    );

    let orphans = Vec::from_iter((2000..4000).map(|id| frames(id).remove(1)));
    let passed = passing(host, &orphans).into_iter().filter(|&it| it).count();
    assert_eq!(passed, (2 << 20) / (1480 + 768));
    assert_eq!(passing(host, &frames(1)), [true; 2]);
    host.wait(2);
    assert_eq!(passing(host, &reversed(2)), [true; 2]);
}

#[test]
fn overlaps_are_dropped_in_any_order_and_an_id_can_be_used_again() {
    let host = &mut Tracked::with(r#""scrub": {"normalize": "drop_overlapping_fragments"}"#);
    for whole in [both_families(UDP), both_families(UDP)].concat() {
        assert_eq!(verdict(host, &whole, 8, 4, false), None);
        assert_eq!(verdict(host, &whole, 0, 9, true), Some(OverlappingFragment));
        assert_eq!(verdict(host, &whole, 0, 4, true), None);
        assert_eq!(verdict(host, &whole, 3, 2, true), Some(OverlappingFragment));
        assert_eq!(verdict(host, &whole.reversed(), 0, 1, false), None);
        assert_eq!(verdict(host, &whole, 4, 4, true), None);
    }
}
