//! The traffic generator.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Parser;
use sanitizer_benches::traffic::{self, Flows, Frame, Sender, Waiting};
use sanitizer_tests::pcap;

/// The rate of a capture's clock, unless one is given.
const CAPTURE_RATE: u32 = 100_000;

/// Makes up traffic to try Sanitizer with, for a capture file or a test network of your own.
///
/// Frames go to 02:00:00:00:00:02, with private addresses or ones that are set aside for tests.
/// With neither --count nor --duration, the scenario is played once.
#[derive(Parser)]
#[command(name = "sanitizer-traffic", version)]
struct Arguments {
    scenario: Scenario,
    #[command(flatten)]
    destination: Destination,
    /// Packets a second [default: as fast as they can be sent]
    #[arg(long)]
    rate: Option<NonZeroU32>,
    /// Stop after so many packets
    #[arg(long)]
    count: Option<u64>,
    /// Stop after this long, such as 10s; in a capture, by its clock
    #[arg(long, value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// The same seed gives the same packets
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[command(flatten, next_help_heading = "The ids scenario")]
    flows: Flows,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Destination {
    /// Send from this interface
    #[arg(long, value_name = "IF")]
    interface: Option<String>,
    /// Write this pcap file
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Scenario {
    /// The 19 packets of the reference policy
    Reference,
    /// SYNs to 192.0.2.2:80 from many sources
    SynFlood,
    /// Datagrams to 192.0.2.2:80 from many sources
    UdpFlood,
    /// Long flows, in both directions, of which a few raise ET Open alerts
    Ids,
}

impl Arguments {
    fn frames(&self, seed: u64) -> Vec<Frame> {
        match self.scenario {
            Scenario::Reference => traffic::reference(),
            Scenario::SynFlood => traffic::syn_flood(seed),
            Scenario::UdpFlood => traffic::udp_flood(seed),
            Scenario::Ids => self.flows.frames(seed),
        }
    }

    /// Gives `play` the frames until a limit is reached. `clock` tells the time from the count.
    fn play(
        &self,
        mut clock: impl FnMut(u64) -> Duration,
        mut play: impl FnMut(&mut dyn Iterator<Item = &Frame>) -> Result<()>,
    ) -> Result<u64> {
        let is_once = self.count.is_none() && self.duration.is_none();
        // A connection cannot be held twice, so each pass has flows of its own.
        let is_cycled = !is_once && self.scenario != Scenario::Ids;
        let (mut played, mut is_over) = (0, false);
        for pass in 0.. {
            let frames = self.frames(self.seed.wrapping_add(pass));
            let all = frames.iter().cycle().take(if is_cycled { usize::MAX } else { frames.len() });
            play(&mut all.take_while(|_| {
                is_over |= self.count == Some(played)
                    || self.duration.is_some_and(|duration| clock(played) >= duration);
                played += u64::from(!is_over);
                !is_over
            }))?;
            if is_once || is_over {
                break;
            }
        }
        Ok(played)
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let rate = arguments.rate.map(NonZeroU32::get);
    if let Some(path) = &arguments.destination.output {
        let file = File::create(path).with_context(|| format!("cannot create {path:?}"))?;
        let mut capture = pcap::Writer::new(BufWriter::new(file), rate.unwrap_or(CAPTURE_RATE))?;
        let clock = |count| Duration::from_secs(count) / rate.unwrap_or(CAPTURE_RATE);
        let count = arguments.play(clock, |frames| {
            for frame in frames {
                capture.add(frame)?;
            }
            Ok(())
        })?;
        capture.into_inner().flush()?;
        eprintln!("wrote {count} packets");
    } else if let Some(interface) = &arguments.destination.interface {
        let (sender, mut start) = (Sender::open(interface)?, None);
        let clock = |_| start.get_or_insert_with(Instant::now).elapsed();
        let pace = rate.map(|rate| (rate, Waiting::Asleep));
        let count = arguments.play(clock, |frames| sender.send(frames, pace).map(drop))?;
        eprintln!("sent {count} packets");
    }
    Ok(())
}
