//! What the kernel program has done with packets.

use sanitizer_api::counters::{ByVerdict, Named};
use sanitizer_api::v1::{GetFlowSummaryResponse, Latency, Stats, Traffic};

use super::{Metric, Series, Value, counter, gauge, histogram};

/// Each is where one of the daemon's buckets ends, so no sample is guessed at.
const BOUNDS_NS: [u32; 16] =
    [32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 2048, 4096, 16_384, 65_536, 262_144];

pub(super) const STATS: &[Metric<Stats>] = &[
    counter("packets", &["protocol", "verdict"], "Received packets.", |stats, out| {
        for (protocol, traffic) in &stats.protocols {
            by_verdict(protocol, traffic, out);
        }
    }),
    counter("received_bytes", &["protocol"], "Bytes in received packets.", |stats, out| {
        by_protocol(stats, out, |traffic| traffic.bytes.into())
    }),
    counter(
        "reassembly_datagrams",
        &["outcome"],
        "Datagrams whose fragments `reassemble` has held.",
        |stats, out| out.each(&stats.reassembly),
    ),
    counter("dropped_bytes", &["protocol"], "Bytes in dropped packets.", |stats, out| {
        by_protocol(stats, out, |traffic| traffic.dropped_bytes.into())
    }),
    counter(
        "interface_packets",
        &["interface", "verdict"],
        "Packets received on an interface.",
        |stats, out| {
            for (interface, traffic) in &stats.interfaces {
                by_verdict(interface, traffic, out);
            }
        },
    ),
    counter(
        "interface_received_bytes",
        &["interface"],
        "Bytes in an interface's received packets.",
        |stats, out| {
            stats.interfaces.iter().for_each(|(name, traffic)| out.add(&[name], traffic.bytes))
        },
    ),
    counter(
        "interface_dropped_bytes",
        &["interface"],
        "Bytes in an interface's dropped packets.",
        |stats, out| {
            stats
                .interfaces
                .iter()
                .for_each(|(name, traffic)| out.add(&[name], traffic.dropped_bytes))
        },
    ),
    counter("matched_packets", &["protocol"], "Packets that a rule matched.", |stats, out| {
        by_protocol(stats, out, |traffic| traffic.matched.into())
    }),
    counter(
        "modified_packets",
        &["protocol"],
        "Packets rewritten and not dropped.",
        |stats, out| by_protocol(stats, out, |traffic| traffic.modified.into()),
    ),
    counter("rule_packets", &["owner", "rule"], "Packets that matched a rule.", |stats, out| {
        stats.rules.iter().for_each(|rule| out.add(&[&rule.owner, &rule.name], rule.packets))
    }),
    counter("rule_bytes", &["owner", "rule"], "Bytes that matched a rule.", |stats, out| {
        stats.rules.iter().for_each(|rule| out.add(&[&rule.owner, &rule.name], rule.bytes))
    }),
    counter(
        "rule_limited_packets",
        &["owner", "rule"],
        "Packets over a rule's limit.",
        |stats, out| {
            for rule in &stats.rules {
                rule.limited_packets
                    .inspect(|&packets| out.add(&[&rule.owner, &rule.name], packets));
            }
        },
    ),
    gauge(
        "rules_omitted",
        &[],
        "Rules without series, beyond the exporter's cap.",
        |stats, out| out.set(stats.rules_omitted),
    ),
    histogram(
        "packet_duration_seconds",
        &["protocol"],
        "The time that sampled packets spent in the kernel program.",
        |stats, out| by_protocol(stats, out, |traffic| durations(traffic.latency.as_ref())),
    ),
    gauge("packet_sampling_ratio", &[], "The share of packets that are timed.", |stats, out| {
        let one_in = f64::from(stats.latency_one_in);
        out.set(Value::Real(if one_in > 0.0 { one_in.recip() } else { 0.0 }))
    }),
];

pub(super) const FLOWS: &[Metric<GetFlowSummaryResponse>] = &[
    gauge("flows", &[], "Places in use in the kernel's flow table.", |flows, out| {
        out.set(flows.flow_count)
    }),
    gauge("flows_limit", &[], "The flows that the table is sized for.", |flows, out| {
        out.set(flows.max_flows)
    }),
    gauge("connections", &["phase"], "Tracked connections.", |flows, out| {
        out.each(&flows.connections)
    }),
];

fn by_verdict(label: &str, traffic: &impl ByVerdict, out: &mut Series) {
    for (verdict, packets) in traffic.by_verdict() {
        out.add(&[label, verdict.name()], packets);
    }
}

fn by_protocol(stats: &Stats, out: &mut Series, value: fn(&Traffic) -> Value) {
    stats.protocols.iter().for_each(|(protocol, traffic)| out.add(&[protocol], value(traffic)));
}

fn durations(latency: Option<&Latency>) -> Value {
    let bounds = BOUNDS_NS.iter().map(|&bound| f64::from(bound) / 1e9).chain([f64::INFINITY]);
    let mut buckets: Vec<_> = bounds.map(|bound| (bound, 0)).collect();
    for bucket in latency.iter().flat_map(|latency| &latency.buckets) {
        let index = BOUNDS_NS.partition_point(|&bound| u64::from(bound) < bucket.upper_ns);
        buckets[index].1 += bucket.samples;
    }
    Value::Histogram { sum: latency.map_or(0, |latency| latency.sum_ns) as f64 / 1e9, buckets }
}
