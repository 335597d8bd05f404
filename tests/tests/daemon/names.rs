//! The names that other programs use, and that neither buf nor a store guards, are all still there.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::data::in_repository;
use sanitizer_tests::etcd::{Etcd, FLEET};
use sanitizer_tests::exporter::{self, NOBODY, Scrape};
use sanitizer_tests::program::{Finished, built, run};
use serde_json::Value;

use crate::support::{BLOCK_PORT_9, read, signature};

const COMMITTED: &str = "tests/compatibility/names.txt";
/// Their values are the host's or the user's.
const FREE_LABELS: [&str; 8] =
    ["by", "value", "daemon", "version", "interface", "owner", "rule", "le"];

type Names = BTreeSet<String>;

/// Adds a command's flags with their values and variables, and likewise its subcommands'.
fn add_command(names: &mut Names, command: &str) {
    let mut words = command.split(' ');
    let help = run(Command::new(built(words.next().unwrap())).args(words).arg("-h")).ok();
    let (mut own, mut flag) = (Names::new(), "");
    for line in help.lines().map(str::trim) {
        for word in line.split(' ').take_while(|word| word.starts_with('-')) {
            flag = word.split([',', '[']).next().unwrap();
            own.insert(flag.into());
        }
        let after = |start, end| Some(line.split_once(start)?.1.split_once(end)?.0);
        let values = after("[possible values: ", ']').into_iter().flat_map(|it| it.split(", "));
        own.extend(values.chain(after("[env: ", '=')).map(|value| format!("{flag} {value}")));
    }
    names.insert(command.into());
    names.extend(own.iter().map(|name| format!("{command} {name}").replace("  ", " ")));

    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    for name in listed.map_while(|line| line.split_whitespace().next()).filter(|it| *it != "help") {
        add_command(names, &format!("{command} {name}"));
    }
}

fn add_metrics(names: &mut Names, daemon: &Daemon) {
    // The exporter's own test holds this page to what it declares.
    for row in read("docs/metrics.md").replace('`', "").lines() {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        if let ["", name, kind, labels, ..] = cells[..]
            && name.starts_with("sanitizer_")
        {
            names.insert(format!("{name} {kind}"));
            names.extend(labels.split_terminator(", ").map(|label| format!("{name} {label}")));
        }
    }
    let _exporter = exporter::start(daemon, "--server unix:socket --timeout 20s");
    for series in Scrape::of(&daemon.host).0.lines() {
        let Some((name, labels)) = series.split_once('}').and_then(|it| it.0.split_once('{'))
        else {
            continue;
        };
        let is_fixed = |pair: &&str| !FREE_LABELS.contains(&pair.split('=').next().unwrap());
        names.extend(labels.split(',').filter(is_fixed).map(|pair| format!("{name} {pair}")));
    }
}

fn add_keys(names: &mut Names, path: &str, value: &Value) {
    for item in value.as_array().into_iter().flatten() {
        add_keys(names, &format!("{path}[]"), item);
    }
    // The keys of this one are those that have a count, and are among the metrics' values.
    for (key, member) in
        value.as_object().filter(|_| !path.ends_with(".interests")).into_iter().flatten()
    {
        let path = format!("{path}.{key}");
        add_keys(names, &path, member);
        names.insert(path);
    }
}

fn add_outputs(names: &mut Names, etcd: &Etcd, daemon: &Daemon) {
    let mut add = |command: &str, finished: Finished| {
        let values = serde_json::Deserializer::from_str(&finished.stdout).into_iter();
        values.for_each(|value| add_keys(names, &format!("{command}: "), &value.unwrap()));
    };
    etcd.write("fleet.json", r#"{"version": "1", "owner": "fleet"}"#);
    add("sanctl fleet apply", etcd.fleet("apply -f fleet.json --wait 60s --hosts 1 -o json"));
    add("sanctl fleet status", etcd.fleet("status -o json"));

    daemon.write_policy("warned.json", r#""rules": [{"src": "10.1.2.3/8", "action": "drop"}]"#);
    daemon.write("all.rules", "alert ip any any -> any any (msg:\"a\"; sid:1;)\nalert nonsense");
    add("sanctl diff", daemon.sanctl("diff -f warned.json -o json"));
    add("sanctl check", daemon.sanctl("check -f warned.json --signatures all.rules -o json"));

    add("sanitizerd doctor", daemon.attempt("doctor --interface eth0 --json"));
    fs::copy(in_repository("tests/reference/input.pcap"), daemon.path("input.pcap")).unwrap();
    let replay = "replay input.pcap --signatures all.rules --eve eve.json --json";
    let mut command = Command::new(built("sanitizerd"));
    add("sanitizerd replay", run(command.args(replay.split(' ')).current_dir(daemon.path(""))));
    add("EVE", run(Command::new("cat").arg(daemon.path("eve.json"))));
}

fn current() -> Names {
    let (mut names, etcd) = (Names::new(), Etcd::running());
    for program in ["sanitizerd", "sanctl", "sansock", "sanitizer-exporter"] {
        add_command(&mut names, program);
    }
    let mut daemon = Daemon::on(&etcd.neighbour(0));
    daemon.write("one.rules", signature(1, ""));
    daemon.start(&format!(
        "--interface eth0 --signatures one.rules --socket-group {NOBODY} --follow {FLEET} --follow-owner fleet"
    ));
    daemon.apply(&format!(r#""tracking": "loose", {BLOCK_PORT_9}"#));
    add_metrics(&mut names, &daemon);
    add_outputs(&mut names, &etcd, &daemon);
    names
}

fn committed() -> Names {
    read(COMMITTED).lines().map(String::from).collect()
}

#[test]
fn no_name_is_gone() {
    let (committed, current) = (committed(), current());
    assert!(committed.len() > 500);
    assert_eq!(Vec::from_iter(committed.difference(&current)), [""; 0]);
}

#[test]
#[ignore = "it writes to the repository; run tests/compatibility/renew"]
fn renew() {
    let lines: String = (&committed() | &current()).iter().map(|it| format!("{it}\n")).collect();
    fs::write(in_repository(COMMITTED), lines).unwrap();
}
