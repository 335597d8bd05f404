//! Works out from a text's first rows whether it is a table, and how that is laid out.

use csv::StringRecord;
use sanitizer_text::quoted;

use super::Table;
use super::cells::{cell, cleaned, has_entry, has_lone_quote, parser, split, whole};
use super::columns;
use crate::comments::lines;
use crate::extents::Neighbour;
use crate::limits::SAMPLED_ROWS;
use crate::sample::Sample;
use crate::scan::{Token, tokens};
use crate::{names, short_prefix};

/// A space stands for any run of spaces, and delimits only in a table with a header.
const DELIMITERS: [u8; 5] = *b",\t;| ";

impl Table {
    /// `None` if the text is no table, or one that reads as well line by line.
    pub fn of(text: &str, sample: &Sample) -> Option<Self> {
        let opens_a_block =
            |(line, _): &(&str, _)| line.contains('{') || line.ends_with(['[', '(']);
        if sample.preamble.iter().any(opens_a_block) {
            return None;
        }
        DELIMITERS.iter().find_map(|&delimiter| Attempt::new(delimiter, text, sample)?.table())
    }
}

/// The sample, as one delimiter splits it.
struct Attempt<'a> {
    delimiter: u8,
    sample: &'a Sample<'a>,
    /// Each line in front of the rows, with its number.
    preamble: &'a [(&'a str, usize)],
    rows: Vec<StringRecord>,
    /// The first row's first column with an entry.
    leftmost: usize,
}

impl<'a> Attempt<'a> {
    fn new(delimiter: u8, text: &str, sample: &'a Sample) -> Option<Self> {
        let (first, last) = (sample.rows.first()?, sample.rows.last()?);
        if !first.text.contains(char::from(delimiter)) {
            return None;
        }
        // The first entry may follow a cell of several lines.
        let opening =
            sample.preamble.iter().rfind(|it| has_lone_quote(it.0) && has_lone_quote(first.text));
        let first_line = opening.map_or(first.line, |it| it.1);
        let preamble = &sample.preamble[..sample.preamble.partition_point(|it| it.1 < first_line)];
        let own = lines(text).take(last.line).skip(first_line - 1).take(2 * SAMPLED_ROWS);
        let own = cleaned(own.map(|it| it.0), delimiter);
        let rows: Vec<_> = parser(&own, delimiter).records().flatten().collect();
        let row = rows.first().filter(|row| row.len() > 1)?;
        let leftmost = (0..row.len()).find(|&index| has_entry(row, index))?;
        Some(Self { delimiter, sample, preamble, rows, leftmost })
    }

    fn split(&self, &(text, line): &(&str, usize)) -> (StringRecord, usize) {
        (split(text, self.delimiter), line)
    }

    /// The last line or comment that names a column of entries, with its number.
    fn named_header(&self) -> Option<(StringRecord, usize)> {
        let row = &self.rows[0];
        let is_name = |name: &str| !name.contains('.') && names::heads_addresses(name);
        let heads = |(it, _): &(StringRecord, _)| {
            it.len() > 1 && (0..row.len()).any(|at| is_name(cell(it, at)) && has_entry(row, at))
        };
        let commented = self.sample.last_comment.map(|it| self.split(&it));
        let plain = self.preamble.iter().rev().map(|it| self.split(it));
        plain.chain(commented.filter(|(it, _)| it.len() == row.len())).find(heads)
    }

    /// Whether rows that no header names are a table all the same, and not sentences or statements.
    fn is_bare_table(&self) -> bool {
        let (row, count) = (&self.rows[0], self.sample.rows.len());
        let first = self.sample.rows[0].entries_on();
        if short_prefix::is_distinct(first[0].text) {
            return false;
        }
        let is_text = |it: &str| {
            let is_sentence =
                count == 1 && self.preamble.is_empty() && it.split_whitespace().count() > 3;
            is_sentence || (count <= 2 && names::is_prose(it)) || tokens(it).any(|it| it.is_entry())
        };
        if self.leftmost > 0 || !self.preamble.is_empty() {
            return !row.iter().take(self.leftmost).any(is_text);
        }
        // Only quoted cells need the parser.
        let has_remark = (1..row.len()).any(|at| !cell(row, at).is_empty() && !has_entry(row, at));
        let opening = format!("{}\"", char::from(self.delimiter));
        has_remark && self.sample.rows.iter().any(|row| row.text.contains(&opening))
    }

    fn table(&self) -> Option<Table> {
        let (row, named) = (&self.rows[0], self.named_header());
        let is_table = match (self.delimiter, &named) {
            (b' ', named) => {
                let (header, _) = named.as_ref()?;
                // The last column may be a remark of several words.
                let is_needed =
                    header.len() < row.len() && header.iter().any(names::heads_withdrawals);
                self.leftmost == 0 && (header.len() == row.len() || is_needed)
            }
            (_, named) => named.is_some() || self.is_bare_table(),
        };
        if !is_table {
            return None;
        }
        let last = self.preamble.last().map(|it| self.split(it)).filter(|(it, _)| it.len() > 1);
        let (header, header_line) = named.or(last).unzip();
        let (columns, unread) = columns::choose(header.as_ref(), &self.rows)?;
        let index = columns[0].index;
        // A row whose address is broken is no banner.
        let is_row = |row: &StringRecord| {
            whole(row, index).is_some() || short_prefix::doubt(cell(row, index)).is_some()
        };
        let banner = self.preamble.iter().take_while(|it| !is_row(&self.split(it).0));
        let note = |&(text, line): &(&str, _)| {
            (line, format!("{} is taken for a banner or a header", quoted(text)))
        };
        let unread =
            unread.map(|name| format!("the addresses under {} are not read", quoted(&name)));
        let has_registry_row = index == 3 && row.len() >= 7 && ["ipv4", "ipv6"].contains(&&row[2]);
        Some(Table {
            delimiter: self.delimiter,
            banner: banner.map(note).collect(),
            unread: header_line.zip(unread),
            neighbour: self.neighbour(index, header.is_some()),
            is_delegations: self.delimiter == b'|' && has_registry_row,
            header,
            columns,
        })
    }

    fn neighbour(&self, index: usize, has_header: bool) -> Neighbour {
        let from = |row| (index..index + 3).flat_map(move |at| tokens(cell(row, at))).collect();
        let rows: Vec<Vec<_>> = self.rows.iter().map(from).collect();
        let rows = rows.iter().filter(|row| row.first().is_some_and(Token::is_entry));
        match Neighbour::of(rows.map(Vec::as_slice)) {
            // A heading has said that the numbers are something else.
            Neighbour::Length | Neighbour::PerhapsLength if has_header => Neighbour::Unrelated,
            neighbour => neighbour,
        }
    }
}
