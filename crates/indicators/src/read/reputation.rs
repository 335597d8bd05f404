//! Suricata's IP reputation: a file that numbers the categories, and files that score addresses.

use std::collections::BTreeMap;

use sanitizer_policy::sets::Entry;
use sanitizer_text::quoted;

use super::{Error, SEPARATORS, addresses, lines, unquoted};
use crate::{Kind, Note, Table};

/// The best score, and that of an address that is listed without one.
pub const MAX_SCORE: u16 = 127;
const SAMPLED_ROWS: usize = 100;

/// The number of each category, by its name, from lines of `NUMBER,NAME,DESCRIPTION`.
pub fn categories(text: &str) -> Result<BTreeMap<String, u8>, Error> {
    let category = |(line, row): (usize, &str)| {
        let mut cells = cells(row);
        let number = cells.next().and_then(|number| number.parse().ok());
        let name = cells.next().filter(|name| !name.is_empty()).map(str::to_owned);
        let cause = || format!("{} is not NUMBER,NAME,DESCRIPTION", quoted(row));
        name.zip(number).ok_or_else(|| Error::Line { line, cause: cause() })
    };
    lines(text).map(category).collect()
}

/// Whether a file is meant to have rows of `ADDRESS,CATEGORY,SCORE`, though some may be bad.
pub fn has_categories(text: &str) -> bool {
    rows(text).take(SAMPLED_ROWS).any(|(_, row)| {
        let mut cells = cells(row).skip_while(|cell| cell.is_empty());
        cells.next().and_then(Entry::parse_plain).is_some()
            && cells.next().is_some_and(|cell| cell.parse::<u8>().is_ok())
            && cells.next().is_some()
    })
}

fn rows(text: &str) -> impl Iterator<Item = (usize, &str)> {
    lines(text).filter(|(_, row)| cells(row).next() != Some("ip"))
}

fn cells(row: &str) -> impl Iterator<Item = &str> {
    row.trim_end_matches(SEPARATORS).split(SEPARATORS).map(unquoted)
}

fn parse(row: &str) -> Option<(Entry, u8, u16)> {
    let mut cells = cells(row);
    let entry = cells.next()?.parse::<Entry>().ok()?.unmapped();
    let (category, score) = (cells.next()?.parse().ok()?, cells.next()?.parse().ok()?);
    (cells.next().is_none() && score <= MAX_SCORE).then_some((entry, category, score))
}

/// The scores of some files, by category.
#[derive(Default)]
pub struct Scores(BTreeMap<u8, Vec<(Entry, u16)>>);

impl Scores {
    pub fn read(&mut self, text: &str) -> Result<(), Error> {
        for (line, row) in rows(text) {
            let (entry, category, score) = parse(row).ok_or_else(|| {
                let form = format!("ADDRESS,CATEGORY,SCORE with a score up to {MAX_SCORE}");
                Error::Line { line, cause: format!("{} is not {form}", quoted(row)) }
            })?;
            self.0.entry(category).or_default().push((entry, score));
        }
        Ok(())
    }

    /// Of two scores for one address the last counts.
    pub fn table(&self, category: u8) -> Result<Table, Error> {
        let scores = self.0.get(&category).map_or(&[][..], Vec::as_slice);
        let mut table = Table::with_room(Kind::Ip, false, scores.len());
        for &(entry, score) in scores.iter().rev() {
            let note = Note::scored(Some(score));
            addresses::add(&mut table, Kind::Ip, entry, &note).map_err(Error::File)?;
        }
        Ok(table.finish())
    }
}
