//! What must hold after every fault.

use std::fmt;
use std::fs;

use sanitizer_api::v1;
use sanitizer_tests::program::{PATIENCE, holds_within};
use sanitizer_tests::replay::read_eve;
use sanitizer_tests::transfer::{Feature, Transfer};

use crate::faults::Fault;
use crate::rig::{Api, CLIENT_ADDRESSES, EVE, LINKS, ROTATED_EVE, Rig, SERVER_ADDRESSES};
use crate::traffic::{Kind, Traffic};

const COUNTED: [(&str, Kind); 2] = [("by-rule", Kind::ByRule), ("by-set", Kind::BySet)];

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Check {
    /// No blocked packet gets through
    Blocking,
    /// No acknowledged write is lost, and no refused one is made
    Writes,
    /// The counters add up, never fall, and agree with what was sent
    Counters,
    /// Each alert is a whole line in the file, or is counted as lost
    Alerts,
    /// Allowed traffic, old connections and the API work, and no problem stays in the status
    Service,
    /// The daemon's memory stays flat
    Memory,
    /// So do its descriptors and threads
    Descriptors,
    /// So do the BPF objects that it holds or has pinned
    BpfObjects,
}

impl Check {
    #[track_caller]
    pub fn fail(self, finding: impl fmt::Display) -> ! {
        panic!("the check \"{}\" has failed: {finding}", crate::name(&self))
    }

    #[track_caller]
    pub fn expect(self, what: &str, holds: impl FnMut() -> bool) {
        if !holds_within(PATIENCE, holds) {
            self.fail(format!("gave up waiting until {what}"));
        }
    }

    /// Waits until there is no finding, or fails with the last.
    #[track_caller]
    fn settle(self, mut look: impl FnMut() -> Result<(), String>) {
        if !holds_within(PATIENCE, || look().is_ok()) {
            look().unwrap_or_else(|finding| self.fail(finding));
        }
    }
}

/// What earlier rounds have counted.
pub struct Books {
    /// One over each link, open from first to last.
    connections: [Transfer; 2],
    packets: u64,
    /// For each of `COUNTED`: the frames that a link has lost.
    lost_frames: [u64; 2],
    /// This daemon's lines in the alert files that have been deleted.
    lines: u64,
    all_lines: u64,
}

impl Books {
    pub fn new(rig: &Rig) -> Self {
        let connections = [0, 1].map(|link| {
            let server = (&rig.daemon.host, SERVER_ADDRESSES[link]);
            Transfer::open((&rig.client, CLIENT_ADDRESSES[link]), server, Feature::None)
        });
        Self { connections, packets: 0, lost_frames: [0; 2], lines: 0, all_lines: 0 }
    }

    pub fn close_round(&mut self, rig: &Rig, traffic: &Traffic, fault: Fault) {
        let api = rig.api();
        self.connections.iter().for_each(|connection| connection.exchange(100_000));
        SERVER_ADDRESSES.iter().for_each(|it| _ = rig.client.echo(&rig.daemon.host, it, 100_000));
        Check::Counters.settle(|| self.balance_packets(&stats(&api), traffic, fault));
        if fault.restarts() {
            self.lines = 0;
        }
        Check::Alerts.settle(|| self.balance_alerts(rig, &stats(&api)));
        Check::Service.settle(|| {
            let status =
                api.runtime.block_on(api.client.daemon().get_status(v1::GetStatusRequest {}));
            let v1::GetStatusResponse { problems, interfaces, .. } = status.unwrap().into_inner();
            let native = interfaces.iter().filter(|it| it.mode() == v1::XdpMode::Native).count();
            // A fault may have cost packets or alerts, which the status shows for a while.
            let is_well =
                problems.iter().all(|it| it.contains(" has lost ")) && native == LINKS.len();
            is_well.then_some(()).ok_or(format!("the status has {problems:?} and {interfaces:?}"))
        });
        if rig.daemon.log().contains("panicked") {
            Check::Service.fail("one of the daemon's threads has panicked");
        }
    }

    fn balance_packets(
        &mut self,
        stats: &v1::Stats,
        traffic: &Traffic,
        fault: Fault,
    ) -> Result<(), String> {
        let total = stats.total.clone().unwrap_or_default();
        for (what, sum, expected) in [
            ("verdicts", total.passed + total.dropped + total.offloaded, total.packets),
            ("protocols", stats.protocols.values().map(|it| it.packets).sum(), total.packets),
            ("drop reasons", stats.drops.values().sum(), total.dropped),
        ] {
            if sum != expected {
                return Err(format!("the {what} add up to {sum}, not {expected}"));
            }
        }
        if total.packets <= self.packets {
            return Err(format!("the packets went from {} to {}", self.packets, total.packets));
        }
        let mut lost_frames = self.lost_frames;
        for ((name, kind), lost) in COUNTED.into_iter().zip(&mut lost_frames) {
            let counted = stats.rules.iter().find(|it| it.name == name).map_or(0, |it| it.packets);
            let expected = traffic.sent(kind) - *lost;
            if counted > expected || (counted < expected && !fault.loses_frames()) {
                return Err(format!("the rule {name} has counted {counted}, not {expected}"));
            }
            *lost += expected - counted;
        }
        (self.packets, self.lost_frames) = (total.packets, lost_frames);
        Ok(())
    }

    /// Rotates the file once it agrees. Emptying it would lose an alert that comes just then.
    fn balance_alerts(&mut self, rig: &Rig, stats: &v1::Stats) -> Result<(), String> {
        let counts = stats.ids.clone().and_then(|ids| ids.alerts).unwrap_or_default();
        let [rotated, current] = [ROTATED_EVE, EVE].map(|file| rig.daemon.path(file));
        let [old, new] = [&rotated, &current].map(|path| read_eve(path).len() as u64);
        let written = self.lines + old + new;
        if written + counts.lost_queue_full + counts.lost_write_failed != counts.total {
            return Err(format!("{written} lines were written of {counts:?}"));
        }
        if new > 0 {
            fs::rename(current, rotated).unwrap();
            (self.lines, self.all_lines) = (self.lines + old, self.all_lines + new);
        }
        Ok(())
    }
}

fn stats(api: &Api) -> v1::Stats {
    let answer = api.runtime.block_on(api.client.stats().get_stats(v1::GetStatsRequest::default()));
    answer.unwrap().into_inner().stats.unwrap_or_default()
}

impl fmt::Display for Books {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Counters: {} packets and {} logged alerts add up", self.packets, self.all_lines)
    }
}
