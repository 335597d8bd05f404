//! Policies, their history, uploaded signatures and the daemon's settings, in SQLite.

mod backup;
mod bans;
mod health;
mod history;
mod indicators;
pub mod messages;
mod offloads;
mod placements;
mod sets;
mod signatures;

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OptionalExtension, params};
use sanitizer_api::{ErrorReason, Failure};
use sanitizer_dataplane::Mode;
use sanitizer_indicators::Kind;
use sanitizer_policy::Named;

use crate::model::{Ban, Bundle, Commit, Overrides, Receipt, unix_time};
use health::Health;
pub use history::History;
pub use indicators::IndicatorEdit;
use messages::Stored;
pub use sets::SetEdit;

/// Rises when an older daemon could misread the store, such as when rules gain a field.
const FORMAT_VERSION: u32 = 5;
/// "SANI", which marks the file as ours.
const APPLICATION_ID: u32 = 0x5341_4e49;
pub const MAX_RECEIPTS: u32 = 1000;

const SCHEMA: &str = "
    CREATE TABLE commits (revision INTEGER PRIMARY KEY, summary BLOB NOT NULL, policy BLOB NOT NULL);
    CREATE TABLE receipts (
        id INTEGER PRIMARY KEY, owner TEXT NOT NULL, request_id TEXT NOT NULL,
        request_hash TEXT NOT NULL, receipt BLOB NOT NULL, UNIQUE (owner, request_id));
    CREATE TABLE interfaces (name TEXT PRIMARY KEY, mode INTEGER NOT NULL);
    CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);";

sanitizer_abi::named_enum! {
    /// A row of the settings table.
    enum Setting {
        /// Present once a daemon has filtered under this store.
        Used = "used",
        /// The etag of the policy file when it was last applied.
        PolicyFile = "policy_file",
        /// The last revision that was taken from a fleet.
        FleetRevision = "fleet_revision",
        LatencyOneIn = "latency_one_in",
        Offloads = "offloads",
        Placements = "placements",
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another sanitizerd is running on {}; stop it, or choose another --state-dir", .0.display())]
    InUse(PathBuf),
    #[error(
        "the store {} is damaged: {cause}. It is left as it is. \
         Restore it from a backup, or move it away and start with --policy",
        path.display()
    )]
    Damaged { path: PathBuf, cause: String },
    #[error("the store {} has format {found}, and this sanitizerd reads none above {FORMAT_VERSION}; run a newer one", path.display())]
    TooNew { path: PathBuf, found: u32 },
    #[error("the disk under {} is full, so nothing was changed; free some space and try again", .0.display())]
    Full(PathBuf),
    #[error("cannot use the store {}: {cause}", path.display())]
    Failed { path: PathBuf, cause: String },
    #[error("refused, since the daemon runs without its store until it is restarted: {0}")]
    GivenUp(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let reason = if matches!(error, Error::Full(_)) {
            ErrorReason::StoreFull
        } else {
            ErrorReason::StoreFailed
        };
        Self::new(reason, error.to_string())
    }
}

