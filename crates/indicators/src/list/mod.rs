//! A list as rules see it: its file, with the API's changes and the rules' own over it.

mod saved;
mod writes;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::changes::Changes;
use crate::learned::Learned;
use crate::limits::{DEFAULT_MEMCAP, PARENT_DOMAINS, VALUE_BYTES};
use crate::read::Format;
use crate::{Change, Kind, Note, Table, prefix};

/// What the rules say of a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definition {
    pub name: String,
    pub kind: Kind,
    /// Where its entries were read from; empty if from nowhere.
    pub file: String,
    pub format: Format,
    /// For what rules set.
    pub memcap: usize,
    /// What rules set is written out: `save` or `state`.
    pub is_saved: bool,
    /// A start reads that again: `state`.
    pub is_restored: bool,
}

impl Definition {
    pub fn new(name: impl Into<String>, kind: Kind) -> Self {
        let (file, format, is_saved, is_restored) = Default::default();
        Self {
            name: name.into(),
            kind,
            file,
            format,
            memcap: DEFAULT_MEMCAP,
            is_saved,
            is_restored,
        }
    }
}

pub struct List {
    pub definition: Definition,
    pub(crate) filed: Arc<Table>,
    pub(crate) layers: Arc<RwLock<Layers>>,
}

/// The parts of a list that outlast a load of signatures.
pub(crate) struct Layers {
    /// It takes the place of the file.
    pub replacement: Option<Arc<Table>>,
    pub changes: Changes,
    pub learned: Learned,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Of the file, or of what has replaced it.
    pub listed: usize,
    pub is_replaced: bool,
    pub added: usize,
    pub removed: usize,
    /// Set or unset by rules.
    pub learned: usize,
    /// Of those, how many were forgotten for lack of room.
    pub evicted: u64,
    pub is_full: bool,
    /// Of the listed and the learned entries.
    pub bytes: usize,
}

/// A list at one moment.
#[derive(Clone, Copy)]
struct View<'a> {
    kind: Kind,
    table: &'a Table,
    layers: &'a Layers,
}

impl List {
    fn view<'a>(&'a self, layers: &'a Layers) -> View<'a> {
        let table = layers.replacement.as_ref().unwrap_or(&self.filed);
        View { kind: self.definition.kind, table, layers }
    }

    /// What its file holds, even if that has been replaced.
    pub fn filed(&self) -> &Arc<Table> {
        &self.filed
    }

    /// Whether its file has strings in a form that is not Suricata's.
    pub fn is_plain_text(&self) -> bool {
        self.filed.holds_names() || self.definition.format == Format::Text
    }

    /// Looks up the bytes of a buffer: a string, a digest or an address.
    pub fn find(&self, value: &[u8]) -> Option<Note> {
        let layers = self.layers.read();
        let (view, room) = (self.view(&layers), &mut [0; 17]);
        view.find(&view.key_of(value, room)?)
    }

    /// Looks up a name, and then each of its ends that begins with a dot. An entry that was not
    /// given in one of Suricata's formats needs no such dot.
    pub fn find_domain(&self, name: &[u8]) -> Option<Note> {
        let layers = self.layers.read();
        let view = self.view(&layers);
        let name = view.folded(name);
        let is_plain = layers.replacement.is_some() || self.is_plain_text();
        let dotless = |end: &[u8]| match layers.changes.own(end) {
            None if !is_plain => None,
            _ => view.find(end),
        };
        let mut dots = memchr::memchr_iter(b'.', &name);
        // Padding a name with labels must not hide its domain.
        let surplus = dots.clone().count().saturating_sub(PARENT_DOMAINS);
        dots.by_ref().take(surplus).for_each(drop);
        view.find(&name).or_else(|| {
            dots.find_map(|dot| view.find(&name[dot..]).or_else(|| dotless(&name[dot + 1..])))
        })
    }

    /// Looks up an entry as the API names it.
    pub fn find_key(&self, key: &[u8]) -> Option<Note> {
        let layers = self.layers.read();
        let view = self.view(&layers);
        view.find(&view.folded(key))
    }

