//! Turns the paths that a user names into [`Source`]s.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sanitizer_text::{self as text, Undecodable, printable};

use crate::Source;
use crate::limits::FILE_BYTES;
use crate::load::{CLASSIFICATION_FILE, Content, REFERENCE_FILE};

/// A file or folder that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot read signatures from {}: {problem}", printable(&.path.to_string_lossy()))]
pub struct Error {
    pub path: PathBuf,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("the folder has no *.rules file")]
    NoRules,
    #[error("with it the files are larger than the limit of {} MiB", FILE_BYTES >> 20)]
    TooLarge,
    #[error(transparent)]
    NotText(#[from] Undecodable),
}

/// Reads files and folders, each file once.
///
/// A folder means its `*.rules` files in the order of their names, its `classification.config`,
/// `reference.config` and `threshold.config`. The first two are read beside a named file too.
pub fn read(paths: &[impl AsRef<Path>]) -> Result<Vec<Source>, Error> {
    let mut sources = Vec::new();
    let mut seen = HashSet::new();
    let mut room = FILE_BYTES;
    for path in paths.iter().map(AsRef::as_ref) {
        for file in meant_by(path).map_err(|problem| Error { path: path.into(), problem })? {
            // A pipe has no canonical path.
            if seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())) {
                let name = file.to_string_lossy().into_owned();
                let text =
                    read_text(&file, &mut room).map_err(|problem| Error { path: file, problem });
                sources.push(Source { name, text: text? });
            }
        }
    }
    Ok(sources)
}

/// The files that [`read`] takes a path to mean.
pub fn meant_by(path: &Path) -> Result<Vec<PathBuf>, Problem> {
    if !path.is_dir() {
        let beside = [CLASSIFICATION_FILE, REFERENCE_FILE].map(|name| path.with_file_name(name));
        let beside = beside.into_iter().filter(|it| it.is_file());
        return Ok([path.into()].into_iter().chain(beside).collect());
    }
    let mut files = Vec::new();
    for entry in path.read_dir()? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_ascii_lowercase();
        let content = Content::of(&name);
        let is_meant = match content {
            // Editors and archivers leave hidden files with the same ending.
            Content::Rules => {
                name.ends_with(".rules") && !name.starts_with('.') && !entry.path().is_dir()
            }
            _ => entry.path().is_file(),
        };
        files.extend(is_meant.then(|| (content, entry.path())));
    }
    files.sort();
    match files.first() {
        Some((Content::Rules, _)) => Ok(files.into_iter().map(|(_, file)| file).collect()),
        _ => Err(Problem::NoRules),
    }
}

fn read_text(path: &Path, room: &mut u64) -> Result<Arc<str>, Problem> {
    let bytes =
        text::read_bytes(sanitizer_files::open(path)?, *room).map_err(|error| match error {
            text::Error::Unreadable(cause) => Problem::Unreadable(cause),
            text::Error::TooLarge { .. } => Problem::TooLarge,
            text::Error::NotText(cause) => Problem::NotText(cause),
        })?;
    *room -= bytes.len() as u64;
    decode(&bytes)
}

/// The text of a file's bytes.
pub fn decode(bytes: &[u8]) -> Result<Arc<str>, Problem> {
    Ok(text::decode(bytes)?.into())
}
