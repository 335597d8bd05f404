//! `requires`, by which a rule says which engines are to skip it.

use sanitizer_text::quoted;

use super::Keyword::Valued;
use super::{Table, look_up};
use crate::Reason;
use crate::options::RuleOption;
use crate::values::{Parsed, arguments, choice, expected, number};

/// [`check`] reads it, before any other part of the rule.
pub const KEYWORDS: Table = &[("requires", Valued(|_, _| Ok(())))];

/// The release of Suricata whose rule language this is.
const VERSION: [u8; 3] = [8, 0, 9];
const FEATURES: [&str; 2] = ["ja3", "ja4"];

/// The rest of a rule that is meant for another engine need not make sense to this one.
pub fn check(options: &[RuleOption]) -> Result<(), Reason> {
    let all = options.iter().filter(|option| matches!(option.keyword, Some(("requires", _))));
    for requirement in all.flat_map(|option| arguments(option.value)) {
        if !is_met(requirement).map_err(Reason::invalid("requires"))? {
            return Err(Reason::Unmet(quoted(requirement)));
        }
    }
    Ok(())
}

fn is_met(requirement: &str) -> Parsed<bool> {
    let is_in_name = |it: char| it.is_alphanumeric() || "-_".contains(it);
    let value = requirement.trim_start_matches(is_in_name);
    match (&requirement[..requirement.len() - value.len()], value.trim()) {
        ("", _) => Err(expected("version, feature or keyword", requirement)),
        ("version", ranges) => ranges.split('|').try_fold(false, |met, it| Ok(met | holds(it)?)),
        ("feature", name) => Ok(FEATURES.contains(&name)),
        ("keyword", name) => Ok(look_up(name).is_some()),
        // A kind of requirement that later releases add.
        _ => Ok(false),
    }
}

/// Whether the version is within all of some bounds, such as `>= 7.0.3 < 8`.
fn holds(bounds: &str) -> Parsed<bool> {
    use std::cmp::Ordering::{Equal, Greater, Less};
    let operators =
        [("<", [Less; 2]), ("<=", [Less, Equal]), (">", [Greater; 2]), (">=", [Greater, Equal])];
    let (mut rest, mut all_hold) = (bounds.trim_start(), true);
    loop {
        let (operator, after) = rest.split_at(rest.find(|it| !"<>=".contains(it)).unwrap_or(0));
        let (bound, after) = after.split_at(after.find(['<', '>']).unwrap_or(after.len()));
        all_hold &= choice(operator, &operators)?.contains(&VERSION.cmp(&version(bound)?));
        if after.is_empty() {
            return Ok(all_hold);
        }
        rest = after;
    }
}

/// A missing part is 0, and a suffix such as `-dev` does not count.
fn version(text: &str) -> Parsed<[u8; 3]> {
    let mut version = [0; 3];
    let parts = text.split('-').next().unwrap_or_default().trim().splitn(3, '.');
    for (slot, part) in version.iter_mut().zip(parts) {
        *slot = number(part, 0..=u8::MAX)?;
    }
    Ok(version)
}
