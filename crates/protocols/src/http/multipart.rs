//! Finds the files in a `multipart/form-data` body, as that arrives.

use std::ops::Range;

use memchr::memmem;

use super::anomalies::Odd;
use crate::probe::starts_with;
use crate::{Anomalies, File};

/// The most files of one body. Padding a body with them must not hide one within what is inspected.
const FILE_LIMIT: usize = 4_096;

/// The most bytes of a part's headers.
const HEAD_LIMIT: usize = 100 << 10;

/// A longer name is an anomaly.
const LONGEST_NAME: usize = 4_096;

pub(crate) struct Upload {
    pub name: Vec<u8>,
    /// Where its data begins in the body.
    pub start: usize,
    pub file: File,
}

pub(crate) struct Multipart {
    pub uploads: Vec<Upload>,
    delimiter: Vec<u8>,
    /// The latest bytes: a head that is unfinished, or what may be the start of a delimiter.
    held: Vec<u8>,
    /// The bytes that it was given.
    length: usize,
    place: Place,
    /// How much of the line ending behind a head is still held. A delimiter may begin with it.
    lead: usize,
    is_hashed: bool,
    /// The bytes in the files' names.
    names: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    /// In front of the first delimiter, whose line may follow anything.
    Preamble,
    Head,
    File,
    OtherPart,
}

impl Multipart {
    /// `None` if the type names no boundary.
    pub fn new(content_type: &[u8], is_hashed: bool) -> Option<Self> {
        let delimiter = [b"\r\n--", &content_type[parameter(content_type, b"boundary=")?]].concat();
        let (uploads, held, length, lead, names) = Default::default();
        Some(Self {
            uploads,
            delimiter,
            held,
            length,
            lead,
            place: Place::Preamble,
            is_hashed,
            names,
        })
    }

    pub fn add(&mut self, data: &[u8], anomalies: &mut Anomalies) {
        let mut held = std::mem::take(&mut self.held);
        let known = held.len();
        held.extend_from_slice(data);
        self.length = self.length.saturating_add(data.len());
        let (mut rest, mut searched) = (&held[..], known);
        while self.read(&mut rest, std::mem::take(&mut searched), anomalies).is_some() {}
        held.drain(..held.len() - rest.len());
        self.held = held;
    }

    /// Consumes up to the end of a head or a part, if that has come. It is not in the first `known` bytes.
    fn read(&mut self, rest: &mut &[u8], known: usize, anomalies: &mut Anomalies) -> Option<()> {
        let delimiter = &self.delimiter[if self.place == Place::Preamble { 2 } else { 0 }..];
        let find = |needle: &[u8]| {
            let from = known.saturating_sub(needle.len());
            memmem::find(&rest[from..], needle).map(|found| from + found)
        };
        let (found, length) = (find(delimiter), delimiter.len());
        if self.place == Place::Head {
            match (find(b"\r\n\r\n"), found) {
                (Some(end), _) if found.is_none_or(|found| end < found) => {
                    self.begin_part(&rest[..end], self.length - rest.len() + end + 4, anomalies);
                    (*rest, self.lead) = (&rest[end + 2..], 2);
                }
                (_, Some(found)) => *rest = &rest[found + length..],
                _ if rest.len() > HEAD_LIMIT => self.place = Place::OtherPart,
                _ => return None,
            }
            return Some(());
        }
        let may_begin = |&start: &usize| delimiter.starts_with(&rest[start..]);
        let tail = rest.len().saturating_sub(length)..=rest.len();
        let end = found.or_else(|| tail.into_iter().find(may_begin))?;
        let lead = self.lead.min(end);
        self.lead -= lead;
        let upload = self.uploads.last_mut().filter(|_| self.place == Place::File);
        if let Some(Upload { file, .. }) = upload {
            file.add(&rest[lead..end]);
            found.inspect(|_| file.end(true));
        }
        *rest = &rest[end + found.map_or(0, |_| length)..];
        found.map(|_| self.place = Place::Head)
    }

    fn begin_part(&mut self, head: &[u8], start: usize, anomalies: &mut Anomalies) {
        let lines = || head.split(|&byte| byte == b'\n').skip(1);
        if lines().any(|line| {
            !line.contains(&b':') && !line.starts_with(b" ") && !line.starts_with(b"\t")
        }) {
            anomalies.add_once(Odd::MultipartInvalidHeader);
        }
        let disposition = lines().find(|line| starts_with(line, b"content-disposition:"));
        // A form's unused field for a file has an empty name.
        let name = disposition.and_then(file_name).filter(|name| !name.is_empty());
        self.place = Place::OtherPart;
        if let Some(name) = name.filter(|_| self.uploads.len() < FILE_LIMIT) {
            anomalies.add_if(name.len() > LONGEST_NAME, Odd::FileNameTooLong);
            (self.place, self.names) = (Place::File, self.names + name.len());
            self.uploads.push(Upload { name, start, file: File::new(self.is_hashed) });
        }
    }

    /// Bytes are missing, and a delimiter may have been among them.
    pub fn skip(&mut self, length: u64, is_lost: bool) {
        let held = self.take_held().len() as u64;
        match self.uploads.last_mut().filter(|_| self.place == Place::File) {
            Some(upload) => upload.file.skip(held + length, is_lost),
            None => self.place = Place::OtherPart,
        }
        self.length = self.length.saturating_add(length.try_into().unwrap_or(usize::MAX));
    }

    /// A file that no delimiter has ended is cut short.
    pub fn end(&mut self) {
        let held = self.take_held();
        if let Some(Upload { file, .. }) =
            self.uploads.last_mut().filter(|_| self.place == Place::File)
        {
            file.add(&held);
            file.end(false);
        }
        self.place = Place::OtherPart;
    }

    fn take_held(&mut self) -> Vec<u8> {
        let mut held = std::mem::take(&mut self.held);
        held.drain(..std::mem::take(&mut self.lead).min(held.len()));
        held
    }

    pub fn memory(&self) -> usize {
        let each = size_of::<Upload>() + self.uploads.last().map_or(0, |it| it.file.memory());
        size_of::<Self>() + self.held.capacity() + self.names + self.uploads.capacity() * each
    }
}

/// Between quotes, a backslash only escapes the next byte.
fn file_name(disposition: &[u8]) -> Option<Vec<u8>> {
    let place = parameter(disposition, b"filename=")?;
    let (is_quoted, mut is_escaped) = (disposition[place.start - 1] == b'"', false);
    let mut name = disposition.get(place)?.to_vec();
    name.retain(|&byte| {
        is_escaped = is_quoted && byte == b'\\' && !is_escaped;
        !is_escaped
    });
    Some(name)
}

/// Where a header's parameter has its value, without quotes. `key` ends in `=`.
pub(crate) fn parameter(header: &[u8], key: &[u8]) -> Option<Range<usize>> {
    let (mut start, mut is_quoted, mut is_escaped) = (0, false, false);
    for (end, &byte) in header.iter().chain(b";").enumerate() {
        if byte == b';' && (!is_quoted || end == header.len()) {
            let piece = header[start..end].trim_ascii_start();
            if starts_with(piece, key) {
                let start = end - piece.len() + key.len();
                let value = header[start..end].trim_ascii_end();
                let opening = usize::from(value.starts_with(b"\""));
                let closing = usize::from(opening == 1 && value[1..].ends_with(b"\""));
                return Some(start + opening..start + value.len() - closing);
            }
            start = end + 1;
        }
        is_quoted ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
    }
    None
}
