//! Whether a document is JSON at all, and of a shape that can be read in bounded memory.

use sanitizer_text::stray_character;
use serde_json::value::RawValue;

use super::Error;

/// Room for the most rules with the most ranges. Each costs many times its text once it is read.
const MAX_VALUES: usize = 8_000_000;
/// The limit for one object.
const MAX_KEYS: usize = 10_000;
const MAX_NESTING: usize = 32;

pub const EMPTY: &str = "the document is empty";
pub const COMMENT: &str = "JSON has no comments";

/// Checks any JSON that a user has written, and returns it without the space around it.
pub fn check_syntax(document: &str) -> Result<&str, Error> {
    let root: &RawValue =
        serde_json::from_str(document).map_err(|error| explain(document, &error))?;
    check_shape(document).map(|()| root.get())
}

/// Checks the limits on values, keys and nesting, in a document whose syntax is valid.
fn check_shape(document: &str) -> Result<(), Error> {
    // The keys so far of each open list or object.
    let (mut open, mut values) = (Vec::new(), 1);
    let mut bytes = document.bytes().enumerate();
    while let Some((offset, byte)) = bytes.next() {
        match byte {
            b'"' => {
                while let Some((_, inner)) = bytes.find(|(_, inner)| matches!(inner, b'"' | b'\\'))
                    && inner == b'\\'
                {
                    bytes.next();
                }
            }
            b'[' | b'{' => open.push(0),
            b']' | b'}' => _ = open.pop(),
            b':' => open.last_mut().into_iter().for_each(|keys| *keys += 1),
            b',' => {}
            _ => continue,
        }
        values += usize::from(matches!(byte, b'[' | b'{' | b','));
        let (what, limit) = if values > MAX_VALUES {
            ("values in the document", MAX_VALUES)
        } else if open.len() > MAX_NESTING {
            ("lists and objects within each other", MAX_NESTING)
        } else if open.last().is_some_and(|&keys| keys > MAX_KEYS) {
            ("keys in one object", MAX_KEYS)
        } else {
            continue;
        };
        return Err(error_at(document, offset, format!("more {what} than the limit of {limit}")));
    }
    Ok(())
}

pub fn error_at(document: &str, offset: usize, cause: String) -> Error {
    let lines = document.as_bytes()[..offset].split(|&byte| byte == b'\n');
    let last = lines.clone().next_back().unwrap_or_default();
    let column = String::from_utf8_lossy(last).chars().count() + 1;
    Error { line: lines.count(), column, rule: None, cause }
}

fn explain(document: &str, error: &serde_json::Error) -> Error {
    let earlier_lines = document.split_inclusive('\n').take(error.line().saturating_sub(1));
    let offset = earlier_lines.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
    let (before, after) = document.as_bytes().split_at(offset.min(document.len()));
    let stray = document.get(before.len()..).and_then(stray_character);
    let message = error.to_string();
    let cause = match (before.trim_ascii_end().last(), after.first()) {
        _ if document.trim().is_empty() => EMPTY,
        _ if error.is_eof() => {
            "the document ends too early; is it cut off, or is a bracket missing?"
        }
        (_, Some(b'/' | b'#')) => COMMENT,
        (Some(b','), Some(b']' | b'}')) => "JSON allows no comma before a closing bracket",
        (_, Some(b'\'')) => "JSON has double quotes, not single ones",
        (_, Some(b'`')) => "this is Markdown's fence; keep only what is inside it",
        _ => stray.as_deref().or(message.split(" at line ").next()).unwrap_or_default(),
    };
    error_at(document, before.len(), cause.to_owned())
}
