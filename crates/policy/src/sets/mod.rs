//! Named sets of addresses, which rules name as `@name`.

mod list;
mod packed;

use std::sync::Arc;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

pub use list::{Digest, Entries, Entry, List, TooMany};
pub use packed::{BadPacking, Packed};

use crate::Address;

/// No automatic ban holds for an address in the set of this name.
pub const NEVER_BAN: &str = "never_ban";

/// A set as a policy declares it. With neither entries nor files, it holds what was last loaded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Set {
    pub entries: Option<Vec<Address>>,
    /// The paths as written. Only the program that reads the policy's own file opens them.
    pub files: Vec<String>,
    pub skip_bad_lines: bool,
    /// What the files held, once they have been read.
    pub filed: Option<Filed>,
}

/// The entries of a set's files.
#[derive(Clone, Debug, Eq)]
pub struct Filed {
    pub digest: Digest,
    /// `None` in a policy that came with only the digest.
    pub list: Option<Arc<List>>,
    /// Which file looks cut off, and why. Only the program that has read the files knows.
    pub cut_off: Option<String>,
}

impl PartialEq for Filed {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl From<List> for Filed {
    fn from(list: List) -> Self {
        Self { digest: list.digest(), list: Some(Arc::new(list)), cut_off: None }
    }
}

impl Set {
    /// Whether the policy leaves its entries to loads.
    pub fn is_open(&self) -> bool {
        self.entries.is_none() && self.files.is_empty()
    }

    pub fn filed_list(&self) -> Option<&Arc<List>> {
        self.filed.as_ref()?.list.as_ref()
    }
}

/// Stands for an owner's set in the kernel, from one run of the daemon to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SetId(pub u64);

impl SetId {
    pub fn of(owner: &str, name: &str) -> Self {
        let hash = xxh3_64_with_seed(name.as_bytes(), xxh3_64(owner.as_bytes()));
        Self(hash & !sanitizer_abi::sets::PART_MASK)
    }
}

/// A set that is enforced, without the entries that were added at run time.
#[derive(Clone, Debug)]
pub struct OwnedSet {
    pub owner: Arc<str>,
    pub name: String,
    /// Whether its list is what was last loaded, which only the daemon knows.
    pub is_open: bool,
    pub lists: Vec<Arc<List>>,
}

impl OwnedSet {
    pub(crate) fn new(owner: &Arc<str>, name: &str, set: &Set) -> Self {
        let inline = set.entries.iter().map(|items| items.iter().filter_map(Entry::of).collect());
        Self {
            owner: owner.clone(),
            name: name.to_owned(),
            is_open: set.is_open(),
            lists: inline.map(Arc::new).chain(set.filed_list().cloned()).collect(),
        }
    }

    pub fn id(&self) -> SetId {
        SetId::of(&self.owner, &self.name)
    }

    pub fn entry_count(&self) -> usize {
        self.lists.iter().map(|list| list.len()).sum()
    }

    /// An entry that shares an address with `wanted`.
    pub fn find(&self, wanted: impl Into<Entry> + Copy) -> Option<Entry> {
        self.lists.iter().find_map(|list| list.find(wanted.into()))
    }
}
