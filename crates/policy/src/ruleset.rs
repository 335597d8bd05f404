//! The policies of all owners as one list, and the host that it runs on.

use std::collections::BTreeMap;
use std::sync::Arc;

use ipnet::IpNet;
use sanitizer_abi::{DropReason, Operator, ProtocolClass};

use crate::names::{AH, protocol_of};
use crate::sets::{NEVER_BAN, OwnedSet};
use crate::{
    Action, AddressField, AlertBan, DEFAULT_OWNER, Normalization, NumberField, Policy, Rule,
    Settings,
};

/// What is enforced.
#[derive(Clone, Debug, Default)]
pub struct Ruleset {
    pub settings: Settings,
    /// Whether the policy that has the settings is audited.
    pub audits_settings: bool,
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
    pub in_audited_policy: bool,
}

impl Ruleset {
    /// Orders the rules by priority, then by owner, then by position.
    pub fn new<'a>(policies: impl IntoIterator<Item = &'a Policy>) -> Self {
        let mut ruleset = Self::default();
        for policy in policies {
            let in_audited_policy = policy.audit == Some(true);
            if policy.owner == DEFAULT_OWNER {
                ruleset.audits_settings = in_audited_policy;
                ruleset.settings = policy.settings.clone();
            }
            let owner = Arc::<str>::from(policy.owner.as_str());
            ruleset
                .sets
                .extend(policy.sets.iter().map(|(name, set)| OwnedSet::new(&owner, name, set)));
            ruleset.alert_bans.extend(
                policy
                    .alert_bans
                    .iter()
                    .filter(|_| !in_audited_policy)
                    .map(|ban| (owner.clone(), ban.clone())),
            );
            ruleset.rules.extend(policy.rules.iter().map(|rule| OwnedRule {
                owner: owner.clone(),
                rule: rule.clone(),
                in_audited_policy,
            }));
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

    /// Whether a limit or an alert can ban a source.
    pub fn bans(&self) -> bool {
        !self.alert_bans.is_empty() || self.enforced().any(|(_, rule)| rule.ban().is_some())
    }

    pub fn has_syn_cookies(&self) -> bool {
        self.enforced().any(|(_, rule)| rule.action == Action::SynCookie)
    }

    /// The enabled rules, with their ranks.
    pub fn enabled(&self) -> impl Iterator<Item = (usize, &Rule)> {
        let rules = self.rules.iter().map(|owned| &*owned.rule).enumerate();
        rules.filter(|(_, rule)| rule.is_enabled())
    }

    /// The enabled rules that decide a packet's verdict.
    pub fn enforced(&self) -> impl Iterator<Item = (usize, &Rule)> {
        self.enabled().filter(|(rank, _)| !self.rules[*rank].is_audited())
    }

    /// The enabled rules that are only counted.
    pub fn audited(&self) -> impl Iterator<Item = (usize, &Rule)> {
        self.enabled().filter(|(rank, _)| self.rules[*rank].is_audited())
    }

    /// `scrub` as it is enforced, and as it is audited. One of the two is idle.
    pub fn scrubs(&self) -> [Normalization; 2] {
        let mut scrubs = [self.settings.scrub.clone(), Normalization::default()];
        if self.audits_settings || self.settings.audit_scrub == Some(true) {
            scrubs.reverse();
        }
        scrubs
    }

    /// Whether a frame that would be dropped before `scrub` for this reason passes, and is counted.
    pub fn excuses(&self, reason: DropReason) -> bool {
        // A malformed packet must not slip past another owner's rules.
        self.audits_settings && (reason == DropReason::NonIp || self.enforced().next().is_none())
    }

    pub fn tracks_connections(&self) -> bool {
        self.settings.tracking.is_some()
            || self.enabled().any(|(_, rule)| rule.matches.states.is_some())
    }

    pub fn remembers_fragments(&self) -> bool {
        let (overlaps, unsure) = (Operator::DropOverlappingFragments, self.unsure_drops());
        self.tracks_connections()
            || self.settings.scrub.has(overlaps)
            || self.enabled().any(|(_, rule)| rule.normalization.has(overlaps))
            || self.enforced().any(|(rank, _)| unsure.has_rule(rank))
            || (!self.audits_settings && unsure.has_default_action())
    }

    pub fn unsure_drops(&self) -> UnsureDrops<'_> {
        let opens = |(_, rule): &(usize, &Rule)| {
            !rule.action.drops() && rule.matches.tells_first_fragments_apart()
        };
        let first = [self.enforced().find(opens), self.enabled().find(opens)];
        UnsureDrops { ruleset: self, from: first.map(|found| found.map(|(rank, _)| rank)) }
    }

    /// Whether a drop by this rule, or with `None` by default, spares "packet too big" for a flow
    /// that passes. A rule that names sources, a state or a header field does not, since it may be
    /// meant for that error.
    pub fn spares_path_mtu(&self, rule: Option<&Rule>) -> bool {
        let drops_the_rest = |Rule { matches, action, limit, .. }: &Rule| {
            action.drops()
                && limit.is_none()
                && matches.numbers.keys().all(|&field| field == NumberField::Vlan)
                && !matches.addresses.contains_key(&AddressField::Src)
                && matches.states.is_none()
        };
        self.settings.passes_essentials()
            && rule.map_or(self.settings.drops_by_default(), drops_the_rest)
    }

    /// Whether the kernel program has to see what the host sends.
    pub fn watches_sent_packets(&self) -> bool {
        self.tracks_connections() || self.settings.scrub.has(Operator::ClampSentMss)
    }

    /// Whether any enforced rule or operator looks at the header of this transport.
    pub fn inspects(&self, class: ProtocolClass) -> bool {
        looks_at(class, &self.scrubs()[0], self.enforced())
    }

    /// Like [`Self::inspects`], for the audited rules and operators.
    pub fn audit_inspects(&self, class: ProtocolClass) -> bool {
        looks_at(class, &self.scrubs()[1], self.audited())
    }

    /// The part of `host` that these rules refer to. While it stays the same, so do their tables.
    pub fn relevant_part(&self, host: &Host) -> Host {
        let mut part = Host::default();
        for (_, rule) in self.enabled() {
            for name in rule.matches.interfaces.iter().flatten() {
                if let Some(indexes) = host.interfaces.get(name) {
                    part.interfaces.insert(name.clone(), indexes.clone());
                }
            }
            if part.addresses.is_empty() && rule.matches.names_own_addresses() {
                part.addresses.clone_from(&host.addresses);
            }
        }
        part
    }
}

