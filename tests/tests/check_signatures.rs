//! `sanctl check --signatures`, with no daemon.

use std::fs;
use std::process::Command;

use sanitizer_tests::program::{Finished, built, run};
use serde_json::json;

const RULES: &str = r#"alert tcp any any -> any 80 (content:"a"; sid:1;)
alert tcp any any -> any 80 (bogus; sid:2;)
alert tcp $MINE any -> any 80 (content:"a"; sid:3;)
alert tcp any any -> any 80 (bogus:1; sid:4;)
"#;

fn check(arguments: &str) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in
        [("a.rules", RULES), ("bad", "\x1b[2J\n"), ("policy", r#"{"version": "1"}"#)]
    {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let mut command = Command::new(built("sanctl"));
    command.current_dir(&folder).env("SANCTL_SERVER", "unix:none");
    run(command.arg("check").args(arguments.split_whitespace()))
}

#[test]
fn json_has_the_count_and_each_refusal() {
    let mut report = check("--signatures a.rules -o json").json();
    assert!(report["refused"][1]["reason"].take().as_str().unwrap().contains("$MINE"));
    assert_eq!(
        report["refused"][1],
        json!({"file": "a.rules", "line": 3, "sid": 3, "reason": null})
    );
    assert_eq!((&report["loaded"], report["refused"].as_array().unwrap().len()), (&json!(1), 3));

    let both = check("--signatures . --var MINE=10.0.0.1 -f policy -o json").json();
    assert_eq!((&both["loaded"], &both["rules"]), (&json!(2), &json!(0)));
}

#[test]
fn the_table_groups_refusals_by_reason_and_escapes_them() {
    let table = check("--signatures a.rules bad").ok();
    let places: Vec<_> = table.lines().skip(1).take(2).map(|line| &line[..9]).collect();
    assert_eq!(places, ["a.rules:2", "a.rules:4"]);
    assert!(table.lines().any(|line| line.starts_with("2 ") && line.contains("bogus")), "{table}");
    assert!(table.ends_with("1 signatures load, 4 refused\n") && !table.contains('\x1b'));
}

#[test]
fn it_fails_if_nothing_loads_or_when_strict_if_anything_is_refused() {
    check("--signatures bad").fails_with("no signature loads");
    check("--signatures a.rules --strict").fails_with("3 were refused");
    check("--signatures missing").fails_with("missing");
    check("--signatures a.rules --var MINE").fails_with("NAME=VALUE");
    assert_eq!([check("").status, check("-f policy --strict").status], [Some(2); 2]);
}
