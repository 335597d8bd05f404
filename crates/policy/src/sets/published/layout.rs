//! Finds the entries in the rows of a published list.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::sets::Entry;
use crate::text::quoted;

/// Lines of banner and header in front of a table.
pub const MAX_PREAMBLE: usize = 50;
pub const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];
/// Headers of a table with one column.
const HEADINGS: [&str; 7] = ["ip", "addr", "cidr", "net", "prefix", "range", "host"];
const START_HEADINGS: [&str; 4] = ["start", "first", "from", "begin"];
const END_HEADINGS: [&str; 4] = ["end", "last", "to", "stop"];
/// Two headings that differ in nothing else name a range, as "RangeStart" and "RangeEnd" do.
const OPPOSITES: [(&str, &str); 8] = [
    ("start", "end"),
    ("start", "stop"),
    ("begin", "end"),
    ("first", "last"),
    ("from", "to"),
    ("low", "high"),
    ("lower", "upper"),
    ("min", "max"),
];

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
pub struct Layout {
    /// Lines of banner and header.
    pub preamble: usize,
    column: usize,
    /// Where ranges end, if the header says that they begin in `column`.
    end_column: Option<usize>,
}

impl Layout {
    pub fn of<'a>(lines: impl Iterator<Item = &'a str>) -> Self {
        let mut before = Vec::new();
        for line in lines.take(MAX_PREAMBLE) {
            let Some(column) = cells(line).position(|cell| cell.parse::<Entry>().is_ok()) else {
                before.push(line);
                continue;
            };
            let cell = |line| cells(line).nth(column).unwrap_or_default().to_lowercase();
            let heading = before.last().map(|&line| cell(line)).unwrap_or_default();
            let names_addresses = HEADINGS.iter().any(|word| heading.contains(word));
            let is_table = cells(line).count() > 1
                || (before.len() == 1 && names_addresses && !heading.contains(' '));
            let is_prose = |line: &&&'a str| {
                let is_data = line.starts_with('{') || line.starts_with("add ");
                is_table && !is_data && !resembles_an_address(&cell(line))
            };
            let preamble = before.iter().take_while(is_prose).count();
            // Without a header, a broken first cell cannot be told from a column of something else.
            let is_broken = cells(line).take(column).any(resembles_an_address) && preamble == 0;
            let is_sentence = preamble == 0
                && cells(line).take(column).any(|it| it.split_whitespace().count() > 3);
            let header = before.last().filter(|_| preamble > 0);
            let ranges = header.and_then(|header| range_columns(header, line));
            return match ranges.filter(|&(start, end)| column == start.min(end)) {
                Some((column, end)) => Self { preamble, column, end_column: Some(end) },
                None if is_broken || is_sentence => Self::default(),
                None => Self { preamble, column, end_column: None },
            };
        }
        Self::default()
    }

    /// Whether a line with an entry and nothing else is a whole row.
    pub fn takes_bare_entries(&self) -> bool {
        self.column == 0
    }

    /// `None` for a line that belongs to the format and holds no entry.
    pub fn entry(&self, line: &str) -> Result<Option<Entry>, String> {
        if line.starts_with("create ") || line.starts_with("flush ") {
            return Ok(None);
        }
        if let Some(rest) = line.strip_prefix("add ") {
            return ipset_entry(rest).map(Some);
        }
        let missing = || format!("{} has no column {}", quoted(line), self.column + 1);
        let cell = cells(line).nth(self.column).ok_or_else(missing)?;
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
        let next_column = self.end_column.unwrap_or(self.column + 1);
        let next = second.or_else(|| cells(line).nth(next_column)).unwrap_or_default();
        let is_mask = second.is_some_and(|it| {
            it.strip_prefix('/').is_some_and(|length| length.parse::<u8>().is_ok())
                || it.starts_with("255.")
        });
        let widened = next.parse().ok().and_then(|next| self.widened(entry, next));
        // Only a header can tell a column of something else from a second entry or a range's end.
        let has_second_entry = (self.preamble == 0 || second.is_some())
            && resembles_an_address(next)
            && next.parse::<Entry>().is_ok();
        match widened {
            None if is_mask || (self.end_column.is_some() && !next.is_empty()) => {
                Err(format!("{} is no mask or end for {entry}", quoted(next)))
            }
            _ if has_second_entry && (widened.is_none() || is_enumeration(line)) => Err(format!(
                "{} has several entries; put each on a line, or head the columns, as with \"start,end\"",
                quoted(line)
            )),
            _ => Ok(Some(widened.unwrap_or(entry))),
        }
    }

    /// What an address means with another behind it: a netmask, or the end of a range.
    fn widened(&self, entry: Entry, next: IpAddr) -> Option<Entry> {
        let first = Some(entry.first()).filter(|&first| first == entry.last())?;
        let is_mask = matches!(next, IpAddr::V4(mask) if mask.octets()[0] == 0xff);
        match IpNet::with_netmask(first, next) {
            Ok(prefix) if is_mask && first.is_ipv4() && self.end_column.is_none() => {
                Some(prefix.into())
            }
            _ => Entry::between(first, next)
                .filter(|range| self.end_column.is_some() || range.as_prefix().is_some()),
        }
    }
}

/// The columns in which ranges begin and end, if the header names both.
fn range_columns(header: &str, first_row: &str) -> Option<(usize, usize)> {
    let header = header.to_lowercase();
    // "first_seen_ip" and "last_seen_ip" have nothing between them.
    let headings = || cells(&header).enumerate().filter(|(_, heading)| !heading.contains("seen"));
    let addresses: Vec<bool> = cells(first_row).map(resembles_an_address).collect();
    let is_address = |column: &usize| addresses.get(*column) == Some(&true);
    let (start, opening) = headings().find(|(column, heading)| {
        is_address(column) && OPPOSITES.iter().any(|(word, _)| heading.contains(word))
    })?;
    let closes = ends_after(opening);
    let ends = || headings().filter(|&(column, it)| column != start && closes(it)).map(|it| it.0);
    let end = ends().find(is_address).or_else(|| ends().find(|&column| column == start + 1))?;
    Some((start, end))
}

/// Tells the headings of the columns that end what begins under `opening`.
fn ends_after(opening: &str) -> impl Fn(&str) -> bool {
    let present = OPPOSITES.iter().filter(|(word, _)| opening.contains(word));
    let mirrored: Vec<_> =
        present.map(|(word, opposite)| opening.replace(word, opposite)).collect();
    // "low" and "min" are too common inside other words to take just any end.
    let takes_any = START_HEADINGS.iter().any(|word| opening.contains(word));
    move |heading| mirrored.iter().any(|it| it == heading) || (takes_any && heads_an_end(heading))
}

fn heads_an_end(heading: &str) -> bool {
    heading.split([' ', '_', '-']).any(|word| {
        END_HEADINGS.iter().any(|it| word.starts_with(it) || word.strip_prefix("ip") == Some(it))
    })
}

/// Of three addresses or more, the first two make a prefix only by chance.
fn is_enumeration(line: &str) -> bool {
    let mut words = cells(line).flat_map(str::split_whitespace);
    (0..3).all(|_| words.next().is_some_and(|word| Entry::plain(word).is_some()))
}

fn resembles_an_address(text: &str) -> bool {
    let start = text.split_whitespace().next().unwrap_or_default();
    let count = |wanted| start.matches(wanted).count();
    let is_v4 = start.starts_with(|first: char| first.is_ascii_digit()) && count(".") >= 2;
    is_v4 || count("::") > 0 || count(":") > 3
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
