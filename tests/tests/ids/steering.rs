//! What reaches user space, and what becomes of it.

use std::collections::BTreeMap;

use sanitizer_tests::conversation::{CLIENT, Conversation, SERVER};
use sanitizer_tests::packet::{ACK, ICMP, Packet, RST, SYN, TCP, UDP};
use sanitizer_tests::random::Random;
use sanitizer_tests::replay::{PREFILTER_MODES, Replayed};

const EVIL: &str = r#"drop tcp any any -> any any (content:"evil payload"; sid:1;)"#;

/// A connection that has been bypassed.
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
fn a_stray_segment_far_ahead_does_not_derail_a_parser() {
    let rule = r#"alert http any any -> any any (http.uri; content:"/one/two/three"; sid:1;)"#;
    for (flags, payload) in [(SYN | ACK, &b""[..]), (ACK, b"x")] {
        let first = Packet::v4(TCP);
        let stray =
            Packet { flags, sequence: 1_500_000_000, payload: payload.into(), ..first.clone() };
        let mut flow = Conversation::open(first);
        flow.send(CLIENT, b"GET /one");
        flow.frames.push(stray.frame());
        for piece in ["/two", "/three", " HTTP/1.1\r\n\r\n"] {
            flow.send(SERVER, &[]);
            flow.send(CLIENT, piece.as_bytes());
        }
        assert_alerts(&flow.close(), rule, &[(1, 1)]);
    }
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
fn so_does_one_that_counts_from_the_start_of_a_message_however_that_comes() {
    let rule = r#"alert tcp any any -> any any (content:"Opening Words"; offset:2; depth:13;
        content:"end"; distance:500; sid:1;)"#;
    let message = [&b"..Opening Words"[..], &[b'.'; 1100], b"end"].concat();
    let in_two = (1..15).map(|cut| vec![0..cut, cut..1015]);
    let overlapping = (2..8).map(|cut| vec![0..1, 0..cut, cut..1015]);
    let reordered = (1..4).map(|cut| vec![cut..1015, 0..cut]);
    let (mut frames, mut flows) = (Vec::new(), 0);
    for pieces in in_two.chain(overlapping).chain(reordered) {
        let mut flow = settled(40_000 + flows);
        let first = flow.next(CLIENT);
        for piece in pieces.into_iter().chain([1015..1115, 1115..message.len()]) {
            let sequence = first.sequence + piece.start as u32;
            let payload = message[piece].into();
            flow.frames.push(Packet { sequence, flags: ACK, payload, ..first.clone() }.frame());
        }
        frames.extend(flow.frames);
        flows += 1;
    }
    assert_alerts(&frames, &rule.replace('\n', ""), &[(1, flows.into())]);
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
fn a_forged_segment_misleads_neither_stage() {
    let far = [1_000_000, (1 << 30) + 1_000_000, u32::MAX - 5000];
    let strays =
        [(ACK, "z"), (SYN, ""), (RST, "z")].into_iter().flat_map(|it| far.map(|by| (it, by)));
    let mut frames = Vec::new();
    for (((flags, payload), ahead), port) in
        strays.chain([((0, "no ack"), 0)]).zip((40_000..).step_by(2))
    {
        let fresh = Conversation::open(Packet { ports: (port + 1, 5000), ..Packet::v4(TCP) });
        for mut flow in [settled(port), fresh] {
            let next = flow.next(CLIENT);
            let sequence = next.sequence.wrapping_add(ahead);
            flow.frames.push(Packet { flags, sequence, payload: payload.into(), ..next }.frame());
            [SERVER, CLIENT].into_iter().for_each(|side| flow.send(side, b""));
            exchange(&mut flow, if ahead == 0 { 0 } else { 60 });
            ["evil pa", "yload"].iter().for_each(|piece| flow.send(CLIENT, piece.as_bytes()));
            frames.extend(flow.frames);
        }
    }
    assert_alerts(&frames, EVIL, &[(1, 20)]);
}

#[test]
fn a_flow_is_bypassed_again_after_retransmissions_which_do_not_make_it_longer() {
    let mut flow = settled(40_000);
    let again = flow.frames[flow.frames.len() - 20..].to_vec();
    flow.frames.extend([&again[..]; 5].concat());
    exchange(&mut flow, 20);
    flow.send(CLIENT, b"an evil payload");
    let rule = EVIL.replace("sid", "stream_size:client,<,80000; sid");
    assert_alerts(&flow.frames, &rule, &[(1, 1)]);
    assert!(Replayed::frames(&flow.frames, &rule, "").count("inspected") < 130);
}

#[test]
fn a_segment_in_fragments_joins_those_that_went_by_unseen() {
    let mut flow = settled(40_000);
    flow.send(CLIENT, b"an evil pa");
    let whole = Packet { payload: [&b"yload"[..], &[b'.'; 100]].concat(), ..flow.next(CLIENT) };
    let rest = whole.frame().split_off(14 + 20 + 64);
    let mut second =
        Packet { protocol: 253, fragment: Some((8, false)), payload: rest, ..whole.clone() }
            .frame();
    second[14 + 9] = TCP;
    flow.frames
        .extend([Packet { fragment: Some((0, true)), cut: Some(64), ..whole }.frame(), second]);
    assert_alerts(&flow.frames, EVIL, &[(1, 1)]);
    assert_eq!(Replayed::frames(&flow.frames, EVIL, "--ids inline").count("dropped"), 1);
}

#[test]
fn a_place_in_a_message_counts_the_bytes_that_went_by_unseen() {
    let mut flow = settled(40_000);
    flow.send(CLIENT, &[b'.'; 400]);
    flow.send(CLIENT, &[&[b'.'; 200][..], b"evil payload"].concat());
    let places = [
        "offset:600; depth:12;",
        "offset:500;",
        "isdataat:550;",
        "offset:601;",
        "offset:300; depth:311;",
    ];
    let rule = |(sid, place)| {
        format!("alert tcp any any -> any any (content:\"evil payload\"; {place} sid:{sid};)\n")
    };
    assert_alerts(
        &flow.frames,
        &(1..).zip(places).map(rule).collect::<String>(),
        &[(1, 1), (2, 1), (3, 1)],
    );
}

#[test]
fn what_is_wrapped_in_a_tunnel_or_a_label_always_goes_up() {
    let vxlan = |payload| Packet { ports: (5555, 4789), payload, ..Packet::v6(UDP) }.frame();
    let in_vxlan = |frame: &Vec<u8>| vxlan([&[8, 0, 0, 0, 0, 0, 1, 0], &frame[..]].concat());
    let geneve = |payload| Packet { ports: (5555, 6081), payload, ..Packet::v6(UDP) }.frame();
    let in_geneve =
        |frame: &Vec<u8>| geneve([&[0, 0, 0x65, 0x58, 0, 0, 1, 0], &frame[..]].concat());
    let in_mpls =
        |frame: &Vec<u8>| [&frame[..12], &[0x88, 0x47, 0, 1, 1, 64], &frame[14..]].concat();
    let [first, second, third] = [40_000, 40_001, 40_002].map(|port| {
        let mut flow = settled(port);
        ["evil pa", "yload"].iter().for_each(|piece| flow.send(CLIENT, piece.as_bytes()));
        flow.frames
    });
    let mut frames = vec![vxlan(b"not a tunnel".into()); 100];
    frames.extend(first.iter().map(in_vxlan).chain(second.iter().map(in_mpls)));
    frames.extend(vec![geneve(b"not a tunnel".into()); 100]);
    frames.extend(third.iter().map(in_geneve));
    assert_alerts(&frames, EVIL, &[(1, 3)]);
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
fn inline_drops_what_the_host_receives_and_what_it_sends() {
    let mut flow = settled(40_000);
    flow.send(CLIENT, b"an evil payload");
    for arguments in ["--ids inline", "--ids inline --local 192.0.2.1"] {
        let replayed = Replayed::frames(&flow.frames, EVIL, arguments);
        assert_eq!(replayed.summary["drops"]["signature"], 1);
        assert_eq!(replayed.count("passed") + 1, replayed.count("packets"));
        assert_eq!(replayed.alerts[0]["alert"]["action"], "blocked");
    }
    let mirrored = Replayed::frames(&flow.frames, EVIL, "--ids mirror");
    assert_eq!((mirrored.count("alerts"), mirrored.count("passed")), (1, 0));
}
