//! The firewall's sets of addresses, as rules name them.

use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use sanitizer_policy::DEFAULT_OWNER;

use crate::prefix;

/// The sets in force.
pub trait AddressSets: Send + Sync {
    fn exists(&self, owner: &str, name: &str) -> bool;

    /// `None` if there is no such set.
    fn contains(&self, owner: &str, name: &str, address: IpAddr) -> Option<bool>;
}

pub(crate) type Slot = Arc<OnceLock<Box<dyn AddressSets>>>;

/// Stands for whichever set has this name when a packet comes.
#[derive(Clone)]
pub struct NamedSet {
    pub(crate) owner: Arc<str>,
    pub(crate) name: Arc<str>,
    pub(crate) sets: Slot,
}

impl NamedSet {
    pub fn exists(&self) -> bool {
        self.sets.get().is_some_and(|sets| sets.exists(&self.owner, &self.name))
    }

    /// `None` if there is no such set, or the bytes are no address.
    pub fn contains(&self, address: &[u8]) -> Option<bool> {
        self.sets.get()?.contains(&self.owner, &self.name, prefix::address(address)?)
    }
}

impl PartialEq for NamedSet {
    fn eq(&self, other: &Self) -> bool {
        (&self.owner, &self.name) == (&other.owner, &other.name)
    }
}

/// As rules write it.
impl fmt::Debug for NamedSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.owner {
            DEFAULT_OWNER => write!(f, "@{}", self.name),
            owner => write!(f, "@{owner}/{}", self.name),
        }
    }
}
