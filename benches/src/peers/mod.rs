//! Sanitizer beside its peers, on the same work between test hosts.

mod captures;
mod detectors;
mod firewalls;
mod flat;
mod growth;
mod intrusions;
mod lane;
mod meter;
mod netfilter;
mod race;
mod spread;

pub const ALL: [(&str, crate::Benchmark); 6] = [
    ("window", firewalls::window),
    ("flat", flat::run),
    ("blocklist", firewalls::blocklist),
    ("classbench", firewalls::classbench),
    ("suricata", intrusions::run),
    ("growth", growth::run),
];