    /// Whether the bytes of a buffer can be an entry.
    pub fn takes(&self, value: &[u8]) -> bool {
        takes(self.definition.kind, value)
    }

    /// Does a rule's `set`, or its `unset`.
    pub fn learn(&self, value: &[u8], is_set: bool) {
        let (mut layers, room) = (self.layers.write(), &mut [0; 17]);
        if let Some(key) = self.view(&layers).key_of(value, room) {
            self.learn_key(&mut layers, &key, is_set);
        }
    }

    fn learn_key(&self, layers: &mut Layers, key: &[u8], is_set: bool) {
        match self.view(layers).find_unlearned(key).is_some() == is_set {
            true => layers.learned.forget(key),
            false => layers.learned.put(key, is_set, self.definition.memcap),
        }
    }

    pub fn counts(&self) -> Counts {
        let layers = self.layers.read();
        let (table, Layers { changes, learned, .. }) = (self.view(&layers).table, &*layers);
        Counts {
            listed: table.len(),
            is_replaced: layers.replacement.is_some(),
            added: changes.len() - changes.removed(),
            removed: changes.removed(),
            learned: learned.len(),
            evicted: learned.evicted,
            is_full: learned.full_at.is_some_and(|memcap| memcap >= self.definition.memcap),
            bytes: table.memory() + learned.bytes,
        }
    }

    /// All entries in force. Look-ups go on meanwhile, so a change may or may not be among them.
    pub fn entries(&self) -> Table {
        let layers = self.layers.read();
        let table = layers.replacement.clone().unwrap_or_else(|| self.filed.clone());
        let set = layers.learned.iter().filter(|&(_, is_set)| is_set).map(|(key, _)| key);
        let others: Vec<_> = layers.changes.added().chain(set).map(<[u8]>::to_vec).collect();
        drop(layers);
        let mut all = Table::with_room(self.definition.kind, false, table.len() + others.len());
        for key in table.entries().map(|(key, _)| key).chain(others.iter().map(Vec::as_slice)) {
            // Only a table beyond the limit refuses an entry.
            self.find_key(key).inspect(|note| _ = all.add(key, note));
        }
        all
    }
}

fn takes(kind: Kind, value: &[u8]) -> bool {
    match kind {
        Kind::String => (1..=VALUE_BYTES).contains(&value.len()),
        Kind::Ipv4 => value.len() == 4,
        Kind::Ip => prefix::address(value).is_some(),
        _ => Some(value.len()) == kind.digest_bytes(),
    }
}

impl View<'_> {
    fn key_of<'a>(self, value: &'a [u8], room: &'a mut [u8; 17]) -> Option<Cow<'a, [u8]>> {
        if !takes(self.kind, value) {
            return None;
        } else if !self.kind.is_address() {
            return Some(self.folded(value));
        }
        room[0] = value.len() as u8 * 8;
        room[1..=value.len()].copy_from_slice(value);
        Some(room[..=value.len()].into())
    }

    fn folded(self, key: &[u8]) -> Cow<'_, [u8]> {
        match self.table.holds_names() && key.iter().any(u8::is_ascii_uppercase) {
            true => key.to_ascii_lowercase().into(),
            false => key.into(),
        }
    }

    fn find(self, key: &[u8]) -> Option<Note> {
        match self.layers.learned.get(key) {
            Some(is_set) => is_set.then(Note::default),
            None => self.find_unlearned(key),
        }
    }

    fn find_unlearned(self, key: &[u8]) -> Option<Note> {
        self.under(self.layers.changes.find(self.kind, key), key)
    }

    fn under(self, change: Option<&Change>, key: &[u8]) -> Option<Note> {
        match change {
            Some(Change::Added(note)) => Some(note.clone()),
            Some(Change::Removed) => None,
            None => self.table.find(key),
        }
    }
}

impl PartialEq for List {
    fn eq(&self, other: &Self) -> bool {
        self.definition == other.definition
    }
}

impl fmt::Debug for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.definition.fmt(f)
    }
}
