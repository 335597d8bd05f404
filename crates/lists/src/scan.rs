//! Finds the entries in a piece of text: a line, a cell or a JSON string.
//!
//! Entries stay as they are written, mapped ones too, since a neighbour may yet widen them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use sanitizer_policy::Address;
use sanitizer_policy::sets::Entry;
use sanitizer_text::quoted;

use crate::error::Fault;
use crate::short_prefix;

const DASHES: [&str; 8] = ["-", "..", "~", "\u{2010}", "\u{2011}", "–", "—", "−"];

/// A word, or an entry, which may have spaces in it.
#[derive(Clone, Debug)]
pub struct Token<'a> {
    /// The spaces and punctuation in front of it.
    pub gap: &'a str,
    pub text: &'a str,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub enum Kind {
    /// An address and nothing else, so that what follows may be its mask or the end of its range.
    Bare(IpAddr),
    Entry(Entry),
    /// It looks meant for an entry.
    Broken(Fault),
    Word,
}

impl Token<'_> {
    pub fn entry(&self) -> Option<Entry> {
        match self.kind {
            Kind::Bare(address) => Some(address.into()),
            Kind::Entry(entry) => Some(entry),
            Kind::Broken(_) | Kind::Word => None,
        }
    }

    pub fn bare(&self) -> Option<IpAddr> {
        if let Kind::Bare(address) = self.kind { Some(address) } else { None }
    }

    /// The entry that it is, or why it is none.
    pub fn read(&self) -> Result<Entry, Fault> {
        match &self.kind {
            Kind::Broken(fault) => Err(fault.clone()),
            _ => self.entry().ok_or_else(|| no_entry(self.text)),
        }
    }

    pub fn is_entry(&self) -> bool {
        self.entry().is_some()
    }

    pub fn is_word(&self) -> bool {
        matches!(self.kind, Kind::Word)
    }

    pub fn is_one_of(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.text.eq_ignore_ascii_case(word))
    }

    pub fn is_host_name(&self) -> bool {
        let ending = self.text.trim_end_matches('.').rsplit_once('.');
        self.is_word() && ending.is_some_and(|(_, top)| top.starts_with(char::is_alphabetic))
    }
}

/// The tokens of a text, in order.
pub fn tokens(text: &str) -> impl Iterator<Item = Token<'_>> {
    let (mut rest, mut before) = (text, "");
    std::iter::from_fn(move || {
        let opens_ipv6 = |at: usize| rest[at..].starts_with('[') && host(&rest[at..]).is_some();
        let is_colon = |at: usize| {
            rest[at..].strip_prefix(':').is_some_and(|it| it.chars().next().is_none_or(parts_words))
        };
        let begins = |&(at, it): &(usize, char)| {
            if parts_words(it) { opens_ipv6(at) } else { !is_colon(at) }
        };
        let (start, _) = rest.char_indices().find(begins)?;
        let (gap, from) = rest.split_at(start);
        let (kind, after) = token(from, before);
        (before, rest) = (&from[..from.len() - after.len()], after);
        Some(Token { gap, text: before, kind })
    })
}

/// Why a text that should be an entry is none.
pub fn no_entry(text: &str) -> Fault {
    if let Some(doubt) = short_prefix::doubt(text) {
        return doubt;
    }
    let cause = format!("{} is not an address, a prefix or a range", quoted(text));
    let mut numbers = text.split(|it: char| !it.is_ascii_digit() && it != '.');
    match !text.contains("://") && numbers.any(|it| it.parse::<Ipv4Addr>().is_ok()) {
        true => Fault::Unclear(cause),
        false => Fault::Junk(cause),
    }
}

/// `length` is a number, with or without its slash, or a netmask.
pub fn prefix(address: IpAddr, length: &str) -> Result<Entry, Fault> {
    let length = length.trim_start_matches('/');
    let prefix = match length.parse() {
        Ok(length) => IpNet::new(address, length).ok(),
        Err(_) => ipv4(length)
            .filter(|_| address.is_ipv4())
            .and_then(|mask| IpNet::with_netmask(address, mask.into()).ok()),
    };
    let Some(prefix) = prefix else {
        let (given, longest) = (quoted(&format!("{address}/{length}")), width(address));
        return Err(Fault::Junk(format!("{given} needs a prefix length from 0 to {longest}")));
    };
    let mistake = Address::Prefix(prefix).mapped_length_mistake();
    mistake.map_or(Ok(prefix.into()), |cause| Err(Fault::Unclear(cause)))
}

