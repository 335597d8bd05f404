//! The traffic generator's captures.

use std::collections::BTreeSet;
use std::process::Command;

use sanitizer_benches::traffic::{ALERT_SIDS, Flows};
use sanitizer_tests::data;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::packet::{SYN, TCP, checksum};
use sanitizer_tests::program::{Finished, run};
use sanitizer_tests::replay::Replayed;
use tempfile::NamedTempFile;

fn generator(arguments: &str) -> Finished {
    run(Command::new(env!("CARGO_BIN_EXE_sanitizer-traffic")).args(arguments.split_whitespace()))
}

fn capture(arguments: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    generator(&format!("{arguments} --output {}", file.path().display())).ok();
    file
}

fn frames(arguments: &str) -> Vec<Vec<u8>> {
    data::frames(capture(arguments).path())
}

#[test]
fn a_scenario_ends_after_one_pass_a_count_or_a_time() {
    let reference = data::frames(&data::in_repository("tests/reference/input.pcap"));
    assert_eq!(frames("reference"), reference);
    assert_eq!(frames("reference --count 38"), [&reference[..], &reference].concat());
    assert_eq!(frames("reference --rate 1000 --duration 50ms").len(), 50);
    assert_eq!(frames("ids --flows 1 --flow-bytes 1000 --count 100").len(), 100);
}

#[test]
fn a_flood_has_many_sources_and_follows_its_seed() {
    let flood = frames("syn-flood --count 1000");
    let sources: BTreeSet<_> = flood.iter().map(|frame| &frame[26..30]).collect();
    assert!(sources.len() > 980 && sources.iter().all(|it| it[0] == 198 && it[1] / 2 == 9));
    assert_ne!(flood, frames("syn-flood --count 1000 --seed 2"));
}

#[test]
fn renumbered_flows_are_new_and_keep_their_checksums() {
    let mut frames = Flows { count: 10, bytes: 1000, ..Flows::USUAL }.frames(1);
    let mut seen = BTreeSet::new();
    for _ in 0..256 {
        assert!(seen.insert(frames[0][26..34].to_vec()));
        Flows::renumber(&mut frames);
        // The transports' checksums cover the same addresses.
        assert!(frames.iter().all(|frame| checksum(&frame[14..34]) == 0));
    }
}

#[test]
fn it_sends_nowhere_unless_told_where() {
    assert_eq!(generator("udp-flood").status, Some(2));
}

#[test]
fn the_manuals_examples_make_packets() {
    let (host, folder) = (Host::create(), tempfile::tempdir().unwrap());
    host.shell("ip link add lab0 up type veth peer name lab1; ip link set lab1 up");
    let page = std::fs::read_to_string(data::in_repository("docs/performance.md")).unwrap();
    let examples = page.lines().filter_map(|line| line.split_once("sanitizer-traffic "));
    let said = examples.map(|(_, arguments)| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sanitizer-traffic"));
        command.args(arguments.trim_start_matches("-- ").split(' ')).current_dir(folder.path());
        let finished = host.enter(|| run(&mut command));
        assert!(finished.status == Some(0) && !finished.stderr.contains(" 0 "), "{finished:?}");
        finished.stderr.split(' ').next().unwrap().to_owned()
    });
    assert_eq!(said.collect::<Vec<_>>(), ["wrote", "sent"]);
}

#[test]
fn the_share_of_packets_that_was_asked_for_raises_alerts() {
    let rules = data::public("rules").into_iter().find(|path| path.ends_with("et-open"));
    let Some(rules) = rules else { return };
    let capture = capture("ids --flows 100 --flow-bytes 20000 --payloads mixed --alert-percent 5");
    let frames = data::frames(capture.path());
    let syns = frames.iter().filter(|frame| frame[23] == TCP && u16::from(frame[47]) == SYN);
    assert!(syns.count().abs_diff(90) <= 1, "nine flows in ten are TCP");

    let replayed = Replayed::files(capture.path(), &rules, "--ids mirror");
    assert!(replayed.by_sid().into_keys().eq(ALERT_SIDS));
    assert_eq!((100.0 * replayed.alerts.len() as f64 / frames.len() as f64).round(), 5.0);
}
