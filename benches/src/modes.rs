//! Native, generic and tc mode beside no daemon: a small packet's cost, and the host's bulk TCP.

use std::io::{Read, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::time::ClockId;
use sanitizer_benches::traffic::{self, Frame};
use sanitizer_tests::packet::{Packet, UDP};
use sanitizer_tests::transfer::{Feature, Transfer};
use serde_json::{Value, json};

use crate::driver::Driver;
use crate::peers::lane::{INTERFACE, Lane};
use crate::peers::meter;
use crate::peers::race::order_in_round;
use crate::peers::spread::Spread;
use crate::print_table;

const MODES: [&str; 3] = ["native", "generic", "tc"];
const SERVER_POLICY: &str = include_str!("../../deploy/policies/server.json");
/// The source port from which that policy drops datagrams.
const CHARGEN: u16 = 19;

const PACKET_ROUNDS: usize = 301;
const PACKETS_IN_A_TURN: usize = 2048;
const BULK_ROUNDS: usize = 61;
const BLOCK_BYTES: usize = 1 << 18;
const BLOCKS_IN_A_TURN: usize = 128;
const LONGEST_FRAME: f64 = 1514.0;
/// With fewer frames than this in each segment that TCP gets, GRO is not at work.
const LEAST_MERGED: f64 = 2.0;

struct Contender {
    lane: Lane,
    /// `None` where no daemon runs.
    mode: Option<&'static str>,
}

pub fn run(driver: &Driver) -> Result<()> {
    let stateless: Value = serde_json::from_str(SERVER_POLICY)?;
    let all = contenders(driver, &stateless)?;
    small_packets(&all)?;
    bulk("server.json", &all)?;
    drop(all);

    let all = contenders(driver, &stateful(stateless)?)?;
    bulk("server.json made stateful", &all)?;
    for Contender { lane, .. } in all.iter().filter(|it| it.mode.is_some()) {
        ensure!(lane.daemon.count("/states/established") > 0, "{} has tracked nothing", lane.name);
    }
    Ok(())
}

/// The same policy, but only known connections and new ones to port 80 pass.
fn stateful(mut policy: Value) -> Result<Value> {
    policy["default_action"] = "drop".into();
    policy["rules"].as_array_mut().context("the policy has no rules")?.extend([
        json!({"state": ["established", "related"], "action": "pass"}),
        json!({"state": "new", "protocol": "tcp", "dst_port": 80, "action": "pass"}),
    ]);
    Ok(policy)
}

/// The second shows what a veth charges for native XDP: it copies each frame, which a NIC does not.
fn contenders(driver: &Driver, policy: &Value) -> Result<Vec<Contender>> {
    let bare =
        [Lane::new("No daemon", 1)?, Lane::with_program("Empty native program", driver, "empty")?];
    bare.iter().for_each(imitate_nic);
    let mut all = Vec::from(bare.map(|lane| Contender { lane, mode: None }));
    for mode in MODES {
        let mut lane = Lane::new(mode, 1)?;
        imitate_nic(&lane);
        lane.daemon.write("policy.json", policy.to_string());
        lane.daemon
            .start(&format!("--interface {INTERFACE} --xdp-mode {mode} --policy policy.json"));
        let status = lane.daemon.sanctl("status -o json").json();
        let reported = &status["interfaces"][0]["mode"];
        ensure!(reported == mode, "the daemon was asked for {mode} mode, and reports {reported}");
        all.push(Contender { lane, mode: Some(mode) });
    }
    Ok(all)
}

/// Frames arrive no longer than the MTU, and the receiver polls for them and merges them.
fn imitate_nic(lane: &Lane) {
    // Reno does not pace, and is in every kernel. A connection is idle during the others' turns.
    lane.client.shell(&format!(
        "ethtool -K {INTERFACE} tso off gso off
         echo reno >/proc/sys/net/ipv4/tcp_congestion_control
         echo 0 >/proc/sys/net/ipv4/tcp_slow_start_after_idle"
    ));
    lane.server.shell(&format!("ethtool -K {INTERFACE} gro on"));
}

/// What `turn` measures of each contender, in each round.
fn take_turns<T>(
    contenders: usize,
    rounds: usize,
    turn: impl Fn(usize) -> Result<T>,
) -> Result<Vec<Vec<T>>> {
    let mut samples: Vec<_> = (0..contenders).map(|_| Vec::new()).collect();
    for index in (0..rounds).flat_map(|round| order_in_round(round, contenders)) {
        samples[index].push(turn(index)?);
    }
    Ok(samples)
}

fn small_packets(all: &[Contender]) -> Result<()> {
    for contender in all {
        contender.lane.server.shell(
            "nft -f - <<END
             table ip sink {
                 counter passed {}
                 chain sink { type filter hook prerouting priority 0; counter name passed drop; }
             }\nEND",
        );
    }
    let (dropped, passed) = (packet_costs(all, true)?, packet_costs(all, false)?);
    all.iter().for_each(|it| _ = it.lane.server.shell("nft delete table ip sink"));

    let row = |(index, contender): (usize, &Contender)| {
        let mut row = vec![contender.lane.name.clone()];
        for costs in [&dropped, &passed] {
            let above = costs[index].iter().zip(&costs[0]).map(|(own, bare)| own - bare);
            row.push(Spread::of(costs[index].clone()).to_string());
            row.push(if index == 0 {
                String::new()
            } else {
                Spread::of(above.collect()).to_string()
            });
        }
        row
    };
    print_table(
        "Nanoseconds for a 60-byte datagram under server.json, sending included. Netfilter drops \
         what passes. A veth makes an skb even of a frame that native mode drops, which a NIC does not:",
        &["", "A rule drops it", "Above no daemon", "It passes", "Above no daemon"],
        all.iter().enumerate().map(row).collect(),
    );
    Ok(())
}

/// Each contender's nanoseconds for a packet, in each round.
fn packet_costs(all: &[Contender], is_unwanted: bool) -> Result<Vec<Vec<f64>>> {
    const WARMING: usize = PACKETS_IN_A_TURN / 4;
    const SENT: u64 = (PACKET_ROUNDS * (WARMING + PACKETS_IN_A_TURN)) as u64;
    let frame = |number| {
        let ports = (if is_unwanted { CHARGEN } else { 4000 }, 80);
        let src = traffic::outside(number as u32).into();
        Packet { src, ports, payload: vec![0; 18], ..Packet::v4(UDP) }.frame()
    };
    let frames: Vec<Frame> = (0..PACKETS_IN_A_TURN).map(frame).collect();
    let frames = Vec::from_iter(&frames);

    let counter = if is_unwanted { "/drops/rule" } else { "/protocols/udp/passed" };
    let costs = take_turns(all.len(), PACKET_ROUNDS, |index| {
        // The first frames bring the contender back into the caches.
        all[index].lane.offer(&frames[..WARMING], None)?;
        all[index].lane.cost(&frames, None)
    })?;
    for Contender { lane, mode } in all {
        let sink: Value = serde_json::from_str(&lane.server.shell("nft -j reset counters"))?;
        let passed = sink["nftables"].as_array().into_iter().flatten();
        let passed: u64 = passed.filter_map(|it| it["counter"]["packets"].as_u64()).sum();
        let due = if is_unwanted && mode.is_some() { 0 } else { SENT };
        ensure!(passed == due, "{} has passed {passed} packets, and not {due}", lane.name);
        if mode.is_some() {
            let counted = lane.daemon.count(counter);
            ensure!(counted == SENT, "{} has {counted} in {counter}, and not {SENT}", lane.name);
        }
    }
    Ok(costs)
}

fn bulk(policy: &str, all: &[Contender]) -> Result<()> {
    let open = |Contender { lane, .. }: &Contender| {
        Transfer::open((&lane.client, "192.0.2.1"), (&lane.server, "192.0.2.2"), Feature::None)
    };
    let transfers: Vec<_> = all.iter().map(open).collect();
    let before: Vec<_> = all.iter().map(Counts::of).collect::<Result<_>>()?;
    let samples = take_turns(all.len(), BULK_ROUNDS, |index| {
        send(&transfers[index], BLOCKS_IN_A_TURN / 4)?;
        send(&transfers[index], BLOCKS_IN_A_TURN)
    })?;

    let (gigabytes, mut rows) = ((BLOCKS_IN_A_TURN * BLOCK_BYTES) as f64 / 1e9, Vec::new());
    for ((contender, before), turns) in all.iter().zip(before).zip(&samples) {
        let merged = Counts::of(contender)?.check_since(&before, contender)?;
        let spread = |figure: &dyn Fn(&Turn, &Turn) -> f64| {
            let figures = turns.iter().zip(&samples[0]).map(|(own, bare)| figure(own, bare));
            Spread::of(figures.collect()).to_string()
        };
        rows.push(vec![
            contender.lane.name.clone(),
            spread(&|own, _| 8e3 * gigabytes / own.elapsed.as_secs_f64()),
            spread(&|own, bare| 100.0 * bare.elapsed.div_duration_f64(own.elapsed)),
            spread(&|own, _| 1e3 * own.cpu.as_secs_f64() / gigabytes),
            format!("{merged:.1}"),
        ]);
    }
    print_table(
        &format!(
            "One TCP connection into the host under {policy}, in frames of the MTU. The CPU time \
             is both ends'. A veth has no hardware GRO to lose, and copies each frame for native \
             XDP, as the empty program shows:"
        ),
        &["", "Mbit/s", "% of no daemon", "CPU ms a GB", "Frames in a segment after GRO"],
        rows,
    );
    Ok(())
}

struct Turn {
    elapsed: Duration,
    cpu: Duration,
}

/// Sends blocks to the server, until it has read them all.
fn send(transfer: &Transfer, blocks: usize) -> Result<Turn> {
    let (block, mut buffer) = (vec![1; BLOCK_BYTES], vec![1; BLOCK_BYTES]);
    let (mut elapsed, mut reading) = (Duration::ZERO, Duration::ZERO);
    let read = || {
        (0..blocks).try_for_each(|_| (&transfer.server).read_exact(&mut buffer))?;
        anyhow::Ok(Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now()?))
    };
    // The meter leaves out this process's other threads, so the reader times itself.
    let rest = meter::cpu_time(None, || {
        std::thread::scope(|scope| {
            let (reader, start) = (scope.spawn(read), Instant::now());
            (0..blocks).try_for_each(|_| (&transfer.client).write_all(&block))?;
            reading = reader.join().expect("the reader does not panic")?;
            elapsed = start.elapsed();
            Ok(())
        })
    })?;
    Ok(Turn { elapsed, cpu: rest + reading })
}

