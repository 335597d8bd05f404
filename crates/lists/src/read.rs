//! Unpacks and decodes a file, and chooses the reader for its syntax.

use std::borrow::Cow;
use std::io::Read;

use flate2::read::MultiGzDecoder;
use sanitizer_policy::sets::Entries;
use sanitizer_text::{self as text, quoted};

use crate::error::Error;
use crate::length::Length;
use crate::limits::{MAX_BYTES, MAX_LINE_BYTES, MAX_LINES};
use crate::progress::Progress;
use crate::report::Report;
use crate::sample::{MAX_PREAMBLE, Sample};
use crate::table::Table;
use crate::tally::Tally;
use crate::{comments, continued, json, lines};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// The beginnings of the tags that Apache's configuration has around addresses.
const APACHE_TAGS: [&str; 7] =
    ["Require", "Limit", "Directory", "Location", "Files", "If", "VirtualHost"];

/// Adds a file's entries to `entries`. A file that has none is an error.
pub fn read(file: impl Read, skip_bad: bool, entries: &mut Entries) -> Result<Report, Error> {
    read_with_progress(file, Length::Unknown, skip_bad, entries, &|_, _| ())
}

/// Like [`read`], and now and then tells `progress` how many bytes of the text it has read, and of
/// how many.
pub fn read_with_progress(
    file: impl Read,
    length: Length,
    skip_bad: bool,
    entries: &mut Entries,
    progress: &dyn Fn(usize, usize),
) -> Result<Report, Error> {
    let mut bytes = text::read_bytes(file, MAX_BYTES)?;
    if bytes.starts_with(&GZIP_MAGIC) {
        bytes = match text::read_bytes(MultiGzDecoder::new(&bytes[..]), MAX_BYTES) {
            Err(text::Error::Unreadable(cause)) => return Err(Error::Gzip(cause)),
            unpacked => unpacked?,
        };
    }
    let text = text::decode(&bytes).map_err(text::Error::from)?;
    read_text(&refanged(&text), Tally::new(entries, skip_bad, length), progress)
}

fn read_text(text: &str, mut tally: Tally, progress: Progress) -> Result<Report, Error> {
    let bytes = text.as_bytes();
    if [b'\n', b'\r'].iter().any(|&end| memchr::memchr_iter(end, bytes).count() > MAX_LINES) {
        return Err(Error::TooManyLines);
    }
    if let Some(json) = json::beginning(text).filter(|json| !json::is_line_by_line(json)) {
        json::read(text, json, &mut tally, progress)?;
        return tally.finish(None);
    }
    if text.trim_start().lines().take(MAX_PREAMBLE).any(is_markup) {
        return Err(Error::WebPage);
    }
    check_line_lengths(bytes)?;
    let text = comments::without_blocks(text);
    let (text, unfinished) = continued::joined(&text);
    tally.cut_off = unfinished.map(|line| format!("line {line} is continued, but no line follows"));
    let sample = Sample::of(&text);
    if let Some(row) = sample.hosts_row() {
        return Err(Error::HostsFile { line: row.line, text: quoted(row.text) });
    }
    match Table::of(&text, &sample) {
        Some(table) => table.read(&text, &mut tally, progress)?,
        None => lines::read(&text, &sample, &mut tally, progress)?,
    }
    tally.finish(Some(&text))
}

/// Undoes defanging: threat reports write `192.0.2[.]1`, so that nothing makes a link of it.
fn refanged(text: &str) -> Cow<'_, str> {
    match memchr::memmem::find(text.as_bytes(), b"[.]") {
        Some(_) => text.replace("[.]", ".").into(),
        None => text.into(),
    }
}

fn is_markup(line: &str) -> bool {
    let tag = line.trim_start().strip_prefix('<').map(|tag| tag.trim_start_matches('/'));
    tag.is_some_and(|tag| !APACHE_TAGS.iter().any(|it| tag.starts_with(it)))
        || line.trim_start().starts_with("HTTP/")
}

fn check_line_lengths(bytes: &[u8]) -> Result<(), Error> {
    // Each step jumps to the last line break within the limit, so few of a list's bytes are looked
    // at.
    let mut start = 0;
    while let Some(reach) = bytes.get(start..=start + MAX_LINE_BYTES) {
        let long = || Error::LongLine(text::line_of(bytes, start));
        start += memchr::memrchr2(b'\n', b'\r', reach).ok_or_else(long)? + 1;
    }
    Ok(())
}
