//! What the API has changed in indicator lists.

use rusqlite::{Connection, params};
use sanitizer_indicators::{Change, Edit, Kind, Note, Table};

use super::{Error, Store};

/// What format 3 has added. Changes apply in the order of their rows.
pub const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS indicator_changes (
        id INTEGER PRIMARY KEY, list TEXT NOT NULL, type TEXT NOT NULL, key BLOB NOT NULL,
        is_removed INTEGER NOT NULL, score INTEGER, context TEXT, UNIQUE (list, type, key));
    CREATE TABLE IF NOT EXISTS indicator_tables (
        list TEXT NOT NULL, type TEXT NOT NULL, entries BLOB NOT NULL, checksum TEXT NOT NULL,
        PRIMARY KEY (list, type));";

/// A list's name and type.
pub type ListId = (String, Kind);

#[derive(Clone, Copy)]
pub enum IndicatorEdit<'a> {
    Change(&'a [Edit]),
    /// Forgets the changes too. `None` puts the list's file back.
    Replace(Option<&'a Table>),
}

impl Store {
    pub fn indicator_tables(&self) -> Result<Vec<(ListId, Table)>, Error> {
        let rows: Vec<(String, String, Vec<u8>, String)> =
            self.rows("SELECT list, type, entries, checksum FROM indicator_tables")?;
        let read = |(list, kind, bytes, stored): (String, String, Vec<u8>, String)| {
            let kind = Kind::named(&kind).filter(|_| checksum(&bytes) == stored);
            let table = kind.and_then(|kind| Table::from_bytes(kind, &bytes));
            let (kind, table) = kind.zip(table).ok_or_else(|| self.damaged_list(&list))?;
            Ok(((list, kind), table))
        };
        rows.into_iter().map(read).collect()
    }

    pub fn indicator_changes(&self) -> Result<Vec<(ListId, Edit)>, Error> {
        type Row = (String, String, Vec<u8>, bool, Option<u16>, Option<String>);
        let rows: Vec<Row> = self.rows(
            "SELECT list, type, key, is_removed, score, context FROM indicator_changes ORDER BY id",
        )?;
        let read = |(list, kind, key, is_removed, score, context): Row| {
            let kind = Kind::named(&kind).filter(|kind| kind.has_key(&key));
            let kind = kind.ok_or_else(|| self.damaged_list(&list))?;
            let change =
                if is_removed { Change::Removed } else { Change::Added(Note { score, context }) };
            Ok(((list, kind), Edit { key, change: Some(change) }))
        };
        rows.into_iter().map(read).collect()
    }

    fn damaged_list(&self, name: &str) -> Error {
        self.damaged(&format!("the indicator list {name:?} cannot be read"))
    }
}

fn checksum(bytes: &[u8]) -> String {
    sanitizer_api::etag::etag_of_bytes(bytes)
}

pub fn apply(
    db: &Connection,
    list: &str,
    kind: Kind,
    edit: IndicatorEdit,
) -> rusqlite::Result<usize> {
    let kind = kind.name();
    match edit {
        IndicatorEdit::Change(edits) => {
            let mut put =
                db.prepare("REPLACE INTO indicator_changes VALUES (NULL, ?, ?, ?, ?, ?, ?)")?;
            let mut forget = db
                .prepare("DELETE FROM indicator_changes WHERE list = ? AND type = ? AND key = ?")?;
            let write = |Edit { key, change }: &Edit| match change {
                Some(Change::Added(Note { score, context })) => {
                    put.execute(params![list, kind, key, false, score, context])
                }
                Some(Change::Removed) => {
                    put.execute(params![list, kind, key, true, None::<u16>, None::<&str>])
                }
                None => forget.execute(params![list, kind, key]),
            };
            edits.iter().map(write).sum()
        }
        IndicatorEdit::Replace(table) => {
            db.execute("DELETE FROM indicator_changes WHERE list = ? AND type = ?", [list, kind])?;
            db.execute("DELETE FROM indicator_tables WHERE list = ? AND type = ?", [list, kind])?;
            table.map(Table::as_bytes).map_or(Ok(0), |bytes| {
                let values = params![list, kind, bytes, checksum(bytes)];
                db.execute("INSERT INTO indicator_tables VALUES (?, ?, ?, ?)", values)
            })
        }
    }
}
