//! Stores that earlier versions wrote still open, and still say the same.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;
use rusqlite::{Connection, OpenFlags};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::data::in_repository;
use sanitizer_tests::etcd::{Etcd, FLEET};
use sanitizer_tests::hosts::Host;
use sanitizer_tests::packet::{Packet, UDP};
use sanitizer_tests::program::eventually;
use sanitizer_tests::random::Random;
use serde_json::{Value, json};

use crate::support::{datagram_with, signature, signatures};

const STORES: &str = "tests/compatibility/stores";
const STORE: &str = "state/store.sqlite";
const RENEW: &str = "run tests/compatibility/renew";

/// It has been changed through the API since it was applied, which a restart must not undo.
const POLICY_FILE: &str = r#"{"version": "1", "metadata": {"site": "Zürich"},
  "default_action": "pass", "non_ip": "pass", "essentials": true, "tracking": "loose",
  "log": true, "mitigation": {"mode": "suggest", "packets_per_second": 9000},
  "scrub": {"normalize": ["sanitize_flags", "clamp_mss"], "mss_clamp": 1400},
  "sets": {"inline": {"entries": ["198.51.100.1"]}, "loaded": {}, "banned": {}},
  "alert_bans": [{"sids": [3], "set": "banned", "seconds": 60, "even_if_forged": true}],
  "rules": [
    {"name": "sets", "description": "Listed", "priority": 1, "src": ["@inline", "@loaded"], "action": "drop"},
    {"name": "bytes", "dst_port": 123, "limit": {"bytes_per_second": 1000}, "action": "pass"},
    {"name": "dns", "dst_port": 53, "action": "pass", "limit": {"packets_per_second": 0.5, "burst": 9,
     "per": "src", "ipv4_prefix": 24, "ipv6_prefix": 64, "ban": {"set": "banned", "seconds": 60, "even_if_forged": true}}}]}"#;
const FILED: &str = r#""owner": "feeds", "sets": {"filed": {"files": ["list.txt"], "skip_bad_lines": true}},
    "rules": [{"name": "filed", "priority": 1, "src": "@filed", "action": "drop"}]"#;
const RETRIED: &str = r#"rule add {"name":"once","dst_port":7,"action":"drop"} --request-id first"#;

/// What is asked of a store, in this order: `sanctl`'s arguments, and a pointer into its output.
const QUESTIONS: [(&str, &str); 26] = [
    ("get", ""),
    ("get --revision 1", ""),
    ("history --owner default", ""),
    ("get --owner feeds", ""),
    ("history --owner feeds", ""),
    ("get --owner fleet", ""),
    ("history --owner fleet", ""),
    ("get --owner random", ""),
    ("get --owner unconfirmed", ""),
    ("set list", ""),
    ("set list loaded", ""),
    ("set list filed --owner feeds", ""),
    ("bans", ""),
    ("signatures list", ""),
    ("signatures overrides", ""),
    ("signatures status", "/0/sources"),
    ("indicators dump names", ""),
    ("indicators dump hosts", ""),
    ("interface list", ""),
    ("offload status", "/0/interfaces/0/settings"),
    ("offload status", "/0/interfaces/1/settings"),
    ("stats", "/0/latency_one_in"),
    (RETRIED, ""),
    ("rollback --owner feeds", "/0/policy_etag"),
    ("set list filed --owner feeds", ""),
    ("rollback --owner feeds", "/0/policy_etag"),
];

