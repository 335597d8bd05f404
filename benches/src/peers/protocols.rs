//! Each application protocol on a mirror port under ET Open, beside Suricata.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, ensure};
use sanitizer_tests::conversation::Conversation;
use sanitizer_tests::data;
use sanitizer_tests::fuzz::web_frames::{SWITCH, UPGRADE, websocket};
use sanitizer_tests::packet::{Packet, TCP};
use sanitizer_tests::replay::Replayed;

use super::captures::{Captures, packets};
use super::detectors::{Detector, Log};
use super::intrusions::{costs, idle};
use super::spread::Spread;
use crate::driver::Driver;
use crate::{print_goal, print_table, workloads};

const PROTOCOLS: [&str; 12] = [
    "http2",
    "doh2",
    "websocket",
    "mdns",
    "quic",
    "smtp",
    "pop3",
    "ftp",
    "tftp",
    "smb",
    "dcerpc",
    "krb5",
];
const ROUNDS: usize = 7;
const ROUND_FRAMES: usize = 25_000;
const RATE: u32 = 30_000;

pub fn run(driver: &Driver) -> Result<()> {
    let Some(et_open) = workloads::rule_folder("et-open") else { return Ok(()) };
    let rules = [et_open, data::in_repository("benches/protocols.rules")];
    let (idle, mut traffic) = (idle(driver)?, traffic());
    let mut own = Detector::sanitizer(&rules, 1, Log::Alerts)?;
    let mut peer = Detector::suricata(driver, &rules, Log::Alerts)?;
    let (mut rows, mut worst) = (Vec::new(), 0.0_f64);
    for protocol in PROTOCOLS {
        let captures =
            Captures::filling(traffic.remove(protocol).unwrap_or_default(), ROUND_FRAMES);
        let (mut samples, mut sent) = ([Vec::new(), Vec::new()], 0);
        for _ in 0..ROUNDS {
            let frames = captures.next_pass();
            let costs = costs(&idle, &[&own.lane, &peer.lane], &frames, RATE)?;
            samples.iter_mut().zip(costs).for_each(|(samples, cost)| samples.push(cost));
            sent += frames.len() as u64;
        }
        let works = [own.work()?, peer.work()?];
        for work in &works {
            ensure!(work.seen >= sent, "{protocol}: packets were lost");
            ensure!(work.transactions > 0, "{protocol} was not parsed");
        }
        let [own, peer] = samples.map(Spread::of);
        let [own_alerts, peers_alerts] = works.map(|it| it.alerts.values().sum::<u64>());
        worst = worst.max(own.median / peer.median);
        rows.push(vec![
            protocol.into(),
            own.to_string(),
            peer.to_string(),
            format!("{:.2}", own.median / peer.median),
            format!("{own_alerts} / {peers_alerts}"),
        ]);
    }
    let header = ["Protocol", "Sanitizer, ns a packet", "Suricata", "Ratio", "Alerts"];
    print_table("Each protocol on a mirror port under ET Open", &header, rows);
    print_goal("The dearest protocol, Sanitizer / Suricata", worst, 1.0);
    Ok(())
}

/// By protocol: its packets in each of the public cases' captures. Those have no WebSocket.
fn traffic() -> BTreeMap<String, Vec<Vec<Packet>>> {
    let (mut traffic, mut known) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
    let groups = ["web", "mail-and-files", "windows"].map(|it| format!("eve-cases/{it}"));
    for case in groups.iter().flat_map(|it| data::public(it)) {
        let frames = data::frames_of_case(&case);
        if !frames.is_empty() && known.insert(frames.clone()) {
            for (protocol, packets) in by_protocol(&case.join("input.pcap"), &frames) {
                traffic.entry(protocol).or_default().push(packets);
            }
        }
    }
    traffic.insert("websocket".into(), vec![packets(&chat())]);
    traffic
}

fn by_protocol(capture: &Path, frames: &[Vec<u8>]) -> BTreeMap<String, Vec<Packet>> {
    let flows = Replayed::files(capture, Path::new(""), "--eve-types flow,tftp").records;
    let mut parts = BTreeMap::<_, Vec<_>>::new();
    for packet in packets(frames) {
        let (source, destination) = packet.ports;
        let protocol = flows.iter().find_map(|flow| {
            let has = |port| flow["src_port"] == port || flow["dest_port"] == port;
            flow["app_proto"].as_str().filter(|_| has(source) && has(destination))
        });
        if let Some(protocol) = protocol {
            parts.entry(protocol.trim_end_matches("-data").into()).or_default().push(packet);
        }
    }
    parts
}

fn chat() -> Vec<Vec<u8>> {
    let mut conversation = Conversation::open(Packet::v4(TCP));
    conversation.send(0, UPGRADE);
    conversation.send(1, SWITCH);
    for number in 0..50 {
        let message = format!(r#"{{"id": {number}, "text": "{}"}}"#, "some words ".repeat(number));
        conversation.send(0, &websocket(0x81, Some(*b"mask"), message.as_bytes()));
        conversation.send(1, &websocket(0x81, None, message.as_bytes()));
    }
    conversation.close()
}
