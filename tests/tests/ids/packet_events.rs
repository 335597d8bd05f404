//! Events and flows' records are the same with the prefilter and without it, and ordinary traffic
//! is still bypassed.

use std::collections::BTreeSet;

use sanitizer_signatures::PacketEvent;
use sanitizer_tests::conversation::{CLIENT, Conversation, SERVER, pause};
use sanitizer_tests::packet::{ACK, Checksum, FIN, ICMP, PSH, Packet, RST, SYN, TCP, UDP, URG};
use sanitizer_tests::random::Random;
use sanitizer_tests::replay::{PREFILTER_MODES, Replayed};
use serde_json::{Value, json};

use crate::equivalence::in_turn;

/// As in Suricata's own rules, a rule without content waits for a count of retransmissions.
const COUNTING: &str = "
    alert tcp any any -> any any (stream-event:pkt_spurious_retransmission; flowint:again,+,1; noalert; sid:1001;)
    alert tcp any any -> any any (flowbits:isnotset,told; flowint:again,>=,3; flowbits:set,told; sid:1002;)";

/// A rule for each event but the right checksums.
fn all_events() -> String {
    let rule = |(event, sid): (PacketEvent, u32)| {
        let name = event.name();
        let option = match event.checksum() {
            Some(_) => name.into(),
            None if event.is_of_stream() => format!("engine-event:{name}"),
            None => format!("decode-event:{name}"),
        };
        format!("alert pkthdr any any -> any any (msg:\"{name}\"; {option}; sid:{sid};)\n")
    };
    let events = PacketEvent::all().filter(|event| event.checksum() != Some(true));
    events.zip(1..).map(rule).collect::<String>() + COUNTING
}

/// Replays in each mode. Gives the events, and the share of packets that has stayed in the kernel.
fn same_events(frames: &[Vec<u8>], rules: &str, options: &str) -> (Vec<Value>, f64) {
    let [all, filtered, late] =
        PREFILTER_MODES.map(|mode| Replayed::frames(frames, rules, &format!("{options} {mode}")));
    let lines = |it: &Replayed| {
        BTreeSet::from_iter(it.alerts.iter().chain(&it.records).map(Value::to_string))
    };
    for other in [&filtered, &late] {
        let (expected, found) = (lines(&all), lines(other));
        let [lost, added] =
            [expected.difference(&found).next(), found.difference(&expected).next()];
        assert!(expected == found, "{options}:\nwithout: {lost:?}\nwith: {added:?}");
        assert_eq!(other.summary["drops"], all.summary["drops"]);
    }
    let unseen = 1.0 - filtered.count("inspected") as f64 / filtered.count("packets") as f64;
    ([all.alerts, all.records].concat(), unseen)
}

fn timestamp(value: u32) -> Vec<u8> {
    [&[1, 1, 8, 10][..], &value.to_be_bytes(), &[0; 4]].concat()
}

/// A segment that is not quite the side's next.
fn odd_segment(next: Packet, random: &mut Random) -> Packet {
    let mut packet = Packet {
        flags: ACK,
        window: u16::MAX,
        payload: vec![b'~'; random.pick(&[0, 0, 1, 300])],
        ..next
    };
    let shift = random.pick(&[-100_000, -300, -1, 1, 300, 100_000]);
    match random.below(11) {
        0 | 1 => packet.sequence = packet.sequence.wrapping_add_signed(shift),
        2 | 3 => packet.acknowledgment = packet.acknowledgment.wrapping_add_signed(shift),
        4 => packet.window = random.pick(&[0, 100, 65_534]),
        5 => packet.flags = random.pick(&[0, PSH, ACK | URG, FIN, FIN | ACK, RST, SYN, SYN | ACK]),
        6 => {
            packet.options = random.pick(&[&[2, 3, 0, 1][..], &[1, 1, 5, 3], &[4, 2, 4, 2]]).into()
        }
        7 => packet.checksum = random.pick(&[Checksum::Fixed(0x1234), Checksum::Partial]),
        8 => packet.cut = Some(10),
        _ => packet.options = timestamp(random.pick(&[5, 6, 7])),
    }
    packet
}

