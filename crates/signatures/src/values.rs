//! The small pieces that the values of options are made of.

use std::ops::RangeInclusive;

use sanitizer_text::quoted;

use crate::Numbers;

/// The error says what is wrong with a value. The caller adds whose value it is.
pub type Parsed<T = ()> = Result<T, String>;

pub fn expected(what: &str, found: &str) -> String {
    match found {
        "" => format!("expected {what}, but found nothing"),
        _ => format!("expected {what}, but found {}", quoted(found)),
    }
}

/// Looks a word up, whatever its case.
pub fn find<T: Copy>(word: &str, table: &[(&str, T)]) -> Option<T> {
    table.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|&(_, value)| value)
}

/// Like [`find`], with an error that lists the choices.
pub fn choice<T: Copy>(word: &str, table: &[(&str, T)]) -> Parsed<T> {
    find(word, table).ok_or_else(|| {
        let names: Vec<_> = table.iter().map(|&(name, _)| name).collect();
        expected(&format!("one of {}", names.join(" ")), word)
    })
}

/// Fills a setting that may be given only once.
pub fn set_once<T>(setting: &mut Option<T>, value: T) -> Parsed {
    setting.replace(value).map_or(Ok(()), |_| Err("a setting is given twice".into()))
}

/// The trimmed parts between commas.
pub fn arguments(text: &str) -> impl Iterator<Item = &str> {
    without_last_comma(text).split(',').map(str::trim)
}

pub fn without_last_comma(text: &str) -> &str {
    text.trim_end().strip_suffix(',').unwrap_or(text)
}

/// The value of a setting with this name: `count 5`, `count:5` or `count5`.
pub fn after_name<'a>(setting: &'a str, name: &str) -> Option<&'a str> {
    let (start, value) = setting.trim().split_at_checked(name.len())?;
    // Two colons begin an IPv6 address.
    let value = value.strip_prefix([':', '=']).filter(|it| !it.starts_with(':')).unwrap_or(value);
    start.eq_ignore_ascii_case(name).then(|| value.trim_start())
}

/// The value of each of these settings, which may come in any order or be left out.
pub fn settings<'a, const N: usize>(
    text: &'a str,
    names: [&str; N],
) -> Parsed<[Option<&'a str>; N]> {
    let mut values = [None; N];
    for setting in arguments(text).filter(|setting| !setting.is_empty()) {
        let mut named = names.iter().zip(&mut values);
        let found = named.find_map(|(name, slot)| Some((slot, after_name(setting, name)?)));
        let (slot, value) =
            found.ok_or_else(|| expected(&format!("one of {}", names.join(" ")), setting))?;
        set_once(slot, value)?;
    }
    Ok(values)
}

/// The first word and what follows it, as in `count 5`.
pub fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim()))
}

/// Whether the text begins with `!`, and the rest.
pub fn negation(text: &str) -> (bool, &str) {
    text.strip_prefix('!').map_or((false, text), |rest| (true, rest.trim_start()))
}

/// The index of the quote that closes the one at the start.
pub fn closing_quote(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let mut index = 1;
    loop {
        index += memchr::memchr2(b'"', b'\\', bytes.get(index..)?)?;
        if bytes[index] == b'"' {
            return Some(index);
        }
        index += 2;
    }
}

/// What is between the quotes at the start, still escaped, and what follows them.
pub fn leading_string(text: &str) -> Parsed<(&str, &str)> {
    let end = closing_quote(text).filter(|_| text.starts_with('"'));
    let end = end.ok_or_else(|| expected("text in double quotes", text))?;
    Ok((&text[1..end], text[end + 1..].trim_start()))
}

/// Like [`leading_string`], where nothing may follow.
pub fn string(text: &str) -> Parsed<&str> {
    match leading_string(text)? {
        (string, "") => Ok(string),
        (_, rest) => Err(expected("\";\" after the closing quote", rest)),
    }
}

/// The text without its quotes, if it has them.
pub fn unquoted(text: &str) -> &str {
    text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(text)
}

/// A decimal or `0x` hexadecimal number within `range`.
pub fn number<T>(text: &str, range: RangeInclusive<T>) -> Parsed<T>
where
    T: TryFrom<i128> + PartialOrd + std::fmt::Display,
{
    let parsed = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => i128::from_str_radix(digits, 16),
        None => text.parse(),
    };
    let value = parsed.ok().and_then(|value| T::try_from(value).ok());
    value.filter(|value| range.contains(value)).ok_or_else(|| {
        expected(&format!("a number from {} to {}", range.start(), range.end()), text)
    })
}

/// The number that a text is to C, if a leading zero makes it octal.
pub fn octal(text: &str) -> Option<i64> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    Some(sign * i64::from(u32::from_str_radix(digits.strip_prefix('0')?, 8).ok()?))
}

/// A number, perhaps with a unit such as `kb` or `MiB`.
pub fn quantity(text: &str, largest: u64) -> Parsed<u64> {
    let units = [("kb", 10), ("kib", 10), ("mb", 20), ("mib", 20), ("gb", 30), ("gib", 30)];
    let text = text.trim();
    let digits = text.trim_end_matches(char::is_alphabetic);
    match find(&text[digits.len()..], &units) {
        Some(shift) => Ok(number(digits, 0..=largest >> shift)? << shift),
        None => number(text, 0..=largest),
    }
}

/// What is before an operator, the operator, and what follows it. Only the last is always there.
pub fn split_comparison(text: &str) -> (&str, &str, &str) {
    const SIGNS: [char; 5] = ['<', '>', '=', '!', '-'];
    let (left, rest) = text.split_at(text.find(SIGNS).unwrap_or(0));
    let right = rest.trim_start_matches(SIGNS);
    (left, &rest[..rest.len() - right.len()], right)
}

/// `5`, `!5`, `<5`, `>=5`, `1<>5` and `1-5` (both without their ends), or `1<=>5` (with them). A
/// range may be negated too.
pub fn comparison(text: &str, largest: u64) -> Parsed<Numbers> {
    let bound = |text| quantity(text, largest).map(i128::from);
    let (negated, text) = negation(text);
    let (left, operator, right) = split_comparison(text);
    let (min, max) = match (left, operator) {
        ("", "" | "=" | "==") => (bound(right)?, bound(right)?),
        ("", "<") => (0, bound(right)? - 1),
        ("", "<=") => (0, bound(right)?),
        ("", ">") => (bound(right)? + 1, largest.into()),
        ("", ">=") => (bound(right)?, largest.into()),
        (_, "<>" | "-") => (bound(left)? + 1, bound(right)? - 1),
        (_, "<=>") => (bound(left)?, bound(right)?),
        _ => return Err(expected("a comparison such as 5, !5, <5, >=5 or 1<>5", text)),
    };
    if min > max {
        return Err(format!("no number fits {}", quoted(text)));
    }
    Ok(Numbers { min: min as u64, max: max as u64, negated })
}

/// A comparison, or `&MASK=VALUE` or `&MASK!=VALUE`.
pub fn masked_comparison(text: &str, largest: u64) -> Parsed<(Option<u64>, Numbers)> {
    let text = unquoted(text).trim();
    let Some(masked) = text.strip_prefix('&') else {
        return Ok((None, comparison(text, largest)?));
    };
    let operator = masked.find(['!', '=']).ok_or_else(|| expected("&MASK=VALUE", text))?;
    let (mask, test) = masked.split_at(operator);
    Ok((Some(quantity(mask, largest)?), comparison(test, largest)?))
}
