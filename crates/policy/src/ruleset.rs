//! The policies of all owners as one list.

use std::sync::Arc;

use sanitizer_abi::{Direction, Operator, ProtocolClass};

use crate::names::{AH, protocol_of};
use crate::sets::{NEVER_BAN, OwnedSet};
use crate::{
    Action, AddressField, AlertBan, DEFAULT_OWNER, MacField, Normalization, NumberField, Policy,
    Rule, Settings,
};

/// What is enforced.
#[derive(Clone, Debug, Default)]
pub struct Ruleset {
    pub settings: Settings,
    /// Whether the policy that has the settings is audited.
    pub audits_settings: bool,
    /// Whether the drops that no rule has a say in are logged.
    pub logs: bool,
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
    /// See [`Policy::automatic`].
    pub is_automatic: bool,
    /// Its own `log`, or else its policy's.
    log: Option<bool>,
}

impl Ruleset {
    /// Orders the rules by priority, then by owner, then by position; the automatic ones first.
    pub fn new<'a>(policies: impl IntoIterator<Item = &'a Policy>) -> Self {
        let mut ruleset = Self::default();
        for policy in policies {
            let in_audited_policy = policy.audit == Some(true);
            if policy.owner == DEFAULT_OWNER {
                ruleset.audits_settings = in_audited_policy;
                ruleset.settings = policy.settings.clone();
                ruleset.logs = policy.log == Some(true);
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
                is_automatic: policy.automatic,
                log: rule.log.or(policy.log),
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

    pub fn logs_drops_of(&self, owned: &OwnedRule) -> bool {
        owned.log.unwrap_or(self.logs)
    }

    /// Whether suspect packets are told from the others, for the samples or for automatic rules.
    pub fn mitigates(&self) -> bool {
        self.settings.mitigation.is_some() || self.rules.first().is_some_and(|it| it.is_automatic)
    }

    /// Whether a limit or an alert can ban a source.
    pub fn bans(&self) -> bool {
        !self.alert_bans.is_empty() || self.enforced().any(|(_, rule)| rule.ban().is_some())
    }

    pub fn rejects(&self) -> bool {
        self.enforced().any(|(_, rule)| rule.action == Action::Reject)
    }

    pub fn has_syn_cookies(&self) -> bool {
        self.enforced().any(|(_, rule)| rule.defends_with(Action::SynCookie))
    }

    pub fn has_syn_proxy(&self) -> bool {
        self.enforced().any(|(_, rule)| rule.defends_with(Action::SynProxy))
    }

    /// Whether a received frame may be turned into an answer.
    pub fn answers(&self) -> bool {
        let actions = [Action::SynCookie, Action::SynProxy, Action::Reject];
        // The hooks are not to be changed in the middle of a flood.
        self.mitigates()
            || self
                .enforced()
                .any(|(_, rule)| actions.iter().any(|&action| rule.defends_with(action)))
    }

    /// Whether new connections can get a translation of their sequence numbers.
    pub fn translates(&self) -> bool {
        self.has_syn_proxy() || self.enforces(Operator::ModulateSequence)
    }

    /// Whether `scrub` or a rule has this operator, and is not audited.
    pub fn enforces(&self, operator: Operator) -> bool {
        self.scrubs()[0].has(operator) || self.enforced().any(|(_, rule)| rule.runs(operator))
    }

    /// Likewise, audited or not.
    pub fn has(&self, operator: Operator) -> bool {
        self.settings.scrub.has(operator) || self.enabled().any(|(_, rule)| rule.runs(operator))
    }

    pub fn limits_connections(&self) -> bool {
        self.enabled().any(|(_, rule)| rule.limits_connections())
    }

    /// Whether sent packets meet a rule or a default action, if only an audited one.
    pub fn filters_sent(&self) -> bool {
        self.settings.drops_by_default(Direction::Out)
            || of(Direction::Out, self.enabled()).next().is_some()
    }

    /// Whether one of those is enforced.
    pub fn enforces_on_sent(&self) -> bool {
        (self.settings.drops_by_default(Direction::Out) && !self.audits_settings)
            || of(Direction::Out, self.enforced()).next().is_some()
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

    /// Those of them among which the first match decides.
    pub fn deciding(&self) -> impl Iterator<Item = (usize, &Rule)> {
        self.enforced().filter(|(rank, _)| !self.rules[*rank].is_automatic)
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

    /// Whether a malformed frame that is received passes, and is only counted. It must not slip past
    /// another owner's rules.
    pub fn excuses_malformed(&self) -> bool {
        self.audits_settings && of(Direction::In, self.enforced()).next().is_none()
    }

    pub fn tracks_connections(&self) -> bool {
        self.settings.tracking.is_some()
            || self.enabled().any(|(_, it)| it.matches.states.is_some() || it.limits_connections())
            || self.translates()
            || self.mitigates()
    }

    pub fn remembers_fragments(&self) -> bool {
        let unsure = self.unsure_drops();
        let is_default_unsure = |direction| unsure.has_default_action(direction);
        self.tracks_connections()
            || self.has(Operator::DropOverlappingFragments)
            || self.enforces(Operator::Reassemble)
            || self.enforced().any(|(rank, _)| unsure.has_rule(rank))
            || (!self.audits_settings && DIRECTIONS.into_iter().any(is_default_unsure))
    }

    pub fn unsure_drops(&self) -> UnsureDrops<'_> {
        let opens = |(rank, rule): &(usize, &Rule)| {
            !self.rules[*rank].is_automatic
                && !rule.action.drops()
                && rule.matches.tells_first_fragments_apart()
        };
        let from = DIRECTIONS.map(|direction| {
            let enforced = of(direction, self.enforced()).find(opens);
            [enforced, of(direction, self.enabled()).find(opens)].map(|found| Some(found?.0))
        });
        UnsureDrops { ruleset: self, from }
    }

    /// Whether a drop by this rule, or with `None` by default, spares "packet too big" for a flow
    /// that passes. A rule that names sources, a state or a header field does not, since it may be
    /// meant for that error.
    pub fn spares_path_mtu(&self, direction: Direction, rule: Option<&Rule>) -> bool {
        let drops_the_rest = |Rule { matches, action, limit, .. }: &Rule| {
            action.drops()
                && limit.is_none()
                && matches.numbers.keys().all(|&field| field == NumberField::Vlan)
                && !matches.addresses.contains_key(&AddressField::Src)
                && !matches.macs.contains_key(&MacField::Src)
                && matches.states.is_none()
                && !matches.has_contents()
        };
        self.settings.passes_essentials()
            && rule.map_or(self.settings.drops_by_default(direction), drops_the_rest)
    }

    /// Whether the kernel program has to see what the host sends.
    pub fn watches_sent_packets(&self) -> bool {
        self.tracks_connections() || self.settings.scrub.has(Operator::ClampSentMss)
    }

    /// Whether any enforced rule or operator looks at the header of this transport.
    pub fn inspects(&self, direction: Direction, class: ProtocolClass) -> bool {
        let scrub = Some(&self.scrubs()[0]).filter(|_| direction == Direction::In).cloned();
        looks_at(class, &scrub.unwrap_or_default(), of(direction, self.enforced()))
    }

    /// Like [`Self::inspects`], for the audited rules and operators.
    pub fn audit_inspects(&self, direction: Direction, class: ProtocolClass) -> bool {
        let scrub = Some(&self.scrubs()[1]).filter(|_| direction == Direction::In).cloned();
        looks_at(class, &scrub.unwrap_or_default(), of(direction, self.audited()))
    }
}

const DIRECTIONS: [Direction; 2] = [Direction::In, Direction::Out];

/// The rules for one direction.
fn of<'a>(
    direction: Direction,
    rules: impl Iterator<Item = (usize, &'a Rule)>,
) -> impl Iterator<Item = (usize, &'a Rule)> {
    rules.filter(move |(_, rule)| rule.direction() == direction)
}

/// The drops that a later fragment may meet although its first fragment would pass. Such a drop
/// must spare the later fragment.
pub struct UnsureDrops<'a> {
    ruleset: &'a Ruleset,
    /// For each direction, the first rule that may pass only a first fragment: among the enforced,
    /// and among all.
    from: [[Option<usize>; 2]; 2],
}

impl UnsureDrops<'_> {
    pub fn has_rule(&self, rank: usize) -> bool {
        let owned = &self.ruleset.rules[rank];
        let matches = &owned.rule.matches;
        let from = self.from[owned.rule.direction() as usize][usize::from(owned.is_audited())];
        owned.rule.action.drops()
            && matches.fragment.is_none()
            && matches.transports().is_none()
            && (matches.states.is_some() || from.is_some_and(|from| from < rank))
    }

    pub fn has_default_action(&self, direction: Direction) -> bool {
        let Ruleset { settings, audits_settings, .. } = self.ruleset;
        settings.drops_by_default(direction)
            && self.from[direction as usize][usize::from(*audits_settings)].is_some()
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
            Operator::DropMalformedDns => class == ProtocolClass::Udp,
            _ => operator.is_for_tcp() && class == ProtocolClass::Tcp,
        })
    };
    reads(scrub)
        || rules.any(|(_, rule)| {
            let looks = match rule.matches.transports() {
                Some(transports) => transports.contains(&class),
                None => {
                    rule.matches.states.is_some()
                        || rule.limits_connections()
                        || (rule.defends_with(Action::SynProxy) && class == ProtocolClass::Tcp)
                        || reads(&rule.normalization)
                }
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

    fn order(&self) -> (bool, u32, &str) {
        (!self.is_automatic, self.rule.effective_priority(), &self.owner)
    }
}
