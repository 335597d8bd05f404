//! Whether the store can be relied on, and what takes its place while it cannot.

use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use sanitizer_files::Stopwatch;
use sanitizer_policy::Named;

use super::{Error, Setting, Store, create, explain, sets};

/// A read or a transaction that takes longer is a problem.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Health {
    /// Why the file was given up.
    unusable: OnceLock<String>,
    pub work: Stopwatch,
}

impl Store {
    /// Reads all that a start reads, so that damage is found while nothing has been changed.
    pub(super) fn read_through(&self) -> Result<(), Error> {
        self.histories()?.try_for_each(|history| history.map(drop))?;
        self.loads()?;
        for (set, _) in self.waiting_loads()? {
            self.earlier_load(&set)?;
        }
        self.added_entries()?;
        self.bans()?;
        *self.load_times.lock() = self.run(sets::load_times)?;
        self.interfaces()?;
        self.signature_sources()?;
        self.signature_overrides()?;
        self.indicator_tables()?;
        self.indicator_changes()?;
        self.offloads()?;
        self.placements()?;
        Setting::ALL.iter().try_for_each(|&setting| self.setting(setting).map(drop))
    }

    /// Leaves the file alone from now on, and goes on with an empty store in memory.
    ///
    /// That serves for what is kept elsewhere anyway: the policy file, and a fleet's revision.
    pub fn give_up(&self, cause: String) -> Result<(), Error> {
        let stand_in = create(Path::new(":memory:")).map_err(|error| explain(&self.path, error))?;
        *self.connection.lock() = stand_in;
        _ = self.health.unusable.set(cause);
        self.problem().inspect(|problem| tracing::error!("{problem}"));
        Ok(())
    }

    /// Fails once the file is given up. It guards every write that only the store would keep.
    pub fn check_usable(&self) -> Result<(), Error> {
        self.health.unusable.get().map_or(Ok(()), |cause| Err(Error::GivenUp(cause.clone())))
    }

    pub fn problem(&self) -> Option<String> {
        if let Some(cause) = self.health.unusable.get() {
            return Some(format!(
                "nothing that was stored is in force, and writes are refused, until the daemon restarts with a usable store: {cause}"
            ));
        }
        let is_hung = self.health.work.running_for() >= PATIENCE;
        is_hung
            .then(|| format!("the store {} does not answer, and writes wait", self.path.display()))
    }
}
