//! The indicator lists of one load. A list is read when the first rule needs it.

mod categories;
mod mention;
pub mod survey;
mod warnings;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sanitizer_indicators::limits::LISTS;
use sanitizer_indicators::read::Format;
use sanitizer_indicators::{Definition, Kind, List, Registry, Table};
use sanitizer_policy::{DEFAULT_OWNER, validate_owner, validate_set_name};
use sanitizer_text::{printable, quoted};

use self::categories::Categories;
pub use self::mention::Mention;
use self::survey::{Survey, plain};
use crate::values::Parsed;
use crate::{Indicators, LookupTest, Source};

#[derive(Default)]
pub struct Lists {
    registry: Arc<Registry>,
    survey: Survey,
    /// The sources that are lists.
    files: BTreeMap<PathBuf, Arc<str>>,
    /// By name. A list that cannot be read is tried only once.
    read: BTreeMap<String, Parsed<Arc<List>>>,
    categories: Option<Parsed<Categories>>,
}

impl Lists {
    pub fn new(sources: &[&Source], registry: Arc<Registry>) -> Self {
        let survey = Survey::of(sources.iter().copied());
        let files = sources.iter().filter(|source| survey.is_list(&source.name));
        let files = files.map(|source| (plain(&source.name), source.text.clone())).collect();
        Self { registry, survey, files, ..Self::default() }
    }

    pub fn has_file(&self, source: &Source) -> bool {
        self.survey.is_list(&source.name)
    }

    /// In the order of their names.
    pub fn all(&self) -> Vec<Arc<List>> {
        self.read.values().flatten().cloned().collect()
    }

    /// For `dataset` and `datarep`. `folder` is that of the rule.
    pub fn dataset(&mut self, mention: &Mention, folder: &Path) -> Parsed<Indicators> {
        if let Some(set) = self.set(mention) {
            return set;
        }
        let name = &mention.name;
        let (defining, its_folder) = match self.survey.definitions.get(name) {
            Some((defining, folder)) => (defining.clone(), folder.clone()),
            None => (mention.clone(), folder.into()),
        };
        let list = self.define(name, |lists| lists.read(&defining, &its_folder))?;
        let Definition { kind, file, format, is_saved, .. } = &list.definition;
        let keys = |format: &Format| match format {
            Format::Json(json) => Some((json.array_key.clone(), json.value_key.clone())),
            _ => None,
        };
        let is_other = |own: &PathBuf| {
            folder.join(own) != Path::new(file) || keys(&mention.format) != keys(format)
        };
        if mention.kind.is_some_and(|own| own != *kind) {
            Err(format!("another rule gives {} the type {}", quoted(name), kind.name()))
        } else if mention.load.as_ref().is_some_and(is_other)
            || (mention.save.is_some() && !is_saved)
        {
            Err(format!(
                "another rule reads {} otherwise; give each list its own name",
                quoted(name)
            ))
        } else if mention.tries_parents && *kind != Kind::String {
            Err("`match subdomain` needs the type string".into())
        } else {
            Ok(Indicators::List(list))
        }
    }

    /// For `filemd5` and its kin. Where two folders have a list of one name, the second goes by its path.
    pub fn checksums(&mut self, mention: &Mention, folder: &Path) -> Parsed<Indicators> {
        let path = folder.join(&mention.name);
        let is_same = |list: &Arc<List>| Path::new(&list.definition.file) == path;
        let is_taken =
            self.read.get(&mention.name).is_some_and(|it| !it.as_ref().is_ok_and(is_same))
                || self.survey.definitions.contains_key(&mention.name);
        let name = if is_taken { Path::new(".").join(&path) } else { mention.name.clone().into() };
        let mention = Mention { name: name.to_string_lossy().into(), ..mention.clone() };
        let list = self.define(&mention.name, |lists| lists.read(&mention, folder))?;
        match Some(list.definition.kind) == mention.kind {
            true => Ok(Indicators::List(list)),
            false => Err(format!("another rule reads it as {}", list.definition.kind.name())),
        }
    }

    /// For `iprep`: a set, a dataset of addresses, or a category.
    pub fn category(&mut self, mention: &Mention) -> Parsed<Indicators> {
        let name = &mention.name;
        if let Some(set) = self.set(mention) {
            return set;
        }
        let is_dataset = self.survey.definitions.contains_key(name);
        if is_dataset && self.categories().is_ok_and(|categories| categories.has(name)) {
            return Err(format!("{} is both a category and a dataset; rename one", quoted(name)));
        }
        let found = match is_dataset {
            true => self.dataset(mention, Path::new(""))?,
            false => Indicators::List(self.define(name, |lists| lists.read_category(name))?),
        };
        match &found {
            Indicators::List(list) if !list.definition.kind.is_address() => {
                Err(format!("the list {} does not hold addresses", quoted(name)))
            }
            _ => Ok(found),
        }
    }

    /// `@NAME` or `@OWNER/NAME`.
    fn set(&self, mention: &Mention) -> Option<Parsed<Indicators>> {
        let name = mention.name.strip_prefix('@')?;
        let (owner, name) = name.split_once('/').unwrap_or((DEFAULT_OWNER, name));
        let is_only_read = !matches!(mention.test, LookupTest::Set | LookupTest::Unset)
            && !mention.has_files()
            && mention.kind.is_none_or(Kind::is_address);
        let checked =
            validate_owner(owner).map_err(|it| it.to_string()).and(validate_set_name(name));
        Some(checked.and_then(|()| match is_only_read {
            true => Ok(Indicators::Set(self.registry.set(owner, name))),
            false => {
                Err("a set holds addresses, has no file, and is changed by `sanctl set`".into())
            }
        }))
    }

    fn define(
        &mut self,
        name: &str,
        read: impl FnOnce(&mut Self) -> Parsed<Arc<List>>,
    ) -> Parsed<Arc<List>> {
        if let Some(list) = self.read.get(name) {
            return list.clone();
        } else if self.read.len() == LISTS {
            return Err(format!("the rules may have at most {LISTS} lists"));
        }
        let list = read(self);
        self.read.insert(name.into(), list.clone());
        list
    }

    fn read(&self, mention: &Mention, folder: &Path) -> Parsed<Arc<List>> {
        let Mention { name, load, save, format, .. } = mention;
        let untyped = || format!("no rule gives {} a type, such as `type string`", quoted(name));
        let mut definition = Definition::new(name, mention.kind.ok_or_else(untyped)?);
        definition.format = format.clone();
        definition.memcap = mention.memcap.unwrap_or(definition.memcap);
        (definition.is_saved, definition.is_restored) =
            (save.is_some(), save.is_some() && load == save);
        let mut table = Arc::new(Table::empty(definition.kind));
        if let Some(path) = load.as_ref().map(|file| folder.join(file)) {
            definition.file = path.to_string_lossy().into();
            let file = printable(&definition.file);
            match self.files.get(&path) {
                Some(text) => {
                    let read = self.registry.read(definition.kind, format, text);
                    table = read.map_err(|error| format!("{file}: {error}"))?;
                }
                None if definition.is_restored => {}
                None => {
                    return Err(format!(
                        "there is no list {file}; it must be a file in the rule's folder, archive \
                         or upload, and no link that leads out of it"
                    ));
                }
            }
        }
        Ok(self.registry.list(definition, table))
    }
}
