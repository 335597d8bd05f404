//! The indicator lists in force, and the API's writes to them. A write is planned, stored, and
//! then applied; it does not wait for a load of signatures.

mod saved;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use sanitizer_api::{ErrorReason, Failure};
use sanitizer_indicators::limits::CHANGES;
use sanitizer_indicators::read::{self, Format};
use sanitizer_indicators::{Definition, Edit, List, Registry, Table};
use sanitizer_text::{quoted, unknown};

use crate::sets::SetsInForce;
use crate::store::{self, IndicatorEdit, Store};
use saved::Saved;

/// A shorter list may lose any share of its entries, as one that is edited by hand does.
const LONG_LIST: usize = 100;

/// The lists of one load of signatures.
#[derive(Clone, Default)]
pub struct Lists {
    /// In the order of their names.
    pub all: Vec<Arc<List>>,
    /// The names of those whose scores some signature compares.
    pub scored: BTreeSet<String>,
}

pub struct Indicators {
    pub registry: Arc<Registry>,
    store: Store,
    in_force: Mutex<Arc<Lists>>,
    saved: Saved,
    /// The API's writers take turns.
    pub turn: Arc<tokio::sync::Mutex<()>>,
}

impl Indicators {
    /// Applies the stored changes, which then wait for the signatures that name their lists.
    pub fn open(
        store: Store,
        state_directory: Option<&Path>,
        sets: SetsInForce,
    ) -> Result<Self, store::Error> {
        let registry = Arc::new(Registry::default());
        registry.use_sets(Box::new(sets));
        for ((name, kind), table) in store.indicator_tables()? {
            registry.bare_list(&name, kind).replace(Some(table.into()));
        }
        for ((name, kind), edit) in store.indicator_changes()? {
            registry.bare_list(&name, kind).apply(vec![edit]);
        }
        let (saved, (in_force, turn)) = (Saved::new(state_directory), Default::default());
        Ok(Self { registry, store, in_force, saved, turn })
    }

    /// These lists are about to be in force. It may wait for the disk.
    pub fn follow(&self, lists: Lists) {
        self.saved.follow(&lists.all);
        *self.in_force.lock() = lists.into();
    }

    /// Writes the `state` and `save` files that are out of date. It may wait for the disk.
    pub fn save(&self) {
        self.saved.write();
        self.registry.prune();
    }

    fn lists(&self) -> Arc<Lists> {
        self.in_force.lock().clone()
    }

    /// Each with whether it is in use. One that is not has only the API's changes.
    pub fn all(&self) -> Vec<(Arc<List>, bool)> {
        let lists = self.lists();
        let mut all = Vec::from_iter(lists.all.iter().map(|list| (list.clone(), true)));
        for (name, kind) in self.registry.changed() {
            if !lists.all.iter().any(|it| it.definition.name == name && it.definition.kind == kind)
            {
                all.push((self.registry.bare_list(&name, kind), false));
            }
        }
        all.sort_by(|(one, _), (other, _)| one.definition.name.cmp(&other.definition.name));
        all
    }

    /// A list that is in use.
    pub fn get(&self, name: &str) -> Result<Arc<List>, Failure> {
        let lists = self.lists();
        let names = lists.all.iter().map(|list| list.definition.name.as_str());
        let found = lists.all.iter().find(|list| list.definition.name == name).cloned();
        found.ok_or_else(|| {
            let cause = match name.strip_prefix('@') {
                Some(_) => format!("{} is a set; use `sanctl set`", quoted(name)),
                None if lists.all.is_empty() => String::from(
                    "no signature has a list; one defines it as in `dataset:isset,NAME,type string`"
                ),
                None => unknown("indicator list", name, names),
            };
            Failure::of_field(ErrorReason::IndicatorListNotFound, "name", cause)
        })
    }

    pub fn edit(&self, author: &str, list: &List, edits: Vec<Edit>) -> Result<(), Failure> {
        let (name, count) = (&list.definition.name, list.changes_after(&edits));
        if count > CHANGES {
            let cause = format!(
                "the list would have {count} added and removed entries, and the limit is {CHANGES}; \
                 replace it whole instead"
            );
            return Err(Failure::of_field(ErrorReason::LimitExceeded, "entries", cause));
        } else if !edits.is_empty() {
            self.store(list, IndicatorEdit::Change(&edits))?;
            tracing::info!(author, entries = edits.len(), "change the indicator list {name:?}");
            list.apply(edits);
            self.saved.write_one(list);
        }
        Ok(())
    }

    /// Reads a text that is to replace a list.
    pub fn read(&self, list: &List, text: &str, is_base64: bool) -> Result<Table, Failure> {
        let Definition { name, kind, format, .. } = &list.definition;
        let has_scores = self.lists().scored.contains(name);
        let format = match format {
            _ if is_base64 => &Format::Base64,
            Format::Json(_) if text.trim_start().starts_with(['[', '{']) => format,
            Format::Checksums => format,
            Format::Text if !has_scores => format,
            _ => &Format::Plain { has_scores },
        };
        read::table(*kind, format, text).map_err(|it| Failure::invalid("content", it.to_string()))
    }

    /// `None` resets the list.
    pub fn replace(&self, author: &str, list: &List, table: Option<Table>) -> Result<(), Failure> {
        self.store(list, IndicatorEdit::Replace(table.as_ref()))?;
        let name = &list.definition.name;
        match table.as_ref().map(Table::len) {
            Some(entries) => tracing::info!(author, entries, "replace the indicator list {name:?}"),
            None => tracing::info!(author, "reset the indicator list {name:?}"),
        }
        list.replace(table.map(Arc::new));
        self.saved.start_over(list);
        Ok(())
    }

    fn store(&self, list: &List, edit: IndicatorEdit) -> Result<(), store::Error> {
        let Definition { name, kind, .. } = &list.definition;
        self.store.check_usable()?;
        self.store.save(&[store::Edit::Indicators { list: name, kind: *kind, edit }])
    }

    pub fn problems(&self) -> Vec<String> {
        let lists = self.lists();
        let full = lists.all.iter().map(|list| (list, list.counts())).filter(|(_, it)| it.is_full);
        let full = full.map(|(list, counts)| {
            format!(
                "the indicator list {} is full, and has forgotten {} entries that rules had set; \
                 raise its memcap, or run `sanctl indicators reset`",
                quoted(&list.definition.name),
                counts.evicted
            )
        });
        full.chain(self.saved.problems()).collect()
    }
}

/// Guards against a download that was cut short.
pub fn check_loss(name: &str, had: usize, has: usize) -> Result<(), Failure> {
    if had < LONG_LIST || has >= had.div_ceil(2) {
        return Ok(());
    }
    let cause = format!(
        "the indicator list {} would lose over half of its entries: it has {had}, and would have \
         {has}. If that is meant, use sanctl's --force",
        quoted(name)
    );
    Err(Failure::new(ErrorReason::SuspectList, cause))
}