/// Writes everything that a store can hold.
fn fill() -> Daemon {
    let etcd = Etcd::running();
    let mut daemon = Daemon::on(&etcd.neighbour(0));
    etcd.host.connect("second", &daemon.host, "eth1");
    daemon.write("policy.json", POLICY_FILE);
    daemon.start(&format!(
        "--interface eth0 --policy policy.json --follow {FLEET} --follow-owner fleet --follow-name host"
    ));
    etcd.write(
        "fleet.json",
        r#"{"version": "1", "owner": "fleet", "rules": [{"dst_port": 23, "action": "drop"}]}"#,
    );
    etcd.fleet("apply -f fleet.json --wait 60s --hosts 1").ok();
    for list in ["203.0.113.0/25\n2001:db8:1::/48\n", "198.51.100.2\n2001:db8:2::1-2001:db8:2::9\n"]
    {
        daemon.write("list.txt", list);
        daemon.apply(FILED);
    }
    // Every match field, action and operator, but only audited.
    let mut random = Random::new(0).policy("random", 60);
    random.audit = Some(true);
    daemon.write("random.json", sanitizer_policy::json::write_policy(&random));
    daemon.write("loaded.txt", "198.51.100.3\n10.0.9.0/24\n2001:db8:3::/64\n");
    daemon.write("one.rules", signatures(1..=3) + "# " + &signature(4, ""));
    daemon.write("two.rules", signature(5, "classtype:trojan-activity;"));
    let lists = [
        "dns.query; dataset:isset,names,type string,load names.txt;",
        "iprep:src,hosts,>,5; ip.dst; dataset:isset,hosts,type ip;",
    ];
    let rule = |(options, sid)| format!("alert dns any any -> any any ({options} sid:{sid};)\n");
    daemon.write("lists.rules", lists.into_iter().zip(6..).map(rule).collect::<String>());
    daemon.write("names.txt", "a.example\nb.example\n");
    daemon.write("hosts.txt", "192.0.2.0/24,7\n2001:db8::1,8\n");
    for command in [
        RETRIED,
        r#"rule add {"name":"undone","dst_port":8,"action":"drop"} -m mistake"#,
        "rollback",
        r#"rule set once {"audit":true} --confirm-within 1h"#,
        "confirm",
        "apply -f random.json",
        "set load loaded loaded.txt",
        "set add loaded 198.51.100.4 2001:db8:4::/64",
        "set add loaded 198.51.100.5 --ttl 9years",
        "ban 203.0.113.200 2001:db8:5::/48 -m Zürich",
        "ban 203.0.113.201 --for 9years",
        "signatures upload uploaded one.rules two.rules",
        "signatures upload lists lists.rules",
        "indicators delete names a.example",
        r#"indicators add names c.example --score 9 --context {"actor":"Zürich"}"#,
        "indicators replace hosts hosts.txt",
        "signatures disable 1",
        "signatures enable 4",
        "signatures drop --class trojan-activity",
        "interface attach eth1 --xdp-mode generic",
        "offload start eth0 --consumer watch --queues 1 --ring-size 64 --fail-open",
        "offload start eth1 --consumer file --ring-size 128 --max-file-bytes 100000",
        "sampling 77",
        // These three run out while no daemon runs.
        "set load loaded list.txt --confirm-within 3s",
        "set add loaded 198.51.100.6 --ttl 3s",
        r#"rule add {"action":"drop"} --owner unconfirmed --confirm-within 3s"#,
    ] {
        daemon.sanctl(command).ok();
    }
    daemon.stop(Signal::SIGKILL);
    // A century more than the API allows, so that the test does not age.
    let later =
        "UPDATE added SET expires_ms = expires_ms + 3155760000000 WHERE prefix LIKE '%.5/32'";
    for update in
        [later, "UPDATE bans SET expires_ms = expires_ms + 3155760000000 WHERE expires_ms"]
    {
        assert_eq!(Connection::open(daemon.path(STORE)).unwrap().execute(update, []), Ok(1));
    }
    std::thread::sleep(std::time::Duration::from_secs(3));
    daemon
}

/// A daemon on a copy of a committed store, and its neighbour.
fn open(folder: &Path) -> (Daemon, Host) {
    let (client, server) = Host::pair();
    client.connect("eth1", &server, "eth1");
    let mut daemon = Daemon::on(&server);
    fs::create_dir(daemon.path("state")).unwrap();
    fs::copy(folder.join("store.sqlite"), daemon.path(STORE)).unwrap();
    fs::copy(folder.join("policy.json"), daemon.path("policy.json")).unwrap();
    daemon.start("--interface eth0 --policy policy.json");
    (daemon, client)
}

/// The output is taken as a list, since some commands print an object a line.
fn ask(daemon: &Daemon, command: &str, pointer: &str) -> Value {
    let output = daemon.sanctl(&format!("{command} -o json")).ok();
    let all: Value = serde_json::Deserializer::from_str(&output)
        .into_iter::<Value>()
        .map(Result::unwrap)
        .collect();
    all.pointer(pointer).unwrap_or_else(|| panic!("{command} has no {pointer}: {all}")).clone()
}

/// Objects may have gained members.
#[track_caller]
fn assert_still_says(then: &Value, now: &Value, place: &str) {
    match (then, now) {
        (Value::Object(then), Value::Object(_)) => {
            for (key, value) in then {
                assert_still_says(value, &now[key], &format!("{place}/{key}"));
            }
        }
        (Value::Array(then), Value::Array(now)) if then.len() == now.len() => {
            for (index, (then, now)) in then.iter().zip(now).enumerate() {
                assert_still_says(then, now, &format!("{place}/{index}"));
            }
        }
        _ => assert_eq!(then, now, "{place}"),
    }
}

