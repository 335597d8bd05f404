//! The API's writes. Each is planned first, so that it can be stored before it takes effect.

use std::collections::HashSet;
use std::sync::Arc;

use super::List;
use crate::{Change, Edit, Note, Table, prefix};

impl List {
    /// The edits that add these entries. One that has been added so already needs none.
    pub fn plan_additions(&self, entries: Vec<(Vec<u8>, Note)>) -> Vec<Edit> {
        let mut seen = HashSet::new();
        // Of two with one key the last counts.
        let edits = entries.into_iter().rev().filter_map(|(key, note)| {
            let layers = self.layers.read();
            let view = self.view(&layers);
            let (key, change) = (view.folded(&key).into_owned(), Change::Added(note));
            // Adding a prefix again covers what was removed from it since.
            let is_there = layers.changes.own(&key) == Some(&change)
                && layers.changes.find(view.kind, &key) == Some(&change)
                && layers.learned.get(&key).is_none()
                && !(view.kind.is_address() && prefix::is_wide(&key));
            (seen.insert(key.clone()) && !is_there).then_some(Edit { key, change: Some(change) })
        });
        let mut edits: Vec<_> = edits.collect();
        edits.reverse();
        edits
    }

    /// The edits that remove these entries. One that is not listed needs none.
    pub fn plan_removals(&self, keys: Vec<Vec<u8>>) -> Vec<Edit> {
        let mut seen = HashSet::new();
        let edits = keys.into_iter().filter_map(|key| {
            let layers = self.layers.read();
            let view = self.view(&layers);
            let key = view.folded(&key).into_owned();
            let was_added = matches!(layers.changes.own(&key), Some(Change::Added(_)));
            // A prefix may hold narrower entries.
            let is_wide = view.kind.is_address() && prefix::is_wide(&key);
            let is_below = view.under(layers.changes.find_wider(view.kind, &key), &key).is_some();
            let change = (is_below || (is_wide && !was_added)).then_some(Change::Removed);
            let is_needed = is_wide || was_added || view.find(&key).is_some();
            (is_needed && seen.insert(key.clone())).then_some(Edit { key, change })
        });
        edits.collect()
    }

    /// How many changes the list would have after these edits.
    pub fn changes_after(&self, edits: &[Edit]) -> usize {
        let had = edits.iter().filter(|edit| self.layers.read().changes.own(&edit.key).is_some());
        let (had, has) = (had.count(), edits.iter().filter(|edit| edit.change.is_some()).count());
        self.layers.read().changes.len() + has - had
    }

    /// Each edit takes effect by itself, so that a long write holds no packet up.
    pub fn apply(&self, edits: Vec<Edit>) {
        for edit in edits {
            let mut layers = self.layers.write();
            layers.learned.forget(&edit.key);
            layers.changes.apply(self.definition.kind, edit);
        }
    }

    /// Forgets all changes, and puts a table in the file's place; or with `None` the file back.
    pub fn replace(&self, table: Option<Arc<Table>>) {
        let mut layers = self.layers.write();
        let before = (
            std::mem::replace(&mut layers.replacement, table),
            std::mem::take(&mut layers.changes),
            layers.learned.take(),
        );
        // Freeing a million entries takes a while.
        drop(layers);
        drop(before);
    }
}
