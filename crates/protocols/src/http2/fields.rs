//! All the fields that one side has sent on a stream: interim heads, its head, and trailers.

use std::ops::Range;

use super::head;
use super::hpack::Item;
use crate::Direction;
use crate::{Buffer, http};

/// The most fields that are kept, and the most bytes of them. Padding a head must not hide what
/// matters, so those that a head reads go on to twice each limit.
const COUNT_LIMIT: usize = 1_024;
const BYTE_LIMIT: usize = 64 << 10;

/// The most things besides fields that are kept for the record.
const REMARK_LIMIT: usize = 16;

#[derive(Default)]
pub(super) struct Fields {
    /// `name: value\r\n` for each.
    raw: Vec<u8>,
    /// Likewise, without the cookies, and without blanks around the values.
    normalized: Vec<u8>,
    names: Vec<u8>,
    places: Vec<Place>,
    /// What is no field, and how many fields came before it.
    remarks: Vec<(usize, Item<'static>)>,
    /// Some are left out.
    pub is_cut: bool,
}

/// Of `name: value` in the raw form.
struct Place {
    whole: Range<usize>,
    name_length: usize,
}

impl Fields {
    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty() && self.remarks.is_empty()
    }

    pub fn add(&mut self, direction: Direction, name: &[u8], value: &[u8]) {
        let fits = |times| {
            self.len() < times * COUNT_LIMIT
                && self.raw.len() + name.len() + value.len() <= times * BYTE_LIMIT
        };
        if !(fits(1) || (fits(2) && head::reads(name))) {
            self.is_cut = true;
            return;
        }
        if self.places.is_empty() {
            self.raw.reserve(512);
            self.normalized.reserve(512);
            self.names.reserve(128);
            self.places.reserve(16);
        }
        let start = self.raw.len();
        append(&mut self.raw, &[name, b": ", value, b"\r\n"]);
        self.places.push(Place { whole: start..self.raw.len() - 2, name_length: name.len() });
        if !name.eq_ignore_ascii_case(head::cookie(direction)) {
            append(&mut self.normalized, &[name, b": ", value.trim_ascii(), b"\r\n"]);
        }
        self.names.truncate(self.names.len().saturating_sub(4));
        append(&mut self.names, &[b"\r\n", name, b"\r\n\r\n"]);
    }

    pub fn remark(&mut self, item: Item<'static>) {
        if self.remarks.len() < REMARK_LIMIT {
            self.remarks.push((self.len(), item));
        }
    }

    fn field(&self, place: &Place) -> (&[u8], &[u8]) {
        let (name, rest) = self.raw[place.whole.clone()].split_at(place.name_length);
        (name, &rest[2..])
    }

    /// The names and values from a position on.
    pub fn since(&self, first: usize) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.places[first..].iter().map(|place| self.field(place))
    }

    /// The first value of a name from a position on. A receiver refuses names with capitals.
    pub fn find(&self, first: usize, name: &str) -> Option<&[u8]> {
        self.since(first).find(|field| field.0 == name.as_bytes()).map(|(_, value)| value)
    }

    pub fn raw_since(&self, first: usize) -> &[u8] {
        self.places.get(first).map_or(&[], |place| &self.raw[place.whole.start..])
    }

    /// The fields and the remarks, in the order sent.
    pub fn items(&self) -> impl Iterator<Item = Item<'_>> {
        (0..=self.len()).flat_map(move |position| {
            let remarks = self.remarks.iter().filter(move |it| it.0 == position).map(|it| it.1);
            let field = self.places.get(position).map(|place| self.field(place));
            remarks.chain(field.map(|(name, value)| Item::Field(name, value)))
        })
    }

    /// Whether a buffer is one of its own, to which trailers add.
    pub fn fills(buffer: Buffer) -> bool {
        use http::{HEADER, HEADER_NAMES, HEADER_RAW, REQUEST_HEADER, RESPONSE_HEADER};
        matches!(buffer, HEADER | HEADER_RAW | HEADER_NAMES | REQUEST_HEADER | RESPONSE_HEADER)
            || buffer == super::HEADER_NAME
    }

    pub fn buffer(&self, buffer: Buffer, position: usize) -> Option<&[u8]> {
        let whole = match buffer {
            http::HEADER => &self.normalized,
            http::HEADER_RAW => &self.raw,
            http::HEADER_NAMES => &self.names,
            super::HEADER_NAME => return Some(self.field(self.places.get(position)?).0),
            _ => return Some(&self.raw[self.places.get(position)?.whole.clone()]),
        };
        (!whole.is_empty()).then_some(whole)
    }

    pub fn memory(&self) -> usize {
        [&self.raw, &self.normalized, &self.names].map(Vec::capacity).iter().sum::<usize>()
            + self.places.capacity() * size_of::<Place>()
            + self.remarks.capacity() * size_of::<(usize, Item)>()
    }
}

pub(super) fn append(text: &mut Vec<u8>, parts: &[&[u8]]) {
    parts.iter().for_each(|part| text.extend_from_slice(part));
}
