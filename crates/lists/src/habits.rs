//! What the first lines of a list show about all of them.

use std::collections::HashSet;

use crate::extents::{self, Neighbour};
use crate::names;
use crate::sample::{Row, Sample};
use crate::scan::Token;

pub const OPENERS: [char; 2] = ['{', '['];

/// What the lines of a file have in common.
pub struct Habits<'a> {
    /// Most lines have words in front of their entries, so the lines without an entry are syntax.
    pub is_worded: bool,
    /// Lines of nothing but entries are enumerations, and not the rows of a table.
    pub enumerates: bool,
    pub neighbour: Neighbour,
    /// A label such as `Members:` leads the entries, so that other `name: value` lines describe them.
    pub has_fields: bool,
    /// Some lines are labelled ranges.
    pub has_labels: bool,
    /// The words that stand right in front of entries.
    pub keywords: HashSet<&'a str>,
}

impl<'a> Habits<'a> {
    pub fn of(sample: &Sample<'a>) -> Self {
        let rows = &sample.rows;
        let worded = rows.iter().filter(|row| row.first > 0 && !names::is_prose(row.text)).count();
        let is_keyed = |row: &Row| {
            let mut lead = row.tokens[..row.first].iter().filter(|it| it.text != "-");
            lead.next().is_some_and(|it| names::role(it.text) == names::Role::Address)
                && lead.next().is_none()
                && !names::is_prose(row.text)
        };
        let is_configuration = |row: &Row| {
            let lead = &row.tokens[..row.first];
            lead.iter().any(names::is_command) || is_keyed(row) || opens(&row.tokens[..=row.first])
        };
        let is_worded = (worded > 1 && 2 * worded > rows.len())
            || (!rows.is_empty() && rows.iter().all(|row| row.first > 0 && is_configuration(row)))
            || sample.preamble.iter().any(|(line, _)| line.contains('{'));
        let neighbour = Neighbour::of(rows.iter().map(Row::entries_on));
        let keyword = |row: &Row<'a>| row.tokens[..row.first].last().map_or("", |it| it.text);
        Self {
            is_worded,
            enumerates: enumerates(rows, neighbour),
            neighbour,
            has_fields: sample.preamble.last().is_some_and(|(line, _)| line.ends_with(':')),
            has_labels: sample.has_labels,
            keywords: rows.iter().map(keyword).collect(),
        }
    }
}

/// Whether the lines enumerate entries. They do not if all are equally long, as a table's rows are,
/// or if two bare addresses may be a range.
fn enumerates(rows: &[Row], neighbour: Neighbour) -> bool {
    let pure = rows.iter().filter(|row| row.tokens.iter().all(|it| !it.is_word())).map(|row| {
        let mut tokens = row.tokens.clone();
        extents::join_all(&mut tokens, neighbour);
        tokens
    });
    let pure: Vec<_> = pure.collect();
    let is_telling = |row: &Vec<Token>| match &row[..] {
        _ if row.iter().filter(|it| it.is_entry()).count() < 2 => false,
        [one, other] => one
            .bare()
            .zip(other.bare())
            .is_none_or(|(first, last)| rows.len() == 1 && !extents::could_be_range(first, last)),
        _ => true,
    };
    pure.iter().any(is_telling)
        && (rows.len() == 1 || pure.iter().any(|row| row.len() != pure[0].len()))
}

pub fn opens(tokens: &[Token]) -> bool {
    tokens.iter().any(|it| it.gap.contains(OPENERS))
}
