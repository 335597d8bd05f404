//! Real traffic must give the same records as in Suricata.

use std::collections::BTreeMap;
use std::fs;

use sanitizer_tests::data;
use serde_json::{Value, json};

use crate::trial::Trial;

const TYPES: [&str; 8] = ["flow", "http", "dns", "tls", "ssh", "fileinfo", "anomaly", "stats"];

/// What the two must agree on in a record. The rest depends on how each treats a flow that breaks off.
const FACTS: &[(&str, &[&str])] = &[
    ("dns", &["/src_port", "/dns"]),
    ("http", &["/http/hostname", "/http/url", "/http/http_user_agent", "/http/http_refer"]),
    (
        "tls",
        &["/tls/sni", "/tls/version", "/tls/ja3", "/tls/ja3s", "/tls/ja4", "/tls/client_alpns"],
    ),
];

/// In one connection of `ndpi-netflix.pcap`, Suricata takes the bytes after a gap for a response
/// without a request. That gives it a record of each of these types.
const PHANTOM: [&str; 3] = ["http", "fileinfo", "anomaly"];

fn of_type<'a>(events: &'a [Value], name: &'a str) -> impl Iterator<Item = &'a Value> {
    events.iter().filter(move |event| event["event_type"] == name)
}

#[test]
fn the_public_captures_give_the_same_records() {
    let mut totals = BTreeMap::<_, [usize; 2]>::new();
    for path in data::captures() {
        let trial = Trial::new(&fs::read(&path).unwrap(), "");
        let both = [trial.sanitizer_records(), trial.suricata_records()];
        for name in TYPES {
            let total = totals.entry(name).or_default();
            (0..2).for_each(|side| total[side] += of_type(&both[side], name).count());
        }
        for (name, pointers) in FACTS {
            let facts = |event: &Value| {
                json!([
                    event["community_id"],
                    Vec::from_iter(pointers.iter().map(|it| event.pointer(it)))
                ])
            };
            let [ours, theirs] =
                both.each_ref().map(|all| Vec::from_iter(of_type(all, name).map(facts)));
            let strange = ours.iter().find(|record| !theirs.contains(record));
            assert_eq!(strange, None, "{name} in {path:?}");
        }
        let hashes =
            |event: &Value| ["md5", "sha1", "sha256"].map(|it| event["fileinfo"][it].clone());
        let theirs = Vec::from_iter(of_type(&both[1], "fileinfo").map(hashes));
        let gaps =
            || of_type(&both[1], "anomaly").filter(|it| it["anomaly"]["event"] == "INVALID_GAP");
        let has_gap = |file: &Value| gaps().any(|it| it["community_id"] == file["community_id"]);
        // Suricata cuts a file at 100 KiB, and takes a body whose head is lost for part of the next.
        let is_whole = |it: &&Value| {
            it["fileinfo"]["state"] == "CLOSED"
                && it["fileinfo"]["size"].as_u64() < Some(100 << 10)
                && !has_gap(it)
        };
        let strange =
            of_type(&both[0], "fileinfo").filter(is_whole).find(|it| !theirs.contains(&hashes(it)));
        assert_eq!(strange, None, "{path:?}");
    }
    println!("{totals:?}");
    for (name, [ours, theirs]) in totals {
        let theirs = theirs - usize::from(PHANTOM.contains(&name));
        assert!(100 * ours.abs_diff(theirs) <= theirs, "{ours} of {name}, and not {theirs}");
    }
}
