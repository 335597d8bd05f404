//! `content` and its modifiers.

use sanitizer_text::quoted;

use super::Keyword::{Inspect, OfContent};
use super::{Table, no_value};
use crate::draft::Draft;
use crate::values::{
    Parsed, arguments, expected, first_word, leading_string, negation, number, set_once, string,
};
use crate::{Buffer, Content, FastPattern, Operation, Value};

pub const KEYWORDS: Table = &[
    ("content", Inspect(content)),
    ("nocase", OfContent(nocase)),
    ("offset", OfContent(offset)),
    ("depth", OfContent(depth)),
    ("distance", OfContent(distance)),
    ("within", OfContent(within)),
    ("startswith", OfContent(starts_with)),
    ("endswith", OfContent(ends_with)),
    ("fast_pattern", OfContent(fast_pattern)),
    ("rawbytes", OfContent(raw_bytes)),
];

const FARTHEST_FROM_START: i64 = u16::MAX as i64;
const FARTHEST_FROM_CURSOR: i64 = 1 << 20;

fn content(draft: &mut Draft, value: &str) -> Parsed {
    let (negated, value) = negation(value);
    let (text, modifiers) = leading_string(value)?;
    let content = Content { bytes: decode(text)?, negated, ..Content::default() };
    draft.inspections.push(Operation::Content(content));
    match modifiers.strip_prefix(',') {
        Some(modifiers) => inline_modifiers(draft, modifiers),
        None if modifiers.is_empty() => Ok(()),
        None => Err(expected("\";\" after the closing quote", modifiers)),
    }
}

/// `"text"` or `!"text"`, and nothing more.
pub fn pattern(value: &str) -> Parsed<Content> {
    let (negated, value) = negation(value);
    Ok(Content { bytes: decode(string(value)?)?, negated, ..Content::default() })
}

/// Like [`pattern`], where the quotes may be left out.
pub fn bare_pattern(value: &str) -> Parsed<Content> {
    match negation(value) {
        (_, text) if text.contains('"') => pattern(value),
        (negated, text) => Ok(Content { bytes: decode(text)?, negated, ..Content::default() }),
    }
}

