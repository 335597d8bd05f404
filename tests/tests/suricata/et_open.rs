//! Traffic that is made to match ET Open.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use sanitizer_signatures::{Signature, Source, Variables};
use sanitizer_tests::capture::Capture;
use sanitizer_tests::data;
use sanitizer_tests::provoke::Provoker;
use serde_json::Value;

use crate::trial::{Trial, sid};

/// Every 7th rule, or as `SANITIZER_TEST_RULE_STEP` says, and all that set flowbits.
fn rules() -> String {
    let step = std::env::var("SANITIZER_TEST_RULE_STEP").map_or(7, |text| text.parse().unwrap());
    let files = data::public("rules/et-open").into_iter();
    let files = files.filter(|path| path.extension().is_some_and(|it| it == "rules"));
    let text: String = files.map(|path| fs::read_to_string(path).unwrap() + "\n").collect();
    let enabled = text.split_inclusive('\n').filter(|line| line.starts_with("alert"));
    let is_chosen = |(number, line): &(usize, &str)| {
        number.is_multiple_of(step) || line.contains("flowbits:set")
    };
    enabled.enumerate().filter(is_chosen).map(|(_, line)| line).collect()
}

/// The signature, and the packet's addresses and ports.
type Key = (u32, String);

fn by_key(alerts: Vec<Value>) -> BTreeMap<Key, Vec<Value>> {
    let mut grouped = BTreeMap::<_, Vec<_>>::new();
    for alert in alerts {
        let ends = ["src_ip", "src_port", "dest_ip", "dest_port"].map(|it| alert[it].to_string());
        grouped.entry((sid(&alert), ends.join(" "))).or_default().push(alert);
    }
    grouped
}

/// The alerts that `left` has more often than `right`.
fn surplus(left: &BTreeMap<Key, Vec<Value>>, right: &BTreeMap<Key, Vec<Value>>) -> Vec<Key> {
    let more = |(key, alerts): (&Key, &Vec<Value>)| {
        vec![key.clone(); alerts.len().saturating_sub(right.get(key).map_or(0, Vec::len))]
    };
    left.iter().flat_map(more).collect()
}

/// The comparison means little unless many rules of each kind fire.
fn check_coverage(signatures: &[Signature], alerts: &[Value]) {
    let fired: BTreeSet<_> = alerts.iter().map(sid).collect();
    let mut counts = BTreeMap::<_, usize>::new();
    for signature in signatures.iter().filter(|signature| fired.contains(&signature.sid)) {
        if let Some((inspection, _)) = signature.fast_pattern() {
            let kind = inspection.buffer.application().map_or("raw", |it| it.name());
            *counts.entry(kind).or_default() += 1;
        }
    }
    println!("{} of {} rules fired in Suricata: {counts:?}", fired.len(), signatures.len());
    assert!(["raw", "http", "dns", "tls"].iter().all(|kind| counts.get(kind) >= Some(&250)));
}

/// Facts of the request, and of the certificate. Others depend on when the alert is raised.
fn check_facts(ours: &Value, theirs: &Value) {
    let facts = [
        "/http/hostname",
        "/http/url",
        "/http/http_method",
        "/http/http_user_agent",
        "/dns/query",
        "/tls/sni",
        "/tls/subject",
        "/tls/issuerdn",
        "/tls/serial",
        "/tls/fingerprint",
        "/tls/notafter",
        "/tls/ja3",
        "/tls/ja3s",
    ];
    for fact in facts {
        // The two escape bytes that are not text differently.
        let is_text = |value: &&Value| value.to_string().bytes().all(|it| it < 0x7f && it != b'\\');
        if let Some(both) = ours.pointer(fact).filter(is_text).zip(theirs.pointer(fact)) {
            assert_eq!(both.0, both.1, "{fact} of {theirs}");
        }
    }
}

#[test]
fn the_alerts_are_those_of_suricata() {
    let rules = rules();
    if rules.is_empty() {
        return;
    }
    let source = Source { name: "test.rules".into(), text: rules.clone() };
    let signatures = sanitizer_signatures::load(&[source], &Variables::default()).signatures;
    let (mut provoker, mut capture) = (Provoker::new(&signatures), Capture::default());
    for conversation in signatures.iter().flat_map(|it| provoker.conversations(it)) {
        capture.add(&conversation);
    }
    let trial = Trial::new(&capture, &rules);
    let theirs = trial.suricata();
    check_coverage(&signatures, &theirs);
    let (total, theirs) = (theirs.len(), by_key(theirs));

    for arguments in [&["--no-prefilter"][..], &[]] {
        let ours = by_key(trial.sanitizer(arguments));
        let (missing, extra) = (surplus(&theirs, &ours), surplus(&ours, &theirs));
        println!("{arguments:?}: {} of {total} missing, {} extra", missing.len(), extra.len());
        assert!(extra.is_empty(), "Suricata does not raise {extra:?}");
        assert!(100 * missing.len() <= total, "only Suricata raises {missing:?}");
        for (key, alerts) in ours.iter().filter(|(key, _)| theirs[key].len() == 1) {
            check_facts(&alerts[0], &theirs[key][0]);
        }
    }
}
