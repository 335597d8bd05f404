//! Traffic that is made to match ET Open.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use sanitizer_signatures::{Signature, Source, Variables};
use sanitizer_tests::conversation::capture;
use sanitizer_tests::data;
use sanitizer_tests::provoke::Provoker;
use sanitizer_tests::replay::{PREFILTER_MODES, sid};
use serde_json::Value;

use crate::alerts::Alerts;
use crate::trial::Trial;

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

/// The comparison means little unless many rules of each kind fire.
fn check_coverage(signatures: &[Signature], alerts: &[Value]) {
    let fired: BTreeSet<_> = alerts.iter().map(sid).collect();
    let mut counts = BTreeMap::<_, usize>::new();
    for signature in signatures.iter().filter(|signature| fired.contains(&signature.sid.into())) {
        if let Some((inspection, _)) = signature.fast_pattern() {
            let kind = inspection.buffer.application().map_or("raw", |it| it.name());
            *counts.entry(kind).or_default() += 1;
        }
    }
    println!("{} of {} rules fired in Suricata: {counts:?}", fired.len(), signatures.len());
    assert!(["raw", "http", "dns", "tls"].iter().all(|kind| counts.get(kind) >= Some(&250)));
}

#[test]
fn the_alerts_are_those_of_suricata() {
    let rules = rules();
    if rules.is_empty() {
        return;
    }
    let source = Source { name: "test.rules".into(), text: rules.clone() };
    let signatures = sanitizer_signatures::load(&[source], &Variables::default()).signatures;
    let mut provoker = Provoker::new(&signatures);
    let scripts = signatures.iter().flat_map(|signature| provoker.scripts(signature));
    let frames: Vec<_> = scripts.flat_map(|script| script.frames()).collect();
    let trial = Trial::new(&capture(&frames), &rules);
    let theirs = trial.suricata();
    check_coverage(&signatures, &theirs);
    let theirs = Alerts::new(theirs);

    for mode in PREFILTER_MODES {
        let ours = Alerts::new(trial.sanitizer(mode));
        let (missing, extra) = (theirs.without(&ours), ours.without(&theirs));
        println!("{mode:?}: {} of {} missing, {} extra", missing.len(), theirs.len(), extra.len());
        assert!(extra.is_empty(), "Suricata does not raise {extra:?}");
        assert!(100 * missing.len() <= theirs.len(), "only Suricata raises {missing:?}");
        ours.check_facts(&theirs);
    }
}
