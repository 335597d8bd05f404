//! A policy that many hosts share through etcd: its keys, and how they are written and read.
//!
//! `docs/fleets.md` specifies the keys, which are a stored format. This crate is internal to
//! Sanitizer and may change in any release.

mod access;
mod address;
mod content;
mod error;
mod etcd;
mod format;
mod manifest;
mod publish;
mod read;
mod reports;

pub use access::{Access, Secrets};
pub use address::Address;
pub use content::Content;
pub use error::{BadRevision, Error};
pub use etcd::{KeyChanges, Lease};
pub use manifest::{Manifest, Revision};
pub use publish::{Proposal, Publication};
pub use read::{Lists, Published};
pub use reports::{Report, State, Trouble};

use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

/// A connection to one member of a fleet's etcd. After an error, make a new one.
pub struct Fleet {
    etcd: etcd::Client,
    address: Address,
}

impl Fleet {
    /// Finds a member that can answer for the cluster.
    pub async fn connect(address: &Address, secrets: &Secrets) -> Result<Self, Error> {
        let members = address.members();
        // Hosts that all began with the first member would leave the others idle.
        let first = RandomState::new().hash_one(()) as usize % members.len();
        let mut failures = Vec::new();
        for member in members[first..].iter().chain(&members[..first]) {
            match etcd::Client::connect(member, secrets, &address.manifest_key()).await {
                Ok(etcd) => return Ok(Self { etcd, address: address.clone() }),
                Err(error) => failures.push(format!("{member}: {error}")),
            }
        }
        failures.sort();
        Err(Error::NoMember(failures))
    }
}

/// The time as manifests and reports give it.
pub fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now().max(SystemTime::UNIX_EPOCH)).to_string()
}
