//! A first pass over the rules, which finds the files that are their lists.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use sanitizer_indicators::Kind;

use super::Mention;
use crate::load::Content;
use crate::statements::{commented_rules, statements};
use crate::{Source, options};

pub const CATEGORIES_FILE: &str = "categories.txt";
/// Beside the rules, it may hold the files of `iprep` too.
pub const REPUTATION_FOLDER: &str = "iprep";
const KEYWORD_STARTS: [&str; 5] = ["dataset", "datarep", "iprep", "filemd5", "filesha"];

#[derive(Default)]
pub struct Survey {
    /// Those that rules name, each with the folder of its rule.
    pub files: BTreeMap<PathBuf, PathBuf>,
    /// Those of the rules with `iprep`.
    pub reputation_folders: BTreeSet<PathBuf>,
    /// By name, what defines each list, with the folder of its rule: the first mention with files,
    /// or else the first with a type.
    pub definitions: BTreeMap<String, (Mention, PathBuf)>,
}

impl Survey {
    /// The rules that are commented out count too, since an override can turn them on.
    pub fn of<'a>(sources: impl IntoIterator<Item = &'a Source>) -> Self {
        let mut survey = Self::default();
        let sources = sources.into_iter().filter(|source| source.holds_rules());
        // A list is then known for one before its turn comes.
        let (sure, others): (Vec<_>, Vec<_>) = sources.partition(|it| is_rule_file(&it.name));
        for source in sure.into_iter().chain(others) {
            if survey.is_list(&source.name) || !has_keyword(&source.text) {
                continue;
            }
            let rules = statements(&source.text).map(|rule| (rule, true));
            let rules = rules.chain(commented_rules(&source.text).map(|rule| (rule, false)));
            for (rule, is_on) in rules.filter(|(rule, _)| has_keyword(&rule.text)) {
                survey.note(&rule.text, &folder_of(&source.name), is_on);
            }
        }
        survey
    }

    /// Whatever is wrong with the rule is reported when it is loaded.
    fn note(&mut self, rule: &str, folder: &Path, is_on: bool) {
        let options = rule.split_once('(').and_then(|(_, body)| options::split(body).ok());
        for option in options.into_iter().flatten() {
            let (mention, defines) = match option.keyword.map_or("", |(name, _)| name) {
                "dataset" => (Mention::dataset(option.value), is_on),
                "datarep" => (Mention::datarep(option.value), is_on),
                "filemd5" | "filesha1" | "filesha256" => {
                    (Mention::checksums(Kind::Md5, option.value), false)
                }
                "iprep" if !option.value.contains('@') => {
                    self.reputation_folders.insert(folder.into());
                    continue;
                }
                _ => continue,
            };
            let Ok(mention) = mention else { continue };
            let file = mention.load.as_ref().map(|file| (folder.join(file), folder.into()));
            self.files.extend(file);
            let is_better = match self.definitions.get(&mention.name) {
                Some((known, _)) => mention.has_files() && !known.has_files(),
                None => true,
            };
            if defines && is_better && mention.kind.is_some() {
                self.definitions.insert(mention.name.clone(), (mention, folder.into()));
            }
        }
    }

    /// No rule can have another's file taken for a list.
    pub fn is_list(&self, name: &str) -> bool {
        let path = plain(name);
        let is_plain_file = Content::of_path(name) == Content::Rules && !is_rule_file(name);
        is_plain_file && (self.files.contains_key(&path) || self.is_of_reputation(&path))
    }

    /// Whether it is a `categories.txt` or a `*.list` that `iprep` reads.
    pub fn is_of_reputation(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let folder = path.parent().unwrap_or(path);
        let outer = folder.parent().filter(|_| folder.ends_with(REPUTATION_FOLDER));
        (name == CATEGORIES_FILE || (name.ends_with(".list") && !name.starts_with('.')))
            && !self.files.contains_key(path)
            && outer.into_iter().chain([folder]).any(|it| self.reputation_folders.contains(it))
    }
}

fn has_keyword(text: &str) -> bool {
    KEYWORD_STARTS.iter().any(|it| memchr::memmem::find(text.as_bytes(), it.as_bytes()).is_some())
}

pub fn is_rule_file(name: &str) -> bool {
    Path::new(name).extension().is_some_and(|ending| ending.eq_ignore_ascii_case("rules"))
}

/// A path in the one spelling by which lists are found.
pub fn plain(name: impl AsRef<Path>) -> PathBuf {
    name.as_ref().components().filter(|part| *part != Component::CurDir).collect()
}

pub fn folder_of(name: &str) -> PathBuf {
    plain(name).parent().map(Path::to_owned).unwrap_or_default()
}