/// The drops that a later fragment may meet although its first fragment would pass. Such a drop
/// must spare the later fragment.
pub struct UnsureDrops<'a> {
    ruleset: &'a Ruleset,
    /// The first rule that may pass only a first fragment: among the enforced, and among all.
    from: [Option<usize>; 2],
}

impl UnsureDrops<'_> {
    pub fn has_rule(&self, rank: usize) -> bool {
        let owned = &self.ruleset.rules[rank];
        let (matches, from) = (&owned.rule.matches, self.from[usize::from(owned.is_audited())]);
        owned.rule.action.drops()
            && matches.fragment.is_none()
            && matches.transports().is_none()
            && (matches.states.is_some() || from.is_some_and(|from| from < rank))
    }

    pub fn has_default_action(&self) -> bool {
        let Ruleset { settings, audits_settings, .. } = self.ruleset;
        settings.drops_by_default() && self.from[usize::from(*audits_settings)].is_some()
    }
}

fn looks_at<'a>(
    class: ProtocolClass,
    scrub: &Normalization,
    mut rules: impl Iterator<Item = (usize, &'a Rule)>,
) -> bool {
    let Some(protocol) = protocol_of(class) else {
        return false;
    };
    let reads = |normalization: &Normalization| {
        normalization.running().any(|operator| match operator {
            Operator::ZeroEchoCode | Operator::DropBroadcastEcho => {
                matches!(class, ProtocolClass::Icmp | ProtocolClass::Icmpv6)
            }
            Operator::ClampSentMss => false,
            _ => operator.is_for_tcp() && class == ProtocolClass::Tcp,
        })
    };
    reads(scrub)
        || rules.any(|(_, rule)| {
            let looks = match rule.matches.transports() {
                Some(transports) => transports.contains(&class),
                None => rule.matches.states.is_some() || reads(&rule.normalization),
            };
            looks && [protocol, AH].into_iter().any(|number| rule.matches.allows_protocol(number))
        })
}

impl OwnedRule {
    pub fn is_audited(&self) -> bool {
        self.in_audited_policy || self.rule.audit == Some(true)
    }

    /// Whether a match of this rule ends the search among the audited rules, as it would if its
    /// policy were enforced.
    pub fn ends_audit(&self) -> bool {
        self.rule.audit != Some(true)
    }

    fn order(&self) -> (u32, &str) {
        (self.rule.effective_priority(), &self.owner)
    }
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
    /// A made-up host with no addresses, and every interface that the rules name.
    pub fn stand_in(ruleset: &Ruleset) -> Self {
        let names =
            ruleset.enabled().flat_map(|(_, rule)| rule.matches.interfaces.iter().flatten());
        Self {
            interfaces: names.cloned().zip((1..).map(|index| vec![index])).collect(),
            addresses: Vec::new(),
        }
    }
}
