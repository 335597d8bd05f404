//! The options of a rule. Each module has the table and the code of one family of keywords.

mod application;
mod asn1;
mod buffers;
mod bytes;
mod content;
mod dates;
mod flow;
mod general;
mod indicators;
mod network;
mod packet;
mod pcre;
mod position;
mod protocols;
mod requires;
mod transforms;

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use sanitizer_text::{NOT_UTF8, is_damaged};

pub use application::require_state;
pub use general::text;
pub use indicators::tests_only_reputation;
pub use requires::check as check_requirements;

use crate::draft::Draft;
use crate::options::RuleOption;
use crate::values::{Parsed, expected};
use crate::{HeaderField, Reason, Transform};

pub enum Keyword {
    /// Takes no value.
    Flag(fn(&mut Draft) -> Parsed),
    Valued(fn(&mut Draft, &str) -> Parsed),
    /// Adds an operation on a buffer.
    Inspect(fn(&mut Draft, &str) -> Parsed),
    /// Changes the content before it. Snort 3 writes these after the content's commas.
    OfContent(fn(&mut Draft, &str) -> Parsed),
    /// Of a kind that protocols can declare.
    Declared(sanitizer_protocols::Keyword),
    Transform(Transform),
    /// Compares a field, whose largest value this is.
    Field(HeaderField, u64),
}

/// The keywords whose values change no match.
const FREE_TEXT: [&str; 4] = ["msg", "reference", "metadata", "rem"];

type Table = &'static [(&'static str, Keyword)];

static DECLARED: LazyLock<Vec<(&str, Keyword)>> =
    LazyLock::new(|| protocols::all().map(|(name, it)| (name, Keyword::Declared(it))).collect());

static KEYWORDS: LazyLock<FxHashMap<&str, &Keyword>> = LazyLock::new(|| {
    let tables = [
        application::KEYWORDS,
        asn1::KEYWORDS,
        buffers::KEYWORDS,
        bytes::KEYWORDS,
        content::KEYWORDS,
        flow::KEYWORDS,
        general::KEYWORDS,
        network::KEYWORDS,
        indicators::KEYWORDS,
        packet::KEYWORDS,
        pcre::KEYWORDS,
        position::KEYWORDS,
        requires::KEYWORDS,
        transforms::KEYWORDS,
    ];
    let listed = tables.into_iter().flatten().chain(&*DECLARED);
    listed.map(|(name, keyword)| (*name, keyword)).collect()
});

pub fn look_up(name: &str) -> Option<(&'static str, &'static Keyword)> {
    let exact = |name: &str| KEYWORDS.get_key_value(name).map(|(&name, &keyword)| (name, keyword));
    exact(name).or_else(|| exact(&name.to_ascii_lowercase()))
}

pub fn apply(draft: &mut Draft, option: RuleOption) -> Result<(), Reason> {
    let unknown = || Reason::unsupported("keyword", option.name, KEYWORDS.keys().copied());
    let (name, keyword) = option.keyword.ok_or_else(unknown)?;
    if is_damaged(option.value) && !FREE_TEXT.contains(&name) {
        let remedy = "or write the byte in hexadecimal";
        return Err(Reason::invalid(name)(format!("{NOT_UTF8}, {remedy}")));
    }
    keyword.apply(draft, option.value).map_err(Reason::invalid(name))
}

impl Keyword {
    fn apply(&self, draft: &mut Draft, value: &str) -> Parsed {
        match self {
            Self::Flag(apply) => no_value(value).and_then(|()| apply(draft)),
            Self::Valued(apply) | Self::Inspect(apply) | Self::OfContent(apply) => {
                apply(draft, value)
            }
            Self::Declared(keyword) => protocols::apply(draft, *keyword, value),
            Self::Transform(transform) => {
                no_value(value).and_then(|()| draft.inspections.transform(transform.clone()))
            }
            Self::Field(field, largest) => packet::field(draft, *field, *largest, value),
        }
    }
}

fn no_value(value: &str) -> Parsed {
    if value.is_empty() { Ok(()) } else { Err(expected("no value", value)) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_names_every_keyword() {
        let manual = include_str!("../../../../docs/signatures.md");
        let mut missing: Vec<_> = super::KEYWORDS.keys().collect();
        missing.retain(|name| !manual.contains(&format!("`{name}`")));
        assert!(missing.is_empty(), "{missing:?}");
    }
}
