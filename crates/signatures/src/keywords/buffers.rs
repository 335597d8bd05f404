//! The keywords for buffers that are no one protocol's own, and for the tests of a whole buffer.

use std::ops::RangeInclusive;

use sanitizer_protocols::Keyword::Sticky;

use super::Keyword::{Declared, Inspect, Valued};
use super::Table;
use super::content::bare_pattern;
use crate::draft::Draft;
use crate::values::{
    Parsed, choice, comparison, expected, negation, number, settings, split_comparison,
};
use crate::{AppCondition, Buffer, Content, Direction, Entropy, Operation};

pub const KEYWORDS: Table = &[
    ("file_data", Declared(Sticky(Buffer::FILE_DATA))),
    ("raw_data", Declared(Sticky(Buffer::PAYLOAD))),
    ("filename", Inspect(file_name)),
    ("fileext", Inspect(file_extension)),
    ("filesize", Valued(file_size)),
    ("filestore", Valued(file_store)),
    ("absent", Inspect(absent)),
    ("entropy", Inspect(entropy)),
];

pub fn sticky(draft: &mut Draft, buffer: Buffer, value: &str) -> Parsed {
    let direction = if value.is_empty() { None } else { directed(draft, value)? };
    draft.inspections.select(buffer);
    draft.inspections.direct(direction);
    Ok(())
}

/// A direction in a keyword's value is one for the whole rule, unless that sees both.
fn directed(draft: &mut Draft, word: &str) -> Parsed<Option<Direction>> {
    let directions = [("to_server", Direction::ToServer), ("to_client", Direction::ToClient)];
    let direction = choice(word, &directions)?;
    if draft.signature.is_two_way {
        Ok(Some(direction))
    } else if *draft.signature.flow.direction.get_or_insert(direction) == direction {
        Ok(None)
    } else {
        Err(format!("{word} contradicts what the rule says before it"))
    }
}

fn file_name(draft: &mut Draft, value: &str) -> Parsed {
    let content = Content { nocase: true, ..bare_pattern(value)? };
    draft.inspections.push_aside(Buffer::FILE_NAME, Operation::Content(content));
    Ok(())
}

fn file_extension(draft: &mut Draft, value: &str) -> Parsed {
    let mut content = Content { nocase: true, ends_with: true, ..bare_pattern(value)? };
    content.bytes.insert(0, b'.');
    draft.inspections.push_aside(Buffer::FILE_NAME, Operation::Content(content));
    Ok(())
}

fn file_size(draft: &mut Draft, value: &str) -> Parsed {
    let (direction, size) = match value.split_once(',') {
        Some((direction, size)) => (directed(draft, direction.trim())?, size.trim()),
        None => (None, value),
    };
    let size = comparison(size, u64::MAX)?;
    draft.signature.app_conditions.push(AppCondition::FileSize(size, direction));
    Ok(())
}

/// Of its meaning there remains that a file must be there.
fn file_store(draft: &mut Draft, _: &str) -> Parsed {
    draft.signature.wants_storing = true;
    file_size(draft, ">=0")
}

fn absent(draft: &mut Draft, value: &str) -> Parsed {
    let or_else = choice(value, &[("", false), ("or_else", true)])?;
    draft.inspections.begin_with(Operation::Absent { or_else })
}

fn entropy(draft: &mut Draft, value: &str) -> Parsed {
    let [length, offset, test] = settings(value, ["bytes", "offset", "value"])?;
    let size = |text: Option<&str>| text.map_or(Ok(0), |it| number(it, 0..=usize::from(u16::MAX)));
    let (among, negated) =
        entropies(test.ok_or_else(|| expected("value and a comparison", value))?)?;
    let length = Some(size(length)?).filter(|&length| length > 0).unwrap_or(usize::MAX);
    // Suricata's names for these two.
    let name = match draft.inspections.selected() {
        Buffer::PAYLOAD => "content",
        Buffer::FILE_DATA => "file_data",
        buffer => buffer.name,
    };
    let entropy = Entropy { offset: size(offset)?, length, among, negated, name: name.into() };
    draft.inspections.push(Operation::Entropy(entropy.into()));
    Ok(())
}

/// A [comparison] of fractions.
fn entropies(text: &str) -> Parsed<(RangeInclusive<f64>, bool)> {
    /// Nearer values count as equal.
    const PRECISION: f64 = 1e-7;
    let bits = |text: &str| {
        let bits = text.trim().parse().ok().filter(|bits| (0.0..=8.0).contains(bits));
        bits.ok_or_else(|| expected("a number from 0 to 8", text))
    };
    let (negated, text) = negation(text);
    let (left, operator, right) = split_comparison(text);
    let (right, left): (f64, _) = (bits(right)?, Some(left).filter(|it| !it.is_empty()).map(bits));
    let among = match (left.transpose()?, operator) {
        (None, "" | "=" | "==") => right - PRECISION..=right + PRECISION,
        (None, "<") => 0.0..=right - PRECISION,
        (None, "<=") => 0.0..=right + PRECISION,
        (None, ">") => right + PRECISION..=f64::MAX,
        (None, ">=") => right - PRECISION..=f64::MAX,
        (Some(left), "<>" | "-") => left + PRECISION..=right - PRECISION,
        _ => return Err(expected("a comparison such as 4.5, <4.5, >=4.5 or 4-5", text)),
    };
    Ok((among, negated))
}
