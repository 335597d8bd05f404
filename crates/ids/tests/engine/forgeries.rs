//! Which alerts may ban their source.

use sanitizer_ids::Way;

use crate::rig::*;

const EVIL: &str = r#"alert ip any any -> any any (content:"evil"; sid:1;)"#;

/// A connection on which each side has sent 100,000 bytes.
fn busy(rules: &str) -> (Rig, Talk) {
    let mut rig = Rig::new(rules);
    let mut talk = rig.connect(Talk::new());
    for side in [CLIENT, SERVER, CLIENT, SERVER] {
        rig.send(&talk.data(side, &[0x7f; 50_000]));
    }
    (rig, talk)
}

fn proofs(mut rig: Rig) -> Vec<bool> {
    rig.finish();
    rig.proofs
}

#[test]
fn only_a_whole_handshake_vouches_for_the_addresses() {
    for (steps, guess, expected) in [
        (&[(CLIENT, SYN), (SERVER, SYN | ACK)][..], 0, true),
        (&[(CLIENT, SYN), (SERVER, SYN | ACK)], 1_000, false),
        (&[(CLIENT, SYN), (SERVER, SYN | ACK)], 1 << 30, false),
        (&[(CLIENT, SYN)], 0, false),
        (&[(SERVER, SYN | ACK)], 0, false),
        (&[(CLIENT, ACK), (SERVER, ACK), (CLIENT, ACK)], 0, false),
    ] {
        let (mut rig, mut talk) = (Rig::new(EVIL), Talk::new());
        for &(side, flags) in steps {
            rig.send(&talk.next(side, flags, if flags == ACK { b"hello" } else { b"" }));
        }
        talk.skip(SERVER, guess);
        rig.send(&talk.data(CLIENT, b"evil"));
        assert_eq!(proofs(rig), [expected], "{steps:?}");
    }
}

#[test]
fn a_handshake_whose_packets_all_come_one_way_vouches_for_nothing() {
    let (wire, other) = (Way::Link(2), Way::Link(3));
    for (ways, expected) in [
        ([wire, Way::Sent, wire], true),
        ([Way::Sent, wire, Way::Sent], true),
        ([wire, other, wire], true),
        ([wire, wire, wire], false),
        ([wire, wire, Way::Sent], false),
    ] {
        let (mut rig, mut talk) = (Rig::new(EVIL), Talk::new());
        for (way, (side, flags, data)) in ways.into_iter().zip([
            (CLIENT, SYN, ""),
            (SERVER, SYN | ACK, ""),
            (CLIENT, ACK, "evil"),
        ]) {
            rig.way = way;
            rig.send(&talk.next(side, flags, data.as_bytes()));
        }
        assert_eq!(proofs(rig), [expected], "{ways:?}");
    }

    let (mut rig, mut talk) = (Rig { way: wire, ..Rig::new(EVIL) }, Talk::new());
    rig.send(&talk.next(CLIENT, SYN, b""));
    rig.way = Way::Sent;
    rig.send(&talk.at(SERVER, 1 << 28, SYN | ACK, b""));
    rig.way = wire;
    rig.send(&talk.next(SERVER, SYN | ACK, b""));
    rig.send(&talk.data(CLIENT, b"evil"));
    assert_eq!(proofs(rig), [false], "a forged answer beside the host's own");
}

#[test]
fn a_segment_with_a_wrong_number_proves_nothing_whenever_it_matches() {
    let wrong = [70_000, 1 << 20, 1 << 29, i32::MIN, -200_000];
    let mut guesses = vec![(0, 1), (-1_000, 0)];
    guesses.extend(wrong.into_iter().flat_map(|it| [(it, 0), (0, it), (it, it)]));
    let waiting = r#"alert tcp any any -> any any (content:"evil"; content:!"good"; sid:1;)"#;
    let on_packets = r#"alert tcp any any -> any any (content:"evil"; dsize:4; sid:1;)"#;
    for flags in [RST, RST | ACK, ACK, FIN | ACK, SYN, SYN | ACK, 0] {
        for &(sequence, acknowledgement) in &guesses {
            let run = |rule| {
                let (mut rig, mut talk) = busy(rule);
                talk.skip(SERVER, acknowledgement as usize);
                rig.send(&talk.at(CLIENT, sequence, flags, b"evil"));
                proofs(rig)
            };
            let proofs = [EVIL, waiting, on_packets].map(run).concat();
            let case = (flags, sequence, acknowledgement);
            assert!(!proofs.is_empty() && !proofs.contains(&true), "{case:?}: {proofs:?}");
        }
    }
}

#[test]
fn the_ends_own_segments_prove_their_source_also_beside_forged_ones() {
    for side in [CLIENT, SERVER] {
        let (mut rig, mut talk) = busy(EVIL);
        for (ahead, flags) in [(1 << 29, ACK), (i32::MIN, ACK), (9, RST), (9, SYN)] {
            rig.send(&talk.at(side, ahead, flags, b"junk"));
        }
        let pieces = [&b"ev"[..], b"il", &[0; 50_000], &[0; 50_000], b"."];
        let mut frames = pieces.map(|piece| talk.data(side, piece));
        frames.rotate_left(1);
        frames.iter().for_each(|frame| _ = rig.send(frame));
        assert_eq!(rig.proofs, [true]);
    }
}

#[test]
fn forged_bytes_that_the_stream_grows_into_prove_nothing() {
    let (mut rig, mut talk) = busy(EVIL);
    let mut forger = talk.clone();
    forger.skip(SERVER, 1 << 30);
    rig.send(&forger.at(CLIENT, 1_000, ACK, b"evil"));
    rig.send(&talk.data(CLIENT, &[0x7f; 1_000]));
    assert_eq!(rig.proofs, [false]);
}

#[test]
fn nor_do_streams_that_a_forger_has_moved_to_numbers_of_its_own() {
    let (mut rig, mut talk) = busy(EVIL);
    for side in [CLIENT, SERVER] {
        talk.skip(side, 500_000);
    }
    for side in [CLIENT, SERVER].repeat(4) {
        rig.send(&talk.data(side, &[0x7f; 50_000]));
    }
    rig.send(&talk.data(CLIENT, b"evil"));
    assert_eq!(rig.proofs, [false]);
}

#[test]
fn nor_does_an_icmp_error_or_a_whole_connection_in_a_tunnel() {
    let (mut rig, talk) = busy(EVIL);
    let quoted = &talk.at(SERVER, 0, ACK, b"evil")[14..];
    rig.send(&talk.raw(1, &[&[3, 3, 0, 0, 0, 0, 0, 0], quoted].concat()));
    assert_eq!(rig.proofs, [false]);

    let (mut rig, mut talk) = (Rig::new(&EVIL.replace(" ip ", " tcp ")), Talk::new());
    for (side, flags, data) in [(CLIENT, SYN, ""), (SERVER, SYN | ACK, ""), (CLIENT, ACK, "evil")] {
        let inner = talk.next(side, flags, data.as_bytes());
        rig.send(&Talk::numbered(1).raw(4, &inner[14..]));
    }
    assert_eq!(rig.proofs, [false]);
}
