//! How much of a large copy between real programs stays in the kernel, under ET Open.

use std::fs::File;
use std::io::{self, Read};

use anyhow::{Result, ensure};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::services::Services;

use crate::{print_goal, print_table, workloads};

const BYTES: u64 = 1 << 30;

const SMB: &str = "smbclient -s /dev/null -N //192.0.2.2/files";
const QUIC: &str = "gtlsclient --quiet --exit-on-all-streams-close --download /run 192.0.2.2 443";

pub fn run() -> Result<()> {
    let Some(rules) = workloads::rule_folder("et-open") else { return Ok(()) };
    let (client, server) = Host::pair();
    for host in [&client, &server] {
        host.shell("ethtool -K eth0 tso off gso off tx-udp-segmentation off");
    }
    let (services, mut daemon) = (Services::start(&client, &server), Daemon::on(&server));
    daemon.start(&format!("--interface eth0 --signatures {}", rules.display()));
    let mut random = File::open("/dev/urandom")?.take(BYTES);
    io::copy(&mut random, &mut File::create(services.path("files/large"))?)?;

    let put = |size: u32| {
        format!(
            "{SMB} -c 'iosize {size}; put files/large incoming/large'; mv files/incoming/large /run"
        )
    };
    let copies = [
        ("SMB download", format!("{SMB} -c 'get large /run/large'")),
        ("SMB upload", put(0)),
        ("QUIC download", format!("{QUIC} https://test/large")),
        (
            "HTTP/2 download",
            "curl -fsS --http2-prior-knowledge -o /run/large 192.0.2.2/large".into(),
        ),
        ("FTP download", "curl -fsS -o /run/large ftp://192.0.2.2/large".into()),
    ];
    let (mut rows, mut worst) = (Vec::new(), 0.0_f64);
    for (name, script) in copies {
        let before = counts(&daemon);
        services.call(&format!("{script}; cmp files/large /run/large")).ok();
        let after = counts(&daemon);
        let [all, bypassed] = [0, 1].map(|it| (after[it] - before[it]) as f64);
        ensure!(all > BYTES as f64 / 1500.0, "{name}: only {all} packets were counted");
        if name.starts_with("SMB") || name.starts_with("QUIC") {
            worst = worst.max(1.0 - bypassed / all);
        }
        rows.push(vec![name.into(), all.to_string(), format!("{:.2}%", 100.0 * bypassed / all)]);
    }
    print_table("A copy of 1 GiB under ET Open", &["Copy", "Packets", "In the kernel"], rows);
    print_goal("SMB's and QUIC's packets in user space, at worst", worst, 0.05);
    Ok(())
}

/// All packets, and those of no interest.
fn counts(daemon: &Daemon) -> [u64; 2] {
    let stats = daemon.stats();
    let interests = stats["ids"]["interests"].as_object().into_iter().flatten();
    let all = interests.filter_map(|(_, count)| count.as_u64()).sum();
    [all, stats["ids"]["interests"]["none"].as_u64().unwrap_or(0)]
}
