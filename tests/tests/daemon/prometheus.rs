//! The exporter, the alert rules and the dashboard, under a real Prometheus.

use std::collections::BTreeSet;
use std::fs::File;
use std::process::Command;

use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::data::in_repository;
use sanitizer_tests::exporter::{self, Background, NOBODY, Scrape};
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::{eventually, run};
use serde_json::Value;

use crate::support::{HOSTILE_NAME, datagram, datagram_with, read, signature};

const PROMETHEUS: &str = "127.0.0.1:9090";

fn api(host: &Host, path: &str) -> Value {
    let (status, body) = exporter::get(host, PROMETHEUS, &format!("/api/v1/{path}"), "");
    assert_eq!(status, 200, "{body}");
    serde_json::from_str::<Value>(&body).unwrap()["data"].take()
}

/// The series of an instant query that have a number.
fn query(host: &Host, expression: &str) -> Vec<Value> {
    let escaped: String = expression.bytes().map(|byte| format!("%{byte:02x}")).collect();
    let mut series =
        api(host, &format!("query?query={escaped}"))["result"].as_array().unwrap().clone();
    series.retain(|series| series["value"][1] != "NaN");
    series
}

/// The words of a text that name one of our metrics.
fn metrics_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|it: char| !it.is_ascii_lowercase() && it != '_');
    words.filter(|word| word.starts_with("sanitizer_")).collect()
}

