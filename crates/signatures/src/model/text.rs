//! A signature as it was written.

use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;

use super::Signature;
use crate::references::Schemes;

/// The text of a rule, with its lines joined. It shares the bytes of its [`Source`](crate::Source).
///
/// All texts are equal, also in their `Debug` form, so that signatures are equal if they mean the same.
#[derive(Clone, Default)]
pub struct RuleText {
    whole: Arc<str>,
    range: Range<usize>,
    schemes: Arc<Schemes>,
}

impl RuleText {
    /// `rule` is copied unless it is a slice of `file`.
    pub(crate) fn new(rule: &str, file: &Arc<str>, schemes: Arc<Schemes>) -> Self {
        let start = rule.as_ptr().addr().wrapping_sub(file.as_ptr().addr());
        match start < file.len() {
            true => Self { whole: file.clone(), range: start..start + rule.len(), schemes },
            false => Self { whole: rule.into(), range: 0..rule.len(), schemes },
        }
    }

    pub fn as_str(&self) -> &str {
        &self.whole[self.range.clone()]
    }
}

impl Signature {
    /// The URL of each `reference`, in the order written. One of an unknown scheme stays `SCHEME,ID`.
    /// Each call reads the text again.
    pub fn references(&self) -> impl Iterator<Item = String> {
        self.text.schemes.urls(&self.text)
    }
}

impl Deref for RuleText {
    type Target = str;

    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl PartialEq for RuleText {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for RuleText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RuleText").finish_non_exhaustive()
    }
}
