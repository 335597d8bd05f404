//! Tells Snort 3 from the others, for the one thing that they spell alike and mean differently:
//! `http_uri` and its kin select a buffer for what follows in Snort 3, and move the content before
//! them in Snort 2 and Suricata.

use sanitizer_protocols::Keyword::{Content, Holds, Length, Modifier, Sticky};

use crate::keywords::Keyword::{Declared, Inspect, OfContent};
use crate::options::{RuleOption, split};
use crate::statements::statements;
use crate::values::{leading_string, negation};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Also Snort 2.
    Suricata,
    Snort3,
}

impl Dialect {
    /// `file` is asked only if the rule can be read both ways, and it matters.
    pub fn of_rule(options: &[RuleOption], file: impl FnOnce() -> Self) -> Self {
        let is_modifier = |it: &RuleOption| matches!(it.keyword, Some((_, Declared(Modifier(..)))));
        if !options.iter().any(is_modifier) {
            return Self::shown_by(options).unwrap_or(Self::Suricata);
        }
        Self::shown_by(options).unwrap_or_else(file)
    }

    /// That of most rules that show theirs.
    pub fn of_file(text: &str) -> Self {
        let shown = statements(text)
            .filter_map(|rule| Self::shown_by(&split(rule.text.split_once('(')?.1).ok()?));
        let lead: isize = shown.map(|dialect| if dialect == Self::Snort3 { 1 } else { -1 }).sum();
        if lead > 0 { Self::Snort3 } else { Self::Suricata }
    }

    fn shown_by(options: &[RuleOption]) -> Option<Self> {
        let mut has_content = false;
        // Only the older dialects can end on a buffer's name, with nothing to look for in it.
        let mut ends_on_modifier = false;
        for option in options {
            let Some((name, keyword)) = option.keyword else { continue };
            match (name, keyword) {
                ("service" | "bufferlen" | "raw_data" | "rem", _) => return Some(Self::Snort3),
                ("content", _) if has_inline_modifiers(option.value) => return Some(Self::Snort3),
                (_, Declared(Modifier(..))) if !has_content || !option.value.is_empty() => {
                    return Some(Self::Snort3);
                }
                (_, Declared(Content(_) | Length(_)) | OfContent(_)) => {
                    return Some(Self::Suricata);
                }
                (_, Declared(Sticky(_))) if name.contains('.') => return Some(Self::Suricata),
                (_, Declared(Modifier(..))) => ends_on_modifier = true,
                (_, Inspect(_) | Declared(Holds(_))) => {
                    has_content |= name == "content";
                    ends_on_modifier = false;
                }
                _ => {}
            }
        }
        ends_on_modifier.then_some(Self::Suricata)
    }
}

fn has_inline_modifiers(content: &str) -> bool {
    !content.ends_with('"') && leading_string(negation(content).1).is_ok()
}
