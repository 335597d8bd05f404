//! The `pcre` keyword.

use pcre2::bytes::RegexBuilder;

/// A match moves the cursor to its end; a negated expression leaves it alone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Regex {
    pub pattern: String,
    pub flags: RegexFlags,
    pub negated: bool,
    /// `R`: the subject starts at the cursor, so that `^` matches there.
    pub relative: bool,
    /// Where its groups are kept when the signature matches, in their order.
    pub captures: Box<[Capture]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Capture {
    pub keeper: Keeper,
    pub name: std::sync::Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Keeper {
    /// In `metadata.flowvars` of the flow's events from then on.
    Flow,
    /// In `metadata.pktvars` of the alert.
    Packet,
    /// In `alert.context`.
    Alert,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RegexFlags {
    /// `i`
    pub caseless: bool,
    /// `s`
    pub dot_all: bool,
    /// `m`
    pub multi_line: bool,
    /// `x`
    pub extended: bool,
    /// `A`
    pub anchored: bool,
    /// `G`
    pub ungreedy: bool,
    /// `O`: allowed [`Regex::RAISED_MATCH_LIMIT`].
    pub raised_limit: bool,
}

impl Regex {
    /// The steps that PCRE2 may take in one search. Past it, the search is an error.
    pub const MATCH_LIMIT: u32 = 3_500;
    pub const RAISED_MATCH_LIMIT: u32 = 10_000_000;

    /// Compiles the expression with its flags and its match limit. That of a loaded signature
    /// has been compiled once already, without `jit`, which takes several times as long.
    pub fn compile(&self, jit: bool) -> Result<pcre2::bytes::Regex, pcre2::Error> {
        let Self { pattern, flags, .. } = self;
        let limit = if flags.raised_limit { Self::RAISED_MATCH_LIMIT } else { Self::MATCH_LIMIT };
        // The crate has no setters for these, so the pattern itself asks for them.
        let ungreedy = if flags.ungreedy { "(?U)" } else { "" };
        let (open, close) = match (flags.anchored, flags.extended) {
            (false, _) => ("", ""),
            (true, false) => (r"\G(?:", ")"),
            (true, true) => (r"\G(?:", "\n)"),
        };
        RegexBuilder::new()
            .caseless(flags.caseless)
            .dotall(flags.dot_all)
            .multi_line(flags.multi_line)
            .extended(flags.extended)
            .jit_if_available(jit)
            .build(&format!("(*LIMIT_MATCH={limit}){ungreedy}{open}{pattern}{close}"))
    }
}
