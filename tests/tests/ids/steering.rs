//! What reaches user space, and what becomes of it.

use std::collections::BTreeMap;

use sanitizer_tests::conversation::{CLIENT, Conversation, SERVER};
use sanitizer_tests::packet::{ICMP, Packet, TCP, UDP};
use sanitizer_tests::random::Random;
use sanitizer_tests::replay::{PREFILTER_MODES, Replayed};

const EVIL: &str = r#"drop tcp any any -> any any (content:"evil payload"; sid:1;)"#;

/// A connection that has been handed back.
fn settled(client_port: u16) -> Conversation {
    let mut flow = Conversation::open(Packet { ports: (client_port, 5000), ..Packet::v4(TCP) });
    exchange(&mut flow, 50);
    flow
}

fn exchange(flow: &mut Conversation, rounds: usize) {
    let mut random = Random::new(rounds as u64);
    for side in [CLIENT, SERVER].repeat(rounds) {
        flow.send(side, &random.bytes(1000));
    }
}

#[track_caller]
fn assert_alerts(frames: &[Vec<u8>], rules: &str, expected: &[(u64, u64)]) {
    for mode in PREFILTER_MODES {
        let found = Replayed::frames(frames, rules, mode).by_sid();
        assert_eq!(found, BTreeMap::from_iter(expected.iter().copied()), "{mode:?}");
    }
}

#[test]
fn a_clean_flow_stays_in_the_kernel_before_and_after_a_hit() {
    let mut flow = settled(40_000);
    exchange(&mut flow, 200);
    flow.send(CLIENT, b"an evil payload");
    exchange(&mut flow, 250);
    let replayed = Replayed::frames(&flow.close(), EVIL, "");
    assert_eq!((replayed.count("alerts"), replayed.count("dropped")), (1, 0));
    assert!(replayed.count("inspected") < 30, "{}", replayed.summary);
    assert_eq!(replayed.alerts[0]["flow"]["pkts_toserver"], 253, "unseen packets count too");
}

#[test]
fn a_signature_goes_on_in_the_segments_after_its_pattern() {
    let mut flow = settled(40_000);
    flow.send(CLIENT, b"the opening words");
    flow.send(CLIENT, &[b'.'; 1000]);
    flow.send(CLIENT, b"end");
    let rule = r#"alert tcp any any -> any any (content:"opening words"; content:"end"; distance:500; sid:1;)"#;
    assert_alerts(&flow.frames, rule, &[(1, 1)]);
}

#[test]
fn segments_that_are_reordered_or_repeated_hide_nothing() {
    for order in [[0, 2, 1, 1], [2, 1, 0, 0], [1, 0, 0, 2], [0, 1, 0, 2]] {
        let mut flow = settled(40_000);
        ["... evil", " pay", "load ..."]
            .iter()
            .for_each(|piece| flow.send(CLIENT, piece.as_bytes()));
        let pieces = flow.frames.split_off(flow.frames.len() - 3);
        flow.frames.extend(order.map(|index| pieces[index].clone()));
        assert_alerts(&flow.frames, EVIL, &[(1, 1)]);
    }
}

#[test]
fn a_flowbit_keeps_its_flow_up() {
    let mut flow = settled(40_000);
    flow.send(CLIENT, b"knock knock");
    exchange(&mut flow, 100);
    flow.send(SERVER, b"!");
    let rules = r#"
        alert tcp any any -> any any (content:"knock knock"; flowbits:set,knocked; flowbits:noalert; sid:1;)
        alert tcp any any -> any any (flowbits:isset,knocked; dsize:1; sid:2;)"#;
    assert_alerts(&flow.frames, rules, &[(2, 1)]);
}

#[test]
fn signatures_without_content_match_deep_in_a_flow() {
    let mut frames = Vec::new();
    for (index, headers) in [
        Packet { ttl: 3, ..Packet::v4(UDP) },
        Packet { payload: vec![0; 777], ..Packet::v4(UDP) },
        Packet { ipv4_options: vec![7, 3, 4], ..Packet::v4(UDP) },
        Packet { payload: vec![0, 0, 0x40], ports: (40_000, 81), ..Packet::v4(UDP) },
    ]
    .into_iter()
    .enumerate()
    {
        let ports = (50_000 + index as u16, headers.ports.1);
        let mut flow = Conversation::open(Packet { ports, ..Packet::v4(UDP) });
        exchange(&mut flow, 50);
        frames.extend(flow.frames);
        frames.push(Packet { ports, ..headers }.frame());
    }
    frames.push(Packet { ports: (8, 0), ..Packet::v4(ICMP) }.frame());
    let rules = "
        alert udp any any -> any any (ttl:<5; sid:1;)
        alert udp any any -> any any (dsize:777; sid:2;)
        alert ip any any -> any any (ipopts:rr; sid:3;)
        alert udp any any -> any 81 (dsize:<9; byte_test:1,&,0x40,2; sid:4;)
        alert icmp any any -> any any (itype:8; sid:5;)";
    assert_alerts(&frames, rules, &[(1, 1), (2, 1), (3, 1), (4, 1), (5, 1)]);
}

#[test]
fn near_misses_past_the_budget_go_up() {
    let mut flow = settled(40_000);
    flow.send(CLIENT, &[b"evil payloa_".repeat(2000), b"evil payload".into()].concat());
    let near = (2..40).map(|sid| {
        format!("alert tcp any any -> any any (content:\"evil pay{sid}\"; sid:{sid};)\n")
    });
    assert_alerts(&flow.frames, &(near.collect::<String>() + EVIL), &[(1, 1)]);
}

#[test]
fn flows_without_room_go_up() {
    let frames: Vec<_> = (0..100)
        .flat_map(|index| {
            let mut flow =
                Conversation::open(Packet { ports: (40_000 + index, 5000), ..Packet::v4(TCP) });
            exchange(&mut flow, 10);
            flow.send(CLIENT, b"evil pay");
            flow.send(CLIENT, b"load");
            flow.frames
        })
        .collect();
    let replayed = Replayed::frames(&frames, EVIL, "--max-flows 8");
    assert_eq!(replayed.count("alerts"), 100);
    assert!(
        replayed.count("inspected") > replayed.count("packets") * 8 / 10,
        "{}",
        replayed.summary
    );
}

#[test]
fn inline_drops_what_the_host_receives_and_only_alerts_on_what_it_sends() {
    let mut flow = settled(40_000);
    flow.send(CLIENT, b"an evil payload");
    for (arguments, dropped, action) in
        [("--ids inline", 1, "blocked"), ("--ids inline --local 192.0.2.1", 0, "allowed")]
    {
        let replayed = Replayed::frames(&flow.frames, EVIL, arguments);
        assert_eq!(replayed.summary["drops"]["signature"].as_u64().unwrap_or(0), dropped);
        assert_eq!(replayed.count("passed") + dropped, replayed.count("packets"));
        assert_eq!(replayed.alerts[0]["alert"]["action"], action);
    }
    let mirrored = Replayed::frames(&flow.frames, EVIL, "--ids mirror");
    assert_eq!((mirrored.count("alerts"), mirrored.count("passed")), (1, 0));
}
