//! What a last line lacks of the lines above it.

use super::{FEW, HABIT};
use crate::comments::content;
use crate::scan::tokens;
use crate::statement::verdicts;

/// The delimiters, each with the number of rows that must agree on its count.
const MARKS: [(char, usize); 4] = [(',', FEW), ('|', FEW), (';', HABIT), ('\t', HABIT)];

/// What the last line lacks. `rows` are the lines above, the nearest first. A line that was typed
/// by hand may leave its remarks out.
pub fn missing(line: &str, rows: &[&str], may_be_typed: bool) -> Option<&'static str> {
    if line.trim_end().ends_with(['}', ']', ')']) {
        return None;
    }
    let has_lone_quote = |row: &str| content(row).matches('"').count() % 2 == 1;
    if has_lone_quote(line) {
        let is_alone = !rows.iter().any(|row| has_lone_quote(row));
        return is_alone.then_some("a quote that is not closed");
    }
    if rows.iter().all(|row| row.ends_with(';') && row.contains(' '))
        && !rows.is_empty()
        && !line.contains(';')
    {
        return Some("not the semicolon that ends the lines above");
    }
    // The last line of an enumeration has the items that are left.
    let enumerates = |row: &&str| {
        tokens(row).all(|it| it.is_entry()) && (row.ends_with(',') || tokens(row).count() > 2)
    };
    let spared_cells = match tokens(line).next() {
        Some(first) if may_be_typed && first.is_entry() => usize::MAX,
        _ => may_be_typed.into(),
    };
    let lacks = lacking_cells(line, rows) > spared_cells || lacks_words(line, rows, may_be_typed);
    (lacks && !rows.iter().all(enumerates)).then_some("fewer columns than the lines above")
}

/// What follows a row's first entry.
fn tail(row: &str) -> Option<&str> {
    let entry = tokens(row).find(|it| it.is_entry())?.text;
    Some(&row[entry.as_ptr().addr() - row.as_ptr().addr() + entry.len()..])
}

/// How many cells `line` has fewer than `rows`. Only the delimiter right behind the entries counts,
/// since any other is part of a cell's text.
fn lacking_cells(line: &str, rows: &[&str]) -> usize {
    let behind = rows.iter().find_map(|row| tail(row)).unwrap_or_default();
    let behind = behind.trim_start_matches([' ', '"', '\'', '`']);
    let Some(&(mark, habit)) = MARKS.iter().find(|it| behind.starts_with(it.0)) else {
        return 0;
    };
    let count = |row: &str| {
        let unquoted = row.split('"').step_by(2);
        unquoted.map(|it| it.matches(mark).count()).sum::<usize>()
    };
    // The lines above may end in a mark that the last one does not need.
    let counts = || rows.iter().map(|row| count(content(row).trim_end_matches(mark)));
    let least = counts().min().unwrap_or_default();
    let is_usual = 2 * counts().filter(|&count| count == least).count() > rows.len();
    if rows.len() >= habit && is_usual { least.saturating_sub(count(line)) } else { 0 }
}

/// Remarks have any number of words, so only the lack of all of them counts, or of a verdict.
fn lacks_words(line: &str, rows: &[&str], may_be_typed: bool) -> bool {
    let has_remark = |row: &str| {
        tail(row).is_some_and(|it| it.starts_with([' ', '\t']) && tokens(it).next().is_some())
    };
    let has_verdict = |row: &str| verdicts(&tokens(row).collect::<Vec<_>>()).next().is_some();
    let is_statement = tokens(line).next().is_some_and(|it| it.is_word());
    rows.len() >= HABIT
        && rows.iter().filter(|row| tail(row).is_some()).count() >= HABIT
        && rows.iter().all(|row| tail(row).is_none() || has_remark(row))
        && (tail(line)
            .is_some_and(|it| !may_be_typed && it.trim().is_empty() && !it.contains('\t'))
            || (is_statement && !has_verdict(line) && rows.iter().all(|row| has_verdict(row))))
}
