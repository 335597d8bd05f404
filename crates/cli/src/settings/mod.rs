//! A TOML file whose keys are a program's long flags. It is turned into words of the command line,
//! so clap alone knows the settings, their defaults and what they require of each other.

#[cfg(test)]
mod tests;
mod value;

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, Command};
use sanitizer_text::{NOT_UTF8, is_damaged, line_of, stray_character, unknown};
use toml::de::DeTable;

const CONFIG: &str = "config";

// A doc comment here would become the help of each command that has the flag.
#[derive(clap::Args)]
#[group(skip)]
pub struct Config {
    /// A TOML file whose keys are the names of the flags; a flag wins over its key
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
#[error("{}{}: {cause}", path.display(), line.map_or(String::new(), |line| format!(":{line}")))]
pub struct Error {
    path: PathBuf,
    line: Option<usize>,
    cause: String,
}

/// An error in the settings file, with its offset.
struct Mistake {
    offset: usize,
    cause: String,
}

struct Setting {
    flag: String,
    words: Vec<OsString>,
}

/// If the command line in `words` names a settings file, adds that file's settings to `words` and
/// returns its path.
///
/// The file always describes the program itself. A subcommand takes what it has flags for.
pub fn insert(program: &Command, words: &mut Vec<OsString>) -> Result<Option<PathBuf>, Error> {
    // Errors in the command line are reported later, by the real parse.
    let Ok(matches) = program.clone().ignore_errors(true).try_get_matches_from(&*words) else {
        return Ok(None);
    };
    let mut program = program.clone();
    program.build();
    let chosen = matches
        .subcommand()
        .and_then(|(name, given)| Some((program.find_subcommand(name)?, given)));
    let (command, given) = chosen.unwrap_or((&program, &matches));
    let Ok(Some(path)) = given.try_get_one::<PathBuf>(CONFIG) else { return Ok(None) };

    let is_open = |flag: &Arg| {
        given.value_source(flag.get_id().as_str()).is_none_or(|it| it == ValueSource::DefaultValue)
    };
    let applies = |setting: &Setting| find(command, &setting.flag).is_some_and(is_open);
    words.extend(read(&program, path)?.into_iter().filter(applies).flat_map(|it| it.words));
    Ok(Some(path.clone()))
}

fn flags(command: &Command) -> impl Iterator<Item = (&str, &Arg)> {
    let named = command.get_arguments().filter_map(|flag| Some((flag.get_long()?, flag)));
    named.filter(|(name, _)| ![CONFIG, "help", "version"].contains(name))
}

fn find<'a>(command: &'a Command, wanted: &str) -> Option<&'a Arg> {
    flags(command).find(|(name, _)| *name == wanted).map(|(_, flag)| flag)
}

fn read(program: &Command, path: &Path) -> Result<Vec<Setting>, Error> {
    let error = |line, cause| Error { path: path.to_owned(), line, cause };
    let text = sanitizer_files::read_commented_text(path)
        .map_err(|cause| error(None, cause.to_string()))?;
    parse(program, &text, path.parent().unwrap_or(path))
        .map_err(|Mistake { offset, cause }| error(Some(line_of(text.as_bytes(), offset)), cause))
}

fn not_toml(text: &str, error: &toml::de::Error) -> Mistake {
    let offset = error.span().map_or(0, |span| span.start);
    // The TOML parser does not point at a stray character, but at the word or key around it or
    // after it.
    let line = text.split('\n').nth(line_of(text.as_bytes(), offset) - 1).unwrap_or_default();
    // In a string or a comment, such a character may be meant.
    let code = line.split(['#', '"', '\'']).next().unwrap_or_default();
    let stray = code.char_indices().find_map(|(index, _)| stray_character(&code[index..]));
    Mistake { offset, cause: format!("not TOML: {}", stray.as_deref().unwrap_or(error.message())) }
}

fn parse(program: &Command, text: &str, folder: &Path) -> Result<Vec<Setting>, Mistake> {
    let table = DeTable::parse(text).map_err(|error| not_toml(text, &error))?;
    let mut entries: Vec<_> = table.get_ref().iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);

    let (mut settings, mut seen) = (Vec::new(), HashSet::new());
    for (key, value) in entries {
        let mistake = |cause| Mistake { offset: key.span().start, cause };
        if value.get_ref().is_table() {
            return Err(mistake("settings have no sections or tables; write KEY = VALUE".into()));
        }
        let name = key.get_ref().replace('_', "-");
        let flag = find(program, &name).ok_or_else(|| {
            mistake(unknown("setting", key.get_ref(), flags(program).map(|(name, _)| name)))
        })?;
        if !seen.insert(name.clone()) {
            return Err(mistake(format!("{name} is set twice")));
        }
        let words = value::words(flag, &name, value, folder)
            .map_err(|it| Mistake { cause: format!("{name}: {}", it.cause), ..it })?;
        if words.iter().any(|word| is_damaged(&word.to_string_lossy())) {
            return Err(mistake(format!("{name}: {NOT_UTF8}")));
        }
        settings.push(Setting { flag: name, words });
    }
    Ok(settings)
}