/// Flows of an unknown protocol, in which one packet in `rarity` is odd.
fn traffic(random: &mut Random, rarity: Option<usize>) -> Vec<Vec<u8>> {
    let flow = |port: u16| {
        let protocol = if port.is_multiple_of(6) { UDP } else { TCP };
        let first =
            if port.is_multiple_of(5) { Packet::v6(protocol) } else { Packet::v4(protocol) };
        let mut flow = Conversation::open(Packet { ports: (port, 5000), ..first });
        for turn in 0..80 {
            let side = if turn < 2 { turn } else { random.pick(&[CLIENT, SERVER, SERVER]) };
            let length = if turn < 2 { 200 } else { random.pick(&[0, 0, 101, 514, 1460]) };
            flow.send(side, &vec![b'~'; length]);
            if rarity.is_some_and(|it| random.below(it) == 0) {
                let again = flow.frames[random.below(flow.frames.len())].clone();
                let odd = odd_segment(flow.next(random.below(2)), random).frame();
                flow.frames.push(if random.below(4) == 0 { again } else { odd });
            }
        }
        if port.is_multiple_of(2) { flow.frames } else { flow.close() }
    };
    in_turn(&Vec::from_iter((10_000..10_240).map(flow)))
}

#[test]
fn ordinary_traffic_raises_no_event_and_is_bypassed() {
    let frames = traffic(&mut Random::new(1), None);
    let (alerts, unseen) = same_events(&frames, &all_events(), "");
    assert_eq!(alerts, [] as [Value; 0]);
    assert!(unseen > 0.75, "only {unseen} of the packets have stayed in the kernel");
}

#[test]
fn odd_packets_in_bypassed_flows_raise_the_same_events() {
    for (seed, options) in [(2, "--eve-types alert,flow"), (3, "--ids inline")] {
        let frames = traffic(&mut Random::new(seed), Some(15));
        let (alerts, unseen) = same_events(&frames, &all_events(), options);
        let kinds =
            BTreeSet::from_iter(alerts.iter().filter_map(|it| it["alert"]["signature"].as_str()));
        assert!(kinds.len() > 20 && unseen > 0.3, "{unseen} unseen, and {kinds:?}");
    }
}

#[test]
fn records_need_no_signature_on_events() {
    let frames = traffic(&mut Random::new(4), Some(15));
    let rule = r#"alert tcp any any -> any 9 (content:"never"; sid:1;)"#;
    let (records, unseen) = same_events(&frames, rule, "--eve-types flow");
    assert!(records.len() >= 240 && unseen > 0.4, "{} records, {unseen} unseen", records.len());
}

#[test]
fn one_retransmission_does_not_end_the_bypass_for_good() {
    let mut flow = Conversation::open(Packet { ports: (10_000, 5000), ..Packet::v4(TCP) });
    for (turn, side) in [CLIENT, SERVER].repeat(100).into_iter().enumerate() {
        flow.send(side, &[b'~'; 200]);
        if [5, 50, 100].contains(&turn) {
            flow.frames.push(flow.frames[3].clone());
        }
    }
    let (alerts, unseen) = same_events(&flow.frames, COUNTING, "");
    assert!(alerts.len() == 1 && unseen > 0.85, "{alerts:?}, {unseen} unseen");
}

fn counts(records: &[Value], port: u16) -> Value {
    let own = records.iter().filter(|it| it["event_type"] == "flow" && it["src_port"] == port);
    own.map(|it| json!(["pkts_toserver", "pkts_toclient", "age"].map(|key| &it["flow"][key])))
        .collect()
}

