//! What the IDS's kernel stage costs for a payload, beside a table-driven Aho-Corasick automaton.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use aho_corasick::automaton::Automaton;
use aho_corasick::{Anchored, dfa::DFA};
use anyhow::{Context, Result, ensure};
use libbpf_rs::libbpf_sys::{XDP_DROP, XDP_PASS};
use sanitizer_abi::Named;
use sanitizer_abi::prefilter::PATTERN_BYTES;
use sanitizer_abi::steering::{Interest, Placement, Port};
use sanitizer_compiler::prefilter::{FlowFacts, Prefilter};
use sanitizer_dataplane::{Dataplane, HistorySize, PrefilterTables};
use sanitizer_ids::{Detector, Engine};
use sanitizer_policy::Ruleset;
use sanitizer_signatures::{Buffer, Direction, Signature};
use sanitizer_tests::conversation::{CLIENT, Conversation};
use sanitizer_tests::packet::{Packet, TCP};
use sanitizer_tests::random::Random;

use crate::driver::Driver;
use crate::packets::enforcing;
use crate::{print_goal, print_table, workloads};

const PAYLOADS: u32 = 1024;
const PAYLOAD_BYTES: usize = 1000;
const PACKETS_PER_ROUND: u32 = 8192;
const ENGINE_ROUNDS: usize = 7;
const STATES: usize = 0x8000;
const MATCHED: u16 = 0x8000;
/// The interface that a test run names. Nothing is attached to it.
const LOOPBACK: u32 = 1;
const OUTSIDE: &str = "198.51.100.7";
const HOME: &str = "10.0.0.7";

pub fn run() -> Result<()> {
    let driver = Driver::for_payloads(PACKETS_PER_ROUND)?;
    let (mut rows, mut dearest) = (Vec::new(), None);
    for set in ["snort3-community", "et-open"] {
        let Some(signatures) = workloads::signatures(set)? else { continue };
        let patterns = raw_patterns(&signatures);
        let mut random = Random::new(1);
        driver.put("transitions", 0, &automaton(&patterns)?)?;
        let inbound =
            Packet { ports: (50_000, 8000), ..Packet::new(TCP, OUTSIDE.parse()?, HOME.parse()?) };
        let outbound =
            Packet { ports: (50_000, 443), ..Packet::new(TCP, HOME.parse()?, OUTSIDE.parse()?) };

        let detector =
            Arc::new(Detector::new(signatures.clone(), &Default::default(), Default::default()));
        let mut on_random = f64::NAN;
        for (name, headers, near_misses) in [
            ("inbound, random", &inbound, false),
            ("outbound, random", &outbound, false),
            ("inbound, near misses", &inbound, true),
        ] {
            let frame = Packet { payload: vec![0; PAYLOAD_BYTES], ..headers.clone() }.frame();
            check_baseline(&driver, &frame, &patterns)?;
            let draw = || match near_misses {
                true => almost(&mut random, &patterns),
                false => random.bytes(PAYLOAD_BYTES),
            };
            let payloads: Vec<_> = std::iter::repeat_with(draw).take(PAYLOADS as usize).collect();
            (0..).zip(&payloads).try_for_each(|(index, it)| driver.put("payloads", index, it))?;
            let dataplane = watching(&driver, &signatures, &frame)?;
            let (baseline, [cost]) = driver.race([dataplane.program()], &frame)?;
            if near_misses {
                dearest = Some(dearest.unwrap_or(0.0_f64).max(cost / on_random));
            } else if headers.src == inbound.src {
                on_random = cost;
            }
            let stats = dataplane.stats()?;
            let watched: u64 = Interest::ALL.iter().map(|&interest| stats.interest(interest)).sum();
            ensure!(watched == stats.total().received.packets, "some packets were not watched");
            let up = watched - stats.interest(Interest::None);
            rows.push(vec![
                set.into(),
                patterns.len().to_string(),
                name.into(),
                format!("{cost:.0} / {baseline:.0}"),
                format!("{:.1}", baseline / cost),
                format!("{:.1}%", 100.0 * up as f64 / watched as f64),
                format!("{:.0}", in_user_space(&detector, headers, &payloads)?),
            ]);
        }
    }
    print_table(
        "Nanoseconds for a segment of 1,000 bytes, beside an Aho-Corasick automaton:",
        &[
            "Rules",
            "Patterns",
            "Payloads",
            "Kernel stage / automaton",
            "Times faster",
            "Of interest",
            "In user space",
        ],
        rows,
    );
    dearest.inspect(|&ratio| print_goal("Near misses / random, in the kernel", ratio, 3.0));
    Ok(())
}

/// The nanoseconds that the engine takes for each of these segments, if it is shown all of them.
fn in_user_space(detector: &Arc<Detector>, headers: &Packet, payloads: &[Vec<u8>]) -> Result<f64> {
    let mut conversation = Conversation::open(headers.clone());
    payloads.iter().for_each(|payload| conversation.send(CLIENT, payload));
    let mut best = Duration::MAX;
    for _ in 0..ENGINE_ROUNDS {
        let mut engine = Engine::new(detector.clone(), Default::default(), Default::default());
        let start = Instant::now();
        for frame in &conversation.frames {
            engine.inspect(&sanitizer_ids::Packet { frame, ..Default::default() }, &mut |_| {});
        }
        best = best.min(start.elapsed());
        let counters = engine.counters();
        ensure!(
            counters.tracking.flows_created == 1 && counters.tracking.stream_strays == 0,
            "the stream broke"
        );
    }
    Ok(best.as_nanos() as f64 / payloads.len() as f64)
}