fn decode(text: &str) -> Parsed<Vec<u8>> {
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text;
    while let Some(special) = memchr::memchr2(b'|', b'\\', rest.as_bytes()) {
        bytes.extend(&rest.as_bytes()[..special]);
        let after = &rest[special + 1..];
        rest = match rest.as_bytes()[special..] {
            [b'|', ..] => {
                let (digits, after) = after.split_once('|').ok_or("a \"|\" is not closed")?;
                hexadecimal(digits, &mut bytes)?;
                after
            }
            [_, escaped @ (b'"' | b';' | b':' | b'\\' | b'|'), ..] => {
                bytes.push(escaped);
                &after[1..]
            }
            _ => return Err(r#"a backslash escapes only " ; : | and \; write one as |5C|"#.into()),
        };
    }
    bytes.extend(rest.as_bytes());
    bytes.shrink_to_fit();
    if bytes.is_empty() { Err("it is empty".into()) } else { Ok(bytes) }
}

/// Appends the bytes that pairs of digits stand for.
pub fn hexadecimal(text: &str, bytes: &mut Vec<u8>) -> Parsed {
    let mut digits = text.chars().filter(|&it| it != ' ' && it != ',').map(|it| it.to_digit(16));
    while let Some(high) = digits.next() {
        let pair = high.zip(digits.next().flatten());
        let (high, low) = pair.ok_or_else(|| expected("pairs of hexadecimal digits", text))?;
        bytes.push((high << 4 | low) as u8);
    }
    Ok(())
}

/// Snort 3's `content:"text", depth 4, nocase`.
fn inline_modifiers(draft: &mut Draft, modifiers: &str) -> Parsed {
    let (mut start, mut length) = (None, None);
    for (name, value) in arguments(modifiers).map(first_word) {
        match (name, super::look_up(name)) {
            ("fast_pattern_offset", _) => set_once(&mut start, value)?,
            ("fast_pattern_length", _) => set_once(&mut length, value)?,
            (_, Some((name, OfContent(apply)))) => {
                apply(draft, value).map_err(|problem| format!("{name}: {problem}"))?;
            }
            _ => return Err(format!("the modifier {} is not supported", quoted(name))),
        }
    }
    if start.is_some() || length.is_some() {
        choose_fast_part(draft.inspections.last_content()?, start, length)?;
    }
    Ok(())
}

fn nocase(draft: &mut Draft, value: &str) -> Parsed {
    draft.inspections.last_content()?.nocase = true;
    no_value(value)
}

fn ends_with(draft: &mut Draft, value: &str) -> Parsed {
    draft.inspections.last_content()?.ends_with = true;
    no_value(value)
}

fn raw_bytes(draft: &mut Draft, value: &str) -> Parsed {
    draft.inspections.move_last_content(Buffer::PAYLOAD)?;
    no_value(value)
}

fn starts_with(draft: &mut Draft, value: &str) -> Parsed {
    let content = draft.inspections.last_content()?;
    if content.offset.or(content.depth).is_some() || content.is_relative() {
        return Err("it cannot go with offset, depth, distance or within".into());
    }
    content.depth = Some(Value::Number(content.bytes.len() as i64));
    no_value(value)
}

fn offset(draft: &mut Draft, value: &str) -> Parsed {
    let value = draft.variables.c_value(value, 0..=FARTHEST_FROM_START)?;
    place(draft, value, |content| &mut content.offset)
}

fn depth(draft: &mut Draft, value: &str) -> Parsed {
    let value = draft.variables.c_value(value, 1..=FARTHEST_FROM_START)?;
    place(draft, value, |content| &mut content.depth)
}

fn distance(draft: &mut Draft, value: &str) -> Parsed {
    let value = draft.variables.c_value(value, -FARTHEST_FROM_CURSOR..=FARTHEST_FROM_CURSOR)?;
    place(draft, value, |content| &mut content.distance)
}

fn within(draft: &mut Draft, value: &str) -> Parsed {
    let value = draft.variables.c_value(value, 1..=FARTHEST_FROM_CURSOR)?;
    place(draft, value, |content| &mut content.within)
}

fn place(draft: &mut Draft, value: Value, field: fn(&mut Content) -> &mut Option<Value>) -> Parsed {
    let content = draft.inspections.last_content()?;
    set_once(field(content), value)?;
    let length = content.bytes.len();
    if content.is_relative() && content.offset.or(content.depth).is_some() {
        return Err("offset, depth and startswith cannot go with distance or within".into());
    }
    match content.depth.or(content.within) {
        Some(Value::Number(room)) if room < length as i64 => {
            Err(format!("a content of {length} bytes does not fit in {room}"))
        }
        _ => Ok(()),
    }
}

fn fast_pattern(draft: &mut Draft, value: &str) -> Parsed {
    let content = draft.inspections.last_content()?;
    match value.split_once(',') {
        Some((start, length)) => choose_fast_part(content, Some(start.trim()), Some(length.trim())),
        None if value.is_empty() || value == "only" => choose_fast_part(content, None, None),
        None => Err(expected("no value, \"only\" or OFFSET,LENGTH", value)),
    }
}

fn choose_fast_part(content: &mut Content, start: Option<&str>, length: Option<&str>) -> Parsed {
    let whole = u16::try_from(content.bytes.len()).unwrap_or(u16::MAX);
    let start = start.map_or(Ok(0), |text| number(text, 0..=whole - 1))?;
    let length = length.map_or(Ok(whole - start), |text| number(text, 1..=whole - start))?;
    content.fast_pattern = Some(FastPattern { start, length });
    Ok(())
}
