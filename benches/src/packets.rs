//! What a packet costs in the kernel.

use std::time::Duration;

use anyhow::{Result, ensure};
use sanitizer_dataplane::capture::{Bounds, Filter};
use sanitizer_dataplane::{DEFAULT_SAMPLING, Dataplane, monotonic_time};
use sanitizer_interpreter::interpret;
use sanitizer_policy::PacketVerdict;
use sanitizer_policy::{Host, Ruleset};

use crate::driver::Driver;
use crate::workloads::{self, Workload};
use crate::{print_goal, print_table};

/// An instance that enforces the ruleset, and the bytes of its tables.
pub fn enforcing(ruleset: &Ruleset) -> Result<(Dataplane, usize)> {
    let mut dataplane = Dataplane::load()?;
    dataplane.size_flow_table(1 << 17);
    let generation = dataplane
        .prepare(ruleset, sanitizer_compiler::compile(ruleset, &Host::default())?.tables)?;
    let bytes = generation.bytes();
    dataplane.commit(generation)?;
    Ok((dataplane, bytes))
}

pub fn costs<'a>(driver: &Driver, workloads: impl Iterator<Item = &'a Workload>) -> Result<()> {
    // The highest ratios of about 10,000 rules, and of about 100,000.
    let mut dearest = [None; 2];
    let row = |Workload { name, policy }: &Workload| {
        let ruleset = Ruleset::new([policy]);
        let (dataplane, bytes) = enforcing(&ruleset)?;
        let mut row = vec![
            name.clone(),
            policy.rules.len().to_string(),
            format!("{:.1}", bytes as f64 / 1e6),
        ];
        for near_misses in [false, true] {
            let frames = workloads::frames(policy, near_misses);
            let (scan, [cost]) = driver.measure([dataplane.program()], &frames)?;
            check_work_was_done(&dataplane, &ruleset, &frames)?;
            if policy.rules.len() > 5000 {
                let highest: &mut Option<f64> =
                    &mut dearest[usize::from(policy.rules.len() > 50_000)];
                *highest = Some(highest.unwrap_or(0.0).max(cost / scan));
            }
            row.extend([format!("{cost:.0} / {scan:.0}"), format!("{:.2}", cost / scan)]);
        }
        Ok(row)
    };
    print_table(
        "Nanoseconds a packet above an empty program, beside a linear scan of 64 rules:",
        &["Policy", "Rules", "Tables MB", "Hits / scan", "Ratio", "Near misses / scan", "Ratio"],
        workloads.map(row).collect::<Result<_>>()?,
    );
    for (ratio, (rules, most)) in dearest.into_iter().zip([("10,000", 1.0), ("100,000", 2.0)]) {
        ratio
            .inspect(|&ratio| print_goal(&format!("Dearest of {rules} rules / scan"), ratio, most));
    }
    Ok(())
}

/// A fast run means nothing if the frames were dropped as malformed.
fn check_work_was_done(dataplane: &Dataplane, ruleset: &Ruleset, frames: &[Vec<u8>]) -> Result<()> {
    let counts = dataplane.rule_stats();
    let expected = frames[..100]
        .iter()
        .filter_map(|frame| interpret(ruleset, &Host::default(), 0, frame).rule);
    let all_counted = expected.into_iter().all(|rank| counts[rank].packets > 0);
    let total = dataplane.stats()?.total();
    ensure!(
        all_counted && total.matched * 3 > total.received.packets,
        "the frames did not reach their rules"
    );
    Ok(())
}

pub fn sampling(driver: &Driver) -> Result<()> {
    let policy = workloads::reference()?;
    let at = |one_in| {
        let (dataplane, _) = enforcing(&Ruleset::new([&policy]))?;
        dataplane.set_sampling(one_in);
        anyhow::Ok(dataplane)
    };
    let instances = [at(0)?, at(DEFAULT_SAMPLING)?, at(1)?];
    let (_, costs) = driver.measure(
        instances.each_ref().map(Dataplane::program),
        &workloads::frames(&policy, false),
    )?;
    let timed =
        ["none".to_owned(), format!("1 in {DEFAULT_SAMPLING} (the default)"), "all".to_owned()];
    let row = |(timed, cost): (String, f64)| {
        vec![timed, format!("{cost:.0}"), format!("{:.2}", cost / costs[0])]
    };
    print_table(
        "Latency sampling, under the reference rules:",
        &["Packets timed", "ns", "Ratio"],
        timed.into_iter().zip(costs).map(row).collect(),
    );
    Ok(())
}

pub fn capture(driver: &Driver) -> Result<()> {
    let policy = workloads::reference()?;
    let instance = || anyhow::Ok(enforcing(&Ruleset::new([&policy]))?.0);
    let instances = [instance()?, instance()?, instance()?, instance()?];
    let start = |dataplane: &Dataplane, verdicts, one_in| {
        let bounds =
            Bounds { max_packets: u64::MAX, packets_per_second: 1000, one_in, snap_bytes: 9216 };
        let lease_end = monotonic_time() + Duration::from_secs(3600);
        dataplane.capture(&Filter { verdicts, ..Default::default() }, bounds, lease_end)
    };
    let running = [
        start(&instances[1], vec![PacketVerdict::Offload], 1)?,
        start(&instances[2], Vec::new(), 1)?,
        start(&instances[3], Vec::new(), 100)?,
    ];
    let (_, costs) = driver.measure(
        instances.each_ref().map(Dataplane::program),
        &workloads::frames(&policy, false),
    )?;
    let [none, all, sample] = running.map(|(capture, _)| capture.packets());
    ensure!(none == 0 && all > 0 && sample > 0, "the captures did not take what they chose");
    let kinds = ["off", "choosing no packet", "choosing all", "choosing all of 1 in 100"];
    let row = |(kind, cost): (&str, f64)| {
        vec![kind.to_owned(), format!("{cost:.0}"), format!("{:.2}", cost / costs[0])]
    };
    print_table(
        "A capture at the default rate, under the reference rules:",
        &["Capture", "ns", "Ratio"],
        kinds.into_iter().zip(costs).map(row).collect(),
    );
    Ok(())
}
