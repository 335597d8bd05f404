//! What a list of a million indicators costs to load, in a running daemon.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rand::RngExt;
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::random::Random;

use crate::control::memory_bytes;
use crate::{print_goal, print_table};

const ENTRIES: usize = 1_000_000;
const OTHER_RULE: &str = "alert dns any any -> any any (dns.query; content:\"other\"; sid:1;)\n";

type Draw = fn(&mut Random) -> String;

/// Each with its transform and type, and whether the goal is about it.
const KINDS: [(&str, Draw, &str, &str, bool); 3] = [
    ("Domains in Base64", |random| STANDARD.encode(domain(random)), "", "string", true),
    ("Domains in plain text", domain, "", "string", true),
    (
        "MD5 digests",
        |random| format!("{:032x}", random.0.random::<u128>()),
        "to_md5;",
        "md5",
        false,
    ),
];

/// Of 20 bytes on average.
fn domain(random: &mut Random) -> String {
    let letters = (0..8 + random.below(17)).map(|_| char::from(b'a' + random.below(26) as u8));
    letters.collect::<String>() + ".com"
}

pub fn run() -> Result<()> {
    let (mut rows, mut worst) = (Vec::new(), [0.0; 2]);
    for (name, draw, transform, kind, has_goal) in KINDS {
        let (_client, server) = Host::pair();
        let (mut daemon, mut random) = (Daemon::on(&server), Random::new(1));
        daemon.write("a.rules", OTHER_RULE);
        daemon.write("a.lst", String::from_iter((0..ENTRIES).map(|_| draw(&mut random) + "\n")));
        daemon.start("--interface eth0 --signatures a.rules");
        let options = format!("dns.query; {transform} dataset:isset,a,type {kind},load a.lst;");
        daemon.write(
            "a.rules",
            format!("{OTHER_RULE}alert dns any any -> any any ({options} sid:2;)"),
        );

        let before = settled_bytes(&daemon)?;
        // This makes the peak what is resident now.
        std::fs::write(format!("/proc/{}/clear_refs", daemon.pid()), "5")?;
        let start = Instant::now();
        daemon.sanctl("signatures reload").ok();
        let seconds = start.elapsed().as_secs_f64();
        let kept = (settled_bytes(&daemon)? - before) / 1e6;
        let peak = (memory_bytes(&daemon, "VmHWM")? - before) / 1e6;
        let listed = daemon.sanctl("indicators list -o json").json()["lists"][0]["listed"].take();
        ensure!(listed == ENTRIES, "{name}: {listed} entries were loaded");

        rows.push(vec![
            name.into(),
            format!("{seconds:.2}"),
            format!("{kept:.0}"),
            format!("{peak:.0}"),
        ]);
        if has_goal {
            worst = [seconds.max(worst[0]), peak.max(worst[1])];
        }
    }
    let header = ["List", "Seconds", "More resident MB", "At the peak"];
    print_table("A reload that brings a list of a million entries:", &header, rows);
    print_goal("Seconds for a million domains", worst[0], 1.0);
    print_goal("MB for a million domains, at the peak", worst[1], 100.0);
    Ok(())
}

/// An idle daemon gives its freed memory back.
fn settled_bytes(daemon: &Daemon) -> Result<f64> {
    std::thread::sleep(Duration::from_secs(3));
    memory_bytes(daemon, "VmRSS")
}