#[test]
fn a_flow_has_its_final_counts_after_another_has_taken_its_place() {
    let (mut frames, mut quiet) = (Vec::new(), Vec::new());
    let packet =
        |port| Packet { ports: (port, 5000), payload: vec![b'~'; 200], ..Packet::v4(UDP) }.frame();
    for round in (10_000..12_000).step_by(100) {
        let ports = round..round + 8;
        quiet.extend(ports.clone());
        frames.extend(ports.clone().cycle().take(80).map(packet));
        frames.push(pause(3));
        frames.extend(ports.map(packet));
        // The kernel has forgotten these flows by then, and user space has not.
        frames.push(pause(70));
        frames.extend((round + 50..round + 58).map(packet));
        frames.push(pause(200));
    }
    let replayed = Replayed::frames(&frames, "", "--eve-types flow --max-flows 8");
    assert!(replayed.count("inspected") < replayed.count("packets") / 2);
    for port in quiet {
        assert_eq!(counts(&replayed.records, port), json!([[11, 0, 3]]), "{port}");
    }
}

#[test]
fn a_dormant_flow_has_a_record_for_each_time_awake() {
    let mut flow = Conversation::open(Packet { ports: (10_000, 5000), ..Packet::v4(TCP) });
    for silence in [5, 700, 7] {
        [CLIENT, SERVER].repeat(20).into_iter().for_each(|side| flow.send(side, &[b'~'; 200]));
        flow.frames.push(pause(silence));
    }
    flow.send(CLIENT, &[]);
    flow.frames.push(Packet::v4(ICMP).frame());
    let (records, unseen) = same_events(&flow.frames, "", "--eve-types flow");
    assert_eq!(counts(&records, 10_000), json!([[42, 41, 5], [21, 20, 7]]));
    assert!(records.len() == 3 && unseen > 0.8, "{records:?}, {unseen} unseen");
}

#[test]
fn a_rule_on_a_flows_size_can_leave_it_to_the_kernel() {
    let mut flow = Conversation::open(Packet { ports: (10_000, 5000), ..Packet::v4(TCP) });
    for (turn, side) in [CLIENT, SERVER].repeat(100).into_iter().enumerate() {
        flow.send(side, if turn == 20 { b"needle" } else { &[b'~'; 200] });
    }
    let rules = r#"alert tcp any any -> any any (content:"needle"; flow.pkts:toserver,13; flow.bytes_toclient:>2500; bypass; sid:1;)
                   alert tcp any any -> any any (flow.pkts:either,>20; sid:2;)"#;
    let (events, unseen) = same_events(&flow.frames, rules, "--eve-types alert,flow");
    assert_eq!((events.len(), &events[1]["flow"]["state"]), (2, &json!("bypassed")));
    assert_eq!(counts(&events, 10_000), json!([[102, 101, 0]]));
    assert!(unseen > 0.8, "{unseen}");
}

#[test]
fn a_malformed_frame_raises_its_event_and_joins_no_stream() {
    let mut flow = Conversation::open(Packet::v4(TCP));
    let mut cut =
        Packet { flags: ACK, payload: b"decoy decoy".into(), ..flow.next(CLIENT) }.frame();
    cut.pop();
    flow.frames.push(cut);
    flow.send(CLIENT, b"needle");
    flow.frames.push([&[2; 12][..], &[0x88, 0xb6], &[0; 46]].concat());
    let rules = r#"drop pkthdr any any -> any any (decode-event:ipv4.trunc_pkt; sid:1;)
                   alert tcp any any -> any any (content:"needle"; flow:only_stream; sid:2;)
                   alert tcp any any -> any any (content:"decoy"; sid:3;)
                   drop pkthdr any any -> any any (decode-event:ethernet.unknown_ethertype; sid:4;)"#;
    let (alerts, _) = same_events(&flow.frames, rules, "--ids inline");
    let shown = alerts.iter().map(|it| json!([it["alert"]["signature_id"], it["alert"]["action"]]));
    assert_eq!(Value::from_iter(shown), json!([[1, "blocked"], [2, "allowed"], [4, "blocked"]]));
    let drops = Replayed::frames(&flow.frames, rules, "--ids inline").summary["drops"].take();
    assert_eq!(drops, json!({"truncated_ip_packet": 1, "signature": 1}));
}