fn committed() -> Vec<PathBuf> {
    in_repository(STORES).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn database(path: &Path) -> Connection {
    Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap()
}

fn format_of(store: &Connection) -> u32 {
    store.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap()
}

#[test]
fn each_committed_store_says_what_it_said_and_is_enforced() {
    for folder in committed() {
        let (daemon, client) = open(&folder);
        let answers = fs::read_to_string(folder.join("answers.jsonl")).unwrap();
        for line in answers.lines() {
            let (command, pointer, then): (String, String, Value) =
                serde_json::from_str(line).unwrap();
            let place = format!("{}: sanctl {command}: {pointer}", folder.display());
            assert_still_says(&then, &ask(&daemon, &command, &pointer), &place);
        }

        // One source from each layer of the sets, then the one that has expired.
        let wire = client.wire("eth0");
        for host in 1..=6 {
            wire.send(&Packet { src: [198, 51, 100, host].into(), ..Packet::v4(UDP) }.frame());
        }
        wire.send(&datagram_with(9, b"attack-1. attack-4."));
        eventually("it has alerted", || ask(&daemon, "alerts", "") != json!([]));
        assert_eq!(ask(&daemon, "alerts", "/0/alert/signature_id"), 4);
        daemon.expect_count("/protocols/udp/packets", 7);
        daemon.expect_count("/protocols/udp/dropped", 5);
    }
}

#[test]
fn a_list_from_the_first_format_has_an_age_and_can_be_rolled_back_to() {
    let (mut daemon, _client) = open(&in_repository(STORES).join("format-1-v0.1.0"));
    let before = daemon.sanctl("set list loaded").ok();
    let sets = ask(&daemon, "set list --owner default", "/0/sets");
    let loaded = sets.as_array().unwrap().iter().find(|set| set["name"] == "loaded").unwrap();
    assert!(loaded["load_time"].is_string(), "{loaded}");
    daemon.sanctl("set rollback loaded").fails_with("no load to roll back");

    daemon.write("new.txt", "203.0.113.9\n");
    daemon.sanctl("set load loaded new.txt").ok();
    daemon.stop(Signal::SIGKILL);
    assert_eq!(format_of(&database(&daemon.path(STORE))), 5);
    daemon.start("--interface eth0");
    daemon.sanctl("set rollback loaded").ok();
    let listed = |text: &str| {
        Vec::from_iter(text.lines().map(|it| it.split(' ').next().unwrap().to_owned()))
    };
    assert_eq!(listed(&daemon.sanctl("set list loaded").ok()), listed(&before));
}

#[test]
fn every_format_and_every_table_is_in_a_committed_store() {
    let (mut daemon, _client) = Daemon::with_client();
    daemon.stop(Signal::SIGTERM);
    let new = database(&daemon.path(STORE));
    let stores: Vec<_> = committed().iter().map(|it| database(&it.join("store.sqlite"))).collect();
    let formats: BTreeSet<_> = stores.iter().map(format_of).collect();
    assert_eq!(formats, (1..=format_of(&new)).collect(), "a format has no store; {RENEW}");

    let mut tables = new.prepare("SELECT name FROM sqlite_schema WHERE type = 'table'").unwrap();
    for table in tables.query_map([], |row| row.get::<_, String>(0)).unwrap().map(Result::unwrap) {
        let has_rows = |store: &Connection| {
            store.query_row(&format!("SELECT 1 FROM {table}"), [], |_| Ok(())).is_ok()
        };
        assert!(stores.iter().any(has_rows), "no store has {table}; extend `fill`, and {RENEW}");
    }
}

#[test]
#[ignore = "it writes to the repository; run tests/compatibility/renew"]
fn renew() {
    let filled = fill();
    let format = format_of(&database(&filled.path(STORE)));
    let name = format!("format-{format}-v{}", env!("CARGO_PKG_VERSION"));
    let folder = in_repository(STORES).join(name);
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("store.sqlite"), fs::read(filled.path(STORE)).unwrap()).unwrap();
    fs::write(folder.join("policy.json"), format!("{POLICY_FILE}\n")).unwrap();

    let (daemon, _client) = open(&folder);
    let line = |(command, pointer)| {
        format!("{}\n", json!([command, pointer, ask(&daemon, command, pointer)]))
    };
    fs::write(folder.join("answers.jsonl"), QUESTIONS.map(line).concat()).unwrap();
}
