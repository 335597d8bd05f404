//! Named values: the cells under a header, and the members of a JSON object.

use sanitizer_policy::sets::Entry;

use crate::error::Fault;
use crate::extents::{self, Neighbour};
use crate::scan::{Token, tokens};
use crate::short_tokens;
use crate::statement::{check_exception, several};

/// The tokens of a value, with masks joined to their addresses.
pub fn scan(value: &str) -> Vec<Token<'_>> {
    let mut own: Vec<_> = tokens(value).collect();
    extents::join_all(&mut own, Neighbour::Unrelated);
    own
}

/// Like [`scan`], for a value that is meant to hold entries, so that `10/8` is no date.
pub fn scan_entries(value: &str) -> Vec<Token<'_>> {
    let mut own = scan(value);
    short_tokens::read_value(&mut own);
    own
}

/// Whether a value holds only entries, valid or broken.
pub fn is_entries(value: &str, own: &[Token]) -> bool {
    !own.is_empty()
        && own.iter().all(|it| !it.is_word() && !it.gap.contains(['{', '[', '!']))
        && !value.ends_with('}')
}

/// The entries that a value begins with.
pub fn entries(value: &str, own: &[Token]) -> Result<Vec<Entry>, Fault> {
    check_exception(value, &own[..1])?;
    let is_item = |it: &&Token| it.is_entry() || (!it.is_word() && it.gap.contains([',', ';']));
    match &own[..1 + own[1..].iter().take_while(is_item).count()] {
        [one, other] if one.bare().is_some() && other.bare().is_some() && other.gap == " " => {
            extents::prefix_between(one, other).map(|it| vec![it]).ok_or_else(|| several(value))
        }
        run => run.iter().map(Token::read).collect(),
    }
}

pub fn is_url(value: &str) -> bool {
    value.contains("://")
}
