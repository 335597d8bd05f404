//! What lists keep from one load of signatures to the next.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};

use crate::learned::Learned;
use crate::list::Layers;
use crate::read::{self, Error, Format};
use crate::sets::Slot;
use crate::{AddressSets, Definition, Kind, List, NamedSet, Table};

/// A list's name and type.
type Identity = (String, Kind);

/// A load changes no list through it, so a load that is never put in force leaves no trace.
#[derive(Default)]
pub struct Registry {
    layers: Mutex<BTreeMap<Identity, Arc<RwLock<Layers>>>>,
    tables: Mutex<Vec<(Reading, Weak<Table>)>>,
    learned_bytes: Arc<AtomicUsize>,
    sets: Slot,
}

/// All that a table follows from.
#[derive(PartialEq)]
struct Reading {
    kind: Kind,
    format: Format,
    text_hash: u128,
}

impl Registry {
    /// Reads a file's text, unless a table of the same text is still in use.
    pub fn read(&self, kind: Kind, format: &Format, text: &str) -> Result<Arc<Table>, Error> {
        let text_hash = xxhash_rust::xxh3::xxh3_128(text.as_bytes());
        let (reading, mut tables) =
            (Reading { kind, format: format.clone(), text_hash }, self.tables.lock());
        tables.retain(|(_, table)| table.strong_count() > 0);
        let mut same = tables.iter().filter(|(known, _)| *known == reading);
        if let Some(table) = same.find_map(|(_, table)| table.upgrade()) {
            return Ok(table);
        }
        let table = Arc::new(read::table(kind, format, text)?);
        tables.push((reading, Arc::downgrade(&table)));
        Ok(table)
    }

    /// Lists of one name and type share their changes.
    pub fn list(&self, definition: Definition, filed: Arc<Table>) -> Arc<List> {
        let new = || {
            let learned = Learned::new(self.learned_bytes.clone());
            Arc::new(RwLock::new(Layers {
                replacement: None,
                changes: Default::default(),
                learned,
            }))
        };
        let key = (definition.name.clone(), definition.kind);
        let layers = self.layers.lock().entry(key).or_insert_with(new).clone();
        Arc::new(List { definition, filed, layers })
    }

    /// A list as it is without rules: it has only its changes.
    pub fn bare_list(&self, name: &str, kind: Kind) -> Arc<List> {
        self.list(Definition::new(name, kind), Arc::new(Table::empty(kind)))
    }

    /// The lists that the API has changed, whether rules use them or not.
    pub fn changed(&self) -> Vec<Identity> {
        let all = self.layers.lock();
        all.iter().filter(|(_, layers)| is_changed(layers)).map(|(key, _)| key.clone()).collect()
    }

    /// Forgets the lists that nothing uses, unless the API has changed them.
    pub fn prune(&self) {
        self.layers.lock().retain(|_, layers| Arc::strong_count(layers) > 1 || is_changed(layers));
    }

    pub fn set(&self, owner: &str, name: &str) -> NamedSet {
        NamedSet { owner: owner.into(), name: name.into(), sets: self.sets.clone() }
    }

    /// Until this is called no set exists. Only the first call counts.
    pub fn use_sets(&self, sets: Box<dyn AddressSets>) {
        _ = self.sets.set(sets);
    }
}

fn is_changed(layers: &RwLock<Layers>) -> bool {
    let layers = layers.read();
    layers.replacement.is_some() || layers.changes.len() > 0
}