/// What a lane's server has received so far.
struct Counts {
    frames: u64,
    bytes: u64,
    /// As TCP gets them, after GRO.
    segments: u64,
    /// By the daemon's counters, or 0.
    passed: u64,
}

impl Counts {
    fn of(Contender { lane, mode }: &Contender) -> Result<Self> {
        let link: Value =
            serde_json::from_str(&lane.server.shell(&format!("ip -s -j link show {INTERFACE}")))?;
        let received = |name| link[0]["stats64"]["rx"][name].as_u64().context("ip gives no counts");
        let stack: Value = serde_json::from_str(&lane.server.shell("nstat -asjz TcpInSegs"))?;
        Ok(Self {
            frames: received("packets")?,
            bytes: received("bytes")?,
            segments: stack["kernel"]["TcpInSegs"].as_u64().context("nstat gives no count")?,
            passed: mode.map_or(0, |_| lane.daemon.count("/protocols/tcp/passed")),
        })
    }

    /// Checks that the lane has behaved like a NIC, and that its daemon has passed each frame.
    /// Returns the frames in a segment.
    fn check_since(&self, before: &Self, Contender { lane, mode }: &Contender) -> Result<f64> {
        let (name, frames) = (&lane.name, (self.frames - before.frames) as f64);
        let length = (self.bytes - before.bytes) as f64 / frames;
        ensure!(length <= LONGEST_FRAME, "{name} has received frames of {length:.0} bytes");
        let merged = frames / (self.segments - before.segments) as f64;
        ensure!(
            (merged >= LEAST_MERGED) == (*mode != Some("generic")),
            "{name} has {merged:.1} frames in a segment, but generic mode alone should lack GRO"
        );
        let passed = (self.passed - before.passed) as f64;
        // The counts are not read at one moment, and a late retransmission may fall between them.
        ensure!(
            mode.is_none() || (passed / frames - 1.0).abs() < 0.001,
            "{name} has counted {passed} passed packets in {frames} frames"
        );
        Ok(merged)
    }
}
