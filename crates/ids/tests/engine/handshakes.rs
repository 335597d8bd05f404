//! Handshakes of every shape, ports that are used again, and connections that stop fitting.

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use sanitizer_ids::{Ruling, Settings};

use crate::rig::*;

const RULES: &str = r#"
    drop http any any -> any any (flow:established,to_server; http.uri; content:"/evil"; sid:1;)
    alert http any any -> any any (flow:established,to_client; http.stat_code; content:"404"; sid:2;)"#;

/// How far another initial sequence number is from the one that is taken.
const OFFSETS: [i32; 8] = [1, -1, 10, -700, 70_000, 90_000_000, -90_000_000, i32::MIN];

/// The two ends before their handshake.
fn ends(client: i32, server: i32) -> Talk {
    let mut talk = Talk::new();
    talk.skip(CLIENT, client as usize);
    talk.skip(SERVER, server as usize);
    talk
}

fn syn(talk: &Talk, side: usize) -> Vec<u8> {
    talk.at(side, 0, SYN, b"")
}

fn syn_ack(talk: &Talk, side: usize) -> Vec<u8> {
    let mut talk = talk.clone();
    talk.skip(1 - side, 1);
    talk.at(side, 0, SYN | ACK, b"")
}

fn opened(mut talk: Talk) -> Talk {
    [CLIENT, SERVER].into_iter().for_each(|side| talk.skip(side, 1));
    talk
}

fn exchange(rig: &mut Rig, talk: &mut Talk, path: &str, status: u16) {
    for piece in ["GET ", &path[..2], &path[2..], " HTTP/1.1\r\n\r\n"] {
        rig.send(&talk.data(CLIENT, piece.as_bytes()));
    }
    for piece in ["HTTP/1.1 ".into(), format!("{status} So\r\nContent-Length: 0\r\n\r\n")] {
        rig.send(&talk.data(SERVER, piece.as_bytes()));
    }
    rig.send(&talk.data(CLIENT, b""));
}

/// Asserts that both directions are parsed, at once and not only at the flow's end.
#[track_caller]
fn assert_is_followed(rig: &mut Rig, talk: &mut Talk, case: impl std::fmt::Debug) {
    exchange(rig, talk, "/evil", 404);
    assert_eq!(rig.sids(), [1, 2], "{case:?}");
}

#[test]
fn any_of_several_syns_and_syn_acks_may_be_taken() {
    for seed in 0..400 {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let taken = ends(0, 0);
        let (mut syns, mut answers) = (vec![syn(&taken, CLIENT)], vec![syn_ack(&taken, SERVER)]);
        for _ in 0..random.random_range(1..5) {
            let [client, server] = [0; 2].map(|_| *OFFSETS.choose(random).unwrap());
            let other = ends(if random.random() { client } else { 0 }, server);
            syns.push(syn(&other, CLIENT));
            answers.extend(random.random::<bool>().then(|| syn_ack(&other, SERVER)));
        }
        let mut frames = [syns, answers].concat();
        frames.shuffle(random);
        let mut rig =
            Rig::with(RULES, Settings { midstream: random.random(), ..Settings::default() });
        frames.iter().for_each(|frame| _ = rig.send(frame));
        assert_is_followed(&mut rig, &mut opened(taken), seed);
        assert_eq!(
            (&rig.proofs[..], rig.engine.counters().tracking.flows_created),
            (&[true; 2][..], 1)
        );
    }
}

#[test]
fn so_may_one_of_more_than_are_remembered() {
    for taken in [0, 20, 39] {
        let mut rig = Rig::new(RULES);
        rig.send(&syn(&ends(0, 0), CLIENT));
        (0..40).for_each(|index| _ = rig.send(&syn_ack(&ends(0, index * 1_000_000), SERVER)));
        assert_is_followed(&mut rig, &mut opened(ends(0, taken * 1_000_000)), taken);
    }
}

#[test]
fn a_syn_or_syn_ack_that_comes_late_changes_nothing() {
    for (offset, rounds) in OFFSETS.into_iter().flat_map(|it| [(it, 0), (it, 1)]) {
        let mut rig = Rig::new(RULES);
        let mut talk = rig.connect(Talk::new());
        (0..rounds).for_each(|_| exchange(&mut rig, &mut talk, "/good", 200));
        for other in [ends(0, offset), ends(offset, offset)] {
            rig.send(&syn(&other, CLIENT));
            rig.send(&syn_ack(&other, SERVER));
        }
        assert_is_followed(&mut rig, &mut talk, (offset, rounds));
    }
}

