//! Whether a packet's cost follows the number of rules, or the rate.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sanitizer_benches::traffic::{self, Waiting};
use sanitizer_interpreter::interpret;
use sanitizer_policy::{Host, Policy, Ruleset};

use super::firewalls::{idle, sanitizer};
use super::race::order_in_round;
use super::spread::Spread;
use crate::driver::Driver;
use crate::{print_goal, print_table, workloads};

const RULE_COUNTS: [usize; 3] = [1, 9, 18];
const RATES: [u32; 4] = [1_000, 10_000, 100_000, 500_000];
const ROUNDS: usize = 801;
/// Turns this short have all lanes suffer alike from the machine's neighbours.
const TURN_PACKETS: RangeInclusive<u32> = 6..=256;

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

    let all: Vec<_> = [&idle].into_iter().chain(&lanes).collect();
    let (mut rows, mut medians, mut sent) = (Vec::new(), Vec::new(), 0);
    for rate in RATES {
        let count = (rate / 1000).clamp(*TURN_PACKETS.start(), *TURN_PACKETS.end()) as usize;
        let (mut samples, start) = (vec![Vec::new(); all.len()], Instant::now());
        for round in 0..ROUNDS {
            let mut times = vec![0.0; all.len()];
            for index in order_in_round(round, all.len()) {
                let send = || {
                    let frames = std::iter::repeat_n(frame, count);
                    all[index].sender.send(frames, Some((rate, Waiting::Spinning)))
                };
                // The first frames bring the lane back into the caches, and the next wait their turn.
                send()?;
                Waiting::Spinning.until(Instant::now() + Duration::from_secs(1) / rate);
                times[index] = send()?.as_nanos() as f64 / count as f64;
            }
            samples[0].push(times[0]);
            (1..all.len()).for_each(|index| samples[index].push(times[index] - times[0]));
        }
        let sent_now = 2 * ROUNDS * count;
        let reached = (sent_now * all.len()) as f64 / start.elapsed().as_secs_f64();
        sent += sent_now;
        let costs: Vec<_> = samples.into_iter().map(Spread::of).collect();
        medians.push(costs[1..].iter().map(|cost| cost.median).collect::<Vec<_>>());
        let rates = [f64::from(rate), reached].map(|it| format!("{:.0}", it / 1e3)).join(" / ");
        rows.push([rates].into_iter().chain(costs.iter().map(Spread::to_string)).collect());
    }
    for lane in &lanes {
        ensure!(lane.daemon.stats()["total"]["modified"] == sent, "not every packet was rewritten");
    }
    let title = "Nanoseconds for a packet that the last of the reference rules rewrites:";
    let header =
        ["kpps asked / sent", "The veth alone", "1 rule adds", "9 rules add", "18 rules add"];
    print_table(title, &header, rows);
    let range = |costs: &[f64]| {
        costs.iter().copied().fold(0.0, f64::max) / costs.iter().copied().fold(f64::MAX, f64::min)
    };
    let by_rules = medians.iter().map(|costs| range(costs)).fold(0.0, f64::max);
    print_goal("Dearest / cheapest, at one rate", by_rules, 1.25);
    print_goal("Dearest / cheapest, of all", range(&medians.concat()), 1.25);
    Ok(())
}
