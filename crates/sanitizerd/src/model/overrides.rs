//! What an operator has decided about single signatures and whole classes.

use std::collections::BTreeMap;
use std::fmt;

use sanitizer_signatures::{Action, Entry, Signature};

/// A gid and a sid.
pub type SignatureId = (u32, u32);

#[derive(Clone, Copy)]
pub enum Effect {
    Disable,
    Enable,
    Drop,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Selector {
    Id(SignatureId),
    /// In lower case.
    Class(String),
}

impl Selector {
    pub fn class(name: &str) -> Self {
        Self::Class(name.to_ascii_lowercase())
    }

    /// The selectors that fit a signature, the narrower first.
    pub fn all_of(entry: &Entry) -> impl Iterator<Item = Self> {
        let class = entry.classtype.iter().map(|name| Self::class(name));
        [Self::Id((entry.gid, entry.sid))].into_iter().chain(class)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id((1, sid)) => write!(f, "sid {sid}"),
            Self::Id((gid, sid)) => write!(f, "sid {gid}:{sid}"),
            Self::Class(name) => write!(f, "class {name:?}"),
        }
    }
}

#[derive(Clone, Default)]
pub struct Overrides(pub BTreeMap<Selector, Effect>);

impl Overrides {
    /// The override that applies to a signature.
    pub fn of(&self, entry: &Entry) -> Option<(&Selector, &Effect)> {
        Selector::all_of(entry).find_map(|selector| self.0.get_key_value(&selector))
    }

    pub fn enables(&self, entry: &Entry) -> bool {
        match self.of(entry) {
            Some((_, Effect::Disable)) => false,
            Some((_, Effect::Enable) | (Selector::Id(_), Effect::Drop)) => true,
            _ => !entry.commented,
        }
    }

    /// The action that a rule has under its override.
    pub fn action(&self, entry: &Entry, signature: &Signature) -> Action {
        // A class also holds exceptions, and rules that only set a flowbit on harmless traffic.
        let raises_alerts = !signature.no_alert && signature.action != Action::Pass;
        match self.of(entry) {
            Some((Selector::Id(_), Effect::Drop)) => Action::Drop,
            Some((Selector::Class(_), Effect::Drop)) if raises_alerts => Action::Drop,
            _ => signature.action,
        }
    }
}
