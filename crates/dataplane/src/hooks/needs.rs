//! What a policy asks of the hooks.

use std::collections::BTreeSet;

use sanitizer_policy::{Direction, NumberField, Operator, Ruleset, interface_prefix};

use crate::host::{Interface, Snapshot};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Needs {
    /// The tracker or `scrub` has to see sent packets.
    pub tracks: bool,
    /// They have to meet rules, or be translated.
    pub filters_sent: bool,
    pub reassembles: bool,
    pub matches_vlans: bool,
    /// Received frames may be turned into answers.
    pub answers: bool,
    pub has_syn_cookies: bool,
    /// The names in rules for received packets, and in those for sent ones.
    interfaces: [BTreeSet<String>; 2],
}

impl Needs {
    pub fn of(ruleset: &Ruleset, translates: bool) -> Self {
        let matches = || ruleset.enabled().map(|(_, rule)| &rule.matches);
        let names = |direction| {
            let own = matches().filter(|it| it.effective_direction() == direction);
            let names = BTreeSet::from_iter(own.flat_map(|it| it.interfaces.iter().flatten()));
            names.into_iter().cloned().collect()
        };
        Self {
            tracks: ruleset.watches_sent_packets(),
            filters_sent: ruleset.filters_sent() || translates,
            reassembles: ruleset.enforces(Operator::Reassemble),
            matches_vlans: matches().any(|it| it.numbers.contains_key(&NumberField::Vlan)),
            answers: ruleset.answers(),
            has_syn_cookies: ruleset.has_syn_cookies(),
            interfaces: [Direction::In, Direction::Out].map(names),
        }
    }

    /// What serves both policies.
    pub fn and(&self, other: &Self) -> Self {
        Self {
            tracks: self.tracks || other.tracks,
            filters_sent: self.filters_sent || other.filters_sent,
            reassembles: self.reassembles || other.reassembles,
            matches_vlans: self.matches_vlans || other.matches_vlans,
            answers: self.answers || other.answers,
            has_syn_cookies: self.has_syn_cookies || other.has_syn_cookies,
            interfaces: [0, 1].map(|way| &self.interfaces[way] | &other.interfaces[way]),
        }
    }

    /// The devices that rules for one direction tell from those around them. A wildcard does not do
    /// so for a device whose parent or master it covers too.
    pub fn told_apart(&self, host: &Snapshot, direction: Direction) -> BTreeSet<String> {
        let names = &self.interfaces[direction as usize];
        let prefixes = Vec::from_iter(names.iter().filter_map(|name| interface_prefix(name)));
        let is_told = |device: &&Interface| {
            let mut own = prefixes.iter().filter(|prefix| device.name.starts_with(**prefix));
            let around = [host.parent(device), host.master(device)];
            names.contains(&device.name)
                || own.any(|prefix| !around.iter().flatten().any(|it| it.name.starts_with(prefix)))
        };
        host.interfaces().filter(is_told).map(|device| device.name.clone()).collect()
    }
}
