//! Tells a list that was cut off from one that only lacks its last line break.
//!
//! What a cut leaves is often a valid entry, so the evidence is how it differs from the others.

use std::net::IpAddr;

use ipnet::IpNet;

use super::comments::comment;
use crate::sets::Entry;
use crate::text::quoted;

/// So many rows that agree make a habit, and fewer a coincidence.
const HABIT: usize = 10;
/// The rows that the last one is compared with, and the lines in which a banner is looked for.
const NEARBY_LINES: usize = 100;
/// What parts columns, each with the number of rows that make a habit of it.
const COLUMN_MARKS: [(char, usize); 5] = [(',', 3), ('|', 3), ('"', 3), (';', HABIT), (' ', HABIT)];
const COUNT_LABELS: [&str; 6] = [
    "entries",
    "records",
    "number of entries",
    "number of records",
    "total entries",
    "entry count",
];

/// What the reader made of a file's last line.
#[derive(Clone, Copy)]
pub enum LastLine {
    Gave(Entry),
    Bad,
    Other,
}

/// Why the text looks cut off. `earlier` are its entries but the last, each family's in their order.
pub fn reason(
    text: &str,
    last: LastLine,
    earlier: impl Iterator<Item = Entry> + Clone,
    skipped: usize,
) -> Option<String> {
    let line = text.rsplit(['\n', '\r']).next().unwrap_or_default();
    let is_ended = line.trim().is_empty();
    if let Some(stated) = stated_count(text, earlier.clone()) {
        let found = earlier.clone().count() + 1;
        // Users take a few lines out of a list, such as their own network, and leave its banner.
        let spared = if is_ended { stated / 100 } else { 0 };
        if found + skipped + spared < stated {
            return Some(format!("its banner counts {stated} entries, but {found} came"));
        }
    }
    if is_ended || is_comment(line) {
        return None;
    }
    let above = text[..text.len() - line.len()].rsplit(['\n', '\r']).map(str::trim);
    let rows: Vec<_> =
        above.filter(|row| !row.is_empty() && !is_comment(row)).take(NEARBY_LINES).collect();
    let fault = match last {
        LastLine::Gave(entry) => {
            odd_entry(line, entry, earlier).or_else(|| missing_columns(line, &rows))
        }
        LastLine::Bad => fragment(line, &rows).or_else(|| missing_columns(line, &rows)),
        LastLine::Other => fragment(line, &rows),
    }?;
    Some(format!("its last line, {}, has no line break and {fault}", quoted(line.trim())))
}

fn is_comment(line: &str) -> bool {
    comment(line).is_some()
}

/// The number in a comment such as `# Entries: 4500 subnets`.
fn stated_count(text: &str, mut entries: impl Iterator<Item = Entry>) -> Option<usize> {
    let lines = text.split(['\n', '\r']).filter(|line| !line.trim().is_empty());
    let mut banner = lines.take(NEARBY_LINES).take_while(|line| is_comment(line));
    let value = banner.find_map(|line| {
        let (label, value) = comment(line)?.split_once(':')?;
        COUNT_LABELS.contains(&label.trim().to_lowercase().as_str()).then_some(value)
    })?;
    let (number, unit) = value.trim().split_once(' ').unwrap_or((value.trim(), ""));
    let unit = unit.split(',').next().unwrap_or_default().to_lowercase();
    let counts_addresses = unit.contains("ip") || unit.contains("address");
    let stated = number.replace(',', "").parse().ok()?;
    (!counts_addresses || entries.all(is_single)).then_some(stated)
}

fn is_single(entry: Entry) -> bool {
    entry.first() == entry.last()
}

/// The part of an address that a cut takes digits from.
fn last_group(address: IpAddr) -> u16 {
    match address {
        IpAddr::V4(address) => address.octets()[3].into(),
        IpAddr::V6(address) => address.segments()[7],
    }
}

