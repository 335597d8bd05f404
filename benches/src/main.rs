//! Measures what a packet costs, as a ratio to a linear scan in the same run.

mod driver;
mod workloads;

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;
use sanitizer_dataplane::Dataplane;
use sanitizer_policy::interpreter::interpret;
use sanitizer_policy::{Host, Ruleset};

use driver::Driver;
use workloads::Workload;

/// Sanitizer's benchmarks. They attach to no interface.
#[derive(Parser)]
struct Arguments {
    /// Run only the workloads with these names
    only: Vec<String>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let driver = Driver::load()?;
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::ASCII_MARKDOWN).set_header([
        "Policy",
        "Rules",
        "Scan ns",
        "Hits ns",
        "x scan",
        "Near misses ns",
        "x scan",
        "Compile ms",
        "Tables MB",
    ]);
    for workload in workloads::all()? {
        if arguments.only.is_empty() || arguments.only.contains(&workload.name) {
            table.add_row(measure(&driver, &workload)?);
        }
    }
    println!(
        "Nanoseconds a packet above an empty program, beside a linear scan of 64 rules:\n\n{table}"
    );
    Ok(())
}

fn measure(driver: &Driver, Workload { name, policy }: &Workload) -> Result<Vec<String>> {
    let (mut dataplane, ruleset) = (Dataplane::load()?, Ruleset::new([policy]));
    let start = Instant::now();
    let generation = dataplane
        .prepare(&ruleset, sanitizer_compiler::compile(&ruleset, &Host::default())?.tables)?;
    let bytes = generation.bytes();
    dataplane.commit(generation)?;
    let compile_time = start.elapsed();

    let frames = workloads::frames(policy, false);
    let hits = driver.measure(dataplane.program(), &frames)?;
    check_work_was_done(&dataplane, &ruleset, &frames)?;
    let misses = driver.measure(dataplane.program(), &workloads::frames(policy, true))?;
    Ok(vec![
        name.clone(),
        policy.rules.len().to_string(),
        format!("{:.0}", hits.linear),
        format!("{:.0}", hits.subject),
        format!("{:.2}", hits.subject / hits.linear),
        format!("{:.0}", misses.subject),
        format!("{:.2}", misses.subject / misses.linear),
        compile_time.as_millis().to_string(),
        format!("{:.1}", bytes as f64 / 1e6),
    ])
}

/// A fast run means nothing if the frames were dropped as malformed: the right rules must have counted.
fn check_work_was_done(dataplane: &Dataplane, ruleset: &Ruleset, frames: &[Vec<u8>]) -> Result<()> {
    let (counts, sample) = (dataplane.rule_stats(), &frames[..100]);
    let expected =
        sample.iter().filter_map(|frame| interpret(ruleset, &Host::default(), 0, frame).rule);
    let counted = expected.map(|rank| counts[rank].packets > 0).collect::<Vec<_>>();
    ensure!(
        counted.len() >= 75 && !counted.contains(&false),
        "the frames did not reach their rules"
    );
    Ok(())
}