/// Each panel's title and query, with the variables filled in as Grafana would for "All".
fn dashboard_queries() -> Vec<(String, String)> {
    let dashboard: Value = serde_json::from_str(&read("deploy/grafana/sanitizer.json")).unwrap();
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let mut queries = Vec::new();
    for panel in list(&dashboard["panels"]) {
        assert_eq!(panel["type"] == "row", list(&panel["targets"]).is_empty(), "{panel}");
        for target in list(&panel["targets"]) {
            queries.push((panel["title"].to_string(), target["expr"].as_str().unwrap().to_owned()));
        }
    }
    for annotation in list(&dashboard["annotations"]["list"]) {
        let marked = annotation["expr"].as_str().unwrap().trim_end_matches(" > 0");
        queries.push((annotation["name"].to_string(), marked.to_owned()));
    }
    for variable in list(&dashboard["templating"]["list"]).iter().filter(|it| it["type"] == "query")
    {
        let arguments = variable["query"].as_str().unwrap().strip_prefix("label_values(").unwrap();
        let (series, label) = arguments.trim_end_matches(')').rsplit_once(", ").unwrap();
        let has_label =
            format!(r#"{series} and {{{label}!="", job="sanitizer", __name__="sanitizer_up"}}"#);
        queries.push((variable["name"].to_string(), has_label));
    }
    for (_, query) in &mut queries {
        *query = query
            .replace("$__rate_interval", "1m")
            .replace("$instance", ".+")
            .replace("$daemon", ".+");
    }
    queries
}

#[test]
fn prometheus_scrapes_under_traffic_and_every_query_of_the_dashboard_has_data() {
    let (client, server) = Host::pair();
    let mut daemon = Daemon::on(&server);
    let settings = read("deploy/prometheus/prometheus.yml").replace("15s", "1s");
    daemon.write("prometheus.yml", settings);
    daemon.write("alerts.yml", read("deploy/prometheus/alerts.yml"));
    let mut command = Command::new("prometheus");
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=samples"]);
    command.arg(format!("--web.listen-address={PROMETHEUS}"));
    let _prometheus = Background::start(&daemon, &mut command, "prometheus.log", "Server is ready");

    daemon.write("test.rules", signature(1, "priority:1;"));
    daemon.start(&format!(
        "--interface eth0 --xdp-mode native --signatures test.rules --socket-group {NOBODY} --read-only-user {NOBODY}"
    ));
    daemon.apply(&format!(
        r#""tracking": "strict", "mitigation": {{"mode": "suggest"}}, "scrub": {{"normalize": ["min_ttl"], "ttl_min": 100}},
        "sets": {{"bad": {{"entries": ["10.0.0.1"]}}}}, "rules": [
            {{"name": "{}", "dst_port": 9, "action": "drop"}},
            {{"name": "few", "dst_port": 12, "limit": {{"packets_per_second": 1}}, "action": "pass"}},
            {{"name": "held", "dst_port": 10, "action": "offload_af_xdp"}},
            {{"name": "tried", "dst_port": 11, "action": "drop", "audit": true}}]"#,
        HOSTILE_NAME.0
    ));
    daemon.write("list", "10.0.0.2\n");
    daemon.sanctl("set load feed list").ok();
    daemon.sanctl("sampling 1").ok();
    daemon.sanctl("offload start eth0 --consumer watch").ok();
    let _exporter = exporter::start(&daemon, "--server unix:socket --timeout 20s");

    let wire = client.wire("eth0");
    let await_data = |what: &str, expression: &str| {
        eventually(&format!("{what} has data: {expression}"), || {
            [datagram(9), datagram(10), datagram(12), datagram_with(11, b"attack-1.")]
                .iter()
                .for_each(|it| wire.send(it));
            !query(&server, expression).is_empty()
        });
        query(&server, expression).remove(0)
    };
    let queries = dashboard_queries();
    queries.iter().for_each(|(title, expression)| _ = await_data(title, expression));
    let (_, enforcing) = queries.iter().find(|(title, _)| title == r#""Enforcing""#).unwrap();
    await_data("yes", &format!("{enforcing} == 1"));
    await_data("the alert", r#"ALERTS{alertname="SanitizerSevereIdsAlert", alertstate="firing"}"#);
    let rule = await_data("the rule", r#"sanitizer_rule_packets_total{rule=~"a.*"}"#);
    assert_eq!(rule["metric"]["rule"], HOSTILE_NAME.1);

    let Scrape(text) = Scrape::of(&server);
    assert!(!text.contains(|it: char| it.is_control() && it != '\n'));
    daemon.write("scraped", &text);
    let scraped = File::open(daemon.path("scraped")).unwrap();
    run(Command::new("promtool").args(["check", "metrics"]).stdin(scraped)).ok();
    for file in ["docs/metrics.md", "deploy/prometheus/alerts.yml"] {
        let file = read(file);
        let mut absent = &metrics_in(&file) - &metrics_in(&text);
        // A sound interface has no such series. The exporter's own tests cover it.
        absent.remove("sanitizer_interface_problem");
        assert!(absent.is_empty(), "these are never served: {absent:?}");
    }

    daemon.apply(r#""rules": [{"dst_port": 9, "action": "drop", "audit": true}]"#);
    await_data("no, with all rules audited", &format!("{enforcing} == 0"));
    daemon.apply("");
    await_data("yes, with no rules", &format!("{enforcing} == 1"));
    daemon.sanctl("interface detach eth0").ok();
    await_data("no", &format!("{enforcing} == 0"));
}

#[test]
fn promtool_accepts_the_rules_and_each_passes_its_test() {
    for arguments in
        ["check config prometheus.yml", "check rules alerts.yml", "test rules alerts_test.yml"]
    {
        let folder = in_repository("deploy/prometheus");
        run(Command::new("promtool").current_dir(folder).args(arguments.split(' '))).ok();
    }
    let [rules, tests, manual] =
        ["deploy/prometheus/alerts.yml", "deploy/prometheus/alerts_test.yml", "docs/metrics.md"]
            .map(read);
    let names: Vec<_> =
        rules.lines().filter_map(|it| it.trim().strip_prefix("- alert: ")).collect();
    assert!(!names.is_empty());
    for name in names {
        assert!(tests.contains(&format!("alertname=\"{name}\"")), "{name} has no test");
        assert!(manual.contains(&format!("`{name}`")), "{name} is not in the manual");
    }
}
