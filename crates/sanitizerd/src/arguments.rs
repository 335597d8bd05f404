//! The command line.

use std::path::{Path, PathBuf};

use sanitizer_api::DEFAULT_SERVER;
use sanitizer_cli::{Config, Logging};
use sanitizer_dataplane::Mode;

use crate::listen::Address;

pub const DEFAULT_STATE_DIR: &str = "/var/lib/sanitizer";
pub const DEFAULT_PIN_DIR: &str = "/sys/fs/bpf/sanitizer";

/// Repairs and filters packets at XDP, before the Linux stack sees them.
///
/// Filtering goes on after the daemon stops, until `sanitizerd detach`.
#[derive(clap::Parser)]
#[command(version, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Arguments {
    #[command(flatten)]
    config: Config,
    #[command(flatten)]
    pub serve: Serve,
    #[command(flatten)]
    pub logging: Logging,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a capture through the kernel program, touching no interface
    Replay(Box<crate::replay::Arguments>),
    /// Check the host and its interfaces, and say how to fix what is amiss; changes nothing
    Doctor(crate::doctor::Arguments),
    /// Take the program off the interfaces where a stopped daemon left it
    Detach {
        /// The daemon's --pin-dir
        #[arg(long, value_name = "DIR", default_value = DEFAULT_PIN_DIR)]
        pin_dir: PathBuf,
        #[command(flatten)]
        config: Config,
    },
}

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
    pub inspection: crate::inspection::Arguments,
    #[command(flatten)]
    pub api: Api,
    #[command(flatten)]
    pub fleet: crate::fleet::Arguments,
    #[command(flatten)]
    pub sansock: crate::sansock::Arguments,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "API")]
pub struct Api {
    /// Where to serve gRPC; may be repeated
    #[arg(long, value_name = "unix:PATH|HOST:PORT", default_value = DEFAULT_SERVER)]
    pub listen: Vec<Address>,
    /// Open the Unix socket to this group too, with full rights
    #[arg(long, value_name = "GROUP")]
    pub socket_group: Option<String>,
    /// Refuse this user every write on the Unix socket; may be repeated
    #[arg(long, value_name = "USER")]
    pub read_only_user: Vec<String>,
    /// The daemon's certificate chain for TCP, in PEM
    #[arg(long, value_name = "FILE", requires_all = ["tls_key", "access"])]
    pub tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// The authority that signs client certificates, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_client_ca: Option<PathBuf>,
    /// Who may call over TCP, and what each may do
    #[arg(long, value_name = "FILE")]
    pub access: Option<PathBuf>,
    /// Serve TCP without TLS, on loopback only. Without --access, any local user has full rights
    #[arg(long, conflicts_with = "tls_cert")]
    pub insecure_plaintext: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum XdpMode {
    Auto,
    Native,
    Generic,
    Tc,
}

impl XdpMode {
    pub fn required(self) -> Option<Mode> {
        match self {
            Self::Auto => None,
            Self::Native => Some(Mode::Native),
            Self::Generic => Some(Mode::Generic),
            Self::Tc => Some(Mode::Tc),
        }
    }
}

impl Serve {
    /// `None` if nothing is to be stored.
    pub fn state_directory(&self) -> Option<&Path> {
        self.state_dir.as_deref().or((!self.ephemeral).then_some(Path::new(DEFAULT_STATE_DIR)))
    }
}
