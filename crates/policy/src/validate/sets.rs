//! Checks a policy's sets, and that it declares those that its rules and bans name.

use std::collections::BTreeMap;
use std::sync::Arc;

use sanitizer_abi::Named;
use sanitizer_abi::limits::{MAX_RULE_SETS, MAX_SETS};

use super::invalid::Invalid;
use crate::sets::{Entry, Set};
use crate::{AddressField, Match, Policy, Rule, validate_set_name};

/// Entries written out in one policy. They travel in one message, and are stored with each commit.
const MAX_INLINE_ENTRIES: usize = 50_000;
const MAX_FILES: usize = 64;
const MAX_PATH_BYTES: usize = 1024;

impl Policy {
    pub(super) fn validate_sets(&self) -> Result<(), Invalid> {
        if self.sets.len() > MAX_SETS {
            return Err(Invalid::new("sets", format!("more than the limit of {MAX_SETS}")));
        }
        let mut inline = 0;
        for (name, set) in &self.sets {
            validate_set_name(name).map_err(|cause| Invalid::new("sets", cause))?;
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

impl Set {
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

impl Match {
    pub(super) fn validate_set_count(&self) -> Result<(), Invalid> {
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

fn declared(sets: &BTreeMap<String, Arc<Set>>, name: &str) -> Result<(), String> {
    if sets.contains_key(name) {
        return Ok(());
    }
    let unknown = sanitizer_text::unknown("set", name, sets.keys().map(String::as_str));
    Err(format!("{unknown}; a set is declared under \"sets\", if only as {{}}"))
}
