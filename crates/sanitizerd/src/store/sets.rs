//! The lists of sets, and their added entries. A list is stored once, whatever refers to it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use ipnet::IpNet;
use rusqlite::{Connection, OptionalExtension, params};
use sanitizer_policy::Policy;
use sanitizer_policy::mapped::{map_prefix, unmap_prefix};
use sanitizer_policy::sets::{Digest, List};

use super::{Error, Store, milliseconds, time};
use crate::model::SetName;

pub const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS lists (digest TEXT PRIMARY KEY, entries BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS commit_lists (
        revision INTEGER NOT NULL, digest TEXT NOT NULL, new_bytes INTEGER NOT NULL,
        PRIMARY KEY (revision, digest));
    CREATE TABLE IF NOT EXISTS loads (
        owner TEXT NOT NULL, name TEXT NOT NULL, digest TEXT NOT NULL, PRIMARY KEY (owner, name));
    CREATE TABLE IF NOT EXISTS added (
        owner TEXT NOT NULL, name TEXT NOT NULL, prefix TEXT NOT NULL, expires_ms INTEGER,
        PRIMARY KEY (owner, name, prefix)) WITHOUT ROWID;";

/// What format 2 has added. The age of a list that was loaded before counts from the migration.
pub const SCHEMA_2: &str = "
    CREATE TABLE earlier_loads (
        owner TEXT NOT NULL, name TEXT NOT NULL, digest TEXT NOT NULL,
        wait_from_ms INTEGER, wait_until_ms INTEGER, PRIMARY KEY (owner, name));
    CREATE TABLE load_times (
        owner TEXT NOT NULL, name TEXT NOT NULL, digest TEXT NOT NULL, time_ms INTEGER NOT NULL,
        PRIMARY KEY (owner, name, digest)) WITHOUT ROWID;
    INSERT INTO load_times SELECT owner, name, digest, unixepoch() * 1000 FROM loads;";

#[derive(Clone, Copy)]
pub enum SetEdit<'a> {
    /// A commit's policy has this list. If it is new, it counts towards the size of the history.
    Keep {
        revision: u64,
        list: &'a List,
        is_new: bool,
    },
    Load(&'a SetName, &'a List),
    /// The list that a rollback of the set brings back, and the time in which a confirmation must come.
    KeepEarlier(&'a SetName, &'a List, Option<&'a Range<SystemTime>>),
    Confirm(&'a SetName),
    /// Exchanges the loaded list and the earlier one, and ends any wait.
    RollBack(&'a SetName),
    /// When the set last got the list with this digest. That is kept for as long as the list is.
    Date(&'a SetName, Digest, SystemTime),
    Add(&'a SetName, &'a [IpNet], Option<SystemTime>),
    Remove(&'a SetName, &'a [IpNet]),
    Expire(SystemTime),
    Forget(&'a SetName),
}

/// A copy of the table, by set and digest.
pub type LoadTimes = BTreeMap<(SetName, String), SystemTime>;

pub fn load_times(db: &Connection) -> rusqlite::Result<LoadTimes> {
    let read = |row: &rusqlite::Row| {
        let (owner, name, digest, loaded) = row.try_into()?;
        Ok(((SetName { owner, name }, digest), time(loaded)))
    };
    db.prepare("SELECT * FROM load_times")?.query_map([], read)?.collect()
}

impl Store {
    /// Gives a stored policy the entries of its sets' files.
    pub(super) fn attach_lists(&self, policy: &mut Policy) -> Result<(), Error> {
        for set in policy.sets.values_mut().filter(|set| set.filed.is_some()) {
            if let Some(filed) = &mut Arc::make_mut(set).filed {
                filed.list = Some(self.list(&filed.digest.to_string())?);
            }
        }
        Ok(())
    }

    /// What was last loaded into each set.
    pub fn loads(&self) -> Result<Vec<(SetName, Arc<List>)>, Error> {
        let rows: Vec<(String, String, String)> = self.rows("SELECT * FROM loads")?;
        let read = |(owner, name, digest): (_, _, String)| {
            Ok((SetName { owner, name }, self.list(&digest)?))
        };
        rows.into_iter().map(read).collect()
    }

    /// The list that a rollback of the set brings back.
    pub fn earlier_load(
        &self,
        SetName { owner, name }: &SetName,
    ) -> Result<Option<Arc<List>>, Error> {
        let query = "SELECT digest FROM earlier_loads WHERE owner = ? AND name = ?";
        let digest: Option<String> =
            self.run(|db| db.query_row(query, [owner, name], |row| row.get(0)).optional())?;
        digest.map(|digest| self.list(&digest)).transpose()
    }

    /// The sets whose loads wait, each with the time in which its confirmation must come.
    pub fn waiting_loads(&self) -> Result<Vec<(SetName, Range<SystemTime>)>, Error> {
        let rows: Vec<(String, String, i64, i64)> = self.rows(
            "SELECT owner, name, wait_from_ms, wait_until_ms FROM earlier_loads
             WHERE wait_until_ms IS NOT NULL",
        )?;
        let read = |(owner, name, from, until)| (SetName { owner, name }, time(from)..time(until));
        Ok(rows.into_iter().map(read).collect())
    }

    /// When the set last got the list with this digest. It does not wait for the disk.
    pub fn load_time(&self, set: &SetName, digest: Digest) -> Option<SystemTime> {
        self.load_times.lock().get(&(set.clone(), digest.to_string())).copied()
    }

    pub fn added_entries(&self) -> Result<Vec<(SetName, IpNet, Option<SystemTime>)>, Error> {
        let rows: Vec<(String, String, String, Option<i64>)> = self.rows("SELECT * FROM added")?;
        let mut all = BTreeMap::new();
        for (owner, name, prefix, expires) in rows {
            let sound = prefix.parse().ok().filter(|prefix: &IpNet| prefix.prefix_len() > 0);
            let prefix =
                sound.ok_or_else(|| self.damaged(&format!("a set has the entry {prefix:?}")))?;
            let expires = expires.map(time);
            // An IPv4 prefix may also have a row in its mapped spelling. The longer time counts.
            let kept =
                all.entry((SetName { owner, name }, unmap_prefix(prefix))).or_insert(expires);
            *kept = kept.zip(expires).map(|(one, other)| one.max(other));
        }
        Ok(all.into_iter().map(|((set, prefix), expires)| (set, prefix, expires)).collect())
    }

    fn list(&self, digest: &str) -> Result<Arc<List>, Error> {
        let query = "SELECT entries FROM lists WHERE digest = ?";
        let bytes: Option<Vec<u8>> =
            self.run(|db| db.query_row(query, [digest], |row| row.get(0)).optional())?;
        let sound = bytes.zip(digest.parse::<Digest>().ok());
        let list = sound.and_then(|(bytes, digest)| List::from_bytes(&bytes, digest));
        list.map(Arc::new).ok_or_else(|| self.damaged("the checksum of a set's list is wrong"))
    }
}

pub fn apply(db: &Connection, edit: &SetEdit) -> rusqlite::Result<usize> {
    match *edit {
        SetEdit::Keep { revision, list, is_new } => {
            let bytes = if is_new { list.byte_count() as i64 } else { 0 };
            let values = params![revision as i64, put_list(db, list)?, bytes];
            db.execute("INSERT OR IGNORE INTO commit_lists VALUES (?, ?, ?)", values)
        }
        SetEdit::Load(SetName { owner, name }, list) => {
            db.execute("REPLACE INTO loads VALUES (?, ?, ?)", [owner, name, &put_list(db, list)?])?;
            forget_unused_lists(db)
        }
        SetEdit::KeepEarlier(SetName { owner, name }, list, wait) => {
            let (from, until) =
                wait.map(|wait| (milliseconds(wait.start), milliseconds(wait.end))).unzip();
            let values = params![owner, name, put_list(db, list)?, from, until];
            db.execute("REPLACE INTO earlier_loads VALUES (?, ?, ?, ?, ?)", values)
        }
        SetEdit::Confirm(SetName { owner, name }) => db.execute(
            "UPDATE earlier_loads SET wait_from_ms = NULL, wait_until_ms = NULL
             WHERE owner = ? AND name = ?",
            [owner, name],
        ),
        SetEdit::RollBack(SetName { owner, name }) => {
            let query = "SELECT loads.digest, earlier_loads.digest
                FROM loads JOIN earlier_loads USING (owner, name) WHERE owner = ? AND name = ?";
            let (last, earlier): (String, String) =
                db.query_row(query, [owner, name], |row| row.try_into())?;
            db.execute("REPLACE INTO loads VALUES (?, ?, ?)", [owner, name, &earlier])?;
            db.execute(
                "REPLACE INTO earlier_loads VALUES (?, ?, ?, NULL, NULL)",
                [owner, name, &last],
            )
        }
        SetEdit::Date(SetName { owner, name }, digest, time) => db.execute(
            "REPLACE INTO load_times SELECT ?, ?, digest, ? FROM lists WHERE digest = ?",
            params![owner, name, milliseconds(time), digest.to_string()],
        ),
        SetEdit::Add(set @ SetName { owner, name }, prefixes, expires) => {
            remove_mapped(db, set, prefixes)?;
            let mut insert = db.prepare("REPLACE INTO added VALUES (?, ?, ?, ?)")?;
            let expires = expires.map(milliseconds);
            let add =
                |prefix: &IpNet| insert.execute(params![owner, name, prefix.to_string(), expires]);
            prefixes.iter().map(add).sum()
        }
        SetEdit::Remove(set, prefixes) => {
            remove_mapped(db, set, prefixes)?;
            remove_added(db, set, prefixes.iter().copied())
        }
        SetEdit::Expire(now) => {
            db.execute("DELETE FROM added WHERE expires_ms <= ?", [milliseconds(now)])
        }
        SetEdit::Forget(SetName { owner, name }) => {
            db.execute("DELETE FROM added WHERE owner = ? AND name = ?", [owner, name])?;
            db.execute("DELETE FROM earlier_loads WHERE owner = ? AND name = ?", [owner, name])?;
            db.execute("DELETE FROM loads WHERE owner = ? AND name = ?", [owner, name])?;
            forget_unused_lists(db)
        }
    }
}

fn remove_added(
    db: &Connection,
    SetName { owner, name }: &SetName,
    prefixes: impl Iterator<Item = IpNet>,
) -> rusqlite::Result<usize> {
    let mut delete = db.prepare("DELETE FROM added WHERE owner = ? AND name = ? AND prefix = ?")?;
    prefixes.map(|prefix| delete.execute([owner, name, &prefix.to_string()])).sum()
}

/// Removes the rows in which a store may have IPv4 prefixes as `::ffff:192.0.2.0/120`.
fn remove_mapped(db: &Connection, set: &SetName, prefixes: &[IpNet]) -> rusqlite::Result<usize> {
    remove_added(db, set, prefixes.iter().filter_map(|&prefix| map_prefix(prefix)).map(IpNet::V6))
}

pub fn forget_lists_of(db: &Connection, revision: u64) -> rusqlite::Result<usize> {
    match db.execute("DELETE FROM commit_lists WHERE revision = ?", [revision as i64])? {
        0 => Ok(0),
        _ => forget_unused_lists(db),
    }
}

/// Stores a list unless it is there already, and returns its digest.
fn put_list(db: &Connection, list: &List) -> rusqlite::Result<String> {
    let digest = list.digest().to_string();
    if !db.prepare("SELECT 1 FROM lists WHERE digest = ?")?.exists([&digest])? {
        db.execute("INSERT INTO lists VALUES (?, ?)", params![digest, list.to_bytes()])?;
    }
    Ok(digest)
}

fn forget_unused_lists(db: &Connection) -> rusqlite::Result<usize> {
    let used = "SELECT digest FROM commit_lists UNION SELECT digest FROM loads
        UNION SELECT digest FROM earlier_loads";
    db.execute(&format!("DELETE FROM load_times WHERE digest NOT IN ({used})"), [])?;
    db.execute(&format!("DELETE FROM lists WHERE digest NOT IN ({used})"), [])
}
