//! Why a rule, or a line of configuration, is not loaded.

use std::fmt;

use sanitizer_text::{printable, quoted};

/// A statement that was left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refused {
    pub file: String,
    /// Where the statement begins, counted from 1.
    pub line: usize,
    pub sid: Option<u32>,
    pub reason: Reason,
    /// It is a threshold, a rate filter or a suppression, and not a rule.
    pub is_threshold: bool,
}

impl fmt::Display for Refused {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}: ", printable(&self.file), self.line)?;
        if let Some(sid) = self.sid {
            write!(formatter, "sid {sid}: ")?;
        }
        self.reason.fmt(formatter)
    }
}

/// The user's text in it is escaped when it is displayed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Reason {
    #[error("{0}")]
    Syntax(&'static str),
    #[error("the {what} {} is not supported{}", quoted(.name), suggestion(*.similar))]
    Unsupported { what: &'static str, name: String, similar: Option<&'static str> },
    /// `part` is a keyword, or a part of the header.
    #[error("{part}: {problem}")]
    Invalid { part: &'static str, problem: String },
    #[error("the variable ${0} is not defined; define it with --var {0}=VALUE")]
    UndefinedVariable(String),
    #[error("it is meant for other engines, since it requires {0}")]
    Unmet(String),
    #[error("it can never match: {0}")]
    NeverMatches(String),
    #[error("revision {rev} at {}:{line} has the same gid and sid, and is used", printable(.file))]
    Duplicate { file: String, line: usize, rev: u32 },
    #[error("over the limit of {limit} {what}")]
    Limit { what: &'static str, limit: usize },
}

fn suggestion(similar: Option<&str>) -> String {
    similar.map(|name| format!("; did you mean \"{name}\"?")).unwrap_or_default()
}

impl Reason {
    /// A few words that are the same for all refusals with one cause, to group them by.
    pub fn kind(&self) -> String {
        match self {
            Self::Syntax(_) => "bad syntax".into(),
            Self::Unsupported { what, name, .. } => format!("unsupported {what} {}", quoted(name)),
            Self::Invalid { part, .. } => format!("invalid {part}"),
            Self::UndefinedVariable(name) => format!("undefined variable ${name}"),
            Self::Unmet(_) => "unmet requirement".into(),
            Self::NeverMatches(_) => "can never match".into(),
            Self::Duplicate { .. } => "duplicate sid".into(),
            Self::Limit { .. } => self.to_string(),
        }
    }

    /// Suggests a `known` name if one is a slip of the finger away, and none of another engine's
    /// names is as near.
    pub(crate) fn unsupported(
        what: &'static str,
        name: &str,
        known: impl IntoIterator<Item = &'static str>,
    ) -> Self {
        let (slips, lower) = (if name.len() < 8 { 1 } else { 2 }, name.to_ascii_lowercase());
        let near = |other: &'static str| {
            let fits = other.len().abs_diff(name.len()) <= slips;
            let distance = fits.then(|| strsim::osa_distance(other, &lower))?;
            (distance <= slips).then_some((distance, other))
        };
        let known = Vec::from_iter(known.into_iter().filter_map(near));
        let similar = known.iter().min().filter(|(least, _)| {
            let mut foreign = crate::foreign::names().filter_map(near);
            !foreign.any(|other| other.0 <= *least && !known.contains(&other))
        });
        Self::Unsupported { what, name: name.into(), similar: similar.map(|&(_, known)| known) }
    }

    /// For `map_err`: says which part has the problem.
    pub(crate) fn invalid(part: &'static str) -> impl Fn(String) -> Self {
        move |problem| Self::Invalid { part, problem }
    }
}
