//! The policies of all owners as one list, and the host that it runs on.

use std::collections::BTreeMap;
use std::sync::Arc;

use ipnet::IpNet;
use sanitizer_abi::ProtocolClass;

use crate::names::{AH, protocol_of};
use crate::sets::{NEVER_BAN, OwnedSet};
use crate::{Action, AlertBan, DEFAULT_OWNER, Policy, Rule, Settings};

/// What is enforced.
#[derive(Clone, Debug, Default)]
pub struct Ruleset {
    pub settings: Settings,
    /// In the order that they are tried, disabled ones included. A rule's index is its *rank*.
    pub rules: Vec<OwnedRule>,
    /// By owner, then by name.
    pub sets: Vec<OwnedSet>,
    /// Each with its owner.
    pub alert_bans: Vec<(Arc<str>, AlertBan)>,
}

/// A rule and whose it is.
#[derive(Clone, Debug)]
pub struct OwnedRule {
    pub owner: Arc<str>,
    pub rule: Arc<Rule>,
}

impl Ruleset {
    /// Orders the rules by priority, then by owner, then by position.
    pub fn new<'a>(policies: impl IntoIterator<Item = &'a Policy>) -> Self {
        let mut ruleset = Self::default();
        for policy in policies {
            if policy.owner == DEFAULT_OWNER {
                ruleset.settings = policy.settings.clone();
            }
            let owner = Arc::<str>::from(policy.owner.as_str());
            ruleset
                .sets
                .extend(policy.sets.iter().map(|(name, set)| OwnedSet::new(&owner, name, set)));
            ruleset
                .alert_bans
                .extend(policy.alert_bans.iter().map(|ban| (owner.clone(), ban.clone())));
            ruleset.rules.extend(
                policy
                    .rules
                    .iter()
                    .map(|rule| OwnedRule { owner: owner.clone(), rule: rule.clone() }),
            );
        }
        ruleset.rules.sort_by(|left, right| left.order().cmp(&right.order()));
        ruleset.sets.sort_by(|left, right| left.owner.cmp(&right.owner));
        ruleset
    }

    pub fn set_index(&self, owner: &str, name: &str) -> Option<usize> {
        self.sets.binary_search_by(|set| (&*set.owner, &*set.name).cmp(&(owner, name))).ok()
    }

    /// The indexes of the sets whose members are spared an owner's bans.
    pub fn never_ban(&self, owner: &str) -> [Option<usize>; 2] {
        let own = self.set_index(owner, NEVER_BAN).filter(|_| owner != DEFAULT_OWNER);
        [self.set_index(DEFAULT_OWNER, NEVER_BAN), own]
    }

    /// Whether anything bans by itself.
    pub fn bans(&self) -> bool {
        !self.alert_bans.is_empty() || self.enabled().any(|(_, rule)| rule.ban().is_some())
    }

    pub fn has_syn_cookies(&self) -> bool {
        self.enabled().any(|(_, rule)| rule.action == Action::SynCookie)
    }

    /// The enabled rules, with their ranks.
    pub fn enabled(&self) -> impl Iterator<Item = (usize, &Rule)> {
        let rules = self.rules.iter().map(|owned| &*owned.rule).enumerate();
        rules.filter(|(_, rule)| rule.is_enabled())
    }

    /// Whether any rule or operator looks at the header of this transport.
    pub fn inspects(&self, class: ProtocolClass) -> bool {
        let Some(protocol) = protocol_of(class) else {
            return false;
        };
        let is_tcp = class == ProtocolClass::Tcp;
        let rule_inspects = |rule: &Rule| {
            let looks = match rule.matches.transports() {
                Some(transports) => transports.contains(&class),
                None => is_tcp && !rule.normalization.operators.is_empty(),
            };
            looks && [protocol, AH].into_iter().any(|number| rule.matches.allows_protocol(number))
        };
        (is_tcp && !self.settings.scrub.operators.is_empty())
            || self.enabled().any(|(_, rule)| rule_inspects(rule))
    }

    /// The part of `host` that these rules refer to. While it stays the same, so do their tables.
    pub fn relevant_part(&self, host: &Host) -> Host {
        let mut part = Host::default();
        for (_, rule) in self.enabled() {
            for name in rule.matches.interfaces.iter().flatten() {
                if let Some(&index) = host.interfaces.get(name) {
                    part.interfaces.insert(name.clone(), index);
                }
            }
            if part.addresses.is_empty() && rule.matches.names_own_addresses() {
                part.addresses.clone_from(&host.addresses);
            }
        }
        part
    }
}

impl OwnedRule {
    fn order(&self) -> (u32, &str) {
        (self.rule.effective_priority(), &self.owner)
    }
}

/// What names in a policy stand for on one host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Host {
    /// Interface indexes by name.
    pub interfaces: BTreeMap<String, u32>,
    /// What `@self` stands for.
    pub addresses: Vec<IpNet>,
}

impl Host {
    /// A made-up host with no addresses, and every interface that the rules name.
    pub fn stand_in(ruleset: &Ruleset) -> Self {
        let names =
            ruleset.enabled().flat_map(|(_, rule)| rule.matches.interfaces.iter().flatten());
        Self { interfaces: names.cloned().zip(1..).collect(), addresses: Vec::new() }
    }
}