/// One change to the store.
#[derive(Clone, Copy)]
pub enum Edit<'a> {
    AddCommit { commit: &'a Commit, policy: &'a [u8] },
    AmendCommit(&'a Commit),
    ForgetCommit(u64),
    AddReceipt { owner: &'a str, request_id: &'a str, request_hash: &'a str, receipt: &'a Receipt },
    ForgetReceipts { owner: &'a str },
    Attach(&'a str, Option<Mode>),
    Detach(&'a str),
    Set(Setting, &'a str),
    Sets(SetEdit<'a>),
    PutBans(&'a [Ban]),
    ForgetBans(&'a [Ban]),
    PutSignatureSource(&'a Bundle),
    ForgetSignatureSource(&'a str),
    PutSignatureOverrides(&'a Overrides),
    Indicators { list: &'a str, kind: Kind, edit: IndicatorEdit<'a> },
}

/// Clones share one connection, and take turns at it.
#[derive(Clone)]
pub struct Store {
    connection: Arc<Mutex<Connection>>,
    path: PathBuf,
    health: Arc<Health>,
    load_times: Arc<Mutex<sets::LoadTimes>>,
    _lock: Option<Arc<File>>,
}

impl Store {
    fn new(connection: Connection, path: PathBuf, lock: Option<File>) -> Self {
        let connection = Arc::new(Mutex::new(connection));
        Self {
            connection,
            path,
            health: Arc::default(),
            load_times: Arc::default(),
            _lock: lock.map(Arc::new),
        }
    }

    /// Opens or creates the store in a directory; with none, one in memory.
    ///
    /// One that is damaged is left as it is, byte for byte.
    pub fn open(directory: Option<&Path>) -> Result<Self, Error> {
        let Some(directory) = directory else {
            let path = PathBuf::from(":memory:");
            let connection = create(&path).map_err(|error| explain(&path, error))?;
            return Ok(Self::new(connection, path, None));
        };
        let path = directory.join("store.sqlite");
        let failed =
            |error: std::io::Error| Error::Failed { path: path.clone(), cause: error.to_string() };
        let lock =
            fs::create_dir_all(directory).and_then(|()| File::open(directory)).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::InUse(directory.to_owned()),
            TryLockError::Error(error) => failed(error),
        })?;

        // Made whole under another name, so that an empty or half-made file is known for damage.
        if !path.try_exists().map_err(failed)? {
            if path.is_symlink() {
                return Err(failed(std::io::Error::other("it is a link to a missing file")));
            }
            let draft = path.with_extension("new");
            for leftover in [
                draft.clone(),
                path.with_extension("new-journal"),
                path.with_extension("sqlite-journal"),
            ] {
                _ = fs::remove_file(leftover);
            }
            drop(create(&draft).map_err(|error| explain(&path, error))?);
            fs::rename(&draft, &path).and_then(|()| lock.sync_all()).map_err(failed)?;
        }
        let connection = Connection::open(&path).map_err(|error| explain(&path, error))?;
        let store = Self::new(connection, path, Some(lock));
        store.check()?;
        // Closing the connection undoes this transaction, unless all could be read.
        store.run(|db| {
            db.execute_batch("PRAGMA synchronous = FULL; PRAGMA cache_size = -512; BEGIN")
        })?;
        store.run(migrate)?;
        store.read_through()?;
        // A rollback journal leaves the one file whole between commits.
        store.run(|db| db.execute_batch("COMMIT; PRAGMA journal_mode = TRUNCATE"))?;
        Ok(store)
    }

    fn check(&self) -> Result<(), Error> {
        let number =
            |name| self.run(|db| db.pragma_query_value(None, name, |row| row.get::<_, u32>(0)));
        if number("application_id")? != APPLICATION_ID {
            return Err(self.damaged("it is empty, or not Sanitizer's"));
        }
        match number("user_version")? {
            1..=FORMAT_VERSION => {}
            found => return Err(Error::TooNew { path: self.path.clone(), found }),
        }
        match self
            .run(|db| db.pragma_query_value(None, "quick_check", |row| row.get::<_, String>(0)))?
            .as_str()
        {
            "ok" => Ok(()),
            findings => Err(self.damaged(findings.lines().last().unwrap_or_default())),
        }
    }

    /// Makes all the edits or none, and returns once they are on disk.
    pub fn save(&self, edits: &[Edit]) -> Result<(), Error> {
        let saved = self.run(|db| {
            let transaction = db.unchecked_transaction()?;
            edits.iter().try_for_each(|edit| apply(&transaction, edit).map(drop))?;
            let is_date = |edit: &Edit| matches!(edit, Edit::Sets(SetEdit::Date(..)));
            let times = edits.iter().any(is_date).then(|| sets::load_times(db)).transpose()?;
            transaction.commit()?;
            if let Some(times) = times {
                *self.load_times.lock() = times;
            }
            Ok(())
        });
        // SQLite undoes a large write that failed only at the next read. Until then it would keep
        // the disk full.
        saved.inspect_err(|_| _ = self.setting(Setting::Used))
    }

    /// The interfaces that were attached through the API, each with the mode that was asked for.
    pub fn interfaces(&self) -> Result<Vec<(String, Option<Mode>)>, Error> {
        let rows: Vec<(String, i32)> = self.rows("SELECT name, mode FROM interfaces")?;
        Ok(rows.into_iter().map(|(name, mode)| (name, messages::mode_from_api(mode))).collect())
    }

    pub fn setting(&self, setting: Setting) -> Result<Option<String>, Error> {
        self.run(|db| {
            db.query_row("SELECT value FROM settings WHERE name = ?", [setting.name()], |row| {
                row.get(0)
            })
            .optional()
        })
    }

    fn rows<T: for<'a> TryFrom<&'a rusqlite::Row<'a>, Error = rusqlite::Error>>(
        &self,
        query: &str,
    ) -> Result<Vec<T>, Error> {
        self.run(|db| db.prepare(query)?.query_map([], |row| row.try_into())?.collect())
    }

    fn run<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, Error> {
        self.run_alone(|db| work(db))
    }

    fn run_alone<T>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>,
    ) -> Result<T, Error> {
        let mut connection = self.connection.lock();
        self.health.work.time(|| work(&mut connection)).map_err(|error| explain(&self.path, error))
    }

    fn decode<T: Stored>(&self, bytes: &[u8]) -> Result<T, Error> {
        T::decode(bytes).map_err(|cause| self.damaged(&cause.to_string()))
    }

    fn damaged(&self, cause: &str) -> Error {
        Error::Damaged { path: self.path.clone(), cause: cause.to_owned() }
    }
}

fn create(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    let marks = format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = 1;");
    connection.execute_batch(&format!("BEGIN; {marks} {SCHEMA} COMMIT;"))?;
    migrate(&connection)?;
    Ok(connection)
}

/// Brings a store to the current format, in one transaction or as a part of an open one.
fn migrate(db: &Connection) -> rusqlite::Result<()> {
    let format = db.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))?;
    if format == FORMAT_VERSION {
        return Ok(());
    }
    db.execute_batch("SAVEPOINT migration")?;
    // Each with the format that has brought it.
    let schemas = [
        (2, signatures::SCHEMA),
        (2, sets::SCHEMA),
        (2, sets::SCHEMA_2),
        (3, indicators::SCHEMA),
        (5, bans::SCHEMA),
    ];
    for (_, schema) in schemas.into_iter().filter(|&(since, _)| since > format) {
        db.execute_batch(schema)?;
    }
    db.pragma_update(None, "user_version", FORMAT_VERSION)?;
    db.execute_batch("RELEASE migration")
}

fn apply(db: &Connection, edit: &Edit) -> rusqlite::Result<usize> {
    match *edit {
        Edit::AddCommit { commit, policy } => db.execute(
            "INSERT INTO commits VALUES (?, ?, ?)",
            params![commit.revision as i64, commit.encode(), policy],
        ),
        Edit::AmendCommit(commit) => db.execute(
            "UPDATE commits SET summary = ? WHERE revision = ?",
            params![commit.encode(), commit.revision as i64],
        ),
        Edit::ForgetCommit(revision) => {
            sets::forget_lists_of(db, revision)?;
            db.execute("DELETE FROM commits WHERE revision = ?", [revision as i64])
        }
        Edit::AddReceipt { owner, request_id, request_hash, receipt } => {
            db.execute(
                "INSERT INTO receipts VALUES (NULL, ?, ?, ?, ?)",
                params![owner, request_id, request_hash, receipt.encode()],
            )?;
            let oldest =
                "SELECT id FROM receipts WHERE owner = ? ORDER BY id DESC LIMIT -1 OFFSET ?";
            db.execute(
                &format!("DELETE FROM receipts WHERE id IN ({oldest})"),
                params![owner, MAX_RECEIPTS],
            )
        }
        Edit::ForgetReceipts { owner } => {
            db.execute("DELETE FROM receipts WHERE owner = ?", [owner])
        }
        Edit::Attach(name, mode) => db.execute(
            "REPLACE INTO interfaces VALUES (?, ?)",
            params![name, messages::mode_to_api(mode)],
        ),
        Edit::Detach(name) => db.execute("DELETE FROM interfaces WHERE name = ?", [name]),
        Edit::Set(setting, value) => {
            db.execute("REPLACE INTO settings VALUES (?, ?)", [setting.name(), value])
        }
        Edit::Sets(edit) => sets::apply(db, &edit),
        Edit::PutBans(all) => bans::put(db, all),
        Edit::ForgetBans(all) => bans::forget(db, all),
        Edit::PutSignatureSource(bundle) => signatures::put_source(db, bundle),
        Edit::ForgetSignatureSource(name) => signatures::forget_source(db, name),
        Edit::PutSignatureOverrides(overrides) => signatures::put_overrides(db, overrides),
        Edit::Indicators { list, kind, edit } => indicators::apply(db, list, kind, edit),
    }
}

fn milliseconds(time: SystemTime) -> i64 {
    unix_time(time).as_millis() as i64
}

fn time(milliseconds: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(milliseconds.max(0) as u64)
}

fn explain(path: &Path, error: rusqlite::Error) -> Error {
    let (path, cause) = (path.to_owned(), error.to_string());
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => Error::Full(path),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) | None => {
            Error::Damaged { path, cause }
        }
        Some(_) => Error::Failed { path, cause },
    }
}
