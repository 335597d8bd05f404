//! The API's part of the command line.

use std::path::PathBuf;

use sanitizer_api::DEFAULT_SERVER;

use super::listen::Address;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "API")]
#[group(id = "api")]
pub struct Arguments {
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
