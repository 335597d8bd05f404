//! Sanitizer and Suricata on a mirror port, and what each has seen.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use sanitizer_benches::traffic::{Flows, Frame};
use sanitizer_signatures::files;
use sanitizer_tests::program::suricata_settings;
use sanitizer_tests::replay::sid;
use serde_json::Value;

use super::captures::Captures;
use super::lane::{INTERFACE, Lane, lossless_rate};
use crate::driver::Driver;

/// Suricata's threads publish their counters every three seconds.
const SURICATA_DELAY: Duration = Duration::from_millis(4500);
const SANITIZER_DELAY: Duration = Duration::from_millis(500);

enum Kind {
    Sanitizer,
    Suricata,
}

/// What a detector writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Log {
    Alerts,
    /// Also those of flows, protocols, files and anomalies.
    Records,
}

pub struct Detector {
    pub lane: Lane,
    kind: Kind,
    /// The packets seen and shown, and the transactions, when it was last asked; and how much of its log had been read.
    totals: [u64; 3],
    log_offset: u64,
}

/// What a detector has done since it was last asked.
pub struct Work {
    /// Packets that were inspected as far as they needed to be.
    pub seen: u64,
    /// Packets that reached user space.
    pub shown: u64,
    pub transactions: u64,
    pub alerts: BTreeMap<u64, u64>,
    /// Of protocols and files. Those of flows come long after their packets.
    pub records: u64,
}

impl Detector {
    pub fn sanitizer(rules: &[PathBuf], queues: u32, log: Log) -> Result<Self> {
        let mut lane = Lane::new("Sanitizer", queues)?;
        let rules =
            String::from_iter(rules.iter().map(|it| format!(" --signatures {}", it.display())));
        let types = if log == Log::Records { "all" } else { "alert" };
        lane.start_sanitizer_as_worker(&format!(
            "--ids mirror --force-mirror{rules} --eve eve.json --eve-types {types}"
        ));
        Ok(Self { lane, kind: Kind::Sanitizer, totals: [0; 3], log_offset: 0 })
    }

    /// On AF_PACKET. It starts no AF_XDP thread on a veth, which reports no receive rings.
    pub fn suricata(driver: &Driver, rules: &[PathBuf], log: Log) -> Result<Self> {
        let mut lane = Lane::with_program("Suricata", driver, "empty")?;
        let sources = files::read(rules)?.into_iter().filter(|it| it.name.ends_with(".rules"));
        lane.daemon
            .write("all.rules", sources.map(|it| format!("{}\n", it.text)).collect::<String>());
        // Its variables are those that it ships with.
        let shipped = fs::read_to_string(suricata_settings().join("suricata.yaml"))?;
        let variables =
            &shipped[..shipped.find("\ndefault-log-dir").context("odd suricata.yaml")?];
        let own = include_str!("../../suricata.yaml").replace("INTERFACE", INTERFACE);
        let records =
            if log == Log::Records { include_str!("../../suricata-records.yaml") } else { "" };
        lane.daemon.write("suricata.yaml", format!("{variables}\n{own}{records}"));
        for name in ["classification.config", "reference.config"] {
            fs::copy(suricata_settings().join(name), lane.path(name))?;
        }
        let command =
            format!("suricata -c suricata.yaml -S all.rules -l . -k none --af-packet={INTERFACE}");
        lane.start_peer(&command, "Engine started")?;
        Ok(Self { lane, kind: Kind::Suricata, totals: [0; 3], log_offset: 0 })
    }

    pub fn work(&mut self) -> Result<Work> {
        std::thread::sleep(match self.kind {
            Kind::Sanitizer => SANITIZER_DELAY,
            Kind::Suricata => SURICATA_DELAY,
        });
        let (mut alerts, mut records, mut totals) = (BTreeMap::new(), 0, self.totals);
        for line in self.new_lines()?.lines() {
            let event: Value = serde_json::from_str(line)?;
            if let Some(packets) = event["stats"]["decoder"]["pkts"].as_u64() {
                let by_protocol =
                    event["stats"]["app_layer"]["tx"].as_object().into_iter().flatten();
                totals = [packets, packets, by_protocol.filter_map(|it| it.1.as_u64()).sum()];
            } else if event["event_type"] == "alert" {
                *alerts.entry(sid(&event)).or_default() += 1;
            } else if event["event_type"] != "flow" {
                records += 1;
            }
        }
        if let Kind::Sanitizer = self.kind {
            let stats = self.lane.daemon.stats();
            let count = |pointer| stats.pointer(pointer).and_then(Value::as_u64).unwrap_or(0);
            let shown = count("/ids/counters/packets");
            totals = [
                count("/ids/interests/none") + shown,
                shown,
                count("/ids/counters/app_transactions"),
            ];
        }
        let before = std::mem::replace(&mut self.totals, totals);
        let [seen, shown, transactions] = std::array::from_fn(|it| totals[it] - before[it]);
        Ok(Work { seen, shown, transactions, alerts, records })
    }

    /// What the log has gained, without a last line that is still being written.
    fn new_lines(&mut self) -> Result<String> {
        let (mut log, mut bytes) = (File::open(self.lane.path("eve.json"))?, Vec::new());
        log.seek(SeekFrom::Start(self.log_offset))?;
        log.read_to_end(&mut bytes)?;
        bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1));
        self.log_offset += bytes.len() as u64;
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    /// As [`lossless_rate`], on new flows for each attempt.
    pub fn lossless_rate(&mut self, traffic: &mut Traffic) -> Result<(f64, bool)> {
        lossless_rate(|rate| {
            let frames = traffic.next_pass();
            let reached = self.lane.offer(&frames.iter().collect::<Vec<_>>(), rate)?;
            Ok((reached, (1.0 - self.work()?.seen as f64 / frames.len() as f64).max(0.0)))
        })
    }
}

/// Frames that are played again and again, each time by other hosts.
pub enum Traffic {
    Generated(Vec<Frame>),
    Captured { captures: Captures, frames: Vec<Frame> },
}

impl Traffic {
    pub fn captured() -> Self {
        Self::Captured { captures: Captures::read(), frames: Vec::new() }
    }

    pub fn next_pass(&mut self) -> &[Frame] {
        match self {
            Self::Generated(frames) => {
                Flows::renumber(frames);
                frames
            }
            Self::Captured { captures, frames } => {
                *frames = captures.next_pass();
                frames
            }
        }
    }
}
