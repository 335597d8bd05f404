//! Long lists of addresses, in a form that is compact and quick to search.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::IpNet;
use sanitizer_abi::limits::MAX_LIST_ENTRIES;
use sanitizer_text::quoted;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

use crate::Address;
use crate::mapped::unmap_range;

/// The addresses of one family from `first` to `last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Entry {
    first: IpAddr,
    last: IpAddr,
}

impl Entry {
    pub fn first(self) -> IpAddr {
        self.first
    }

    pub fn last(self) -> IpAddr {
        self.last
    }

    /// `None` unless both are of one family, and in order.
    pub fn between(first: IpAddr, last: IpAddr) -> Option<Self> {
        (first.is_ipv4() == last.is_ipv4() && first <= last).then_some(Self { first, last })
    }

    /// `None` for a name, such as `@self`.
    pub fn of(address: &Address) -> Option<Self> {
        match *address {
            Address::One(one) => Some(one.into()),
            Address::Prefix(prefix) => Some(prefix.into()),
            Address::Range(first, last) => Self::between(first, last),
            Address::Own | Address::Set(_) => None,
        }
        .map(Self::unmapped)
    }

    /// What a user means by it: IPv4, if it lies within the [mapped](crate::mapped) addresses.
    pub fn unmapped(self) -> Self {
        let (first, last) = unmap_range(self.first, self.last);
        Self { first, last }
    }

    /// The fast path of parsing: reads a bare address or prefix, which nearly every line of a long
    /// list is. `None` for anything else, including a [mapped](crate::mapped) address.
    pub fn parse_plain(text: &str) -> Option<Self> {
        // A prefix length has three digits at most, and an IPv6 group four.
        let from_end = text.bytes().rev().take(4).position(|byte| byte == b'/');
        let (address, length) = text.split_at(text.len() - from_end.map_or(0, |count| count + 1));
        let is_native = |address: &Ipv6Addr| address.to_ipv4_mapped().is_none();
        let address: IpAddr = match address.bytes().take(5).any(|byte| byte == b':') {
            true => IpAddr::V6(address.parse().ok().filter(is_native)?),
            false => IpAddr::V4(address.parse().ok()?),
        };
        match length.strip_prefix('/') {
            Some(length) => IpNet::new(address, length.parse().ok()?).ok().map(Self::from),
            None => Some(address.into()),
        }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    /// The fewest prefixes that make it up.
    pub fn prefixes(self) -> impl Iterator<Item = IpNet> {
        std::iter::successors(Some(self.first_prefix()), move |prefix| {
            let first = offset(prefix.broadcast(), 1);
            (prefix.broadcast() < self.last).then(|| Self { first, ..self }.first_prefix())
        })
    }

    /// The prefix that it is, if it is one.
    pub fn as_prefix(self) -> Option<IpNet> {
        Some(self.first_prefix()).filter(|prefix| prefix.broadcast() == self.last)
    }

    fn first_prefix(self) -> IpNet {
        let (first, width) = (bits(self.first), IpNet::from(self.first).prefix_len());
        let by_room = (bits(self.last) - first).checked_add(1).map_or(128, u128::ilog2);
        IpNet::new_assert(self.first, width - by_room.min(first.trailing_zeros()) as u8)
    }
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

fn offset(address: IpAddr, by: i32) -> IpAddr {
    match address {
        IpAddr::V4(v4) => Ipv4Addr::from_bits(v4.to_bits().wrapping_add_signed(by)).into(),
        IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits().wrapping_add_signed(by.into())).into(),
    }
}

impl From<IpAddr> for Entry {
    fn from(address: IpAddr) -> Self {
        Self { first: address, last: address }
    }
}

impl From<IpNet> for Entry {
    fn from(prefix: IpNet) -> Self {
        Self { first: prefix.network(), last: prefix.broadcast() }
    }
}

impl FromStr for Entry {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(entry) = Self::parse_plain(text) {
            return Ok(entry);
        }
        let address = Address::literal(text, "a prefix such as 192.0.2.0/24 or a range")?;
        if let Some(mistake) = address.mapped_length_mistake() {
            return Err(mistake);
        }
        Self::of(&address)
            .ok_or_else(|| format!("{} is not an address, a prefix or a range", quoted(text)))
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.first == self.last {
            return self.first.fmt(f);
        }
        match self.as_prefix() {
            Some(prefix) => prefix.fmt(f),
            None => write!(f, "{}-{}", self.first, self.last),
        }
    }
}

