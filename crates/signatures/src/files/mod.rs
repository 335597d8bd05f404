//! Turns the paths that a user names into [`Source`]s.

mod archive;
mod beside;
mod settings;

use std::collections::HashSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::read::MultiGzDecoder;
use sanitizer_text::{self as text, Undecodable, printable};

use crate::Source;
use crate::indicators::survey::{Survey, plain};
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
    #[error("it cannot be unpacked ({}); was the download cut short?", printable(&.0.to_string()))]
    Broken(io::Error),
    #[error("{0}")]
    Archive(String),
    #[error("{0}")]
    Settings(String),
}

/// Reads files, archives and folders, each file once, and the lists that their rules name.
///
/// A folder means its `*.rules` files in the order of their names, its `classification.config`,
/// `reference.config` and `threshold.config`. The first two are read beside a named file too.
pub fn read(paths: &[impl AsRef<Path>]) -> Result<Vec<Source>, Error> {
    let (mut reader, mut sources) = (Reader::default(), Vec::new());
    for path in paths {
        sources.extend(reader.read(path.as_ref())?);
    }
    Ok(sources)
}

/// Does what [`read`] does, one path at a time.
pub struct Reader {
    /// The files that have been read, wherever their names lead.
    files: HashSet<PathBuf>,
    /// The names that they were read by. A rule finds its list by name.
    names: HashSet<PathBuf>,
    room: u64,
}

impl Default for Reader {
    fn default() -> Self {
        Self { files: HashSet::new(), names: HashSet::new(), room: FILE_BYTES }
    }
}

impl Reader {
    pub fn read(&mut self, path: &Path) -> Result<Vec<Source>, Error> {
        let at = |path: &Path| {
            let path = path.to_owned();
            move |problem| Error { path, problem }
        };
        let mut sources = Vec::new();
        for file in meant_by(path).map_err(at(path))? {
            // A pipe has no canonical path.
            if self.files.insert(file.canonicalize().unwrap_or_else(|_| file.clone())) {
                self.names.insert(plain(&file));
                sources.extend(self.read_file(&file).map_err(at(&file))?);
            }
        }
        for (list, folder) in beside::named_by(&sources) {
            if let Some(real) = beside::within(&list, &folder)
                && self.names.insert(list.clone())
            {
                let text = self.bytes_of(&real).and_then(|bytes| text_of(&bytes, &mut self.room));
                let name = list.to_string_lossy().into_owned();
                sources.push(Source { name, text: text.map_err(at(&list))? });
                self.files.insert(real);
            }
        }
        Ok(sources)
    }

    fn read_file(&mut self, path: &Path) -> Result<Vec<Source>, Problem> {
        let name = path.to_string_lossy().into_owned();
        if Content::of_path(&name) == Content::Variables {
            return Ok(vec![Source { name, text: settings::variables_of(path)?.into() }]);
        }
        unpack(name, &self.bytes_of(path)?, &mut self.room)
    }

    fn bytes_of(&mut self, path: &Path) -> Result<Vec<u8>, Problem> {
        take(sanitizer_files::open(path)?, &mut self.room, Problem::Unreadable)
    }
}

/// The sources in a file's bytes: those of an archive, or else one. What is unpacked takes `room`.
pub fn unpack(name: String, bytes: &[u8], room: &mut u64) -> Result<Vec<Source>, Problem> {
    match archive::is_archive(bytes) {
        true => archive::read(&name, bytes, room),
        false => Ok(vec![Source { name, text: text_of(bytes, room)? }]),
    }
}

/// Whether some of the sources are lists, whose names matter to the others.
pub fn have_lists(sources: &[Source]) -> bool {
    let survey = Survey::of(sources);
    sources.iter().any(|source| survey.is_list(&source.name))
}

/// The names of the sources, without the folders that all have in common.
pub fn relative_names(sources: &[Source]) -> Vec<String> {
    let paths = Vec::from_iter(sources.iter().map(|source| plain(&source.name)));
    let mut folders = paths.first().into_iter().flat_map(|path| path.ancestors().skip(1));
    let common = folders.find(|folder| paths.iter().all(|path| path.starts_with(folder)));
    let relative = |path: &PathBuf| {
        let rest = common.and_then(|common| path.strip_prefix(common).ok());
        rest.unwrap_or(path).to_string_lossy().into_owned()
    };
    paths.iter().map(relative).collect()
}

/// The lists that the rules in these files name, whether they exist or not. This reads the files.
pub fn lists_named_in(files: &[PathBuf]) -> Vec<PathBuf> {
    let mut reader = Reader::default();
    let sources = files.iter().filter(|file| file.is_file()).filter_map(|file| {
        let text = text_of(&reader.bytes_of(file).ok()?, &mut reader.room).ok()?;
        Some(Source { name: file.to_string_lossy().into_owned(), text })
    });
    beside::named_by(&Vec::from_iter(sources)).into_iter().map(|(list, _)| list).collect()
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
            Content::Variables => false,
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

/// Reads to the end, within the room that is left.
fn take(
    file: impl Read,
    room: &mut u64,
    unreadable: fn(io::Error) -> Problem,
) -> Result<Vec<u8>, Problem> {
    let bytes = text::read_bytes(file, *room).map_err(|error| match error {
        text::Error::Unreadable(cause) => unreadable(cause),
        text::Error::TooLarge { .. } => Problem::TooLarge,
        text::Error::NotText(cause) => Problem::NotText(cause),
    })?;
    *room -= bytes.len() as u64;
    Ok(bytes)
}

fn is_gzip(bytes: &[u8]) -> bool {
    bytes.starts_with(&[0x1f, 0x8b])
}

/// Like [`decode`], for a file that may be gzipped.
pub fn text_of(bytes: &[u8], room: &mut u64) -> Result<Arc<str>, Problem> {
    match is_gzip(bytes) {
        true => decode(&take(MultiGzDecoder::new(bytes), room, Problem::Broken)?),
        false => decode(bytes),
    }
}

/// The text of a file's bytes.
pub fn decode(bytes: &[u8]) -> Result<Arc<str>, Problem> {
    Ok(text::decode(bytes)?.into())
}
