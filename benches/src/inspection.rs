//! The IDS in a real daemon: what its workers keep up with, and what its signatures cost to load.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::packet::{Packet, UDP};
use sanitizer_tests::random::Random;

use crate::control::memory_bytes;
use crate::{print_table, workloads};

const PACKETS_PER_SECOND: u32 = 100_000;
const PACKETS: u32 = 5 * PACKETS_PER_SECOND;
const BURST: u32 = 50;
const FLOWS: u16 = 500;
const RELOADS: usize = 50;
/// Every packet holds the pattern, and none the rest.
const SUSPECT: &str =
    r#"alert udp any any -> any any (content:"suspect pattern"; pcre:"/^!/R"; sid:1;)"#;

fn suspect_frames() -> Vec<Vec<u8>> {
    let mut random = Random::new(1);
    let frame = |port| {
        let payload = [random.bytes(500), b"suspect pattern?".into(), random.bytes(484)].concat();
        Packet { ports: (10_000 + port, 9), payload, ..Packet::v4(UDP) }.frame()
    };
    (0..FLOWS).map(frame).collect()
}

fn daemon_with(arguments: &str) -> (Daemon, Host, Duration) {
    let (client, server) = Host::pair();
    let mut daemon = Daemon::on(&server);
    daemon.write("suspect.rules", SUSPECT);
    let start = Instant::now();
    daemon.start(&format!("--interface eth0 --signatures suspect.rules {arguments}"));
    (daemon, client, start.elapsed())
}

pub fn delivery() -> Result<()> {
    let Some(rules) = workloads::rule_folder("snort3-community") else { return Ok(()) };
    let row = |placement: &str| {
        let arguments =
            format!("--signatures {} --ids {placement} --force-mirror", rules.display());
        let ((daemon, client, _), frames) = (daemon_with(&arguments), suspect_frames());
        let (wire, start) = (client.wire("eth0"), Instant::now());
        for (index, frame) in (0..PACKETS).zip(frames.iter().cycle()) {
            if index % BURST == 0 {
                let due = start + Duration::from_secs(index.into()) / PACKETS_PER_SECOND;
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
            }
            wire.send(frame);
        }
        let rate = f64::from(PACKETS) / start.elapsed().as_secs_f64();
        std::thread::sleep(Duration::from_secs(1));

        let stats = daemon.stats();
        let count = |pointer: &str| stats.pointer(pointer).and_then(|it| it.as_u64()).unwrap_or(0);
        let (suspect, lost) = (count("/ids/interests/pattern"), count("/ids/uninspected"));
        ensure!(count("/ids/counters/packets") + lost >= suspect, "packets vanished uncounted");
        Ok(vec![
            placement.into(),
            format!("{rate:.0}"),
            PACKETS.to_string(),
            suspect.to_string(),
            lost.to_string(),
        ])
    };
    print_table(
        "Suspect datagrams of 1,000 bytes over a veth pair, under the Snort 3 community rules:",
        &["Placement", "Packets a second", "Sent", "Suspect", "Lost"],
        ["host", "inline", "mirror"].into_iter().map(row).collect::<Result<_>>()?,
    );
    Ok(())
}

pub fn loading() -> Result<()> {
    let Some(rules) = workloads::rule_folder("et-open") else { return Ok(()) };
    let (daemon, client, start) = daemon_with(&format!("--signatures {}", rules.display()));
    let megabytes = |field| memory_bytes(&daemon, field).map(|bytes| format!("{:.0}", bytes / 1e6));
    let seconds = |time: Duration| format!("{:.2}", time.as_secs_f64());
    let mut rows = vec![vec![
        "The daemon's start".into(),
        seconds(start),
        megabytes("VmRSS")?,
        megabytes("VmHWM")?,
    ]];

    let flood = client.wire("eth0").flood(suspect_frames().remove(0));
    for reload in 1..=RELOADS {
        daemon.write("suspect.rules", SUSPECT.replace("sid:1", &format!("rev:{reload}; sid:1")));
        let start = Instant::now();
        daemon.sanctl("signatures reload").ok();
        if [1, 10, RELOADS].contains(&reload) {
            let time = seconds(start.elapsed());
            std::thread::sleep(Duration::from_secs(3));
            rows.push(vec![
                format!("Reload {reload}, under traffic"),
                time,
                megabytes("VmRSS")?,
                megabytes("VmHWM")?,
            ]);
        }
    }
    flood.stop();
    print_table("Loading ET Open:", &["Step", "Seconds", "Resident MB", "Peak MB"], rows);
    Ok(())
}
