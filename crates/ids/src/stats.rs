//! EVE's `stats` record: those of the counters that Suricata has a name for.

use std::time::Duration;

use sanitizer_events::timestamp;
use serde_json::{Value, json};

use crate::Counters;

/// What the kernel stage has counted, in packets.
#[derive(Clone, Copy, Debug, Default)]
pub struct KernelCounts {
    /// All that it has looked at.
    pub seen: u64,
    /// Those that user space did not need.
    pub bypassed: u64,
    /// Those that user space needed, and did not get.
    pub lost: u64,
}

pub fn stats_record(
    time: Duration,
    uptime: Duration,
    kernel: KernelCounts,
    counters: &Counters,
) -> Value {
    let Counters { tracking, detection, .. } = counters;
    json!({
        "timestamp": timestamp(time),
        "event_type": "stats",
        "stats": {
            "uptime": uptime.as_secs(),
            "capture": {"kernel_packets": kernel.seen, "kernel_drops": kernel.lost},
            "flow_bypassed": {"pkts": kernel.bypassed},
            "decoder": {
                "pkts": tracking.packets,
                "bytes": tracking.bytes,
                "invalid": tracking.malformed_packets,
                "too_many_layers": tracking.tunnel_depth_hits,
            },
            "defrag": {"memuse": tracking.fragment_memory, "max_frags_reached": tracking.fragment_cap_hits},
            "flow": {"total": tracking.flows_created, "active": tracking.flows, "get_used": tracking.flow_cap_hits},
            "tcp": {
                "reassembly_memuse": tracking.stream_memory,
                "reassembly_gap": tracking.stream_gaps,
                "overlap_diff_data": tracking.stream_conflicts,
                "segment_memcap_drop": tracking.stream_cap_hits,
            },
            "detect": {"alert": detection.alerts, "alerts_suppressed": detection.alerts_suppressed},
            "ips": {"blocked": tracking.dropped_packets},
        },
    })
}
