//! The formats of lists. A file is read whole or not at all.

mod addresses;
mod json;
pub mod reputation;
mod strings;

use sanitizer_text::quoted;

pub use json::{Json, context};

use crate::{Kind, Note, Table};

/// What spreadsheets put between cells, and after a short row.
const SEPARATORS: [char; 3] = [',', ';', '\t'];

/// Except in JSON, a list has an entry on each line. Digests and addresses have one such format.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// Suricata's, with strings in Base64; or else domain names or digests in plain text.
    #[default]
    Csv,
    /// Only Suricata's.
    Base64,
    /// Each line is a string.
    Text,
    /// Like `Text`, but names are recognized as in `Csv`, and Base64 is taken for a mistake.
    Plain {
        has_scores: bool,
    },
    /// As `md5sum` writes them: whatever follows a digest is ignored.
    Checksums,
    Json(Json),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("line {line}: {cause}")]
    Line { line: usize, cause: String },
    #[error("{0}")]
    File(String),
}

impl Error {
    /// For `map_err`.
    pub(crate) fn at(line: usize) -> impl Fn(String) -> Self {
        move |cause| Self::Line { line, cause }
    }
}

pub fn table(kind: Kind, format: &Format, text: &str) -> Result<Table, Error> {
    if let Some((_, first)) = lines(text).next()
        && ["<!doctype", "<html"].iter().any(|tag| first.to_ascii_lowercase().starts_with(tag))
    {
        return Err(Error::File("it is a web page, not a list; did the download fail?".into()));
    }
    let table = match (format, kind) {
        (Format::Json(json), _) => json.read(kind, text),
        (_, Kind::String) => strings::read(format, text),
        (_, Kind::Ipv4 | Kind::Ip) => addresses::read(kind, text),
        _ => digests(kind, *format == Format::Checksums, text),
    };
    table.map(Table::finish)
}

fn digests(kind: Kind, ignores_rest: bool, text: &str) -> Result<Table, Error> {
    let (mut table, room) = (Table::with_room(kind, false, most_entries(text)), &mut [0; 32]);
    for (number, line) in lines(text) {
        let (digest, rest) = line.split_at(line.find([',', ';', ' ', '\t']).unwrap_or(line.len()));
        // `md5sum` puts a backslash before the digest of a file with an odd name.
        let digest = kind.digest(unquoted(digest.trim_start_matches('\\')), room);
        let score = match rest.trim_start_matches(' ').strip_prefix(SEPARATORS) {
            Some(cell) if !ignores_rest => score(cell).map(Some),
            _ => Ok(None),
        };
        digest
            .and_then(|digest| table.add(digest, &Note::scored(score?)))
            .map_err(Error::at(number))?;
    }
    Ok(table)
}

/// The numbered lines that are neither blank nor comments, trimmed.
pub(crate) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> + Clone {
    let (mut rest, mut number) = (text, 0);
    std::iter::from_fn(move || {
        while !rest.is_empty() {
            let end = memchr::memchr2(b'\n', b'\r', rest.as_bytes());
            let (line, after) = rest.split_at(end.unwrap_or(rest.len()));
            rest = after.strip_prefix("\r\n").or(after.get(1..)).unwrap_or_default();
            number += 1;
            // Files that were joined with `cat` have byte-order marks in the middle.
            let line = line.trim_start_matches('\u{feff}').trim();
            if !line.trim_start_matches(SEPARATORS).is_empty() && !line.starts_with('#') {
                return Some((number, line));
            }
        }
        None
    })
}

/// A guess that spares a table its growth, and that blank lines cannot make large.
fn most_entries(text: &str) -> usize {
    (memchr::memchr_iter(b'\n', text.as_bytes()).count() + 1).min(text.len() / 8)
}

/// A cell as a spreadsheet may write it.
fn unquoted(cell: &str) -> &str {
    let cell = cell.trim();
    cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell)
}

fn score(cell: &str) -> Result<u16, String> {
    unquoted(cell.trim_end_matches(SEPARATORS)).parse().map_err(|_| {
        format!("only a score from 0 to 65535 may follow the entry, and {} is none", quoted(cell))
    })
}

/// Splits `ENTRY` or `ENTRY,SCORE`, where the entry has no comma.
fn with_score(line: &str) -> Result<(&str, Note), String> {
    match line.split_once(',') {
        Some((entry, cell)) => Ok((unquoted(entry), Note::scored(Some(score(cell)?)))),
        None => Ok((unquoted(line), Note::default())),
    }
}
