//! Reads lists of addresses in the forms in which they are published.

use std::io::Read;
use std::net::IpAddr;

use flate2::read::MultiGzDecoder;
use ipnet::IpNet;
use serde_json::Value;

use super::{Entries, Entry, TooMany};
use crate::text::{Undecodable, decode_mixed, quoted};

/// Before and after unpacking.
const MAX_BYTES: u64 = 512 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// Skipped lines that are named. The rest are counted.
const MAX_NAMED: usize = 10;
/// Lines of banner and header in front of a table.
const MAX_PREAMBLE: usize = 50;
const LINES_TO_A_REPORT: usize = 1 << 14;
const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];
/// Headers of a table with one column.
const HEADINGS: [&str; 7] = ["ip", "addr", "cidr", "net", "prefix", "range", "host"];
const START_HEADINGS: [&str; 4] = ["start", "first", "from", "begin"];
const END_HEADINGS: [&str; 4] = ["end", "last", "to", "stop"];

/// Why a file is not a list.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Unreadable(#[from] std::io::Error),
    #[error("it is larger than the limit of {MAX_BYTES} bytes")]
    TooLarge,
    #[error("it cannot be unpacked ({0}); was the download cut short?")]
    Gzip(std::io::Error),
    #[error(transparent)]
    NotText(#[from] Undecodable),
    #[error("it is a web page, not a list; did the download fail?")]
    WebPage,
    #[error("it has no entries; did the download fail?")]
    Empty,
    #[error(transparent)]
    Line(BadLine),
    #[error(transparent)]
    TooMany(#[from] TooMany),
}

/// A line that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct BadLine {
    pub line: usize,
    pub cause: String,
}

/// The lines that were left out.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Skipped {
    pub count: usize,
    /// The first few.
    pub named: Vec<BadLine>,
}

impl Skipped {
    /// What to tell the user, a line each.
    pub fn notes(&self) -> impl Iterator<Item = String> {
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
pub fn read(file: impl Read, skip_bad: bool, entries: &mut Entries) -> Result<Skipped, Error> {
    read_watched(file, skip_bad, entries, &|_, _| ())
}

/// Likewise. Now and then it tells `progress` how many bytes of the text it has read, and of how many.
pub fn read_watched(
    file: impl Read,
    skip_bad: bool,
    entries: &mut Entries,
    progress: &dyn Fn(usize, usize),
) -> Result<Skipped, Error> {
    let mut bytes = read_all(file, Error::Unreadable)?;
    if bytes.starts_with(&GZIP_MAGIC) {
        bytes = read_all(MultiGzDecoder::new(&bytes[..]), Error::Gzip)?;
    }
    read_text(&decode_mixed(&bytes)?, skip_bad, entries, progress)
}

fn read_text(
    whole: &str,
    skip_bad: bool,
    entries: &mut Entries,
    progress: &dyn Fn(usize, usize),
) -> Result<Skipped, Error> {
    let is_markup = |line: &str| ["<", "HTTP/"].iter().any(|it| line.trim_start().starts_with(it));
    if whole.trim_start().lines().take(MAX_PREAMBLE).any(is_markup) {
        return Err(Error::WebPage);
    }
    let mut lines = whole.lines().flat_map(|line| line.split('\r')).zip(1..);
    let layout = Layout::of(lines.clone().filter_map(|(text, _)| content(text)));
    let (mut skipped, before) = (Skipped::default(), entries.len());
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
    for (text, line) in lines {
        if line % LINES_TO_A_REPORT == 0 {
            progress(text.as_ptr().addr() - whole.as_ptr().addr(), whole.len());
        }
        let entry = match Entry::plain(text).filter(|_| layout.column == 0) {
            Some(entry) => Ok(Some(entry)),
            None => match content(text) {
                Some(text) if text.starts_with('{') => records.entry(text, line),
                Some(text) => layout.entry(text),
                None => Ok(None),
            },
        };
        match entry {
            Ok(entry) => entry.map_or(Ok(()), |entry| entries.push(entry))?,
            Err(cause) => refuse(line, cause)?,
        }
    }
    if let Some(line) = records.unclosed {
        refuse(line, "no closing record follows it; was the download cut short?".into())?;
    }
    if entries.len() > before {
        return Ok(skipped);
    }
    Err(first_bad.map_or(Error::Empty, Error::Line))
}

fn read_all(file: impl Read, failed: fn(std::io::Error) -> Error) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    if file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(failed)? as u64 > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    Ok(bytes)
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

/// The cells of a row in a table.
fn cells(line: &str) -> impl Iterator<Item = &str> {
    let mut in_quotes = false;
    let cells = line.split(move |character| {
        in_quotes ^= character == '"';
        !in_quotes && SEPARATORS.contains(&character)
    });
    cells.map(|cell| cell.trim().trim_matches('"'))
}

/// Where a file has its entries. Its first entry decides, so that a broken address is never made
/// up for by one from another column.
#[derive(Default)]
struct Layout {
    /// Lines of banner and header.
    preamble: usize,
    column: usize,
    /// Whether the header says that a range begins in the column, to end in the next.
    has_ranges: bool,
}

impl Layout {
    fn of<'a>(lines: impl Iterator<Item = &'a str>) -> Self {
        let mut before = Vec::new();
        for line in lines.take(MAX_PREAMBLE) {
            let Some(column) = cells(line).position(|cell| cell.parse::<Entry>().is_ok()) else {
                before.push(line);
                continue;
            };
            let cell = |line| cells(line).nth(column).unwrap_or_default().to_lowercase();
            let heading = before.last().map(|&line| cell(line)).unwrap_or_default();
            let is_one_of = |words: &[&str]| words.iter().any(|word| heading.contains(word));
            let is_table = cells(line).count() > 1
                || (before.len() == 1 && is_one_of(&HEADINGS) && !heading.contains(' '));
            let is_prose = |line: &&&'a str| {
                let is_data = line.starts_with('{') || line.starts_with("add ");
                is_table && !is_data && !resembles_an_address(&cell(line))
            };
            let preamble = before.iter().take_while(is_prose).count();
            // Without a header, a broken first cell cannot be told from a column of something else.
            let is_broken = cells(line).take(column).any(resembles_an_address) && preamble == 0;
            let is_sentence = preamble == 0
                && cells(line).take(column).any(|it| it.split_whitespace().count() > 3);
            let next = before
                .last()
                .and_then(|&line| cells(line).nth(column + 1))
                .unwrap_or_default()
                .to_lowercase();
            let ends_range = next.split([' ', '_', '-']).any(|word| {
                END_HEADINGS.iter().any(|it| word.starts_with(it) || word == format!("ip{it}"))
            });
            let column = if is_broken || is_sentence { 0 } else { column };
            return Self { preamble, column, has_ranges: is_one_of(&START_HEADINGS) && ends_range };
        }
        Self::default()
    }

