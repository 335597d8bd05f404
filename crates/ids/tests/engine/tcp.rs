//! Handshakes, gaps, overlaps, and packets that are meant to mislead.

use sanitizer_ids::Settings;

use crate::rig::*;

const EVIL: &str =
    r#"alert tcp any any -> any any (flow:established,to_server; content:"evil payload"; sid:1;)"#;

fn connected(rules: &str) -> (Rig, Talk) {
    let mut rig = Rig::new(rules);
    let talk = rig.connect(Talk::new());
    (rig, talk)
}

const DROP_URI: &str = r#"drop http any any -> any any (flow:established,to_server; http.uri; content:"/evil"; sid:1;)"#;

#[test]
fn a_connection_is_still_followed_after_hours_of_silence() {
    let mut rig = Rig::inline(DROP_URI);
    let mut talk = rig.connect(Talk::new());
    rig.send(&talk.data(CLIENT, b"GET / HTTP/1.1\r\n\r\n"));
    rig.send(&talk.data(SERVER, b"HTTP/1.1 204 No Content\r\n\r\n"));
    rig.wait(7_200);
    assert!(!rig.send(&talk.at(CLIENT, -1, ACK, b"")).drop, "a keep-alive");
    rig.wait(601);
    let request = talk.data(CLIENT, b"GET /evil HTTP/1.1\r\n\r\n");
    assert!(rig.send(&request).drop);

    rig.wait(601);
    rig.send(&talk.at(CLIENT, 77, SYN, b""));
    rig.send(&talk.at(CLIENT, 77, SYN | ACK, b""));
    assert!(rig.send(&request).drop, "the client alone cannot lift the drop");

    rig.send(&talk.data(SERVER, b""));
    assert!(!rig.send(&talk.at(CLIENT, 0, RST, b"")).drop, "the answer to a challenge");
    for side in [CLIENT, SERVER] {
        talk.skip(side, 1 << 30);
    }
    for (side, flags) in [(CLIENT, SYN), (SERVER, SYN | ACK), (CLIENT, ACK)] {
        assert!(!rig.send(&talk.next(side, flags, b"")).drop, "the ports are used again");
    }
    assert!(!rig.send(&talk.data(CLIENT, b"GET / HTTP/1.1\r\n\r\n")).drop);
    assert_eq!(rig.finish(), [1]);
}

#[test]
fn after_a_silence_a_segment_is_inspected_though_the_kernel_passed_some_before_it() {
    let mut rig = Rig::inline(&EVIL.replace("alert", "drop"));
    let mut talk = rig.connect(Talk::new());
    talk.skip(CLIENT, 5_000);
    rig.wait(800);
    assert!(rig.send(&talk.data(CLIENT, b"an evil payload")).drop);
    assert_eq!(rig.finish(), [1]);
}

#[test]
fn a_dormant_flow_keeps_its_protocol_and_makes_no_syn_established() {
    let (mut rig, mut talk) = connected(
        r#"alert ftp any any -> any any (content:"RETR"; sid:1;)
        alert tcp any any -> any any (flow:established; flags:S; sid:2;)"#,
    );
    rig.send(&talk.data(SERVER, b"220 (vsFTPd)\r\n"));
    rig.send(&talk.data(CLIENT, b"USER me\r\n"));
    rig.wait(700);
    rig.send(&talk.at(CLIENT, 77, SYN, b""));
    for (side, line) in [(CLIENT, "NOOP\r\n"), (SERVER, "200 Ok\r\n"), (CLIENT, "RETR a\r\n")] {
        rig.send(&talk.data(side, line.as_bytes()));
    }
    assert_eq!(rig.finish(), [1]);
}

#[test]
fn an_end_cannot_answer_its_own_forged_syn() {
    let (mut rig, mut talk) = connected(EVIL);
    rig.send(&talk.data(CLIENT, b"evil p"));
    for flags in [SYN, SYN | ACK] {
        rig.send(&talk.at(CLIENT, 77, flags, b""));
    }
    rig.send(&talk.data(CLIENT, b"ayload"));
    assert_eq!(rig.finish(), [1]);
}

#[test]
fn forged_packets_do_not_break_a_stream() {
    for (ahead, flags) in
        [(0, RST), (9, RST), (0, FIN | ACK), (77, SYN), (77, SYN | ACK), (1 << 20, ACK)]
    {
        let (mut rig, mut talk) = connected(EVIL);
        rig.send(&talk.data(CLIENT, b"evil p"));
        rig.send(&talk.at(CLIENT, ahead, flags, if flags == ACK { b"junk" } else { b"" }));
        rig.wait(5);
        rig.send(&talk.data(CLIENT, b"ayload"));
        assert_eq!(rig.sids(), [1], "{flags:#x}");
    }
}

