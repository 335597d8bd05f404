//! The first line and the headers of a message, in each of the forms that signatures see.

use std::borrow::Cow;
use std::ops::Range;

use super::framing::leading_number;
use crate::Counters;
use crate::support::is_space;
use crate::support::line::chomp;

/// The most bytes of header lines that are kept, apart from those with a [`Header`].
const HEAD_LIMIT: usize = 64 << 10;

/// The most header lines that are kept, likewise. Padding a head must not hide what matters, so
/// known headers go on to twice each limit.
const LINE_COUNT_LIMIT: usize = 256;

macro_rules! headers {
    ($($variant:ident $name:literal,)*) => {
        /// The headers that have a buffer, or that the parser or EVE needs.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Header {
            $($variant,)*
        }

        impl Header {
            const COUNT: usize = [$(Self::$variant),*].len();

            fn named(name: &[u8]) -> Option<Self> {
                $(if name.eq_ignore_ascii_case($name) {
                    return Some(Self::$variant);
                })*
                None
            }
        }
    };
}

headers! {
    Accept b"accept",
    AcceptEncoding b"accept-encoding",
    AcceptLanguage b"accept-language",
    Authorization b"authorization",
    Connection b"connection",
    ContentDisposition b"content-disposition",
    ContentEncoding b"content-encoding",
    ContentLength b"content-length",
    ContentRange b"content-range",
    ContentType b"content-type",
    Cookie b"cookie",
    ForwardedFor b"x-forwarded-for",
    Host b"host",
    Location b"location",
    Referer b"referer",
    Server b"server",
    SetCookie b"set-cookie",
    TransferEncoding b"transfer-encoding",
    Upgrade b"upgrade",
    UserAgent b"user-agent",
}

#[derive(Default)]
pub(super) struct Head {
    /// The header lines as sent.
    raw: Vec<u8>,
    raw_lines: usize,
    /// How much of `raw` the rest was made from.
    parsed: usize,
    /// The first line, then each of the normalized forms. All ranges point into it.
    text: Vec<u8>,
    line_length: usize,
    words: [Range<usize>; 3],
    start: Range<usize>,
    without_cookies: Range<usize>,
    names: Range<usize>,
    fields: Vec<Field>,
    /// For each [`Header`], its position in `fields` plus 1, or 0.
    known: [u16; Header::COUNT],
    pub is_request: bool,
    /// Some lines are left out.
    pub is_cut: bool,
}

/// `Name: value`
struct Field {
    whole: Range<usize>,
    name_length: usize,
}

impl Head {
    pub fn new(line: &[u8], is_request: bool) -> Self {
        let words = split_first_line(line, is_request);
        let (text, raw) = (line.to_vec(), Vec::with_capacity(512));
        Self { raw, text, line_length: line.len(), words, is_request, ..Self::default() }
    }

    pub fn add_line(&mut self, line: &[u8], counters: &mut Counters) {
        let fits = |times| {
            self.raw.len() + line.len() <= times * HEAD_LIMIT
                && self.raw_lines < times * LINE_COUNT_LIMIT
        };
        if fits(1) || (fits(2) && Header::named(split_field(line).0).is_some()) {
            self.raw.extend_from_slice(line);
            self.raw_lines += 1;
        } else if !std::mem::replace(&mut self.is_cut, true) {
            counters.app_limit_hits += 1;
        }
    }

    /// Takes in trailers, or the headers of a message that was cut short.
    pub fn end_with(&mut self, unfinished_line: &[u8]) {
        self.raw.extend_from_slice(unfinished_line);
        if self.start.is_empty() {
            return self.parse();
        }
        // Trailers join the headers only in the two forms that are not final by now.
        let trailers = merged_fields(&self.raw[self.parsed..], 0);
        if !trailers.is_empty() {
            let start = self.text.len();
            self.text.extend_from_within(self.without_cookies.clone());
            trailers.iter().for_each(|(name, value)| write_field(&mut self.text, name, value));
            self.without_cookies = start..self.text.len();
        }
        self.parsed = self.raw.len();
    }

    /// Makes the normalized forms from the lines so far. It is called once.
    pub fn parse(&mut self) {
        let fields = merged_fields(&self.raw, self.raw_lines);
        let text = &mut self.text;
        text.reserve(2 * self.raw.len() + 16);
        text.extend_from_slice(b"\r\n");
        self.fields.reserve(fields.len());
        for (name, value) in &fields {
            let start = text.len();
            write_field(text, name, value);
            self.fields.push(Field { whole: start..text.len() - 2, name_length: name.len() });
            if let Some(header) = Header::named(name) {
                self.known[header as usize] = self.fields.len() as u16;
            }
        }
        let all = self.line_length + 2..text.len();
        text.extend_from_slice(b"\r\n");
        self.start = 0..if fields.is_empty() { all.end } else { text.len() };

        let names_start = text.len() - 2;
        for (name, _) in &fields {
            text.extend_from_slice(name);
            text.extend_from_slice(b"\r\n");
        }
        text.extend_from_slice(b"\r\n");
        self.names = if fields.is_empty() { 0..0 } else { names_start..text.len() };

        let cookie = if self.is_request { Header::Cookie } else { Header::SetCookie };
        self.without_cookies = match self.field(cookie).map(|field| field.whole.clone()) {
            None => all,
            Some(cookie) => {
                let start = self.text.len();
                self.text.extend_from_within(all.start..cookie.start);
                self.text.extend_from_within(cookie.end + 2..all.end);
                start..self.text.len()
            }
        };
        self.parsed = self.raw.len();
    }

