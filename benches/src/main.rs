//! Sanitizer's benchmarks.

mod connections;
mod control;
mod driver;
mod inspection;
mod packets;
mod payloads;
mod peers;
mod sets;
mod sockets;
mod workloads;

use anyhow::Result;
use clap::Parser;

/// Sanitizer's benchmarks. They touch no interface of this machine.
#[derive(Parser)]
struct Arguments {
    /// Run only these: sampling, capture, connections, control, sets, payloads, delivery, loading,
    /// sansock; peers, or of those window, flat, blocklist, classbench, suricata, growth; or a policy
    /// of the first table
    only: Vec<String>,
}

fn main() -> Result<()> {
    let Arguments { only } = Arguments::parse();
    let is_wanted = |name: &str| only.is_empty() || only.iter().any(|wanted| wanted == name);
    let driver = driver::Driver::load()?;
    packets::costs(&driver, workloads::all()?.iter().filter(|workload| is_wanted(&workload.name)))?;
    if is_wanted("sampling") {
        packets::sampling(&driver)?;
    }
    if is_wanted("capture") {
        packets::capture(&driver)?;
    }
    if is_wanted("connections") {
        connections::run(&driver)?;
    }
    if is_wanted("control") {
        control::run()?;
    }
    if is_wanted("sets") {
        sets::run(&driver)?;
    }
    if is_wanted("payloads") {
        payloads::run()?;
    }
    if is_wanted("delivery") {
        inspection::delivery()?;
    }
    if is_wanted("loading") {
        inspection::loading()?;
    }
    if is_wanted("sansock") {
        sockets::run()?;
    }
    peers::run(&driver, is_wanted)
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