#[test]
fn a_request_is_parsed_after_a_forged_end() {
    for flags in [RST, FIN | ACK] {
        let (mut rig, mut talk) =
            connected(r#"alert http any any -> any any (http.uri; content:"/evil"; sid:1;)"#);
        rig.send(&talk.data(CLIENT, b"GET / HTTP/1.1\r\n\r\n"));
        rig.send(&talk.at(CLIENT, 0, flags, b""));
        rig.wait(5);
        rig.send(&talk.data(CLIENT, b"GET /evil HTTP/1.1\r\n\r\n"));
        assert_eq!(rig.sids(), [1], "{flags:#x}");
    }
}

#[test]
fn the_segment_that_starts_first_wins_and_then_the_one_that_came_first() {
    for (segments, expected) in [
        ([(0, "evil "), (0, "good payload")], &[1][..]),
        ([(0, "good "), (0, "evil payload")], &[]),
        ([(5, "junkoad"), (0, "evil payl")], &[1]),
        ([(5, "payload"), (0, "evil junk")], &[]),
    ] {
        let (mut rig, talk) = connected(EVIL);
        for (ahead, text) in segments {
            rig.send(&talk.at(CLIENT, ahead, ACK, text.as_bytes()));
        }
        assert_eq!(rig.finish(), expected, "{segments:?}");
        assert_eq!(rig.engine.counters().tracking.stream_conflicts, 1);
    }
}

#[test]
fn a_hole_is_given_up_when_it_is_acknowledged_or_the_flow_ends() {
    for is_acknowledged in [true, false] {
        let (mut rig, mut talk) = connected(EVIL);
        rig.send(&talk.data(CLIENT, b"evil p"));
        talk.skip(CLIENT, 100);
        for piece in ["ayload, evil", " payload"] {
            rig.send(&talk.data(CLIENT, piece.as_bytes()));
        }
        assert_eq!(rig.sids(), NONE);
        if is_acknowledged {
            rig.send(&talk.data(SERVER, b""));
        } else {
            rig.wait(601);
        }
        assert_eq!((rig.sids(), rig.engine.counters().tracking.stream_gaps), (vec![1], 1));
    }
}

#[test]
fn a_match_is_reported_once_and_a_rule_once_in_each_chunk() {
    let (mut rig, mut talk) = connected(EVIL);
    let first = talk.data(CLIENT, b"evil payload");
    for frame in [&first, &first, &talk.data(CLIENT, b"evil payload")] {
        rig.send(frame);
    }
    assert_eq!(rig.sids(), [1]);
    rig.wait(5);
    rig.send(&talk.data(CLIENT, b"evil payload"));
    assert_eq!(rig.sids(), [1]);
    for frame in [talk.data(CLIENT, &[0; 30_000]), first, talk.data(CLIENT, b"evil payload")] {
        rig.send(&frame);
    }
    assert_eq!(rig.finish(), [1]);
}

#[test]
fn raw_rules_do_not_mix_two_requests() {
    let (mut rig, mut talk) = connected(&rules(&[
        r#"content:"/one"; content:"/two";"#,
        r#"content:"GET /"; content:!"Referer";"#,
        r#"content:"HTTP/1.1";"#,
    ]));
    rig.send(&talk.data(CLIENT, b"GET /one HTTP/1.1\r\nReferer: x\r\n\r\n"));
    assert_eq!(rig.sids(), [3]);
    rig.send(&talk.data(CLIENT, b"GET /two HTTP/1.1\r\n\r\n"));
    assert_eq!(rig.sids(), [2, 3]);
}

#[test]
fn an_upload_without_a_length_ends_at_the_next_request() {
    let (mut rig, mut talk) = connected(&rules(&[r#"content:"/one"; content:"/two";"#]));
    for request in ["POST /one HTTP/1.0\r\n\r\n", "POST /two HTTP/1.0\r\n\r\n"] {
        rig.send(&talk.data(CLIENT, request.as_bytes()));
    }
    assert_eq!(rig.sids(), NONE);
    rig.send(&talk.data(CLIENT, b"a body with /one in it"));
    assert_eq!(rig.sids(), [1]);
}

#[test]
fn anchors_count_from_a_segment_or_a_message() {
    let (mut rig, mut talk) = connected(&rules(&[r#"content:"MAGIC"; offset:2; depth:5;"#]));
    for (side, text, expected) in [
        (CLIENT, "--MAG", &[][..]),
        (CLIENT, "IC", &[1]),
        (CLIENT, "--MAGIC", &[1]),
        (CLIENT, "---MAGIC", &[]),
        (SERVER, "ok", &[]),
        (CLIENT, "-", &[]),
        (CLIENT, "-MAGIC", &[1]),
    ] {
        rig.send(&talk.data(side, text.as_bytes()));
        assert_eq!(rig.sids(), expected, "{text}");
    }
}

#[test]
fn a_match_that_more_bytes_could_undo_waits_for_an_answer_or_a_silence() {
    let (mut rig, mut talk) = connected(&rules(&[r#"content:"over"; endswith;"#]));
    assert_eq!(rig.send(&talk.data(CLIENT, b"game over")).bypass, None);
    assert_eq!(rig.sids(), NONE);
    rig.wait(1);
    assert_eq!(rig.sids(), [1]);
    rig.wait(10);
    rig.send(&talk.data(CLIENT, b"and over"));
    rig.send(&talk.data(SERVER, b"out"));
    assert_eq!(rig.sids(), [1]);
}

#[test]
fn fast_open_data_counts_once_and_may_be_replaced() {
    let request = |path: &str| format!("GET /{path} HTTP/1.1\r\n\r\n").into_bytes();
    for (in_syn, is_accepted) in [("evil", true), ("evil", false), ("good", false)] {
        let mut rig = Rig::new(
            r#"alert http any any -> any any (flow:established; http.uri; content:"evil"; sid:1;)"#,
        );
        let mut talk = Talk::new();
        rig.send(&talk.at(CLIENT, 0, SYN, &request(in_syn)));
        talk.skip(CLIENT, 1 + if is_accepted { request(in_syn).len() } else { 0 });
        rig.send(&talk.next(SERVER, SYN | ACK, b""));
        rig.send(&talk.data(CLIENT, &if is_accepted { Vec::new() } else { request("evil") }));
        assert_eq!(rig.finish(), [1], "{in_syn} {is_accepted}");
    }
}

#[test]
fn a_connection_without_a_handshake_is_picked_up_unless_that_is_turned_off() {
    let rules = r#"alert http any any -> any any (flow:established; http.stat_code; content:"404"; sid:1;)
        alert tcp any any -> any any (content:"Not Found"; sid:2;)"#;
    for (midstream, expected) in [(true, &[1, 2][..]), (false, &[2])] {
        let mut rig = Rig::with(rules, Settings { midstream, ..Settings::default() });
        rig.send(&Talk::new().data(SERVER, b"HTTP/1.1 404 Not Found\r\n\r\n"));
        assert_eq!(rig.alerts[0]["direction"], if midstream { "to_client" } else { "to_server" });
        assert_eq!(rig.finish(), expected);
    }
}

#[test]
fn ports_can_be_used_again_even_if_the_close_was_missed() {
    for closing in [&[(CLIENT, FIN | ACK), (SERVER, FIN | ACK)][..], &[(SERVER, RST)], &[]] {
        let (mut rig, mut talk) = connected(EVIL);
        rig.send(&talk.data(CLIENT, b"evil payload"));
        for &(side, flags) in closing {
            rig.send(&talk.next(side, flags, b""));
        }
        rig.wait(1);
        let mut talk = rig.connect(Talk { sequences: [1 << 31, 1 << 30], ..talk });
        for piece in ["evil p", "ayload"] {
            rig.send(&talk.data(CLIENT, piece.as_bytes()));
        }
        assert_ne!(rig.alerts[0]["flow_id"], rig.alerts[1]["flow_id"]);
        assert_eq!((rig.sids(), rig.engine.counters().tracking.flows_created), (vec![1, 1], 2));
    }
}

#[test]
fn stream_sizes_count_the_syn() {
    let (mut rig, mut talk) =
        connected(&rules(&["stream_size:client,=,6; stream_size:server,<,2;"]));
    for (text, expected) in [("abc", &[][..]), ("de", &[1]), ("f", &[])] {
        rig.send(&talk.data(CLIENT, text.as_bytes()));
        assert_eq!(rig.sids(), expected);
    }
}
