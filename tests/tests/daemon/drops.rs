//! What an operator sees of drops, and the rules that are added in a hurry.

use std::fs;

use sanitizer_tests::conversation::capture;
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::packet::{Packet, UDP};
use sanitizer_tests::program::eventually;
use sanitizer_tests::replay::Replayed;
use serde_json::{Value, json};

use crate::support::{datagram, events};

const LOGGING: &str = r#""log": true, "default_action": "drop", "sets": {"bad": {}}, "rules": [
    {"name": "quiet", "dst_port": 1, "action": "drop", "log": false},
    {"name": "loud", "dst_port": 2, "action": "drop"},
    {"name": "few", "dst_port": 3, "action": "pass", "limit": {"packets_per_second": 0.01, "burst": 1, "per": "src",
        "ban": {"set": "bad", "seconds": 600, "even_if_forged": true}}}]"#;

fn causes(events: &[Value]) -> Value {
    events
        .iter()
        .map(|it| json!([it["dest_port"], it["drop"]["reason"], it["drop"]["rule"]]))
        .collect()
}

#[test]
fn logged_drops_are_events_live_and_in_a_replay() {
    let (daemon, client) = Daemon::with_client();
    daemon.apply(LOGGING);
    let (wire, frames) = (client.wire("eth0"), [1, 2, 3, 3, 4].map(datagram));
    frames.iter().for_each(|frame| wire.send(frame));
    let expected =
        json!([[2, "rule", "loud"], [3, "rate_limit", "few"], [4, "default_action", null]]);
    let live = events(&daemon, "drop", 3);
    assert_eq!(causes(&live), expected);
    assert_eq!(
        json!([live[0]["in_iface"], live[0]["src_ip"], live[0]["proto"]]),
        json!(["eth0", "192.0.2.1", "UDP"])
    );
    assert!(daemon.sanctl("events --type drop").ok().contains("rate_limit few"));

    let listed = daemon.sanctl("rule list").ok();
    let rows = Vec::from_iter(
        listed.lines().map(|line| Vec::from_iter(line.split_whitespace().take(6)).join(" ")),
    );
    let bytes = frames[0].len();
    assert_eq!(
        rows[2..],
        [format!("loud 1000 drop 1 {bytes} -"), format!("few 1000 pass 2 {} 1", 2 * bytes)]
    );

    fs::write(daemon.path("in.pcap"), capture(&frames)).unwrap();
    let arguments = format!("--policy {}", daemon.path("applied.json").display());
    let mut records = Replayed::files(&daemon.path("in.pcap"), "".as_ref(), &arguments).records;
    let bans = Vec::from_iter(records.extract_if(.., |it| it["event_type"] == "ban"));
    assert_eq!(
        (causes(&records), bans.len(), &bans[0]["ban"]["rule"]),
        (expected, 1, &json!("few"))
    );
}

#[test]
fn a_logged_flood_is_limited_counted_and_seen_in_talkers_and_hides_no_other_rule() {
    let (daemon, client) = Daemon::with_client();
    daemon.apply(LOGGING);
    let (wire, frame) = (
        client.wire("eth0"),
        Packet { src: [198, 51, 100, 7].into(), ports: (123, 2), ..Packet::v4(UDP) }.frame(),
    );
    (0..20_000).for_each(|_| wire.send(&frame));
    wire.send(&datagram(4));
    let logged = || events(&daemon, "drop", 1);
    eventually("all are logged or counted", || {
        logged().len() as u64 + daemon.count("/unlogged_drops") == 20_001
    });
    let all = logged();
    assert!(all.len() < 5000 && all.iter().any(|it| it["dest_port"] == 4));
    assert!(all.iter().any(|it| it["drop"]["left_out"] != 0));

    for (by, value) in [
        ("src", "198.51.100.7"),
        ("src_prefix", "198.51.100.0/24"),
        ("src_port", "123/udp"),
        ("ip_length", "28"),
    ] {
        let first = &daemon.sanctl(&format!("talkers --by {by} --verdict drop -o json")).json()["talkers"]
            [0];
        assert!(
            first["value"] == value && first["packets"].as_u64().unwrap().abs_diff(20_000) < 1000,
            "{first}"
        );
    }
    assert!(!daemon.sanctl("talkers --verdict pass").ok().contains("198.51.100.7"));
}

#[test]
fn a_rule_that_drops_too_late_is_warned_of_and_can_go_in_front() {
    let (daemon, _client) = Daemon::with_client();
    daemon.apply(r#""rules": [{"name": "ssh", "dst_port": 22, "priority": 5, "action": "pass"}, {"name": "web", "dst_port": 80, "action": "pass"}]"#);
    let add = |flags: &str| daemon.sanctl(&format!("rule add --action drop {flags}"));
    let late = add("--name late --src 203.0.113.0/24,198.51.100.1");
    assert!(late.stderr.contains(r#"the rule "ssh" comes first"#), "{}", late.stderr);
    assert_eq!(add("--name telnet --protocol tcp --dst-port 23,2323-2324").stderr, "");
    assert_eq!(add("--name first --src 203.0.113.1 --first").stderr, "");
    assert_eq!(add("--name second --src 203.0.113.2 --dst-port 80 --before web").stderr, "");
    daemon.sanctl(r#"rule add --first {"name":"a","ttl":1} {"name":"b","ttl":2}"#).ok();
    add("--dst-port http2").fails_with("http2");
    add("--before nothing").fails_with("no rule \"nothing\"");
    add("--first --priority 6").fails_with("would come behind");

    let rules = daemon.sanctl("rule list -o json").json();
    let names = Value::from_iter(rules.as_array().unwrap().iter().map(|it| it["name"].clone()));
    assert_eq!(names, json!(["a", "b", "first", "ssh", "second", "web", "late", "telnet"]));
    for (flags, rule) in
        [("203.0.113.1 --dst-port 22", "first"), ("203.0.113.2", "second"), ("203.0.113.3", "web")]
    {
        assert_eq!(
            daemon.sanctl(&format!("trace -o json --dst 192.0.2.2 --src {flags}")).json()["rule"],
            rule
        );
    }
}
