//! Keeps what rules have set in lists with `state` or `save`, in files beside the store.
//!
//! A file is named after its list, so no rule chooses a path that is written.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use sanitizer_indicators::List;
use sanitizer_indicators::limits::LEARNED_BYTES;

const FOLDER: &str = "indicators";

pub struct Saved {
    /// `None` if the daemon keeps nothing.
    folder: Option<PathBuf>,
    /// Its holder may wait for the disk.
    files: Mutex<BTreeMap<PathBuf, Kept>>,
    problems: Mutex<BTreeMap<PathBuf, String>>,
}

struct Kept {
    list: Arc<List>,
    /// The list's version that the file has.
    version: u64,
    /// The file could not be read, and is left as it is.
    is_damaged: bool,
}

impl Saved {
    pub fn new(state_directory: Option<&Path>) -> Self {
        let (files, problems) = Default::default();
        Self { folder: state_directory.map(|it| it.join(FOLDER)), files, problems }
    }

    fn path_of(&self, list: &List) -> Option<PathBuf> {
        let escaped = list.definition.name.bytes().map(|byte| match byte {
            b'-' | b'_' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(byte).into(),
            _ => format!("%{byte:02X}"),
        });
        let name = format!("{}.{}", escaped.collect::<String>(), list.definition.kind.name());
        Some(self.folder.as_ref().filter(|_| list.definition.is_saved)?.join(name))
    }

    /// Reads the files of the lists that are new, and writes those of the lists that go.
    pub fn follow(&self, lists: &[Arc<List>]) {
        let mut files = self.files.lock();
        let mut gone = std::mem::take(&mut *files);
        for (path, list) in lists.iter().filter_map(|it| Some((self.path_of(it)?, it.clone()))) {
            let kept = match gone.remove(&path) {
                Some(kept) => Kept { list, ..kept },
                None => self.restore(&path, list),
            };
            files.insert(path, kept);
        }
        for (path, mut kept) in gone {
            self.write_file(&path, &mut kept);
            self.problems.lock().remove(&path);
        }
    }

    fn restore(&self, path: &Path, list: Arc<List>) -> Kept {
        let read = || -> anyhow::Result<()> {
            let file = match File::open(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
                file => file?,
            };
            let bytes = sanitizer_text::read_bytes(file, 2 * LEARNED_BYTES as u64)?;
            Ok(list.restore(&sanitizer_text::decode(&bytes)?)?)
        };
        let is_fresh = list.learned_version() == 0;
        let fault = if list.definition.is_restored && is_fresh { read().err() } else { None };
        let remedy = "nothing is saved for its list until `sanctl indicators reset`";
        let problem = fault.map(|it| format!("cannot read {}: {it}; {remedy}", path.display()));
        let is_damaged = problem.is_some();
        self.report(path, problem);
        Kept { version: if is_fresh { list.learned_version() } else { 0 }, list, is_damaged }
    }

    pub fn write(&self) {
        self.files.lock().iter_mut().for_each(|(path, kept)| self.write_file(path, kept));
    }

    pub fn write_one(&self, list: &List) {
        if let Some(path) = self.path_of(list)
            && let Some(kept) = self.files.lock().get_mut(&path)
        {
            self.write_file(&path, kept);
        }
    }

    /// Writes the file of a list that has forgotten what rules had set, even over a damaged one.
    pub fn start_over(&self, list: &List) {
        if let Some(path) = self.path_of(list)
            && let Some(kept) = self.files.lock().get_mut(&path)
        {
            kept.is_damaged = false;
            self.write_file(&path, kept);
        }
    }

    fn write_file(&self, path: &Path, kept: &mut Kept) {
        let version = kept.list.learned_version();
        if version == kept.version || kept.is_damaged {
            return;
        }
        let outcome = replace(path, &kept.list.saved_text());
        if outcome.is_ok() {
            kept.version = version;
        }
        let lost = "what rules have set in its list would be lost in a restart";
        let problem =
            outcome.err().map(|it| format!("cannot write {}: {it}; {lost}", path.display()));
        self.report(path, problem);
    }

    fn report(&self, path: &Path, problem: Option<String>) {
        let mut problems = self.problems.lock();
        if problems.remove(path) != problem {
            problem.iter().for_each(|problem| tracing::error!("{problem}"));
        }
        problems.extend(problem.map(|problem| (path.into(), problem)));
    }

    pub fn problems(&self) -> Vec<String> {
        self.problems.lock().values().cloned().collect()
    }
}

/// Leaves the old file or the new one, whatever happens.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let draft = path.with_file_name("draft");
    fs::create_dir_all(path.with_file_name(""))?;
    let written = File::create(&draft)
        .and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()));
    written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| _ = fs::remove_file(&draft))
}
