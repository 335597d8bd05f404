//! Runs `sanitizerd replay` with signatures.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;
use tempfile::TempDir;

use crate::conversation::capture;
use crate::program::{built, run, suricata_home};

/// The arguments under which the prefilter must not change a result.
pub const PREFILTER_MODES: [&str; 3] = ["--no-prefilter", "", "--answer-delay 64"];

pub struct Replayed {
    pub summary: Value,
    pub alerts: Vec<Value>,
    /// The events of all other types.
    pub records: Vec<Value>,
}

impl Replayed {
    /// `arguments` hold no spaces. With an empty path there are no signatures.
    pub fn files(capture: &Path, signatures: &Path, arguments: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let (mut command, eve) = (Command::new(built("sanitizerd")), directory.path().join("eve"));
        command.arg("replay").arg(capture).arg("--eve").arg(&eve);
        if signatures != Path::new("") {
            command.arg("--signatures").arg(signatures);
        }
        let finished = run(command.arg("--json").args(arguments.split_whitespace()));
        // Some public captures end within a packet, or are damaged.
        let is_cut_off = finished.stderr.contains("was replayed up to there");
        let summary = if is_cut_off { finished.stdout.parse().unwrap() } else { finished.json() };
        let (alerts, records) =
            read_eve(&eve).into_iter().partition(|it| it["event_type"] == "alert");
        Self { summary, alerts, records }
    }

    pub fn frames(frames: &[Vec<u8>], rules: &str, arguments: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let [input, signatures] = ["in.pcap", "test.rules"].map(|name| directory.path().join(name));
        fs::write(&input, capture(frames)).unwrap();
        fs::write(&signatures, rules).unwrap();
        Self::files(&input, &signatures, arguments)
    }

    /// A number of the summary.
    pub fn count(&self, name: &str) -> u64 {
        self.summary[name].as_u64().unwrap()
    }

    /// The number of alerts for each sid.
    pub fn by_sid(&self) -> BTreeMap<u64, u64> {
        let mut counts = BTreeMap::new();
        self.alerts.iter().for_each(|alert| *counts.entry(sid(alert)).or_default() += 1);
        counts
    }
}

pub fn sid(alert: &Value) -> u64 {
    alert["alert"]["signature_id"].as_u64().unwrap()
}

/// The whole lines of an EVE file, each of which must be valid.
pub fn read_eve(path: &Path) -> Vec<Value> {
    let text = fs::read_to_string(path).unwrap_or_default();
    let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    lines.map(|line| serde_json::from_str(line).unwrap()).inspect(validate).collect()
}

/// Holds an event to the schema that Suricata publishes. That has no policy, and so neither its
/// bans nor the rules of its drops.
pub fn validate(event: &Value) {
    static SCHEMA: LazyLock<jsonschema::Validator> = LazyLock::new(|| {
        let schema = fs::read(suricata_home().join("schema.json")).unwrap();
        jsonschema::validator_for(&serde_json::from_slice(&schema).unwrap()).unwrap()
    });
    if event["event_type"] != "ban" && event["event_type"] != "drop" && !SCHEMA.is_valid(event) {
        panic!("{:?} in {event}", SCHEMA.validate(event).map_err(|error| error.to_string()));
    }
}
