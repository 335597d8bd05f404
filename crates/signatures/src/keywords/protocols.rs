//! The keywords that the protocols declare: how each kind is written.

use sanitizer_protocols::Keyword;

use super::content::pattern;
use super::position::length;
use super::{buffers, dates, no_value};
use crate::dialect::Dialect;
use crate::draft::Draft;
use crate::values::{
    Parsed, arguments, choice, comparison, expected, find, first_word, masked_comparison, negation,
    number, unquoted,
};
use crate::{AppCondition, AppProtocol, Buffer, Field, FieldTest, Numbers, Operation};

/// Each buffer under its own name, and the keywords of each protocol.
pub fn all() -> impl Iterator<Item = (&'static str, Keyword)> {
    let by_own_name = Buffer::all().iter().map(|&buffer| (buffer.name, Keyword::Sticky(buffer)));
    by_own_name.chain(AppProtocol::all().flat_map(|it| it.descriptor().keywords).copied())
}

pub fn apply(draft: &mut Draft, keyword: Keyword, value: &str) -> Parsed {
    match keyword {
        Keyword::Sticky(buffer) => buffers::sticky(draft, buffer, value)?,
        Keyword::Modifier(buffer, parts) => modifier(draft, buffer, parts, value)?,
        Keyword::Content(buffer) => {
            draft.inspections.push_to(buffer, Operation::Content(pattern(value)?));
        }
        Keyword::Holds(buffer) => {
            draft.inspections.push_aside(buffer, Operation::Content(pattern(value)?));
        }
        Keyword::Length(buffers) => {
            let (length, word) = length(value)?;
            let buffer = word.map_or(Ok(buffers[0].1), |word| choice(word, buffers))?;
            draft.inspections.push_aside(buffer, Operation::Length { length, relative: false });
        }
        Keyword::Number(field, largest) => require(draft, field, numeric(value, largest)?),
        Keyword::Keyed(field, keys) => require(draft, field, keyed(value, keys)?),
        Keyword::Flags(field, bits) => require(draft, field, flags(value, bits)?),
        Keyword::Named(field, largest, names) => {
            let (negated, name) = negation(unquoted(value));
            let named =
                find(name, names).map(|it| Numbers { min: it.into(), max: it.into(), negated });
            let test = named.map(FieldTest::Among).map_or_else(|| numeric(value, largest), Ok)?;
            require(draft, field, test);
        }
        Keyword::Date(field) => require(draft, field, FieldTest::Among(dates::comparison(value)?)),
        Keyword::Passed(field, has_passed) => {
            no_value(value)?;
            draft.signature.app_conditions.push(AppCondition::Passed(field, has_passed));
        }
        Keyword::Store => draft.signature.wants_storing = true,
        Keyword::Word(field, words) => {
            let values = vec![word_or_number(value, words)?];
            require(draft, field, FieldTest::AnyOf { values, negated: false });
        }
        Keyword::AnyWord(field, words) => {
            let (values, negated) = any_of(value, words)?;
            require(draft, field, FieldTest::AnyOf { values, negated });
        }
        Keyword::AnyBit(field, words) => {
            let (values, negated) = any_of(value, words)?;
            let bits = values.into_iter().fold(0, |all, bit| all | bit);
            require(draft, field, FieldTest::AnyBit { bits, negated });
        }
        Keyword::List(field, usage, read) => {
            let list = read(unquoted(value)).filter(|list| !list.ranges.is_empty());
            require(draft, field, FieldTest::Listed(list.ok_or_else(|| expected(usage, value))?));
        }
        Keyword::Interface(fields) => interface(draft, *fields, value)?,
    }
    Ok(())
}

fn require(draft: &mut Draft, field: Field, test: FieldTest) {
    draft.signature.app_conditions.push(AppCondition::Field(field, test));
}

