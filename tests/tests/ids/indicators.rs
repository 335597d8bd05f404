//! Rules that have only a list to go by, with the prefilter and without.

use std::collections::BTreeMap;
use std::fs;

use sanitizer_tests::conversation::{CLIENT, Conversation, SERVER, capture};
use sanitizer_tests::packet::{Packet, TCP, UDP};
use sanitizer_tests::replay::{PREFILTER_MODES, Replayed};
use tempfile::TempDir;

const LISTED: [u8; 4] = [198, 51, 100, 7];

/// For a listed client and for another: a connection, and datagrams whose first answer comes late.
fn frames() -> Vec<Vec<u8>> {
    let mut frames = Vec::new();
    for client in [LISTED, [198, 51, 100, 8]] {
        let first =
            |protocol| Packet { src: client.into(), ports: (40_000, 7), ..Packet::v4(protocol) };
        let mut talk = Conversation::open(first(TCP));
        (0..200).for_each(|turn| talk.send([CLIENT, SERVER][turn % 2], &[0xaa; 500]));
        talk.send(CLIENT, b"an evil pa");
        talk.send(CLIENT, b"yload");
        frames.extend(talk.close());
        let question = Packet { payload: vec![0xaa; 50], ..first(UDP) };
        let answer =
            Packet { src: question.dst, dst: question.src, ports: (7, 40_000), ..question.clone() };
        frames.extend([question.frame(), answer.frame()].into_iter().flat_map(|it| vec![it; 100]));
    }
    frames
}

/// Checks the alerts in each mode, and returns how many packets the prefilter has punted.
fn punted(rules: &str, expected: &[(u64, u64)]) -> u64 {
    let folder = TempDir::new().unwrap();
    let [input, signatures, list, policy] =
        ["in.pcap", "a.rules", "bad.list", "policy.json"].map(|name| folder.path().join(name));
    fs::write(&input, capture(&frames())).unwrap();
    fs::write(&signatures, rules).unwrap();
    fs::write(list, "198.51.100.4/30\n").unwrap();
    let sets = r#"{"version": "1", "sets": {"bad": {"entries": ["198.51.100.7"]}}, "rules": []}"#;
    fs::write(&policy, sets).unwrap();
    let [_, punted, _] = PREFILTER_MODES.map(|mode| {
        let arguments = format!("{mode} --policy {}", policy.display());
        let replayed = Replayed::files(&input, &signatures, &arguments);
        assert_eq!(replayed.by_sid(), BTreeMap::from_iter(expected.iter().copied()), "{mode}");
        replayed.count("inspected")
    });
    punted
}

#[test]
fn iprep_alone_needs_only_the_first_packets() {
    let rules = "alert ip any any -> any any (iprep:src,bad,>,100; sid:1;)
                 alert ip any any -> any any (iprep:dst,@bad,isset; sid:2;)";
    let punted = punted(rules, &[(1, 2), (2, 2)]);
    assert!(punted < frames().len() as u64 / 10, "{punted}");
}

#[test]
fn rules_on_each_packet_or_on_the_stream_alert_the_same() {
    let rules = r#"alert udp any any -> any any (flow:to_client; iprep:dst,@bad,isset; sid:1;)
        alert udp any any -> any any (ip.src; dataset:isset,bad,type ip,load bad.list; sid:2;)
        alert ip any any -> any any (ip.dst; dataset:set,seen,type ipv4; sid:3;)"#;
    punted(rules, &[(1, 100), (2, 100), (3, 3)]);
    let rules = r#"alert tcp any any -> any any (content:"evil payload"; ip.src; dataset:isset,@bad; sid:1;)
        alert tcp any any -> any any (content:"evil payload"; iprep:src,bad,isnotset; sid:2;)"#;
    assert!(punted(rules, &[(1, 1), (2, 1)]) < frames().len() as u64 / 10);
}
