//! Lists of strings. Suricata has them in Base64, and everybody else in plain text.

use base64::Engine;
use sanitizer_text::{NOT_UTF8, is_damaged, quoted};

use super::{Error, Format, lines, most_entries, score, unquoted, with_score};
use crate::kind::{BASE64, check_string};
use crate::{Kind, Note, Table};

/// The lines by which a mistake in the format is recognized.
const SAMPLED_LINES: usize = 100;
const AS_TEXT: &str = "if each line is a string as it stands, add `format text` to the rule";

pub fn read(format: &Format, text: &str) -> Result<Table, Error> {
    let entries = || lines(text).map(|(_, line)| line.split(',').next().map_or(line, unquoted));
    let Some(first) = entries().next() else { return Ok(Table::empty(Kind::String)) };
    let mut sample = entries().take(SAMPLED_LINES);
    let has_names = sample.clone().any(is_never_base64);
    if let Some((line, row)) = lines(text).take(SAMPLED_LINES).find(|(_, row)| is_of_hosts(row)) {
        let cause = format!("{} is from a hosts file; keep only the names", quoted(row));
        return Err(Error::Line { line, cause });
    }
    match *format {
        Format::Csv if has_names && is_name(first) => names(text),
        Format::Csv if sample.all(|it| is_word(it) && !is_base64_of_text(it)) => Err(Error::File(
            format!("it has words such as {}, not Base64; {AS_TEXT}", quoted(first)),
        )),
        Format::Plain { .. } if !has_names && sample.all(is_base64_of_text) => {
            Err(Error::File("it seems to be in Base64; if so, use sanctl's --base64".into()))
        }
        Format::Plain { .. } if has_names && entries().all(is_name) => names(text),
        Format::Plain { has_scores } => as_they_stand(text, has_scores),
        Format::Text => as_they_stand(text, false),
        _ => encoded(text),
    }
}

fn is_name(entry: &str) -> bool {
    entry.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'_'))
}

/// Whether it is a domain name, or a digest such as `ja3.hash` has.
fn is_never_base64(entry: &str) -> bool {
    let is_digest =
        [32, 40, 64].contains(&entry.len()) && entry.bytes().all(|it| it.is_ascii_hexdigit());
    is_digest || (entry.contains('.') && is_name(entry))
}

fn is_word(entry: &str) -> bool {
    entry.bytes().skip(1).all(|byte| byte.is_ascii_lowercase())
}

fn is_base64_of_text(entry: &str) -> bool {
    let is_text = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    BASE64.decode(entry).is_ok_and(|bytes| bytes.iter().all(is_text))
}

fn is_of_hosts(line: &str) -> bool {
    let rest = ["0.0.0.0", "127.0.0.1"].iter().find_map(|address| line.strip_prefix(address));
    rest.is_some_and(|rest| rest.starts_with([' ', '\t']))
}

fn names(text: &str) -> Result<Table, Error> {
    fill(true, text, |line, key| {
        let (name, note) = with_score(line)?;
        if !is_name(name) {
            return Err(format!(
                "{} is not a domain name as the others are; {AS_TEXT}",
                quoted(name)
            ));
        }
        // No buffer has the root's dot.
        key.extend_from_slice(name.strip_suffix('.').unwrap_or(name).as_bytes());
        key.make_ascii_lowercase();
        Ok(note)
    })
}

fn encoded(text: &str) -> Result<Table, Error> {
    fill(false, text, |line, key| {
        let entry = line.split(',').next().map_or(line, unquoted);
        let not_base64 = |_| format!("{} is not Base64; {AS_TEXT}", quoted(entry));
        BASE64.decode_vec(entry, key).map_err(not_base64)?;
        Ok(with_score(line)?.1)
    })
}

fn as_they_stand(text: &str, has_scores: bool) -> Result<Table, Error> {
    fill(false, text, |line, key| {
        let (entry, score) = match line.rsplit_once(',').filter(|_| has_scores) {
            Some((entry, cell)) => (entry, Some(score(cell)?)),
            None => (line, None),
        };
        key.extend_from_slice(entry.as_bytes());
        if is_damaged(entry) { Err(NOT_UTF8.into()) } else { Ok(Note::scored(score)) }
    })
}

/// `read` puts a line's key into an empty buffer.
fn fill(
    holds_names: bool,
    text: &str,
    read: impl Fn(&str, &mut Vec<u8>) -> Result<Note, String>,
) -> Result<Table, Error> {
    let mut table = Table::with_room(Kind::String, holds_names, most_entries(text));
    // No record is much longer than its line. Pages that stay untouched cost nothing.
    table.reserve_bytes(text.len() + 2 * most_entries(text));
    let mut key = Vec::new();
    for (number, line) in lines(text) {
        key.clear();
        let note = read(line, &mut key).map_err(Error::at(number))?;
        check_string(&key).and_then(|()| table.add(&key, &note)).map_err(Error::at(number))?;
    }
    Ok(table)
}
