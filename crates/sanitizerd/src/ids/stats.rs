//! The `stats` record, of the kernel stage's counters and the engines'.

use std::time::Duration;

use sanitizer_abi::steering::Interest;
use sanitizer_dataplane::Stats;
use sanitizer_ids::{Counters, KernelCounts};
use sanitizer_policy::Named;
use serde::Serialize;

pub fn stats_record(
    time: Duration,
    uptime: Duration,
    kernel: &Stats,
    engines: &Counters,
) -> impl Serialize + use<> {
    let kernel = KernelCounts {
        seen: Interest::ALL.iter().map(|&interest| kernel.interest(interest)).sum(),
        bypassed: kernel.interest(Interest::None),
        lost: kernel.uninspected(),
    };
    sanitizer_ids::stats_record(time, uptime, kernel, engines)
}
