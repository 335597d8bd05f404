//! Small captures from the field, with the right alerts under default settings.

use std::path::Path;

use sanitizer_tests::data;
use sanitizer_tests::replay::{PREFILTER_MODES, Replayed};

use crate::cases::{counts, read};

/// What is wrong with a case's alerts, in the first mode where something is.
fn fault(case: &Path) -> Option<String> {
    let expected = counts(&read(&case.join("expected.json"))["alerts"]);
    PREFILTER_MODES.into_iter().find_map(|mode| {
        // The folder stands for its rules and its `threshold.config`.
        let found = Replayed::files(&case.join("input.pcap"), case, mode).by_sid();
        (found != expected).then(|| format!("{found:?} with {mode:?}, and not {expected:?}"))
    })
}

#[test]
fn each_gives_its_alerts_with_and_without_the_prefilter() {
    let cases = data::public("field-cases/ids").into_iter();
    let faults = cases.filter_map(|case| Some(format!("{}: {}", case.display(), fault(&case)?)));
    let faults: Vec<_> = faults.collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
