//! Thresholds, suppressions, bits and counters.

use sanitizer_ids::{Engine, EngineGroup, Settings};

use crate::rig::*;

/// Which of some packets alert, counted from 1.
fn alerting(rig: &mut Rig, talk: &Talk, packets: usize) -> Vec<usize> {
    let mut alerts = |_: &usize| {
        rig.send(&talk.udp(CLIENT, b"knock"));
        !rig.sids().is_empty()
    };
    (1..=packets).filter(&mut alerts).collect()
}

fn counting(option: &str) -> String {
    rules(&[&format!(r#"content:"knock"; {option};"#)])
}

#[test]
fn each_kind_of_threshold_starts_over_with_its_period() {
    for (kind, expected) in [
        ("threshold:type limit,", &[1, 2, 3][..]),
        ("threshold:type threshold,", &[3, 6]),
        ("threshold:type both,", &[3]),
        ("detection_filter:", &[4, 5, 6, 7]),
    ] {
        let mut rig = Rig::new(&counting(&format!("{kind}track by_src,count 3,seconds 10")));
        assert_eq!(alerting(&mut rig, &Talk::new(), 7), expected, "{kind}");
        assert_eq!(rig.engine.counters().detection.alerts_suppressed, 7 - expected.len() as u64);
        rig.wait(11);
        assert_eq!(alerting(&mut rig, &Talk::new(), 7), expected, "{kind}");
    }
}

#[test]
fn thresholds_count_by_what_they_track() {
    let talks = [
        Talk::between("10.0.0.1:1", "10.0.0.2:1"),
        Talk::between("10.0.0.1:2", "10.0.0.3:1"),
        Talk::between("10.0.0.4:1", "10.0.0.2:1"),
        Talk::between("10.0.0.2:3", "10.0.0.1:1"),
    ];
    for (track, expected) in [
        ("by_src", [1, 0, 1, 1]),
        ("by_dst", [1, 1, 0, 1]),
        ("by_both", [1, 1, 1, 0]),
        ("by_rule", [1, 0, 0, 0]),
        ("by_flow", [1, 1, 1, 1]),
    ] {
        let mut rig =
            Rig::new(&counting(&format!("threshold:type limit,track {track},count 1,seconds 9")));
        assert_eq!(
            talks.each_ref().map(|talk| alerting(&mut rig, talk, 2).len()),
            expected,
            "{track}"
        );
    }
}

#[test]
fn engines_count_together_and_across_reloads() {
    let rules = counting("threshold:type both,track by_rule,count 3,seconds 60");
    let group = EngineGroup::default();
    let [mut one, mut other] =
        [0; 2].map(|_| Rig::of(Engine::new(detector(&rules), group.clone(), Settings::default())));
    assert_eq!(alerting(&mut one, &Talk::new(), 2).len(), 0);
    other.engine.set_detector(detector(&rules));
    assert_eq!(alerting(&mut other, &Talk::v6(), 2), [1]);
}

#[test]
fn the_configuration_suppresses_and_overrides() {
    let mut rig = Rig::new(&format!(
        "{}---\nsuppress gen_id 1, sig_id 1, track by_src, ip 10.0.0.0/8
         threshold gen_id 1, sig_id 1, type threshold, track by_src, count 2, seconds 60",
        counting("threshold:type limit,track by_src,count 1,seconds 60")
    ));
    assert_eq!(alerting(&mut rig, &Talk::new(), 4).len(), 0);
    assert_eq!(alerting(&mut rig, &Talk::v6(), 4), [2, 4]);
}

#[test]
fn a_silenced_rule_still_drops_once_its_count_is_reached() {
    let rule =
        counting("threshold:type both,track by_src,count 2,seconds 60").replace("alert", "drop");
    let mut rig = Rig::inline(&rule);
    let drops = [0; 4].map(|_| rig.send(&Talk::new().udp(CLIENT, b"knock")).drop);
    assert_eq!((drops, rig.sids()), ([false, true, true, true], vec![1]));
}

#[test]
fn a_backoff_alerts_ever_more_seldom_in_each_flow() {
    let mut rig = Rig::new(&counting("threshold:type backoff,track by_flow,count 2,multiplier 3"));
    assert_eq!(alerting(&mut rig, &Talk::new(), 60), [2, 6, 18, 54]);
    assert_eq!(alerting(&mut rig, &Talk::v6(), 6), [2, 6]);
}

#[test]
fn a_rate_filter_changes_the_action_until_its_timeout() {
    let filtered = |action| {
        Rig::inline(&format!(
            "{}---rate_filter gen_id 1, sig_id 1, track by_src, count 2, seconds 5, \
             new_action {action}, timeout 20",
            rules(&[r#"content:"knock";"#])
        ))
    };
    let mut rig = filtered("drop");
    let drops = |rig: &mut Rig| [0; 4].map(|_| rig.send(&Talk::new().udp(CLIENT, b"knock")).drop);
    assert_eq!((drops(&mut rig), rig.sids().len()), ([false, false, true, true], 4));
    rig.wait(15);
    assert_eq!(drops(&mut rig), [true; 4]);
    rig.wait(10);
    assert_eq!(drops(&mut rig), [false, false, false, true]);
    assert_eq!(alerting(&mut filtered("pass"), &Talk::new(), 4), [1, 2]);
}

#[test]
fn a_pass_alerts_if_it_says_so_and_still_ends_the_matching() {
    let mut rig = Rig::new(
        r#"pass udp any any -> any any (content:"knock"; alert; sid:1;)
        alert udp any any -> any any (content:"knock"; sid:2;)"#,
    );
    rig.send(&Talk::new().udp(CLIENT, b"knock"));
    assert_eq!(rig.sids(), [1]);
}

#[test]
fn flowbits_belong_to_their_flow_and_survive_a_reload() {
    let setter = r#"content:"login"; flowbits:set,in; flowbits:noalert;"#;
    let reader = r#"content:"root"; flowbits:isset,in;"#;
    let mut rig = Rig::new(&rules(&[reader, setter]));
    rig.send(&Talk::v6().udp(CLIENT, b"root login"));
    assert_eq!(rig.sids(), [1], "a rule that sets a bit goes first");

    rig.send(&Talk::new().udp(CLIENT, b"login"));
    let other = r#"content:"logout"; flowbits:set,another; flowbits:unset,in; flowbits:noalert;"#;
    rig.engine.set_detector(detector(&rules(&[other, setter, reader])));
    for (talk, text, expected) in [
        (Talk::numbered(1), "root", &[][..]),
        (Talk::new(), "root", &[3]),
        (Talk::new(), "logout root", &[]),
    ] {
        rig.send(&talk.udp(SERVER, text.as_bytes()));
        assert_eq!(rig.sids(), expected);
    }
}

#[test]
fn a_reload_in_the_middle_of_a_request_neither_loses_nor_repeats_a_match() {
    let options = [
        r#"content:"first";"#,
        r#"content:"second"; content:"third"; distance:0;"#,
        r#"http.uri; content:"first";"#,
        r#"http.uri; content:"first"; http.request_body; content:"third";"#,
    ];
    let text = rules(&options).replace("alert ip", "alert tcp");
    let mut rig = Rig::new(&text);
    let mut talk = rig.connect(Talk::new());
    rig.send(&talk.data(CLIENT, b"POST /first HTTP/1.1\r\nContent-Length: 11\r\n\r\nsecond"));
    assert_eq!(rig.sids(), [1, 3]);
    rig.engine.set_detector(detector(&format!("{text}drop tcp any any -> any 1 (sid:9;)")));
    rig.send(&talk.data(CLIENT, b"third"));
    assert_eq!(rig.finish(), [2, 4]);
}

#[test]
fn flowints_count() {
    let mut rig = Rig::new(&rules(&[
        r#"content:"knock"; flowint:knocks,+,1; noalert;"#,
        r#"content:"knock"; flowint:knocks,>=,3; flowint:knocks,=,0;"#,
    ]));
    assert_eq!(alerting(&mut rig, &Talk::new(), 7), [3, 6]);
}

#[test]
fn xbits_outlive_flows_until_they_expire() {
    let mut rig = Rig::new(&rules(&[
        r#"content:"scan"; xbits:set,seen,track ip_src,expire 100; noalert;"#,
        r#"content:"knock"; xbits:isset,seen,track ip_src;"#,
    ]));
    rig.send(&Talk::between("10.0.0.1:7", "10.9.9.9:7").udp(CLIENT, b"scan"));
    rig.wait(99);
    assert_eq!(alerting(&mut rig, &Talk::numbered(1), 1).len(), 0);
    assert_eq!(alerting(&mut rig, &Talk::new(), 1), [1]);
    rig.wait(2);
    assert_eq!(alerting(&mut rig, &Talk::new(), 1).len(), 0);
}
