//! Sanitizer beside its peers, on the same work between test hosts.

mod captures;
mod detectors;
mod firewalls;
mod flat;
mod gateways;
mod growth;
mod intrusions;
pub mod lane;
pub mod meter;
mod netfilter;
mod protocols;
pub mod race;
pub mod spread;

pub const ALL: [(&str, crate::Benchmark); 10] = [
    ("window", firewalls::window),
    ("flat", flat::run),
    ("blocklist", firewalls::blocklist),
    ("classbench", firewalls::classbench),
    ("synproxy", gateways::syn_proxy),
    ("outbound", gateways::outbound),
    ("suricata", intrusions::run),
    ("records", intrusions::run_with_records),
    ("protocols", protocols::run),
    ("growth", growth::run),
];
