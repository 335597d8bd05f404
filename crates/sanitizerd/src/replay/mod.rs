//! Runs a capture through a private instance of the kernel program.

mod ids;
mod link;
mod log;
mod summary;
mod wire;

use std::fs::File;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use etherparse::{LaxNetSlice, LaxSlicedPacket};
use ipnet::IpNet;
use sanitizer_abi::steering::{
    FRAGMENT_TO_JOIN_STRICTLY, Interest, METADATA_HELD, METADATA_INSPECT, Placement,
};
use sanitizer_dataplane::{Arrival, MAX_TEST_FRAME, SampleReader, TestRunner};
use sanitizer_ids::{Joiner, Origin, Packet, Whole, holds_ip};
use sanitizer_pcapng::{Reader, Record};
use sanitizer_policy::{
    Action, DEFAULT_OWNER, DropReason, Host, Named, Operator, Policy, Ruleset, Tracking,
};

use crate::events::EveFile;
use crate::files::CaptureWriter;
use crate::model::Enforced;
use crate::sets::{Contents, Orders, SetsInForce, View};
use crate::signatures::{Monitored, Surroundings};
use ids::ReplayIds;
use link::{Dressing, Unknown};
use log::{Log, PolicyEvents};
use summary::{NOT_IP, Summary};

/// The index that the capture's interface is given.
const INTERFACE: u32 = 1;
/// The MTU that it is taken to have.
const MTU: u32 = 1500;
/// The cause for packets of over 64 KiB that cannot be cut into segments.
const TOO_LONG: &str = "too_long";

#[derive(clap::Args)]
#[group(id = "replay")]
pub struct Arguments {
    /// A pcap or pcapng file, which may be gzipped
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
    /// The host's own addresses, which `@self` means; packets from them count as sent
    #[arg(long, value_name = "CIDR", value_parser = prefix)]
    local: Vec<IpNet>,
    #[command(flatten)]
    signatures: crate::signatures::Arguments,
    #[command(flatten)]
    ids: ids::Arguments,
}

impl Arguments {
    fn surroundings(&self) -> Surroundings {
        let name = self.interface_name.clone().unwrap_or("--local".into());
        let (placement, addresses) = (self.ids.placement(), self.local.clone());
        let interfaces = vec![Monitored { name, placement, addresses }];
        Surroundings { can_drop: placement == Placement::Inline, interfaces }
    }
}

fn prefix(text: &str) -> Result<IpNet, &'static str> {
    sanitizer_policy::mapped::parse_prefix(text)
        .ok_or("expected an address, or a prefix such as 192.0.2.0/24")
}

/// The frames that go on in a frame's place, or the name of the reason that it is dropped for.
type Verdict = Result<Vec<Vec<u8>>, &'static str>;

