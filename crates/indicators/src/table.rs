//! The entries of one file, packed: a million domains take about 35 MB.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use xxhash_rust::xxh3::xxh3_64;

use crate::limits::{ENTRIES, VALUE_BYTES};
use crate::prefix::Lengths;
use crate::{Kind, Note};

/// In a record's flags.
const HAS_SCORE: u8 = 1;
const HAS_CONTEXT: u8 = 2;

pub struct Table {
    kind: Kind,
    /// One byte, which is 1 for [names](Self::holds_names). Then each record: its key, its flags,
    /// and the score and the context that these announce. Keys and contexts have 16 bits of length first.
    bytes: Vec<u8>,
    /// Where each record begins. Traffic adds no key, so the hash needs no secret.
    index: HashTable<u32>,
    lengths: Lengths,
    has_scores: bool,
}

/// A record in its packed form.
struct Record<'a> {
    key: &'a [u8],
    score: Option<u16>,
    context: Option<&'a [u8]>,
}

impl Table {
    pub fn empty(kind: Kind) -> Self {
        Self::with_room(kind, false, 0)
    }

    pub(crate) fn with_room(kind: Kind, holds_names: bool, entries: usize) -> Self {
        let index = HashTable::with_capacity(entries.min(ENTRIES));
        let (bytes, lengths) = (vec![holds_names.into()], Lengths::default());
        Self { kind, bytes, index, lengths, has_scores: false }
    }

    pub(crate) fn reserve_bytes(&mut self, bytes: usize) {
        self.bytes.reserve_exact(bytes);
    }

    /// Of two entries with one key the first counts.
    pub(crate) fn add(&mut self, key: &[u8], note: &Note) -> Result<(), String> {
        let context = note.context.as_deref().map(str::as_bytes);
        self.add_record(Record { key, score: note.score, context })
    }

    fn add_record(&mut self, Record { key, score, context }: Record) -> Result<(), String> {
        if context.is_some_and(|context| context.len() > VALUE_BYTES) {
            return Err(format!("the entry is longer than the limit of {VALUE_BYTES} bytes"));
        }
        let start = u32::try_from(self.bytes.len()).ok().filter(|_| self.len() < ENTRIES);
        let start = start.ok_or_else(|| format!("a list may have at most {ENTRIES} entries"))?;
        let Self { bytes, index, .. } = self;
        let is_same = |&other: &u32| key_at(bytes, other) == key;
        match index.entry(xxh3_64(key), is_same, |&other| xxh3_64(key_at(bytes, other))) {
            Entry::Occupied(_) => return Ok(()),
            Entry::Vacant(place) => place.insert(start),
        };
        put_counted(bytes, key);
        bytes.push(score.map_or(0, |_| HAS_SCORE) | context.map_or(0, |_| HAS_CONTEXT));
        score.inspect(|score| bytes.extend_from_slice(&score.to_le_bytes()));
        context.inspect(|context| put_counted(bytes, context));
        self.has_scores |= score.is_some();
        if self.kind.is_address() {
            self.lengths.add(key);
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Self {
        self.bytes.shrink_to_fit();
        self.index.shrink_to_fit(|&start| xxh3_64(key_at(&self.bytes, start)));
        self
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    /// It was read from domain names or digests in plain text. Its keys are then in lower case.
    pub fn holds_names(&self) -> bool {
        self.bytes[0] == 1
    }

    pub fn has_scores(&self) -> bool {
        self.has_scores
    }

    pub fn memory(&self) -> usize {
        self.bytes.capacity() + self.index.allocation_size()
    }

    /// The entry with this key, or the narrowest prefix that holds it.
    pub(crate) fn find(&self, key: &[u8]) -> Option<Note> {
        let exact = |key: &[u8]| {
            let &start = self.index.find(xxh3_64(key), |&it| key_at(&self.bytes, it) == key)?;
            Some(take_record(&mut &self.bytes[start as usize..])?.note())
        };
        if self.kind.is_address() { self.lengths.find(key, exact) } else { exact(key) }
    }

    /// In the order of the file.
    pub fn entries(&self) -> impl Iterator<Item = (&[u8], Note)> {
        let mut rest = &self.bytes[1..];
        std::iter::from_fn(move || take_record(&mut rest)).map(|it| (it.key, it.note()))
    }

    /// The form in which it is stored.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn from_bytes(kind: Kind, bytes: &[u8]) -> Option<Self> {
        let (&holds_names, mut rest) = bytes.split_first()?;
        let mut table = Self::with_room(kind, holds_names == 1, 0);
        while !rest.is_empty() {
            table.add_record(take_record(&mut rest).filter(|it| kind.has_key(it.key))?).ok()?;
        }
        Some(table.finish())
    }
}

impl Record<'_> {
    fn note(&self) -> Note {
        let context = self.context.map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        Note { score: self.score, context }
    }
}

fn put_counted(bytes: &mut Vec<u8>, part: &[u8]) {
    bytes.extend_from_slice(&(part.len() as u16).to_le_bytes());
    bytes.extend_from_slice(part);
}

fn key_at(bytes: &[u8], start: u32) -> &[u8] {
    take_counted(&mut &bytes[start as usize..]).unwrap_or_default()
}

fn take_number(rest: &mut &[u8]) -> Option<u16> {
    let (number, after) = rest.split_first_chunk()?;
    *rest = after;
    Some(u16::from_le_bytes(*number))
}

fn take_counted<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_number(rest)?;
    rest.split_off(..usize::from(length))
}

fn take_record<'a>(rest: &mut &'a [u8]) -> Option<Record<'a>> {
    let (key, flags) = (take_counted(rest)?, *rest.split_off_first()?);
    let score = if flags & HAS_SCORE == 0 { None } else { Some(take_number(rest)?) };
    let context = if flags & HAS_CONTEXT == 0 { None } else { Some(take_counted(rest)?) };
    Some(Record { key, score, context })
}
