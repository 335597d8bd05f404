//! Sets through `sanctl`, the API and the policy file.

use nix::sys::signal::Signal;
use sanitizer_api::schema;
use sanitizer_api::v1::{self, ErrorReason};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::eventually;
use serde_json::{Value, json};

use crate::credentials::{beside, connect, secured_daemon};
use crate::support::{call, create, datagram, policy, refusal};

const RULES: &str = r#""rules": [{"name": "block", "src": "@blocked", "action": "drop"}]"#;

fn blocking(set: &str) -> String {
    format!(r#""sets": {{"blocked": {set}}}, {RULES}"#)
}

fn start(set: &str) -> (Daemon, Host) {
    let (daemon, client) = Daemon::with_client();
    daemon.apply(&blocking(set));
    (daemon, client)
}

/// Whether the set holds the address. The kernel program must agree with the daemon.
#[track_caller]
fn holds(daemon: &Daemon, address: &str) -> bool {
    let dst = if address.contains(':') { "2001:db8::2" } else { "192.0.2.2" };
    let is_held = daemon.sanctl(&format!("set test blocked {address}")).status == Some(0);
    let trace =
        daemon.sanctl(&format!("trace -o json --protocol udp --src {address} --dst {dst}")).json();
    assert_eq!(trace["verdict"] == "drop", is_held, "{address}");
    is_held
}

fn entries(daemon: &Daemon) -> String {
    let listing = daemon.sanctl("set list blocked").ok();
    listing.lines().filter_map(|line| line.split(' ').next()).collect::<Vec<_>>().join(" ")
}

fn revision(daemon: &Daemon) -> Value {
    daemon.sanctl("status -o json").json()["revision"].clone()
}

#[test]
fn loads_and_added_entries_make_no_commit_and_outlast_applies_and_rollbacks() {
    let (daemon, client) = start("{}");
    daemon.write("list", "10.0.0.0/8\n2001:db8:1::/48 ; remark\n");
    daemon.sanctl("set load blocked list --dry-run").ok();
    daemon.sanctl("set add blocked 10.0.0.1 --dry-run").ok();
    assert_eq!(entries(&daemon), "");
    daemon.sanctl("set load blocked list").ok();
    daemon.sanctl("set add blocked 192.0.2.1 172.16.0.1-172.16.0.3").ok();
    assert_eq!(revision(&daemon), 1);
    client.wire("eth0").send(&datagram(9));
    daemon.expect_count("/drops/rule", 1);

    daemon.apply("");
    daemon.sanctl("rollback").ok();
    daemon.apply(&format!(r#""metadata": {{"a": "b"}}, {}"#, blocking("{}")));
    assert_eq!(entries(&daemon), "10.0.0.0/8 2001:db8:1::/48 172.16.0.1 172.16.0.2/31 192.0.2.1");
    assert!(
        holds(&daemon, "2001:db8:1::9")
            && holds(&daemon, "172.16.0.3")
            && !holds(&daemon, "172.16.0.4")
    );

    daemon.sanctl("set add blocked 10.0.0.1").ok();
    let deleted = daemon.sanctl("set delete blocked 10.0.0.1 10.128.0.0/9 172.16.0.1-172.16.0.3");
    assert!(deleted.stderr.contains("10.0.0.1 is still in the set"), "{deleted:?}");
    assert_eq!(entries(&daemon), "10.0.0.0/9 2001:db8:1::/48 192.0.2.1");
    assert!(!holds(&daemon, "10.128.0.1") && !holds(&daemon, "172.16.0.3"));
    let summary = &daemon.sanctl("set list -o json").json()["sets"][0];
    assert_eq!(
        [&summary["listed_count"], &summary["added_count"], &summary["rule_count"]],
        [2, 1, 1]
    );

    daemon.sanctl("set delete blocked").fails_with("the rule \"block\" names the set");
    daemon.sanctl("rule delete block").ok();
    daemon.sanctl("set delete blocked").ok();
    daemon.sanctl("set add blocked ::1").fails_with("has no set \"blocked\"");
    daemon.apply(&blocking("{}"));
    assert_eq!(entries(&daemon), "");
}

#[test]
fn a_load_takes_over_from_the_policy_by_a_commit() {
    let (daemon, _client) = start(r#"{"entries": ["10.0.0.1"]}"#);
    assert!(daemon.sanctl("set delete blocked 10.0.0.1").stderr.contains("which the policy gives"));
    daemon.write("list", "10.0.0.2");
    daemon.sanctl("set load blocked list").ok();
    assert!(!holds(&daemon, "10.0.0.1") && holds(&daemon, "10.0.0.2"));
    assert_eq!(daemon.sanctl("diff -f applied.json").status, Some(1));
    daemon.sanctl("rollback").ok();
    assert!(holds(&daemon, "10.0.0.1") && !holds(&daemon, "10.0.0.2"));

    assert!(daemon.sanctl("set load fresh list").stderr.contains("no rule names @fresh"));
    assert_eq!(daemon.sanctl("get").json()["sets"]["fresh"], json!({}));
}

#[test]
fn a_bad_download_leaves_the_set_alone() {
    let (daemon, _client) = start("{}");
    daemon.write("list", "10.0.0.1\n10.0.0.300\n");
    daemon.sanctl("set load blocked list").fails_with("list: line 2: \"10.0.0.300\"");
    assert!(
        daemon.sanctl("set load blocked list --skip-bad-lines").stderr.contains("skipped line 2")
    );
    for (content, words) in [("", "no entries"), ("<html>503</html>", "web page")] {
        daemon.write("failed", content);
        daemon.sanctl("set load blocked list failed --skip-bad-lines").fails_with(words);
    }
    daemon.sanctl("set add blocked 10.0.0.5 nonsense").fails_with("entries[1]");
    daemon.sanctl("set add blocked ::1-ffff::").ok();
    daemon.sanctl("set delete blocked ::1-ffff::").ok();
    assert_eq!(entries(&daemon), "10.0.0.1");
    daemon.write("empty", "");
    daemon.sanctl("set load blocked empty --allow-empty").ok();
    assert_eq!(entries(&daemon), "");
}

#[tokio::test]
async fn the_api_takes_no_short_upload_no_path_and_no_unknown_set() {
    let (daemon, _client) = start("{}");
    let api = daemon.client().await;
    for (entry_count, sent) in [(0, 0), (2, 1), (1, 2)] {
        let start = v1::load_set_request::Start {
            name: "blocked".into(),
            entry_count,
            ..Default::default()
        };
        let outcome = api.load_set(start, std::iter::repeat_n("10.0.0.1".into(), sent)).await;
        assert_eq!(refusal(outcome), (ErrorReason::InvalidField, "start.entry_count".into()));
    }
    let torn = v1::LoadSetRequest {
        start: Some(v1::load_set_request::Start {
            name: "blocked".into(),
            entry_count: 1,
            ..Default::default()
        }),
        packed_entries: Some(v1::PackedEntries { ipv4: vec![0; 9], ipv6: Vec::new() }),
        ..Default::default()
    };
    assert_eq!(refusal(api.sets().load_set(tokio_stream::iter([torn])).await).1, "packed_entries");
    daemon.write("list", "10.0.0.1");
    let by_path = policy(&blocking(r#"{"files": ["list"]}"#));
    assert_eq!(
        refusal(api.apply(by_path, Default::default()).await).1,
        "policy.sets.blocked.files"
    );
    let rule = policy(r#""sets": {"other": {}}, "rules": [{"dst": "@other"}]"#).rules.remove(0);
    assert_eq!(refusal(api.policy().create_rule(create(rule)).await).1, "rule.match.dst.any_of[0]");
    assert_eq!(entries(&daemon), "");

    // What was read can be written back, without the files.
    daemon.apply(&blocking(r#"{"files": ["list"]}"#));
    let (mut read, _) = api.download("", 0).await.unwrap();
    read.metadata.insert("a".into(), "b".into());
    api.apply(read, Default::default()).await.unwrap();
    assert_eq!(entries(&daemon), "10.0.0.1");
}

#[test]
fn files_are_read_beside_their_policy_and_kept_for_rollback() {
    let mut daemon = Daemon::on(&Host::pair().1);
    std::fs::create_dir(daemon.path("etc")).unwrap();
    daemon.write_policy(
        "etc/policy.json",
        &blocking(r#"{"entries": "10.0.0.9", "files": "drop.txt"}"#),
    );
    daemon.write("etc/drop.txt", "10.0.0.1");
    daemon.start("--interface lo --policy etc/policy.json");
    daemon.sanctl("diff -f etc/policy.json").ok();

    daemon.write("etc/drop.txt", "10.0.0.2");
    assert_eq!(daemon.sanctl("diff -f etc/policy.json").status, Some(1));
    daemon.signal(Signal::SIGHUP);
    eventually("the list is read again", || entries(&daemon) == "10.0.0.9 10.0.0.2");
    assert_eq!(daemon.sanctl("apply -f etc/policy.json").ok().trim(), "unchanged");

    daemon.write("etc/drop.txt", "");
    daemon.sanctl("check -f etc/policy.json").fails_with("no entries");
    daemon.stop(Signal::SIGKILL);
    daemon.start("--interface lo --policy etc/policy.json");
    assert!(holds(&daemon, "10.0.0.2") && holds(&daemon, "10.0.0.9"));
    daemon.sanctl("rollback").ok();
    assert!(holds(&daemon, "10.0.0.1") && !holds(&daemon, "10.0.0.2"));
}

#[test]
fn a_new_list_keeps_the_rules_that_were_added_and_an_edited_policy_does_not() {
    let mut daemon = Daemon::on(&Host::pair().1);
    daemon.write_policy("policy.json", &blocking(r#"{"files": "drop.txt"}"#));
    daemon.write("drop.txt", "10.0.0.1");
    daemon.start("--interface lo --policy policy.json");
    daemon.sanctl(r#"rule add {"name":"urgent","src":"10.9.9.9","action":"drop"}"#).ok();
    let has_rule = |daemon: &Daemon| daemon.sanctl("get").ok().contains("urgent");

    daemon.write("drop.txt", "10.0.0.2");
    daemon.signal(Signal::SIGHUP);
    eventually("the list is read again", || entries(&daemon) == "10.0.0.2");
    daemon.stop(Signal::SIGKILL);
    daemon.write("drop.txt", "10.0.0.3");
    daemon.start("--interface lo --policy policy.json");
    assert!(entries(&daemon) == "10.0.0.3" && has_rule(&daemon));
    assert!(!daemon.log().contains("replaces changes"));

    daemon
        .write_policy("policy.json", &blocking(r#"{"entries": "10.0.0.9", "files": "drop.txt"}"#));
    daemon.signal(Signal::SIGHUP);
    eventually("the log warns", || daemon.log().contains("replaces changes"));
    assert!(!has_rule(&daemon));
}

#[test]
fn entries_survive_a_reboot_until_they_expire() {
    let (mut daemon, _client) = start("{}");
    daemon.write("list", "10.0.0.1");
    for command in [
        "load blocked list",
        "add blocked 10.0.0.2 10.0.0.5",
        "add blocked 10.0.0.3 --ttl 1h",
        "add blocked 10.0.0.4 --ttl 1s",
        "delete blocked 10.0.0.5",
    ] {
        daemon.sanctl(&format!("set {command}")).ok();
    }
    let end = |daemon: &Daemon| {
        let listing = daemon.sanctl("set list blocked -o json").ok();
        let line = listing.lines().find(|line| line.contains("10.0.0.3")).unwrap();
        serde_json::from_str::<Value>(line).unwrap()["expire_time"].as_str().unwrap()[..19]
            .to_owned()
    };
    let before = end(&daemon);
    daemon.stop(Signal::SIGKILL);
    daemon.attempt("detach").ok();
    daemon.start("--interface eth0");
    eventually("the short entry has expired", || entries(&daemon) == "10.0.0.1 10.0.0.2 10.0.0.3");
    assert!(holds(&daemon, "10.0.0.3") && !holds(&daemon, "10.0.0.4"));
    assert_eq!(end(&daemon), before);
}

#[test]
fn a_list_that_would_cut_the_host_off_is_warned_of() {
    let (daemon, _client) = start("{}");
    daemon
        .host
        .shell("ip route add default via 192.0.2.254; ip route add default via 2001:db8::fe");
    daemon.write("list", "127.0.0.0/8\n192.0.2.0/24\n");
    let warnings = daemon.sanctl("set load blocked list").stderr;
    assert!(warnings.contains("192.0.2.0/24 covers this host's address 192.0.2.2"), "{warnings}");
    assert!(
        warnings.contains("the gateway 192.0.2.254") && warnings.lines().count() == 2,
        "{warnings}"
    );
    assert!(
        daemon.sanctl("set add blocked 2001:db8::fe").stderr.contains("the gateway 2001:db8::fe")
    );
    let spared = daemon.sanctl(r#"rule set block {"not_src":"@self"}"#).stderr;
    assert!(spared.contains("the gateway") && !spared.contains("host's address"), "{spared}");
}

#[test]
fn added_entries_count_towards_the_warning_of_a_later_write() {
    let (daemon, _client) = Daemon::with_client();
    daemon.apply(r#""sets": {"blocked": {}, "friends": {}}"#);
    assert_eq!(daemon.sanctl("set add blocked 192.0.2.0/28").stderr, "");
    let rule = r#"{"src": "@blocked", "not_src": "@friends", "action": "drop"}"#;
    let members = format!(r#""sets": {{"blocked": {{}}, "friends": {{}}}}, "rules": [{rule}]"#);
    daemon.write_policy("policy.json", &members);
    let warnings = daemon.sanctl("apply -f policy.json --dry-run").stderr;
    assert!(warnings.contains("192.0.2.0/28 covers this host's address 192.0.2.2"), "{warnings}");

    daemon.sanctl("set add friends 192.0.2.2").ok();
    assert_eq!(daemon.sanctl("apply -f policy.json").stderr, "");
    assert_eq!(daemon.sanctl("set add blocked 192.0.2.0/24").stderr, "");
}

#[test]
fn a_client_limited_to_a_set_can_use_that_and_nothing_else() {
    let (daemon, authority) = secured_daemon();
    daemon.apply(&format!(r#""sets": {{"blocked": {{}}, "other": {{}}}}, {RULES}"#));
    beside(&daemon, async {
        let client = connect(&authority.certified("banner")).await.unwrap();
        let add = |name: &str| v1::AddSetEntriesRequest {
            name: name.into(),
            entries: vec!["10.0.0.1".into()],
            ..Default::default()
        };
        client.sets().add_set_entries(add("blocked")).await.unwrap();
        let sets = client
            .sets()
            .list_sets(v1::ListSetsRequest::default())
            .await
            .unwrap()
            .into_inner()
            .sets;
        assert_eq!(
            sets.iter().map(|set| (&*set.name, set.added_count)).collect::<Vec<_>>(),
            [("blocked", 1)]
        );

        let start = v1::load_set_request::Start {
            name: "other".into(),
            allow_empty: true,
            ..Default::default()
        };
        assert_eq!(
            refusal(client.load_set(start, std::iter::empty()).await).0,
            ErrorReason::NotAllowed
        );
        for method in schema::methods()
            .iter()
            .filter(|method| !["GetInfo", "ListSets", "LoadSet"].contains(&method.name()))
        {
            let about_other = v1::DownloadSetRequest { name: "other".into(), ..Default::default() };
            let outcome = call(&client, &schema::path(method), about_other).await;
            assert_eq!(refusal(outcome).0, ErrorReason::NotAllowed, "{}", method.name());
        }
    });
}

#[test]
fn a_client_is_warned_of_blocking_itself() {
    let (mut daemon, authority) = secured_daemon();
    daemon.apply(r#""sets": {"blocked": {}}, "rules": [{"src": "@blocked", "protocol": "udp", "action": "drop"}]"#);
    let client = Host::create();
    client.connect("eth0", &daemon.host, "eth0");
    client.shell("ip address add 192.0.2.1/24 dev eth0");
    daemon.host.shell("ip address add 192.0.2.2/24 dev eth0");
    daemon.stop(Signal::SIGTERM);
    daemon.start("--interface eth0 --listen 192.0.2.2:7443 --access access.json --tls-cert server.pem --tls-key server.key --tls-client-ca ca.pem");
    authority.install(&daemon, "admin");
    let call = "--server https://192.0.2.2:7443 --ca ca.pem --cert admin.pem --key admin.key set add blocked 192.0.2.1";
    let answer = client.enter(|| daemon.sanctl(call));
    assert!(answer.stderr.contains("covers your address 192.0.2.1"), "{answer:?}");
}
