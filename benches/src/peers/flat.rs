//! Whether a packet's cost follows the number of rules, or the rate.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use sanitizer_benches::traffic::{self, Waiting};
use sanitizer_policy::interpreter::interpret;
use sanitizer_policy::{Host, Policy, Ruleset};

use super::firewalls::{idle, sanitizer};
use super::print_goal;
use super::spread::Spread;
use crate::driver::Driver;
use crate::{print_table, workloads};

const RULE_COUNTS: [usize; 3] = [1, 9, 18];
const RATES: [u32; 4] = [1_000, 10_000, 100_000, 500_000];
const ROUNDS: usize = 701;
/// Turns this short have all lanes suffer alike from the machine's neighbours.
const TURN_PACKETS: RangeInclusive<u32> = 4..=128;

/// The machine's idle noise would swamp a thousand packets a second. But all the work is done in the
/// sender's system calls, so those are timed, with the CPU kept awake between them.
pub fn run(driver: &Driver) -> Result<()> {
    let reference = workloads::reference()?;
    let rule_of =
        |frame: &&Vec<u8>| interpret(&Ruleset::new([&reference]), &Host::default(), 0, frame).rule;
    let frames = traffic::reference();
    let frame = frames
        .iter()
        .find(|frame| rule_of(frame) == Some(0))
        .context("no packet for the first rule")?;
    // The rule that matches comes last, where a scan would find it latest.
    let policy = |count| {
        let rules = reference.rules[..count].iter().rev().cloned().collect();
        Policy { rules, ..reference.clone() }
    };
    let idle = idle(driver)?;
    let lanes =
        RULE_COUNTS.iter().map(|&count| sanitizer(&policy(count))).collect::<Result<Vec<_>>>()?;

    let (mut rows, mut medians, mut sent) = (Vec::new(), Vec::new(), 0);
    for rate in RATES {
        let count = (rate / 1000).clamp(*TURN_PACKETS.start(), *TURN_PACKETS.end()) as usize;
        let time = |sender: &traffic::Sender| {
            let busy =
                sender.send(std::iter::repeat_n(frame, count), Some((rate, Waiting::Spinning)))?;
            anyhow::Ok(busy.as_nanos() as f64 / count as f64)
        };
        let mut samples = RULE_COUNTS.map(|_| Vec::new());
        for _ in 0..ROUNDS {
            for (lane, samples) in lanes.iter().zip(&mut samples) {
                samples.push(time(&lane.sender)? - time(&idle.sender)?);
            }
        }
        sent += ROUNDS * count;
        let costs = samples.map(Spread::of);
        medians.push(costs.map(|cost| cost.median));
        rows.push(
            [(rate / 1000).to_string()].into_iter().chain(costs.map(|it| it.to_string())).collect(),
        );
    }
    for lane in &lanes {
        ensure!(lane.daemon.stats()["total"]["modified"] == sent, "not every packet was rewritten");
    }
    let title = "Nanoseconds for a packet that the last of the reference rules rewrites:";
    print_table(title, &["kpps asked", "1 rule", "9 rules", "18 rules"], rows);
    let range = |costs: &[f64]| {
        costs.iter().copied().fold(0.0, f64::max) / costs.iter().copied().fold(f64::MAX, f64::min)
    };
    let by_rules = medians.iter().map(|costs| range(costs)).fold(0.0, f64::max);
    print_goal("Dearest / cheapest, at one rate", by_rules, 1.25);
    print_goal("Dearest / cheapest, of all", range(medians.as_flattened()), 1.25);
    Ok(())
}
