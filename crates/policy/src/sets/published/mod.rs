//! Reads lists of addresses in the forms in which they are published.

mod cut_off;
mod layout;

use std::io::Read;

use flate2::read::MultiGzDecoder;
use sanitizer_abi::limits::MAX_LISTED_ENTRIES;
use serde_json::Value;

use self::cut_off::LastLine;
use self::layout::{Layout, MAX_PREAMBLE, SEPARATORS};
use super::{Entries, Entry, TooMany};
use crate::text::{self, quoted};

/// Before and after unpacking.
const MAX_BYTES: u64 = 512 << 20;
/// With comments, and lines that are skipped.
const MAX_LINES: usize = 16_000_000;
const MAX_LINE_BYTES: usize = 64 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// Skipped lines that are named. The rest are counted.
const MAX_NAMED: usize = 10;
const LINES_TO_A_REPORT: usize = 1 << 14;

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
    #[error("it is a JSON list; put each entry on a line, as `jq -cr '.[]'` does")]
    JsonList,
    #[error("it is a web page, not a list; did the download fail?")]
    WebPage,
    #[error("it has no entries; did the download fail?")]
    Empty,
    #[error(transparent)]
    Line(BadLine),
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

    fn add(&mut self, line: usize, cause: String) {
        self.named.extend((self.count < MAX_NAMED).then_some(BadLine { line, cause }));
        self.count += 1;
    }
}

/// Adds a file's entries to `entries`. A file that has none is an error.
pub fn read(file: impl Read, skip_bad: bool, entries: &mut Entries) -> Result<Report, Error> {
    read_watched(file, skip_bad, entries, &|_, _| ())
}

/// Likewise. Now and then it tells `progress` how many bytes of the text it has read, and of how many.
pub fn read_watched(
    file: impl Read,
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
    read_text(&text::decode_mixed(&bytes).map_err(text::Error::from)?, skip_bad, entries, progress)
}

fn read_text(
    whole: &str,
    skip_bad: bool,
    entries: &mut Entries,
    progress: &dyn Fn(usize, usize),
) -> Result<Report, Error> {
    check_whole(whole)?;
    let mut lines = whole.lines().flat_map(|line| line.split('\r')).zip(1..);
    let layout = Layout::of(lines.clone().filter_map(|(text, _)| content(text)));
    let (mut skipped, before) = (Skipped::default(), entries.counts());
    // A row with a host's name in it looks no different, so none goes unsaid.
    let preamble = lines.by_ref().filter_map(|(text, line)| Some((content(text)?, line)));
    for (text, line) in preamble.take(layout.preamble) {
        skipped.add(line, format!("{} is taken for a banner or a header", quoted(text)));
    }

    let (mut records, mut first_bad) = (Records::default(), None);
    let mut refuse = |line, cause: String| {
        let bad = first_bad.get_or_insert_with(|| BadLine { line, cause: cause.clone() });
        skipped.add(line, cause);
        if skip_bad { Ok(()) } else { Err(Error::Line(bad.clone())) }
    };
    let (mut previous, mut last) = ("", LastLine::Other);
    for (text, line) in lines {
        if line % LINES_TO_A_REPORT == 0 {
            progress(text.as_ptr().addr() - whole.as_ptr().addr(), whole.len());
        }
        let entry = match Entry::plain(text).filter(|_| layout.takes_bare_entries()) {
            Some(entry) => Ok(Some(entry)),
            None => match content(text) {
                Some(text) if text.starts_with('{') => records.entry(text, line),
                Some(text) => layout.entry(text),
                None => Ok(None),
            },
        };
        last =
            entry.as_ref().map_or(LastLine::Bad, |it| it.map_or(LastLine::Other, LastLine::Gave));
        match entry {
            Ok(entry) => entry.map_or(Ok(()), |entry| entries.push(entry))?,
            Err(cause)
                if content(previous).is_some_and(|row| row.matches('"').count() % 2 == 1) =>
            {
                refuse(
                    line,
                    format!("{cause}; a cell in quotes cannot go on from the line before"),
                )?
            }
            Err(cause) => refuse(line, cause)?,
        }
        previous = text;
    }
    if let Some(line) = records.unclosed {
        refuse(line, "no closing record follows it; was the download cut short?".into())?;
    }
    if entries.counts() != before {
        let mut end = entries.counts();
        let family = match last {
            LastLine::Gave(entry) => usize::from(entry.first().is_ipv6()),
            _ => usize::from(end[0] == before[0]),
        };
        end[family] -= 1;
        let cut_off = cut_off::reason(whole, last, entries.added(before, end), skipped.count);
        return Ok(Report { skipped, cut_off });
    }
    Err(first_bad.map_or(Error::Empty, Error::Line))
}

