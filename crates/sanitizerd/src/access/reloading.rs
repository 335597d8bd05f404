//! A value made from files, and made again when they change.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use crate::stamp::{Stamp, stamps};

pub struct Reloading<T> {
    files: Vec<PathBuf>,
    make: Box<dyn Fn() -> anyhow::Result<T> + Send + Sync>,
    current: Mutex<(Vec<Stamp>, Arc<T>)>,
}

impl<T> Reloading<T> {
    pub fn new(
        files: Vec<PathBuf>,
        make: impl Fn() -> anyhow::Result<T> + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        let current = Mutex::new((stamps(&files), Arc::new(make()?)));
        Ok(Self { files, make: Box::new(make), current })
    }

    /// While the files are bad, as between writing a certificate and its key, the last good value stays.
    pub fn get(&self) -> Arc<T> {
        let (seen, value) = &mut *crate::locked(&self.current);
        let now = stamps(&self.files);
        if now != *seen {
            *seen = now;
            match (self.make)() {
                Ok(new) => {
                    tracing::info!("reloaded {}", self.files[0].display());
                    *value = Arc::new(new);
                }
                Err(error) => tracing::error!("cannot reload, and going on as before: {error:#}"),
            }
        }
        value.clone()
    }
}