/// Entries in any order, on their way to a [`List`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entries {
    pub(super) v4: Vec<[u32; 2]>,
    pub(super) v6: Vec<[u128; 2]>,
}

/// More entries than a list can hold.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("there are more entries than the limit of {MAX_LIST_ENTRIES}")]
pub struct TooMany;

impl Entries {
    pub fn len(&self) -> usize {
        self.v4.len() + self.v6.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn push(&mut self, entry: Entry) -> Result<(), TooMany> {
        if self.len() >= MAX_LIST_ENTRIES {
            return Err(TooMany);
        }
        self.extend([entry]);
        Ok(())
    }

    /// How many there are of each family.
    pub fn counts(&self) -> [usize; 2] {
        [self.v4.len(), self.v6.len()]
    }

    /// The entries that were added between two calls of [`Self::counts`]: the IPv4 ones, then the
    /// IPv6 ones.
    pub fn added(&self, from: [usize; 2], to: [usize; 2]) -> impl Iterator<Item = Entry> + Clone {
        let v4 = self.v4[from[0]..to[0]].iter().map(|it| it.map(Ipv4Addr::from).map(IpAddr::V4));
        let v6 = self.v6[from[1]..to[1]].iter().map(|it| it.map(Ipv6Addr::from).map(IpAddr::V6));
        v4.chain(v6).map(|[first, last]| Entry { first, last })
    }

    /// Makes IPv4 entries of the [mapped](crate::mapped) ones.
    pub(super) fn unmap(&mut self) {
        self.v6.retain(|&ends| as_ipv4(ends).inspect(|&ends| self.v4.push(ends)).is_none());
    }

    /// Sorts the entries, and leaves out each that lies within another.
    pub fn finish(mut self) -> List {
        fn tidy<T: Ord + Copy>(spans: &mut Vec<[T; 2]>) {
            spans.sort_unstable_by_key(|&[first, last]| (first, std::cmp::Reverse(last)));
            spans.dedup_by(|later, kept| later[1] <= kept[1]);
            spans.shrink_to_fit();
        }
        tidy(&mut self.v4);
        tidy(&mut self.v6);
        let mut hash = Xxh3Default::new();
        self.write(|bytes| hash.update(bytes));
        List { digest: Digest(hash.digest128()), entries: self, stored: None }
    }

    /// Gives the bytes that are stored, in pieces that stay in the CPU's cache.
    fn write(&self, mut take: impl FnMut(&[u8])) {
        const PIECE: usize = 1024;
        take(&(self.v4.len() as u32).to_le_bytes());
        for ends in self.v4.as_flattened().chunks(PIECE) {
            take(ends.iter().map(|end| end.to_le_bytes()).collect::<Vec<_>>().as_flattened());
        }
        for ends in self.v6.as_flattened().chunks(PIECE) {
            take(ends.iter().map(|end| end.to_le_bytes()).collect::<Vec<_>>().as_flattened());
        }
    }

    fn byte_count(&self) -> usize {
        size_of::<u32>() + size_of_val(&self.v4[..]) + size_of_val(&self.v6[..])
    }
}

fn as_ipv4(ends: [u128; 2]) -> Option<[u32; 2]> {
    let [first, last] = ends.map(|end| Ipv6Addr::from_bits(end).into());
    match unmap_range(first, last) {
        (IpAddr::V4(first), IpAddr::V4(last)) => Some([first.into(), last.into()]),
        _ => None,
    }
}

impl Extend<Entry> for Entries {
    fn extend<I: IntoIterator<Item = Entry>>(&mut self, entries: I) {
        for entry in entries {
            match (entry.first, entry.last) {
                (IpAddr::V4(first), IpAddr::V4(last)) => self.v4.push([first.into(), last.into()]),
                (first, last) => self.v6.push([bits(first), bits(last)]),
            }
        }
    }
}

/// The hash of a list's stored form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub u128);

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl FromStr for Digest {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u128::from_str_radix(text, 16).map(Self)
    }
}

