//! One setting's value, as words of a command line.

use std::any::TypeId;
use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use clap::builder::PossibleValue;
use clap::{Arg, ArgAction, Command};
use sanitizer_text::quoted;
use sanitizer_text::unknown;
use toml::Spanned;
use toml::de::DeValue;

use super::Mistake;

const UNIX: &str = "unix:";

/// Relative paths are taken from `folder`.
pub fn words(
    flag: &Arg,
    name: &str,
    value: &Spanned<DeValue>,
    folder: &Path,
) -> Result<Vec<OsString>, Mistake> {
    let mistake = |cause: &str| Mistake { offset: value.span().start, cause: cause.into() };
    if !flag.get_action().takes_values() {
        let is_on = value.get_ref().as_bool().ok_or_else(|| mistake("expected true or false"))?;
        return Ok(is_on.then(|| format!("--{name}").into()).into_iter().collect());
    }
    if flag.get_value_parser().type_id() == TypeId::of::<bool>() {
        let is_on = value.get_ref().as_bool().ok_or_else(|| mistake("expected true or false"))?;
        return Ok(vec![format!("--{name}={is_on}").into()]);
    }
    let items = match value.get_ref().as_array() {
        None => std::slice::from_ref(value),
        Some(_) if !matches!(flag.get_action(), ArgAction::Append) => {
            return Err(mistake("expected one value, not a list"));
        }
        Some(list) if list.is_empty() && !flag.get_default_values().is_empty() => {
            return Err(mistake("the list is empty; for the default, leave the setting out"));
        }
        Some(list) => &list[..],
    };
    let word = |item: &Spanned<DeValue>| {
        let checked = text(item.get_ref()).and_then(|text| {
            check(flag, &text)?;
            Ok(anchor(flag, &text, folder))
        });
        let value = checked.map_err(|cause| Mistake { offset: item.span().start, cause })?;
        Ok([OsStr::new(&format!("--{name}=")), &value].into_iter().collect())
    };
    items.iter().map(word).collect()
}

fn text(value: &DeValue) -> Result<String, String> {
    match value {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map(|number| number.to_string())
            .map_err(|error| error.to_string()),
        DeValue::Float(number) => Ok(number.as_str().into()),
        other => Err(format!("expected a string or a number, not this {}", other.type_str())),
    }
}

/// Tries the flag's own parser now, while the value's line is known.
fn check(flag: &Arg, text: &str) -> Result<(), String> {
    let alone = Arg::new("value")
        .value_parser(flag.get_value_parser().clone())
        .value_delimiter(flag.get_value_delimiter())
        .ignore_case(flag.is_ignore_case_set());
    let Err(error) = Command::new("").arg(alone).try_get_matches_from(["", "--", text]) else {
        return Ok(());
    };
    let choices = flag.get_possible_values();
    Err(match error.source() {
        Some(cause) => format!("{}: {cause}", quoted(text)),
        None if choices.is_empty() => format!("{} is not a valid value", quoted(text)),
        None => unknown("value", text, choices.iter().map(PossibleValue::get_name)),
    })
}

fn anchor(flag: &Arg, text: &str, folder: &Path) -> OsString {
    if flag.get_value_parser().type_id() == TypeId::of::<PathBuf>() {
        return folder.join(text).into();
    }
    // An address, perhaps with a name in front of it.
    match text.split_once(UNIX) {
        Some((name, path)) if name.is_empty() || name.ends_with('=') => {
            let path = folder.join(path.strip_prefix("//").unwrap_or(path));
            [OsStr::new(name), OsStr::new(UNIX), path.as_os_str()].into_iter().collect()
        }
        _ => text.into(),
    }
}
