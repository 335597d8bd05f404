//! The buffers that a request's or response's head fills once and for all.

use std::ops::Range;

use super::fields::{Fields, append};
use crate::Buffer;
use crate::Direction::{self, ToServer};
use crate::http::*;

const VERSION: &[u8] = b"HTTP/2";

/// The headers whose values, joined, are a buffer.
const HEADERS: [(&str, Buffer); 10] = [
    ("accept", ACCEPT),
    ("accept-encoding", ACCEPT_ENCODING),
    ("accept-language", ACCEPT_LANGUAGE),
    ("connection", CONNECTION),
    ("content-length", CONTENT_LENGTH),
    ("content-type", CONTENT_TYPE),
    ("location", LOCATION),
    ("referer", REFERER),
    ("server", SERVER),
    ("user-agent", USER_AGENT),
];

/// Whether a field of this name makes a difference to a head or its body.
pub(super) fn reads(name: &[u8]) -> bool {
    const OTHERS: [&str; 6] = [
        "content-disposition",
        "content-encoding",
        "content-range",
        "cookie",
        "host",
        "set-cookie",
    ];
    let mut known = HEADERS.iter().map(|it| it.0).chain(OTHERS);
    name.starts_with(b":") || known.any(|known| known.as_bytes() == name)
}

pub(super) fn cookie(direction: Direction) -> &'static [u8] {
    if direction == ToServer { b"cookie" } else { b"set-cookie" }
}

pub(super) struct Head {
    /// The position of its first field.
    pub first: usize,
    text: Vec<u8>,
    parts: Vec<(Buffer, Range<usize>)>,
}

impl Head {
    /// Of the fields from `first` on. `path` is that of the request, for the name of a response's file.
    pub fn new(fields: &Fields, first: usize, direction: Direction, path: Option<&[u8]>) -> Self {
        let text = Vec::with_capacity(fields.raw_since(first).len() + 512);
        let mut head = Self { first, text, parts: Vec::with_capacity(16) };
        match direction {
            ToServer => head.add_request(fields),
            _ => head.add_response(fields, path),
        }
        head.add(PROTOCOL, &[VERSION]);
        // A client may send each cookie on its own, and the server joins them as HTTP/1 has them.
        let separator = if direction == ToServer { b"; " } else { b", " };
        head.add_joined(COOKIE, fields, cookie(direction), separator);
        for (name, buffer) in HEADERS.into_iter().filter(|it| it.1.may_have(direction, 0)) {
            head.add_joined(buffer, fields, name.as_bytes(), b", ");
        }
        head
    }

    fn add_request(&mut self, fields: &Fields) {
        let [method, path] = [":method", ":path"].map(|name| fields.find(self.first, name));
        let words = [method.unwrap_or_default(), b" ", path.unwrap_or_default(), b" ", VERSION];
        self.add_start(REQUEST_LINE, &words, fields);
        method.inspect(|method| self.add(METHOD, &[method]));
        if let Some(path) = path {
            let target = Target::new(b"", path);
            self.add(URI_RAW, &[path]);
            self.add(URI, &[&target.normalized]);
            self.add(Buffer::FILE_NAME, &[target.path()]);
        }
        let is_there = |name: &&str| fields.find(self.first, name).is_some();
        if let Some(name) = [":authority", "host"].into_iter().find(is_there) {
            self.add_joined(HOST_RAW, fields, name.as_bytes(), b", ");
            let authority = self.get(HOST_RAW).unwrap_or_default();
            let after_user = memchr::memrchr(b'@', authority).map_or(0, |at| at + 1);
            let host = split_port(&authority[after_user..]).0.to_ascii_lowercase();
            self.add(HOST, &[&host]);
        }
    }

    fn add_response(&mut self, fields: &Fields, path: Option<&[u8]>) {
        let status = fields.find(self.first, ":status");
        self.add_start(RESPONSE_LINE, &[VERSION, b" ", status.unwrap_or_default()], fields);
        status.inspect(|status| self.add(STATUS_CODE, &[status]));
        self.add(STATUS_MESSAGE, &[]);
        let disposition = fields.find(self.first, "content-disposition");
        let given = disposition.and_then(|header| header.get(parameter(header, b"filename=")?));
        let promised = fields.find(0, ":path").map(|path| Target::new(b"", path));
        if let Some(name) = given.or(path).or(promised.as_ref().map(Target::path)) {
            self.add(Buffer::FILE_NAME, &[name]);
        }
    }

    /// Adds the first line, as HTTP/1 would have it, and the head that begins with it.
    fn add_start(&mut self, line: Buffer, words: &[&[u8]], fields: &Fields) {
        let start = self.text.len();
        append(&mut self.text, words);
        self.text.extend_from_slice(b"\r\n");
        self.parts.push((line, start..self.text.len()));
        append(&mut self.text, &[fields.raw_since(self.first), b"\r\n"]);
        self.parts.push((START, start..self.text.len()));
    }

    fn add(&mut self, buffer: Buffer, pieces: &[&[u8]]) {
        let start = self.text.len();
        append(&mut self.text, pieces);
        self.parts.push((buffer, start..self.text.len()));
    }

    fn add_joined(&mut self, buffer: Buffer, fields: &Fields, name: &[u8], separator: &[u8]) {
        let mut values = fields.since(self.first).filter(|field| field.0 == name).map(|it| it.1);
        let (Some(first), start) = (values.next(), self.text.len()) else { return };
        self.text.extend_from_slice(first);
        values.for_each(|value| append(&mut self.text, &[separator, value]));
        self.parts.push((buffer, start..self.text.len()));
    }

    pub fn get(&self, buffer: Buffer) -> Option<&[u8]> {
        let (_, range) = self.parts.iter().find(|(known, _)| *known == buffer)?;
        Some(&self.text[range.clone()])
    }

    pub fn memory(&self) -> usize {
        self.text.capacity() + self.parts.capacity() * size_of::<(Buffer, Range<usize>)>()
    }
}
