//! Real traffic must fill the same buffers as in Suricata.

use std::fs;

use sanitizer_signatures::Buffer;
use sanitizer_tests::data;

use crate::alerts::Alerts;
use crate::trial::Trial;

/// For each buffer, one rule that matches any value and one that matches about half of them.
fn rules() -> String {
    let buffers = Buffer::ALL.iter().filter_map(|it| Some((it.application()?.name(), it.name())));
    let conditions = buffers.flat_map(|(protocol, buffer)| {
        [r"^.", r"^.{0,40}[a-f1-3]{2}"].map(|pattern| (protocol, buffer, pattern))
    });
    let rule = |(sid, (protocol, buffer, pattern))| {
        format!(
            "alert {protocol} any any -> any any ({buffer}; pcre:\"/{pattern}/s\"; sid:{sid};)\n"
        )
    };
    (1..).zip(conditions).map(rule).collect()
}

#[test]
fn the_public_captures_fill_the_same_buffers() {
    let is_capture = |name: &std::ffi::OsStr| name == "pcap" || name == "pcapng";
    let mut files = data::public("captures");
    files.retain(|path| path.extension().is_some_and(is_capture));
    for path in files {
        let trial = Trial::new(&fs::read(&path).unwrap(), &rules());
        let (ours, theirs) = (Alerts::new(trial.sanitizer("")), Alerts::new(trial.suricata()));
        let (missing, extra) = (theirs.without(&ours), ours.without(&theirs));
        println!("{path:?}: {} of {} missing, {} extra", missing.len(), theirs.len(), extra.len());
        assert!(missing.is_empty() && extra.is_empty(), "missing {missing:?}, extra {extra:?}");
        ours.check_facts(&theirs);
    }
}
