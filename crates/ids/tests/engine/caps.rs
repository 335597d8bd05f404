//! Floods and damaged packets.

use std::sync::Arc;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use sanitizer_ids::{CrossFlowState, Engine, EngineGroup, Progress, Resumed, Settings, Side};

use crate::rig::*;

const EVIL: &str =
    r#"alert tcp any any -> any any (flow:established; content:"evil payload"; sid:1;)"#;
const CAP: usize = 256 << 10;

fn assert_still_detects(rig: &mut Rig, mut talk: Talk) {
    for piece in ["evil p", "ayload"] {
        rig.send(&talk.data(CLIENT, piece.as_bytes()));
    }
    assert_eq!(rig.sids(), [1]);
}

fn assert_all_is_freed(rig: &mut Rig) {
    rig.wait(631);
    let counters = rig.engine.counters();
    assert_eq!(
        [
            counters.tracking.stream_memory,
            counters.tracking.app_memory,
            counters.tracking.fragment_memory
        ],
        [0; 3]
    );
    rig.wait(86_430);
    assert_eq!(rig.engine.counters().tracking.flows, 0);
}

#[test]
fn dormant_connections_make_room_first() {
    let mut rig = Rig::with(EVIL, Settings { max_flows: 10, ..Settings::default() });
    (0..10).for_each(|number| _ = rig.connect(Talk::numbered(number)));
    rig.wait(601);
    let talk = rig.connect(Talk::new());
    (10..19).for_each(|number| _ = rig.connect(Talk::numbered(number)));
    assert_eq!(
        (rig.engine.counters().tracking.flows, rig.engine.counters().tracking.flow_cap_hits),
        (10, 0)
    );
    assert_still_detects(&mut rig, talk);
}

#[test]
fn a_flood_of_new_flows_displaces_no_connection() {
    let mut rig = Rig::with(EVIL, Settings { max_flows: 100, ..Settings::default() });
    let talk = rig.connect(Talk::new());
    for number in 0..5_000 {
        rig.send(&Talk::numbered(number).next(CLIENT, SYN, b""));
        assert!(rig.engine.counters().tracking.flows <= 100);
    }
    assert_eq!(rig.engine.counters().tracking.flow_cap_hits, 4_901);
    assert_still_detects(&mut rig, talk);
    assert_all_is_freed(&mut rig);
}

#[test]
fn a_table_full_of_connections_takes_new_ones() {
    let mut rig = Rig::with(EVIL, Settings { max_flows: 100, ..Settings::default() });
    let talks: Vec<_> = (0..300).map(|number| rig.connect(Talk::numbered(number))).collect();
    assert_eq!(rig.engine.counters().tracking.flows, 100);
    assert_still_detects(&mut rig, talks[299].clone());
}

#[test]
fn endless_holes_in_one_flow_do_not_cost_it_its_place() {
    let mut rig = Rig::with(EVIL, Settings { out_of_order_memory: CAP, ..Settings::default() });
    let talk = rig.connect(Talk::new());
    for hole in 1..10_000 {
        rig.send(&talk.at(CLIENT, 100 * hole, ACK, b"x"));
        assert!(rig.engine.counters().tracking.stream_memory <= CAP as u64 + 100);
    }
    assert!(rig.engine.counters().tracking.stream_cap_hits > 0);
    assert_still_detects(&mut rig, talk);
    assert_all_is_freed(&mut rig);
}

#[test]
fn holes_in_many_flows_stay_under_the_cap() {
    let mut rig = Rig::with(EVIL, Settings { flow_memory: CAP, ..Settings::default() });
    for number in 0..500 {
        let talk = rig.connect(Talk::numbered(number));
        for hole in 1..5 {
            rig.send(&talk.at(CLIENT, 2_000 * hole, ACK, &[0; 1_000]));
            assert!(rig.engine.counters().tracking.stream_memory <= CAP as u64);
        }
    }
    assert!(rig.engine.counters().tracking.stream_cap_hits > 400);
    let talk = rig.connect(Talk::new());
    assert_still_detects(&mut rig, talk);
    assert_all_is_freed(&mut rig);
}

#[test]
fn a_long_stream_keeps_only_its_window() {
    let mut rig = Rig::new(EVIL);
    let mut talk = rig.connect(Talk::new());
    for _ in 0..1_000 {
        rig.send(&talk.data(CLIENT, &[0x7f; 1_400]));
        assert!(rig.engine.counters().tracking.stream_memory <= 3 * (64 << 10));
    }
}