/// `UUID[,VERSION][,any_frag]`, where Snort 3 writes `uuid` and `version` before those two.
fn interface(draft: &mut Draft, [start, end, version]: [Field; 3], value: &str) -> Parsed {
    let usage = || expected("a UUID, then perhaps a version such as >1, and any_frag", value);
    let mut arguments = arguments(unquoted(value));
    let digits = arguments.next().unwrap_or_default().trim_start_matches("uuid ").replace('-', "");
    let uuid = u128::from_str_radix(&digits, 16).ok().filter(|_| digits.len() == 32);
    let uuid = uuid.ok_or_else(usage)?;
    for (field, half) in [(start, (uuid >> 64) as u64), (end, uuid as u64)] {
        require(draft, field, FieldTest::Among(Numbers { min: half, max: half, negated: false }));
    }
    // Fragments are put together, so each of them counts.
    match Vec::from_iter(arguments.filter(|&it| it != "any_frag"))[..] {
        [] => {}
        [versions] => {
            let versions = comparison(versions.trim_start_matches("version "), u16::MAX.into())?;
            require(draft, version, FieldTest::Among(versions));
        }
        _ => return Err(usage()),
    }
    Ok(())
}

fn numeric(value: &str, largest: u64) -> Parsed<FieldTest> {
    Ok(match masked_comparison(value, largest)? {
        (Some(mask), numbers) => FieldTest::Masked(mask, numbers),
        (None, numbers) => FieldTest::Among(numbers),
    })
}

/// `KEY`, or `KEY>5`.
fn keyed(value: &str, keys: &[(&str, u16)]) -> Parsed<FieldTest> {
    let value = unquoted(value);
    let (key, test) = value.split_at(value.find([' ', '<', '>', '=', '!']).unwrap_or(value.len()));
    let test = if test.is_empty() { ">=0" } else { test.trim() };
    Ok(FieldTest::Keyed(choice(key, keys)?, comparison(test, u32::MAX.into())?))
}

/// A comparison, or `one,!other`.
fn flags(value: &str, bits: &[(&str, u16)]) -> Parsed<FieldTest> {
    if value.contains(|character: char| character.is_ascii_digit()) {
        return numeric(value, u8::MAX.into());
    }
    let (mut mask, mut set) = (0, 0);
    for (negated, name) in
        unquoted(value).split([',', ' ']).filter(|it| !it.is_empty()).map(negation)
    {
        let bit = u64::from(choice(name, bits)?);
        if mask & bit != 0 {
            return Err(format!("it names {name} twice"));
        }
        (mask, set) = (mask | bit, if negated { set } else { set | bit });
    }
    Ok(FieldTest::Masked(mask, Numbers { min: set, max: set, negated: false }))
}

fn modifier(draft: &mut Draft, buffer: Buffer, parts: &[(&str, Buffer)], value: &str) -> Parsed {
    if draft.dialect == Dialect::Suricata {
        return no_value(value).and_then(|()| draft.inspections.move_last_content(buffer));
    }
    draft.inspections.select(match first_word(value) {
        ("field", name) if !parts.is_empty() => choice(name, parts)?,
        _ => no_value(value).map(|()| buffer)?,
    });
    Ok(())
}

fn word_or_number(value: &str, words: &[(&str, u16)]) -> Parsed<u16> {
    match unquoted(value) {
        raw if raw.starts_with("0x") => number(raw, 0..=u16::MAX),
        word => find(word, words).ok_or_else(|| {
            let words = Vec::from_iter(words.iter().map(|&(word, _)| word)).join(", ");
            expected(&format!("{words} or a hexadecimal number"), value)
        }),
    }
}

/// A `!` before the first word negates them all, and may be repeated before the others.
fn any_of(value: &str, table: &[(&str, u16)]) -> Parsed<(Vec<u16>, bool)> {
    let negated = negation(unquoted(value)).0;
    let words = unquoted(value).split([',', '|']).map(|word| match negation(word.trim()) {
        (this, word) if negated || !this => choice(word, table),
        _ => Err("a \"!\" must stand before its first word, and negates all".into()),
    });
    Ok((words.collect::<Parsed<_>>()?, negated))
}
