//! How much of a large copy between real programs stays in the kernel, under ET Open.

use std::fs::File;
use std::io::{self, Read};

use anyhow::{Result, ensure};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::services::Services;

use crate::{print_goal, print_table, workloads};

const BYTES: u64 = 1 << 30;
const FRAME_BYTES: u64 = 1514;
/// In Gbit/s. The programs and both daemons share the cores, and do not reach the second.
const RATES: [u32; 2] = [1, 10];

const SMB: &str = "smbclient -s /dev/null -N //192.0.2.2/files";
const QUIC: &str = "gtlsclient --quiet --exit-on-all-streams-close --download /run 192.0.2.2 443";

pub fn run() -> Result<()> {
    let Some(rules) = workloads::rule_folder("et-open") else { return Ok(()) };
    let (client, server) = Host::pair();
    for host in [&client, &server] {
        host.shell("ethtool -K eth0 tso off gso off tx-udp-segmentation off");
    }
    let services = Services::start(&client, &server);
    let daemons = [&client, &server].map(|host| {
        let mut daemon = Daemon::on(host);
        let rules = rules.display();
        daemon.start(&format!("--interface eth0 --var HOME_NET=192.0.2.0/24 --signatures {rules}"));
        daemon
    });
    let mut random = File::open("/dev/urandom")?.take(BYTES);
    io::copy(&mut random, &mut File::create(services.path("files/large"))?)?;

    let get = |size: u32| format!("{SMB} -c 'iosize {size}; get large /run/large'");
    let put = |size: u32| {
        format!(
            "{SMB} -c 'iosize {size}; put files/large incoming/large'; mv files/incoming/large /run"
        )
    };
    let copies = [
        ("SMB download", get(0)),
        ("SMB upload", put(0)),
        ("SMB download in reads of 1 MiB", get(1 << 20)),
        ("SMB upload in writes of 1 MiB", put(1 << 20)),
        ("QUIC download", format!("{QUIC} https://test/large")),
        (
            "HTTP/2 download",
            "curl -fsS --http2-prior-knowledge -o /run/large 192.0.2.2/large".into(),
        ),
        ("FTP download", "curl -fsS -o /run/large ftp://192.0.2.2/large".into()),
    ];
    let (mut rows, mut worst) = (Vec::new(), 0.0_f64);
    for (rate, (name, script)) in
        RATES.iter().flat_map(|it| copies.iter().map(move |copy| (it, copy)))
    {
        for host in [&client, &server] {
            host.shell(&format!(
                "tc qdisc replace dev eth0 root tbf rate {rate}gbit burst 256k latency 20ms"
            ));
        }
        let before = daemons.each_ref().map(Counts::of);
        services.call(&format!("{script}; cmp files/large /run/large")).ok();
        let mut row = vec![name.to_string(), rate.to_string()];
        for (daemon, before) in daemons.iter().zip(before) {
            let after = Counts::of(daemon);
            ensure!(after.punted_bytes > before.punted_bytes, "{name} was not seen");
            let lost = (after.lost - before.lost) * FRAME_BYTES;
            let share = (after.punted_bytes - before.punted_bytes + lost) as f64 / BYTES as f64;
            if name.starts_with("SMB") || name.starts_with("QUIC") {
                worst = worst.max(share);
            }
            row.push(format!("{:.2}%", 100.0 * (1.0 - share).max(0.0)));
        }
        rows.push(row);
    }
    let header = ["Copy", "Link, Gbit/s", "In the client's kernel", "In the server's"];
    print_table("A copy of 1 GiB under ET Open", &header, rows);
    print_goal("SMB's and QUIC's bytes in user space, at worst", worst, 0.05);
    Ok(())
}

struct Counts {
    punted_bytes: u64,
    /// Packets that user space was to see, and has not.
    lost: u64,
}

impl Counts {
    fn of(daemon: &Daemon) -> Self {
        Self {
            punted_bytes: daemon.count("/ids/counters/bytes"),
            lost: daemon.count("/ids/uninspected"),
        }
    }
}
