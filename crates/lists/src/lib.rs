//! Reads lists of addresses in the forms in which they are published.
//!
//! No code knows a publisher. `scan` finds the entries in any text, and `names` says what the words
//! around them mean. On those stand a reader for each syntax: `json`, `table` and `lines`. All three
//! hand what they find to a `Tally`, which decides whether it makes a list.
//!
//! This crate is internal to Sanitizer and may change in any release.

mod comments;
mod continued;
mod cut_off;
mod extents;
mod fields;
mod habits;
mod json;
mod lines;
mod marks;
mod names;
mod sample;
mod scan;
mod set_files;
mod short;
mod statement;
mod succession;
mod table;
mod tally;

use std::borrow::Cow;
use std::io::Read;
use std::os::fd::AsFd;
use std::path::Path;

use flate2::read::MultiGzDecoder;
use nix::sys::stat::{SFlag, fstat};
use sanitizer_abi::limits::MAX_LISTED_ENTRIES;
use sanitizer_files::Input;
use sanitizer_policy::sets::{Entries, TooMany};
use sanitizer_text::{self as text, quoted};

use self::json::MAX_VALUES;
use self::sample::{MAX_PREAMBLE, Sample};
pub use self::set_files::{SetFileError, read_set_files};
pub use self::succession::{Leap, check_succession};
use self::table::Table;
use self::tally::Tally;

/// Before and after unpacking.
const MAX_BYTES: u64 = 512 << 20;
/// With comments, and lines that are skipped.
const MAX_LINES: usize = 16_000_000;
const MAX_LINE_BYTES: usize = 64 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// Skipped lines that are named. The rest are counted.
const MAX_NAMED: usize = 10;
const LINES_TO_A_REPORT: usize = 1 << 14;
/// How the tags begin that Apache's configuration has around addresses.
const APACHE_TAGS: [&str; 7] =
    ["Require", "Limit", "Directory", "Location", "Files", "If", "VirtualHost"];

/// Is told how many bytes of the text have been read, and of how many.
type Progress<'a> = &'a dyn Fn(usize, usize);

/// Whether all of a file is known to have come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    /// As of a pipe.
    Unknown,
    /// A regular file may be a cut download too, but as well end in a line that someone has typed.
    Saved,
    /// As of a download that fails if it ends early. An odd last line is then no sign of a cut.
    Verified,
}

impl Length {
    /// Tells a regular file from a stream.
    pub fn of(file: impl AsFd) -> Self {
        let kind = fstat(file).map(|it| SFlag::from_bits_truncate(it.st_mode) & SFlag::S_IFMT);
        if kind == Ok(SFlag::S_IFREG) { Self::Saved } else { Self::Unknown }
    }
}

pub fn open(path: impl AsRef<Path>) -> std::io::Result<(Input, Length)> {
    let input = sanitizer_files::open(path)?;
    let length = Length::of(&input);
    Ok((input, length))
}

/// Why a file is not a list.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Unreadable(#[from] text::Error),
    #[error("it has more lines than the limit of {MAX_LINES}")]
    TooManyLines,
    #[error(
        "line {0} is longer than the limit of {MAX_LINE_BYTES} bytes; put each entry on a line"
    )]
    LongLine(usize),
    #[error("it cannot be unpacked ({0}); was the download cut short?")]
    Gzip(std::io::Error),
    #[error("its JSON has more values than the limit of {MAX_VALUES}")]
    TooManyValues,
    #[error("it is a hosts file, which lists names and not addresses; line {line} is {text}")]
    HostsFile { line: usize, text: String },
    #[error(
        "line {} {} an address and line {} {} one; keep only the lines that belong in the set",
        .0[0].0, .0[0].1, .0[1].0, .0[1].1
    )]
    Mixed([(usize, &'static str); 2]),
    #[error("it is a web page, not a list; did the download fail?")]
    WebPage,
    #[error("it has no entries; did the download fail?")]
    Empty,
    /// Skipping such lines gives the right list.
    #[error(transparent)]
    Line(BadLine),
    /// Skipping such lines may give a wrong list, or none.
    #[error(transparent)]
    Unclear(BadLine),
    #[error(transparent)]
    TooMany(#[from] TooMany),
    #[error("with it the sets' files hold more entries than the limit of {MAX_LISTED_ENTRIES}")]
    TooManyInAll,
}

/// A line that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct BadLine {
    pub line: usize,
    pub cause: String,
}

/// What there is to say about a file, beside its entries.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub skipped: Skipped,
    /// Why the file looks cut off, as in "its banner counts 90 entries, but 12 came".
    pub cut_off: Option<String>,
}

impl Report {
    /// What to tell the user about the lines that were left out, a line each.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.skipped.notes()
    }
}

/// The lines that were left out.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Skipped {
    pub count: usize,
    /// The first few.
    pub named: Vec<BadLine>,
}

impl Skipped {
    fn notes(&self) -> impl Iterator<Item = String> {
        let rest = self.count - self.named.len();
        let named = self.named.iter().map(|bad| format!("skipped {bad}"));
        named.chain((rest > 0).then(|| format!("skipped {rest} more lines")))
    }

    fn add(&mut self, bad: impl FnOnce() -> BadLine) {
        self.named.extend((self.count < MAX_NAMED).then(bad));
        self.count += 1;
    }
}

/// Adds a file's entries to `entries`. A file that has none is an error.
pub fn read(file: impl Read, skip_bad: bool, entries: &mut Entries) -> Result<Report, Error> {
    read_watched(file, Length::Unknown, skip_bad, entries, &|_, _| ())
}

/// Likewise. Now and then it tells `progress` how many bytes of the text it has read, and of how many.
pub fn read_watched(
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

/// Reports of threats write `192.0.2[.]1`, so that nothing makes a link of it.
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
    // Leaps to the last line break within reach, and so looks at few of a list's bytes.
    let mut start = 0;
    while let Some(reach) = bytes.get(start..=start + MAX_LINE_BYTES) {
        let long = || Error::LongLine(text::line_of(bytes, start));
        start += memchr::memrchr2(b'\n', b'\r', reach).ok_or_else(long)? + 1;
    }
    Ok(())
}
