//! EVE's `http` object.

use std::ops::RangeInclusive;

use serde::{Serialize, Serializer};

use super::exchange::Exchange;
use super::framing::leading_number;
use super::head::Header;
use super::uri::split_port;
use crate::{Text, object};

impl Serialize for Exchange {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (request, response) = (&self.request.head, &self.response.head);
        let content_type = response.value(Header::ContentType);
        let media_type = content_type.and_then(|it| it.split(|&byte| byte == b';').next());
        let status = response
            .word(1)
            .map(|word| (word, response.status().filter(|_| word.iter().all(u8::is_ascii_digit))));
        object!(serializer,
            "hostname"?: self.host().map(Text),
            "http_port"?: self.authority().and_then(|authority| split_port(authority).1),
            "url"?: request.word(1).map(Text),
            "http_user_agent"?: request.value(Header::UserAgent).map(Text),
            "xff"?: request.value(Header::ForwardedFor).map(Text),
            "http_content_type"?: media_type.map(Text),
            "content_range"?: response.value(Header::ContentRange).map(ContentRange::parse),
            "http_refer"?: request.value(Header::Referer).map(Text),
            "http_method"?: request.word(0).map(Text),
            "protocol"?: request.word(2).map(Text),
            "status"?: status.and_then(|(_, number)| number),
            "status_string"?: status.filter(|(_, number)| number.is_none()).map(|(word, _)| Text(word)),
            "redirect"?: response.value(Header::Location).map(Text),
            "length": self.response.length_as_sent(),
        )
    }
}

/// `bytes START-END/SIZE`, where a star may stand for either part.
pub(crate) struct ContentRange<'a> {
    raw: &'a [u8],
    start: Option<u64>,
    end: Option<u64>,
    size: Option<u64>,
}

impl<'a> ContentRange<'a> {
    pub fn parse(raw: &'a [u8]) -> Self {
        let after =
            |mark: u8| leading_number(raw[memchr::memchr(mark, raw)? + 1..].trim_ascii_start(), 10);
        Self { raw, start: after(b' '), end: after(b'-'), size: after(b'/') }
    }

    /// Unless it is impossible.
    pub fn span(&self) -> Option<RangeInclusive<u64>> {
        let (start, end) = (self.start?, self.end?);
        (start <= end && self.size.is_none_or(|size| end < size)).then_some(start..=end)
    }
}

impl Serialize for ContentRange<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        object!(serializer, "raw": Text(self.raw), "start"?: self.start, "end"?: self.end, "size"?: self.size)
    }
}
