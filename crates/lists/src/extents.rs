//! What widens an address from beside it: a mask, a length, a count, or the end of a range.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, ipv4_mask_to_prefix};
use sanitizer_policy::sets::Entry;
use sanitizer_text::quoted;

use crate::error::Fault;
use crate::names::Extent;
use crate::scan::{self, Kind, Token, tokens};

/// What the column after the addresses is, where no heading says. One row seldom shows that.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Neighbour {
    #[default]
    Unrelated,
    End,
    Length,
    /// There is only one row, and its number fits as a length.
    PerhapsLength,
}

impl Neighbour {
    /// Infers the column's meaning from some rows, each of which begins with its first entry.
    pub fn of<'a>(rows: impl Iterator<Item = &'a [Token<'a>]>) -> Self {
        let (mut count, mut ranges, mut lengths) = (0, 0, 0);
        let (mut has_block, mut has_network) = (false, false);
        for row in rows {
            count += 1;
            let [first, next, rest @ ..] = row else { continue };
            let Some(first) = first.bare() else { continue };
            if let Some(last) = next.bare().filter(|_| !rest.first().is_some_and(Token::is_entry)) {
                ranges += usize::from(could_be_range(first, last));
                // A country behind each pair shows a table of ranges too.
                let is_code = |it: &Token| {
                    it.text.len() == 2 && it.text.bytes().all(|it| it.is_ascii_uppercase())
                };
                let has_country = count > 1 && ranges == count && rest.first().is_some_and(is_code);
                has_block |= is_block(first, last) || has_country;
            } else if let Some(length) = fitting_length(first, next.text) {
                lengths += 1;
                has_network |= length <= scan::width(first) - 8;
            }
        }
        let is_rule = |rows: usize| 10 * rows >= 9 * count;
        match (has_block && 2 * ranges > count, has_network && is_rule(lengths)) {
            (true, _) => Self::End,
            (_, true) if count > 1 => Self::Length,
            (_, true) => Self::PerhapsLength,
            _ => Self::Unrelated,
        }
    }

