//! Signatures whose parts lie segments apart, deep in flows that the kernel has taken over.

use std::collections::BTreeMap;

use sanitizer_tests::conversation::{CLIENT, Conversation, SERVER, pause};
use sanitizer_tests::packet::{Packet, TCP};
use sanitizer_tests::random::Random;
use sanitizer_tests::replay::{PREFILTER_MODES, Replayed};

use crate::equivalence::{filler, in_turn};

const GAPS: [usize; 7] = [0, 100, 1500, 3500, 6500, 30_000, 60_000];

/// A flow for each gap. Its client sends these messages, with so many bytes for each `_`.
fn flows(messages: &[&str]) -> Vec<Vec<u8>> {
    let mut random = Random::new(1);
    let flow = |(port, gap)| {
        let mut flow = Conversation::open(Packet { ports: (port, 5000), ..Packet::v4(TCP) });
        for side in [CLIENT, SERVER].repeat(20) {
            flow.send(side, &filler(&mut random, 1000));
        }
        for message in messages {
            let parts: Vec<_> = message.split('_').map(str::as_bytes).collect();
            for segment in parts.join(&filler(&mut random, gap)[..]).chunks(1400) {
                flow.send(CLIENT, segment);
            }
            flow.send(SERVER, b"250 Ok\r\n");
        }
        flow.close()
    };
    in_turn(&(40_000..).zip(GAPS).map(flow).collect::<Vec<_>>())
}

#[track_caller]
fn assert_alerts(options: &str, messages: &[&str], count: usize) {
    let (frames, rule) =
        (flows(messages), format!("alert tcp any any -> any any ({options} sid:1;)"));
    let expected = BTreeMap::from_iter((count > 0).then_some((1, count as u64)));
    for mode in PREFILTER_MODES {
        assert_eq!(Replayed::frames(&frames, &rule, mode).by_sid(), expected, "{mode:?}");
    }
}

