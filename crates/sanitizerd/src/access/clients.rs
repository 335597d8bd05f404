//! The access file.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use sanitizer_api::{ErrorReason, Failure};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use x509_parser::extensions::GeneralName;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Admin,
    ReadOnly,
}

#[derive(PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Client {
    pub name: String,
    pub role: Role,
    /// The only owners that it may see and act for.
    pub owners: Option<Vec<String>>,
    /// The only sets that it may see and change. It may then do nothing else.
    pub sets: Option<Vec<String>>,
    /// The common name of its certificate, or a DNS or URI name in it.
    certificate: Option<String>,
    /// In hexadecimal. The file holds no secret, and comparing hashes leaks nothing through timing.
    token_sha256: Option<String>,
}

impl Client {
    pub fn unlimited(name: String, role: Role) -> Self {
        Self { name, role, owners: None, sets: None, certificate: None, token_sha256: None }
    }

    fn check(&self) -> Result<()> {
        ensure!(
            self.certificate.is_some() != self.token_sha256.is_some(),
            r#"it needs either "certificate" or "token_sha256""#
        );
        if let Some(hash) = &self.token_sha256 {
            ensure!(
                hex::decode(hash).is_ok_and(|bytes| bytes.len() == 32),
                "token_sha256 must be 64 hexadecimal digits"
            );
            ensure!(
                !hash.eq_ignore_ascii_case(&sha256(b"")),
                "token_sha256 is the hash of an empty token"
            );
        }
        if let Some(owners) = &self.owners {
            ensure!(
                !owners.is_empty(),
                r#"the list of owners is empty; leave "owners" out to allow all"#
            );
            owners.iter().try_for_each(|owner| sanitizer_policy::validate_owner(owner))?;
        }
        if let Some(sets) = &self.sets {
            ensure!(
                !sets.is_empty(),
                r#"the list of sets is empty; leave "sets" out to allow all"#
            );
            sets.iter()
                .try_for_each(|set| sanitizer_policy::validate_set_name(set))
                .map_err(anyhow::Error::msg)?;
        }
        Ok(())
    }
}

/// What a caller has shown.
#[derive(Clone)]
pub enum Proof {
    TokenHash(String),
    /// The names in a certificate that TLS has verified.
    Names(Vec<String>),
}

impl Proof {
    pub fn of_header(header: &[u8]) -> Self {
        let bearer = header
            .split_at_checked("bearer ".len())
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "));
        Self::TokenHash(sha256(bearer.map_or(&[], |(_, token)| token.trim_ascii())))
    }

    pub fn of_certificate(der: &[u8]) -> Self {
        let Ok((_, certificate)) = x509_parser::parse_x509_certificate(der) else {
            return Self::Names(Vec::new());
        };
        let common = certificate.subject().iter_common_name().filter_map(|name| name.as_str().ok());
        let extension = certificate.subject_alternative_name().ok().flatten();
        let others =
            extension.iter().flat_map(|names| &names.value.general_names).filter_map(|name| {
                match name {
                    GeneralName::DNSName(name) | GeneralName::URI(name) => Some(*name),
                    _ => None,
                }
            });
        Self::Names(common.chain(others).map(str::to_owned).collect())
    }
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub struct Clients(Vec<Arc<Client>>);

impl Clients {
    pub fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Document {
            clients: Vec<Client>,
        }
        let read = || {
            let text = sanitizer_files::read_text(path)?;
            sanitizer_policy::json::check_syntax(&text)?;
            let Document { clients } = serde_json::from_str(&text)?;
            for client in &clients {
                client.check().with_context(|| format!("client {:?}", client.name))?;
            }
            anyhow::Ok(Self(clients.into_iter().map(Arc::new).collect()))
        };
        read().with_context(|| path.display().to_string())
    }

    /// The first client that the proof fits.
    pub fn find(&self, proof: &Proof) -> Result<Arc<Client>, Failure> {
        let fits = |client: &&Arc<Client>| match proof {
            Proof::TokenHash(hash) => {
                client.token_sha256.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(hash))
            }
            Proof::Names(names) => {
                client.certificate.as_ref().is_some_and(|own| names.contains(own))
            }
        };
        let unknown = || {
            Failure::new(
                ErrorReason::NoCredentials,
                "the daemon's access file has no client with these credentials",
            )
        };
        self.0.iter().find(fits).cloned().ok_or_else(unknown)
    }
}
