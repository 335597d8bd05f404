//! `pass` and `drop`.

use crate::rig::*;

const DROP: &str = r#"drop tcp any any -> any any (content:"evil payload"; sid:1;)"#;

#[test]
fn a_match_in_a_stream_drops_the_packet_that_completes_it_and_all_that_follow() {
    let mut rig = Rig::inline(DROP);
    let mut talk = rig.connect(Talk::new());
    assert!(!rig.send(&talk.at(CLIENT, 6, ACK, b"ayload")).drop);
    let completing = talk.data(CLIENT, b"evil p");
    let forged = [RST, SYN].map(|flags| talk.at(CLIENT, 6, flags, b""));
    for frame in [&completing, &forged[0], &forged[1], &completing, &talk.data(SERVER, b"hello")] {
        let outcome = rig.send(frame);
        assert_eq!((outcome.drop, outcome.bypass), (true, None));
    }
    assert_eq!(rig.alerts[0]["alert"]["action"], "blocked");
    assert_eq!((rig.finish(), rig.engine.counters().tracking.dropped_packets), (vec![1], 5));
}

#[test]
fn a_match_in_a_datagram_drops_only_that() {
    let mut rig = Rig::inline(&DROP.replace("tcp", "udp"));
    let drops =
        ["evil payload", "hello"].map(|it| rig.send(&Talk::new().udp(CLIENT, it.as_bytes())).drop);
    assert_eq!(drops, [true, false]);
}

#[test]
fn inline_a_segment_that_contradicts_the_stream_is_dropped() {
    let mut rig = Rig::inline(DROP);
    let talk = rig.connect(Talk::new());
    for (ahead, text, drop) in
        [(0, "good p", false), (0, "good p", false), (5, "?", false), (0, "evil p", true)]
    {
        assert_eq!(rig.send(&talk.at(CLIENT, ahead, ACK, text.as_bytes())).drop, drop, "{text}");
    }
}

#[test]
fn a_drop_that_cannot_take_effect_does_not_blind_an_inline_flow() {
    let mut rig = Rig::inline(DROP);
    let mut talk = rig.connect(Talk::new());
    for (side, inline, action) in [(SERVER, false, "allowed"), (CLIENT, true, "blocked")] {
        rig.inline = inline;
        assert_eq!(rig.send(&talk.data(side, b"evil payload")).drop, inline);
        assert_eq!(rig.alerts.pop().unwrap()["alert"]["action"], action);
    }
}

#[test]
fn where_nothing_is_dropped_only_a_rule_on_addresses_ends_a_flows_inspection() {
    let later = r#"alert tcp any any -> any any (content:"later"; sid:2;)"#;
    for (drop, expected) in
        [(DROP, &[1, 2][..]), ("drop ip 10.0.0.1 any -> any any (sid:1;)", &[1])]
    {
        let mut rig = Rig::new(&format!("{drop}\n{later}"));
        let mut talk = rig.connect(Talk::new());
        for text in ["evil payload", "later"] {
            assert!(!rig.send(&talk.data(CLIENT, text.as_bytes())).drop);
        }
        assert_eq!(rig.finish(), expected);
    }
}

#[test]
fn segments_that_wait_when_a_flow_is_passed_leave_no_gap() {
    let mut rig = Rig::new(r#"pass tcp any any -> any any (content:"trusted"; sid:1;)"#);
    let mut talk = rig.connect(Talk::new());
    let [first, second, third] =
        [b"trusted", b"1234567", b"7654321"].map(|it| talk.data(CLIENT, it));
    for frame in [third, first, second, talk.next(CLIENT, FIN | ACK, b"")] {
        rig.send(&frame);
    }
    rig.send(&talk.next(SERVER, FIN | ACK, b""));
    rig.finish();
    assert_eq!(rig.engine.counters().tracking.stream_gaps, 0);
}

#[test]
fn what_the_host_sends_drops_no_flow_though_it_is_matched_between_packets() {
    let rule = r#"drop ssh any any -> any any (ssh.software; content:"evil"; sid:1;)"#;
    let mut rig = Rig::inline(rule);
    let mut talk = rig.connect(Talk::new());
    rig.send(&talk.data(CLIENT, b"CONNECT host:22 HTTP/1.1\r\n\r\n"));
    rig.send(&talk.data(SERVER, b"HTTP/1.1 200 OK\r\n\r\nSSH-2.0-evil\r\n"));
    assert_eq!(rig.alerts[0]["alert"]["action"], "blocked");

    let (mut rig, mut talk) = (Rig::new(rule), Talk::new());
    for (side, flags, data) in [
        (CLIENT, SYN, ""),
        (SERVER, SYN | ACK, ""),
        (CLIENT, ACK, "CONNECT host:22 HTTP/1.1\r\n\r\n"),
        (SERVER, ACK, "HTTP/1.1 200 OK\r\n\r\nSSH-2.0-evil\r\n"),
        (CLIENT, ACK, "SSH-2.0-good\r\n"),
    ] {
        rig.inline = side == CLIENT;
        assert!(!rig.send(&talk.next(side, flags, data.as_bytes())).drop);
    }
    assert_eq!(rig.alerts[0]["alert"]["action"], "allowed");
}

#[test]
fn a_pass_silences_the_packet_and_its_flow() {
    let pass = r#"pass http any any -> any any (http.uri; content:"/trusted"; sid:2;)"#;
    let mut rig = Rig::inline(&format!("{DROP}\n{pass}"));
    let mut talk = rig.connect(Talk::new());
    for text in ["GET /trusted HTTP/1.1\r\nX: evil payload\r\n\r\n", "evil payload"] {
        let outcome = rig.send(&talk.data(CLIENT, text.as_bytes()));
        assert!(!outcome.drop && outcome.bypass.unwrap().ignores_payload);
    }
    assert_eq!(rig.finish(), NONE);
}
