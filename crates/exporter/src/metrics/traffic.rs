//! What the kernel program has done with packets.

use sanitizer_api::v1::{GetFlowSummaryResponse, Latency, Stats, Traffic};

use super::{Metric, Series, Value, counter, gauge, histogram};

/// Each is where one of the daemon's buckets ends, so no sample is guessed at.
const BOUNDS_NS: [u32; 16] =
    [32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 2048, 4096, 16_384, 65_536, 262_144];

pub(super) const STATS: &[Metric<Stats>] = &[
    counter("packets", &["protocol", "verdict"], "Received packets.", |stats, out| {
        for (protocol, traffic) in &stats.protocols {
            out.add(&[protocol, "pass"], traffic.passed);
            out.add(&[protocol, "drop"], traffic.dropped);
            out.add(&[protocol, "offload"], traffic.offloaded);
        }
    }),
    counter("received_bytes", &["protocol"], "Bytes in received packets.", |stats, out| {
        by_protocol(stats, out, |traffic| traffic.bytes.into())
    }),
    counter("dropped_bytes", &["protocol"], "Bytes in dropped packets.", |stats, out| {
        by_protocol(stats, out, |traffic| traffic.dropped_bytes.into())
    }),
    counter(
        "interface_packets",
        &["interface", "verdict"],
        "Packets received on an interface.",
        |stats, out| {
            for (interface, traffic) in &stats.interfaces {
                out.add(&[interface, "pass"], traffic.passed);
                out.add(&[interface, "drop"], traffic.dropped);
                out.add(&[interface, "offload"], traffic.offloaded);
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
    counter("dropped_packets", &["reason"], "Packets dropped at XDP or tc.", |stats, out| {
        out.each(&stats.drops)
    }),
    counter(
        "operator_packets",
        &["operator"],
        "Packets that an operator changed or dropped.",
        |stats, out| out.each(&stats.operators),
    ),
    counter(
        "signed_segments",
        &[],
        "TCP segments that operators left alone because they are signed.",
        |stats, out| out.set(stats.signed_segments),
    ),
    counter("rule_packets", &["owner", "rule"], "Packets that matched a rule.", |stats, out| {
        stats.rules.iter().for_each(|rule| out.add(&[&rule.owner, &rule.name], rule.packets))
    }),
    counter("rule_bytes", &["owner", "rule"], "Bytes that matched a rule.", |stats, out| {
        stats.rules.iter().for_each(|rule| out.add(&[&rule.owner, &rule.name], rule.bytes))
    }),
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
    counter(
        "audit_dropped_packets",
        &["reason"],
        "Packets that audited rules and settings would have dropped.",
        |stats, out| stats.audit.iter().for_each(|audit| out.each(&audit.drops)),
    ),
    counter(
        "audit_modified_packets",
        &[],
        "Packets that audited operators would have rewritten and passed.",
        |stats, out| stats.audit.iter().for_each(|audit| out.set(audit.modified)),
    ),
    counter(
        "audit_operator_packets",
        &["operator"],
        "Packets that an audited operator would have changed or dropped.",
        |stats, out| stats.audit.iter().for_each(|audit| out.each(&audit.operators)),
    ),
    counter("tracked_packets", &["state"], "Packets that the tracker has judged.", |stats, out| {
        out.each(&stats.states)
    }),
    counter(
        "untracked_packets",
        &[],
        "Packets whose connection found no room in the flow table.",
        |stats, out| out.set(stats.untracked),
    ),
    counter(
        "offload_bypassed_packets",
        &[],
        "Packets to be offloaded that passed without reaching user space.",
        |stats, out| out.set(stats.offload_bypassed),
    ),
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
