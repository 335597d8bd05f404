//! Sanitizer's benchmarks.

mod connections;
mod control;
mod copies;
mod driver;
mod floods;
mod indicators;
mod inspection;
mod modes;
mod packets;
mod payloads;
mod peers;
mod sets;
mod sockets;
mod workloads;

use anyhow::{Result, bail};
use clap::Parser;

use crate::driver::Driver;

/// Sanitizer's benchmarks. They touch no interface of this machine.
#[derive(Parser)]
struct Arguments {
    /// Run only these: sampling, capture, floods, connections, control, sets, payloads, delivery, loading,
    /// indicators, copies, sansock, modes; peers, or of those window, flat, blocklist, classbench, synproxy, outbound, suricata, records, protocols, growth; or a
    /// policy of the first table
    only: Vec<String>,
}

type Benchmark = fn(&Driver) -> Result<()>;

const ALONE: [(&str, Benchmark); 13] = [
    ("sampling", packets::sampling),
    ("capture", packets::capture),
    ("floods", floods::run),
    ("connections", connections::run),
    ("control", |_| control::run()),
    ("sets", sets::run),
    ("payloads", |_| payloads::run()),
    ("delivery", |_| inspection::delivery()),
    ("loading", |_| inspection::loading()),
    ("indicators", |_| indicators::run()),
    ("copies", |_| copies::run()),
    ("sansock", |_| sockets::run()),
    ("modes", modes::run),
];

fn main() -> Result<()> {
    let Arguments { only } = Arguments::parse();
    let workloads = workloads::all()?;
    let mut known = vec!["peers"];
    known.extend(ALONE.iter().chain(&peers::ALL).map(|(name, _)| name));
    known.extend(workloads.iter().map(|workload| workload.name.as_str()));
    if let Some(unknown) = only.iter().find(|name| !known.contains(&name.as_str())) {
        bail!("there is no benchmark {unknown:?}; there are: {}", known.join(", "));
    }

    let is_wanted = |name: &str| only.is_empty() || only.iter().any(|wanted| wanted == name);
    let driver = Driver::load()?;
    packets::costs(&driver, workloads.iter().filter(|workload| is_wanted(&workload.name)))?;
    let alone = ALONE.iter().filter(|(name, _)| is_wanted(name));
    let peers = peers::ALL.iter().filter(|(name, _)| is_wanted("peers") || is_wanted(name));
    alone.chain(peers).try_for_each(|(_, benchmark)| benchmark(&driver))
}

/// Prints a table in Markdown, unless it has no rows.
fn print_table(title: &str, header: &[&str], rows: Vec<Vec<String>>) {
    if !rows.is_empty() {
        let mut table = comfy_table::Table::new();
        table.load_style(comfy_table::presets::ASCII_MARKDOWN).set_header(header).add_rows(rows);
        println!("{title}\n\n{table}\n");
    }
}

/// Says whether a ratio is within its bound.
fn print_goal(what: &str, ratio: f64, most: f64) {
    let verdict = if ratio <= most { "held" } else { "MISSED" };
    println!("{what}: {ratio:.3}, of at most {most}: {verdict}\n");
}
