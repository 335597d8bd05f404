//! Turns the paths that a user names into [`Source`]s.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use sanitizer_policy::text::{Undecodable, decode_mixed, printable};

use crate::Source;
use crate::limits::FILE_BYTES;
use crate::load::{CLASSIFICATION_FILE, THRESHOLD_FILE};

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
    #[error("with it the files are larger than the limit of {FILE_BYTES} bytes")]
    TooLarge,
    #[error("line {line} has a NUL byte, so this is not text; if it is an archive, unpack it")]
    Binary { line: usize },
    #[error(transparent)]
    NotText(#[from] Undecodable),
}

/// Reads files and folders, each file once.
///
/// A folder means its `*.rules` files in the order of their names, its `classification.config`
/// and its `threshold.config`. A `classification.config` beside a named file is read too.
pub fn read(paths: &[impl AsRef<Path>]) -> Result<Vec<Source>, Error> {
    let mut sources = Vec::new();
    let mut seen = HashSet::new();
    let mut room = FILE_BYTES;
    for path in paths.iter().map(AsRef::as_ref) {
        for file in meant_by(path).map_err(|problem| Error { path: path.into(), problem })? {
            // A pipe has no canonical path.
            if seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())) {
                let name = file.to_string_lossy().into_owned();
                let text = text(&file, &mut room).map_err(|problem| Error { path: file, problem });
                sources.push(Source { name, text: text? });
            }
        }
    }
    Ok(sources)
}

fn meant_by(path: &Path) -> Result<Vec<PathBuf>, Problem> {
    if !path.is_dir() {
        let classes = Some(path.with_file_name(CLASSIFICATION_FILE)).filter(|it| it.is_file());
        return Ok([path.into()].into_iter().chain(classes).collect());
    }
    let mut files = Vec::new();
    for entry in path.read_dir()? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_ascii_lowercase();
        // Editors and archivers leave hidden files with the same ending.
        if name.ends_with(".rules") && !name.starts_with('.') && !entry.path().is_dir() {
            files.push(entry.path());
        }
    }
    if files.is_empty() {
        return Err(Problem::NoRules);
    }
    files.sort();
    let configuration = [CLASSIFICATION_FILE, THRESHOLD_FILE].map(|name| path.join(name));
    files.extend(configuration.into_iter().filter(|file| file.is_file()));
    Ok(files)
}

fn text(path: &Path, room: &mut u64) -> Result<String, Problem> {
    let mut bytes = Vec::new();
    let length = File::open(path)?.take(*room + 1).read_to_end(&mut bytes)?;
    *room = room.checked_sub(length as u64).ok_or(Problem::TooLarge)?;
    decode(&bytes)
}

/// The text of a file's bytes.
pub fn decode(bytes: &[u8]) -> Result<String, Problem> {
    let text = decode_mixed(bytes)?;
    match text.find('\0') {
        Some(index) => Err(Problem::Binary { line: text[..index].split('\n').count() }),
        None => Ok(text.into_owned()),
    }
}