#[test]
fn matches_that_wait_in_turns_do_not_keep_a_whole_stream() {
    let options = [r#"content:"first"; content:!"x";"#, r#"content:"other"; content:!"x";"#];
    let mut rig = Rig::new(&rules(&options));
    let mut talk = rig.connect(Talk::new());
    // Each waits for two more segments, and they begin one apart, so one is always waiting.
    rig.send(&talk.data(CLIENT, b"first"));
    let segment = "~".repeat(1_400) + "first other";
    for _ in 0..1_000 {
        rig.send(&talk.data(CLIENT, segment.as_bytes()));
        assert!(rig.engine.counters().tracking.stream_memory <= 300 << 10);
    }
}

#[test]
fn a_request_at_the_end_of_a_long_queue_drops_the_segment_that_fills_the_hole() {
    let rule = r#"drop http any any -> any any (http.uri; content:"/evil"; sid:1;)"#;
    for (last, is_evil) in [("/good", false), ("/evil", true)] {
        let mut rig = Rig::inline(rule);
        let mut talk = rig.connect(Talk::new());
        let request = |path: &str| format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n");
        let first = talk.data(CLIENT, request("/").as_bytes());
        for _ in 0..200 {
            assert!(!rig.send(&talk.data(CLIENT, request("/").repeat(50).as_bytes())).drop);
        }
        rig.send(&talk.data(CLIENT, request(last).as_bytes()));
        assert_eq!(rig.send(&first).drop, is_evil);
        assert_eq!(rig.sids().len(), usize::from(is_evil));
        assert_eq!(rig.engine.counters().parsing.app_transactions, 10_002);
    }
}

#[test]
fn in_a_later_slice_a_match_does_not_wait_and_an_overlap_is_compared() {
    let rule = r#"drop tcp any any -> any any (content:"evil"; content:!"good"; sid:1;)"#;
    for (last, overlap, is_dropped) in
        [("fine", "~", false), ("evil", "~", true), ("fine", "!", true)]
    {
        let mut rig = Rig::inline(rule);
        let mut talk = rig.connect(Talk::new());
        let first = talk.data(CLIENT, b"~");
        for _ in 0..4 {
            rig.send(&talk.data(CLIENT, &[b'~'; 16 << 10]));
        }
        rig.send(&talk.at(CLIENT, -16_000, ACK, overlap.repeat(10).as_bytes()));
        rig.send(&talk.data(CLIENT, last.as_bytes()));
        assert_eq!(rig.send(&first).drop, is_dropped, "{last} {overlap}");
    }
}

#[test]
fn unfinished_requests_stay_under_the_cap() {
    let mut rig = Rig::with(EVIL, Settings { flow_memory: CAP, ..Settings::default() });
    let request =
        [&b"POST / HTTP/1.1\r\nContent-Length: 99999\r\n\r\n"[..], &[b'x'; 9_000]].concat();
    let mut talks: Vec<_> = (0..200).map(|number| rig.connect(Talk::numbered(number))).collect();
    for talk in &mut talks {
        rig.send(&talk.data(CLIENT, &request));
        assert!(rig.engine.counters().tracking.app_memory <= CAP as u64);
    }
    assert!(rig.engine.counters().tracking.app_cap_hits > 150);
    assert_still_detects(&mut rig, talks[0].clone());
    assert_all_is_freed(&mut rig);
}

#[test]
fn a_flood_of_fragments_stays_under_the_cap() {
    let rule = r#"alert udp any any -> any any (content:"evil payload"; sid:1;)"#;
    let mut rig = Rig::with(rule, Settings { fragment_memory: CAP, ..Settings::default() });
    let whole = Talk::new().udp(CLIENT, &b"evil payload".repeat(100));
    for id in 0..5_000 {
        rig.send(&fragment(&whole, id, 0..16));
        assert!(rig.engine.counters().tracking.fragment_memory <= CAP as u64);
    }
    assert!(rig.engine.counters().tracking.fragment_cap_hits > 4_000);
    for (id, expected) in [(0, &[][..]), (4_999, &[1])] {
        rig.send(&fragment(&whole, id, 16..fragmentable(&whole)));
        assert_eq!(rig.sids(), expected);
    }
    assert_all_is_freed(&mut rig);
}

#[test]
fn thresholds_forget_the_least_recent_source() {
    let rules = rules(&[r#"content:"x"; threshold:type limit,track by_src,count 1,seconds 60;"#]);
    let cross_flow = Arc::new(CrossFlowState::with_capacity(10));
    let group = EngineGroup { cross_flow, ..EngineGroup::default() };
    let mut rig = Rig::of(Engine::new(detector(&rules), group, Settings::default()));
    for number in 0..100 {
        rig.send(&Talk::new().udp(CLIENT, b"x"));
        rig.send(&Talk::numbered(number).udp(CLIENT, b"x"));
    }
    assert_eq!((rig.sids().len(), rig.engine.counters().detection.tracker_cap_hits), (101, 91));
}

#[test]
fn no_packets_or_hints_make_it_panic_or_lose_count_of_its_memory() {
    let options = [
        r#"content:"GET /"; content:!"x"; distance:0;"#,
        r#"content:"HTTP"; depth:4; flowbits:toggle,a;"#,
        r#"content:"1"; offset:3; byte_jump:1,0,relative,string; pcre:"/.*/R"; flowbits:isset,a;"#,
        r#"content:"bbb"; base64_decode:relative; base64_data; content:"m"; stream_size:both,>,9;"#,
        r#"ipopts:any; ttl:>0; fragoffset:0;"#,
        r#"tcp.mss:>0;"#,
        r#"icmp_id:1;"#,
    ];
    let rules = rules(&options)
        + r#"alert http any any -> any any (file.data; content:"bbb"; pkt_data; content:"OK"; sid:20;)
             drop http any any -> any any (http.uri; content:"/0"; sid:21;)"#;
    let texts: [&[u8]; 7] = [
        b"",
        b"GET /1 HTTP/1.1\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 9000\r\n\r\n",
        b"\x16\x03\x01\x00\x30\x01\x00\x00\x2c\x03\x03",
        b"\x08\0\0\0\0\0\x01\0............\x08\0E",
        &[b'b'; 3_000],
        b"1",
    ];
    let seeds = std::env::var("SANITIZER_TEST_SEEDS").map_or(200, |seeds| seeds.parse().unwrap());
    let detector = detector(&rules);
    for seed in 0..seeds {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let settings = Settings {
            midstream: random.random(),
            async_oneside: random.random(),
            max_flows: 4,
            fail_closed: random.random(),
            flow_memory: 20_000,
            out_of_order_memory: 5_000,
            fragment_memory: 9_000,
        };
        let mut rig = Rig::of(Engine::new(detector.clone(), EngineGroup::default(), settings));
        rig.inline = random.random();
        let mut talk = rig.connect(if random.random() { Talk::new() } else { Talk::v6() });
        for _ in 0..200 {
            let (side, text) = (random.random_range(0..2), *texts.choose(random).unwrap());
            let flags = *[ACK, ACK, FIN | ACK, SYN, SYN | ACK, RST].choose(random).unwrap();
            let ahead = random.random::<i32>() >> *[0, 19, 27].choose(random).unwrap();
            let mut frame = match random.random_range(0..10) {
                0 => Talk::between("10.0.0.1:53", "10.0.0.2:4789").udp(side, text),
                1 => talk.raw(*[0, 1, 4, 41, 44, 47, 51, 58, 132].choose(random).unwrap(), text),
                2..5 => talk.at(side, ahead, flags, text),
                _ => talk.data(side, text),
            };
            if random.random_ratio(1, 6) {
                let start = random.random_range(0..=fragmentable(&frame))
                    & !7
                    & random.random::<u8>() as usize;
                frame = fragment(
                    &frame,
                    1,
                    start..fragmentable(&frame).min(start + (8 << random.random_range(0..10))),
                );
            }
            if random.random_ratio(1, 6) {
                let place = random.random_range(12..frame.len().min(80));
                frame[place] = random.random();
                frame.truncate(random.random_range(0..frame.len() * 4));
            }
            let hint = Side {
                next_sequence: Some(talk.sequences[side].wrapping_add_signed(ahead)),
                ..Side::default()
            };
            let resumed =
                Some(Resumed { history: &text[..text.len().min(64)], ..Resumed::default() });
            let progress = random.random_ratio(1, 40).then_some(Progress {
                sender: hint,
                receiver: hint,
                resumed,
                ..Progress::default()
            });
            rig.send_with(&frame, progress);
            rig.wait(random.random_ratio(1, 20).into());
        }
        assert_all_is_freed(&mut rig);
    }
}