pub fn range(first: IpAddr, last: IpAddr) -> Result<Entry, Fault> {
    Entry::between(first, last).ok_or_else(|| match first.is_ipv4() == last.is_ipv4() {
        true => Fault::Junk(format!("\"{first}-{last}\" ends before it begins")),
        false => Fault::Junk(format!("\"{first}-{last}\" mixes IPv4 and IPv6")),
    })
}

pub fn width(address: IpAddr) -> u8 {
    if address.is_ipv4() { 32 } else { 128 }
}

fn parts_words(character: char) -> bool {
    match character {
        '0'..='9' | 'a'..='z' | '.' => false,
        ',' | ';' | '|' | '=' | '!' | '^' | '\\' | '"' | '\'' | '`' | '‘'..='‟' => true,
        '(' | ')' | '[' | ']' | '{' | '}' | '<' | '>' => true,
        '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => true,
        _ => character.is_whitespace(),
    }
}

fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|it| !belongs(it)).unwrap_or(text.len()))
}

fn word(text: &str) -> (&str, &str) {
    split_while(text, |it| !parts_words(it))
}

/// The token that `text` begins with, and what is left. `before` is the token in front of it.
fn token<'a>(text: &'a str, before: &str) -> (Kind, &'a str) {
    let is_version = before.trim_end_matches(':').eq_ignore_ascii_case("version");
    if let Some((kind, rest)) = entry(text, before).filter(|_| !is_version) {
        // A full stop or a colon may close it.
        match word(rest) {
            ("" | "." | ":", rest) => return (kind, rest),
            _ if text.starts_with('[') => return (Kind::Broken(no_entry(text)), word(rest).1),
            _ => {}
        }
    }
    let (own, rest) = if text.starts_with('[') { text.split_at(1) } else { word(text) };
    match own.split_once(':') {
        Some((scheme, after)) if after.starts_with("//") => url(&text[scheme.len() + 3..]),
        _ if !is_version && resembles_an_address(own) => (Kind::Broken(broken(own)), rest),
        // A label, as in `sshd:192.0.2.1`.
        Some((label, after))
            if label.contains(|it: char| it.is_alphabetic() && !it.is_ascii_hexdigit())
                && !after.starts_with(':')
                && resembles_an_address(after) =>
        {
            (Kind::Word, &text[label.len() + 1..])
        }
        _ => (Kind::Word, rest),
    }
}

/// `text` is what follows a URL's scheme. Only its host counts.
fn url(text: &str) -> (Kind, &str) {
    let (own, rest) = split_while(text, |it| !it.is_whitespace() && !"\"'<>,|".contains(it));
    let authority = own.split(['/', '?', '#', ';']).next().unwrap_or_default();
    let found = host(authority.rsplit('@').next().unwrap_or_default());
    let found = found.filter(|(_, after)| after.is_empty() || after.starts_with(':'));
    (found.map_or(Kind::Word, |(address, _)| Kind::Entry(address.into())), rest)
}

/// An address with what is joined to it: a length, a port, or the end of a range.
fn entry<'a>(text: &'a str, before: &str) -> Option<(Kind, &'a str)> {
    let kind = |read: Result<Entry, Fault>| read.map_or_else(Kind::Broken, Kind::Entry);
    let Some((address, rest)) = host(text) else { return starred(text) };
    if let Some(length) = rest.strip_prefix('/') {
        let (length, rest) =
            split_while(length.trim_start(), |it| it.is_ascii_digit() || it == '.');
        return Some((kind(prefix(address, length.trim_end_matches('.'))), rest));
    }
    if rest.strip_prefix(':').is_some_and(|port| port.starts_with(|it: char| it.is_ascii_digit())) {
        return Some((Kind::Entry(address.into()), word(rest).1));
    }
    let spaced = rest.trim_start();
    // A firewall's "from A to B" names a source and a destination.
    let to = ["to ", "TO ", "through "].iter().filter(|_| !before.eq_ignore_ascii_case("from"));
    let end = DASHES.iter().chain(to).find_map(|it| spaced.strip_prefix(it)).map(str::trim_start);
    Some(match end.map(|end| (host(end), word(end))) {
        Some((Some((last, rest)), _)) => (kind(range(address, last)), rest),
        Some((None, (end, rest))) if resembles_an_address(end) => (Kind::Broken(broken(end)), rest),
        // A dash may also set a remark apart.
        _ => (Kind::Bare(address), rest),
    })
}

