//! Walks ASN.1 as leniently as Windows does: any BER, and as much as there is of a value.

use asn1_rs::{Any, Class, FromBer, Header};

#[derive(Clone, Copy)]
pub struct Element<'a> {
    class: Class,
    tag: u32,
    pub contents: &'a [u8],
}

impl<'a> Element<'a> {
    pub fn first_of(data: &'a [u8]) -> Option<Self> {
        Self::split_off(&mut { data })
    }

    fn split_off(data: &mut &'a [u8]) -> Option<Self> {
        let (header, contents, rest) = match Any::from_ber(data) {
            Ok((rest, any)) => (any.header, any.data, rest),
            Err(_) => Header::from_ber(data).map(|(cut, header)| (header, cut, &[][..])).ok()?,
        };
        *data = rest;
        Some(Self { class: header.class(), tag: header.tag().0, contents })
    }

    pub fn application_tag(self) -> Option<u32> {
        (self.class == Class::Application).then_some(self.tag)
    }

    pub fn children(mut self) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || Self::split_off(&mut self.contents))
    }

    /// What an explicit tag wraps.
    pub fn inner(self) -> Option<Self> {
        Self::first_of(self.contents)
    }

    /// The value of a sequence's member `[tag]`.
    pub fn member(self, tag: u32) -> Option<Self> {
        self.children().find(|it| (it.class, it.tag) == (Class::ContextSpecific, tag))?.inner()
    }

    /// An integer, cut to 32 bits.
    pub fn integer(self) -> Option<i32> {
        let sign = if *self.contents.first()? < 0x80 { 0 } else { -1 };
        Some(self.contents.iter().fold(sign, |sum, &byte| sum << 8 | i32::from(byte)))
    }
}
