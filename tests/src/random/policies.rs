//! Random policies that use every field and operator.

use std::sync::Arc;

use ipnet::IpNet;
use rand::RngExt;
use sanitizer_policy::sets::{NEVER_BAN, Set};
use sanitizer_policy::{
    Action, Address, AddressField, DEFAULT_OWNER, Direction, Fragment, FragmentPosition,
    MITIGATION_OWNER, Mac, MacField, Match, Mitigation, MitigationMode, Named, Normalization,
    NumberField, Numbers, Operator, Parameter, Policy, Profile, Rule, Settings, State, Tracking,
    Verdict,
};

use super::Random;

/// The sets that every policy declares.
const SETS: [&str; 3] = ["a", "b", "c"];

impl Random {
    /// A valid policy. The more rules it has, the narrower they are, so that late ones match too.
    pub fn policy(&mut self, owner: &str, rules: usize) -> Policy {
        let mut policy = Policy::empty(owner);
        policy.audit = self.maybe(5, |random| random.one_in(2));
        policy.log = self.maybe(5, |random| random.one_in(2));
        if owner == DEFAULT_OWNER {
            policy.settings = Settings {
                default_action: self.maybe(2, |random| random.pick(Verdict::ALL)),
                default_action_out: self.maybe(4, |random| random.pick(Verdict::ALL)),
                non_ip: self.maybe(2, |random| random.pick(Verdict::ALL)),
                essentials: self.maybe(2, |random| random.one_in(2)),
                scrub: self.maybe(2, Self::normalization).unwrap_or_default(),
                audit_scrub: self.maybe(4, |random| random.one_in(2)),
                tracking: self.maybe(6, |random| random.pick(Tracking::ALL)),
                mitigation: self.maybe(10, |_| Mitigation {
                    mode: MitigationMode::Suggest,
                    packets_per_second: None,
                }),
            };
        }
        policy.sets = SETS.map(|name| (name.to_owned(), Arc::new(self.set()))).into();
        policy.sets.extend(self.maybe(3, |random| (NEVER_BAN.into(), random.set().into())));
        let fewest_fields = (rules + 1).ilog2() as usize / 3;
        policy.rules = (0..rules).map(|_| Arc::new(self.rule(fewest_fields))).collect();
        policy.name_rules();
        policy.validate().unwrap();
        policy
    }

    /// One such as the daemon makes against floods, but with any match.
    pub fn automatic_policy(&mut self) -> Policy {
        let mut policy = Policy { automatic: true, ..Policy::empty(MITIGATION_OWNER) };
        policy.sets = SETS.map(|name| (name.to_owned(), Arc::new(self.set()))).into();
        policy.rules = self.list(|random| {
            let action = random.pick(&[Action::Drop, Action::Pass, Action::SynProxy]);
            Arc::new(Rule::new(random.matches(0), action))
        });
        policy.name_rules();
        policy.validate().unwrap();
        policy
    }

    fn normalization(&mut self) -> Normalization {
        let operators: Vec<_> = (0..=self.below(8)).map(|_| self.pick(Operator::ALL)).collect();
        let mut normalization = Normalization { operators, ..Normalization::default() };
        normalization.profile = self.maybe(8, |random| random.pick(Profile::ALL));
        normalization.allowed_options =
            self.maybe(3, |random| random.list(|random| random.pick(&[2, 3, 4, 8, 30, 34, 254])));
        let mut floor = 0;
        for &parameter in Parameter::ALL {
            let bounds = parameter.bounds();
            let mut value = self.number(*bounds.end()).max(*bounds.start());
            match parameter {
                Parameter::ClampWindowMin => floor = value,
                Parameter::ClampWindowMax => value = value.max(floor),
                _ => {}
            }
            if parameter.operators().iter().any(|&reader| normalization.has(reader)) {
                normalization.parameters.insert(parameter, value);
            }
        }
        normalization
    }

    fn set(&mut self) -> Set {
        let length = self.pick(&[0, 1, 5, 40]);
        let entries = (0..length).map(|_| {
            let ipv6 = self.one_in(2);
            self.literal_addresses(ipv6)
        });
        Set { entries: Some(entries.collect()), ..Set::default() }
    }

