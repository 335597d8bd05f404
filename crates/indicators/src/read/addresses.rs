//! Lists of addresses: Suricata's, or any that a set can be loaded from.

use sanitizer_lists::Length;
use sanitizer_policy::sets::{Entries, Entry};

use super::{Error, lines, most_entries, with_score};
use crate::{Kind, Note, Table};

pub fn read(kind: Kind, text: &str) -> Result<Table, Error> {
    let plain = |line| {
        let (entry, note) = with_score(line).ok()?;
        Some((Entry::parse_plain(entry)?.unmapped(), note))
    };
    let mut table = Table::with_room(kind, false, most_entries(text));
    for (number, line) in lines(text) {
        let Some((entry, note)) = plain(line) else { return published(kind, text) };
        add(&mut table, kind, entry, &note).map_err(Error::at(number))?;
    }
    Ok(table)
}

fn published(kind: Kind, text: &str) -> Result<Table, Error> {
    let mut entries = Entries::default();
    let report = sanitizer_lists::read_with_progress(
        text.as_bytes(),
        Length::Saved,
        false,
        &mut entries,
        &|_, _| (),
    );
    if let Some(sign) = report.map_err(|error| Error::File(error.to_string()))?.cut_off {
        return Err(Error::File(format!("it looks cut off: {sign}")));
    }
    let list = entries.finish();
    let mut table = Table::with_room(kind, false, list.len());
    let added = list.iter().try_for_each(|entry| add(&mut table, kind, entry, &Note::default()));
    added.map(|()| table).map_err(Error::File)
}

pub fn add(table: &mut Table, kind: Kind, entry: Entry, note: &Note) -> Result<(), String> {
    kind.keys_of_addresses(entry)?.iter().try_for_each(|key| table.add(key, note))
}
