//! Reaching the daemon, and saying why that failed.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use sanitizer_api::{Client, ConnectError, Credentials, DEFAULT_SERVER, Failure};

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
    pub async fn open(&self) -> Result<Client> {
        Client::connect(&self.server, &self.credentials()?).await.map_err(|error| {
            let advice = match (&error, io_kind(&error)) {
                (ConnectError::NoAuthority, _) => "; give it with --ca",
                (_, Some(ErrorKind::NotFound | ErrorKind::ConnectionRefused)) => {
                    "; is sanitizerd running, and is --server right?"
                }
                (_, Some(ErrorKind::PermissionDenied)) => {
                    "; run as root, or as a member of the daemon's --socket-group"
                }
                _ => "",
            };
            anyhow!("cannot reach {}: {}{advice}", self.server, anyhow!(error).root_cause())
        })
    }

    fn credentials(&self) -> Result<Credentials> {
        let read = |path: &Path| std::fs::read(path).with_context(|| path.display().to_string());
        let mut credentials = Credentials::default();
        credentials.ca = self.ca.as_deref().map(read).transpose()?;
        if let Some((cert, key)) = self.cert.as_deref().zip(self.key.as_deref()) {
            credentials.identity = Some((read(cert)?, read(key)?));
        }
        let token = match &self.token_file {
            Some(path) => Some(sanitizer_policy::text::decode(&read(path)?)?.into_owned()),
            None => std::env::var("SANCTL_TOKEN").ok(),
        };
        credentials.token =
            token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty());
        Ok(credentials)
    }
}

fn io_kind(error: &(dyn std::error::Error + 'static)) -> Option<ErrorKind> {
    let mut causes = std::iter::successors(Some(error), |error| error.source());
    causes.find_map(|cause| cause.downcast_ref::<std::io::Error>()).map(std::io::Error::kind)
}

/// One line, with a gRPC status put into words.
pub fn explain(error: &anyhow::Error) -> String {
    let Some(status) = error.downcast_ref::<tonic::Status>() else {
        return format!("{error:#}");
    };
    match (Failure::from_status(status), std::error::Error::source(status)) {
        (Some(failure), _) => failure.to_string(),
        (None, Some(_)) => format!(
            "the connection failed: {}; if this was a write, `sanctl history` shows whether it was made",
            error.root_cause()
        ),
        (None, None) => format!("{}: {}", status.code().description(), status.message()),
    }
}