    fn rule(&mut self, fewest_fields: usize) -> Rule {
        let action = self.pick(Action::ALL);
        let mut matches = self.matches(fewest_fields);
        if action != Action::OffloadAfXdp {
            matches.direction = self.maybe(2, |random| random.pick(Direction::ALL));
        }
        let is_of_some_fragments = matches.tells_first_fragments_apart()
            || matches!(matches.fragment, Some(Fragment::Only(_)));
        Rule {
            priority: self.maybe(4, |random| 999 + random.below(3) as u32),
            enabled: self.maybe(10, |random| random.one_in(2)),
            audit: self.maybe(5, |random| random.one_in(2)),
            log: self.maybe(5, |random| random.one_in(2)),
            normalization: if action.normalizes() {
                let mut normalization = self.normalization();
                normalization.operators.retain(|&operator| match operator {
                    Operator::Reassemble => !is_of_some_fragments,
                    operator => operator != Operator::ClampSentMss,
                });
                normalization
            } else {
                Normalization::default()
            },
            ..Rule::new(matches, action)
        }
    }

    fn matches(&mut self, fewest_fields: usize) -> Match {
        let mut matches = Match::default();
        let ipv6 = self.one_in(2);
        for _ in 0..fewest_fields + self.below(4) {
            match self.below(16) {
                14 => matches.payloads = Some(self.list(Self::payload_match)),
                15 => matches.dns = Some(self.dns_match().into()),
                0 => {
                    let name = |random: &mut Self| {
                        random.pick(&["eth1", "eth2", "eth3", "eth4", "eth*", "eth2*", "v*"]).into()
                    };
                    matches.interfaces = Some(self.list(name))
                }
                12 => _ = matches.macs.insert(self.pick(MacField::ALL), self.list(Self::macs)),
                1 if self.one_in(4) => {
                    matches.states = Some(self.list(|random| random.pick(State::ALL)))
                }
                1 if self.one_in(2) => matches.fragment = Some(Fragment::Is(self.one_in(2))),
                1 => matches.fragment = Some(Fragment::Only(self.pick(FragmentPosition::ALL))),
                2..6 => {
                    let fields = if self.one_in(3) {
                        AddressField::ALL
                    } else {
                        &[AddressField::Src, AddressField::Dst]
                    };
                    let field = self.pick(fields);
                    let list = self.list(|random| {
                        let other_family = random.one_in(8);
                        random.addresses(ipv6 != other_family)
                    });
                    let sets = (0..self.pick(&[0, 0, 0, 1, 2]))
                        .map(|_| Address::Set(self.pick(&SETS).into()));
                    let mut items: Vec<_> = sets.collect();
                    if items.is_empty() || self.one_in(2) {
                        items.extend(list);
                    }
                    matches.addresses.insert(field, items);
                }
                _ => {
                    let field = self.pick(NumberField::ALL);
                    matches.numbers.insert(field, self.list(|random| random.numbers(field)));
                }
            }
        }
        matches
    }

    fn macs(&mut self) -> Mac {
        Mac {
            address: self.mac_address(),
            prefix: self.maybe(3, |random| random.pick(&[0, 8, 24, 47, 48])),
        }
    }

    fn addresses(&mut self, ipv6: bool) -> Address {
        if self.one_in(12) { Address::Own } else { self.literal_addresses(ipv6) }
    }

    fn literal_addresses(&mut self, ipv6: bool) -> Address {
        let (one, other) = (self.address(ipv6), self.address(ipv6));
        let width = if ipv6 { 128 } else { 32 };
        match self.below(12) {
            0..3 => Address::Range(one.min(other), one.max(other)),
            3..5 => Address::Prefix(IpNet::new(one, self.0.random_range(0..=width)).unwrap()),
            5..8 => Address::Prefix(IpNet::new(one, width - self.below(6) as u8).unwrap()),
            _ => Address::One(one),
        }
    }

    fn numbers(&mut self, field: NumberField) -> Numbers {
        if field == NumberField::Protocol {
            return Numbers::One(self.protocol().into());
        }
        if field == NumberField::EtherType && !self.one_in(4) {
            return Numbers::One(self.ether_type().into());
        }
        loop {
            let (one, other) = (self.number(field.highest()), self.number(field.highest()));
            let numbers = self.pick(&[
                Numbers::One(one),
                Numbers::Range { first: one.min(other), last: one.max(other) },
                Numbers::Masked { value: one & other, mask: other },
            ]);
            if field.takes(numbers) {
                return numbers;
            }
        }
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> T) -> Vec<T> {
        let length = self.pick(&[1, 1, 1, 1, 2, 3, 16]);
        (0..length).map(|_| item(self)).collect()
    }

    fn maybe<T>(&mut self, odds: u32, make: impl Fn(&mut Self) -> T) -> Option<T> {
        self.one_in(odds).then(|| make(self))
    }
}
