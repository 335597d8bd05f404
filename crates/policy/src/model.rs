//! A policy as its author wrote it. What was left out stays `None`, so it reads back the same.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use sanitizer_abi::{Direction, Operator, named_enum};

use crate::sets::{List, Set};
use crate::{AddressField, AlertBan, Ban, Limit, Match, Mitigation, Normalization, Unit};

/// The owner of a policy that names none, and of the host-wide settings.
pub const DEFAULT_OWNER: &str = "default";

/// One owner's rules.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub owner: String,
    /// Free text that has no effect on packets.
    pub metadata: BTreeMap<String, String>,
    /// Whether the whole policy is only counted, and not enforced.
    pub audit: Option<bool>,
    /// Whether its rules' drops are logged, unless they say. That of `default` holds for all drops.
    pub log: Option<bool>,
    /// The daemon has made its rules against a flood. They come before all others, and only for
    /// suspect packets. What they do not drop goes on to the others.
    pub automatic: bool,
    pub settings: Settings,
    pub sets: BTreeMap<String, Arc<Set>>,
    pub alert_bans: Vec<AlertBan>,
    pub rules: Vec<Arc<Rule>>,
}

impl Policy {
    /// A policy that says nothing.
    pub fn empty(owner: &str) -> Self {
        Self {
            owner: owner.to_owned(),
            metadata: BTreeMap::new(),
            audit: None,
            log: None,
            automatic: false,
            settings: Settings::default(),
            sets: BTreeMap::new(),
            alert_bans: Vec::new(),
            rules: Vec::new(),
        }
    }

    /// All of it but its rules.
    pub fn head(&self) -> Self {
        Self {
            owner: self.owner.clone(),
            metadata: self.metadata.clone(),
            settings: self.settings.clone(),
            sets: self.sets.clone(),
            alert_bans: self.alert_bans.clone(),
            rules: Vec::new(),
            ..*self
        }
    }

    /// How the rules of `new` differ from these, by name. Their order is not compared.
    pub fn rule_changes<'a>(&'a self, new: &'a Self) -> RuleChanges<'a> {
        let mut before: HashMap<_, _> = self.rules.iter().map(|rule| (&rule.name, rule)).collect();
        let mut changes = RuleChanges::default();
        for rule in &new.rules {
            match before.remove(&rule.name) {
                Some(earlier) if earlier == rule => {}
                Some(_) => changes.updated.push(&rule.name),
                None => changes.created.push(&rule.name),
            }
        }
        let gone = self.rules.iter().filter(|rule| before.contains_key(&rule.name));
        RuleChanges { deleted: gone.map(|rule| rule.name.as_str()).collect(), ..changes }
    }

    /// A message for each set with a file that looks cut off: which file, and why.
    pub fn cut_off_files(&self) -> impl Iterator<Item = String> {
        self.sets.iter().filter_map(|(name, set)| {
            Some(format!("set \"{name}\": {}", set.filed.as_ref()?.cut_off.as_ref()?))
        })
    }

    /// The lists of its sets' files, by the name of the set.
    pub fn filed_lists(&self) -> impl Iterator<Item = (&String, &Arc<List>)> {
        self.sets.iter().filter_map(|(name, set)| Some((name, set.filed_list()?)))
    }
}

/// Names of rules.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct RuleChanges<'a> {
    pub created: Vec<&'a str>,
    pub updated: Vec<&'a str>,
    pub deleted: Vec<&'a str>,
}

/// What holds for the whole host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// For received IP packets that no rule matches.
    pub default_action: Option<Verdict>,
    /// For sent ones.
    pub default_action_out: Option<Verdict>,
    /// For received frames that are not IP, and that no rule matches.
    pub non_ip: Option<Verdict>,
    /// Whether the packets that keep a host on the network pass before the rules.
    pub essentials: Option<bool>,
    /// Runs on every received packet, before the rules.
    pub scrub: Normalization,
    /// Whether `scrub` is only counted.
    pub audit_scrub: Option<bool>,
    /// If given, connections are tracked even though no rule names a state.
    pub tracking: Option<Tracking>,
    pub mitigation: Option<Mitigation>,
}

impl Settings {
    pub fn drops_by_default(&self, direction: Direction) -> bool {
        [self.default_action, self.default_action_out][direction as usize] == Some(Verdict::Drop)
    }

    pub fn drops_non_ip(&self, direction: Direction) -> bool {
        direction == Direction::In && self.non_ip == Some(Verdict::Drop)
    }

