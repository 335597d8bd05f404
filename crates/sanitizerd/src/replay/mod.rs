//! Runs a capture through a private instance of the kernel program.

mod ids;
mod link;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use etherparse::{LaxNetSlice, LaxSlicedPacket};
use ipnet::IpNet;
use sanitizer_abi::steering::{HINT_HELD, HINT_INSPECT, Interest, Placement};
use sanitizer_dataplane::{Arrival, Bench, MAX_BENCH_FRAME};
use sanitizer_ids::Packet;
use sanitizer_policy::interpreter::{Findings, Outcome};
use sanitizer_policy::text::printable;
use sanitizer_policy::{DEFAULT_OWNER, DropReason, Host, Named, Policy, Ruleset, json};
use serde::Serialize;

use crate::alerts::EveFile;
use crate::capture::{Reader, Record, Writer};
use crate::sets::{Contents, Orders};
use ids::Ids;
use link::Link;

/// The index that the capture's interface is given.
const INTERFACE: u32 = 1;
/// The reason that a drop by the IDS is counted under.
const BY_SIGNATURE: &str = "signature";

#[derive(clap::Args)]
#[group(id = "replay")]
pub struct Arguments {
    /// A pcap or pcapng file: Ethernet, raw IP, Linux cooked or BSD loopback
    capture: PathBuf,
    /// The policy to apply [default: an empty one]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Write the frames that pass, as rewritten; as pcapng if the name ends so
    #[arg(long, value_name = "OUT.pcap")]
    output: Option<PathBuf>,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    /// The interface that the packets count as received on, for rules that name one
    #[arg(long, value_name = "IF")]
    interface_name: Option<String>,
    /// The host's own addresses, which `@self` means; packets from them count as sent, and pass
    #[arg(long, value_name = "CIDR", value_parser = prefix)]
    local: Vec<IpNet>,
    #[command(flatten)]
    signatures: crate::signatures::Arguments,
    #[command(flatten)]
    ids: ids::Arguments,
}

fn prefix(text: &str) -> Result<IpNet, &'static str> {
    sanitizer_policy::mapped::parse_prefix(text)
        .ok_or("expected an address, or a prefix such as 192.0.2.0/24")
}

#[derive(Default, Serialize)]
struct Summary {
    packets: u64,
    passed: u64,
    dropped: u64,
    modified: u64,
    /// Packets that reached the IDS in user space.
    inspected: u64,
    alerts: u64,
    drops: BTreeMap<&'static str, u64>,
    interests: BTreeMap<&'static str, u64>,
    operators: BTreeMap<&'static str, u64>,
    rules: BTreeMap<String, u64>,
    states: BTreeMap<&'static str, u64>,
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
    fn count(&mut self, outcome: &Outcome) {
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
}

struct Replay<'a> {
    bench: Bench,
    ids: Option<Ids>,
    ruleset: &'a Ruleset,
    alert_bans: Orders,
    arguments: &'a Arguments,
    summary: Summary,
    /// Packets of which the capture holds only the start.
    snapped: u64,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let policy = arguments
        .policy
        .as_deref()
        .map_or(Ok(Policy::empty(DEFAULT_OWNER)), crate::policy_file::read)?;
    policy.cut_off_files().for_each(|cause| tracing::warn!("{cause}"));
    let ruleset = Ruleset::new([&policy]);
    let interfaces =
        arguments.interface_name.iter().map(|name| (name.clone(), vec![INTERFACE])).collect();
    let compiled = sanitizer_compiler::compile(
        &ruleset,
        &Host { interfaces, addresses: arguments.local.clone() },
    )?;

    let in_capture = || arguments.capture.display().to_string();
    let capture = File::open(&arguments.capture).with_context(in_capture)?;
    let mut reader = Reader::new(capture).with_context(in_capture)?;
    let detector = arguments.signatures.load(&arguments.local)?;
    let (eve, output) = (arguments.signatures.eve.as_deref(), arguments.output.as_deref());
    eve.into_iter().chain(output).try_for_each(|path| spare_capture(path, &arguments.capture))?;
    let (mut bench, eve) = (Bench::load()?, eve.map(EveFile::create).transpose()?);
    bench.size_flow_table(arguments.ids.tracking.max_flows as usize);
    let ids = detector.map(|it| Ids::start(&arguments.ids, it, bench.dataplane().steering(), eve));
    let mut replay = Replay {
        ids: ids.transpose()?,
        bench,
        ruleset: &ruleset,
        alert_bans: Orders::of(&ruleset),
        arguments,
        summary: Summary::default(),
        snapped: 0,
    };
    replay.bench.dataplane().members().set_host(&arguments.local, &[])?;
    replay.bench.enforce(&ruleset, compiled.tables)?;
    let mut writer = output.map(Writer::create).transpose()?;

    // What comes before a fault in the capture is still written and reported.
    let fault = loop {
        let record = match reader.next_record() {
            Ok(Some(record)) => record,
            end => break end.with_context(in_capture),
        };
        match (replay.run(record), &mut writer) {
            (Ok(Some(passed)), Some(writer)) => writer.write(&passed)?,
            (Ok(_), _) => {}
            (Err(error), _) => {
                break Err(error.context(format!("packet {}", replay.summary.packets + 1)));
            }
        }
    };
    writer.map(|writer| writer.finish(reader.first_format())).transpose()?;
    replay.summary.alerts = replay.ids.take().map_or(Ok(0), Ids::finish)?;

