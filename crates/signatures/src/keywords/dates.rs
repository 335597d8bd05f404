//! Comparisons with dates, for the validity of certificates.

use time::{Date, Month};

use crate::values::{Parsed, expected, unquoted};
use crate::{Field, Numbers};

/// `DATE`, `<DATE`, `>=DATE` or `DATE<>DATE`, as values of a [time](Field::time).
pub fn comparison(text: &str) -> Parsed<Numbers> {
    let text = unquoted(text).trim();
    let usage = || {
        expected("a comparison with a date, such as >2015 or 2015-01-31<>2016-06-01T12:00", text)
    };
    let time = |date: &str| seconds(date.trim()).map(Field::time).ok_or_else(usage);
    let date = text.trim_start_matches(['<', '>', '=']);
    let (min, max) = match (&text[..text.len() - date.len()], date.split_once("<>")) {
        ("", Some((first, last))) => (time(first)? + 1, time(last)? - 1),
        ("" | "=", None) => (time(date)?, time(date)?),
        ("<", None) => (0, time(date)? - 1),
        ("<=", None) => (0, time(date)?),
        (">", None) => (time(date)? + 1, u64::MAX),
        (">=", None) => (time(date)?, u64::MAX),
        _ => return Err(usage()),
    };
    if min > max { Err(usage()) } else { Ok(Numbers { min, max, negated: false }) }
}

/// Of a time in UTC, from which the later parts may be left out. Digits alone are seconds since
/// 1970, unless they are four.
fn seconds(text: &str) -> Option<i64> {
    if text.len() != 4 && text.bytes().all(|byte| byte.is_ascii_digit()) {
        return text.parse().ok();
    }
    let (year, rest) = text.trim_end_matches('Z').split_at_checked(4)?;
    let mut parts = [1, 1, 0, 0, 0];
    for (place, part) in rest.split(['-', 'T', ' ', ':']).skip(1).enumerate() {
        *parts.get_mut(place)? = part.parse().ok()?;
    }
    let [month, day, hour, minute, second] = parts;
    let date = Date::from_calendar_date(year.parse().ok()?, Month::try_from(month).ok()?, day);
    let is_whole_year = rest.is_empty() || rest.starts_with('-');
    Some(
        date.ok()
            .filter(|_| is_whole_year)?
            .with_hms(hour, minute, second)
            .ok()?
            .assume_utc()
            .unix_timestamp(),
    )
}
