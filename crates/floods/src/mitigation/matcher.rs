//! Tries a rule's match on suspects. It knows the fields that the mitigation makes use of.

use std::collections::{BTreeMap, HashSet};

use sanitizer_policy::sets::{Entry, List};
use sanitizer_policy::{AddressField, Dns, Match};

use super::period::Suspect;

/// The name of the set of the sources that usual traffic comes from.
pub const USUAL_SOURCES: &str = "usual";

pub struct Matcher {
    matches: Match,
    addresses: BTreeMap<AddressField, List>,
    except: HashSet<String>,
}

impl Matcher {
    pub fn new(matches: &Match) -> Self {
        let lists = matches
            .addresses
            .iter()
            .map(|(&field, all)| (field, all.iter().filter_map(Entry::of).collect()));
        let except = matches.dns.iter().flat_map(|dns| dns.except.iter().cloned()).collect();
        Self { matches: matches.clone(), addresses: lists.collect(), except }
    }

    pub fn matches(&self, suspect: &Suspect) -> bool {
        let (matches, sample) = (&self.matches, &suspect.sample);
        let has_number = |(&field, _)| {
            let field = sanitizer_policy::NumberField::negates(field).unwrap_or(field);
            sample.get(field).is_some_and(|value| matches.allows(field, value))
        };
        let has_address = |(field, list): (_, &List)| match field {
            &AddressField::Src => list.find(sample.src.into()).is_some(),
            AddressField::Dst => list.find(sample.dst.into()).is_some(),
            AddressField::NotSrc | AddressField::NotDst => suspect.is_stranger,
        };
        matches.numbers.iter().all(has_number)
            && matches.fragment.is_none_or(|wanted| wanted.matches(sample.fragment()))
            && matches.states.as_ref().is_none_or(|states| states.contains(&sample.state()))
            && self.addresses.iter().all(has_address)
            && matches
                .payloads
                .as_ref()
                .is_none_or(|all| all.iter().any(|it| it.matches(&suspect.payload)))
            && matches.dns.as_ref().is_none_or(|dns| self.asks(dns, suspect))
    }

    fn asks(&self, dns: &Dns, suspect: &Suspect) -> bool {
        suspect.question.as_ref().is_some_and(|question| {
            dns.response.is_none_or(|wanted| wanted == question.is_response)
                && (dns.types.is_empty() || dns.types.contains(&question.kind))
                && (dns.names.is_empty()
                    || question.domains().any(|it| dns.names.iter().any(|name| name == it)))
                && !self.except.contains(&question.name)
        })
    }

    pub fn among<'a>(&self, suspects: &[&'a Suspect]) -> Vec<&'a Suspect> {
        suspects.iter().copied().filter(|suspect| self.matches(suspect)).collect()
    }
}