    fn field(&self, header: Header) -> Option<&Field> {
        self.fields.get(usize::from(self.known[header as usize]).checked_sub(1)?)
    }

    fn part(&self, range: &Range<usize>) -> Option<&[u8]> {
        (!range.is_empty()).then(|| &self.text[range.clone()])
    }

    pub fn has_line(&self) -> bool {
        self.line_length > 0
    }

    pub fn line(&self) -> Option<&[u8]> {
        self.part(&(0..self.line_length))
    }

    /// The method, target and protocol of a request; the protocol, code and reason of a response.
    pub fn word(&self, position: usize) -> Option<&[u8]> {
        self.part(&self.words[position])
    }

    pub fn status(&self) -> Option<u64> {
        leading_number(self.word(1)?, 10)
    }

    pub fn is_upload(&self) -> bool {
        matches!(self.word(0), Some(b"POST" | b"PUT"))
    }

    pub fn is_chunked(&self) -> bool {
        let coding = self.value(Header::TransferEncoding).unwrap_or_default();
        coding.windows(7).any(|word| word.eq_ignore_ascii_case(b"chunked"))
    }

    /// The names of the content codings, in the order in which they were applied.
    pub fn codings(&self) -> impl Iterator<Item = &[u8]> {
        let codings = self.value(Header::ContentEncoding).unwrap_or_default();
        codings.split(|byte| matches!(byte, b',' | b' ')).filter(|name| !name.is_empty())
    }

    pub fn value(&self, header: Header) -> Option<&[u8]> {
        let field = self.field(header)?;
        Some(&self.text[field.whole.clone()][field.name_length + 2..])
    }

    pub fn nth_field(&self, position: usize) -> Option<&[u8]> {
        self.part(&self.fields.get(position)?.whole)
    }

    pub fn raw(&self) -> Option<&[u8]> {
        (self.parsed > 0).then(|| &self.raw[..self.parsed])
    }

    pub fn start(&self) -> Option<&[u8]> {
        self.part(&self.start)
    }

    pub fn without_cookies(&self) -> Option<&[u8]> {
        self.part(&self.without_cookies)
    }

    pub fn names(&self) -> Option<&[u8]> {
        self.part(&self.names)
    }

    pub fn memory(&self) -> usize {
        self.raw.capacity() + self.text.capacity() + self.fields.capacity() * size_of::<Field>()
    }
}

fn write_field(text: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    for part in [name, b": ", value, b"\r\n"] {
        text.extend_from_slice(part);
    }
}

/// Three parts. A request's target may hold blanks, and so may a response's reason.
fn split_first_line(line: &[u8], is_request: bool) -> [Range<usize>; 3] {
    let seek = |from: usize, space: bool| {
        let distance = line[from..].iter().position(|&byte| is_space(byte) == space);
        distance.map_or(line.len(), |distance| from + distance)
    };
    let first = seek(0, false);
    let first = first..seek(first, true);
    let second = seek(first.end, false);
    let end_before = |end: usize, space: bool| {
        line[second..end]
            .iter()
            .rposition(|&byte| is_space(byte) == space)
            .map(|last| second + last + 1)
    };
    let before_last_word = || end_before(end_before(end_before(line.len(), false)?, true)?, false);
    let end = is_request.then(before_last_word).flatten();
    let second = second..end.unwrap_or_else(|| seek(second, true));
    let rest = seek(second.end, false);
    let rest = rest..if is_request { seek(rest, true) } else { line.len() };
    [first, second, rest]
}

/// A line without a colon is a value without a name.
pub(super) fn split_field(line: &[u8]) -> (&[u8], &[u8]) {
    match line.iter().position(|&byte| byte == b':') {
        Some(colon) => (line[..colon].trim_ascii(), line[colon + 1..].trim_ascii()),
        None => (&[], line.trim_ascii()),
    }
}

/// Names and values, with folded lines joined, and the values of a repeated name as one list.
fn merged_fields(raw: &[u8], line_count: usize) -> Vec<(&[u8], Cow<'_, [u8]>)> {
    let mut fields: Vec<(&[u8], Cow<[u8]>)> = Vec::with_capacity(line_count);
    let mut latest: Option<usize> = None;
    let mut line_start = 0;
    for line_end in memchr::memchr_iter(b'\n', raw).chain([raw.len()]) {
        let line = chomp(&raw[line_start..line_end]);
        line_start = line_end + 1;
        if line.is_empty() {
            latest = None;
        } else if let (b' ' | b'\t', Some(latest)) = (line[0], latest) {
            let value = fields[latest].1.to_mut();
            let more = if value.is_empty() { line.trim_ascii() } else { line.trim_ascii_end() };
            value.extend_from_slice(more);
        } else {
            let (name, value) = split_field(line);
            let earlier = fields.iter().position(|(other, _)| other.eq_ignore_ascii_case(name));
            latest = earlier.or(Some(fields.len()));
            match earlier {
                None => fields.push((name, value.into())),
                Some(_) if Header::named(name) == Some(Header::ContentLength) => {}
                Some(earlier) => fields[earlier].1.to_mut().extend(b", ".iter().chain(value)),
            }
        }
    }
    fields
}