/// The address that `text` begins with, and what is left.
fn host(text: &str) -> Option<(IpAddr, &str)> {
    if let Some(inner) = text.strip_prefix('[') {
        let (own, rest) = split_while(inner, |it| it.is_ascii_hexdigit() || it == ':' || it == '.');
        return Some((ipv6(own)?.into(), rest.strip_prefix(']')?));
    }
    let (digits, after) = split_while(text, |it| it.is_ascii_digit());
    let is_ipv4 = !digits.is_empty() && after.starts_with('.');
    let (own, _) = match is_ipv4 {
        true => split_while(text, |it| it.is_ascii_digit() || it == '.'),
        false => split_while(text, |it| it.is_ascii_hexdigit() || it == ':' || it == '.'),
    };
    let dots = own.as_bytes().windows(2).position(|pair| pair == b"..");
    let own = own[..dots.unwrap_or(own.len())].trim_end_matches('.');
    let address = if is_ipv4 { ipv4(own)?.into() } else { ipv6(own)?.into() };
    Some((address, &text[own.len()..]))
}

/// Octets may be padded with zeros, unless that could as well be octal.
fn ipv4(text: &str) -> Option<Ipv4Addr> {
    text.parse().ok().or_else(|| padded(text).filter(|_| !may_be_octal(text)))
}

fn padded(text: &str) -> Option<Ipv4Addr> {
    let is_octet = |it: &&str| it.len() <= 3 && it.bytes().all(|byte| byte.is_ascii_digit());
    let octets = text.split('.').map(|it| Some(it).filter(is_octet)?.parse().ok());
    <[u8; 4]>::try_from(octets.collect::<Option<Vec<_>>>()?).ok().map(Ipv4Addr::from)
}

fn may_be_octal(text: &str) -> bool {
    let differs =
        |it: &str| it.starts_with('0') && u8::from_str_radix(it, 8).is_ok_and(|it| it > 7);
    text.split('.').any(differs) && text.split('.').any(|octet| octet.len() < 3)
}

/// Parses an IPv6 address. Eight pairs of digits are none, but a long MAC address or a fingerprint.
fn ipv6(text: &str) -> Option<Ipv6Addr> {
    text.parse().ok().filter(|_| text.split(':').any(|group| group.len() != 2))
}

/// `192.0.2.*`
fn starred(text: &str) -> Option<(Kind, &str)> {
    let (own, rest) = split_while(text, |it| it.is_ascii_digit() || it == '.' || it == '*');
    let fixed = own.trim_end_matches(".*");
    let stars = (own.len() - fixed.len()) / 2;
    let network = ipv4(&(stars > 0).then(|| fixed.to_owned() + &".0".repeat(stars))?)?;
    Some((Kind::Entry(IpNet::new(network.into(), 32 - 8 * stars as u8).ok()?.into()), rest))
}

/// Whether a word looks meant for an address. Dates, times, MAC addresses and host names do not.
fn resembles_an_address(word: &str) -> bool {
    let head = word.split(['/', ':', '-']).next().unwrap_or_default();
    if head.starts_with(|it: char| it.is_ascii_digit()) && head.contains('.') {
        let parts = head.split('.').count();
        let is_date = parts == 3 && head.split('.').any(|part| part.len() == 4);
        return parts >= 3 && !is_date && head.matches(char::is_alphabetic).count() <= 1;
    }
    let groups = word.split(':');
    word.starts_with(|it: char| it.is_ascii_hexdigit() || it == ':')
        && word.contains(|it: char| it.is_ascii_digit())
        && head.len() <= 4
        && (word.contains("::")
            || (groups.clone().count() > 4 && groups.clone().any(|group| group.len() > 2)))
}

fn broken(word: &str) -> Fault {
    let head = word.split(['/', ':', '-']).next().unwrap_or_default();
    match padded(head).filter(|_| may_be_octal(head)) {
        Some(decimal) => Fault::Unclear(format!(
            "{} may be octal or decimal; for the latter, write {decimal}",
            quoted(head)
        )),
        None => no_entry(word),
    }
}
