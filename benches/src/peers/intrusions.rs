//! The IDS on a mirror port under ET Open, beside Suricata.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use sanitizer_benches::traffic::{ALERT_SIDS, Flows, Frame, Payloads};

use super::detectors::{Detector, Log, Traffic, Work};
use super::lane::Lane;
use super::spread::{Spread, print_plot};
use crate::driver::Driver;
use crate::{print_goal, print_table, workloads};

const ROUNDS: usize = 3;
/// The lanes take turns of this many frames.
const TURN_FRAMES: usize = 25_000;
/// Both get the same rate: this share of the most that the slower one takes.
const LOAD: f64 = 0.7;

pub fn run(driver: &Driver) -> Result<()> {
    let Some(rules) = workloads::rule_folder("et-open") else { return Ok(()) };
    let idle = idle(driver)?;
    let mut both = contenders(driver, &rules, Log::Alerts)?;
    race("captures".into(), &idle, &mut both, Traffic::captured())?.print(1.0);
    for (payloads, name) in [(Payloads::Fixed, "1,000 bytes"), (Payloads::Mixed, "mixed")] {
        for alert_percent in [1, 5] {
            let frames =
                Flows { payloads, alert_percent, ..Flows::USUAL }.frames(alert_percent.into());
            let name = format!("{name}, {alert_percent}% alerts");
            race(name, &idle, &mut both, Traffic::Generated(frames))?.print(0.2);
        }
    }
    Ok(())
}

pub fn run_with_records(driver: &Driver) -> Result<()> {
    let Some(rules) = workloads::rule_folder("et-open") else { return Ok(()) };
    let mut both = contenders(driver, &rules, Log::Records)?;
    race("captures, with records".into(), &idle(driver)?, &mut both, Traffic::captured())?
        .print(0.5);
    Ok(())
}

fn contenders(driver: &Driver, rules: &Path, log: Log) -> Result<[Detector; 2]> {
    let rules = [rules.into()];
    Ok([Detector::sanitizer(&rules, 1, log)?, Detector::suricata(driver, &rules, log)?])
}

pub fn idle(driver: &Driver) -> Result<Lane> {
    Lane::with_program("Only the verdicts", driver, "drop_all")
}

/// What each lane costs above `idle`, for a frame.
pub fn costs(idle: &Lane, lanes: &[&Lane], frames: &[Frame], rate: u32) -> Result<Vec<f64>> {
    let (frames, mut sums) = (frames.iter().collect::<Vec<_>>(), vec![0.0; lanes.len()]);
    for turn in frames.chunks(TURN_FRAMES) {
        // Or the first lane alone would fetch the frames from memory.
        black_box(turn.iter().flat_map(|frame| frame.iter().step_by(64)).max());
        let base = idle.cost(&turn[..turn.len().div_ceil(4)], Some(rate))?;
        for (lane, sum) in lanes.iter().zip(&mut sums) {
            *sum += (lane.cost(turn, Some(rate))? - base) * turn.len() as f64 / frames.len() as f64;
        }
    }
    Ok(sums)
}

/// The share of the clean flows' frames that has reached user space, as all others must.
pub fn clean_share(frames: &[Frame], shown: u64) -> Result<f64> {
    let clean = frames.iter().filter(|frame| Flows::is_clean(frame)).count();
    let of_clean = shown.checked_sub((frames.len() - clean) as u64);
    Ok(of_clean.context("some alerting flows stayed in the kernel")? as f64 / clean as f64)
}

/// Checks that each of the generator's requests has raised one alert.
pub fn check_alerts(frames: &[Frame], work: &Work) -> Result<()> {
    let raised: u64 = ALERT_SIDS.iter().filter_map(|sid| work.alerts.get(sid)).sum();
    let due = frames.iter().filter(|frame| Flows::raises_alert(frame)).count() as u64;
    ensure!(due > 0 && raised == due, "Sanitizer raised {raised} alerts for {due} requests");
    Ok(())
}

/// Suricata now and then raises more alerts than there were requests, so counts may differ by 1%.
fn agree(own: &BTreeMap<u64, u64>, peer: &BTreeMap<u64, u64>) -> bool {
    let is_near = |(own, peer): (&u64, &u64)| own.abs_diff(*peer) * 100 <= *peer;
    !own.is_empty() && own.keys().eq(peer.keys()) && own.values().zip(peer.values()).all(is_near)
}

/// Of Sanitizer, and of Suricata.
struct Outcome {
    name: String,
    costs: [Spread; 2],
    lossless: [(f64, bool); 2],
    alerts: [u64; 2],
    records: [u64; 2],
    /// For traffic that has clean flows.
    shown: Option<f64>,
}

fn race(
    name: String,
    idle: &Lane,
    both: &mut [Detector; 2],
    mut traffic: Traffic,
) -> Result<Outcome> {
    let lossless = [both[0].lossless_rate(&mut traffic)?, both[1].lossless_rate(&mut traffic)?];
    let rate = (LOAD * lossless[0].0.min(lossless[1].0)) as u32;
    let is_generated = matches!(traffic, Traffic::Generated(_));
    let (mut samples, mut alerts, mut shown) = ([Vec::new(), Vec::new()], [0; 2], None);
    let mut records = [0; 2];
    for _ in 0..ROUNDS {
        let frames = traffic.next_pass();
        let costs = costs(idle, &[&both[0].lane, &both[1].lane], frames, rate)?;
        samples.iter_mut().zip(costs).for_each(|(samples, cost)| samples.push(cost));
        let [own, peer] = [both[0].work()?, both[1].work()?];
        ensure!(own.seen.min(peer.seen) >= frames.len() as u64, "{name}: packets were lost");
        ensure!(
            agree(&own.alerts, &peer.alerts),
            "{name}: Sanitizer raised {:?}, and Suricata {:?}",
            own.alerts,
            peer.alerts
        );
        alerts = [&own, &peer].map(|work| work.alerts.values().sum());
        records = [own.records, peer.records];
        ensure!(100 * own.records >= 97 * peer.records, "{name}: too few records: {records:?}");
        if is_generated {
            check_alerts(frames, &own)?;
            shown = Some(clean_share(frames, own.shown)?.max(shown.unwrap_or(0.0)));
        }
    }
    Ok(Outcome { name, costs: samples.map(Spread::of), lossless, alerts, records, shown })
}

impl Outcome {
    /// `most` is the share of Suricata's cost to stay within.
    fn print(&self, most: f64) {
        let names = ["Sanitizer", "Suricata"].map(String::from);
        let row = |(index, name): (usize, &String)| {
            let (rate, is_top) = self.lossless[index];
            let rate = format!("{:.0}{}", rate / 1e3, if is_top { " (all)" } else { "" });
            let [alerts, records] = [self.alerts, self.records].map(|it| it[index].to_string());
            vec![name.clone(), self.costs[index].to_string(), rate, alerts, records]
        };
        print_table(
            &format!("A mirror port under ET Open: {}", self.name),
            &["", "ns a packet", "Lossless kpps", "Alerts", "Records"],
            names.iter().enumerate().map(row).collect(),
        );
        print_plot(&names.into_iter().zip(self.costs).collect::<Vec<_>>());
        print_goal("Sanitizer / Suricata", self.costs[0].median / self.costs[1].median, most);
        if let Some(shown) = self.shown {
            print_goal("Clean flows' packets in user space", shown, 0.05);
        }
    }
}
