//! How the entry that a text ends in differs from the others, however it is written.

use std::net::IpAddr;

use ipnet::IpNet;
use sanitizer_policy::sets::Entry;

use super::{FEW, HABIT, is_single};
use crate::extents::{self, Neighbour};
use crate::scan::{self, Token, tokens};

/// A last line, and the entry that was read from it.
pub struct Ending<'a, I> {
    pub line: &'a str,
    pub entry: Entry,
    /// The lines above.
    pub rows: &'a [&'a str],
    pub earlier: I,
    /// Whether someone may have added the line, with no regard for the order or the form of the others.
    pub may_be_typed: bool,
}

impl<I: Iterator<Item = Entry> + Clone> Ending<'_, I> {
    /// The address or the number that the line ends in.
    fn word(&self) -> &str {
        last_word(self.line)
    }

    fn family(&self) -> impl Iterator<Item = Entry> + Clone {
        let is_ipv4 = self.entry.first().is_ipv4();
        self.earlier.clone().filter(move |it| it.first().is_ipv4() == is_ipv4)
    }

    /// The entry with its address as it is written, if the line ends in its length.
    fn prefix(&self) -> Option<IpNet> {
        let read = self.entry.as_prefix()?;
        let length = self.word().parse().ok().filter(|&it| it == read.prefix_len())?;
        let heads = tokens(self.line).filter_map(|it| tokens(it.text.split('/').next()?).next());
        let written = heads.filter_map(|it| it.bare()).filter(|it| read.contains(it)).last();
        IpNet::new(written.unwrap_or(read.addr()), length).ok()
    }

    /// Why the prefix length must have lost a digit. So wide a prefix does harm even if the cut was
    /// made before the download.
    pub fn too_wide(&self) -> Option<&'static str> {
        let prefix = self.prefix()?;
        let length = prefix.prefix_len();
        if length == 0 || length > prefix.max_prefix_len() / 10 {
            return None;
        }
        if prefix != prefix.trunc() {
            return Some("a prefix length that is far too short for its address");
        }
        // Lists of bogons rightly end in the wide blocks above the unicast addresses.
        let is_unicast = match prefix.addr() {
            IpAddr::V4(address) => address.octets()[0] < 224,
            IpAddr::V6(address) => address.segments()[0] < 0x4000,
        };
        let shortest = self.family().flat_map(Entry::prefixes).map(|it| it.prefix_len()).min()?;
        (is_unicast && shortest >= length + 5).then_some("a prefix far wider than any other")
    }

    /// A weak sign of a cut, which a whole list may also show by chance.
    pub fn oddity(&self) -> Option<&'static str> {
        let ends_in_mask = |row: &&str| last_word(row).starts_with("255.");
        if ["2", "25", "255"].contains(&self.word()) && self.rows.first().is_some_and(ends_in_mask)
        {
            return Some("only the beginning of a netmask");
        }
        if !is_single(self.entry) {
            return self.ends_early().then_some("a range that ends unlike all the others");
        }
        if self.spoils_lengths() {
            return Some("no prefix length that fits, unlike the lines above");
        }
        if self.lacks_extent() {
            return Some("a bare address where the others are prefixes or ranges");
        }
        (!self.may_be_typed && self.steps_back())
            .then_some("an address that needs another digit to be in order")
    }

    /// Whether its last address or its count has lost a digit, among ranges with round ends.
    fn ends_early(&self) -> bool {
        let roundness = |it: Entry| last_group(it.last()).trailing_ones();
        let (first, last) = (self.entry.first(), self.entry.last());
        let counted = self.word().parse().ok().and_then(|count| extents::counted(first, count));
        let has_room = last_group(last) <= if last.is_ipv4() { 25 } else { 0xfff };
        let is_block = self.entry.as_prefix().is_some() && roundness(self.entry) >= 2;
        let is_open = self.word().contains(['.', ':']) && has_room;
        if is_block || self.prefix().is_some() || !(is_open || counted == Some(self.entry)) {
            return false;
        }
        let least = self.family().map(roundness).min().unwrap_or_default();
        let habit = if least >= 8 { FEW } else { HABIT };
        let begins_alike = last_group(first).trailing_zeros() >= least;
        (begins_alike || !self.may_be_typed)
            && least >= 2
            && roundness(self.entry) < least
            && self.family().nth(habit - 1).is_some()
    }

    /// Whether the last row lacks the length that the rows above have. In a short list, that makes
    /// the whole column look like other numbers.
    fn spoils_lengths(&self) -> bool {
        let above: Vec<_> = self.rows.iter().map(|row| from_entry(row)).collect();
        let is_cut = self
            .word()
            .parse::<u8>()
            .ok()
            .is_none_or(|it| it <= scan::width(self.entry.first()) / 10);
        is_cut
            && above.len() < HABIT
            && from_entry(self.line).len() <= 2
            && self.earlier.clone().all(is_single)
            && Neighbour::of(above.iter().map(Vec::as_slice)) == Neighbour::Length
    }

    /// Whether the line ends in its address, or in what is left of the column that widens it.
    fn lacks_extent(&self) -> bool {
        let own = from_entry(self.line);
        let is_apart = |row: &&str| from_entry(row).first().is_some_and(|it| it.bare().is_some());
        let is_remnant = |it: &Token| {
            let is_number = it.text.chars().all(|it| it.is_ascii_digit() || ".:/-".contains(it));
            let is_whole = it.is_entry() || ["1", "32", "128"].contains(&it.text.trim_matches('/'));
            (is_number && !is_whole) || "netmask".starts_with(it.text) || it.text == "mask"
        };
        let Some((_, rest)) = own.split_first().filter(|it| it.0.bare().is_some()) else {
            return false;
        };
        let ends_in_address = rest.is_empty() && self.word().contains(['.', ':']);
        let ends_in_remnant =
            self.rows.first().is_some_and(is_apart) && rest.iter().all(is_remnant);
        if !ends_in_address && !ends_in_remnant {
            return false;
        }
        let is_like_a_network = |it: Entry| is_single(it) && last_group(it.first()) == 0;
        let mut earlier = self.earlier.clone();
        match is_like_a_network(self.entry) {
            true => !earlier.clone().all(is_single) && !earlier.any(is_like_a_network),
            false if self.may_be_typed && rest.is_empty() => false,
            false => self.family().nth(HABIT - 1).is_some() && !self.family().any(is_single),
        }
    }

    fn steps_back(&self) -> bool {
        let before = self.family().last().map(Entry::first);
        let (Some(IpAddr::V4(before)), IpAddr::V4(address)) = (before, self.entry.first()) else {
            return false;
        };
        self.line.ends_with(&address.to_string())
            && before.octets()[..3] == address.octets()[..3]
            && address < before
            && address.octets()[3] <= 25
            && self.family().nth(HABIT - 1).is_some()
            && self.family().is_sorted()
    }
}

fn last_word(row: &str) -> &str {
    row.rsplit(|it: char| !it.is_ascii_hexdigit() && !".:".contains(it)).next().unwrap_or_default()
}

/// A row's tokens from its first entry on.
fn from_entry(row: &str) -> Vec<Token<'_>> {
    tokens(row).skip_while(|it| !it.is_entry()).collect()
}

/// The part of an address that a cut takes digits from.
fn last_group(address: IpAddr) -> u16 {
    match address {
        IpAddr::V4(address) => address.octets()[3].into(),
        IpAddr::V6(address) => address.segments()[7],
    }
}
