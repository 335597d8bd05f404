//! The error of validation.

use std::fmt;

/// What is wrong with a policy, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Invalid {
    /// The index of the rule, if it is in one.
    pub rule: Option<usize>,
    /// The key, as in JSON: `dst_port`, or `scrub.mss_clamp`.
    pub field: String,
    /// The index in that key's list.
    pub item: Option<usize>,
    pub cause: String,
}

impl Invalid {
    pub fn new(field: impl fmt::Display, cause: impl Into<String>) -> Self {
        Self { rule: None, field: field.to_string(), item: None, cause: cause.into() }
    }

    pub fn in_rule(self, index: usize) -> Self {
        Self { rule: Some(index), ..self }
    }

    pub fn at_item(self, index: usize) -> Self {
        Self { item: Some(index), ..self }
    }

    /// Puts the field inside `parent`.
    pub fn within(self, parent: &str) -> Self {
        Self { field: format!("{parent}.{}", self.field), ..self }
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.cause)
    }
}
