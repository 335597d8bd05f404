//! What goes to user space: the IDS, its alerts, and AF_XDP sockets.

use sanitizer_api::v1::{IdsStats, OffloadStatus, SignatureSummary, SocketStatus};

use super::{Metric, Series, Value, counter, gauge};

/// The standard classes' severities. They start at zero, or `increase` would miss the first alert.
const USUAL_SEVERITIES: [u32; 4] = [1, 2, 3, 4];

pub(super) const SIGNATURES: &[Metric<SignatureSummary>] = &[
    gauge("signatures", &["state"], "Signatures of all sources.", |summary, out| {
        let counts = summary.counts.unwrap_or_default();
        out.add(&["loaded"], counts.loaded);
        out.add(&["disabled"], counts.disabled);
        out.add(&["refused"], counts.refused);
    }),
    gauge(
        "signatures_load_timestamp_seconds",
        &[],
        "When the signatures were last loaded, in Unix time.",
        |summary, out| {
            summary.load_time.inspect(|time| out.set(Value::Real(time.seconds as f64)));
        },
    ),
];

pub(super) const IDS: &[Metric<IdsStats>] = &[
    counter("alerts", &["ids_severity"], "Alerts raised; 1 is the most severe.", |ids, out| {
        let raised = ids.alerts.iter().flat_map(|alerts| alerts.by_severity.clone());
        let all = USUAL_SEVERITIES.map(|severity| (severity, 0)).into_iter().chain(raised);
        out.each::<u64>(&all.map(|(severity, count)| (severity.to_string(), count)).collect())
    }),
    counter(
        "alerts_lost",
        &["cause"],
        "Alerts that were not written to the EVE file.",
        |ids, out| {
            if let Some(alerts) = &ids.alerts {
                out.add(&["queue_full"], alerts.lost_queue_full);
                out.add(&["write_failed"], alerts.lost_write_failed);
            }
        },
    ),
    counter("events", &["type"], "Events published, the lost ones included.", |ids, out| {
        ids.events.iter().for_each(|events| out.each(&events.by_type));
    }),
    counter(
        "events_lost",
        &["output", "kind"],
        "Alerts and records that an output, or the queue before all, has lost.",
        |ids, out| {
            for lost in ids.events.iter().flat_map(|events| &events.losses) {
                out.add(&[&lost.output, "alert"], lost.alerts);
                out.add(&[&lost.output, "record"], lost.records);
            }
        },
    ),
    counter("alerts_suppressed", &[], "Matches that a threshold silenced.", |ids, out| {
        total(ids, out, "alerts_suppressed")
    }),
    counter("ids_inspected_packets", &[], "Packets inspected in user space.", |ids, out| {
        total(ids, out, "packets")
    }),
    counter("ids_inspected_bytes", &[], "Bytes inspected in user space.", |ids, out| {
        total(ids, out, "bytes")
    }),
    counter("ids_home_net_packets", &[], "Inspected packets from or to HOME_NET.", |ids, out| {
        total(ids, out, "home_net_packets")
    }),
    counter("ids_malformed_packets", &[], "Inspected packets with a bad header.", |ids, out| {
        total(ids, out, "malformed_packets")
    }),
    counter("ids_tunnel_packets", &[], "Packets taken out of a tunnel.", |ids, out| {
        total(ids, out, "tunnel_packets")
    }),
    counter("ids_dropped_packets", &[], "Inline packets that the IDS dropped.", |ids, out| {
        total(ids, out, "dropped_packets")
    }),
    gauge("ids_flows", &[], "Flows that user space follows, dormant ones too.", |ids, out| {
        ids.gauges.get("flows").inspect(|&&flows| out.set(flows));
    }),
    counter("ids_flows_created", &[], "Flows that user space has begun.", |ids, out| {
        total(ids, out, "flows_created")
    }),
    counter("ids_stream_gaps", &[], "Holes in TCP streams that were given up on.", |ids, out| {
        total(ids, out, "stream_gaps")
    }),
    counter("ids_stream_conflicts", &[], "Segments that contradict earlier data.", |ids, out| {
        total(ids, out, "stream_conflicts")
    }),
    counter("ids_stream_strays", &[], "Segments that do not fit their connection.", |ids, out| {
        total(ids, out, "stream_strays")
    }),
    counter("ids_fragments", &[], "IP fragments inspected.", |ids, out| {
        total(ids, out, "fragments")
    }),
    counter("ids_reassembled_datagrams", &[], "Datagrams made from fragments.", |ids, out| {
        total(ids, out, "datagrams_reassembled")
    }),
    counter("ids_app_transactions", &[], "HTTP, DNS, TLS and SSH exchanges begun.", |ids, out| {
        total(ids, out, "app_transactions")
    }),
    counter("ids_app_errors", &[], "Messages too broken to parse.", |ids, out| {
        total(ids, out, "app_errors")
    }),
    counter(
        "ids_limit_hits",
        &["limit"],
        "Times that a limit cut inspection short.",
        |ids, out| {
            for (name, &count) in &ids.counters {
                name.strip_suffix("_hits").inspect(|limit| out.add(&[limit], count));
            }
        },
    ),
    gauge("ids_memory_bytes", &["pool"], "Memory held for reassembly and parsing.", |ids, out| {
        for (name, &bytes) in &ids.gauges {
            name.strip_suffix("_memory").inspect(|pool| out.add(&[pool], bytes));
        }
    }),
];

