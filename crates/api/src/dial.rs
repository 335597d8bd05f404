//! Reaching a daemon with the credentials that a command line names, and saying why that failed.

use std::error::Error;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use sanitizer_files::{Pem, read_pem, read_text};

use crate::{Client, ConnectError, Credentials};

/// The files are read anew for each connection, so a program that runs for long follows renewals.
#[derive(Clone)]
pub struct Dialer {
    pub server: String,
    pub ca: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub token_file: Option<PathBuf>,
    /// The token to send if there is no `token_file`.
    pub token: Option<String>,
}

/// Why there is no connection, and what to do about it.
#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: Box<dyn Error + Send + Sync> },
    #[error("cannot reach {server}: {}{}", root_cause(cause), advice(cause))]
    Connection { server: String, cause: ConnectError },
}

impl Dialer {
    pub async fn connect(&self) -> Result<Client, DialError> {
        Client::connect(&self.server, &self.credentials()?).await.map_err(|it| self.failed(it))
    }

    /// Finds what would fail whether or not the daemon is there.
    pub fn check(&self) -> Result<(), DialError> {
        Client::prepare(&self.server, &self.credentials()?).map(drop).map_err(|it| self.failed(it))
    }

    fn failed(&self, cause: ConnectError) -> DialError {
        DialError::Connection { server: self.server.clone(), cause }
    }

    fn credentials(&self) -> Result<Credentials, DialError> {
        let bad = |path: &Path, cause| DialError::File { path: path.to_owned(), cause };
        let pem = |path: &Path, wanted| {
            read_pem(path, wanted).map(String::into_bytes).map_err(|error| bad(path, error.into()))
        };
        let token = match &self.token_file {
            Some(path) => Some(read_text(path).map_err(|error| bad(path, error.into()))?),
            None => self.token.clone(),
        };
        let identity = match &self.identity {
            Some((certificate, key)) => {
                Some((pem(certificate, Pem::Certificate)?, pem(key, Pem::PrivateKey)?))
            }
            None => None,
        };
        Ok(Credentials {
            ca: self.ca.as_deref().map(|ca| pem(ca, Pem::Certificate)).transpose()?,
            identity,
            token: token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty()),
        })
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// The innermost error, which is the one that tells of a broken connection in plain words.
pub fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    causes(error).last().unwrap_or(error)
}

fn advice(error: &ConnectError) -> &'static str {
    let io_error = causes(error).find_map(|cause| cause.downcast_ref::<std::io::Error>());
    match (error, io_error.map(std::io::Error::kind)) {
        (ConnectError::NoAuthority, _) => "; give it with --ca",
        (_, Some(ErrorKind::NotFound | ErrorKind::ConnectionRefused)) => {
            "; is sanitizerd running, and is --server right?"
        }
        (_, Some(ErrorKind::PermissionDenied)) => {
            "; run as root, or as a member of the daemon's --socket-group"
        }
        _ => "",
    }
}
