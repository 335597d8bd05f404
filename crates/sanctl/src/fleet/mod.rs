//! `fleet`, which talks to etcd and to no daemon.

mod apply;
mod status;

use std::path::PathBuf;

use anyhow::Result;
use sanitizer_fleet::{Access, Address, Fleet};

use crate::Context;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Publish a policy, with the entries of its sets' files, as the next revision
    Apply(apply::Apply),
    /// Show the published revision, and which hosts have it in force
    Status(status::Status),
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Apply(apply) => apply.run(context).await,
            Self::Status(status) => status.run(context).await,
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "etcd")]
struct Etcd {
    /// The fleet, as its daemons' --follow names it
    #[arg(long, env = "SANCTL_ETCD", value_name = "etcd://HOST:PORT[,HOST:PORT]/PREFIX")]
    etcd: Address,
    /// Use TLS, and trust this authority for etcd's certificates; in PEM
    #[arg(long, env = "SANCTL_ETCD_CA", value_name = "FILE")]
    etcd_ca: Option<PathBuf>,
    /// A client certificate for etcd, in PEM
    #[arg(long, env = "SANCTL_ETCD_CERT", value_name = "FILE", requires_all = ["etcd_ca", "etcd_key"])]
    etcd_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, env = "SANCTL_ETCD_KEY", value_name = "FILE", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
    /// A file that holds USER:PASSWORD for etcd
    #[arg(long, env = "SANCTL_ETCD_USER_FILE", value_name = "FILE")]
    etcd_user_file: Option<PathBuf>,
}

impl Etcd {
    async fn connect(&self) -> Result<Fleet, sanitizer_fleet::Error> {
        let access = Access {
            ca: self.etcd_ca.clone(),
            identity: self.etcd_cert.clone().zip(self.etcd_key.clone()),
            user_file: self.etcd_user_file.clone(),
        };
        Fleet::connect(&self.etcd, &access.read(&self.etcd)?).await
    }
}
