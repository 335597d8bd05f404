//! The first rows of a list, which show how the others are meant.

use crate::comments::{comment, content, lines, trimmed};
use crate::limits::SAMPLED_ROWS;
use crate::scan::{Token, tokens};
use crate::stance::Stance;
use crate::{json, names, short_tokens};

/// Lines of banner and header in front of the entries.
pub const MAX_PREAMBLE: usize = 50;
/// Rows beyond these bytes are not sampled, however few there are before.
const SAMPLED_BYTES: usize = 1 << 20;

/// A line with an entry.
pub struct Row<'a> {
    pub line: usize,
    pub text: &'a str,
    pub tokens: Vec<Token<'a>>,
    /// The token that is the first entry.
    pub first: usize,
}

impl<'a> Row<'a> {
    pub fn entries_on(&self) -> &[Token<'a>] {
        &self.tokens[self.first..]
    }
}

#[derive(Default)]
pub struct Sample<'a> {
    /// The lines in front of the first entry, unless there are too many for a banner.
    pub preamble: Vec<(&'a str, usize)>,
    /// The last comment in front of the first entry, which may be a header.
    pub last_comment: Option<(&'a str, usize)>,
    /// Without JSON records and labelled ranges, which need no context.
    pub rows: Vec<Row<'a>>,
    pub has_labels: bool,
}

impl<'a> Sample<'a> {
    pub fn of(text: &'a str) -> Self {
        let (mut sample, mut count, mut bytes, mut leading) = (Self::default(), 0, 0, 0);
        for (raw, line) in lines(text) {
            let is_labelled = labelled_range(raw, sample.has_labels).is_some();
            sample.has_labels |= is_labelled;
            let is_apart = is_labelled || json::is_record(trimmed(raw));
            let text = if is_apart { "" } else { content(raw) };
            // A "#" in a cell begins no comment.
            let is_cell = |it: &&str| !text.is_empty() && it.contains([',', '\t', ';', '|']);
            let row = |text| {
                let mut tokens: Vec<_> = tokens(text).collect();
                short_tokens::read_line(&mut tokens, false);
                Some(Row { line, text, first: tokens.iter().position(Token::is_entry)?, tokens })
            };
            let row = row(text).or_else(|| row(Some(trimmed(raw)).filter(is_cell)?));
            let has_entry = row.is_some();
            sample.rows.extend(row);
            if is_apart || has_entry {
                (count, bytes) = (count + 1, bytes + raw.len());
            } else if count == 0 && text.contains(|it: char| it.is_alphanumeric() || it == '{') {
                leading += 1;
                sample.preamble.extend((leading <= MAX_PREAMBLE).then_some((text, line)));
            } else if count == 0 {
                let own = comment(raw).filter(|it| it.contains(char::is_alphabetic));
                sample.last_comment = own.map(|it| (it, line)).or(sample.last_comment);
            }
            if count == SAMPLED_ROWS || bytes > SAMPLED_BYTES {
                break;
            }
        }
        sample.preamble.retain(|_| leading <= MAX_PREAMBLE);
        sample
    }

    /// A row that shows the file to be about names, as a hosts file is.
    pub fn hosts_row(&self) -> Option<&Row<'a>> {
        let first = self.rows.first()?;
        let is_local = |row: &Row| {
            let is_name = |it: &Token| {
                it.is_one_of(&["localhost", "broadcasthost"]) || it.text.starts_with("ip6-")
            };
            row.tokens[row.first].bare().is_some() && row.tokens.iter().any(is_name)
        };
        // Some hosts files point all their names at one sinkhole server.
        let is_shared = |row: &Row| matches!(&row.tokens[..], [address, name] if address.text == first.tokens[0].text && name.gap.trim().is_empty());
        let has_one_address = self.rows.len() > 2 && self.rows.iter().all(is_shared);
        let is_sink = |row: &&Row| {
            let address = row.tokens[row.first].bare();
            let leads_nowhere = address
                .is_some_and(|it| it.is_unspecified() || it.is_loopback() || has_one_address);
            let names_something =
                row.entries_on().get(1).is_some_and(|it| it.text.starts_with(char::is_alphabetic));
            is_local(row)
                || (names_something && address.is_some_and(|it| it.is_unspecified()))
                || (leads_nowhere
                    && row.tokens.iter().any(|it| it.is_host_name() && !it.text.contains('/')))
        };
        let mut sinks = self.rows.iter().filter(is_sink);
        let is_hosts = is_local(first) || 2 * sinks.clone().count() >= self.rows.len();
        sinks.next().filter(|_| is_hosts)
    }

    /// Whether the lines in front of the entries end in the heading of their one column.
    pub fn has_heading(&self) -> bool {
        let is_text = |(line, _): &(&str, _)| tokens(line).all(|it| it.is_word());
        !self.rows.is_empty()
            && self.preamble.last().is_some_and(|(line, _)| names::heads_addresses(line))
            && self.preamble.iter().all(is_text)
    }
}

/// The range in `Any text at all:192.0.2.0-192.0.2.9`, as lists for peer-to-peer programs have it.
/// A label that begins with an entry could be that entry's remark, unless labels are `expected`.
pub fn labelled_range(line: &str, expected: bool) -> Option<Token<'_>> {
    let (label, range) = trimmed(line).rsplit_once(':')?;
    let (start, _) = range.split_once('-')?;
    if !start.starts_with(|it: char| it.is_ascii_digit()) || start.matches('.').count() != 3 {
        return None;
    }
    let own = tokens(range).next().filter(|it| it.text == range && !it.is_word())?;
    let is_remark = tokens(label).next().is_some_and(|it| it.is_entry() && it.text != label);
    let is_verdict = names::verb(label).is_some_and(|it| !expected || it != Stance::Denies);
    let is_label = comment(line).is_none() && !is_verdict;
    (is_label && (expected || !is_remark)).then_some(own)
}
