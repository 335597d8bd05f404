//! What the names in a policy stand for.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};

use ipnet::IpNet;

use crate::Ruleset;

/// What a name in `interface` must begin with, if it ends in `*`.
pub fn interface_prefix(name: &str) -> Option<&str> {
    name.strip_suffix('*')
}

/// What names in a policy stand for on one host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Host {
    /// For each name, the index of that interface and then those of its members.
    pub interfaces: BTreeMap<String, Vec<u32>>,
    /// What `@self` stands for.
    pub addresses: Vec<IpNet>,
}

impl Host {
    /// A made-up host with no addresses, and an interface for every name in the rules.
    pub fn stand_in(ruleset: &Ruleset) -> Self {
        let names =
            ruleset.enabled().flat_map(|(_, rule)| rule.matches.interfaces.iter().flatten());
        Self {
            interfaces: names.cloned().zip((1..).map(|index| vec![index])).collect(),
            addresses: Vec::new(),
        }
    }

    /// The interfaces that a name in a rule stands for.
    pub fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a String, &'a Vec<u32>)> {
        let prefix = interface_prefix(name);
        let from = self.interfaces.range::<str, _>((Included(prefix.unwrap_or(name)), Unbounded));
        from.take_while(move |(own, _)| prefix.map_or(*own == name, |it| own.starts_with(it)))
    }

    /// The part of it that these rules refer to. While that stays the same, so do their tables.
    pub fn relevant_to(&self, ruleset: &Ruleset) -> Self {
        let rules = || ruleset.enabled().map(|(_, rule)| &rule.matches);
        let names: std::collections::BTreeSet<_> =
            rules().flat_map(|matches| matches.interfaces.iter().flatten()).collect();
        let named = names.into_iter().flat_map(|name| self.named(name));
        let names_own = rules().any(|matches| matches.names_own_addresses());
        Self {
            interfaces: named.map(|(name, indexes)| (name.clone(), indexes.clone())).collect(),
            addresses: if names_own { self.addresses.clone() } else { Vec::new() },
        }
    }
}