    pub fn passes_essentials(&self) -> bool {
        self.essentials.unwrap_or(true)
    }
}

/// Which packets, and what to do with them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// Unique among the owner's rules. Empty until [`Policy::name_rules`] has run.
    pub name: String,
    pub description: String,
    pub priority: Option<u32>,
    pub enabled: Option<bool>,
    /// Whether a match is only counted, and the search goes on with the next rule.
    pub audit: Option<bool>,
    /// Whether its drops become events.
    pub log: Option<bool>,
    pub matches: Match,
    pub limit: Option<Box<Limit>>,
    pub action: Action,
    pub normalization: Normalization,
}

impl Rule {
    const DEFAULT_PRIORITY: u32 = 1000;

    /// A nameless rule with nothing else set.
    pub fn new(matches: Match, action: Action) -> Self {
        Self {
            name: String::new(),
            description: String::new(),
            priority: None,
            enabled: None,
            audit: None,
            log: None,
            matches,
            limit: None,
            action,
            normalization: Normalization::default(),
        }
    }

    pub fn effective_priority(&self) -> u32 {
        self.priority.unwrap_or(Self::DEFAULT_PRIORITY)
    }

    pub fn is_enabled(&self) -> bool {
        self.enabled.unwrap_or(true)
    }

    pub fn direction(&self) -> Direction {
        self.matches.effective_direction()
    }

    /// Whether it can match frames that are not IP, which have neither a source nor a connection.
    pub fn sees_non_ip(&self) -> bool {
        let needs_ip = |limit: &Limit| limit.is_per_source() || limit.unit == Unit::Connections;
        self.matches.is_of_link_layer() && !self.limit.as_deref().is_some_and(needs_ip)
    }

    /// The operators that run on its packets, in their order.
    pub fn operators(&self) -> impl Iterator<Item = Operator> {
        self.normalization.running().filter(|&operator| self.runs(operator))
    }

    pub fn runs(&self, operator: Operator) -> bool {
        let is_for_received = matches!(operator, Operator::DropSpoofed | Operator::Reassemble);
        self.normalization.has(operator) && !(is_for_received && self.direction() == Direction::Out)
    }

    pub fn limits_connections(&self) -> bool {
        self.limit.as_ref().is_some_and(|limit| limit.unit == Unit::Connections)
    }

    /// Whether it has this action, and for received packets. Only those can be answered in a
    /// server's place.
    pub fn defends_with(&self, action: Action) -> bool {
        self.action == action && self.direction() == Direction::In
    }

    pub fn ban(&self) -> Option<&Ban> {
        self.limit.as_ref()?.ban.as_ref()
    }

    /// Whether it matches on the set, or bans into it.
    pub fn uses_set(&self, name: &str) -> bool {
        self.matches.sets().chain(self.ban().map(|ban| ban.set.as_str())).any(|own| own == name)
    }

    /// The sets whose members it cuts the host off from.
    pub fn dropped_sets(&self) -> impl Iterator<Item = &str> {
        let drops = self.action.drops() && self.is_enabled();
        let peer = [AddressField::Src, AddressField::Dst][self.direction() as usize];
        self.matches.sets_in(peer).filter(move |_| drops)
    }
}

named_enum! {
    /// What a rule does with a packet.
    enum Action {
        /// Normalize the packet, then pass it.
        Apply = "apply",
        Pass = "pass",
        Drop = "drop",
        /// Normalize the packet, then send it to user space.
        OffloadAfXdp = "offload_af_xdp",
        /// Pass the packet, but answer a SYN with a cookie while its listener is flooded.
        SynCookie = "syn_cookie",
        /// Drop the packet, and tell its sender.
        Reject = "reject",
        /// Make a connection's handshake in the server's place, and then pass its packets.
        SynProxy = "syn_proxy",
    }
}

impl Action {
    /// Whether no packet gets past a rule with this action.
    pub fn drops(self) -> bool {
        matches!(self, Self::Drop | Self::Reject)
    }

    pub fn normalizes(self) -> bool {
        matches!(self, Self::Apply | Self::OffloadAfXdp)
    }
}

named_enum! {
    /// Where a packet ends up.
    enum Verdict {
        Pass = "pass",
        Drop = "drop",
    }
}

named_enum! {
    /// How much of a connection the tracker expects to see.
    enum Tracking {
        /// Both directions, so it checks sequence numbers.
        Strict = "strict",
        /// Perhaps only one direction, so it does not.
        Loose = "loose",
    }
}
