//! The daemon.

mod access;
mod alerts;
mod apart;
mod arguments;
mod boot;
mod capture;
mod daemon;
mod doctor;
mod engine;
mod fleet;
mod flow_pressure;
mod inspection;
mod interfaces;
mod listen;
mod losses;
mod policy_file;
mod reload;
mod replay;
mod sansock;
mod serve;
mod services;
mod sets;
mod signatures;
mod stamp;
mod store;
mod supervisor;
mod upkeep;

use std::path::Path;
use std::process::ExitCode;

use sanitizer_dataplane::Pins;

use arguments::{Arguments, Command};

/// glibc's allocator keeps, for each thread, most of the memory that a commit or a reload has freed.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let arguments: Arguments = sanitizer_cli::parse();
    arguments.logging.start();

    let result = match &arguments.command {
        None => serve::run(&arguments.serve),
        Some(Command::Replay(replay)) => replay::run(replay),
        Some(Command::Detach { pin_dir, .. }) => detach(pin_dir),
        Some(Command::Doctor(doctor)) => doctor::run(doctor),
    };
    result.map_or_else(
        |error| {
            let cause = format!("{error:#}");
            supervisor::failed(&cause);
            arguments.logging.last_words("sanitizerd", &cause);
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn detach(directory: &Path) -> anyhow::Result<()> {
    let interfaces = match directory.try_exists() {
        Ok(false) => Vec::new(),
        _ => Pins::open(directory)?.clear()?,
    };
    if interfaces.is_empty() {
        eprintln!("no interface is pinned in {}", directory.display());
    }
    for interface in interfaces {
        eprintln!("detached from {interface}");
    }
    Ok(())
}
