//! The IDS on a mirror port under ET Open, beside Suricata.

use std::hint::black_box;

use anyhow::{Result, ensure};
use sanitizer_benches::traffic::{ALERT_SIDS, Flows, Frame, Payloads};

use super::captures::Captures;
use super::detectors::Detector;
use super::lane::Lane;
use super::print_goal;
use super::spread::{Spread, print_plot};
use crate::driver::Driver;
use crate::{print_table, workloads};

const ROUNDS: usize = 3;
/// The lanes take turns of this many frames.
const TURN_FRAMES: usize = 10_000;
/// Both get the same rate: this share of the most that Suricata takes.
const LOAD: f64 = 0.7;

pub fn run(driver: &Driver) -> Result<()> {
    let Some(rules) = workloads::rule_folder("et-open") else { return Ok(()) };
    let mut race = Race { idle: idle(driver)?, seed: 0 };
    let mut own = Detector::sanitizer(&rules, 1)?;
    let mut suricata = Detector::suricata(driver, &rules)?;

    let mut outcomes = Vec::new();
    for (payloads, name) in [(Payloads::Fixed, "1,000 bytes"), (Payloads::Mixed, "mixed")] {
        for alert_percent in [1, 5] {
            let flows = Flows { payloads, alert_percent, ..Flows::USUAL };
            let name = format!("{name}, {alert_percent}% alerts");
            let outcome = race.run(name, [&mut own, &mut suricata], |seed| flows.frames(seed))?;
            outcomes.push((outcome, 0.2));
        }
    }
    let captures = Captures::read();
    let outcome =
        race.run("captures".into(), [&mut own, &mut suricata], |seed| captures.frames(seed))?;
    outcomes.push((outcome, 1.0));
    print(&outcomes, [&own.lane.name, &suricata.lane.name]);
    Ok(())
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

/// The share of the clean flows' frames that has reached user space, if all others have.
pub fn clean_share(frames: &[Frame], shown: u64) -> f64 {
    let clean = frames.iter().filter(|frame| Flows::is_clean(frame)).count();
    (shown as f64 - (frames.len() - clean) as f64) / clean as f64
}

struct Race {
    idle: Lane,
    seed: u64,
}

/// Of Sanitizer, and of Suricata.
struct Outcome {
    name: String,
    costs: [Spread; 2],
    lossless: [(f64, bool); 2],
    alerts: [u64; 2],
    /// For traffic that has clean flows.
    shown: Option<f64>,
}

impl Race {
    fn next_seed(&mut self) -> u64 {
        self.seed += 1;
        self.seed
    }

    fn run(
        &mut self,
        name: String,
        mut both: [&mut Detector; 2],
        traffic: impl Fn(u64) -> Vec<Frame>,
    ) -> Result<Outcome> {
        let [own, peer] = both.each_mut().map(|it| it.lossless_rate(|| traffic(self.next_seed())));
        let lossless = [own?, peer?];
        let rate = (LOAD * lossless[0].0.min(lossless[1].0)) as u32;
        let (mut samples, mut alerts, mut shown) = ([Vec::new(), Vec::new()], [0; 2], None);
        for _ in 0..ROUNDS {
            let frames = traffic(self.next_seed());
            let costs = costs(&self.idle, &[&both[0].lane, &both[1].lane], &frames, rate)?;
            samples.iter_mut().zip(costs).for_each(|(samples, cost)| samples.push(cost));
            let [own, peer] = [both[0].work()?, both[1].work()?];
            ensure!(own.seen.min(peer.seen) >= frames.len() as u64, "{name}: packets were lost");
            ensure!(
                own.alerts == peer.alerts && !own.alerts.is_empty(),
                "{name}: Sanitizer raised {:?}, and Suricata {:?}",
                own.alerts,
                peer.alerts
            );
            alerts = [&own, &peer].map(|work| work.alerts.values().sum());
            if own.alerts.contains_key(&ALERT_SIDS[0]) {
                shown = Some(clean_share(&frames, own.shown).max(shown.unwrap_or(0.0)));
            }
        }
        Ok(Outcome { name, costs: samples.map(Spread::of), lossless, alerts, shown })
    }
}

fn print(outcomes: &[(Outcome, f64)], names: [&str; 2]) {
    let (mut rows, mut plot) = (Vec::new(), Vec::new());
    for (outcome, _) in outcomes {
        for (index, name) in names.into_iter().enumerate() {
            let (rate, is_top) = outcome.lossless[index];
            let shown = outcome.shown.filter(|_| index == 0);
            rows.push(vec![
                outcome.name.clone(),
                name.into(),
                outcome.costs[index].to_string(),
                format!("{:.0}{}", rate / 1e3, if is_top { " (all)" } else { "" }),
                outcome.alerts[index].to_string(),
                shown.map_or(String::new(), |share| format!("{:.1}%", 100.0 * share)),
            ]);
            plot.push((format!("{}: {name}", outcome.name), outcome.costs[index]));
        }
    }
    let header = ["Traffic", "", "ns a packet", "Lossless kpps", "Alerts", "Clean in user space"];
    print_table("A mirror port under ET Open:", &header, rows);
    print_plot(&plot);
    for (Outcome { name, costs: [own, peer], shown, .. }, most) in outcomes {
        print_goal(&format!("{name}: Sanitizer / Suricata"), own.median / peer.median, *most);
        if let Some(shown) = shown {
            print_goal(&format!("{name}: clean flows' packets in user space"), *shown, 0.05);
        }
    }
}
