//! Runs a capture through a private instance of the kernel program.

mod link;
mod reader;
mod writer;

use std::collections::BTreeMap;
use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use etherparse::{LaxNetSlice, LaxSlicedPacket};
use ipnet::IpNet;
use sanitizer_dataplane::{Bench, MAX_BENCH_FRAME};
use sanitizer_policy::text::printable;
use sanitizer_policy::{DEFAULT_OWNER, Host, Named, Policy, Ruleset, json};
use serde::Serialize;

use link::Link;
use reader::{Reader, Record};
use writer::Writer;

/// The index that the capture's interface is given.
const INTERFACE: u32 = 1;

#[derive(clap::Args)]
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
}

fn prefix(text: &str) -> Result<IpNet, &'static str> {
    let one = |_| text.parse::<IpAddr>().map(IpNet::from);
    text.parse().or_else(one).map_err(|_| "expected an address, or a prefix such as 192.0.2.0/24")
}

#[derive(Default, Serialize)]
struct Summary {
    packets: u64,
    passed: u64,
    dropped: u64,
    modified: u64,
    /// Packets that reached user space. No action sends any there.
    inspected: u64,
    drops: BTreeMap<&'static str, u64>,
    operators: BTreeMap<&'static str, u64>,
    rules: BTreeMap<String, u64>,
}

struct Replay<'a> {
    bench: Bench,
    local: &'a [IpNet],
    summary: Summary,
    /// Packets of which the capture holds only the start.
    snapped: u64,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let policy = arguments
        .policy
        .as_deref()
        .map_or(Ok(Policy::empty(DEFAULT_OWNER)), crate::policy_file::read)?;
    let ruleset = Ruleset::new([&policy]);
    let interfaces =
        arguments.interface_name.iter().map(|name| (name.clone(), INTERFACE)).collect();
    let compiled = sanitizer_compiler::compile(
        &ruleset,
        &Host { interfaces, addresses: arguments.local.clone() },
    )?;

    let in_capture = || arguments.capture.display().to_string();
    let mut reader = Reader::open(&arguments.capture).with_context(in_capture)?;
    let mut replay = Replay {
        bench: Bench::load()?,
        local: &arguments.local,
        summary: Summary::default(),
        snapped: 0,
    };
    replay.bench.enforce(&ruleset, compiled.tables)?;
    let mut writer = arguments
        .output
        .as_deref()
        .map(|path| create_output(path, &arguments.capture))
        .transpose()?;

    // What comes before a fault in the capture is still written and reported.
    let fault = loop {
        let record = match reader.next() {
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

    let counts = replay.bench.dataplane().rule_stats();
    let names = ruleset.rules.iter().map(|owned| owned.rule.name.clone());
    replay.summary.rules = names.zip(counts.iter().map(|tally| tally.packets)).collect();
    replay.report(arguments.json)?;
    fault.map(|_| ())
}

fn create_output(path: &Path, capture: &Path) -> Result<Writer> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    ensure!(
        identity(path) != identity(capture),
        "--output would overwrite the capture; name another file"
    );
    Writer::create(path)
}

impl Replay<'_> {
    /// The record as it goes on, if it passes.
    fn run(&mut self, mut record: Record) -> Result<Option<Record>> {
        let link = Link::of(record.format.link_type)?;
        let mut frame = link.to_ethernet(&record.bytes);
        let (captured, missing) = (frame.len(), record.length.saturating_sub(record.bytes.len()));
        frame.resize((captured + missing).min(MAX_BENCH_FRAME).max(captured), 0);
        self.snapped += u64::from(missing > 0);

        let verdict = if self.is_sent(&frame) {
            Ok(frame.clone())
        } else {
            let outcome = self.bench.run(INTERFACE, &frame)?;
            for operator in outcome.operators {
                *self.summary.operators.entry(operator.name()).or_default() += 1;
            }
            outcome.verdict
        };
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
                *self.summary.drops.entry(reason.name()).or_default() += 1;
                Ok(None)
            }
        }
    }

    fn is_sent(&self, frame: &[u8]) -> bool {
        let source = || match LaxSlicedPacket::from_ethernet(frame).ok()?.net? {
            LaxNetSlice::Ipv4(ip) => Some(IpAddr::from(ip.header().source())),
            LaxNetSlice::Ipv6(ip) => Some(IpAddr::from(ip.header().source())),
            LaxNetSlice::Arp(_) => None,
        };
        !self.local.is_empty()
            && source()
                .is_some_and(|source| self.local.iter().any(|prefix| prefix.contains(&source)))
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
        let rules = summary
            .rules
            .iter()
            .filter(|(_, count)| **count > 0)
            .map(|(name, count)| ("rule", name.as_str(), count));
        let drops = summary.drops.iter().map(|(name, count)| ("drop", *name, count));
        let operators = summary.operators.iter().map(|(name, count)| ("operator", *name, count));
        for (kind, name, count) in drops.chain(operators).chain(rules) {
            writeln!(out, "{count:>10}  {kind:<8}  {}", printable(name))?;
        }
        Ok(())
    }
}
