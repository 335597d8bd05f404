//! Uploaded signatures, and overrides.

use prost::Message;
use rusqlite::{Connection, params};
use sanitizer_api::v1;
use sanitizer_signatures::Source;

use super::{Error, Store};
use crate::signatures::{Bundle, Overrides};

/// A store of format 1 may lack these.
pub const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS signature_sources (
        name TEXT PRIMARY KEY, summary BLOB NOT NULL, checksum TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS signature_files (
        id INTEGER PRIMARY KEY, source TEXT NOT NULL, name TEXT NOT NULL, content TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS signature_overrides (override BLOB NOT NULL);";

impl Store {
    pub fn signature_sources(&self) -> Result<Vec<Bundle>, Error> {
        let rows: Vec<(Vec<u8>, String)> =
            self.rows("SELECT summary, checksum FROM signature_sources")?;
        let read = |(summary, checksum): (Vec<u8>, String)| {
            let summary: v1::SignatureSource = self.decode(&summary)?;
            let query = "SELECT name, content FROM signature_files WHERE source = ? ORDER BY id";
            let file = |row: &rusqlite::Row| Ok(Source { name: row.get(0)?, text: row.get(1)? });
            let files =
                self.run(|db| db.prepare(query)?.query_map([&summary.name], file)?.collect())?;
            let bundle = Bundle::new(summary, files);
            if bundle.checksum != checksum {
                let name = bundle.name();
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
        let messages = rows.iter().map(|(bytes,)| self.decode(bytes)).collect::<Result<_, _>>()?;
        Overrides::from_api(messages).map_err(|failure| self.damaged(&failure.to_string()))
    }
}

pub fn put_source(db: &Connection, bundle: &Bundle) -> rusqlite::Result<usize> {
    forget_source(db, bundle.name())?;
    for file in &bundle.files {
        let values = [bundle.name(), &file.name, &file.text];
        db.execute("INSERT INTO signature_files VALUES (NULL, ?, ?, ?)", values)?;
    }
    let values = params![bundle.name(), bundle.summary.encode_to_vec(), bundle.checksum];
    db.execute("INSERT INTO signature_sources VALUES (?, ?, ?)", values)
}

pub fn forget_source(db: &Connection, name: &str) -> rusqlite::Result<usize> {
    db.execute("DELETE FROM signature_files WHERE source = ?", [name])?;
    db.execute("DELETE FROM signature_sources WHERE name = ?", [name])
}

pub fn put_overrides(db: &Connection, overrides: &Overrides) -> rusqlite::Result<usize> {
    db.execute("DELETE FROM signature_overrides", [])?;
    let mut insert = db.prepare("INSERT INTO signature_overrides VALUES (?)")?;
    overrides.to_api().iter().map(|message| insert.execute([message.encode_to_vec()])).sum()
}