    /// The entry that an address makes with the token after it, if it makes one.
    pub fn join(self, first: IpAddr, next: &Token) -> Option<Result<Entry, Fault>> {
        let is_number = next.text.bytes().all(|byte| byte.is_ascii_digit());
        match (self, next.bare()) {
            (Self::End, Some(last)) if could_be_range(first, last) => {
                Some(scan::range(first, last))
            }
            (Self::End, None) if !next.is_word() => next.read().err().map(Err),
            (Self::Length, None) if is_number => Some(scan::prefix(first, next.text)),
            (Self::PerhapsLength, None) if is_number => Some(Err(unclear_length(first, next.text))),
            _ => masked(first, next),
        }
    }
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// Whether two addresses are close or round enough for a range. A source and a destination seldom are.
pub fn could_be_range(first: IpAddr, last: IpAddr) -> bool {
    let (low, high) = (bits(first), bits(last));
    let are_close = (low ^ high) >> (scan::width(first) / 2) == 0;
    Entry::between(first, last).is_some() && (are_close || (low % 4 == 0 && high % 4 == 3))
}

/// Whether two addresses are too round to be hosts.
fn is_block(first: IpAddr, last: IpAddr) -> bool {
    let (low, high) = (bits(first), bits(last));
    let (begins, ends) = (low & 0xff == 0, high & 0xff == 0xff);
    // The last address of all is also a host's netmask.
    let is_round = (begins && ends) || ((begins || ends) && low >> 8 == high >> 8);
    is_round && could_be_range(first, last) && last != Ipv4Addr::BROADCAST
}

/// The prefix that two addresses are the ends of.
pub fn prefix_between(first: &Token, last: &Token) -> Option<Entry> {
    Entry::between(first.bare()?, last.bare()?).filter(|range| range.as_prefix().is_some())
}

/// The number as a prefix length, if the address has no bits below it.
fn fitting_length(address: IpAddr, number: &str) -> Option<u8> {
    let prefix = IpNet::new(address, number.trim_start_matches('/').parse().ok()?).ok()?;
    (prefix == prefix.trunc()).then_some(prefix.prefix_len())
}

fn unclear_length(address: IpAddr, number: &str) -> Fault {
    let length = number.trim_start_matches('/');
    let (number, prefix) = (quoted(number), quoted(&format!("{address}/{length}")));
    Fault::Unclear(format!("{number} may be a prefix length or not; if it is, write {prefix}"))
}

/// An address with `/24`, a netmask or a router's wildcard mask behind it.
pub fn masked(first: IpAddr, next: &Token) -> Option<Result<Entry, Fault>> {
    if next.text.strip_prefix('/').is_some_and(|length| length.parse::<u8>().is_ok()) {
        return Some(scan::prefix(first, next.text));
    }
    let (IpAddr::V4(_), Kind::Bare(IpAddr::V4(mask))) = (first, &next.kind) else { return None };
    match mask.octets()[0] {
        0xff => Some(scan::prefix(first, next.text).map_err(|_| {
            Fault::Unclear(format!("{} is no mask or end for {first}", quoted(next.text)))
        })),
        0 => ipv4_mask_to_prefix(!*mask).ok().map(|it| Ok(IpNet::new_assert(first, it).into())),
        _ => None,
    }
}

/// Makes one token of each address and what widens it.
pub fn join_all(tokens: &mut Vec<Token>, neighbour: Neighbour) {
    let (mut kept, mut at) = (0, 0);
    while at < tokens.len() {
        let is_range = kept > 0 && tokens[kept - 1].is_one_of(&["range"]);
        let joined = join_first(&tokens[at..], is_range, neighbour);
        tokens.swap(kept, at);
        at += joined.as_ref().map_or(1, |&(_, count)| count);
        if let Some((entry, _)) = joined {
            tokens[kept].kind = entry.map_or_else(Kind::Broken, Kind::Entry);
        }
        kept += 1;
    }
    tokens.truncate(kept);
}

/// The entry that the first tokens make together, and how many they are.
fn join_first(
    tokens: &[Token],
    is_range: bool,
    neighbour: Neighbour,
) -> Option<(Result<Entry, Fault>, usize)> {
    let first = tokens[0].bare()?;
    let is_announced = tokens.get(1)?.is_one_of(&["mask", "netmask", "/"]);
    let count = 2 + usize::from(is_announced);
    let next = tokens.get(count - 1)?;
    let entry = match next.bare() {
        Some(last) if is_range => scan::range(first, last),
        None if is_announced => {
            fitting_length(first, next.text).map(|_| scan::prefix(first, next.text))?
        }
        _ => neighbour.join(first, next)?,
    };
    Some((entry, count))
}

/// Whether a value begins as a number, a length or an address does.
pub fn may_widen(value: &str) -> bool {
    value.starts_with(|it: char| it.is_ascii_digit() || it == '/') || value.contains(':')
}

/// Widens an address by the value of a field whose name says that it does.
pub fn widen(first: IpAddr, extent: Extent, value: &str) -> Result<Entry, Fault> {
    let unfit =
        || Fault::Unclear(format!("{} is no length, mask or end for {first}", quoted(value)));
    // Spreadsheets write 24.0. Without its length, a network's address is no host's.
    let Some(token) =
        tokens(value.strip_suffix(".0").filter(|it| !it.contains('.')).unwrap_or(value)).next()
    else {
        return if bits(first) & 0xff == 0 && extent == Extent::Length {
            Err(unfit())
        } else {
            Ok(first.into())
        };
    };
    let is_length = token.text.parse().is_ok_and(|length: u8| length <= scan::width(first));
    match (extent, token.entry()) {
        (Extent::End, Some(_)) => scan::range(first, token.bare().ok_or_else(unfit)?),
        (Extent::End, None) => Err(unfit()),
        // A "cidr" or a "prefix" may also be the network that the address begins, or lies in.
        (_, Some(entry)) => masked(first, &token).unwrap_or(Ok(if entry.first() == first {
            entry
        } else {
            first.into()
        })),
        (Extent::Length, None) => scan::prefix(first, token.text).map_err(|_| unfit()),
        (Extent::VagueLength, None) => match fitting_length(first, token.text) {
            Some(_) => scan::prefix(first, token.text),
            None if is_length => Err(unclear_length(first, value)),
            None => Ok(first.into()),
        },
        (Extent::Count, None) => {
            let count: u128 = token.text.parse().map_err(|_| unfit())?;
            if fitting_length(first, token.text).is_some() && !count.is_power_of_two() {
                return Err(unclear_length(first, value));
            }
            counted(first, count).ok_or_else(unfit)
        }
    }
}

/// `count` addresses from `first` on.
pub fn counted(first: IpAddr, count: u128) -> Option<Entry> {
    let last = bits(first).checked_add(count.checked_sub(1)?)?;
    match first {
        IpAddr::V4(_) => Entry::between(first, Ipv4Addr::from_bits(last.try_into().ok()?).into()),
        IpAddr::V6(_) => Entry::between(first, Ipv6Addr::from_bits(last).into()),
    }
}