/// What is wrong with an entry that the text ends in.
fn odd_entry(
    line: &str,
    entry: Entry,
    earlier: impl Iterator<Item = Entry> + Clone,
) -> Option<&'static str> {
    let word = line.rsplit(|it: char| !it.is_ascii_hexdigit() && !".:/".contains(it)).next()?;
    let family = earlier.clone().filter(|it| it.first().is_ipv4() == entry.first().is_ipv4());
    if let Ok(prefix) = word.parse() {
        return odd_prefix(prefix, family);
    }
    if !word.contains(['.', ':']) {
        return None;
    }
    let is_habit = family.clone().nth(HABIT - 1).is_some();
    if !is_single(entry) {
        let ends_a_block = |it: Entry| last_group(it.last()) & 0xff == 0xff;
        return (is_habit && !ends_a_block(entry) && family.clone().all(ends_a_block))
            .then_some("a range that ends unlike all the others");
    }
    let is_like_a_network = |it: Entry| is_single(it) && last_group(it.first()) == 0;
    let lacks_length = match is_like_a_network(entry) {
        true => !earlier.clone().all(is_single) && !earlier.clone().any(is_like_a_network),
        false => is_habit && !family.clone().any(is_single),
    };
    if lacks_length {
        return Some("a bare address where the others are prefixes or ranges");
    }
    let (IpAddr::V4(before), IpAddr::V4(address)) = (family.clone().last()?.first(), entry.first())
    else {
        return None;
    };
    let steps_back = before.octets()[..3] == address.octets()[..3] && address <= before;
    (is_habit && steps_back && address.octets()[3] <= 25 && family.is_sorted())
        .then_some("an address that needs another digit to be in order")
}

fn odd_prefix(prefix: IpNet, family: impl Iterator<Item = Entry>) -> Option<&'static str> {
    let length = prefix.prefix_len();
    if length == 0 || length > prefix.max_prefix_len() / 10 {
        return None;
    }
    if prefix != prefix.trunc() {
        return Some("a prefix length that is far too short for its address");
    }
    // Lists of bogons rightly end in the wide blocks above the unicast addresses.
    let is_unicast = match prefix.addr() {
        IpAddr::V4(address) => address.octets()[0] < 224,
        IpAddr::V6(address) => address.segments()[0] < 0x4000,
    };
    let shortest = family.flat_map(Entry::prefixes).map(|it| it.prefix_len()).min()?;
    (is_unicast && shortest >= length + 5).then_some("a prefix far wider than any other")
}

fn missing_columns(line: &str, rows: &[&str]) -> Option<&'static str> {
    if line.trim_end().ends_with(['}', ']', ')']) {
        return None;
    }
    let has_lone_quote = |row: &str| row.matches('"').count() % 2 == 1;
    if has_lone_quote(line) && !rows.iter().any(|row| has_lone_quote(row)) {
        return Some("a quote that is not closed");
    }
    if rows.iter().all(|row| row.ends_with(';') && row.contains(' '))
        && !rows.is_empty()
        && !line.contains(';')
    {
        return Some("not the semicolon that ends the lines above");
    }
    let count = |row: &str, mark| match mark {
        ' ' => row.split_whitespace().count(),
        // The last item of an enumeration needs no comma.
        _ => row.trim_end_matches(',').matches(mark).count(),
    };
    let lacks = |&(mark, habit): &(char, usize)| {
        let counts = || rows.iter().map(|row| count(row, mark));
        let least = counts().min().unwrap_or_default();
        let is_usual = 2 * counts().filter(|&count| count == least).count() > rows.len();
        rows.len() >= habit && is_usual && count(line, mark) < least
    };
    COLUMN_MARKS.iter().any(lacks).then_some("fewer columns than the lines above")
}

/// Whether a line is what the lines above begin with, numbers aside.
fn fragment(line: &str, rows: &[&str]) -> Option<&'static str> {
    let shape = |row: &str| {
        let mut shape: Vec<_> =
            row.trim().chars().map(|it| if it.is_ascii_hexdigit() { '0' } else { it }).collect();
        shape.dedup();
        shape
    };
    let (own, shapes) = (shape(line), rows.iter().map(|row| shape(row)).collect::<Vec<_>>());
    let is_beginning = !line.trim_end().ends_with(['}', ']', ')'])
        && !shapes.contains(&own)
        && shapes.iter().any(|it| it.starts_with(&own));
    let lacks_length = line.ends_with(['/', '-']) && line.contains(['.', ':']);
    (is_beginning || lacks_length).then_some("is only the beginning of an entry")
}