/// Finds what no skipping of lines can mend.
fn check_whole(whole: &str) -> Result<(), Error> {
    let bytes = whole.as_bytes();
    if [b'\n', b'\r'].iter().any(|&end| memchr::memchr_iter(end, bytes).count() > MAX_LINES) {
        return Err(Error::TooManyLines);
    }
    let is_markup = |line: &str| ["<", "HTTP/"].iter().any(|it| line.trim_start().starts_with(it));
    if whole.trim_start().lines().take(MAX_PREAMBLE).any(is_markup) {
        return Err(Error::WebPage);
    }
    let inside = whole.trim_start().strip_prefix('[').unwrap_or_default();
    if inside.trim_start().starts_with(['"', '{']) {
        return Err(Error::JsonList);
    }
    // Leaps to the last line break within reach, and so looks at few of a list's bytes.
    let mut start = 0;
    while let Some(reach) = bytes.get(start..=start + MAX_LINE_BYTES) {
        let long = || Error::LongLine(text::line_of(bytes, start));
        start += memchr::memrchr2(b'\n', b'\r', reach).ok_or_else(long)? + 1;
    }
    Ok(())
}

/// A line without its comment, unless that leaves nothing.
fn content(line: &str) -> Option<&str> {
    // Files that were joined have byte-order marks in the middle.
    let line = line.trim_start_matches('\u{feff}').trim();
    if line.starts_with('{') {
        return Some(line);
    }
    let (mut in_quotes, mut before) = (false, b' ');
    let end = line.bytes().position(|byte| {
        in_quotes ^= byte == b'"';
        // A semicolon right behind a word parts columns.
        let follows_space = std::mem::replace(&mut before, byte).is_ascii_whitespace();
        !in_quotes && (byte == b'#' || (byte == b';' && follows_space))
    });
    let line = line[..end.unwrap_or(line.len())].trim_end();
    (!line.trim_start_matches(SEPARATORS).is_empty()).then_some(line)
}

/// Lines of JSON. Spamhaus closes its own with a record that counts them.
#[derive(Default)]
struct Records {
    /// Since the last closing record, for files may have been joined.
    count: u64,
    /// The last line among them that is one of Spamhaus's.
    unclosed: Option<usize>,
}

impl Records {
    fn entry(&mut self, text: &str, line: usize) -> Result<Option<Entry>, String> {
        self.count += 1;
        let record: Value = serde_json::from_str(text)
            .map_err(|_| format!("{} is not a JSON record", quoted(text)))?;
        if let Some(cidr) = record["cidr"].as_str() {
            self.unclosed = record.get("sblid").map(|_| line).or(self.unclosed);
            return cidr.parse().map(Some);
        }
        if record["type"] != "metadata" {
            return Err(format!("{} has no \"cidr\"", quoted(text)));
        }
        let found = std::mem::take(self).count - 1;
        match record["records"].as_u64() {
            Some(stated) if stated != found => Err(format!(
                "it closes a list of {stated} records, but {found} came; is the file damaged?"
            )),
            _ => Ok(None),
        }
    }
}
