//! The headers of a mail, or of one of its parts.

use super::coding::Coding;
use super::{Notes, parameters};
use crate::Buffer;
use crate::probe::starts_with;
use crate::smtp::{self, Odd};
use crate::support::list::List;

/// Beyond these there is an anomaly.
const LONGEST_NAME: usize = 75;
const MOST_HEADERS: usize = 100;

/// The most bytes of a value in a buffer.
const VALUE_LIMIT: usize = 2_000;

/// The most bytes of a value that tells how to read a part.
const READING_LIMIT: usize = 64 << 10;

/// The headers of which a buffer has the first.
const SINGLES: [(&str, Buffer); 7] = [
    ("from", smtp::FROM),
    ("to", smtp::TO),
    ("cc", smtp::CC),
    ("subject", smtp::SUBJECT),
    ("date", smtp::DATE),
    ("message-id", smtp::MESSAGE_ID),
    ("x-mailer", smtp::X_MAILER),
];

/// Those of the mail itself that signatures can see.
#[derive(Default)]
pub struct Headers {
    singles: [Option<Box<[u8]>>; SINGLES.len()],
    received: List<MOST_HEADERS, { 64 << 10 }>,
}

impl Headers {
    fn add(&mut self, name: &[u8], value: &[u8], notes: &mut Notes<'_>) {
        let value = &value[..value.len().min(VALUE_LIMIT)];
        if let Some(place) = SINGLES.iter().position(|(known, _)| known.as_bytes() == name) {
            self.singles[place].get_or_insert_with(|| value.into());
        } else if name == b"received" && !self.received.push(value) {
            notes.limit(Odd::MimeMaxHeaders);
        }
    }

    pub fn get(&self, buffer: Buffer, position: usize) -> Option<&[u8]> {
        if buffer == smtp::RECEIVED {
            return self.received.get(position);
        }
        let place = SINGLES.iter().position(|&(_, known)| (known, 0) == (buffer, position))?;
        self.singles[place].as_deref()
    }

    pub fn memory(&self) -> usize {
        self.received.memory() + self.singles.iter().flatten().map(|it| it.len()).sum::<usize>()
    }
}

/// A head that is being read.
#[derive(Default)]
pub struct Head {
    /// Of the header that a further line may continue. The name is in lower case.
    name: Vec<u8>,
    value: Vec<u8>,
    count: usize,
    content_type: Option<Vec<u8>>,
    disposition: Option<Vec<u8>>,
    /// The disposition has come before the type.
    is_disposition_first: bool,
    pub coding: Coding,
}

impl Head {
    /// Takes a line, or a further piece of one. Only the mail's own head is given `headers`.
    pub fn add(
        &mut self,
        mut text: &[u8],
        begins_line: bool,
        headers: Option<&mut Headers>,
        notes: &mut Notes<'_>,
    ) {
        if begins_line && matches!(text, [b' ' | b'\t', ..]) {
            // Suricata's buffers lack the blank that begins a folded line.
            text = &text[usize::from(!self.is_on_content())..];
        } else if begins_line {
            self.finish_header(headers, notes);
            let Some(colon) = memchr::memchr(b':', text) else { return };
            self.name.extend(text[..colon].trim_ascii().iter().map(u8::to_ascii_lowercase));
            (text, self.count) = (text[colon + 1..].trim_ascii_start(), self.count + 1);
            notes.odd_if(colon > LONGEST_NAME, Odd::MimeLongHeaderName);
            notes.odd_if(self.count > MOST_HEADERS, Odd::MimeMaxHeaders);
        }
        if self.value.len() + text.len() > VALUE_LIMIT {
            notes.limit(Odd::MimeLongHeaderValue);
            notes.odd_if(self.is_on_content(), Odd::MimeTruncatedHeaderValue);
        }
        self.value.extend_from_slice(&text[..text.len().min(READING_LIMIT - self.value.len())]);
    }

    pub fn finish_header(&mut self, headers: Option<&mut Headers>, notes: &mut Notes<'_>) {
        let Self { name, value, .. } = self;
        match &name[..] {
            b"content-type" => add_parameters(&mut self.content_type, value),
            b"content-disposition" => {
                self.is_disposition_first |= self.content_type.is_none();
                add_parameters(&mut self.disposition, value);
            }
            b"content-transfer-encoding" if Coding::named(value) != Coding::Plain => {
                self.coding = Coding::named(value);
            }
            _ => headers.into_iter().for_each(|headers| headers.add(name, value, notes)),
        }
        name.clear();
        value.clear();
    }

    fn is_on_content(&self) -> bool {
        self.name.starts_with(b"content-")
    }

    pub fn boundary(&self) -> Option<Vec<u8>> {
        parameters::find(self.content_type.as_ref()?, "boundary").last()
    }

    /// Mail programs differ in the one that they take. The first that is sent is the last here.
    pub fn file_names(&self) -> Vec<Vec<u8>> {
        let mut headers = [(&self.content_type, "name"), (&self.disposition, "filename")];
        headers.rotate_left(self.is_disposition_first.into());
        let values = headers.into_iter().flat_map(|(header, name)| {
            parameters::find(header.as_deref().unwrap_or_default(), name)
        });
        let mut names = Vec::new();
        for name in values.map(|value| parameters::decode_words(&value)) {
            if !names.contains(&name) {
                names.insert(0, name);
            }
        }
        names
    }

    /// Whether a mail program offers it as a file, even without a name.
    pub fn is_attachment(&self) -> bool {
        let is_attached = begins(&self.disposition, "attachment") && !self.has_type("multipart/");
        is_attached || self.has_type("application/") || self.has_type("message/")
    }

    pub fn is_text(&self) -> bool {
        self.content_type.is_none() || self.has_type("text/")
    }

    /// Whether another mail follows, with a head of its own.
    pub fn is_message(&self) -> bool {
        self.has_type("message/") && self.coding != Coding::Base64
    }

    fn has_type(&self, prefix: &str) -> bool {
        begins(&self.content_type, prefix)
    }

    pub fn memory(&self) -> usize {
        let kept = self.content_type.iter().chain(&self.disposition);
        kept.chain([&self.name, &self.value]).map(Vec::capacity).sum()
    }
}

/// The parameters of a header that comes again count too.
fn add_parameters(known: &mut Option<Vec<u8>>, value: &[u8]) {
    let known = known.get_or_insert_default();
    known.extend(Some(b';').filter(|_| !known.is_empty()));
    known.extend_from_slice(value);
    known.truncate(READING_LIMIT);
}

fn begins(value: &Option<Vec<u8>>, prefix: &str) -> bool {
    value.as_ref().is_some_and(|value| starts_with(value.trim_ascii_start(), prefix.as_bytes()))
}
