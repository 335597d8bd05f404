//! Prefixes without their last octets, such as `10/8` and `172.16/12`, as pf and routers take them.
//!
//! Dates, scores and a switch's ports look the same, so the place of one decides what it is.

use std::net::Ipv4Addr;

use ipnet::{IpNet, Ipv4Net};
use sanitizer_text::quoted;

use super::names::{self, Role};
use super::scan::{Kind, Token};
use super::tally::Fault;

/// Words that an address follows, beside verdicts and the names of addresses.
const KEYWORDS: [&str; 10] =
    ["from", "to", "-d", "--destination", "src", "dst", "source", "destination", "saddr", "daddr"];

/// `N[.N[.N]]/length`
struct Short {
    prefix: Ipv4Net,
    octets: u8,
}

impl Short {
    fn of(text: &str) -> Option<Self> {
        let number = |it: &str| it.parse::<u8>().ok().filter(|own| own.to_string() == it);
        let (head, length) = text.split_once('/')?;
        let (mut address, mut octets) = ([0; 4], 0);
        for part in head.split('.') {
            *address[..3].get_mut(usize::from(octets))? = number(part)?;
            octets += 1;
        }
        Some(Self { prefix: Ipv4Net::new(Ipv4Addr::from(address), number(length)?).ok()?, octets })
    }

    /// Whether it has all the octets that its length covers, and no bits below that.
    /// `0/1` and `4/6` do too, but are far likelier a port or a date than so wide a network.
    fn fits(&self) -> bool {
        let length = self.prefix.prefix_len();
        let is_vast = (1..8).contains(&length) && self.prefix.addr().octets()[0] <= 31;
        self.prefix == self.prefix.trunc() && length <= 8 * self.octets && !is_vast
    }

    /// Whether it fits, and is unlike a date, a port or a score out of ten.
    fn is_distinct(&self) -> bool {
        let is_like_other = match (self.octets, self.prefix.addr().octets()[0]) {
            (1, 0 | 10) => self.prefix.prefix_len() != 8,
            (1, first) => first <= 31,
            (2, first) => first <= 10 && self.prefix.prefix_len() == 10,
            _ => false,
        };
        self.fits() && !is_like_other
    }

    fn doubt(&self, text: &str) -> Fault {
        let (text, prefix) = (quoted(text), self.prefix);
        Fault::Unclear(format!("{text} may be a prefix or not; if it is, write {prefix}"))
    }

    fn kind(&self, text: &str, is_plain: bool) -> Kind {
        match is_plain {
            true => Kind::Entry(IpNet::from(self.prefix).into()),
            false => Kind::Broken(self.doubt(text)),
        }
    }
}

/// The fault of a text that may be a short prefix, and is not read as one.
pub fn doubt(text: &str) -> Option<Fault> {
    Short::of(text).map(|short| short.doubt(text))
}

/// Whether a text is a short prefix wherever it stands.
pub fn is_distinct(text: &str) -> bool {
    Short::of(text).is_some_and(|short| short.is_distinct())
}

/// Reads the short prefixes in a cell or a JSON string that is meant to hold entries.
pub fn read_value(tokens: &mut [Token]) {
    for token in tokens {
        match Short::of(token.text) {
            Some(short) => token.kind = short.kind(token.text, short.fits() && token.text != "0/0"),
            None if token.is_word() => break,
            None => {}
        }
    }
}

/// Reads the short prefixes that stand in a line where entries do.
pub fn read_line(tokens: &mut [Token], mut in_brackets: bool) {
    if !tokens.iter().any(|it| Short::of(it.text).is_some()) {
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
        if let Some(short) = Short::of(text) {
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
                tokens[at].kind = short.kind(text, is_plain);
            }
        }
        in_run = !tokens[at].is_word() && (in_run || is_announced);
    }
}

fn is_keyword(token: &Token) -> bool {
    token.is_one_of(&KEYWORDS)
        || names::is_command(token)
        || names::role(token.text) == Role::Address
}
