//! Uploaded signatures, and overrides.

use rusqlite::{Connection, params};
use sanitizer_signatures::Source;

use super::{Error, Store, messages};
use crate::model::{Bundle, Overrides};

/// A store of format 1 may lack these tables.
pub const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS signature_sources (
        name TEXT PRIMARY KEY, summary BLOB NOT NULL, checksum TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS signature_files (
        id INTEGER PRIMARY KEY, source TEXT NOT NULL, name TEXT NOT NULL, content TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS signature_overrides (override BLOB NOT NULL);";

impl Store {
    pub fn signature_sources(&self) -> Result<Vec<Bundle>, Error> {
        let rows: Vec<(String, Vec<u8>, String)> =
            self.rows("SELECT name, summary, checksum FROM signature_sources")?;
        let read = |(name, summary, checksum): (String, Vec<u8>, String)| {
            let query = "SELECT name, content FROM signature_files WHERE source = ? ORDER BY id";
            let file = |row: &rusqlite::Row| Ok(Source { name: row.get(0)?, text: row.get(1)? });
            let files = self.run(|db| db.prepare(query)?.query_map([&name], file)?.collect())?;
            let bundle = messages::decode_bundle(&summary, files);
            let bundle = bundle.map_err(|cause| self.damaged(&cause.to_string()))?;
            if bundle.checksum != checksum {
                return Err(
                    self.damaged(&format!("the signatures {name:?}: their checksum is wrong"))
                );
            }
            Ok(bundle)
        };
        rows.into_iter().map(read).collect()
    }

    pub fn signature_overrides(&self) -> Result<Overrides, Error> {
        let rows: Vec<(Vec<u8>,)> = self.rows("SELECT override FROM signature_overrides")?;
        let all = rows.iter().map(|(bytes,)| messages::decode_override(bytes));
        all.collect::<Result<_, _>>()
            .map(Overrides)
            .map_err(|cause| self.damaged(&cause.to_string()))
    }
}

pub fn put_source(db: &Connection, bundle: &Bundle) -> rusqlite::Result<usize> {
    forget_source(db, &bundle.name)?;
    for file in &bundle.files {
        let values = [&bundle.name, &file.name, &*file.text];
        db.execute("INSERT INTO signature_files VALUES (NULL, ?, ?, ?)", values)?;
    }
    let values = params![bundle.name, messages::encode_bundle(bundle), bundle.checksum];
    db.execute("INSERT INTO signature_sources VALUES (?, ?, ?)", values)
}

pub fn forget_source(db: &Connection, name: &str) -> rusqlite::Result<usize> {
    db.execute("DELETE FROM signature_files WHERE source = ?", [name])?;
    db.execute("DELETE FROM signature_sources WHERE name = ?", [name])
}

pub fn put_overrides(db: &Connection, overrides: &Overrides) -> rusqlite::Result<usize> {
    db.execute("DELETE FROM signature_overrides", [])?;
    let mut insert = db.prepare("INSERT INTO signature_overrides VALUES (?)")?;
    overrides.0.iter().map(|entry| insert.execute([messages::encode_override(entry)])).sum()
}