#[test]
fn a_content_is_found_far_before_the_rarest_and_far_behind_it() {
    let all = GAPS.len();
    assert_alerts(
        r#"content:"To"; content:"Project Bluebird"; distance:0;"#,
        &["To_Project Bluebird"],
        all,
    );
    assert_alerts(
        r#"content:"Project Bluebird"; content:"END"; distance:0;"#,
        &["Project Bluebird_END"],
        all,
    );
    assert_alerts(r#"content:"Project Bluebird"; content:"END";"#, &["END_Project Bluebird"], all);
    assert_alerts(
        r#"content:"Project Bluebird"; pcre:"/\d{4}/R";"#,
        &["Project Bluebird_2031"],
        all,
    );
    assert_alerts(
        r#"content:"Project Bluebird"; content:"END"; distance:0;"#,
        &["END_Project Bluebird"],
        0,
    );
}

#[test]
fn a_message_reaches_back_into_the_end_of_the_last() {
    for options in [
        r#"content:"To"; content:"Project Bluebird"; distance:0;"#,
        r#"content:"To: Project"; content:"bird"; distance:0;"#,
    ] {
        assert_alerts(options, &["_To: Project", "_Project Bluebird"], GAPS.len());
    }
}

#[test]
fn short_contents_reach_as_far_if_chance_cannot_bring_them_together() {
    assert_alerts(r#"content:"ABC"; content:"XYZ"; distance:0;"#, &["ABC_XYZ"], GAPS.len());
    assert_alerts(r#"content:"AB"; content:"YZ"; distance:6490; within:100;"#, &["AB_YZ"], 1);
    assert_alerts(r#"content:"PAY"; content:!"Approved";"#, &["Approved_PAY"], 0);
}

#[test]
fn so_does_a_regular_expression_without_a_content() {
    assert_alerts(r#"pcre:"/To[^a-z]*Bluebird/";"#, &["To_Bluebird"], GAPS.len());
}

#[test]
fn an_interim_response_does_not_part_a_request() {
    let rule = r#"alert tcp any any -> any any (content:"wire it"; content:!"Approved"; sid:1;)"#;
    let mut flow = Conversation::open(Packet { ports: (40_000, 80), ..Packet::v4(TCP) });
    for header in ["Approved", "Rejected"] {
        flow.send(
            CLIENT,
            format!("PUT / HTTP/1.1\r\n{header}: 1\r\nContent-Length: 7\r\n\r\n").as_bytes(),
        );
        flow.send(SERVER, b"HTTP/1.1 100 Continue\r\n\r\n");
        flow.send(CLIENT, b"wire it");
        flow.send(SERVER, b"HTTP/1.1 204 Done\r\n\r\n");
    }
    let frames = flow.close();
    for mode in PREFILTER_MODES {
        let alerts = Replayed::frames(&frames, rule, mode).alerts;
        assert_eq!(Vec::from_iter(alerts.iter().map(|it| &it["pcap_cnt"])), [10], "{mode:?}");
    }
}

#[test]
fn replay_says_when_a_cap_may_have_lost_alerts() {
    let (frames, rule) =
        (flows(&["To_Bluebird"]), r#"alert tcp any any -> any any (content:"Blue"; sid:1;)"#);
    let hits = |arguments| Replayed::frames(&frames, rule, arguments).summary["cap_hits"].clone();
    assert_eq!(hits(""), serde_json::json!({}));
    assert!(hits("--no-prefilter --ids-memory 64K")["ids-memory"].as_u64() > Some(0));
}

#[test]
fn an_anchor_counts_from_the_start_of_a_long_message() {
    let options = r#"content:"*"; depth:1; byte_test:1,>,2,1,string,dec; content:"module load";"#;
    assert_alerts(options, &["*3_module load", "*1_module load", "+*3_module load"], GAPS.len());
}

#[test]
fn a_content_forbids_from_anywhere_in_its_message_whatever_comes_next() {
    let options = r#"content:"wire the funds"; content:!"Approved";"#;
    for message in
        ["Approved_wire the funds", "wire the funds_Approved", "Approved wire the funds__"]
    {
        assert_alerts(options, &[message, "QUIT", "_"], 0);
    }
    assert_alerts(options, &["Approved", "_wire the funds_"], GAPS.len());
    assert_alerts(options, &["Approved wire the funds", "_wire the funds", "Approved"], GAPS.len());
}

#[test]
fn inline_a_message_with_the_forbidden_content_gets_through() {
    let rule =
        r#"drop tcp any any -> any any (content:"wire the funds"; content:!"Approved"; sid:1;)"#;
    for mode in PREFILTER_MODES {
        let dropped = |messages| {
            Replayed::frames(&flows(messages), rule, &format!("--ids inline {mode}"))
                .count("dropped")
        };
        assert_eq!(dropped(&["Approved_wire the funds_", "QUIT"]), 0, "{mode:?}");
        assert!(dropped(&["Rejected_wire the funds"]) >= GAPS.len() as u64, "{mode:?}");
    }
}

#[test]
fn a_flow_for_which_no_history_is_left_stays_in_user_space() {
    // A table of this size has one arena, with 64 long histories.
    let (mut random, mut flows) = (Random::new(1), Vec::new());
    let message =
        [&filler(&mut random, 30_000), &b"To"[..], &filler(&mut random, 9000), b"Bluebird"]
            .concat();
    for port in 40_000..40_100 {
        let mut flow = Conversation::open(Packet { ports: (port, 5000), ..Packet::v4(TCP) });
        message.chunks(1400).for_each(|segment| flow.send(CLIENT, segment));
        flows.push(flow.frames);
    }
    let turns = 0..flows[0].len();
    let frames: Vec<_> =
        turns.flat_map(|turn| flows.iter().map(move |it| it[turn].clone())).collect();
    let rule = r#"alert tcp any any -> any any (content:"To"; content:"Bluebird"; sid:1;)"#;
    let [few, many] =
        ["1000", "100000"].map(|it| Replayed::frames(&frames, rule, &format!("--max-flows {it}")));
    assert_eq!([few.count("alerts"), many.count("alerts")], [100; 2]);
    assert!(few.count("inspected") > many.count("inspected") + 36 * 20, "{}", few.summary);
}

#[test]
fn a_silence_counts_from_the_last_packet_although_that_has_passed_unseen() {
    let rule = r#"alert tcp any any -> any any (content:"To"; content:"Bluebird"; sid:1;)"#;
    for (seconds, alerts) in [(595, 1), (635, 0)] {
        let mut flow = Conversation::open(Packet { ports: (40_000, 5000), ..Packet::v4(TCP) });
        (0..10).for_each(|_| flow.send(CLIENT, &[0xc0; 1000]));
        flow.frames.push(pause(25));
        flow.send(CLIENT, b"To");
        flow.frames.push(pause(seconds));
        flow.send(CLIENT, b"Bluebird");
        for mode in PREFILTER_MODES {
            let found = Replayed::frames(&flow.frames, rule, mode).count("alerts");
            assert_eq!(found, alerts, "{seconds} {mode:?}");
        }
    }
}
