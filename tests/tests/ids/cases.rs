//! Public cases and captures, with the alerts and records that Suricata gives for them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sanitizer_tests::data;
use sanitizer_tests::replay::{PREFILTER_MODES, Replayed};
use serde_json::{Value, json};

use crate::exceptions::{Exceptions, OTHER_ALERTS, OTHER_RECORDS};

pub fn read(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

pub fn counts(alerts: &Value) -> BTreeMap<u64, u64> {
    let all = alerts.as_object().unwrap().iter();
    let counted = all.map(|(sid, count)| (sid.parse().unwrap(), count.as_u64().unwrap()));
    counted.filter(|(_, count)| *count > 0).collect()
}

/// The value at a path such as `dns.queries[0].rrname`.
fn at<'a>(event: &'a Value, path: &str) -> Option<&'a Value> {
    event.pointer(&format!("/{}", path.replace(['.', '['], "/").replace(']', "")))
}

/// What is wrong with a case's alerts, and with its records, in the first mode where something is.
fn faults(case: &Path) -> [Option<String>; 2] {
    let (expected, rules) = (read(&case.join("expected.json")), case.join("test.rules"));
    let rules = if rules.exists() { &rules } else { Path::new("") };
    let placement = if expected["inline"] == true { "--ids inline" } else { "" };
    let mut faults = [None, None];
    for mode in &PREFILTER_MODES[..2] {
        let arguments =
            format!("--eve-types all --eve-payload --max-flows 4096 {placement} {mode}");
        let replayed = Replayed::files(&case.join("input.pcap"), rules, &arguments);
        let (found, due) = (replayed.by_sid(), counts(&expected["alerts"]));
        let of_alerts = (found != due).then(|| format!("{found:?} with {mode:?}, and not {due:?}"));
        let of_records = expected["records"].as_array().unwrap().iter().find_map(|check| {
            let wanted = check["match"].as_object().unwrap();
            let fits = |event: &&Value| wanted.iter().all(|(path, it)| at(event, path) == Some(it));
            let count = replayed.records.iter().chain(&replayed.alerts).filter(fits).count();
            (check["count"] != count).then(|| format!("{count} with {mode:?} for {check}"))
        });
        let [alerts, records] = faults;
        faults = [alerts.or(of_alerts), records.or(of_records)];
    }
    faults
}

/// Tries every `PARTS`th case, so that the tests share them.
fn check_part(group: &str, part: usize) {
    const PARTS: usize = 4;
    let cases = data::public(&format!("eve-cases/{group}"));
    let mut surprises = Vec::new();
    for case in cases.iter().skip(part).step_by(PARTS) {
        let name = case.file_name().unwrap().to_str().unwrap();
        for (fault, exceptions) in faults(case).into_iter().zip([OTHER_ALERTS, OTHER_RECORDS]) {
            match (fault, exceptions.iter().find(|(names, _)| names.contains(&name))) {
                (Some(fault), None) => surprises.push(format!("{name}: {fault}")),
                (None, Some((_, cause))) => {
                    surprises.push(format!("{name} passes, in spite of: {cause}"))
                }
                _ => {}
            }
        }
    }
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
}

macro_rules! parts {
    ($($test:ident: $group:literal $part:literal,)*) => {$(
        #[test]
        fn $test() {
            check_part($group, $part);
        }
    )*};
}

parts! {
    core_cases_1: "core" 0,
    core_cases_2: "core" 1,
    core_cases_3: "core" 2,
    core_cases_4: "core" 3,
    mail_and_file_cases_1: "mail-and-files" 0,
    mail_and_file_cases_2: "mail-and-files" 1,
    mail_and_file_cases_3: "mail-and-files" 2,
    mail_and_file_cases_4: "mail-and-files" 3,
    windows_cases_1: "windows" 0,
    windows_cases_2: "windows" 1,
    windows_cases_3: "windows" 2,
    windows_cases_4: "windows" 3,
    web_cases_1: "web" 0,
    web_cases_2: "web" 1,
    web_cases_3: "web" 2,
    web_cases_4: "web" 3,
}

#[test]
fn the_exceptions_leave_95_percent_of_the_alerts_and_90_of_the_records() {
    let cases = data::public("eve-cases/core");
    let has_records = |case: &&PathBuf| read(&case.join("expected.json"))["records"] != json!([]);
    let share = |exceptions: Exceptions, all: usize| {
        let is_here = |name: &&&str| cases.iter().any(|case| case.ends_with(name));
        100 * exceptions.iter().flat_map(|(names, _)| *names).filter(is_here).count() / all.max(1)
    };
    assert!(share(OTHER_ALERTS, cases.len()) < 5);
    assert!(share(OTHER_RECORDS, cases.iter().filter(has_records).count()) < 10);
}

#[test]
fn et_open_raises_suricatas_alerts_on_ordinary_captures() {
    let files = data::public("captures");
    let Some(expected) = files.iter().find(|path| path.ends_with("et_open_alerts.json")) else {
        return;
    };
    let folder = expected.parent().unwrap();
    for (name, alerts) in read(expected).as_object().unwrap() {
        let replayed =
            Replayed::files(&folder.join(name), &folder.with_file_name("rules/et-open"), "");
        assert_eq!(replayed.by_sid(), counts(alerts), "{name}");
    }
}
