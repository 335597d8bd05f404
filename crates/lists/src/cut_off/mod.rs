//! Tells a list that was cut off from one that only lacks its last line break.
//!
//! What a cut leaves is often a valid entry, so the evidence is how it differs from the others.

mod columns;
mod entry;

use sanitizer_policy::sets::Entry;
use sanitizer_text::quoted;

use self::entry::Ending;
use crate::comments::comment;
use crate::length::Length;

/// So many rows must agree before a last line that differs is suspect.
const HABIT: usize = 10;
/// So many rows are enough for a trait on which rows seldom agree by chance.
const FEW: usize = 3;
/// The rows that the last one is compared with, and the lines in which a banner is looked for.
const NEARBY_LINES: usize = 100;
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
    length: Length,
) -> Option<String> {
    let line = text.rsplit(['\n', '\r']).next().unwrap_or_default();
    let is_ended = line.trim().is_empty();
    if let Some(stated) = stated_count(text, earlier.clone()) {
        let found = earlier.clone().count() + 1;
        // Users take a few lines out of a list, such as their own network, and leave its banner.
        let spared = if is_ended || length == Length::Verified { stated / 100 } else { 0 };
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
    let may_be_typed = length == Length::Saved;
    let missing = || columns::missing(line, &rows, may_be_typed);
    let ending = match last {
        LastLine::Gave(entry) => Some(Ending { line, entry, rows: &rows, earlier, may_be_typed }),
        LastLine::Bad | LastLine::Other => None,
    };
    let weak_sign = || match (&ending, last) {
        _ if length == Length::Verified => None,
        (Some(ending), _) => ending.oddity().or_else(missing),
        (None, LastLine::Bad) => fragment(line, &rows).or_else(missing),
        (None, _) => fragment(line, &rows),
    };
    let fault = ending.as_ref().and_then(Ending::too_wide).or_else(weak_sign)?;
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
