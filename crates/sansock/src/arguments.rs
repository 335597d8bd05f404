//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::sockets::Listen;
use crate::{attach, flags, knock};

/// Starts a program with a firewall on its own sockets.
///
/// The program gets the sockets by systemd's socket activation protocol. It is not started unless
/// each has a locked filter.
#[derive(clap::Parser)]
#[command(version, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Arguments {
    #[command(flatten)]
    pub start: Start,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Knock on a host's ports
    Knock(knock::Client),
}

#[derive(clap::Args)]
pub struct Start {
    /// A socket to open; may be repeated. [::] takes IPv4 too, except with tcp6: or udp6:
    #[arg(long, value_name = "[NAME=]tcp:HOST:PORT|udp:HOST:PORT")]
    pub listen: Vec<Listen>,
    /// Run the program as this user
    #[arg(long, value_name = "USER")]
    pub user: Option<String>,
    /// Attach the eBPF socket filter in this object file, in place of rules
    #[arg(long, value_name = "FILE.o", conflicts_with_all = ["Flags", "knocks", "method"])]
    pub program: Option<PathBuf>,
    /// Leave a socket from systemd as it is if an earlier start has locked a filter on it
    #[arg(long, conflicts_with = "knocks")]
    pub keep_locked: bool,
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "PROGRAM")]
    pub command_line: Vec<OsString>,
    #[command(flatten)]
    pub attach: attach::Options,
    #[command(flatten)]
    pub flags: flags::Flags,
    #[command(flatten)]
    pub knocking: knock::Knocking,
}
