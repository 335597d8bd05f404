//! Splits rows into cells.

use std::borrow::Cow;

use csv::{ReaderBuilder, StringRecord};

use crate::comments::{comment, content};
use crate::fields;
use crate::scan::Token;

/// Lines as the CSV parser takes them: comments are blank, and quotes follow their delimiter.
pub fn cleaned<'a>(lines: impl Iterator<Item = &'a str>, delimiter: u8) -> String {
    let mark = char::from(delimiter);
    let (spaced, tight) = (format!("{mark} \""), format!("{mark}\""));
    let mut text = String::new();
    for line in lines {
        // A row may begin with an empty cell.
        let is_row = delimiter == b';' && line.starts_with(';') && !line.starts_with("; ");
        let line = match line.trim_start_matches(['\u{feff}', ' ']) {
            _ if comment(line).is_some() && !is_row => Cow::Borrowed(""),
            line if delimiter == b' ' => {
                line.split_whitespace().collect::<Vec<_>>().join(" ").into()
            }
            line if line.contains(&spaced) => line.replace(&spaced, &tight).into(),
            line => line.into(),
        };
        // The parser would count a blank line as the start of the next row.
        text.extend([if line.is_empty() { " " } else { &line }, "\n"]);
    }
    text
}

pub fn parser(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(delimiter).quoting(delimiter != b' ');
    builder.from_reader(text.as_bytes())
}

pub fn split(line: &str, delimiter: u8) -> StringRecord {
    let text = cleaned([line].into_iter(), delimiter);
    parser(&text, delimiter).records().flatten().next().unwrap_or_default()
}

pub fn cell(row: &StringRecord, index: usize) -> &str {
    content(row.get(index).unwrap_or_default())
}

/// The first token of a cell that holds only entries, valid or broken.
pub fn whole(row: &StringRecord, index: usize) -> Option<Token<'_>> {
    let (text, mut own) = (cell(row, index), fields::scan(cell(row, index)));
    fields::is_entries(text, &own).then(|| own.swap_remove(0))
}

pub fn has_entry(row: &StringRecord, index: usize) -> bool {
    whole(row, index).is_some_and(|it| it.is_entry())
}

pub fn has_lone_quote(text: &str) -> bool {
    text.matches('"').count() % 2 == 1
}
