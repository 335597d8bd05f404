//! The flags that make the daemon one of a fleet.

use std::path::PathBuf;

use anyhow::Result;
use sanitizer_fleet::{Access, Address};
use sanitizer_policy::{DEFAULT_OWNER, validate_owner};

use super::begin_reading;
use super::name::Name;
use crate::files::apart::PATIENCE;

#[derive(clap::Args)]
#[command(next_help_heading = "Fleet")]
#[group(id = "fleet")]
pub struct Arguments {
    /// Apply each revision that `sanctl fleet apply` publishes there
    #[arg(long, value_name = "etcd://HOST:PORT[,HOST:PORT]/PREFIX")]
    follow: Option<Address>,
    /// The owner whose policy that is [default: default]
    #[arg(long, value_name = "OWNER", requires = "follow")]
    follow_owner: Option<String>,
    /// This host's name in `sanctl fleet status` [default: its hostname]
    #[arg(long, value_name = "NAME", requires = "follow")]
    follow_name: Option<String>,
    /// Use TLS, and trust this authority for etcd's certificates; in PEM
    #[arg(long, value_name = "FILE", requires = "follow")]
    etcd_ca: Option<PathBuf>,
    /// A client certificate for etcd, in PEM
    #[arg(long, value_name = "FILE", requires_all = ["etcd_ca", "etcd_key"])]
    etcd_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
    /// A file that holds USER:PASSWORD for etcd
    #[arg(long, value_name = "FILE", requires = "follow")]
    etcd_user_file: Option<PathBuf>,
}

/// The flags, checked.
pub struct Membership {
    pub address: Address,
    pub access: Access,
    pub owner: String,
    pub name: Name,
}

impl Arguments {
    pub fn follows(&self) -> bool {
        self.follow.is_some()
    }

    /// Calls nobody, so that the daemon starts as quickly without etcd as with it.
    pub fn check(&self) -> Result<Option<Membership>> {
        let Some(address) = self.follow.clone() else {
            return Ok(None);
        };
        let access = Access {
            ca: self.etcd_ca.clone(),
            identity: self.etcd_cert.clone().zip(self.etcd_key.clone()),
            user_file: self.etcd_user_file.clone(),
        };
        // Files that hang are not known to be bad, and each connection reads them again.
        begin_reading(&access, &address).wait(PATIENCE).transpose()?;
        if access.ca.is_none() && !address.is_loopback() {
            tracing::warn!("without --etcd-ca, anyone on the way to etcd can change the policy");
        }
        let owner = self.follow_owner.clone().unwrap_or_else(|| DEFAULT_OWNER.into());
        validate_owner(&owner)
            .map_err(|invalid| anyhow::anyhow!("--follow-owner: {}", invalid.cause))?;
        let name = Name::new(self.follow_name.clone())?;
        Ok(Some(Membership { address, access, owner, name }))
    }
}
