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

use anyhow::Result;

use crate::driver::Driver;

pub fn run(driver: &Driver, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
    type Benchmark = fn(&Driver) -> Result<()>;
    let all: [(&str, Benchmark); 6] = [
        ("window", firewalls::window),
        ("flat", flat::run),
        ("blocklist", firewalls::blocklist),
        ("classbench", firewalls::classbench),
        ("suricata", intrusions::run),
        ("growth", growth::run),
    ];
    let mut wanted = all.into_iter().filter(|(name, _)| is_wanted("peers") || is_wanted(name));
    wanted.try_for_each(|(_, benchmark)| benchmark(driver))
}
