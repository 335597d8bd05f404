//! Whom to trust, and how to prove to etcd who is calling.

use std::path::{Path, PathBuf};

use sanitizer_files::{Pem, read_pem, read_text};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use crate::error::root_cause;
use crate::{Address, Error};

/// The paths of the credentials for etcd. The files are read for each connection, so that renewed
/// ones need no restart.
#[derive(Clone, Default)]
pub struct Access {
    /// The authority that signed etcd's certificates. With it, the connection is TLS.
    pub ca: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// Holds `USER:PASSWORD`.
    pub user_file: Option<PathBuf>,
}

/// What the files of an [`Access`] hold.
#[derive(Default)]
pub struct Secrets {
    pub(crate) tls: Option<ClientTlsConfig>,
    pub(crate) login: Option<(String, String)>,
}

impl Access {
    /// Reads the files, which may block. It makes no connection.
    pub fn read(&self, address: &Address) -> Result<Secrets, Error> {
        if self.user_file.is_some() && self.ca.is_none() && !address.is_loopback() {
            return Err(Error::PasswordInPlainText);
        }
        Ok(Secrets {
            tls: self.ca.as_deref().map(|ca| self.tls(ca)).transpose()?,
            login: self.user_file.as_deref().map(login).transpose()?,
        })
    }

    fn tls(&self, ca: &Path) -> Result<ClientTlsConfig, Error> {
        let authority = Certificate::from_pem(pem(ca, Pem::Certificate)?);
        let config = usable(ClientTlsConfig::new().ca_certificate(authority), ca)?;
        let Some((certificate, key)) = &self.identity else {
            return Ok(config);
        };
        let identity =
            Identity::from_pem(pem(certificate, Pem::Certificate)?, pem(key, Pem::PrivateKey)?);
        usable(config.identity(identity), key)
    }
}

/// Checks the keys in `config`. tonic parses them only for an endpoint, so one is made, but never
/// connected.
fn usable(config: ClientTlsConfig, newest: &Path) -> Result<ClientTlsConfig, Error> {
    match Endpoint::from_static("https://localhost").tls_config(config.clone()) {
        Ok(_) => Ok(config),
        Err(error) => Err(blame(newest, root_cause(&error))),
    }
}

fn pem(path: &Path, wanted: Pem) -> Result<String, Error> {
    read_pem(path, wanted).map_err(|error| blame(path, error))
}

fn login(path: &Path) -> Result<(String, String), Error> {
    let text = read_text(path).map_err(|error| blame(path, error))?;
    let line = Some(text.trim_end_matches(['\r', '\n'])).filter(|line| !line.contains('\n'));
    match line.and_then(|line| line.split_once(':')) {
        Some((user, password)) if !user.is_empty() => Ok((user.into(), password.into())),
        _ => Err(blame(path, "it must hold one line, USER:PASSWORD")),
    }
}

fn blame(path: &Path, cause: impl ToString) -> Error {
    Error::File { path: path.to_owned(), cause: cause.to_string() }
}
