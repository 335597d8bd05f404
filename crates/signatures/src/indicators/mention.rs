//! The values of the keywords that name a list.

use std::path::{Component, Path, PathBuf};

use sanitizer_indicators::Kind;
use sanitizer_indicators::read::reputation::MAX_SCORE;
use sanitizer_indicators::read::{Format, Json};
use sanitizer_text::{is_unprintable, quoted};

use crate::values::{
    Parsed, arguments, choice, comparison, expected, first_word, negation, number, quantity,
    set_once, unquoted,
};
use crate::{Ends, LookupTest};

const MAX_NAME_BYTES: usize = 64;

/// What one option says of a list, and asks of it.
#[derive(Clone)]
pub struct Mention {
    pub name: String,
    pub test: LookupTest,
    pub kind: Option<Kind>,
    /// Within the folder of the rule.
    pub load: Option<PathBuf>,
    pub save: Option<PathBuf>,
    pub format: Format,
    pub memcap: Option<usize>,
    pub context_key: Option<String>,
    pub tries_parents: bool,
}

impl Mention {
    fn new(name: &str, test: LookupTest) -> Self {
        let (kind, load, save, format, memcap, context_key, tries_parents) = Default::default();
        Self {
            name: name.into(),
            test,
            kind,
            load,
            save,
            format,
            memcap,
            context_key,
            tries_parents,
        }
    }

    pub fn dataset(value: &str) -> Parsed<Self> {
        use LookupTest::{IsNotSet, IsSet, Set, Unset};
        let commands = [("isset", IsSet), ("isnotset", IsNotSet), ("set", Set), ("unset", Unset)];
        let mut parts = arguments(unquoted(value));
        let test = choice(parts.next().unwrap_or_default(), &commands)?;
        let mention = Self::new(name(parts.next())?, test).with_settings(parts)?;
        match mention.test {
            Set | Unset if mention.tries_parents || matches!(mention.format, Format::Json(_)) => {
                Err("only isset and isnotset can have `match subdomain` or JSON".into())
            }
            _ => Ok(mention),
        }
    }

    pub fn datarep(value: &str) -> Parsed<Self> {
        let mut parts = arguments(unquoted(value));
        let name = name(parts.next())?;
        let test = score(parts.next(), parts.next(), u16::MAX)?;
        Self::new(name, test).with_settings(parts)
    }

    pub fn iprep(value: &str) -> Parsed<(Ends, Self)> {
        use Ends::{Both, Destination, Either, Source};
        let ends = [("src", Source), ("dst", Destination), ("any", Either), ("both", Both)];
        let mut parts = arguments(unquoted(value));
        let ends = choice(parts.next().unwrap_or_default(), &ends)?;
        let name = name(parts.next())?;
        let test = match parts.next() {
            Some("isset") => LookupTest::IsSet,
            Some("isnotset") => LookupTest::IsNotSet,
            operator => score(operator, parts.next(), MAX_SCORE)?,
        };
        match parts.next() {
            Some(rest) => Err(expected("nothing more", rest)),
            None => Ok((ends, Self::new(name, test))),
        }
    }

    /// `filemd5` and its kin. The list is named after its file.
    pub fn checksums(kind: Kind, value: &str) -> Parsed<Self> {
        let (is_negated, file) = negation(unquoted(value));
        let file = file_name(file)?;
        let test = if is_negated { LookupTest::IsNotSet } else { LookupTest::IsSet };
        let mention = Self::new(&file.to_string_lossy(), test);
        Ok(Self { kind: Some(kind), load: Some(file), format: Format::Checksums, ..mention })
    }

    fn with_settings<'a>(mut self, settings: impl Iterator<Item = &'a str>) -> Parsed<Self> {
        let (mut format, mut json) = (None, Json::default());
        for setting in settings.filter(|setting| !setting.is_empty()) {
            match first_word(setting) {
                ("type", kind) => {
                    let unknown = || expected("the type string, md5, sha256, ipv4 or ip", kind);
                    set_once(&mut self.kind, Kind::named(kind).ok_or_else(unknown)?)?;
                }
                ("load", file) => set_once(&mut self.load, file_name(file)?)?,
                ("save", file) => set_once(&mut self.save, file_name(file)?)?,
                ("state", file) => {
                    set_once(&mut self.load, file_name(file)?)?;
                    set_once(&mut self.save, file_name(file)?)?;
                }
                ("memcap", size) => {
                    let bytes = quantity(&size.replace(' ', ""), u64::MAX)?;
                    self.memcap = Some(bytes as usize).filter(|&bytes| bytes > 0);
                }
                // Tables size themselves.
                ("hashsize", size) => _ = quantity(size, u64::MAX)?,
                ("format", name) => set_once(&mut format, name)?,
                ("value_key", key) => json.value_key = unquoted(key).into(),
                ("array_key", key) => json.array_key = unquoted(key).into(),
                ("remove_key", "") => json.removes_key = true,
                ("context_key", key) => set_once(&mut self.context_key, unquoted(key).into())?,
                ("match", "subdomain") => self.tries_parents = true,
                _ => return Err(expected("a setting such as type, load or state", setting)),
            }
        }
        self.format = match format.unwrap_or(if json.value_key.is_empty() { "csv" } else { "json" })
        {
            "csv" => Format::Csv,
            "base64" => Format::Base64,
            "text" => Format::Text,
            "json" | "ndjson" if json.value_key.is_empty() || self.context_key.is_none() => {
                return Err("JSON needs a value_key and a context_key".into());
            }
            "json" | "ndjson" if self.save.is_some() => return Err("JSON is not saved".into()),
            "json" => Format::Json(json),
            "ndjson" => Format::Json(Json { is_line_by_line: true, ..json }),
            other => return Err(expected("the format csv, json, ndjson, text or base64", other)),
        };
        Ok(self)
    }

    /// Whether it has more to say of the list than its type.
    pub fn has_files(&self) -> bool {
        self.load.is_some() || self.save.is_some()
    }
}

fn name(text: Option<&str>) -> Parsed<&str> {
    let text = text.unwrap_or_default();
    let is_plain = !text.contains(|it: char| it.is_whitespace() || is_unprintable(it));
    match text.len() {
        1..=MAX_NAME_BYTES if is_plain => Ok(text),
        _ if is_plain && text.starts_with('@') => Ok(text),
        _ => {
            Err(expected(&format!("a name of up to {MAX_NAME_BYTES} bytes, without spaces"), text))
        }
    }
}

fn score(operator: Option<&str>, score: Option<&str>, largest: u16) -> Parsed<LookupTest> {
    let operators = ["<", "<=", ">", ">=", "=", "==", "!="].map(|it| (it, it));
    let operator = choice(operator.unwrap_or_default(), &operators)?;
    let score = number(score.unwrap_or_default(), 0..=largest)?;
    comparison(&format!("{operator}{score}"), u16::MAX.into()).map(LookupTest::Score)
}

/// Whoever writes a rule must not learn of other files, nor change them.
fn file_name(text: &str) -> Parsed<PathBuf> {
    let parts = Path::new(unquoted(text)).components().filter(|part| *part != Component::CurDir);
    match parts.clone().all(|part| matches!(part, Component::Normal(_))) {
        true if parts.clone().next().is_none() => Err(expected("the name of a file", text)),
        true => Ok(parts.collect()),
        false => Err(format!(
            "{} leaves the folder of the rule; put the list beside the rule, and name it from there",
            quoted(text)
        )),
    }
}
