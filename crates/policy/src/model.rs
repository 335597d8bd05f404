//! A policy as its author wrote it. What was left out stays `None`, so it reads back the same.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use sanitizer_abi::named_enum;

use crate::sets::Set;
use crate::{AlertBan, Limit, Match, Normalization, json};

/// The owner of a policy that names none, and of the host-wide settings.
pub const DEFAULT_OWNER: &str = "default";

/// One owner's rules.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub owner: String,
    /// Free text that has no effect on packets.
    pub metadata: BTreeMap<String, String>,
    /// Whether all of it is only counted, and not enforced.
    pub audit: Option<bool>,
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
            settings: Settings::default(),
            sets: BTreeMap::new(),
            alert_bans: Vec::new(),
            rules: Vec::new(),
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

    /// Names each nameless rule after what it does, so that its counters follow it.
    pub fn name_rules(&mut self) {
        if self.rules.iter().all(|rule| !rule.name.is_empty()) {
            return;
        }
        let mut taken: HashSet<String> = self.rules.iter().map(|rule| rule.name.clone()).collect();
        let mut copies = BTreeMap::<String, usize>::new();
        for rule in self.rules.iter_mut().filter(|rule| rule.name.is_empty()) {
            let stem = rule.name_from_content();
            let mut name = stem.clone();
            while !taken.insert(name.clone()) {
                let copy = copies.entry(stem.clone()).or_insert(1);
                *copy += 1;
                name = format!("{stem}-{copy}");
            }
            Arc::make_mut(rule).name = name;
        }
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
    /// For IP packets that no rule matches.
    pub default_action: Option<Verdict>,
    /// For frames that are not IP.
    pub non_ip: Option<Verdict>,
    /// Whether what keeps a host on the network passes before the rules.
    pub essentials: Option<bool>,
    /// Runs on every packet, before the rules.
    pub scrub: Normalization,
    /// Whether that is only counted.
    pub audit_scrub: Option<bool>,
    /// If given, connections are tracked even though no rule names a state.
    pub tracking: Option<Tracking>,
}

impl Settings {
    pub fn drops_by_default(&self) -> bool {
        self.default_action == Some(Verdict::Drop)
    }

    pub fn drops_non_ip(&self) -> bool {
        self.non_ip == Some(Verdict::Drop)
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
    /// Whether it is only counted, and the search goes on.
    pub audit: Option<bool>,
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

    fn name_from_content(&self) -> String {
        let essence = Self {
            limit: self.limit.clone(),
            normalization: self.normalization.clone(),
            ..Self::new(self.matches.clone(), self.action)
        };
        let hash = xxhash_rust::xxh3::xxh3_64(json::write_rule(&essence).as_bytes());
        format!("rule-{:012x}", hash >> 16)
    }
}

named_enum! {
    /// What a rule does with a packet.
    enum Action {
        /// Normalize it, then pass it.
        Apply = "apply",
        Pass = "pass",
        Drop = "drop",
        /// Normalize it, then hand it to user space.
        OffloadAfXdp = "offload_af_xdp",
        /// Pass it, but answer a SYN with a cookie while its listener is flooded.
        SynCookie = "syn_cookie",
    }
}

impl Action {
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
        /// Perhaps only one.
        Loose = "loose",
    }
}
