//! Named sets of addresses, which rules name as `@name`.

mod list;
mod packed;

use std::collections::BTreeMap;
use std::sync::Arc;

use sanitizer_abi::Named;
use sanitizer_abi::limits::{MAX_RULE_SETS, MAX_SETS};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

pub use list::{Digest, Entries, Entry, List, TooMany};
pub use packed::{BadPacking, Packed};

use crate::{Action, Address, AddressField, Invalid, Match, Policy, Rule};

/// No automatic ban holds for an address in the set of this name.
pub const NEVER_BAN: &str = "never_ban";
/// Entries written out in one policy. They travel in one message, and are stored with each commit.
pub const MAX_INLINE_ENTRIES: usize = 50_000;
const MAX_FILES: usize = 64;
const MAX_PATH_BYTES: usize = 1024;

/// A set as a policy declares it. With neither entries nor files, it holds what was last loaded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Set {
    pub entries: Option<Vec<Address>>,
    /// As written. Only whoever reads the policy's own file opens them.
    pub files: Vec<String>,
    pub skip_bad_lines: bool,
    /// What the files held, once they have been read.
    pub filed: Option<Filed>,
}

/// The entries of a set's files.
#[derive(Clone, Debug, Eq)]
pub struct Filed {
    pub digest: Digest,
    /// `None` in a policy that came without them.
    pub list: Option<Arc<List>>,
    /// Which file looks cut off, and why. Only whoever has read the files knows.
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

    fn validate(&self) -> Result<(), Invalid> {
        let named = self.entries.iter().flatten().position(|item| Entry::of(item).is_none());
        if let Some(index) = named {
            let cause = "a set holds addresses, prefixes and ranges, and no names";
            return Err(Invalid::new("entries", cause).at_item(index));
        }
        if self.files.len() > MAX_FILES {
            return Err(Invalid::new("files", format!("more than the limit of {MAX_FILES}")));
        }
        match self.files.iter().position(|path| !(1..=MAX_PATH_BYTES).contains(&path.len())) {
            Some(index) => {
                let cause = format!("a path is 1 to {MAX_PATH_BYTES} bytes");
                Err(Invalid::new("files", cause).at_item(index))
            }
            None => Ok(()),
        }
    }
}

/// Checks the name of a set.
pub fn validate_name(name: &str) -> Result<(), String> {
    if name.eq_ignore_ascii_case("self") {
        return Err("\"self\" stands for the host's addresses, and cannot name a set".into());
    }
    crate::validate_owner(name).map_err(|invalid| invalid.cause)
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

impl Match {
    /// The sets that a field names.
    pub fn sets_in(&self, field: AddressField) -> impl Iterator<Item = &str> {
        self.addresses.get(&field).into_iter().flatten().filter_map(Address::set_name)
    }

    pub fn sets(&self) -> impl Iterator<Item = &str> {
        self.addresses.values().flatten().filter_map(Address::set_name)
    }

    pub(crate) fn validate_set_count(&self) -> Result<(), Invalid> {
        let mut count = 0;
        for &field in AddressField::ALL {
            count += self.sets_in(field).count();
            if count > MAX_RULE_SETS {
                let cause = format!("a rule can name {MAX_RULE_SETS} sets at most");
                return Err(Invalid::new(field, cause));
            }
        }
        Ok(())
    }
}

impl Rule {
    /// Whether it matches on the set, or bans into it.
    pub fn uses_set(&self, name: &str) -> bool {
        self.matches.sets().chain(self.ban().map(|ban| ban.set.as_str())).any(|own| own == name)
    }

    /// The sets whose members it drops.
    pub fn dropped_sets(&self) -> impl Iterator<Item = &str> {
        let drops = self.action == Action::Drop && self.is_enabled();
        self.matches.sets_in(AddressField::Src).filter(move |_| drops)
    }
}

impl Policy {
    /// Says of each set with a file that looks cut off which one does, and why.
    pub fn cut_off_files(&self) -> impl Iterator<Item = String> {
        self.sets.iter().filter_map(|(name, set)| {
            Some(format!("set \"{name}\": {}", set.filed.as_ref()?.cut_off.as_ref()?))
        })
    }

    /// The lists of its sets' files, by the name of the set.
    pub fn filed_lists(&self) -> impl Iterator<Item = (&String, &Arc<List>)> {
        self.sets.iter().filter_map(|(name, set)| Some((name, set.filed_list()?)))
    }

    pub(crate) fn validate_sets(&self) -> Result<(), Invalid> {
        if self.sets.len() > MAX_SETS {
            return Err(Invalid::new("sets", format!("more than the limit of {MAX_SETS}")));
        }
        let mut inline = 0;
        for (name, set) in &self.sets {
            validate_name(name).map_err(|cause| Invalid::new("sets", cause))?;
            let place = format!("sets.{name}");
            set.validate().map_err(|invalid| invalid.within(&place))?;
            inline += set.entries.as_ref().map_or(0, Vec::len);
            if inline > MAX_INLINE_ENTRIES {
                let cause = format!(
                    "a policy can spell out {MAX_INLINE_ENTRIES} entries; put them in \"files\", or load them"
                );
                return Err(Invalid::new("entries", cause).within(&place));
            }
        }
        for (index, ban) in self.alert_bans.iter().enumerate() {
            let checked = ban.validate().and_then(|()| {
                declared(&self.sets, &ban.ban.set).map_err(|cause| Invalid::new("set", cause))
            });
            checked.map_err(|invalid| invalid.within(&format!("alert_bans[{index}]")))?;
        }
        Ok(())
    }

    /// Checks that it declares each set that a rule names.
    pub fn validate_sets_of(&self, rule: &Rule) -> Result<(), Invalid> {
        for (field, list) in &rule.matches.addresses {
            for (index, item) in list.iter().enumerate() {
                let checked = item.set_name().map_or(Ok(()), |name| declared(&self.sets, name));
                checked.map_err(|cause| Invalid::new(field, cause).at_item(index))?;
            }
        }
        let checked = rule.ban().map_or(Ok(()), |ban| declared(&self.sets, &ban.set));
        checked.map_err(|cause| Invalid::new("limit.ban.set", cause))
    }
}

fn declared(sets: &BTreeMap<String, Arc<Set>>, name: &str) -> Result<(), String> {
    if sets.contains_key(name) {
        return Ok(());
    }
    let unknown = sanitizer_text::unknown("set", name, sets.keys().map(String::as_str));
    Err(format!("{unknown}; a set is declared under \"sets\", if only as {{}}"))
}
