//! The daemon's flags.

use std::path::{Path, PathBuf};

use crate::arguments::XdpMode;

const DEFAULT_STATE_DIR: &str = "/var/lib/sanitizer";

#[derive(clap::Args)]
pub struct Serve {
    /// An interface to filter; may be repeated
    #[arg(long = "interface", value_name = "IF", required = true)]
    pub interfaces: Vec<String>,
    /// A policy to apply at start and on SIGHUP, whenever it has changed
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// Reload the policy, its sets' files and the signatures when they change, without SIGHUP
    #[arg(long)]
    pub watch: bool,
    /// For a start at boot: wait for missing interfaces and addresses, and attach before giving up on a missing file
    #[arg(long)]
    pub before_network: bool,
    /// Where the program runs; auto takes native XDP where it can, and tc elsewhere
    #[arg(long, value_name = "MODE", default_value = "auto")]
    pub xdp_mode: XdpMode,
    /// Where policies and their history are stored [default: /var/lib/sanitizer]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// Where links and counters are pinned [default: /sys/fs/bpf/sanitizer]
    #[arg(long, value_name = "DIR")]
    pub pin_dir: Option<PathBuf>,
    /// Pin nothing, so detach on exit; and store nothing, unless --state-dir is given
    #[arg(long)]
    pub ephemeral: bool,
    #[command(flatten)]
    pub signatures: crate::signatures::Arguments,
    #[command(flatten)]
    pub events: crate::events::Arguments,
    #[command(flatten)]
    pub packet_io: crate::packet_io::Arguments,
    #[command(flatten)]
    pub tracking: crate::ids::Tracking,
    #[command(flatten)]
    pub api: crate::access::Arguments,
    #[command(flatten)]
    pub fleet: crate::fleet::Arguments,
    #[command(flatten)]
    pub sansock: crate::sansock::Arguments,
}

impl Serve {
    /// `None` if nothing is to be stored.
    pub fn state_directory(&self) -> Option<&Path> {
        self.state_dir.as_deref().or((!self.ephemeral).then_some(Path::new(DEFAULT_STATE_DIR)))
    }
}
