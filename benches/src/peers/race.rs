//! Races firewalls on the same frames, and checks their verdicts.

use std::net::UdpSocket;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sanitizer_benches::traffic::Frame;
use sanitizer_tests::packet::{Packet, UDP};
use serde_json::Value;

use super::lane::{Lane, lossless_rate};
use super::spread::{Spread, print_plot, quantile};
use crate::print_table;

/// The last byte of the source address of a frame that should be dropped, as in `obey`.
const DROP_MARK: u8 = 0xdd;
const MARK_OFFSET: usize = 11;
const ROUNDS: usize = 301;
/// Turns this short have all contenders suffer alike from the machine's neighbours.
const TURN: Duration = Duration::from_millis(3);
const ROUND_TRIPS: usize = 100_000;
const ROUND_TRIP_TIME: Duration = Duration::from_secs(5);

pub fn mark_for_drop(frame: &mut Frame) {
    frame[MARK_OFFSET] = DROP_MARK;
}

/// The packet whose round trips are timed, and which must pass.
pub fn probe() -> Packet {
    Packet { ports: (7, 7), ..Packet::v4(UDP) }
}

/// A lane with a sink behind its firewall, which counts and drops what has passed.
pub struct Contender {
    lane: Lane,
    /// How many frames it has been sent, and how many of them it should have passed.
    sent: usize,
    due: u64,
}

impl Contender {
    /// What passes must satisfy `condition`, in the language of nftables.
    pub fn new(lane: Lane, condition: &str) -> Self {
        lane.server.shell(&format!(
            "nft -f - <<END
             table ip sink {{
                 counter right {{}}
                 counter wrong {{}}
                 chain sink {{
                     type filter hook prerouting priority 0
                     ip daddr 192.0.2.2 udp dport 7 accept
                     ether saddr != 02:00:00:00:00:{DROP_MARK:x} {condition} counter name right drop
                     counter name wrong drop
                 }}
             }}\nEND"
        ));
        Self { lane, sent: 0, due: 0 }
    }

    fn next<'a>(&mut self, frames: &'a [Frame], count: usize) -> Vec<&'a Frame> {
        let next: Vec<_> = (self.sent..).take(count).map(|at| &frames[at % frames.len()]).collect();
        self.sent += count;
        self.due += next.iter().filter(|frame| frame[MARK_OFFSET] != DROP_MARK).count() as u64;
        next
    }

    /// The share of the frames since the last call that should have passed, and have not.
    fn lost(&mut self) -> Result<f64> {
        let counters: Value =
            serde_json::from_str(&self.lane.server.shell("nft -j reset counters"))?;
        let count = |name: &str| {
            let all = counters["nftables"].as_array()?.iter().map(|it| &it["counter"]);
            all.filter(|it| it["name"] == name).find_map(|it| it["packets"].as_u64())
        };
        let (due, right) = (std::mem::take(&mut self.due), count("right").unwrap_or(0));
        ensure!(count("wrong") == Some(0), "{} has passed wrong packets", self.lane.name);
        Ok(due.abs_diff(right) as f64 / due.max(1) as f64)
    }

    fn cost(&mut self, frames: &[Frame], count: usize) -> Result<f64> {
        let next = self.next(frames, count);
        self.lane.cost(&next, None)
    }

    /// Microseconds at the 50th, 99th, 99.9th and 99.99th percentiles.
    fn round_trips(&self) -> Result<String> {
        let client = self.lane.client.enter(|| UdpSocket::bind("192.0.2.1:7"))?;
        let server = self.lane.server.enter(|| UdpSocket::bind("192.0.2.2:7"))?;
        for (socket, other) in [(&client, &server), (&server, &client)] {
            socket.connect(other.local_addr()?)?;
            socket.set_read_timeout(Some(ROUND_TRIP_TIME))?;
        }
        let (mut times, end) = (Vec::new(), Instant::now() + ROUND_TRIP_TIME);
        while times.len() < ROUND_TRIPS && Instant::now() < end {
            let start = Instant::now();
            for (from, to) in [(&client, &server), (&server, &client)] {
                from.send(b"?")?;
                to.recv(&mut [0])?;
            }
            times.push(start.elapsed().as_secs_f64() * 1e6);
        }
        times.sort_by(f64::total_cmp);
        Ok([0.5, 0.99, 0.999, 0.9999].map(|it| format!("{:.0}", quantile(&times, it))).join(" / "))
    }
}

/// Over the rounds, each lane comes first as often, in one direction and the other.
pub fn order_in_round(round: usize, lanes: usize) -> Vec<usize> {
    let mut order: Vec<_> = (0..lanes).collect();
    order.rotate_left(round / 2 % lanes);
    if round % 2 == 1 {
        order.reverse();
    }
    order
}

/// Each lane's costs above the first's, and the frames in its turn. `cost` sends a lane so many.
pub fn take_turns(
    lanes: usize,
    mut cost: impl FnMut(usize, usize) -> Result<f64>,
) -> Result<(Vec<Vec<f64>>, Vec<usize>)> {
    let turn_length = |index| Ok((TURN.as_nanos() as f64 / cost(index, 256)?) as usize);
    let turns: Vec<usize> = (0..lanes).map(turn_length).collect::<Result<_>>()?;
    let mut samples = vec![Vec::new(); lanes];
    for round in 0..ROUNDS {
        let mut costs = vec![0.0; lanes];
        for index in order_in_round(round, lanes) {
            // The first frames bring the contender back into the caches.
            let count = turns[index].max(32);
            cost(index, count / 2)?;
            costs[index] = cost(index, count)?;
        }
        samples.iter_mut().zip(&costs).for_each(|(samples, cost)| samples.push(cost - costs[0]));
    }
    Ok((samples, turns))
}

/// Prints, and returns, what each contender costs above `idle`, which only gives the verdicts.
pub fn race<const N: usize>(
    title: &str,
    frames: &[Frame],
    idle: Contender,
    contenders: [Contender; N],
) -> Result<[f64; N]> {
    let mut all: Vec<_> = [idle].into_iter().chain(contenders).collect();
    let (samples, turns) = take_turns(all.len(), |index, count| all[index].cost(frames, count))?;

    let (mut rows, mut plot) = (Vec::new(), Vec::new());
    for ((contender, samples), turn) in all.iter_mut().zip(samples).zip(turns) {
        ensure!(contender.lost()? == 0.0, "{} has dropped wrong packets", contender.lane.name);
        let (rate, _) = lossless_rate(|rate| {
            let next = contender.next(frames, 300 * turn);
            Ok((contender.lane.offer(&next, rate)?, contender.lost()?))
        })?;
        let (name, cost) = (contender.lane.name.clone(), Spread::of(samples));
        let rate = format!("{:.0}", rate / 1e3);
        rows.push(vec![name.clone(), cost.to_string(), rate, contender.round_trips()?]);
        plot.push((name, cost));
    }
    rows[0][1].clear();
    let header = ["", "ns a packet", "Lossless kpps", "Round trip us: p50 / 99 / 99.9 / 99.99"];
    print_table(title, &header, rows);
    print_plot(&plot[1..]);
    Ok(std::array::from_fn(|index| plot[1 + index].1.median))
}
