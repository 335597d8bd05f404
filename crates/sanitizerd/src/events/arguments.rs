//! The flags of the outputs that only the daemon has. `--eve` is also `replay`'s.

use std::os::unix::net::SocketAddr;
use std::path::PathBuf;

use clap::builder::{PathBufValueParser, TypedValueParser};

#[derive(clap::Args, Default)]
#[group(id = "event-outputs")]
#[command(next_help_heading = "Events")]
pub struct Arguments {
    /// Send lines of EVE to whatever listens on this Unix socket, stream or datagram; may be repeated
    #[arg(long, value_name = "PATH", value_parser = socket_path())]
    pub eve_socket: Vec<PathBuf>,
    /// Send lines of EVE to the syslog daemon on this Unix socket, which is usually /dev/log
    #[arg(long, value_name = "PATH", value_parser = socket_path())]
    pub eve_syslog: Option<PathBuf>,
    /// The facility of those messages
    #[arg(long, value_name = "FACILITY", default_value = "local0", ignore_case = true)]
    pub eve_syslog_facility: Facility,
}

/// With the numbers of RFC 5424.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Facility {
    User = 1,
    Daemon = 3,
    Auth = 4,
    Authpriv = 10,
    #[default]
    Local0 = 16,
    Local1,
    Local2,
    Local3,
    Local4,
    Local5,
    Local6,
    Local7,
}

fn socket_path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| match SocketAddr::from_pathname(&path) {
        Ok(_) => Ok(path),
        Err(_) => Err("the path of a Unix socket has at most 107 bytes"),
    })
}