struct Replay<'a> {
    runner: TestRunner,
    ids: Option<ReplayIds>,
    log: Log,
    policy_events: PolicyEvents,
    joiner: Joiner,
    ruleset: &'a Ruleset,
    alert_bans: Orders,
    sets: SetsInForce,
    arguments: &'a Arguments,
    summary: Summary,
    /// The first that packets were skipped for.
    unknown_link_type: Option<u32>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let policy = arguments
        .policy
        .as_deref()
        .map_or(Ok(Policy::empty(DEFAULT_OWNER)), crate::policy_file::read)?;
    policy.cut_off_files().for_each(|cause| tracing::warn!("{cause}"));
    let ruleset = without_peers(Ruleset::new([&policy]));
    let interfaces =
        arguments.interface_name.iter().map(|name| (name.clone(), vec![INTERFACE])).collect();
    let compiled = sanitizer_compiler::compile(
        &ruleset,
        &Host { interfaces, addresses: arguments.local.clone() },
    )?;

    let in_capture = || arguments.capture.display().to_string();
    let capture = File::open(&arguments.capture).with_context(in_capture)?;
    let mut reader = Reader::new(capture).with_context(in_capture)?;
    let (mut runner, sets) = (TestRunner::load()?, SetsInForce::default());
    let enforced = Enforced { ruleset: ruleset.clone(), ..Enforced::default() }.into();
    let view = View { enforced, members: runner.dataplane().members().clone() };
    sets.follow(view.clone());
    let detector = arguments.signatures.load(&arguments.local, &arguments.surroundings(), &sets)?;
    let records = arguments.ids.tracking.records();
    let detector = crate::ids::detector_for(detector, records);
    let detector = detector.or_else(|| records.types.stats.then(Default::default));
    let (eve, output) = (arguments.signatures.eve.as_deref(), arguments.output.as_deref());
    eve.into_iter().chain(output).try_for_each(|path| spare_capture(path, &arguments.capture))?;
    let eve = eve.map(EveFile::create).transpose()?;
    runner.size_flow_table(arguments.ids.tracking.max_flows as usize);
    let ids =
        detector.map(|it| ReplayIds::start(&arguments.ids, it, runner.dataplane().steering()));
    let mut replay = Replay {
        ids: ids.transpose()?,
        log: Log::new(eve, records.types),
        policy_events: PolicyEvents::new(
            view,
            SampleReader::new(runner.dataplane().steering().clone())?,
        ),
        runner,
        joiner: Joiner::new(Joiner::MEMORY),
        ruleset: &ruleset,
        alert_bans: Orders::of(&ruleset),
        sets,
        arguments,
        summary: Summary::default(),
        unknown_link_type: None,
    };
    replay.runner.dataplane().members().set_host(&arguments.local, &Default::default())?;
    replay.runner.enforce(&ruleset, compiled.tables)?;
    let mut writer = output.map(CaptureWriter::create).transpose()?;

    // What comes before a fault in the capture is still written and reported.
    let fault = loop {
        let record = match reader.next_record() {
            Ok(Some(record)) => record,
            end => break end.with_context(in_capture),
        };
        match (replay.run(record), &mut writer) {
            (Ok(passed), Some(writer)) => passed.iter().try_for_each(|it| writer.write(it))?,
            (Ok(_), None) => {}
            (Err(error), _) => {
                break Err(error.context(format!("packet {}", replay.summary.packets)));
            }
        }
    };
    writer.map(|writer| writer.finish(reader.first_format())).transpose()?;
    if let Some(counters) = replay.ids.as_ref().map(ReplayIds::counters) {
        replay.summary.add_uninspected("malformed", counters.tracking.malformed_packets);
        replay.summary.add_uninspected("tunnel_depth", counters.tracking.tunnel_depth_hits);
        let hits = [
            ("ids-memory", counters.tracking.memory_cap_hits()),
            ("max-flows", counters.tracking.flow_cap_hits),
        ];
        replay.summary.cap_hits = hits.into_iter().filter(|(_, count)| *count > 0).collect();
    }
    replay.joiner.expire(Duration::MAX);
    let datagrams = replay.joiner.counts.by_name().into_iter();
    replay.summary.reassembly = datagrams.filter(|(_, count)| *count > 0).collect();
    let stats = replay.runner.dataplane().stats()?;
    replay.policy_events.sweep(&mut replay.log)?;
    replay.ids.into_iter().for_each(|ids| ids.finish(&stats, &mut replay.log));
    replay.summary.alerts = replay.log.finish()?;
    replay.summary.add_uninspected(TOO_LONG, stats.uninspected());
    let interests =
        Interest::ALL.iter().map(|&interest| (interest.name(), stats.interest(interest)));
    replay.summary.interests = interests.filter(|(_, count)| *count > 0).collect();
    let counts = replay.runner.dataplane().rule_stats();
    let names = ruleset.rules.iter().map(|owned| owned.rule.name.clone());
    replay.summary.rules = names.zip(counts.iter().map(|tally| tally.packets)).collect();
    replay.summary.report(arguments.json, !arguments.signatures.paths.is_empty())?;
    fault?;
    if let Some(link_type) = replay.unknown_link_type {
        bail!(
            "{}: packets were skipped where its link type is {link_type}; only {} can be replayed",
            in_capture(),
            link::KNOWN
        );
    }
    Ok(())
}

