//! Public captures, with the alerts that Suricata 7 raises on them.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use pcap_parser::{Block, Linktype, PcapBlockOwned, PcapError};
use sanitizer_ids::{Alert, Detector, Engine, Packet, Settings};
use sanitizer_signatures::{Variables, files, load};
use serde_json::Value;

/// The cases that do not give Suricata's alerts, and why.
const EXCEPTIONS: &[(&str, &str)] = &[
    (
        "dns-tls/dns--task-7018-dns-ips-stream-rule",
        "inline, Suricata reports a match again with each packet while it is in the window",
    ),
    (
        "flow/eve-payload-03-tcp-exact-overlap-ips",
        "inline, Suricata rewrites a contradicting segment and matches it again; here it is dropped",
    ),
];

/// The entries of a folder of public data. If it is missing there are none, and CI fails.
fn public(folder: &str) -> Vec<PathBuf> {
    let default = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data");
    let folder =
        std::env::var_os("SANITIZER_TEST_DATA").map_or(default, PathBuf::from).join(folder);
    let Ok(entries) = folder.read_dir() else {
        assert!(std::env::var_os("CI").is_none(), "{} is missing", folder.display());
        // Written past the test harness, which would hide it.
        let note = format!("skipped: {} is missing; set SANITIZER_TEST_DATA\n", folder.display());
        std::io::Write::write_all(&mut std::io::stderr(), note.as_bytes()).unwrap();
        return Vec::new();
    };
    let mut entries: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    entries.sort();
    entries
}

fn frames(capture: &Path) -> Vec<(Duration, Vec<u8>)> {
    let mut reader = pcap_parser::create_reader(1 << 20, File::open(capture).unwrap()).unwrap();
    let (mut frames, mut link) = (Vec::new(), Linktype::ETHERNET);
    loop {
        let (length, block) = match reader.next() {
            Ok(next) => next,
            Err(PcapError::Incomplete(_)) => {
                reader.refill().unwrap();
                continue;
            }
            Err(_) => return frames,
        };
        match block {
            PcapBlockOwned::LegacyHeader(header) => link = header.network,
            PcapBlockOwned::Legacy(record) => {
                let micros = u64::from(record.ts_sec) * 1_000_000 + u64::from(record.ts_usec);
                frames.push((Duration::from_micros(micros), as_ethernet(link, record.data)));
            }
            PcapBlockOwned::NG(Block::EnhancedPacket(block)) => {
                let micros = u64::from(block.ts_high) << 32 | u64::from(block.ts_low);
                let frame = block.data[..block.caplen as usize].to_vec();
                frames.push((Duration::from_micros(micros), frame));
            }
            _ => {}
        }
        reader.consume(length);
    }
}

fn as_ethernet(link: Linktype, data: &[u8]) -> Vec<u8> {
    let packet = match link {
        Linktype::ETHERNET => return data.to_vec(),
        Linktype::NULL => &data[4..],
        Linktype::LINUX_SLL => &data[16..],
        _ => data,
    };
    let ether_type = if packet[0] >> 4 == 6 { [0x86, 0xdd] } else { [0x08, 0x00] };
    [&[0; 12][..], &ether_type, packet].concat()
}

fn detector(rules: &Path, variables: &Variables) -> Arc<Detector> {
    let loaded = load(&files::read(&[rules]).unwrap(), variables);
    Arc::new(Detector::new(loaded.signatures, &loaded.thresholds, variables.home_net()))
}

/// How often each sid alerts.
fn replay(capture: &Path, detector: Arc<Detector>, options: &[Value]) -> BTreeMap<String, u64> {
    let has = |option: &str| options.iter().any(|it| it == option);
    let settings = Settings { midstream: has("midstream"), ..Settings::default() };
    let mut engine = Engine::new(detector, Arc::default(), settings);
    let mut counts = BTreeMap::new();
    let mut sink = |alert: &Alert<'_>| {
        *counts.entry(alert.to_eve()["alert"]["signature_id"].to_string()).or_default() += 1;
    };
    for (time, frame) in frames(capture) {
        let (inline, separate_vlans) = (has("ips"), true);
        engine.inspect(
            &Packet { time, frame: &frame, inline, separate_vlans, ..Packet::default() },
            &mut sink,
        );
    }
    engine.finish(&mut sink);
    counts
}

fn read_json(path: &Path) -> Value {
    serde_json::from_reader(File::open(path).unwrap()).unwrap()
}

fn counts(expected: &Value) -> BTreeMap<String, u64> {
    let all = expected.as_object().unwrap().iter();
    all.map(|(sid, count)| (sid.clone(), count.as_u64().unwrap())).filter(|it| it.1 > 0).collect()
}

#[test]
fn the_cases_give_the_alerts_that_suricata_does() {
    let groups = ["packet", "flow", "http", "dns-tls"];
    let mut surprises = Vec::new();
    for case in groups.iter().flat_map(|group| public(&format!("ids-cases/{group}"))) {
        let expected = read_json(&case.join("expected.json"));
        let home_net = format!("HOME_NET={}", expected["home_net"].as_str().unwrap());
        let detector = detector(&case.join("test.rules"), &Variables::new([home_net]).unwrap());
        let alerts =
            replay(&case.join("input.pcap"), detector, expected["options"].as_array().unwrap());
        let expected = counts(&expected["alerts"]);
        if (alerts == expected) == EXCEPTIONS.iter().any(|(name, _)| case.ends_with(name)) {
            surprises.push(format!("{}: {alerts:?}, Suricata {expected:?}", case.display()));
        }
    }
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
}

#[test]
fn et_open_raises_no_false_alarms() {
    let captures = public("captures");
    let Some(list) = captures.iter().find(|it| it.ends_with("et_open_alerts.json")) else { return };
    let detector = detector(&list.with_file_name("../rules/et-open"), &Variables::default());
    for (name, expected) in read_json(list).as_object().unwrap() {
        assert_eq!(
            replay(&list.with_file_name(name), detector.clone(), &[]),
            counts(expected),
            "{name}"
        );
    }
}
