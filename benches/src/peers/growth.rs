//! How the IDS's cost grows with signatures, flows and queues.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use sanitizer_benches::traffic::{ALERT_SIDS, Flows};
use sanitizer_signatures::files;
use tempfile::TempDir;

use super::detectors::{Detector, Log};
use super::intrusions::{check_alerts, clean_share, costs, idle};
use super::spread::{Spread, print_plot};
use crate::driver::Driver;
use crate::{print_table, workloads};

const RATE: u32 = 100_000;
const ROUNDS: usize = 3;
/// The same bytes are divided among any number of flows.
const BYTES: u32 = 250_000_000;

pub fn run(driver: &Driver) -> Result<()> {
    let Some(et_open) = workloads::rule_folder("et-open") else { return Ok(()) };
    let (idle, mut rows, mut plot) = (idle(driver)?, Vec::new(), Vec::new());
    // Tenths of ET Open, flows and queues.
    let cases = [
        (10, 500, 1),
        (1, 500, 1),
        (30, 500, 1),
        (100, 500, 1),
        (10, 50, 1),
        (10, 5000, 1),
        (10, 500, 2),
        (10, 500, 10),
    ];
    for (tenths, count, queues) in cases {
        let folder = TempDir::new()?;
        let signatures = write_rules(&et_open, tenths, folder.path())?;
        let mut detector = Detector::sanitizer(&[folder.path().into()], queues, Log::Alerts)?;
        let (mut samples, mut shown) = (Vec::new(), 0.0);
        let mut frames = Flows { count, bytes: BYTES / count, ..Flows::USUAL }.frames(1);
        for _ in 0..ROUNDS {
            Flows::renumber(&mut frames);
            samples.extend(costs(&idle, &[&detector.lane], &frames, RATE)?);
            let work = detector.work()?;
            ensure!(work.seen >= frames.len() as u64, "packets were lost");
            check_alerts(&frames, &work)?;
            shown = clean_share(&frames, work.shown)?.max(shown);
        }
        let (cost, shown) = (Spread::of(samples), format!("{:.1}%", 100.0 * shown));
        let sizes = [signatures, count as usize, queues as usize].map(|size| size.to_string());
        plot.push((sizes.join(" / "), cost));
        rows.push(sizes.into_iter().chain([cost.to_string(), shown]).collect());
    }
    let header = ["Signatures", "Flows", "Queues", "ns a packet", "Clean in user space"];
    print_table("A mirror port, with more or less of each:", &header, rows);
    print_plot(&plot);
    Ok(())
}

/// Writes so many tenths of a rule set, and returns the number of rules.
fn write_rules(rules: &Path, tenths: usize, folder: &Path) -> Result<usize> {
    let sources = files::read(&[rules.to_owned()])?;
    let lines = sources.iter().flat_map(|it| it.text.lines()).filter(|it| it.starts_with("alert"));
    let mut chosen = Vec::new();
    for (index, line) in lines.enumerate() {
        let is_needed = ALERT_SIDS.iter().any(|sid| line.contains(&format!("sid:{sid};")));
        let copies = ((tenths + index % 10) / 10).max(is_needed.into());
        chosen.extend((0..copies as u8).map(|copy| variation(line, copy)));
    }
    fs::write(folder.join("all.rules"), chosen.join("\n"))?;
    Ok(chosen.len())
}

/// A rule like this one, with its own sid and with the letters of its contents shifted.
fn variation(line: &str, copy: u8) -> String {
    let shift = |letter: char, first: u8| char::from(first + (letter as u8 - first + copy) % 26);
    let vary = |(index, part): (usize, &str)| {
        let end = part.find("\";").filter(|_| index > 0).unwrap_or(0);
        let mut is_hex = false;
        let varied = part[..end].chars().map(|character| match character {
            'a'..='z' if !is_hex => shift(character, b'a'),
            'A'..='Z' if !is_hex => shift(character, b'A'),
            _ => {
                is_hex ^= character == '|';
                character
            }
        });
        varied.chain(part[end..].chars()).collect::<String>()
    };
    let parts: Vec<_> = line.split("content:\"").enumerate().map(vary).collect();
    parts.join("content:\"").replace(" sid:", &format!(" sid:{copy}"))
}
