//! The bans that operators have imposed.

use std::time::SystemTime;

use ipnet::IpNet;
use rusqlite::{Connection, params};
use sanitizer_events::BanOrigin;

use super::{Error, Store, milliseconds, time};
use crate::model::Ban;

pub const SCHEMA: &str = "
    CREATE TABLE bans (
        prefix TEXT PRIMARY KEY, start_ms INTEGER NOT NULL, expires_ms INTEGER,
        author TEXT NOT NULL, comment TEXT NOT NULL) WITHOUT ROWID;";

impl Store {
    pub fn bans(&self) -> Result<Vec<Ban>, Error> {
        let rows: Vec<(String, i64, Option<i64>, String, String)> =
            self.rows("SELECT * FROM bans")?;
        let read = |(prefix, start, expires, author, comment): (String, _, Option<_>, _, _)| {
            let sound = prefix.parse().ok().filter(|prefix: &IpNet| prefix.prefix_len() > 0);
            Ok(Ban {
                prefix: sound.ok_or_else(|| self.damaged(&format!("a ban is on {prefix:?}")))?,
                start: Some(time(start)),
                expires: expires.map(time),
                origin: BanOrigin { author, comment, ..BanOrigin::default() }.into(),
            })
        };
        rows.into_iter().map(read).collect()
    }
}

pub fn put(db: &Connection, bans: &[Ban]) -> rusqlite::Result<usize> {
    let mut insert = db.prepare("REPLACE INTO bans VALUES (?, ?, ?, ?, ?)")?;
    let put = |Ban { prefix, start, expires, origin }: &Ban| {
        let (start, expires) = (start.unwrap_or(SystemTime::UNIX_EPOCH), expires.map(milliseconds));
        insert.execute(params![
            prefix.to_string(),
            milliseconds(start),
            expires,
            origin.author,
            origin.comment
        ])
    };
    bans.iter().map(put).sum()
}

pub fn forget(db: &Connection, bans: &[Ban]) -> rusqlite::Result<usize> {
    let mut delete = db.prepare("DELETE FROM bans WHERE prefix = ?")?;
    bans.iter().map(|ban| delete.execute([ban.prefix.to_string()])).sum()
}
