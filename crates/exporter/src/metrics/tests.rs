use sanitizer_api::v1;

use super::*;

fn of_stats(stats: v1::Stats) -> String {
    encode(vec![Reading { daemon: "a".into(), stats: Some(stats), ..Default::default() }]).unwrap()
}

fn manual_rows<Part>(metrics: &[Metric<Part>]) -> Vec<String> {
    let row = |metric: &Metric<Part>| {
        let (suffix, kind) = match metric.kind {
            MetricType::Counter => ("_total", "counter"),
            MetricType::Info => ("_info", "gauge"),
            MetricType::Histogram => ("", "histogram"),
            _ => ("", "gauge"),
        };
        let labels: Vec<_> = metric.labels.iter().map(|label| format!(" `{label}`")).collect();
        let (name, help) = (metric.name, metric.help.trim_end_matches('.'));
        format!("| `sanitizer_{name}{suffix}` | {kind} |{} | {help} |", labels.join(","))
    };
    metrics.iter().map(row).collect()
}

#[test]
fn the_manual_lists_every_metric_and_no_other() {
    let declared = [
        manual_rows(daemon::SCRAPE),
        manual_rows(daemon::STATUS),
        manual_rows(daemon::LIMITS),
        manual_rows(daemon::SETS),
        manual_rows(traffic::STATS),
        manual_rows(traffic::FLOWS),
        manual_rows(inspection::SIGNATURES),
        manual_rows(inspection::IDS),
        manual_rows(inspection::OFFLOAD),
    ]
    .concat();
    let manual = include_str!("../../../../docs/metrics.md");
    let listed: Vec<_> = manual.lines().filter(|line| line.starts_with("| `sanitizer_")).collect();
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
