//! The command line's verbs, exit statuses and output.

use std::fs;

use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::data::in_repository;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::run;
use serde_json::json;

use crate::support::{BLOCK_PORT_9, signature};

#[test]
fn get_prints_what_applies_again_and_diff_tells_a_difference() {
    let (daemon, _client) = Daemon::with_client();
    fs::copy(in_repository("tests/reference/policy.json"), daemon.path("reference.json")).unwrap();
    let diff = daemon.sanctl("diff -f reference.json");
    assert!(diff.status == Some(1) && diff.stdout.contains(r#"+    {"name": "dns""#), "{diff:?}");

    let dry = daemon.sanctl("apply -f reference.json --dry-run");
    assert!(
        dry.stderr.contains(r#"warning: rule "iot-force-window": force_window overruns"#),
        "{dry:?}"
    );
    assert_eq!(dry.ok(), "dry run: 18 created, 0 updated, 0 deleted, 18 in all\n");
    assert_eq!(
        daemon.sanctl("apply -f reference.json").ok(),
        "revision 1: 18 created, 0 updated, 0 deleted, 18 in all\n"
    );
    assert_eq!(daemon.sanctl("diff -f reference.json").ok(), "");

    daemon.write("again.json", daemon.sanctl("get").ok());
    assert_eq!(daemon.sanctl("apply -f again.json").ok(), "unchanged\n");
    daemon.write(
        "bad.json",
        "{\"version\": \"1\",\n \"rules\": [{\"name\": \"x\", \"dst_port\": 70000}]}",
    );
    daemon.sanctl("apply -f bad.json").fails_with(
        r#"bad.json: line 2, column 38: rule "x": dst_port: 70000 is not from 0 to 65535"#,
    );
    assert_eq!(daemon.sanctl("status -o json").json()["revision"], 1);
    assert_eq!(daemon.sanctl("apply").status, Some(2));
}

#[test]
fn rules_are_changed_one_by_one_and_every_write_has_a_dry_run() {
    let (daemon, _client) = Daemon::with_client();
    daemon.apply(BLOCK_PORT_9);
    let writes = [
        r#"rule add {"name":"a","ttl":1} {"name":"b","ttl":2}"#,
        r#"rule set a {"ttl":null,"dst_port":[1,2],"action":"drop"}"#,
        "rule delete blocked b",
        "rollback",
        "rollback",
    ];
    for write in writes {
        let before = daemon.sanctl("get").ok();
        daemon.sanctl(&format!("{write} --dry-run")).ok();
        assert_eq!(daemon.sanctl("get").ok(), before, "{write}");
        daemon.sanctl(write).ok();
        assert_ne!(daemon.sanctl("get").ok(), before, "{write}");
    }
    assert_eq!(
        daemon.sanctl("rule list -o json").json(),
        json!([{"name": "a", "dst_port": [1, 2], "action": "drop"}])
    );
    assert!(daemon.sanctl("rollback --dry-run").stderr.starts_with("roll back to revision 5\n"));
    assert_eq!(daemon.sanctl("rule list --owner typo").stderr, "the owner \"typo\" has no rules\n");
    daemon.sanctl("rule delete a missing").fails_with(r#"has no rule "missing""#);
    daemon.sanctl(r#"rule set a {"dport":1}"#).fails_with(r#"unknown key "dport""#);
    let retried = || daemon.sanctl(r#"rule set a {"action":null,"ttl":3} --request-id 1"#).ok();
    assert_eq!(retried(), retried());
    let waiting = daemon.sanctl(r#"rule add {"ttl":1} --owner other --confirm-within 1h"#).ok();
    assert!(waiting.contains("`sanctl confirm --owner other`"), "{waiting}");
    daemon.sanctl("sampling 5 --dry-run").ok();
    assert_eq!(daemon.stats()["latency_one_in"], 1024);
    assert_eq!(daemon.sanctl("info -o json").json()["limits"]["rules"], 100_000);
}

#[test]
fn users_text_cannot_steer_a_terminal_or_forge_a_log_line() {
    let (daemon, _client) = Daemon::with_client();
    let name = "a\u{1b}[2J\n\u{9b}\u{202e}\"forged";
    let rule = json!({"name": name, "description": name, "normalize": ["enforce_ack"]}).to_string();
    let added = run(&mut daemon.sanctl_command(&["rule", "add", &rule, "-m", name]));
    let mut outputs = vec![added.stderr, daemon.log()];
    for command in ["get", "rule list", "stats", "history", "trace --src ::1 --dst ::2"] {
        outputs.extend(
            ["table", "json"].map(|format| daemon.sanctl(&format!("{command} -o {format}")).ok()),
        );
    }
    for output in outputs {
        assert!(
            output.contains("forged")
                && !output.contains(['\u{1b}', '\u{9b}', '\u{202e}'])
                && !output.contains("[2J\n"),
            "{output:?}"
        );
    }
    assert_eq!(daemon.stats()["rules"][0]["name"], name);
}

#[test]
fn check_needs_no_daemon_and_every_example_passes_it_without_a_warning() {
    let daemon = Daemon::on(&Host::create());
    daemon.sanctl("status").fails_with("is sanitizerd running");
    daemon.write_policy(
        "never.json",
        r#""rules": [{"name": "all", "action": "drop"}, {"name": "late", "action": "pass"}]"#,
    );
    let warning = json!({"rule": "late", "message": "it can never match: the earlier rule \"all\" takes its packets"});
    assert_eq!(daemon.sanctl("check -f never.json -o json").json()["warnings"], json!([warning]));

    let read_all = |folder| {
        in_repository(folder)
            .read_dir()
            .unwrap()
            .map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap())
    };
    let mut examples: Vec<_> = read_all("deploy/policies").collect();
    for page in read_all("docs").chain([fs::read_to_string(in_repository("README.md")).unwrap()]) {
        let blocks = page.split("```json").skip(1).filter_map(|rest| rest.split("```").next());
        examples
            .extend(blocks.filter(|block| block.contains(r#""version": "1""#)).map(str::to_owned));
    }
    assert!(examples.len() > 1);
    daemon.write("drop.txt", "203.0.113.0/24\n");
    for example in examples {
        daemon.write("example.json", &example);
        assert_eq!(
            daemon.sanctl("check -f example.json -o json").json()["warnings"],
            json!([]),
            "{example}"
        );
    }
}

#[test]
fn what_cannot_work_yet_is_pointed_out() {
    let (daemon, _client) = Daemon::with_client();
    let offload = r#"rule add {"dst_port":53,"action":"offload_af_xdp"} --dry-run"#;
    assert!(daemon.sanctl(offload).stderr.contains("no interface offloads"));
    daemon.sanctl("offload start eth0 --consumer watch").ok();
    assert_eq!(daemon.sanctl(offload).stderr, "");

    assert!(daemon.sanctl("alerts").stderr.contains("no signatures are in force"));
    daemon.write("test.rules", signature(1, ""));
    daemon.sanctl("signatures upload test test.rules").ok();
    assert_eq!(daemon.sanctl("alerts").stderr, "");
    assert_eq!(daemon.sanctl("interface attach lo --dry-run").ok(), "lo can be attached\n");
}