    let stats = replay.bench.dataplane().stats()?;
    let interests =
        Interest::ALL.iter().map(|&interest| (interest.name(), stats.interest(interest)));
    replay.summary.interests = interests.filter(|(_, count)| *count > 0).collect();
    let counts = replay.bench.dataplane().rule_stats();
    let names = ruleset.rules.iter().map(|owned| owned.rule.name.clone());
    replay.summary.rules = names.zip(counts.iter().map(|tally| tally.packets)).collect();
    replay.report(arguments.json)?;
    fault.map(|_| ())
}

fn spare_capture(path: &Path, capture: &Path) -> Result<()> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    ensure!(
        identity(path) != identity(capture),
        "writing {} would overwrite the capture; name another file",
        path.display()
    );
    Ok(())
}

impl Replay<'_> {
    /// The record as it goes on, if it passes.
    fn run(&mut self, mut record: Record) -> Result<Option<Record>> {
        let link = Link::of(record.format.link_type)?;
        let mut frame = link.to_ethernet(&record.bytes);
        let (captured, missing) = (frame.len(), record.length.saturating_sub(record.bytes.len()));
        frame.resize((captured + missing).min(MAX_BENCH_FRAME).max(captured), 0);
        self.snapped += u64::from(missing > 0);

        let verdict = self.judge(&frame, record.time)?;
        self.summary.packets += 1;
        match verdict {
            Ok(mut passed) => {
                self.summary.passed += 1;
                if passed != frame {
                    self.summary.modified += 1;
                    record.length = record.length.saturating_sub(frame.len() - passed.len());
                    passed.truncate(captured);
                    link.put_back(&passed, &mut record.bytes);
                }
                Ok(Some(record))
            }
            Err(reason) => {
                self.summary.dropped += 1;
                *self.summary.drops.entry(reason).or_default() += 1;
                Ok(None)
            }
        }
    }

    /// The frame as it goes on, or the name of the reason that it does not.
    fn judge(&mut self, frame: &[u8], time: Duration) -> Result<Result<Vec<u8>, &'static str>> {
        let (number, placement) = (self.summary.packets + 1, self.arguments.ids.placement());
        self.ids.iter_mut().for_each(|ids| ids.answer(number));
        let sent = self.is_sent(frame) && placement != Placement::Mirror;
        // The same capture gives the same output each time.
        let random = xxhash_rust::xxh3::xxh3_64(&number.to_le_bytes()) as u16;
        let overheard = self.arguments.local.is_empty() || placement == Placement::Mirror;
        let arrival =
            Arrival { time, interface: INTERFACE, sent, overheard, random, ..Arrival::default() };
        let (outcome, hint) = self.bench.run_as(arrival, frame)?;
        self.summary.count(&outcome);
        let (Ok(frame), Some(ids), Some(hint)) = (&outcome.verdict, &mut self.ids, hint) else {
            return Ok(outcome.verdict.map_err(DropReason::name));
        };
        if hint.flags & HINT_INSPECT != 0 {
            self.summary.inspected += 1;
            let packet = Packet {
                time,
                frame,
                interface: self.arguments.interface_name.as_deref().unwrap_or_default(),
                number: Some(number),
                inline: hint.flags & HINT_HELD != 0,
                ..Default::default()
            };
            let members = self.bench.dataplane().members();
            let sets = Contents { ruleset: self.ruleset, members, now: time };
            if ids.inspect(&hint, packet, |alert| self.alert_bans.carry_out(&sets, alert)) {
                return Ok(Err(BY_SIGNATURE));
            }
        }
        let goes_on =
            |frame| (placement != Placement::Mirror).then_some(frame).ok_or(DropReason::Mirror);
        Ok(outcome.verdict.and_then(goes_on).map_err(DropReason::name))
    }

    fn is_sent(&self, frame: &[u8]) -> bool {
        let source = || match LaxSlicedPacket::from_ethernet(frame).ok()?.net? {
            LaxNetSlice::Ipv4(ip) => Some(IpAddr::from(ip.header().source())),
            LaxNetSlice::Ipv6(ip) => Some(IpAddr::from(ip.header().source())),
            LaxNetSlice::Arp(_) => None,
        };
        let local = &self.arguments.local;
        !local.is_empty()
            && source().is_some_and(|source| local.iter().any(|prefix| prefix.contains(&source)))
    }

    fn report(&self, as_json: bool) -> Result<()> {
        if self.snapped > 0 {
            eprintln!(
                "warning: {} packets are cut short in the capture, and ran with zeros for the rest; \
                 capture with `tcpdump -s 0` for exact results",
                self.snapped
            );
        }
        let (summary, mut out) = (&self.summary, std::io::stdout().lock());
        if as_json {
            return Ok(writeln!(out, "{}", json::one_line(&serde_json::to_value(summary)?))?);
        }
        let Summary { packets, passed, modified, dropped, .. } = summary;
        writeln!(
            out,
            "{packets} packets: {passed} passed ({modified} of them modified), {dropped} dropped"
        )?;
        if !self.arguments.signatures.paths.is_empty() {
            writeln!(
                out,
                "{} inspected in user space, {} alerts",
                summary.inspected, summary.alerts
            )?;
        }
        let rules = summary
            .rules
            .iter()
            .filter(|(_, count)| **count > 0)
            .map(|(name, count)| ("rule", name.as_str(), count));
        let kinds = [
            ("drop", &summary.drops),
            ("operator", &summary.operators),
            ("state", &summary.states),
            ("would drop", &summary.audit.drops),
            ("would run", &summary.audit.operators),
        ];
        let counts = kinds.into_iter().flat_map(|(kind, counts)| {
            counts.iter().map(move |(name, count)| (kind, *name, count))
        });
        for (kind, name, count) in counts.chain(rules) {
            writeln!(out, "{count:>10}  {kind:<10}  {}", printable(name))?;
        }
        Ok(())
    }
}