    /// `None` for a line that belongs to the format and holds no entry.
    fn entry(&self, line: &str) -> Result<Option<Entry>, String> {
        if line.starts_with("create ") || line.starts_with("flush ") {
            return Ok(None);
        }
        if let Some(rest) = line.strip_prefix("add ") {
            return ipset_entry(rest).map(Some);
        }
        let mut cells = cells(line).skip(self.column);
        let missing = || format!("{} has no column {}", quoted(line), self.column + 1);
        let cell = cells.next().ok_or_else(missing)?;
        let mut words = cell.split_whitespace();
        let (first, second) = (words.next().unwrap_or_default(), words.next());
        // A range may have spaces in it, but a dash may also set a remark apart.
        if let Some((start, rest)) = cell.split_once('-')
            && start.trim_end() == first.trim_end_matches('-')
            && resembles_an_address(rest)
        {
            let end = rest.split_whitespace().next().unwrap_or_default();
            return format!("{start}-{end}").parse().map(Some);
        }
        let entry: Entry = first.parse()?;
        let next = second.or_else(|| cells.next()).unwrap_or_default();
        let is_mask = second.is_some_and(|it| {
            it.strip_prefix('/').is_some_and(|length| length.parse::<u8>().is_ok())
                || it.starts_with("255.")
        });
        match next.parse().ok().and_then(|next| self.widened(entry, next)) {
            None if is_mask || (self.has_ranges && !next.is_empty()) => {
                Err(format!("{} is no mask or end for {entry}", quoted(next)))
            }
            widened => Ok(Some(widened.unwrap_or(entry))),
        }
    }

    /// What an address means with another behind it: a netmask, or the end of a range.
    fn widened(&self, entry: Entry, next: IpAddr) -> Option<Entry> {
        let first = Some(entry.first()).filter(|&first| first == entry.last())?;
        let is_mask = matches!(next, IpAddr::V4(mask) if mask.octets()[0] == 0xff);
        match IpNet::with_netmask(first, next) {
            Ok(prefix) if is_mask && first.is_ipv4() && !self.has_ranges => Some(prefix.into()),
            _ => Entry::between(first, next)
                .filter(|range| self.has_ranges || range.as_prefix().is_some()),
        }
    }
}

fn resembles_an_address(text: &str) -> bool {
    let start = text.split_whitespace().next().unwrap_or_default();
    let count = |wanted| start.matches(wanted).count();
    let is_v4 = start.starts_with(|first: char| first.is_ascii_digit()) && count(".") >= 2;
    is_v4 || count("::") > 0 || count(":") > 3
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

/// `words` are the set's name, the entry and its options.
fn ipset_entry(words: &str) -> Result<Entry, String> {
    let mut words = words.split_whitespace().skip(1);
    let entry = words.next().unwrap_or_default().parse()?;
    if words.take_while(|word| !word.starts_with('"')).any(|option| option == "nomatch") {
        return Err(format!("{entry} is an exception (nomatch), which a set cannot hold"));
    }
    Ok(entry)
}
