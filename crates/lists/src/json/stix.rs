//! The patterns of STIX indicators, such as `[ipv4-addr:value = '192.0.2.1']`.

use sanitizer_policy::sets::Entry;
use sanitizer_text::quoted;

use super::record::Field;
use crate::error::Fault;
use crate::scan::{Token, tokens};

/// The addresses that an object's pattern matches. `None` if it has no pattern with one.
pub fn entries(fields: &[Field]) -> Option<Result<Vec<Entry>, Fault>> {
    let pattern =
        fields.iter().find(|it| it.key == "pattern" && it.value.starts_with(['[', '(']))?;
    let own: Vec<_> = tokens(&pattern.value).collect();
    if !own.iter().any(Token::is_entry) && !pattern.value.contains("-addr:value") {
        return None;
    }
    let is_plain = |it: &Token| {
        let is_known = it.is_one_of(&["OR", "IN", "ISSUBSET"]) || it.text.ends_with("value");
        !it.gap.contains(['!', '<', '>']) && (!it.is_word() || is_known)
    };
    if own.iter().all(is_plain) {
        return Some(own.iter().filter(|it| !it.is_word()).map(Token::read).collect());
    }
    let cause =
        format!("the pattern {} is more than a choice of addresses", quoted(&pattern.value));
    own.iter().any(Token::is_entry).then_some(Err(Fault::Unclear(cause)))
}
