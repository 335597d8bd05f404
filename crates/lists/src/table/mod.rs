//! Reads CSV and other delimited tables. The columns are chosen once, so that an address from
//! another column never takes the place of a broken one.

mod cells;
mod columns;
mod layout;

use csv::StringRecord;
use sanitizer_policy::sets::Entry;
use sanitizer_text::quoted;

use self::cells::{cell, cleaned, has_entry, has_lone_quote, parser, split};
use self::columns::Column;
use crate::comments::{content, lines, trimmed};
use crate::cut_off::LastLine;
use crate::error::{BadLine, Error, Fault};
use crate::extents::{self, Neighbour};
use crate::limits::SAMPLED_ROWS;
use crate::progress::{PROGRESS_INTERVAL, Progress};
use crate::scan::{self, Token, tokens};
use crate::stance::Stance;
use crate::tally::Tally;
use crate::{fields, names, statement};

pub struct Table {
    delimiter: u8,
    /// The lines of banner and header, each with what is said of it.
    banner: Vec<(usize, String)>,
    /// The header's line and a note, if a column of addresses is left out.
    unread: Option<(usize, String)>,
    header: Option<StringRecord>,
    /// The columns to read: one, or one for each address family.
    columns: Vec<Column>,
    neighbour: Neighbour,
    /// Whether it is a registry's delegations, whose rows say what their numbers mean.
    is_delegations: bool,
}

impl Table {
    pub fn read(&self, text: &str, tally: &mut Tally, progress: Progress) -> Result<(), Error> {
        for (line, note) in self.banner.iter().chain(&self.unread).filter(|_| !self.is_delegations)
        {
            tally.warn(*line, note.clone());
        }
        // A quote in a banner must not open a cell.
        let is_banner = |line| self.banner.binary_search_by_key(&line, |it| it.0).is_ok();
        // Where entries come first, no row begins with an empty cell.
        let is_left_out = |text: &str| self.columns[0].index == 0 && text.starts_with(';');
        let own = lines(text)
            .map(|(text, line)| if is_banner(line) || is_left_out(text) { "" } else { text });
        let text = cleaned(own, self.delimiter);
        let (mut parser, mut row) = (parser(&text, self.delimiter), StringRecord::new());
        // Reading from a text in memory cannot fail.
        while parser.read_record(&mut row).unwrap_or(false) {
            let (line, offset) =
                row.position().map_or((0, 0), |it| (it.line() as usize, it.byte()));
            if line % PROGRESS_INTERVAL == 0 {
                progress(offset as usize, text.len());
            }
            tally.last = LastLine::Other;
            let raw = &text[offset as usize..parser.position().byte() as usize];
            if raw.trim_end().contains('\n') {
                self.check_quotes(raw, line, tally)?;
            }
            let name =
                |index| self.header.as_ref().and_then(|it| it.get(index)).unwrap_or_default();
            let fields = (0..row.len()).map(|index| (name(index).trim(), row[index].trim()));
            let stance = names::stance_of_fields(fields);
            tally.take_all(
                line,
                self.entries(raw.trim(), &row),
                stance.unwrap_or(Stance::Lists),
            )?;
        }
        Ok(())
    }

    /// A quote that is never closed makes one cell of all the rows behind it.
    fn check_quotes(&self, raw: &str, line: usize, tally: &mut Tally) -> Result<(), Error> {
        let is_row = |it: &str| has_entry(&split(it, self.delimiter), self.columns[0].index);
        let is_open = has_lone_quote(raw);
        let (first, rest) = raw.trim_end().split_once('\n').unwrap_or_default();
        let mut rows =
            rest.lines().take(SAMPLED_ROWS).filter(|it| it.contains(char::from(self.delimiter)));
        if rows.any(is_row) && (is_open || is_row(first)) {
            let cause = "a quote in it is not closed, and takes in the rows that follow".into();
            return Err(Error::Unclear(BadLine { line, cause }));
        }
        if is_open {
            tally.cut_off = Some(format!("the quote that line {line} opens is never closed"));
        }
        Ok(())
    }

    fn entries(&self, raw: &str, row: &StringRecord) -> Result<Vec<Entry>, Fault> {
        if self.is_delegations {
            return delegation(row).map(Vec::from_iter);
        }
        let mut found = Vec::new();
        for column in &self.columns {
            let text = cell(row, column.index);
            let is_alone = column.extent.is_none()
                && self.neighbour == Neighbour::Unrelated
                && !row.get(column.index + 1).is_some_and(|next| next.contains(['.', ':', '/']));
            if let Some(entry) = Entry::parse_plain(text).filter(|_| is_alone) {
                found.push(entry);
                continue;
            }
            let own = fields::scan_entries(text);
            match &own[..] {
                [only] if only.bare().is_some() => {
                    found.push(self.widened(only, column, raw, row)?)
                }
                [first, ..] if !first.is_word() => found.extend(fields::entries(text, &own)?),
                _ => {}
            }
        }
        // Files that were joined repeat their header.
        let is_header = || {
            let cells = |row| StringRecord::iter(row).map(trimmed);
            self.header.as_ref().is_some_and(|header| cells(header).eq(cells(row)))
        };
        if !found.is_empty() || !content(raw).contains(char::is_alphanumeric) || is_header() {
            return Ok(found);
        }
        let index = self.columns[0].index;
        let is_elsewhere = row.iter().any(|it| tokens(it).any(|it| it.is_entry()));
        let cause = format!("{} has no address in column {}", quoted(raw), index + 1);
        Err(if is_elsewhere { Fault::Unclear(cause) } else { Fault::Junk(cause) })
    }

    fn widened(
        &self,
        own: &Token,
        column: &Column,
        raw: &str,
        row: &StringRecord,
    ) -> Result<Entry, Fault> {
        let entry = own.read()?;
        if let Some((index, extent)) = column.extent {
            return extents::widen(entry.first(), extent, cell(row, index));
        }
        // The cells behind a comment are part of it.
        let has_comment = row[column.index].contains('#');
        let next =
            Some(cell(row, column.index + 1)).filter(|it| !has_comment && extents::may_widen(it));
        let mut next = tokens(next.unwrap_or_default());
        let (Some(next), None) = (next.next(), next.next()) else { return Ok(entry) };
        let joined = self.neighbour.join(entry.first(), &next);
        match joined.or_else(|| extents::prefix_between(own, &next).map(Ok)) {
            Some(joined) => joined,
            // Only a header can tell a column of something else from a second entry.
            None if next.is_entry() && self.header.is_none() => Err(statement::several(raw)),
            None => Ok(entry),
        }
    }
}

/// `registry|country|type|start|value|date|status`, where the value is a count or a length.
fn delegation(row: &StringRecord) -> Result<Option<Entry>, Fault> {
    let [kind, start, value] = [2, 3, 4].map(|index| cell(row, index));
    if !["ipv4", "ipv6"].contains(&kind) || start == "*" {
        return Ok(None);
    }
    let start = start.parse().map_err(|_| scan::no_entry(start))?;
    let unfit =
        || Fault::Junk(format!("{} is no number of addresses from {start} on", quoted(value)));
    match kind {
        "ipv4" => {
            value.parse().ok().and_then(|count| extents::counted(start, count)).ok_or_else(unfit)
        }
        _ => scan::prefix(start, value),
    }
    .map(Some)
}