/// Entries whose first addresses rise, and their last ones too. Neighbours may overlap.
#[derive(PartialEq, Eq)]
pub struct List {
    digest: Digest,
    entries: Entries,
    /// The bytes that the digest is of, if it was stored with mapped entries.
    stored: Option<Vec<u8>>,
}

impl List {
    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The first and last address of each IPv4 entry.
    pub fn v4(&self) -> &[[u32; 2]] {
        &self.entries.v4
    }

    pub fn v6(&self) -> &[[u128; 2]] {
        &self.entries.v6
    }

    pub fn iter(&self) -> impl Iterator<Item = Entry> {
        (0..self.len()).map(|index| self.at(index))
    }

    /// Like [`Self::iter`], for a reader that outlives the caller.
    pub fn shared_iter(self: std::sync::Arc<Self>) -> impl Iterator<Item = Entry> {
        (0..self.len()).map(move |index| self.at(index))
    }

    fn at(&self, index: usize) -> Entry {
        let [first, last] = match self.v4().get(index) {
            Some(ends) => ends.map(|end| Ipv4Addr::from_bits(end).into()),
            None => self.v6()[index - self.v4().len()].map(|end| Ipv6Addr::from_bits(end).into()),
        };
        Entry { first, last }
    }

    /// The first entry that shares an address with `wanted`.
    pub fn find(&self, wanted: Entry) -> Option<Entry> {
        let index = match wanted.first {
            IpAddr::V4(first) => self.v4().partition_point(|ends| ends[1] < first.to_bits()),
            IpAddr::V6(first) => {
                self.v4().len() + self.v6().partition_point(|ends| ends[1] < first.to_bits())
            }
        };
        (index < self.len()).then(|| self.at(index)).filter(|entry| entry.overlaps(wanted))
    }

    /// This list without any address of `holes`.
    pub fn without(&self, holes: &Self) -> Self {
        let mut kept = Entries::default();
        for entry in self.iter() {
            let mut rest = Some(entry);
            while let Some((part, hole)) = rest.and_then(|part| Some((part, holes.find(part)?))) {
                let before = Entry { last: offset(hole.first, -1), ..part };
                kept.extend((part.first < hole.first).then_some(before));
                let after = Entry { first: offset(hole.last, 1), ..part };
                rest = (hole.last < part.last).then_some(after);
            }
            kept.extend(rest);
        }
        kept.finish()
    }

    /// The list's stored form. It must not change, since digests are made from it.
    pub fn to_bytes(&self) -> Vec<u8> {
        if let Some(stored) = &self.stored {
            return stored.clone();
        }
        let mut all = Vec::with_capacity(self.byte_count());
        self.entries.write(|bytes| all.extend_from_slice(bytes));
        all
    }

    /// The length of [`Self::to_bytes`].
    pub fn byte_count(&self) -> usize {
        self.stored.as_ref().map_or(self.entries.byte_count(), Vec::len)
    }

    /// `None` unless these are the bytes of the list with this digest.
    pub fn from_bytes(bytes: &[u8], digest: Digest) -> Option<Self> {
        fn spans<T, const N: usize>(bytes: &[u8], end: fn([u8; N]) -> T) -> Vec<[T; 2]> {
            bytes.as_chunks().0.as_chunks().0.iter().map(|ends| ends.map(end)).collect()
        }
        let (count, rest) = bytes.split_first_chunk().filter(|_| xxh3_128(bytes) == digest.0)?;
        let (v4, v6) =
            rest.split_at_checked(u32::from_le_bytes(*count) as usize * size_of::<[u32; 2]>())?;
        let mut entries =
            Entries { v4: spans(v4, u32::from_le_bytes), v6: spans(v6, u128::from_le_bytes) };
        // Entries that fill most of the mapped block are what deletions left of a bogon list's.
        let mapped = entries.v6.iter().filter_map(|&ends| as_ipv4(ends));
        let covered: u64 = mapped.map(|[first, last]| u64::from(last.abs_diff(first)) + 1).sum();
        if covered == 0 || covered > 1 << 31 {
            return Some(Self { digest, entries, stored: None });
        }
        entries.unmap();
        Some(Self { digest, entries: entries.finish().entries, stored: Some(bytes.into()) })
    }
}

