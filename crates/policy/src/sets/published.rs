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
}

/// Adds a file's entries to `entries`. A file that has none is an error.
pub fn read(file: impl Read, skip_bad: bool, entries: &mut Entries) -> Result<Skipped, Error> {
    let mut bytes = read_all(file, Error::Unreadable)?;
    if bytes.starts_with(&GZIP_MAGIC) {
        bytes = read_all(MultiGzDecoder::new(&bytes[..]), Error::Gzip)?;
    }
    let text = decode_mixed(&bytes)?;
    let is_markup = |line: &str| ["<", "HTTP/"].iter().any(|it| line.trim_start().starts_with(it));
    if text.trim_start().lines().take(MAX_PREAMBLE).any(is_markup) {
        return Err(Error::WebPage);
    }

    let lines = text.lines().flat_map(|line| line.split('\r')).map(content).zip(1..);
    let lines = lines.filter(|(line, _)| !line.trim_start_matches(SEPARATORS).is_empty());
    let layout = Layout::of(lines.clone().map(|(line, _)| line));
    let (mut skipped, before) = (Skipped::default(), entries.len());
    for (text, line) in lines.skip(layout.preamble) {
        match layout.entry(text) {
            Ok(entry) => entry.map_or(Ok(()), |entry| entries.push(entry))?,
            Err(cause) if skip_bad => {
                skipped
                    .named
                    .extend((skipped.count < MAX_NAMED).then_some(BadLine { line, cause }));
                skipped.count += 1;
            }
            Err(cause) => return Err(Error::Line(BadLine { line, cause })),
        }
    }
    if entries.len() > before {
        return Ok(skipped);
    }
    Err(skipped.named.into_iter().next().map_or(Error::Empty, Error::Line))
}

fn read_all(file: impl Read, failed: fn(std::io::Error) -> Error) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    if file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(failed)? as u64 > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    Ok(bytes)
}

/// A line without its comment. Files that were joined have byte-order marks in the middle.
fn content(line: &str) -> &str {
    let line = line.trim_start_matches('\u{feff}').trim();
    if line.starts_with('{') {
        return line;
    }
    let (mut in_quotes, mut before) = (false, b' ');
    let end = line.bytes().position(|byte| {
        in_quotes ^= byte == b'"';
        // A semicolon right behind a word parts columns.
        let follows_space = std::mem::replace(&mut before, byte).is_ascii_whitespace();
        !in_quotes && (byte == b'#' || (byte == b';' && follows_space))
    });
    line[..end.unwrap_or(line.len())].trim_end()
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
        if line.starts_with('{') {
            return json_entry(line);
        }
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

fn json_entry(line: &str) -> Result<Option<Entry>, String> {
    let record: Value =
        serde_json::from_str(line).map_err(|_| format!("{} is not a JSON record", quoted(line)))?;
    match record["cidr"].as_str() {
        Some(cidr) => cidr.parse().map(Some),
        None if record["type"] == "metadata" => Ok(None),
        None => Err(format!("{} has no \"cidr\"", quoted(line))),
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
