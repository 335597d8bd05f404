//! Look-ups in indicator lists.

use std::sync::Arc;

use sanitizer_indicators::{List, NamedSet};

use super::Numbers;

/// `dataset`, `datarep`, and `filemd5` and its kin. An empty buffer passes no test.
#[derive(Clone, Debug, PartialEq)]
pub struct Lookup {
    pub among: Indicators,
    pub test: LookupTest,
    /// `match subdomain`.
    pub tries_parents: bool,
    /// Where in the alert's `context` the entry's own goes.
    pub context_key: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Indicators {
    List(Arc<List>),
    /// One of the firewall's. While there is none of that name, no test passes.
    Set(NamedSet),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LookupTest {
    IsSet,
    IsNotSet,
    /// It is not listed, and is added once the whole signature has matched.
    Set,
    /// It is listed, and is removed once the whole signature has matched.
    Unset,
    /// It is listed with such a score.
    Score(Numbers),
}

/// `iprep`.
#[derive(Clone, Debug, PartialEq)]
pub struct Reputation {
    pub ends: Ends,
    pub among: Indicators,
    pub test: LookupTest,
}

/// Which of a packet's addresses must pass a test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ends {
    Source,
    Destination,
    Either,
    Both,
}
