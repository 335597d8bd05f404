//! What a replay counts, and how it reports that.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use sanitizer_dataplane::{Findings, Outcome};
use sanitizer_policy::{Named, json};
use sanitizer_text::printable;
use serde::Serialize;

/// The cause for frames without IP, of which any network has a few.
pub const NOT_IP: &str = "not_ip";

#[derive(Default, Serialize)]
pub struct Summary {
    pub packets: u64,
    pub passed: u64,
    pub dropped: u64,
    pub modified: u64,
    /// Packets that reached the IDS in user space.
    pub inspected: u64,
    pub alerts: u64,
    /// Packets of which the capture holds only the start.
    pub cut_short: u64,
    /// Packets that were not dropped for a reason of their own, and that the IDS could not look into.
    pub uninspected: BTreeMap<&'static str, u64>,
    /// How often the IDS had to forget something, by the flag that would have given it room.
    pub cap_hits: BTreeMap<&'static str, u64>,
    pub drops: BTreeMap<&'static str, u64>,
    pub interests: BTreeMap<&'static str, u64>,
    pub operators: BTreeMap<&'static str, u64>,
    /// What has become of the datagrams that `reassemble` has held.
    pub reassembly: BTreeMap<&'static str, u64>,
    pub rules: BTreeMap<String, u64>,
    pub states: BTreeMap<&'static str, u64>,
    audit: Audit,
}

/// What audited rules and settings would have done.
#[derive(Default, Serialize)]
struct Audit {
    dropped: u64,
    modified: u64,
    drops: BTreeMap<&'static str, u64>,
    operators: BTreeMap<&'static str, u64>,
}

impl Summary {
    pub fn count(&mut self, outcome: &Outcome) {
        fn add<T: Named>(counts: &mut BTreeMap<&str, u64>, seen: impl IntoIterator<Item = T>) {
            seen.into_iter().for_each(|variant| *counts.entry(variant.name()).or_default() += 1);
        }
        let Findings { drop, operators, .. } = &outcome.audit;
        add(&mut self.operators, outcome.operators.iter().copied());
        add(&mut self.states, outcome.state);
        add(&mut self.audit.drops, *drop);
        add(&mut self.audit.operators, operators.iter().copied());
        self.audit.dropped += u64::from(drop.is_some());
        self.audit.modified += u64::from(drop.is_none() && !operators.is_empty());
    }

    pub fn add_uninspected(&mut self, cause: &'static str, packets: u64) {
        if packets > 0 {
            *self.uninspected.entry(cause).or_default() += packets;
        }
    }

    fn warn(&self) {
        if self.cut_short > 0 {
            eprintln!(
                "warning: {} packets are cut short in the capture, and ran with filler for the rest; \
                 capture with `tcpdump -s 0` for exact results",
                self.cut_short
            );
        }
        for (flag, count) in &self.cap_hits {
            eprintln!(
                "warning: the IDS ran out of room {count} times, so alerts may be missing; raise --{flag}"
            );
        }
        for (&cause, &count) in &self.uninspected {
            if cause != NOT_IP || count > self.packets / 2 {
                eprintln!(
                    "warning: {count} of {} packets were not inspected: {cause}",
                    self.packets
                );
            }
        }
    }

    pub fn report(&self, as_json: bool, has_signatures: bool) -> Result<()> {
        self.warn();
        let mut out = std::io::stdout().lock();
        if as_json {
            return Ok(writeln!(out, "{}", json::one_line(&serde_json::to_value(self)?))?);
        }
        let Summary { packets, passed, modified, dropped, .. } = self;
        writeln!(
            out,
            "{packets} packets: {passed} passed ({modified} of them modified), {dropped} dropped"
        )?;
        if has_signatures {
            writeln!(out, "{} inspected in user space, {} alerts", self.inspected, self.alerts)?;
        }
        let rules = self
            .rules
            .iter()
            .filter(|(_, count)| **count > 0)
            .map(|(name, count)| ("rule", name.as_str(), count));
        let kinds = [
            ("drop", &self.drops),
            ("uninspected", &self.uninspected),
            ("operator", &self.operators),
            ("reassembly", &self.reassembly),
            ("state", &self.states),
            ("would drop", &self.audit.drops),
            ("would run", &self.audit.operators),
        ];
        let counts = kinds.into_iter().flat_map(|(kind, counts)| {
            counts.iter().map(move |(name, count)| (kind, *name, count))
        });
        for (kind, name, count) in counts.chain(rules) {
            writeln!(out, "{count:>10}  {kind:<11}  {}", printable(name))?;
        }
        Ok(())
    }
}
