//! Indicator lists in a running daemon: their changes, and what outlasts a reload or a restart.

use std::fs;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::signal::Signal;
use sanitizer_api::v1::{self, ErrorReason};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::packet::{Packet, UDP};
use sanitizer_tests::program::eventually;
use sanitizer_tests::replay::{read_eve, sid};
use serde_json::{Value, json};

use crate::support::{problems, refusal};

const START: &str = "--interface eth0 --signatures rules --eve eve.json";
const LOADED: &str = "dns.query; dataset:isset,bad,type string,load bad.lst;";
/// It alerts on every query, and last.
const MARKER: &str = "alert dns any any -> any any (dns.query; bsize:>0; priority:9; sid:99;)\n";

fn rule(sid: u32, options: &str) -> String {
    format!("alert dns any any -> any any ({options} sid:{sid};)\n")
}

fn start(rules: &str, list: &str, arguments: &str) -> (Daemon, Host) {
    let (client, server) = Host::pair();
    let mut daemon = Daemon::on(&server);
    fs::create_dir(daemon.path("rules")).unwrap();
    daemon.write("rules/a.rules", format!("{rules}{MARKER}"));
    daemon.write("rules/bad.lst", list);
    daemon.start(&format!("{START} {arguments}"));
    (daemon, client)
}

/// The alerts for a query in a new flow, but for the marker's.
fn alerts(daemon: &Daemon, client: &Host, name: &str) -> Vec<Value> {
    static NEXT_PORT: AtomicU16 = AtomicU16::new(10_000);
    let (port, mut payload) =
        (NEXT_PORT.fetch_add(1, Relaxed), vec![0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0]);
    name.split('.')
        .for_each(|label| payload.extend([&[label.len() as u8], label.as_bytes()].concat()));
    payload.extend([0, 0, 1, 0, 1]);
    let query =
        Packet { src: [198, 51, 100, 7].into(), ports: (port, 53), payload, ..Packet::v4(UDP) };
    client.wire("eth0").send(&query.frame());
    let own = || read_eve(&daemon.path("eve.json")).into_iter().filter(|it| it["src_port"] == port);
    eventually("the query has been inspected", || own().any(|alert| sid(&alert) == 99));
    own().filter(|alert| sid(alert) != 99).collect()
}

fn matching<'a>(daemon: &Daemon, client: &Host, names: &'a str) -> Vec<&'a str> {
    names.split(' ').filter(|name| !alerts(daemon, client, name).is_empty()).collect()
}

fn summary(daemon: &Daemon) -> Value {
    daemon.sanctl("indicators list -o json").json()["lists"][0].clone()
}

fn restart(daemon: &mut Daemon, signal: Signal) {
    daemon.stop(signal);
    daemon.start(START);
}

#[test]
fn changes_need_no_load_and_outlast_reloads_and_restarts() {
    const ALL: &str = "a.org b.org c.org d.org e.org";
    let (mut daemon, client) = start(&rule(1, LOADED), "a.org\nb.org\n", "");
    let loaded = || daemon.sanctl("signatures status -o json").json()["load_time"].take();
    let before = loaded();
    assert_eq!(matching(&daemon, &client, ALL), ["a.org", "b.org"]);
    daemon.sanctl("indicators add bad c.org").ok();
    daemon.sanctl("indicators delete bad a.org").ok();
    assert_eq!(matching(&daemon, &client, ALL), ["b.org", "c.org"]);
    assert_eq!(daemon.sanctl("indicators test bad c.org").ok(), "c.org is listed\n");
    daemon.sanctl("indicators test bad a.org").fails_with("");
    assert_eq!(loaded(), before);

    daemon.write("rules/bad.lst", "a.org\nd.org\n");
    daemon.sanctl("signatures reload").ok();
    assert_eq!(matching(&daemon, &client, ALL), ["c.org", "d.org"]);
    restart(&mut daemon, Signal::SIGKILL);
    assert_eq!(daemon.sanctl("indicators dump bad").ok(), "d.org\nc.org\n");

    daemon.write("new.txt", "E.org\r\nb.org");
    daemon.sanctl("indicators replace bad new.txt --dry-run").ok();
    assert_eq!(matching(&daemon, &client, ALL), ["c.org", "d.org"]);
    daemon.sanctl("indicators replace bad new.txt").ok();
    daemon.sanctl("indicators delete bad b.org").ok();
    daemon.write("rules/bad.lst", "a.org\n");
    assert!(daemon.sanctl("signatures reload").stderr.contains("has no effect"));
    restart(&mut daemon, Signal::SIGKILL);
    assert_eq!(matching(&daemon, &client, ALL), ["e.org"]);
    daemon.sanctl("indicators reset bad").ok();
    restart(&mut daemon, Signal::SIGKILL);
    assert_eq!(matching(&daemon, &client, ALL), ["a.org"]);
}

#[test]
fn a_list_that_breaks_or_halves_is_not_taken() {
    let long: String = (0..100).map(|number| format!("{number}.org\n")).collect();
    let (daemon, client) = start(&rule(1, LOADED), &long, "--watch");
    daemon.write("rules/bad.lst", "<html>Not found</html>");
    eventually("the reload has failed", || problems(&daemon).concat().contains("a web page"));
    daemon.write("rules/bad.lst", "1.org\n");
    daemon.sanctl("signatures reload").fails_with("it has 100, and would have 1");
    daemon.sanctl("indicators replace bad rules/bad.lst").fails_with("over half");
    daemon.sanctl("indicators add bad a.org --context [1]").fails_with("not a JSON object");
    daemon.sanctl("indicators add bat a.org").fails_with("the nearest is \"bad\"");
    assert_eq!(matching(&daemon, &client, "99.org a.org"), ["99.org"]);

    daemon.write("rules/bad.lst", long + "new.org\n");
    eventually("the file has been read", || summary(&daemon)["listed"] == 101);
    fs::remove_file(daemon.path("rules/bad.lst")).unwrap();
    daemon.sanctl("signatures reload --force").ok();
    assert!(problems(&daemon).concat().contains("there is no list rules/bad.lst"));
}

