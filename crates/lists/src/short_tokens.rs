//! Decides which tokens are [short prefixes](crate::short_prefix).
//!
//! Dates, scores and a switch's ports look the same, so a token's place decides what it is.

use ipnet::IpNet;

use crate::names::{self, Role};
use crate::scan::{Kind, Token};
use crate::short_prefix::ShortPrefix;

/// Words that an address follows, beside verdicts and the names of addresses.
const KEYWORDS: [&str; 10] =
    ["from", "to", "-d", "--destination", "src", "dst", "source", "destination", "saddr", "daddr"];

/// Reads the short prefixes in a cell or a JSON string that is meant to hold entries.
pub fn read_value(tokens: &mut [Token]) {
    for token in tokens {
        match ShortPrefix::of(token.text) {
            Some(short) => {
                token.kind = kind(&short, token.text, short.fits() && token.text != "0/0")
            }
            None if token.is_word() => break,
            None => {}
        }
    }
}

/// Reads the short prefixes that stand in a line where entries do.
pub fn read_line(tokens: &mut [Token], mut in_brackets: bool) {
    if !tokens.iter().any(|it| ShortPrefix::of(it.text).is_some()) {
        return;
    }
    let has_entry = tokens.iter().any(Token::is_entry);
    let is_only_prefixes = tokens.iter().all(|it| it.text.contains('/') || it.text == "-");
    // Whether the token before is an entry that a keyword has announced.
    let mut in_run = false;
    for at in 0..tokens.len() {
        let Token { gap, text, .. } = tokens[at];
        let before = tokens[..at].last().filter(|it| it.is_word());
        // A log has its dates in square brackets.
        let has_next_item = tokens.get(at + 1).is_some_and(|it| it.gap.starts_with(','));
        let opens = gap.contains('{')
            || (gap.contains('[') && (has_next_item || gap.ends_with(['"', '\''])));
        in_brackets = opens || (in_brackets && !gap.contains(['}', ']']));
        let is_item = in_brackets && (opens || before.is_none() || gap.contains([',', ';']));
        let is_ipset = at == 2 && tokens[0].text == "add";
        let is_announced = is_ipset || (before.is_some_and(is_keyword) && !gap.contains(','));
        let is_first = at == 0 || before.is_some_and(|it| it.text == "-" || it.text.ends_with(':'));
        if let Some(short) = ShortPrefix::of(text) {
            let is_plain = if is_item || is_announced {
                Some(short.fits())
            } else if (in_run || is_only_prefixes) && short.is_distinct() {
                Some(true)
            } else if !has_entry && is_first && (at == 0 || short.fits()) {
                Some(short.is_distinct())
            } else {
                ((!has_entry && short.is_distinct()) || (in_run && short.fits())).then_some(false)
            };
            if let Some(is_plain) = is_plain {
                tokens[at].kind = kind(&short, text, is_plain);
            }
        }
        in_run = !tokens[at].is_word() && (in_run || is_announced);
    }
}

fn kind(short: &ShortPrefix, text: &str, is_plain: bool) -> Kind {
    match is_plain {
        true => Kind::Entry(IpNet::from(short.prefix).into()),
        false => Kind::Broken(short.doubt(text)),
    }
}

fn is_keyword(token: &Token) -> bool {
    token.is_one_of(&KEYWORDS)
        || names::is_command(token)
        || names::role(token.text) == Role::Address
}
