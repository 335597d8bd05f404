//! `capture`.

mod file;
mod words;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::value_parser;
use sanitizer_api::convert::Twin;
use sanitizer_api::v1;
use sanitizer_cli::Stop;
use sanitizer_policy::names::variant;
use sanitizer_policy::{Direction, Named, PacketVerdict};
use sanitizer_text::printable;
use tokio::sync::{mpsc, oneshot};
use tonic::Streaming;

use crate::output::Format;
use crate::{Context, write};
use file::{CaptureFile, Frames};

/// How long the packets that have come may take to be written, after a signal.
const GRACE: Duration = Duration::from_secs(2);

type Batch = Vec<v1::CapturedPacket>;

#[derive(clap::Args)]
pub struct Capture {
    /// Write pcapng to this file, or with - to standard output [default: print a line a packet]
    #[arg(short, long, value_name = "FILE")]
    write: Option<PathBuf>,
    /// Which frames of a rewritten packet go into the pcapng
    #[arg(long, value_name = "WHICH", default_value = "both", requires = "write")]
    frames: Frames,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    bounds: Bounds,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Which packets (all must fit; a repeated option means any of)")]
struct Filter {
    /// in or out [default: in, or that of each --rule]
    #[arg(long, value_delimiter = ',', value_parser = |name: &str| variant::<Direction>("direction", name))]
    direction: Vec<Direction>,
    /// The interface that it came or left by
    #[arg(short, long, value_name = "IF")]
    interface: Vec<String>,
    /// What became of it
    #[arg(long, value_delimiter = ',', value_parser = verdict_parser())]
    verdict: Vec<PacketVerdict>,
    /// Why it was dropped, as `stats` names it
    #[arg(long, value_delimiter = ',')]
    reason: Vec<String>,
    /// The rule of --owner that decided
    #[arg(long, value_name = "NAME")]
    rule: Vec<String>,
    /// The address or prefix of either end
    #[arg(long, value_name = "CIDR")]
    address: Option<String>,
    /// The port of either end
    #[arg(long)]
    port: Option<u16>,
    /// Operators changed it, and it was not dropped
    #[arg(long)]
    rewritten: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "How much")]
struct Bounds {
    /// Stop after this many packets
    #[arg(short, long, value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Stop after this long [default: 10m]
    #[arg(long, value_name = "TIME", value_parser = write::duration)]
    duration: Option<prost_types::Duration>,
    /// Keep this much of each frame [default: 9216]
    #[arg(short, long, value_name = "BYTES")]
    snap_length: Option<u32>,
    /// Only count the packets beyond this many a second [default: 1000]
    #[arg(long, value_name = "PACKETS", value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Look at only one packet in this many
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    sample: Option<u32>,
}

fn verdict_parser() -> impl TypedValueParser<Value = PacketVerdict> {
    let values = PacketVerdict::ALL.iter().map(|verdict| {
        let value = PossibleValue::new(verdict.name());
        verdict.help().into_iter().fold(value, PossibleValue::help)
    });
    PossibleValuesParser::new(values).try_map(|name| variant("verdict", &name))
}

impl Filter {
    fn into_api(self, owner: &str) -> v1::CaptureFilter {
        let rule = |name| v1::capture_filter::RuleName { owner: owner.to_owned(), name };
        v1::CaptureFilter {
            interfaces: self.interface,
            directions: self.direction.into_iter().map(Twin::number).collect(),
            verdicts: self.verdict.into_iter().map(Twin::number).collect(),
            drop_reasons: self.reason,
            rules: self.rule.into_iter().map(rule).collect(),
            address: self.address,
            port: self.port.map(u32::from),
            rewritten: self.rewritten,
        }
    }
}

impl From<Bounds> for v1::CaptureBounds {
    fn from(bounds: Bounds) -> Self {
        Self {
            max_packets: bounds.count.unwrap_or(0),
            duration: bounds.duration,
            snap_length: bounds.snap_length.unwrap_or(0),
            packets_per_second: bounds.rate.unwrap_or(0),
            one_in: bounds.sample.unwrap_or(0),
        }
    }
}

#[derive(Default)]
struct Totals {
    captured: usize,
    lost: u64,
    over_rate: u64,
}

impl Capture {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        ensure!(
            self.write.as_deref() != Some(Path::new("-")) || !std::io::stdout().is_terminal(),
            "pcapng is not for a terminal; pipe it, as in `sanctl capture -w - | tcpdump -nr -`"
        );
        let request = v1::CapturePacketsRequest {
            filter: Some(self.filter.into_api(&context.owner())),
            bounds: Some(self.bounds.into()),
        };
        let mut service = context.connection.open().await?.capture();
        let mut stream = service.capture_packets(request).await?.into_inner();
        let start = stream.message().await?.and_then(|first| first.start).unwrap_or_default();
        // The file is created after the daemon has accepted, so that a refused capture leaves an
        // earlier file alone.
        let create = |path| CaptureFile::create(path, &start.interfaces, self.frames);
        let file = self.write.as_deref().map(create).transpose()?;

        let mut stop = Stop::listen()?;
        eprintln!("{}", printable(&words::announcement(&start)));
        let (batches, mut written) = write_on_a_thread(file, context.output);
        let mut totals = Totals::default();
        let copy = async {
            let received = receive(stream, batches, &mut totals).await;
            (&mut written).await?.and(received)
        };
        let finished = tokio::select! {
            biased;
            () = stop.requested() => None,
            outcome = copy => Some(outcome),
        };
        let outcome = match finished {
            Some(outcome) => outcome,
            None => match tokio::time::timeout(GRACE, written).await {
                Ok(outcome) => outcome?,
                // No error is printed, since standard error may lead to the same reader.
                Err(_) => return Ok(ExitCode::FAILURE),
            },
        };
        let Totals { captured, lost, over_rate } = totals;
        eprintln!("packets: {captured} captured, {over_rate} over the rate, {lost} lost");
        outcome.map(|()| ExitCode::SUCCESS)
    }
}

/// Writes the packets on a thread, so that a stalled reader cannot keep signals from being seen.
/// The outcome comes once the sender is dropped and all is written, or with the first failure.
fn write_on_a_thread(
    mut file: Option<CaptureFile>,
    format: Format,
) -> (mpsc::Sender<Batch>, oneshot::Receiver<Result<()>>) {
    let (batches, mut waiting) = mpsc::channel::<Batch>(1);
    let (done, outcome) = oneshot::channel();
    let write = move |batch: Batch| match &mut file {
        Some(file) => file.add(&batch),
        None => batch.iter().try_for_each(|packet| format.show(packet, words::line)),
    };
    std::thread::spawn(move || {
        _ = done.send(std::iter::from_fn(|| waiting.blocking_recv()).try_for_each(write));
    });
    (batches, outcome)
}

/// Goes on until the stream or the writer ends.
async fn receive(
    mut stream: Streaming<v1::CapturePacketsResponse>,
    batches: mpsc::Sender<Batch>,
    totals: &mut Totals,
) -> Result<()> {
    while let Ok(room) = batches.reserve().await {
        let response = tokio::select! {
            response = stream.message() => response?,
            () = batches.closed() => None,
        };
        let Some(response) = response else { break };
        (totals.lost, totals.over_rate) = (response.packets_lost, response.packets_over_rate);
        totals.captured += response.packets.len();
        room.send(response.packets);
    }
    Ok(())
}
