//! The contract with the kernel stage: which flows are bypassed, and how they are taken up again.

use sanitizer_ids::{Bypass, Progress, Resumed, Side, StreamBypass};
use sanitizer_signatures::AppProtocol;
use sanitizer_signatures::state;

use crate::rig::*;

/// A connection whose protocol is unknown, and that is bypassed.
fn released(rules: &str) -> (Rig, Talk) {
    let mut rig = Rig::new(rules);
    let mut talk = Talk::new();
    for (side, flags, text) in
        [(CLIENT, SYN, ""), (SERVER, SYN | ACK, ""), (CLIENT, ACK, "\u{7f}~~~~~~~~~~~~~~~")]
    {
        assert_eq!(rig.send(&talk.next(side, flags, text.as_bytes())).bypass, None);
    }
    let [sender, receiver] = [Side { packets: 2, bytes: 124, ..Side::default() }; 2];
    let progress = Some(Progress { sender, receiver, ..Progress::default() });
    let release = rig.send_with(&talk.data(SERVER, b"\x7f~~~~~~~~~~~~~~~"), progress).bypass;
    let expected = Bypass {
        variables: 0,
        streams: [(SERVER, 16), (CLIENT, 0)].map(|(side, message_bytes)| {
            Some(StreamBypass {
                next_sequence: talk.sequences[side],
                message_bytes,
                skippable: u64::MAX,
            })
        }),
        sender_is_client: false,
        app_protocol: None,
        ignores_payload: false,
        is_passed: false,
        window_scales: None,
    };
    assert_eq!(release, Some(expected));
    (rig, talk)
}

/// Sends the client's next segment after `unseen` bytes that end with `tail`.
fn resume(rig: &mut Rig, talk: &mut Talk, unseen: usize, tail: &[u8], data: &[u8]) {
    talk.skip(CLIENT, unseen);
    let [sender, receiver] = talk.sequences.map(|next| Side {
        next_sequence: Some(next),
        packets: 900,
        bytes: 90_000,
        last_segment: None,
    });
    let resumed = Some(Resumed { history: tail, ..Resumed::default() });
    let outcome = rig.send_with(
        &talk.data(CLIENT, data),
        Some(Progress { sender, receiver, resumed, ..Progress::default() }),
    );
    assert!(outcome.bypass.is_some());
}

#[test]
fn a_pattern_may_begin_in_bytes_that_went_by_unseen() {
    for unseen in [6, 1_000, 3_000_000_000] {
        let (mut rig, mut talk) = released(&rules(&[r#"content:"evil payload";"#]));
        resume(&mut rig, &mut talk, unseen, b"~~~evil p", b"ayload");
        assert_eq!(rig.alerts[0]["flow"]["pkts_toclient"], 900);
        assert_eq!((rig.finish(), rig.engine.counters().tracking.stream_gaps), (vec![1], 0));
    }
}

#[test]
fn bytes_before_and_after_unseen_ones_are_not_joined() {
    let (mut rig, mut talk) = released(&rules(&[r#"content:"evil payload";"#]));
    rig.send(&talk.data(CLIENT, b"evil p"));
    resume(&mut rig, &mut talk, 500, b"", b"ayload");
    assert_eq!(rig.finish(), NONE);
}

#[test]
fn unseen_bytes_of_both_sides_count_in_stream_size() {
    let rule = r#"content:"now"; stream_size:client,=,1020; stream_size:server,=,2017;"#;
    let (mut rig, mut talk) = released(&rules(&[rule]));
    talk.skip(SERVER, 2_000);
    resume(&mut rig, &mut talk, 1_000, b"", b"now");
    assert_eq!(rig.sids(), [1]);
}

#[test]
fn a_flow_is_held_for_a_hole_and_goes_back_with_the_bits_that_rules_require() {
    let (mut rig, mut talk) = released(&rules(&[
        r#"content:"idle"; flowbits:set,idle; noalert;"#,
        r#"content:"start"; flowbits:set,wanted; noalert;"#,
        r#"content:"stop"; flowbits:isset,wanted; flowbits:isnotset,other; flowbits:unset,wanted;"#,
    ]));
    assert_eq!(rig.send(&talk.at(CLIENT, 2, ACK, b"le")).bypass, None);
    let wanted = state::mask([state::name_key("wanted")]);
    for (text, variables) in [("idle", 0), ("start", wanted), ("more", wanted), ("stop", 0)] {
        let release = rig.send(&talk.data(CLIENT, text.as_bytes())).bypass;
        assert_eq!(release.map(|it| it.variables), Some(variables), "{text}");
    }
}

#[test]
fn a_flow_is_held_while_its_parser_wants_bytes() {
    let mut rig = Rig::new("");
    let mut talk = rig.connect(Talk::new());
    for (side, text) in [
        (CLIENT, "GET / HTTP/1.1\r\n\r\n"),
        (SERVER, "HTTP/1.1 204 No Content\r\n\r\n"),
        (CLIENT, "GET / HTTP/1.1\r\nUpgrade: websocket\r\n\r\n"),
    ] {
        assert_eq!(rig.send(&talk.data(side, text.as_bytes())).bypass, None);
    }
    let outcome = rig.send(&talk.data(SERVER, b"HTTP/1.1 101 Switching Protocols\r\n\r\n"));
    assert_eq!(outcome.bypass.unwrap().app_protocol, Some(AppProtocol::named("http")));
}

#[test]
fn a_side_that_talks_alone_is_not_held_for_long() {
    let mut rig = Rig::new("");
    let mut talk = rig.connect(Talk::new());
    let released = [0; 5].map(|_| rig.send(&talk.data(CLIENT, &[0x7f; 1_000])).bypass.is_some());
    assert_eq!(released, [false, false, false, false, true]);
    assert!(rig.send(&Talk::new().udp(CLIENT, b"whatever")).bypass.is_some());
}

#[test]
fn a_flow_is_held_until_a_wild_acknowledgement_is_taken_back() {
    let (mut rig, talk) = released(&rules(&[r#"content:"evil";"#]));
    let mut forger = talk.clone();
    forger.skip(SERVER, 1_000_000);
    assert_eq!(rig.send(&forger.at(CLIENT, 0, ACK, b"")).bypass, None);
    assert!(rig.send(&talk.at(CLIENT, 0, ACK, b"")).bypass.is_some());
}

#[test]
fn what_the_kernel_has_kept_is_forgotten_too_once_a_flow_is_dormant() {
    let (mut rig, mut talk) = released(&rules(&[r#"content:"evil payload";"#]));
    talk.skip(CLIENT, 6);
    rig.wait(700);
    let receiver = Side {
        next_sequence: Some(talk.sequences[CLIENT]),
        packets: 9,
        bytes: 900,
        last_segment: None,
    };
    let sender = Side { next_sequence: None, ..receiver };
    rig.send_with(
        &talk.data(SERVER, b"~"),
        Some(Progress { sender, receiver, ..Progress::default() }),
    );
    resume(&mut rig, &mut talk, 0, b"evil p", b"ayload");
    assert_eq!(rig.finish(), NONE);
}
