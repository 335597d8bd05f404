//! The daemon.

mod access;
mod arguments;
mod bans;
mod blocking;
mod daemon;
mod doctor;
mod engine;
mod events;
mod failure;
mod files;
mod fleet;
mod floods;
mod ids;
mod indicators;
#[cfg(test)]
mod layout;
mod lifecycle;
mod model;
mod offload;
mod packet_io;
mod policy_file;
mod replay;
mod sansock;
mod services;
mod sets;
mod signatures;
mod store;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use sanitizer_cli::{Config, Logging};
use sanitizer_dataplane::Pins;

use arguments::DEFAULT_PIN_DIR;
use lifecycle::Serve;

/// glibc's allocator keeps, for each thread, most of the memory that a commit or a reload has freed.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Repairs and filters packets at XDP, before the Linux stack sees them.
///
/// Filtering goes on after the daemon stops, until `sanitizerd detach`.
#[derive(clap::Parser)]
#[command(version, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
struct Arguments {
    #[command(flatten)]
    config: Config,
    #[command(flatten)]
    serve: Serve,
    #[command(flatten)]
    logging: Logging,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run a capture through the kernel program, touching no interface
    Replay(Box<replay::Arguments>),
    /// Check the host and its interfaces, and say how to fix what is amiss; changes nothing
    Doctor(doctor::Arguments),
    /// Take the program off the interfaces where a stopped daemon left it
    Detach {
        /// The daemon's --pin-dir
        #[arg(long, value_name = "DIR", default_value = DEFAULT_PIN_DIR)]
        pin_dir: PathBuf,
        #[command(flatten)]
        config: Config,
    },
}

fn main() -> ExitCode {
    let arguments: Arguments = sanitizer_cli::parse();
    arguments.logging.start();

    let result = match &arguments.command {
        None => lifecycle::run(&arguments.serve),
        Some(Command::Replay(replay)) => replay::run(replay),
        Some(Command::Detach { pin_dir, .. }) => detach(pin_dir),
        Some(Command::Doctor(doctor)) => doctor::run(doctor),
    };
    result.map_or_else(
        |error| {
            let cause = format!("{error:#}");
            lifecycle::supervisor::failed(&cause);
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