const SOCKET: &[&str] = &["interface", "queue", "device"];

pub(super) const OFFLOAD: &[Metric<Vec<OffloadStatus>>] = &[
    counter(
        "held_packets",
        &["interface", "fate"],
        "Packets that waited in user space, by what became of them.",
        |all, out| by_fate(all, out, |fate| !is_mishap(fate)),
    ),
    counter(
        "held_packet_errors",
        &["interface", "error"],
        "Held packets that the kernel would not take back, or the file had no room for.",
        |all, out| by_fate(all, out, is_mishap),
    ),
    counter("afxdp_packets", SOCKET, "Packets read from an AF_XDP socket.", |all, out| {
        by_socket(all, out, |socket| socket.packets)
    }),
    gauge("afxdp_ring_buffers", SOCKET, "Buffers that wait to be read.", |all, out| {
        by_socket(all, out, |socket| socket.ring_used.into())
    }),
    gauge("afxdp_ring_buffers_limit", SOCKET, "The size of the socket's ring.", |all, out| {
        by_socket(all, out, |socket| socket.ring_size.into())
    }),
    gauge("afxdp_zero_copy", SOCKET, "Whether the driver fills the ring itself.", |all, out| {
        by_socket(all, out, |socket| socket.zero_copy.into())
    }),
    counter(
        "afxdp_errors",
        &["interface", "queue", "error", "device"],
        "The kernel's counts of what went wrong in a socket's rings.",
        |all, out| {
            for (interface, socket) in sockets(all) {
                for (error, count) in [
                    ("receive_ring_full", socket.receive_ring_full),
                    ("fill_ring_empty", socket.fill_ring_empty),
                    ("invalid_descriptor", socket.invalid_descriptors),
                    ("other", socket.other_drops),
                ] {
                    add_socket(out, interface, socket, &[error], count);
                }
            }
        },
    ),
];

fn total(ids: &IdsStats, out: &mut Series, name: &str) {
    ids.counters.get(name).inspect(|&&count| out.set(count));
}

/// Errors are counted beside a packet's verdict, so they would spoil the sum of the verdicts.
fn is_mishap(fate: &str) -> bool {
    fate.starts_with("not_")
}

fn by_fate(all: &[OffloadStatus], out: &mut Series, is_chosen: fn(&str) -> bool) {
    for status in all {
        let chosen = status.fates.iter().filter(|(fate, _)| is_chosen(fate));
        chosen.for_each(|(fate, &count)| out.add(&[&status.interface, fate], count));
    }
}

fn sockets(all: &[OffloadStatus]) -> impl Iterator<Item = (&str, &SocketStatus)> {
    all.iter().flat_map(|status| status.sockets.iter().map(|it| (status.interface.as_str(), it)))
}

fn by_socket(all: &[OffloadStatus], out: &mut Series, value: fn(&SocketStatus) -> u64) {
    sockets(all)
        .for_each(|(interface, socket)| add_socket(out, interface, socket, &[], value(socket)));
}

/// Only a member's socket has `device`: a label more would give a plain interface new series.
fn add_socket(out: &mut Series, interface: &str, socket: &SocketStatus, more: &[&str], value: u64) {
    let member = Some(socket.device.as_str()).filter(|it| !it.is_empty() && *it != interface);
    let queue = socket.queue.to_string();
    out.add(&[&[interface, &queue], more, member.as_slice()].concat(), value);
}