/// The fast patterns on raw payload, cut to what the kernel stage compares.
fn raw_patterns(signatures: &[Signature]) -> Vec<&[u8]> {
    let fast = signatures.iter().filter_map(Signature::fast_pattern);
    let raw =
        fast.filter(|(within, _)| within.buffer == Buffer::PAYLOAD).map(|(_, it)| it.fast_bytes());
    let mut patterns: Vec<_> = raw.map(|bytes| &bytes[..bytes.len().min(PATTERN_BYTES)]).collect();
    patterns.sort_unstable();
    patterns.dedup();
    patterns
}

/// Patterns end to end, each with one byte wrong.
fn almost(random: &mut Random, patterns: &[&[u8]]) -> Vec<u8> {
    let mut payload = Vec::new();
    while payload.len() < PAYLOAD_BYTES {
        let mut pattern = random.pick(patterns).to_vec();
        let wrong = random.pick(&[0, pattern.len() - 1]);
        pattern[wrong] ^= 0x55;
        payload.extend(pattern);
    }
    payload.truncate(PAYLOAD_BYTES);
    payload
}

/// The table, with the states nearest the start first, as they are the ones in use.
fn automaton(patterns: &[&[u8]]) -> Result<Vec<u8>> {
    let dfa = DFA::builder().ascii_case_insensitive(true).prefilter(false).build(patterns)?;
    let mut states = vec![dfa.start_state(Anchored::No)?];
    let (mut numbers, mut table) = (HashMap::from([(states[0], 0)]), Vec::new());
    while let Some(&state) = states.get(table.len() / (256 * size_of::<u16>())) {
        for byte in 0..=u8::MAX {
            let next = dfa.next_state(Anchored::No, state, byte);
            let number = *numbers.entry(next).or_insert_with(|| {
                states.push(next);
                states.len() as u16 - 1
            });
            ensure!(states.len() <= STATES, "the automaton has too many states");
            table.extend((number | if dfa.is_match(next) { MATCHED } else { 0 }).to_ne_bytes());
        }
    }
    table.resize(STATES * 256 * size_of::<u16>(), 0);
    Ok(table)
}

/// A fast baseline means nothing if it finds nothing.
fn check_baseline(driver: &Driver, frame: &[u8], patterns: &[&[u8]]) -> Result<()> {
    let longest = patterns.iter().max_by_key(|pattern| pattern.len()).context("no patterns")?;
    let clean = (0..=u8::MAX)
        .find(|&byte| !patterns.iter().any(|it| it.iter().all(|b| b.eq_ignore_ascii_case(&byte))));
    let mut payload = vec![clean.context("every byte is a pattern")?; PAYLOAD_BYTES];
    for expected in [XDP_PASS, XDP_DROP] {
        (0..PAYLOADS).try_for_each(|index| driver.put("payloads", index, &payload))?;
        ensure!(
            driver.run_once(driver.program("baseline")?.as_fd(), frame)? == expected,
            "the automaton is wrong"
        );
        payload[PAYLOAD_BYTES - longest.len()..].copy_from_slice(longest);
    }
    Ok(())
}

/// An instance in which the frame's flow has been bypassed, as if by a worker that is never late.
fn watching(driver: &Driver, signatures: &[Signature], frame: &[u8]) -> Result<Dataplane> {
    let (dataplane, _) = enforcing(&Ruleset::default())?;
    let (steering, mut prefilter) = (dataplane.steering(), Prefilter::compile(signatures));
    let flows = steering.flows(1024)?;
    steering.select(Some(&PrefilterTables::new(prefilter.image(1))?))?;
    steering.set_port(
        LOOPBACK,
        Some(Port { placement: Placement::Host as u32, ..Default::default() }),
    )?;

    let (rings, mut first) = (steering.rings(1)?, None);
    driver.run_once(dataplane.program(), frame)?;
    rings[0].reader(|metadata, _| first = Some(*metadata))?();
    // With no ring, a hit costs its search alone.
    steering.rings(0)?;

    let metadata = first.context("a flow's first packet was not punted")?;
    let flow = flows.of(&metadata).context("the packet has no flow")?;
    let (protocol, mut ends) = flow.endpoints();
    let is_swapped = ends[0].port() < ends[1].port();
    ends.sort_by_key(|end| std::cmp::Reverse(end.port()));
    let [client, server] = ends;
    let facts = FlowFacts {
        variables: 0,
        protocol,
        client,
        server,
        application: None,
        ignores_payload: false,
        sent: [1 << 20; 2],
    };
    let mut scopes = Direction::BOTH.map(|direction| prefilter.scopes.of(&facts, direction));
    scopes.rotate_left(is_swapped.into());
    flow.set_scopes(1, || scopes);
    [0, 1].into_iter().for_each(|side| flow.set_history(side, Some(HistorySize::Long)));
    flow.bypass(1, metadata.serial + (1 << 30));
    Ok(dataplane)
}
