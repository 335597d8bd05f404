//! `capture`.

mod file;
mod words;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::value_parser;
use sanitizer_api::v1;
use sanitizer_policy::text::printable;
use tokio::signal::unix::{SignalKind, signal};
use tonic::Streaming;

use crate::{Context, write};
use file::{CaptureFile, Frames};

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
    /// The interface that it came by
    #[arg(short, long, value_name = "IF")]
    interface: Vec<String>,
    /// What became of it
    #[arg(long, value_delimiter = ',')]
    verdict: Vec<Verdict>,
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

#[derive(Clone, Copy, clap::ValueEnum)]
enum Verdict {
    Pass,
    Drop,
    /// Left to the IDS or a consumer
    Offload,
}

impl Filter {
    fn into_api(self, owner: &str) -> v1::CaptureFilter {
        let verdict = |verdict| match verdict {
            Verdict::Pass => v1::PacketVerdict::Pass as i32,
            Verdict::Drop => v1::PacketVerdict::Drop as i32,
            Verdict::Offload => v1::PacketVerdict::Offload as i32,
        };
        let rule = |name| v1::capture_filter::RuleName { owner: owner.to_owned(), name };
        v1::CaptureFilter {
            interfaces: self.interface,
            verdicts: self.verdict.into_iter().map(verdict).collect(),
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
    pub async fn run(self, context: &Context) -> Result<()> {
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
        // Only now, so that a refused capture leaves an earlier file alone.
        let create = |path| CaptureFile::create(path, &start.interfaces, self.frames);
        let file = self.write.as_deref().map(create).transpose()?;

        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        exit_if_stuck_after_signal()?;
        eprintln!("{}", printable(&words::announcement(&start)));
        let mut totals = Totals::default();
        let outcome = tokio::select! {
            biased;
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
            outcome = receive(context, stream, file, &mut totals) => outcome,
        };
        let Totals { captured, lost, over_rate } = totals;
        eprintln!("packets: {captured} captured, {over_rate} over the rate, {lost} lost");
        outcome
    }
}

/// A write to a reader that has stalled keeps this thread from seeing the signal.
fn exit_if_stuck_after_signal() -> Result<()> {
    const GRACE: std::time::Duration = std::time::Duration::from_secs(2);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let (mut interrupt, mut terminate) = {
        let _inside = runtime.enter();
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    std::thread::spawn(move || {
        runtime.block_on(async {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        });
        std::thread::sleep(GRACE);
        std::process::exit(1)
    });
    Ok(())
}

async fn receive(
    context: &Context,
    mut stream: Streaming<v1::CapturePacketsResponse>,
    mut file: Option<CaptureFile>,
    totals: &mut Totals,
) -> Result<()> {
    while let Some(response) = stream.message().await? {
        (totals.lost, totals.over_rate) = (response.packets_lost, response.packets_over_rate);
        let show = |packet| context.output.show(packet, words::line);
        match &mut file {
            Some(file) => file.add(&response.packets)?,
            None => response.packets.iter().try_for_each(show)?,
        }
        totals.captured += response.packets.len();
    }
    Ok(())
}
