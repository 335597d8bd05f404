//! Reaching the daemon, and saying why that failed.

use std::path::PathBuf;

use anyhow::Result;
use sanitizer_api::dial::Dialer;
use sanitizer_api::v1::ErrorReason;
use sanitizer_api::{Client, DEFAULT_SERVER, Failure};

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The daemon
    #[arg(long, global = true, env = "SANCTL_SERVER", value_name = "unix:PATH|https://HOST:PORT", default_value = DEFAULT_SERVER)]
    server: String,
    /// The authority that signed the daemon's certificate, in PEM
    #[arg(long, global = true, env = "SANCTL_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// A client certificate, in PEM
    #[arg(long, global = true, env = "SANCTL_CERT", value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, global = true, env = "SANCTL_KEY", value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// A file that holds a token; or put the token itself in $SANCTL_TOKEN
    #[arg(long, global = true, env = "SANCTL_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl Connection {
    pub fn server(&self) -> &str {
        &self.server
    }

    pub async fn open(&self) -> Result<Client> {
        let dialer = Dialer {
            server: self.server.clone(),
            ca: self.ca.clone(),
            identity: self.cert.clone().zip(self.key.clone()),
            token_file: self.token_file.clone(),
            token: std::env::var("SANCTL_TOKEN").ok(),
        };
        Ok(dialer.connect().await?)
    }
}

/// One line, with a gRPC status put into words.
pub fn explain(error: &anyhow::Error) -> String {
    let Some(status) = error.downcast_ref::<tonic::Status>() else {
        return format!("{error:#}");
    };
    match (Failure::from_status(status), std::error::Error::source(status)) {
        (Some(failure), _) if failure.reason == ErrorReason::SuspectList => {
            format!("nothing was changed: {failure}; if that is meant, give --force")
        }
        (Some(failure), _) => failure.to_string(),
        (None, Some(_)) => format!(
            "the connection failed: {}; if this was a write, `sanctl history` shows whether it was made",
            error.root_cause()
        ),
        (None, None) => format!("{}: {}", status.code().description(), status.message()),
    }
}
