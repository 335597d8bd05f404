//! A value made from files, and made again when they change.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sanitizer_files::IoThread;

use crate::files::stamp::stamps;

/// Files that take longer, as on a lost network file system, count as unchanged meanwhile.
const PATIENCE: Duration = Duration::from_secs(1);
/// For so long, one look at the files serves [`Reloading::get_recent`].
const RECENT: Duration = Duration::from_millis(1);

pub struct Reloading<T> {
    /// Each job is a look at the files.
    looker: IoThread<()>,
    current: Arc<Mutex<Current<T>>>,
}

struct Current<T> {
    value: Arc<T>,
    is_stale: bool,
    looked: Instant,
}

impl<T: Send + Sync + 'static> Reloading<T> {
    pub fn new(
        files: Vec<PathBuf>,
        make: impl Fn() -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<Self> {
        let mut seen = stamps(&files);
        let first = Current { value: Arc::new(make()?), is_stale: false, looked: Instant::now() };
        let current = Arc::new(Mutex::new(first));
        let shown = current.clone();
        let look = move |_| {
            let (looked, now) = (Instant::now(), stamps(&files));
            if now != seen {
                seen = now;
                let made = make();
                shown.lock().is_stale = made.is_err();
                match made {
                    Ok(new) => {
                        shown.lock().value = Arc::new(new);
                        tracing::info!("reloaded {}", files[0].display());
                    }
                    Err(error) => {
                        tracing::error!("cannot reload, and going on as before: {error:#}");
                    }
                }
            }
            shown.lock().looked = looked;
        };
        Ok(Self { looker: IoThread::spawn("reloading", usize::MAX, look)?, current })
    }

    /// While the files are bad, as between writing a certificate and its key, the last good value stays.
    pub fn get(&self) -> Arc<T> {
        self.look();
        self.current.lock().value.clone()
    }

    /// For a caller that asks with every packet, and cannot afford to wake a thread each time.
    pub fn get_recent(&self) -> Arc<T> {
        if self.current.lock().looked.elapsed() >= RECENT {
            self.look();
        }
        self.current.lock().value.clone()
    }

    /// The cause is left to the log, since it may quote the file.
    pub fn problem(&self, what: &str) -> Option<String> {
        let cause = match self.look() {
            false => "its disk does not answer",
            true if self.current.lock().is_stale => "the log says why",
            true => return None,
        };
        Some(format!("cannot reload {what}, and going on as before; {cause}"))
    }

    /// Returns whether the files have answered.
    fn look(&self) -> bool {
        self.looker.send((), 0) && self.looker.wait(PATIENCE)
    }
}
