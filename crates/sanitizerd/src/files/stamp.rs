//! Tells that files have changed, without reading them.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// Changes when a file is written to or replaced, or a link on the way to it leads elsewhere.
pub type Stamp = Option<(u64, u64, i64, i64)>;

pub fn stamps(files: &[PathBuf]) -> Vec<Stamp> {
    let stamp =
        |file: std::fs::Metadata| (file.ino(), file.size(), file.ctime(), file.ctime_nsec());
    files.iter().map(|path| path.metadata().ok().map(stamp)).collect()
}
