//! The categories of `iprep`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sanitizer_indicators::read::reputation::{self, Scores};
use sanitizer_indicators::read::{Error, Format};
use sanitizer_indicators::{Definition, Kind, List};
use sanitizer_text::{printable, quoted};

use super::Lists;
use super::survey::CATEGORIES_FILE;
use crate::values::Parsed;

#[derive(Default)]
pub struct Categories {
    /// Those of each `categories.txt`: that file, and the category's number in it.
    numbered: BTreeMap<String, (PathBuf, u8)>,
    /// Of the reputation files in each folder.
    scores: BTreeMap<PathBuf, Scores>,
    /// Those that are a `NAME.list` of addresses.
    filed: BTreeMap<String, PathBuf>,
}

impl Categories {
    pub fn has(&self, name: &str) -> bool {
        self.numbered.contains_key(name) || self.filed.contains_key(name)
    }

    /// `is_numbered`: there is a `categories.txt` beside the file.
    fn add(&mut self, path: &Path, text: &str, is_numbered: bool) -> Result<(), Error> {
        if path.ends_with(CATEGORIES_FILE) {
            for (name, number) in reputation::categories(text)? {
                self.numbered.entry(name).or_insert((path.into(), number));
            }
        } else if is_numbered && reputation::has_categories(text) {
            self.scores.entry(path.with_file_name("")).or_default().read(text)?;
        } else {
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            self.filed.entry(name.into()).or_insert(path.into());
        }
        Ok(())
    }
}

impl Lists {
    pub(super) fn categories(&mut self) -> Parsed<&Categories> {
        let read = || {
            let mut categories = Categories::default();
            for (path, text) in self.files.iter().filter(|it| self.survey.is_of_reputation(it.0)) {
                let is_numbered = self.files.contains_key(&path.with_file_name(CATEGORIES_FILE));
                categories.add(path, text, is_numbered).map_err(in_file(path))?;
            }
            Ok(categories)
        };
        self.categories.get_or_insert_with(read).as_ref().map_err(Clone::clone)
    }

    pub(super) fn read_category(&mut self, name: &str) -> Parsed<Arc<List>> {
        let categories = self.categories()?;
        let (path, table) = match (categories.numbered.get(name), categories.filed.get(name)) {
            (Some((path, _)), Some(other)) => {
                let [path, other] = [path, other].map(|it| printable(&it.to_string_lossy()));
                return Err(format!("both {path} and {other} define {}; keep one", quoted(name)));
            }
            (Some((path, number)), None) => {
                let Some(scores) = categories.scores.get(&path.with_file_name("")) else {
                    let cause = "no *.list beside it has lines of ADDRESS,CATEGORY,SCORE";
                    return Err(in_file(path)(Error::File(cause.into())));
                };
                (path.clone(), scores.table(*number).map(Arc::new))
            }
            (None, Some(path)) => {
                let path = path.clone();
                let table = self.registry.read(Kind::Ip, &Format::Csv, &self.files[&path]);
                (path, table)
            }
            (None, None) => {
                return Err(format!(
                    "there is no category {}; it must be in a {CATEGORIES_FILE} beside the rule, \
                     or be a file NAME.list there, or a set as in @NAME",
                    quoted(name)
                ));
            }
        };
        let file = path.to_string_lossy().into();
        let definition = Definition { file, ..Definition::new(name, Kind::Ip) };
        Ok(self.registry.list(definition, table.map_err(in_file(&path))?))
    }
}

fn in_file(path: &Path) -> impl Fn(Error) -> String {
    move |error| format!("{}: {error}", printable(&path.to_string_lossy()))
}
