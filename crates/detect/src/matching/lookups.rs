//! Looks buffers and addresses up in indicator lists.

use std::net::IpAddr;
use std::ops::Deref;

use sanitizer_indicators::Note;
use sanitizer_indicators::read::reputation::MAX_SCORE;
use sanitizer_signatures::{Buffer, Ends, Indicators, Lookup, LookupTest, Reputation};

use super::effects::{Effect, Effects};
use crate::facts::Facts;

impl Effects {
    /// Whether a buffer passes a look-up.
    pub fn look_up(&mut self, lookup: &Lookup, value: &[u8]) -> bool {
        let Lookup { among, test, tries_parents, context_key } = lookup;
        let found = (!value.is_empty()).then(|| find(among, value, *tries_parents)).flatten();
        let Some(found) = found.filter(|found| passes(*test, found.as_ref(), 0)) else {
            return false;
        };
        if let (LookupTest::Set | LookupTest::Unset, Indicators::List(list)) = (test, among) {
            if !list.takes(value) {
                return false;
            }
            let is_set = *test == LookupTest::Set;
            self.push(Effect::Learn { list: list.clone(), value: value.into(), is_set });
        }
        if let (Some(key), Some(json)) = (context_key, found.and_then(|note| note.context)) {
            self.push(Effect::Context { key: key.clone(), json });
        }
        true
    }
}

pub fn has_reputation(reputation: &Reputation, facts: &Facts<'_>) -> bool {
    let holds = |address: IpAddr| {
        let found = find(&reputation.among, &Octets::of(address), false);
        found.is_some_and(|found| passes(reputation.test, found.as_ref(), MAX_SCORE))
    };
    let (source, destination) = (facts.source.ip(), facts.destination.ip());
    match reputation.ends {
        Ends::Source => holds(source),
        Ends::Destination => holds(destination),
        Ends::Either => holds(source) || holds(destination),
        Ends::Both => holds(source) && holds(destination),
    }
}

/// `None` if there is nowhere to look, and `Some(None)` if the value is not there.
fn find(among: &Indicators, value: &[u8], tries_parents: bool) -> Option<Option<Note>> {
    match among {
        Indicators::List(list) if tries_parents => Some(list.find_domain(value)),
        Indicators::List(list) => Some(list.find(value)),
        Indicators::Set(set) => Some(set.contains(value)?.then(|| Note::scored(Some(MAX_SCORE)))),
    }
}

/// `usual` is the score of an entry that has none.
fn passes(test: LookupTest, found: Option<&Note>, usual: u16) -> bool {
    match test {
        LookupTest::IsSet | LookupTest::Unset => found.is_some(),
        LookupTest::IsNotSet | LookupTest::Set => found.is_none(),
        LookupTest::Score(scores) => {
            found.is_some_and(|note| scores.contains(note.score.unwrap_or(usual).into()))
        }
    }
}

/// An address as `ip.src` and `ip.dst` have it.
pub enum Octets {
    V4([u8; 4]),
    V6([u8; 16]),
}

impl Octets {
    fn of(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self::V4(address.octets()),
            IpAddr::V6(address) => Self::V6(address.octets()),
        }
    }

    /// `None` for any other buffer.
    pub fn of_buffer(buffer: Buffer, facts: &Facts<'_>) -> Option<Self> {
        match buffer {
            Buffer::IP_SOURCE => Some(Self::of(facts.source.ip())),
            Buffer::IP_DESTINATION => Some(Self::of(facts.destination.ip())),
            _ => None,
        }
    }
}

impl Deref for Octets {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::V4(bytes) => bytes,
            Self::V6(bytes) => bytes,
        }
    }
}