#[test]
fn what_rules_set_is_kept_and_a_full_list_is_a_problem() {
    let options = "dns.query; dataset:set,seen,type string,state seen.csv,memcap 300;";
    let (mut daemon, client) = start(&rule(1, options), "", "");
    assert_eq!(matching(&daemon, &client, "a.org b.org a.org"), ["a.org", "b.org"]);
    daemon.write("rules/b.rules", rule(2, "dns.query; content:\"other\";"));
    daemon.sanctl("signatures reload").ok();
    assert_eq!(matching(&daemon, &client, "a.org c.org"), ["c.org"]);
    restart(&mut daemon, Signal::SIGTERM);
    assert!(!daemon.path("rules/seen.csv").exists());
    let saved = fs::read_to_string(daemon.path("state/indicators/seen.string")).unwrap();
    assert_eq!(saved, daemon.sanctl("indicators dump seen --base64").ok());
    assert_eq!(problems(&daemon), [""; 0]);

    assert_eq!(matching(&daemon, &client, "a.org c.org d.org a.org"), ["d.org", "a.org"]);
    assert_eq!(summary(&daemon)["evicted"], 2);
    assert!(problems(&daemon).concat().contains("\"seen\" is full"));
    daemon.sanctl("indicators reset seen").ok();
    assert_eq!(problems(&daemon), [""; 0]);
    restart(&mut daemon, Signal::SIGKILL);
    assert_eq!(matching(&daemon, &client, "a.org"), ["a.org"]);
}

#[test]
fn a_rule_follows_the_set_that_it_names() {
    let (daemon, client) = start(&rule(1, "iprep:src,@bad,isnotset; dns.query; bsize:>0;"), "", "");
    let is_unlisted = || !alerts(&daemon, &client, "a.org").is_empty();
    assert!(problems(&daemon).concat().contains("@bad that does not exist") && !is_unlisted());
    daemon.write("set.txt", "203.0.113.0/24\n");
    daemon.sanctl("set load bad set.txt").ok();
    assert!(problems(&daemon).is_empty() && is_unlisted());
    daemon.sanctl("set add bad 198.51.100.7").ok();
    assert!(!is_unlisted());
}

#[test]
fn an_archive_is_uploaded_with_its_lists_and_variables() {
    let (mut daemon, client) = start("", "", "");
    let json = "load lists/a.json,format json,value_key name,context_key threat";
    let rule = rule(1, &format!("dns.query; dataset:isset,threats,type string,{json};"));
    fs::create_dir_all(daemon.path("feed/lists")).unwrap();
    daemon.write("feed/a.rules", rule.replacen("any", "$LAB", 1));
    daemon.write("feed/lists/a.json", r#"[{"name": "a.org", "actor": "A"}]"#);
    daemon.write("suricata.yaml", "%YAML 1.1\n---\nvars: {address-groups: {LAB: [198.51.100.7]}}");
    let folder = daemon.path("");
    daemon
        .host
        .shell(&format!("cd {} && tar czf feed.tar.gz feed && rm -r feed", folder.display()));
    daemon.sanctl("check --strict --signatures feed.tar.gz suricata.yaml").ok();
    daemon.sanctl("signatures upload feed feed.tar.gz suricata.yaml").ok();
    daemon.sanctl(r#"indicators add threats b.org --context {"actor":"B"}"#).ok();
    restart(&mut daemon, Signal::SIGKILL);
    let context = |name| alerts(&daemon, &client, name)[0]["alert"]["context"]["threat"].take();
    assert_eq!(context("a.org"), json!({"name": "a.org", "actor": "A"}));
    assert_eq!(context("b.org"), json!({"actor": "B"}));

    daemon.sanctl("signatures delete feed").ok();
    assert_eq!(
        (&summary(&daemon)["in_use"], &summary(&daemon)["added"]),
        (&json!(false), &json!(1))
    );
    daemon.sanctl("indicators reset threats").ok();
    assert_eq!(summary(&daemon), json!(null));
}

#[tokio::test]
async fn the_daemon_unpacks_archives_and_takes_no_list_that_is_cut_short() {
    let (daemon, _client) = start(&rule(1, LOADED), "a.org\n", "");
    let folder = daemon.path("");
    daemon
        .write("rules/b.rules", rule(2, "dns.query; dataset:isset,two,type string,load bad.lst;"));
    daemon
        .host
        .shell(&format!("cd {} && tar czf a.tgz rules/b.rules rules/bad.lst", folder.display()));
    let (client, archive) = (daemon.client().await, fs::read(daemon.path("a.tgz")).unwrap());
    let result = client.upload_signatures("a", &[("a.tgz", &archive)], Default::default()).await;
    assert_eq!(result.unwrap().after.unwrap().loaded, 3);

    let start = v1::replace_indicator_list_request::Start {
        name: "two".into(),
        size_bytes: 12,
        ..Default::default()
    };
    let outcome = client.replace_indicator_list(start, b"b.org\n").await;
    assert_eq!(refusal(outcome), (ErrorReason::InvalidField, "start.size_bytes".into()));
    assert_eq!(daemon.sanctl("indicators dump two").ok(), "a.org\n");
}
