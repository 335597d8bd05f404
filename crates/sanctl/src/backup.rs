//! `backup`.

use std::fs::{File, TryLockError};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use sanitizer_api::v1;
use sanitizer_text::printable;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::Context;

#[derive(clap::Args)]
pub struct Backup {
    /// Where to write it, whole or not at all; - is standard output
    file: PathBuf,
}

impl Backup {
    pub async fn run(self, context: &Context) -> Result<()> {
        if self.file == Path::new("-") {
            let mut output = io::stdout();
            ensure!(!output.is_terminal(), "a backup is not text; name a file, or redirect it");
            output.write_all(&download(context).await?)?;
            return Ok(output.flush()?);
        }
        let name = self.file.to_string_lossy();
        let failed = || format!("cannot write {name}");
        let destination = Destination::of(&self.file).with_context(failed)?;
        let content = download(context).await?;
        destination.replace(&content).with_context(failed)?;
        let summary = || json!({"file": name, "size_bytes": content.len()});
        let words = || format!("wrote {} bytes to {}\n", content.len(), printable(&name));
        context.output.show_value(summary, words)
    }
}

async fn download(context: &Context) -> Result<Vec<u8>> {
    let mut service = context.connection.open().await?.daemon();
    let mut parts = service.create_backup(v1::CreateBackupRequest {}).await?.into_inner();
    let (mut content, mut size_bytes) = (Vec::new(), None);
    while let Some(part) = parts.message().await? {
        content.extend_from_slice(&part.content);
        size_bytes = Some(part.size_bytes);
    }
    ensure!(size_bytes == Some(content.len() as u64), "the backup was cut short; try again");
    Ok(content)
}

struct Destination {
    path: PathBuf,
    folder: PathBuf,
}

impl Destination {
    /// A symbolic link stays, and the file that it leads to is replaced.
    fn of(file: &Path) -> Result<Self> {
        ensure!(!file.exists() || file.is_file(), "it is not a regular file; for a pipe, give -");
        let path = file.canonicalize().or_else(|_| std::path::absolute(file))?;
        let folder = path.parent().unwrap_or(&path).to_owned();
        // A daemon holds a lock on its state directory.
        let is_locked = matches!(File::open(&folder)?.try_lock(), Err(TryLockError::WouldBlock));
        ensure!(!(is_locked && path.ends_with("store.sqlite")), "it is a running daemon's store");
        Ok(Self { path, folder })
    }

    /// The new file has mode 0600, and is on disk before it takes the old one's place.
    fn replace(&self, content: &[u8]) -> io::Result<()> {
        let mut draft = NamedTempFile::new_in(&self.folder)?;
        draft.as_file_mut().write_all(content)?;
        draft.as_file().sync_all()?;
        draft.persist(&self.path)?;
        File::open(&self.folder)?.sync_all()
    }
}