#[test]
fn both_ends_may_send_a_syn() {
    let talk = Talk::new();
    let bare_ack = opened(talk.clone()).at(SERVER, -1, ACK, b"");
    let [syn_c, syn_s] = [CLIENT, SERVER].map(|side| syn(&talk, side));
    let [answer_c, answer_s] = [CLIENT, SERVER].map(|side| syn_ack(&talk, side));
    let (forged, last) = (syn(&ends(0, 77), SERVER), opened(talk.clone()).data(SERVER, b""));
    for (name, frames) in [
        ("simultaneous", vec![&syn_c, &syn_s, &answer_c, &answer_s]),
        ("crossed", vec![&syn_c, &syn_s, &answer_s, &answer_c]),
        ("split", vec![&syn_c, &syn_s, &answer_c, &last]),
        ("split in five", vec![&syn_c, &bare_ack, &syn_s, &answer_c, &last]),
        ("a forged one first", vec![&forged, &syn_c, &answer_s]),
    ] {
        let mut rig = Rig::new(RULES);
        frames.into_iter().for_each(|frame| _ = rig.send(frame));
        assert_is_followed(&mut rig, &mut opened(talk.clone()), name);
    }
}

#[test]
fn any_part_of_a_handshake_may_be_missing_and_any_connection_may_have_had_the_ports() {
    let closings = [&[(CLIENT, FIN | ACK), (SERVER, FIN | ACK)][..], &[(SERVER, RST)], &[]];
    let starts = [(0, 1 << 30), (-5_000, -5_000), (1 << 29, 1 << 28), (i32::MIN, -70_000_000)];
    for (seen, closing) in (0..8).flat_map(|seen| [0, 1, 2, 3].map(|it| (seen, closings.get(it)))) {
        // Nothing but its handshake tells a connection from an older one with the same number.
        for (client, server) in starts.into_iter().filter(|start| start.0 != 0 || seen & 2 != 0) {
            let mut rig = Rig::new(RULES);
            if let Some(closing) = closing {
                let mut old = rig.connect(Talk::new());
                exchange(&mut rig, &mut old, "/good", 200);
                closing.iter().for_each(|&(side, flags)| _ = rig.send(&old.next(side, flags, b"")));
            }
            let new = ends(client, server);
            let mut talk = opened(new.clone());
            let handshake = [syn(&new, CLIENT), syn_ack(&new, SERVER), talk.data(CLIENT, b"")];
            for (_, frame) in handshake.iter().enumerate().filter(|(it, _)| seen >> it & 1 != 0) {
                rig.send(frame);
            }
            assert_is_followed(&mut rig, &mut talk, (seen, closing, client));
            assert_is_followed(&mut rig, &mut talk, (seen, closing, client, "again"));
        }
    }
}

#[test]
fn a_connection_whose_numbers_jump_is_picked_up_again() {
    let jumps = [0, 3_000, 90_000_000, -90_000_000, i32::MIN];
    for (client, server) in jumps.into_iter().flat_map(|client| jumps.map(|it| (client, it))) {
        let mut rig = Rig::new(RULES);
        let mut talk = rig.connect(Talk::new());
        exchange(&mut rig, &mut talk, "/good", 200);
        talk.skip(CLIENT, client as usize);
        talk.skip(SERVER, server as usize);
        for round in 0..2 {
            assert_is_followed(&mut rig, &mut talk, (client, server, round));
        }
    }
}

#[test]
fn a_forged_conversation_between_the_same_ports_does_not_split_a_request() {
    let mut rig = Rig::new(RULES);
    let mut talk = rig.connect(Talk::new());
    rig.send(&talk.data(CLIENT, b"GET /ev"));
    exchange(&mut rig, &mut ends(i32::MIN, i32::MIN), "/good", 200);
    rig.send(&talk.data(CLIENT, b"il HTTP/1.1\r\n\r\n"));
    assert_eq!(rig.sids(), [1]);
}

#[test]
fn a_forger_can_neither_block_a_connection_nor_reserve_its_ports() {
    let forged = ends(i32::MIN, i32::MIN).data(CLIENT, b"GET /evil HTTP/1.1\r\n\r\n");
    let mut rig = Rig::inline(RULES);
    let mut talk = rig.connect(Talk::new());
    let outcome = rig.send(&forged);
    assert_eq!((outcome.drop, outcome.ruling), (true, None));
    assert!(!rig.send(&talk.data(CLIENT, b"GET /good HTTP/1.1\r\n\r\n")).drop);

    let (mut rig, mut talk) = (Rig::inline(RULES), Talk::new());
    assert!(matches!(rig.send(&forged).ruling, Some(Ruling::Blocked { sid: 1, .. })));
    assert!(!rig.send(&talk.next(CLIENT, SYN, b"")).drop);
    assert!(rig.send(&forged).drop, "a SYN alone lifts nothing");
    assert!(matches!(
        rig.send(&talk.next(SERVER, SYN | ACK, b"")).ruling,
        Some(Ruling::Renewed(_))
    ));
    assert!(!rig.send(&talk.data(CLIENT, b"GET /good HTTP/1.1\r\n\r\n")).drop);
}
