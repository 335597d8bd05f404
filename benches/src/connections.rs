//! What the profiles, an audit and connection tracking add to a packet's cost.

use anyhow::{Result, ensure};
use rand::RngExt;
use sanitizer_dataplane::{Dataplane, Flows};
use sanitizer_policy::PacketVerdict;
use sanitizer_policy::{Host, Ruleset, State};
use sanitizer_tests::conversation::Conversation;
use sanitizer_tests::kernel::policy;
use sanitizer_tests::packet::{ACK, Packet, SYN, TCP};
use sanitizer_tests::random::Random;

use crate::driver::{Driver, FRAMES};
use crate::packets::enforcing;
use crate::print_table;

const FLOWS: usize = 100_000;
const STATEFUL: &str = r#""default_action": "drop", "rules": [
    {"state": ["established", "related"], "action": "pass"},
    {"state": "new", "protocol": "tcp", "action": "pass"}]"#;
const TIMESTAMPS: [u8; 12] = [1, 1, 8, 10, 0, 0, 0, 1, 0, 0, 0, 2];
const LINUX_SYN: [u8; 20] = [2, 4, 5, 180, 4, 2, 8, 10, 0, 0, 0, 1, 0, 0, 0, 0, 1, 3, 3, 7];

fn instance(members: &str) -> Result<Dataplane> {
    Ok(enforcing(&Ruleset::new([&policy(members)]))?.0)
}

/// Segments of different connections, between ordinary addresses.
fn segments(count: usize) -> Vec<Packet> {
    let mut random = Random::new(1);
    let segment = |_| {
        let [src, dst] = [10, 172].map(|network| {
            let [a, b, c]: [u8; 3] = random.0.random();
            [network, a, b, c].into()
        });
        Packet { ports: random.0.random(), ..Packet::new(TCP, src, dst) }
    };
    (0..count).map(segment).collect()
}

fn row(name: &str, cost: f64, scan: f64) -> Vec<String> {
    vec![name.into(), format!("{cost:.0} / {scan:.0}"), format!("{:.2}", cost / scan)]
}

pub fn run(driver: &Driver) -> Result<()> {
    print_table(
        "Nanoseconds that `scrub` adds to an empty policy, beside the linear scan:",
        &["Scrub, and packets", "Added / scan", "Ratio"],
        profiles(driver)?,
    );
    print_table(
        &format!("Nanoseconds a packet under a stateful policy, with {FLOWS} flows tracked:"),
        &["Packets", "Whole cost / scan", "Ratio"],
        tracking(driver)?,
    );
    Ok(())
}

fn profiles(driver: &Driver) -> Result<Vec<Vec<String>>> {
    let instances = [
        instance("")?,
        instance(r#""scrub": {"profile": "safe"}"#)?,
        instance(r#""scrub": {"profile": "safe", "audit": true}"#)?,
        instance(r#""scrub": {"profile": "strict"}"#)?,
    ];
    let programs = instances.each_ref().map(Dataplane::program);
    let frames = |flags, options: &[u8], payload: usize| -> Vec<_> {
        let frame = |packet| {
            Packet { flags, options: options.into(), payload: vec![0; payload], ..packet }.frame()
        };
        segments(FRAMES).into_iter().map(frame).collect()
    };
    // These fill the driver's frames, or `strict` would have padding to trim.
    let (scan, [empty, safe, audited, strict]) =
        driver.measure(programs, &frames(ACK, &TIMESTAMPS, 14))?;
    let syns = frames(SYN, &LINUX_SYN, 0);
    let (syn_scan, [syn_empty, syn_safe]) = driver.measure([programs[0], programs[1]], &syns)?;
    let rows = vec![
        row("safe: data with timestamps", safe - empty, scan),
        row("safe: SYNs with five options", syn_safe - syn_empty, syn_scan),
        row("safe, audited: data", audited - empty, scan),
        row("strict: data", strict - empty, scan),
    ];
    for instance in &instances {
        ensure!(
            instance.stats()?.total().packets(PacketVerdict::Drop) == 0,
            "the frames were dropped"
        );
    }
    Ok(rows)
}

fn tracking(driver: &Driver) -> Result<Vec<Vec<String>>> {
    // Only loose tracking follows a handshake of which both directions are received.
    let mut dataplane = instance(&format!(r#""tracking": "loose", {STATEFUL}"#))?;
    let firsts = segments(FLOWS);
    for some in firsts.chunks(FRAMES / 3) {
        let handshakes = some.iter().flat_map(|first| Conversation::open(first.clone()).frames);
        driver.feed(dataplane.program(), &handshakes.collect::<Vec<_>>())?;
    }
    let strict = Ruleset::new([&policy(STATEFUL)]);
    let tables = sanitizer_compiler::compile(&strict, &Host::default())?.tables;
    let generation = dataplane.prepare(&strict, tables)?;
    dataplane.commit(generation)?;
    let tracked =
        dataplane.tracked_flows().map_or(0, |table| table.connections(Flows::now(), 0).count());
    // Now and then a flow finds both of its buckets full.
    ensure!(tracked >= FLOWS - 10, "only {tracked} flows are tracked");

    let mut rows = Vec::new();
    let kinds =
        [("established", 0, State::Established), ("out of window", 1 << 30, State::Invalid)];
    for (name, distance, state) in kinds {
        let spread = firsts.iter().step_by(FLOWS / FRAMES).take(FRAMES);
        let next = |first: &Packet| {
            let (sequence, acknowledgment) =
                (first.sequence + 1 + distance, first.acknowledgment + 1);
            Packet { sequence, acknowledgment, ..first.clone() }.frame()
        };
        let before = dataplane.stats()?;
        let (scan, [cost]) =
            driver.measure([dataplane.program()], &spread.map(next).collect::<Vec<_>>())?;
        let after = dataplane.stats()?;
        let received = after.total().received.packets - before.total().received.packets;
        let in_state = after.state(state) - before.state(state);
        ensure!(in_state >= received - received / 500, "only {in_state} packets were {state}");
        rows.push(row(name, cost, scan));
    }
    Ok(rows)
}
