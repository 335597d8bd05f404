//! What an operator has decided about single signatures and whole classes.

use std::collections::BTreeMap;
use std::fmt;

use sanitizer_api::Failure;
use sanitizer_api::v1::{self, OverrideEffect, signature_selector};
use sanitizer_signatures::{Action, Entry, Signature};

const MAX_CLASS_BYTES: usize = 128;

/// A gid and a sid.
pub type Id = (u32, u32);

pub fn read_id(id: v1::SignatureId) -> Id {
    (id.gid.unwrap_or(1), id.sid)
}

pub fn read_effect(number: i32, field: &str) -> Result<OverrideEffect, Failure> {
    let effect = OverrideEffect::try_from(number).ok();
    effect
        .filter(|effect| *effect != OverrideEffect::Unspecified)
        .ok_or_else(|| Failure::invalid(field, "it must be disable, enable or drop"))
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Selector {
    Id(Id),
    /// In lower case.
    Class(String),
}

impl Selector {
    pub fn read(message: Option<v1::SignatureSelector>, field: &str) -> Result<Self, Failure> {
        match message.and_then(|message| message.selector) {
            None => Err(Failure::invalid(field, "it needs an id or a classtype")),
            Some(signature_selector::Selector::Id(id)) => Ok(Self::Id(read_id(id))),
            Some(signature_selector::Selector::Classtype(name)) => {
                if !(1..=MAX_CLASS_BYTES).contains(&name.len()) {
                    let cause = format!("it must have 1 to {MAX_CLASS_BYTES} bytes");
                    return Err(Failure::invalid(format!("{field}.classtype"), cause));
                }
                Ok(Self::class(&name))
            }
        }
    }

    fn class(name: &str) -> Self {
        Self::Class(name.to_ascii_lowercase())
    }

    /// Those that select a rule, the narrower first.
    pub fn all_of(entry: &Entry) -> impl Iterator<Item = Self> {
        let class = entry.classtype.iter().map(|name| Self::class(name));
        [Self::Id((entry.gid, entry.sid))].into_iter().chain(class)
    }

    pub fn with_effect(&self, effect: OverrideEffect) -> v1::SignatureOverride {
        let selector = Some(match self {
            &Self::Id((gid, sid)) => {
                signature_selector::Selector::Id(v1::SignatureId { gid: Some(gid), sid })
            }
            Self::Class(name) => signature_selector::Selector::Classtype(name.clone()),
        });
        let selector = Some(v1::SignatureSelector { selector });
        v1::SignatureOverride { selector, effect: effect.into() }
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
pub struct Overrides(pub BTreeMap<Selector, OverrideEffect>);

impl Overrides {
    pub fn from_api(messages: Vec<v1::SignatureOverride>) -> Result<Self, Failure> {
        let read = |message: v1::SignatureOverride| {
            let effect = read_effect(message.effect, "an override's effect")?;
            Ok((Selector::read(message.selector, "an override's selector")?, effect))
        };
        messages.into_iter().map(read).collect::<Result<_, _>>().map(Self)
    }

    pub fn to_api(&self) -> Vec<v1::SignatureOverride> {
        self.0.iter().map(|(selector, effect)| selector.with_effect(*effect)).collect()
    }

    /// The one that applies to a rule.
    pub fn of(&self, entry: &Entry) -> Option<(&Selector, &OverrideEffect)> {
        Selector::all_of(entry).find_map(|selector| self.0.get_key_value(&selector))
    }

    pub fn enables(&self, entry: &Entry) -> bool {
        match self.of(entry) {
            Some((_, OverrideEffect::Disable)) => false,
            Some((_, OverrideEffect::Enable) | (Selector::Id(_), OverrideEffect::Drop)) => true,
            _ => !entry.commented,
        }
    }

    /// The action that a rule has under its override.
    pub fn action(&self, entry: &Entry, signature: &Signature) -> Action {
        // A class also holds exceptions, and rules that only set a flowbit on harmless traffic.
        let raises_alerts = !signature.no_alert && signature.action != Action::Pass;
        match self.of(entry) {
            Some((Selector::Id(_), OverrideEffect::Drop)) => Action::Drop,
            Some((Selector::Class(_), OverrideEffect::Drop)) if raises_alerts => Action::Drop,
            _ => signature.action,
        }
    }
}