impl FromIterator<Entry> for List {
    fn from_iter<I: IntoIterator<Item = Entry>>(all: I) -> Self {
        let mut entries = Entries::default();
        entries.extend(all);
        entries.finish()
    }
}

impl fmt::Debug for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} entries, {}", self.len(), self.digest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(entries: &str) -> List {
        entries.split_whitespace().map(|text| text.parse::<Entry>().unwrap()).collect()
    }

    fn shown(items: impl Iterator<Item = impl ToString>) -> String {
        items.map(|item| item.to_string()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn duplicates_and_entries_within_others_go_and_neighbours_stay() {
        let tidy = list("::1 10.0.0.9/24 10.0.0.7 10.0.1.0 10.0.1.0 10.0.0.200-10.0.0.255 1.1.1.1");
        assert_eq!(shown(tidy.iter()), "1.1.1.1 10.0.0.0/24 10.0.1.0 ::1");
    }

    #[test]
    fn holes_are_cut_at_the_ends_of_both_families_too() {
        let holes = list("0.0.0.0 0.0.0.4-0.0.0.6 0.0.0.6-0.0.0.7 255.255.255.255 ::/1");
        assert_eq!(
            shown(list("0.0.0.0/0 ::/0").without(&holes).iter()),
            "0.0.0.1-0.0.0.3 0.0.0.8-255.255.255.254 8000::/1"
        );
    }

    #[test]
    fn a_range_is_its_fewest_prefixes() {
        let prefixes = |text: &str| shown(text.parse::<Entry>().unwrap().prefixes());
        assert_eq!(
            prefixes("10.0.0.1-10.0.0.8"),
            "10.0.0.1/32 10.0.0.2/31 10.0.0.4/30 10.0.0.8/32"
        );
        assert_eq!(prefixes("0.0.0.0/0"), "0.0.0.0/0");
        assert_eq!(prefixes("::/0"), "::/0");
    }

    #[test]
    fn mapped_entries_that_were_stored_are_ipv4_unless_they_are_left_of_the_whole_block() {
        let reopened = |ranges: &[[&str; 2]]| {
            let entry = |ends: &[&str; 2]| {
                let [first, last] = ends.map(|end| end.parse().unwrap());
                Entry { first, last }
            };
            let stored: List = ranges.iter().map(entry).collect();
            let read = List::from_bytes(&stored.to_bytes(), stored.digest()).unwrap();
            assert_eq!((read.digest(), read.to_bytes()), (stored.digest(), stored.to_bytes()));
            shown(read.iter())
        };
        assert_eq!(
            reopened(&[["9.0.0.0"; 2], ["::1"; 2], ["::ffff:1.0.0.0", "::ffff:1.0.0.255"]]),
            "1.0.0.0/24 9.0.0.0 ::1"
        );
        assert_eq!(
            reopened(&[["::ffff:0:0", "::ffff:0:4"], ["::ffff:0:6", "::ffff:ffff:ffff"]]),
            "::ffff:0.0.0.0-::ffff:0.0.0.4 ::ffff:0.0.0.6-::ffff:255.255.255.255"
        );
    }

    #[test]
    fn stored_bytes_read_back_and_damage_is_noticed() {
        let both = list("10.0.0.0/8 2001:db8::1-2001:db8::9");
        let mut bytes = both.to_bytes();
        assert_eq!(List::from_bytes(&bytes, both.digest()).as_ref(), Some(&both));
        bytes[5] ^= 1;
        assert_eq!(List::from_bytes(&bytes, both.digest()), None);
    }
}
