//! Traffic that is made to match ET Open.

use std::collections::{BTreeMap, BTreeSet};

use sanitizer_signatures::{Operation, Signature, Source, Variables, files};
use sanitizer_tests::conversation::capture;
use sanitizer_tests::data;
use sanitizer_tests::provoke::Provoker;
use sanitizer_tests::replay::{PREFILTER_MODES, sid};
use serde_json::Value;

use crate::alerts::Alerts;
use crate::trial::Trial;

fn load(rules: &str) -> Vec<Signature> {
    let source = Source { name: "test.rules".into(), text: rules.into() };
    sanitizer_signatures::load(&[source], &Variables::default()).signatures
}

/// Whether Suricata is no judge of this signature.
fn is_beyond_suricata(signature: &Signature) -> bool {
    // It reads a number of length 0 on past its buffer's end, so the result varies between runs.
    let has_no_length = |operation: &Operation| match operation {
        Operation::ByteTest(test) => test.read.length.number() == Some(0),
        Operation::ByteJump(jump) => jump.read.length.number() == Some(0),
        Operation::ByteExtract(extract) => extract.read.length.number() == Some(0),
        _ => false,
    };
    // It takes their made-up messages for no DNS, leaves a status line its line break, or does not
    // come to a verdict on the flow's protocol or the host.
    const MISSED: [u32; 8] =
        [2029607, 2029699, 2029994, 2033964, 2048898, 2049647, 2049648, 2049649];
    let never_matches = signature.flow.stream == Some(true) && signature.needs_parser();
    never_matches
        || MISSED.contains(&signature.sid)
        || signature.inspections.iter().flat_map(|it| &it.operations).any(has_no_length)
}

/// Every 7th rule, or as `SANITIZER_TEST_RULE_STEP` says, and all that set flowbits.
fn rules() -> String {
    let step = std::env::var("SANITIZER_TEST_RULE_STEP").map_or(7, |text| text.parse().unwrap());
    let mut folder = data::public("rules");
    folder.retain(|path| path.ends_with("et-open"));
    let text: String =
        files::read(&folder).unwrap().into_iter().map(|it| format!("{}\n", it.text)).collect();
    let enabled = text.split_inclusive('\n').filter(|line| line.starts_with("alert"));
    let is_chosen = |(number, line): &(usize, &str)| {
        (number.is_multiple_of(step) || line.contains("flowbits:set"))
            && !load(line).iter().any(is_beyond_suricata)
    };
    enabled.enumerate().filter(is_chosen).map(|(_, line)| line).collect()
}

fn sids(signatures: &[Signature], is_wanted: impl Fn(&Signature) -> bool) -> BTreeSet<u64> {
    signatures.iter().filter(|it| is_wanted(it)).map(|it| it.sid.into()).collect()
}

/// The comparison means little unless many rules of each kind fire.
fn check_coverage(signatures: &[Signature], alerts: &[Value]) {
    let fired: BTreeSet<_> = alerts.iter().map(sid).collect();
    let mut counts = BTreeMap::<_, usize>::new();
    for signature in signatures.iter().filter(|signature| fired.contains(&signature.sid.into())) {
        if let Some((inspection, _)) = signature.fast_pattern() {
            let kind = inspection.buffer.providers().first().map_or("raw", |it| it.name());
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
    let signatures = load(&rules);
    let mut provoker = Provoker::new(&signatures);
    let scripts = signatures.iter().flat_map(|signature| provoker.scripts(signature));
    let frames: Vec<_> = scripts.flat_map(|script| script.frames()).collect();
    let trial = Trial::new(&capture(&frames), &rules);
    let theirs = trial.suricata();
    check_coverage(&signatures, &theirs);
    let thresholded = sids(&signatures, |signature| signature.threshold.is_some());
    let raw = sids(&signatures, |signature| !signature.needs_parser());
    let theirs = Alerts::new(theirs, &thresholded);

    for mode in PREFILTER_MODES {
        let ours = Alerts::new(trial.sanitizer(mode), &thresholded);
        // Suricata reports some rules on raw payload for the packet, and again for the stream.
        let is_repeat =
            |key: &&(u64, _)| raw.contains(&key.0) && theirs.count(key) <= 2 * ours.count(key);
        let (repeats, missing): (Vec<_>, Vec<_>) =
            theirs.without(&ours).into_iter().partition(is_repeat);
        let extra = ours.without(&theirs);
        let (total, repeats) = (theirs.len() - repeats.len(), repeats.len());
        println!(
            "{mode:?}: of {total} alerts and {repeats} repeats, {} are missing: {missing:?}",
            missing.len()
        );
        assert!(extra.is_empty(), "Suricata does not raise {extra:?}");
        assert!(100 * missing.len() <= total, "more than 1% are missing");
        ours.check_facts(&theirs);
    }
}