/// The ends in a capture have never seen the proxy's numbers or modulated ones, so their packets
/// would fit no translation.
fn without_peers(mut ruleset: Ruleset) -> Ruleset {
    if !ruleset.translates() {
        return ruleset;
    }
    eprintln!(
        "warning: syn_proxy and modulate_sequence need live peers, and only pass in a replay"
    );
    let is_other = |operator: &Operator| *operator != Operator::ModulateSequence;
    ruleset.settings.tracking.get_or_insert(Tracking::Strict);
    ruleset.settings.scrub.operators.retain(is_other);
    for rule in ruleset.rules.iter_mut().map(|owned| Arc::make_mut(&mut owned.rule)) {
        rule.normalization.operators.retain(is_other);
        if rule.action == Action::SynProxy {
            rule.action = Action::Pass;
        }
    }
    ruleset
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
    /// What goes on of a record: itself as a rule, or nothing.
    fn run(&mut self, record: Record) -> Result<Vec<Record>> {
        self.summary.packets += 1;
        let dressing = match Dressing::of(record.format.link_type, &record.bytes) {
            Ok(dressing) => dressing,
            Err(Unknown(link_type)) => {
                self.unknown_link_type.get_or_insert(link_type);
                return Ok(self.pass_unseen("link_type", record));
            }
        };
        let mut frame = dressing.as_ref().map_or(Vec::new(), |it| it.to_ethernet(&record.bytes));
        let (captured, missing) = (frame.len(), record.length.saturating_sub(record.bytes.len()));
        if missing > 0 {
            self.summary.cut_short += 1;
            wire::fill(&mut frame, (captured + missing).min(MAX_TEST_FRAME).max(captured));
        }
        let segments = wire::segments(&frame);
        let facts = Packet {
            time: record.time,
            missing_bytes: record.bytes.len() as i32 - captured as i32,
            has_partial_checksum: missing > 0 || segments.is_some(),
            ..Packet::default()
        };
        let frames = segments.unwrap_or_else(|| vec![frame]);
        if frames.iter().any(|frame| frame.len() > MAX_TEST_FRAME) {
            return Ok(self.pass_unseen(TOO_LONG, record));
        }

        let verdicts = frames.iter().map(|frame| self.judge(frame, facts));
        let verdicts = verdicts.collect::<Result<Vec<_>>>()?;
        let is_intact = verdicts
            .iter()
            .zip(&frames)
            .all(|(it, frame)| it.as_deref() == Ok(std::slice::from_ref(frame)));
        match verdicts.iter().find_map(|verdict| verdict.as_ref().err()) {
            Some(reason) => {
                self.summary.dropped += 1;
                *self.summary.drops.entry(reason).or_default() += 1;
            }
            None => {
                self.summary.passed += 1;
                self.summary.modified += u64::from(!is_intact);
            }
        }
        let Some(dressing) = dressing.filter(|_| !is_intact) else {
            return Ok(Vec::from_iter(is_intact.then_some(record)));
        };
        let rewritten = verdicts.into_iter().flatten().flatten().map(|frame| {
            let kept = if missing > 0 { frame.len().min(captured) } else { frame.len() };
            let bytes = dressing.put_back(&frame[..kept], &record.bytes);
            Record { length: bytes.len() + frame.len() - kept, bytes, ..record }
        });
        Ok(rewritten.collect())
    }

    /// For a record that the kernel program cannot be given.
    fn pass_unseen(&mut self, cause: &'static str, record: Record) -> Vec<Record> {
        self.summary.passed += 1;
        self.summary.add_uninspected(cause, 1);
        vec![record]
    }

    /// `captured` has what the capture tells the IDS of the frame.
    fn judge(&mut self, frame: &[u8], captured: Packet<'_>) -> Result<Verdict> {
        let time = captured.time;
        let (number, placement) = (self.summary.packets, self.arguments.ids.placement());
        self.ids.iter_mut().for_each(|ids| ids.advance(number, time, &mut self.log));
        let sent = self.is_sent(frame) && placement != Placement::Mirror;
        // The same capture gives the same output each time.
        let random = xxhash_rust::xxh3::xxh3_64(&number.to_le_bytes()) as u16;
        let overheard = self.arguments.local.is_empty() || placement == Placement::Mirror;
        let arrival =
            Arrival { time, interface: INTERFACE, sent, overheard, random, ..Arrival::default() };
        let verdict = self.judge_as(arrival, frame, captured)?;
        let interface = self.arguments.interface_name.as_deref().unwrap_or_default();
        self.policy_events.advance(time, interface, &mut self.log)?;
        Ok(verdict)
    }

    /// A fragment that is held counts as passed. Its datagram takes the last one's place.
    fn join(
        &mut self,
        arrival: Arrival,
        frame: &[u8],
        is_strict: bool,
        captured: Packet<'_>,
    ) -> Result<Verdict> {
        let origin = Origin { link: INTERFACE, mtu: MTU, is_strict };
        let Some(Whole { frame, fragment_bytes }) = self.joiner.add(frame, origin, arrival.time)
        else {
            return Ok(Ok(Vec::new()));
        };
        let verdict =
            self.judge_as(Arrival { cannot_reassemble: true, ..arrival }, &frame, captured)?;
        let cut = |whole: Vec<u8>| {
            let fragments = fragment_bytes
                .and_then(|size| sanitizer_ids::cut(&whole, size, self.summary.packets as u32));
            fragments.unwrap_or_else(|| vec![whole])
        };
        Ok(verdict.map(|frames| frames.into_iter().flat_map(cut).collect()))
    }

    fn judge_as(
        &mut self,
        arrival: Arrival,
        frame: &[u8],
        captured: Packet<'_>,
    ) -> Result<Verdict> {
        let (number, placement, time) =
            (self.summary.packets, self.arguments.ids.placement(), arrival.time);
        let (outcome, metadata) = self.runner.run_as(arrival, frame)?;
        self.summary.count(&outcome);
        if let (true, Ok(fragment), Some(metadata)) =
            (outcome.is_to_join, &outcome.verdict, metadata)
        {
            return self.join(
                arrival,
                fragment,
                metadata.purpose == FRAGMENT_TO_JOIN_STRICTLY,
                captured,
            );
        }
        let is_for_ids =
            self.ids.is_some() && matches!(outcome.verdict, Ok(_) | Err(DropReason::Mirror));
        self.summary.add_uninspected(NOT_IP, (is_for_ids && !holds_ip(frame)).into());
        let (Some(ids), Some(metadata)) = (&mut self.ids, metadata) else {
            return Ok(outcome.verdict.map(|frame| vec![frame]).map_err(DropReason::name));
        };
        if metadata.flags & METADATA_INSPECT != 0 {
            self.summary.inspected += 1;
            let packet = Packet {
                // A malformed frame is dropped as it came.
                frame: outcome.verdict.as_deref().unwrap_or(frame),
                interface: self.arguments.interface_name.as_deref().unwrap_or_default(),
                number: Some(number),
                inline: metadata.flags & METADATA_HELD != 0
                    || (outcome.verdict.is_err() && placement == Placement::Inline),
                ..captured
            };
            self.sets.set_time(time);
            let members = self.runner.dataplane().members();
            let sets = Contents { ruleset: self.ruleset, members, now: time };
            let is_dropped = ids.inspect(&metadata, packet, |event| {
                self.alert_bans.carry_out(&sets, event);
                self.log.add(event);
            });
            if is_dropped && outcome.verdict.is_ok() {
                return Ok(Err(DropReason::Signature.name()));
            }
        }
        let goes_on = |frame| {
            (placement != Placement::Mirror).then_some(vec![frame]).ok_or(DropReason::Mirror)
        };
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
}
