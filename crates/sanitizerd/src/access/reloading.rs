//! A value made from files, and made again when they change.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::stamp::{Stamp, stamps};

pub struct Reloading<T> {
    files: Vec<PathBuf>,
    make: Box<dyn Fn() -> anyhow::Result<T> + Send + Sync>,
    current: Mutex<Current<T>>,
}

struct Current<T> {
    seen: Vec<Stamp>,
    value: Arc<T>,
    is_stale: bool,
}

impl<T> Reloading<T> {
    pub fn new(
        files: Vec<PathBuf>,
        make: impl Fn() -> anyhow::Result<T> + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        let current = Current { seen: stamps(&files), value: Arc::new(make()?), is_stale: false };
        Ok(Self { files, make: Box::new(make), current: Mutex::new(current) })
    }

    /// While the files are bad, as between writing a certificate and its key, the last good value stays.
    pub fn get(&self) -> Arc<T> {
        self.refreshed().value.clone()
    }

    /// The cause is left to the log, since it may quote the file.
    pub fn problem(&self, what: &str) -> Option<String> {
        let problem = || format!("cannot reload {what}, and going on as before; the log says why");
        self.refreshed().is_stale.then(problem)
    }

    fn refreshed(&self) -> MutexGuard<'_, Current<T>> {
        let mut current = crate::locked(&self.current);
        let now = stamps(&self.files);
        if now != current.seen {
            let made = (self.make)();
            (current.seen, current.is_stale) = (now, made.is_err());
            match made {
                Ok(new) => {
                    tracing::info!("reloaded {}", self.files[0].display());
                    current.value = Arc::new(new);
                }
                Err(error) => tracing::error!("cannot reload, and going on as before: {error:#}"),
            }
        }
        current
    }
}
