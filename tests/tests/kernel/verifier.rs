//! How near each program comes to the verifier's limit. `tests/run` also asks Linux 6.1's.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::Duration;

use libbpf_rs::query::ProgInfoIter;
use sanitizer_dataplane::socket_filter::{Loader, Plan, Table, Transport};
use sanitizer_dataplane::{Dataplane, TestRunner};
use sanitizer_tests::data::in_repository;
use sanitizer_tests::hosts::Host;

/// The instructions that a verifier goes through before it gives up.
const LIMIT: u32 = 1_000_000;
/// The kernel keeps this much of a program's name.
const NAME_BYTES: usize = 15;

/// The name of each program in `bpf/`.
fn written() -> BTreeSet<String> {
    let files = in_repository("bpf").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files = files.filter(|path| path.extension().is_some_and(|it| it == "c"));
    let sources: String = files.map(|path| fs::read_to_string(path).unwrap()).collect();
    let entries = sources.split("\nSEC(").skip(1).map(|rest| rest.split_once("\nint ").unwrap().1);
    entries.map(|it| it.split('(').next().unwrap().chars().take(NAME_BYTES).collect()).collect()
}

/// The most instructions verified for each name, among the programs that this process holds.
fn verified() -> BTreeMap<String, u32> {
    let names: BTreeMap<_, _> = ProgInfoIter::default().map(|it| (it.id, it.name)).collect();
    let mut most = BTreeMap::new();
    for entry in fs::read_dir("/proc/self/fdinfo").unwrap() {
        // Other tests open and close descriptors meanwhile.
        let facts = fs::read_to_string(entry.unwrap().path()).unwrap_or_default();
        let number = |key| facts.lines().find_map(|it| it.strip_prefix(key)?.trim().parse().ok());
        let name = number("prog_id:").and_then(|id: u32| names.get(&id));
        if let (Some(name), Some(count)) = (name, number("verified_insns:")) {
            let known = most.entry(name.to_string_lossy().into_owned()).or_insert(0);
            *known = count.max(*known);
        }
    }
    most
}

#[test]
fn every_program_takes_under_half_of_the_limit() {
    Host::create().enter(|| {
        let _runner = TestRunner::load().unwrap();
        let live = Dataplane::load().unwrap();
        live.load_tc_programs().unwrap();
        let plan = Plan {
            transport: Transport::Tcp,
            address: "127.0.0.1:7000".parse().unwrap(),
            table: Table { ranges: vec![Default::default()], checks: vec![Default::default()] },
            knocks: 1,
            knock: 0,
            knock_within: Duration::ZERO,
            open_for: Duration::ZERO,
        };
        let _filter = Loader::default().load(&plan).unwrap();

        let verified = verified();
        for name in written() {
            let count = *verified.get(&name).unwrap_or_else(|| panic!("{name} was not loaded"));
            println!("{name}: {count} instructions verified");
            assert!((1..LIMIT / 2).contains(&count), "{name} takes {count} instructions");
        }
    });
}
