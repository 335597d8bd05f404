use sanitizer_api::v1;

use super::*;

fn of_stats(stats: v1::Stats) -> String {
    encode(vec![Reading { daemon: "a".into(), stats: Some(stats), ..Default::default() }]).unwrap()
}

fn manual_row(metric: &Family) -> String {
    let (suffix, kind) = match metric.kind {
        MetricType::Counter => ("_total", "counter"),
        MetricType::Info => ("_info", "gauge"),
        MetricType::Histogram => ("", "histogram"),
        _ => ("", "gauge"),
    };
    let labels: Vec<_> = metric.labels.iter().map(|label| format!(" `{label}`")).collect();
    let (name, help) = (metric.name, metric.help.trim_end_matches('.'));
    format!("| `sanitizer_{name}{suffix}` | {kind} |{} | {help} |", labels.join(","))
}

fn manual_rows<Part>(metrics: &[Metric<Part>]) -> Vec<String> {
    metrics.iter().map(|metric| manual_row(&metric.family)).collect()
}

#[test]
fn the_manual_lists_every_metric_and_no_other() {
    let mut declared = [
        manual_rows(daemon::SCRAPE),
        manual_rows(daemon::STATUS),
        manual_rows(daemon::LIMITS),
        manual_rows(daemon::SETS),
        manual_rows(traffic::STATS),
        COUNTERS.iter().map(|counter| manual_row(&counter.into())).collect(),
        manual_rows(traffic::FLOWS),
        manual_rows(floods::TALKERS),
        manual_rows(floods::BANS),
        manual_rows(floods::MITIGATIONS),
        manual_rows(inspection::SIGNATURES),
        manual_rows(inspection::IDS),
        manual_rows(inspection::OFFLOAD),
    ]
    .concat();
    let manual = include_str!("../../../../docs/metrics.md");
    let mut listed: Vec<_> =
        manual.lines().filter(|line| line.starts_with("| `sanitizer_")).collect();
    declared.sort();
    listed.sort();
    assert!(listed == declared, "docs/metrics.md should list:\n{}", declared.join("\n"));
}

#[test]
fn names_stay_plain_text_and_apart() {
    let rule = |name: &str| v1::RuleStats { name: name.into(), ..Default::default() };
    let rules = ["a\nb", r"a\nb", "\"} 1\u{1b}[2J\u{202e}é"].map(rule).into();
    let text = of_stats(v1::Stats { rules, ..Default::default() });
    let start = r#"sanitizer_rule_packets_total{daemon="a",owner="",rule="#;
    let series: Vec<_> = text.lines().filter_map(|line| line.strip_prefix(start)).collect();
    assert_eq!(series, [r#""a\\nb"} 0"#, r#""a\\\\nb"} 0"#, r#""\"} 1\\u{1b}[2J\\u{202e}é"} 0"#]);
}

#[test]
fn the_daemons_buckets_add_up_to_the_histogram() {
    let buckets = [(19, 1), (31, 2), (39, 4), (127, 8), (5_000_000, 16)]
        .map(|(upper_ns, samples)| v1::latency::Bucket { upper_ns, samples });
    let latency =
        v1::Latency { sum_ns: 500_000_000, buckets: buckets.into(), ..Default::default() };
    let traffic = v1::Traffic { latency: Some(latency), ..Default::default() };
    let text =
        of_stats(v1::Stats { protocols: [("tcp".into(), traffic)].into(), ..Default::default() });
    let values: Vec<_> = text
        .lines()
        .filter(|line| line.starts_with("sanitizer_packet_duration_seconds"))
        .filter_map(|line| line.rsplit(' ').next())
        .collect();
    assert_eq!(values.join(" "), "3 7 7 7 15 15 15 15 15 15 15 15 15 15 15 15 31 0.5 31");
}

/// The lines that begin so, without the prefix and the label that all series have.
fn series(reading: Reading, start: &str) -> Vec<String> {
    let text = encode(vec![reading]).unwrap().replace(r#"daemon="","#, "");
    let lines = text.lines().filter_map(|line| line.strip_prefix("sanitizer_"));
    lines.filter(|line| line.starts_with(start)).map(String::from).collect()
}

#[test]
fn an_interface_has_its_mode_its_problems_and_its_traffic() {
    let interface = v1::Interface {
        name: "bond0".into(),
        mode: v1::XdpMode::Tc.into(),
        problems: [("vlan_offload".into(), "why".into())].into(),
        ..Default::default()
    };
    let traffic = v1::InterfaceTraffic {
        packets: 6,
        bytes: 600,
        passed: 1,
        dropped: 2,
        dropped_bytes: 200,
        offloaded: 3,
    };
    let reading = Reading {
        status: Some(v1::GetStatusResponse { interfaces: vec![interface], ..Default::default() }),
        stats: Some(v1::Stats {
            interfaces: [("bond0".into(), traffic)].into(),
            ..Default::default()
        }),
        ..Default::default()
    };
    assert_eq!(
        series(reading, "interface_"),
        [
            r#"interface_attached{interface="bond0"} 1"#,
            r#"interface_info{interface="bond0",mode="tc"} 1"#,
            r#"interface_problem{interface="bond0",check="vlan_offload"} 1"#,
            r#"interface_packets_total{interface="bond0",verdict="pass"} 1"#,
            r#"interface_packets_total{interface="bond0",verdict="drop"} 2"#,
            r#"interface_packets_total{interface="bond0",verdict="offload"} 3"#,
            r#"interface_received_bytes_total{interface="bond0"} 600"#,
            r#"interface_dropped_bytes_total{interface="bond0"} 200"#,
        ]
    );
}

#[test]
fn dropped_bytes_go_by_protocol() {
    let traffic = v1::Traffic { bytes: 600, dropped_bytes: 200, ..Default::default() };
    let stats = v1::Stats { protocols: [("udp".into(), traffic)].into(), ..Default::default() };
    let reading = Reading { stats: Some(stats), ..Default::default() };
    assert_eq!(series(reading, "dropped_bytes"), [r#"dropped_bytes_total{protocol="udp"} 200"#]);
}

#[test]
fn members_queues_stay_apart_and_a_plain_interface_has_no_device() {
    let status = |interface: &str, devices: &[&str]| {
        let socket =
            |&device: &&str| v1::SocketStatus { device: device.into(), ..Default::default() };
        let sockets = devices.iter().map(socket).collect();
        v1::OffloadStatus { interface: interface.into(), sockets, ..Default::default() }
    };
    // An older daemon names no device.
    let all = vec![status("bond0", &["a", "b"]), status("eth0", &["eth0"]), status("old", &[""])];
    let mut lines = series(Reading { offload: Some(all), ..Default::default() }, "afxdp_");
    lines.retain(|line| line.starts_with("afxdp_packets") || line.contains("other"));
    assert_eq!(
        lines,
        [
            r#"afxdp_packets_total{interface="bond0",queue="0",device="a"} 0"#,
            r#"afxdp_packets_total{interface="bond0",queue="0",device="b"} 0"#,
            r#"afxdp_packets_total{interface="eth0",queue="0"} 0"#,
            r#"afxdp_packets_total{interface="old",queue="0"} 0"#,
            r#"afxdp_errors_total{interface="bond0",queue="0",error="other",device="a"} 0"#,
            r#"afxdp_errors_total{interface="bond0",queue="0",error="other",device="b"} 0"#,
            r#"afxdp_errors_total{interface="eth0",queue="0",error="other"} 0"#,
            r#"afxdp_errors_total{interface="old",queue="0",error="other"} 0"#,
        ]
    );
}
