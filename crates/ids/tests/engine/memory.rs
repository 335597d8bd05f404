//! The memory that engines share, and what becomes of flows when it runs out.

use sanitizer_ids::{Engine, EngineGroup, Ruling, Settings};

use crate::rig::*;

const RULES: &str = r#"
    drop http any any -> any any (flow:established,to_server; http.uri; content:"/evil"; sid:1;)
    alert tcp any any -> any any (content:"evil"; content:"payload"; sid:2;)"#;
const CAP: usize = 1 << 20;
const EVIL: &[u8] = b"GET /evil HTTP/1.1\r\n\r\n";

fn settings(fail_closed: bool) -> Settings {
    Settings { flow_memory: CAP, fail_closed, ..Settings::default() }
}

fn memory(rig: &Rig) -> usize {
    let counters = rig.engine.counters();
    (counters.tracking.stream_memory + counters.tracking.app_memory) as usize
}

fn hits(rig: &Rig) -> u64 {
    let counters = rig.engine.counters();
    counters.tracking.stream_cap_hits
        + counters.tracking.app_cap_hits
        + counters.tracking.flow_cap_hits
}

fn served(rig: &mut Rig, number: u32) -> Talk {
    let mut talk = rig.connect(Talk::numbered(number));
    rig.send(&talk.data(CLIENT, b"GET / HTTP/1.1\r\nHost: example.org\r\n\r\n"));
    let response = format!("HTTP/1.1 200 OK\r\nContent-Length: 3000\r\n\r\n{}", "~".repeat(3_000));
    rig.send(&talk.data(SERVER, response.as_bytes()));
    talk
}

/// A connection with 9,000 bytes of an upload of 10,000.
fn uploading(rig: &mut Rig, number: u32) -> Talk {
    let mut talk = rig.connect(Talk::numbered(number));
    let request = format!("PUT / HTTP/1.1\r\nContent-Length: 10000\r\n\r\n{}", "~".repeat(9_000));
    rig.send(&talk.data(CLIENT, request.as_bytes()));
    talk
}

#[test]
fn idle_and_closed_connections_hold_no_bytes() {
    let mut rig = Rig::new(RULES);
    let mut talk = served(&mut rig, 0);
    rig.send(&talk.data(CLIENT, b""));
    assert_eq!(rig.engine.counters().tracking.stream_memory, 0);

    let mut other = rig.connect(Talk::new());
    [CLIENT, SERVER].into_iter().for_each(|side| _ = rig.send(&other.data(side, b"\x7f evil")));
    for mut talk in [talk, other] {
        for (side, flags) in [(CLIENT, FIN | ACK), (SERVER, FIN | ACK), (CLIENT, ACK)] {
            rig.send(&talk.next(side, flags, b""));
        }
    }
    assert_eq!(rig.engine.counters().tracking.stream_memory, 0);
    assert!(memory(&rig) < 100, "{}", memory(&rig));
}

#[test]
fn ordinary_requests_hit_no_cap_however_they_end() {
    let closings = [
        &[(CLIENT, FIN | ACK), (SERVER, FIN | ACK), (CLIENT, ACK)][..],
        &[(SERVER, FIN | ACK), (CLIENT, ACK)],
        &[(CLIENT, RST)],
        &[(CLIENT, ACK)],
        &[],
    ];
    let mut rig = Rig { inline: true, ..Rig::with(RULES, settings(true)) };
    let mut idle = served(&mut rig, 50_000);
    for (number, closing) in (0..40_000).zip(closings.into_iter().cycle()) {
        let mut talk = served(&mut rig, number);
        closing.iter().for_each(|&(side, flags)| _ = rig.send(&talk.next(side, flags, b"")));
        assert!(memory(&rig) <= CAP);
    }
    assert_eq!((hits(&rig), rig.engine.counters().tracking.dropped_packets), (0, 0));
    EVIL.chunks(1).for_each(|byte| _ = rig.send(&idle.data(CLIENT, byte)));
    assert_eq!(rig.sids(), [1]);
}

#[test]
fn a_flow_that_has_lost_its_parser_is_parsed_from_its_next_message() {
    for cut in [1_000, 1_002, 500] {
        let mut rig = Rig::with(RULES, settings(true));
        let mut talks: Vec<_> = (0..200).map(|number| uploading(&mut rig, number)).collect();
        assert!(rig.engine.counters().tracking.app_cap_hits > 100);
        for talk in &mut talks {
            let rest = [&[b'~'; 1_000], EVIL].concat();
            let pieces = [&rest[..1_000.min(cut)], &rest[1_000.min(cut)..cut], &rest[cut..]];
            pieces.iter().for_each(|piece| _ = rig.send(&talk.data(CLIENT, piece)));
        }
        assert_eq!(rig.sids(), [1; 200], "{cut}");
    }
}

#[test]
fn inline_it_is_dropped_only_if_that_is_asked_for() {
    for fail_closed in [false, true] {
        let mut rig = Rig { inline: true, ..Rig::with(RULES, settings(fail_closed)) };
        let mut talks: Vec<_> = (0..200).map(|number| uploading(&mut rig, number)).collect();
        let [first, last] = [0, 199].map(|index| rig.send(&talks[index].data(CLIENT, b"~")));
        assert_eq!([first.drop, last.drop], [fail_closed, false]);
        assert_eq!(matches!(first.ruling, Some(Ruling::Blocked { sid: 0, .. })), fail_closed);
    }
}

#[test]
fn failing_closed_no_datagram_is_forgotten_for_another() {
    let rule = r#"drop udp any any -> any any (content:"evil payload"; sid:1;)"#;
    let settings = Settings { fragment_memory: 64 << 10, ..settings(true) };
    let mut rig = Rig { inline: true, ..Rig::with(rule, settings) };
    let whole = Talk::new().udp(CLIENT, b"an evil payload");
    let drops = Vec::from_iter((0..500).map(|id| rig.send(&fragment(&whole, id, 0..16)).drop));
    assert!(!drops[0] && drops[499]);
    assert!(rig.send(&fragment(&whole, 0, 16..fragmentable(&whole))).drop);
}

#[test]
fn one_engine_may_use_what_the_others_leave_and_gives_it_back() {
    let group = EngineGroup::default();
    let settings = Settings { max_flows: 24, ..settings(false) };
    let mut rigs =
        [0; 4].map(|_| Rig::of(Engine::new(detector(RULES), group.clone(), settings.clone())));
    (0..24).for_each(|number| _ = uploading(&mut rigs[0], number));
    assert!(memory(&rigs[0]) > CAP / 2);
    assert_eq!(hits(&rigs[0]), 0);

    for rig in &mut rigs[1..] {
        (0..6).for_each(|number| _ = uploading(rig, number));
        assert_eq!(hits(rig), 0);
    }
    rigs[0].wait(1);
    assert!(rigs.iter().map(memory).sum::<usize>() <= CAP);
    assert_eq!(rigs.each_ref().map(|rig| rig.engine.counters().tracking.flows), [6; 4]);

    let [mut first, others @ ..] = rigs;
    drop(others);
    let before = hits(&first);
    (24..42).for_each(|number| _ = uploading(&mut first, number));
    assert_eq!(hits(&first), before);
}
