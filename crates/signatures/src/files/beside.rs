//! Finds the lists that rules name, without leaving the rules' folders.

use std::path::{Path, PathBuf};

use crate::Source;
use crate::indicators::survey::{REPUTATION_FOLDER, Survey};

/// The paths of the lists of some sources, each with the folder that it must be in. They need not exist.
pub fn named_by(sources: &[Source]) -> Vec<(PathBuf, PathBuf)> {
    // A pipe has nothing beside it, and a member of an archive only other members.
    let survey = Survey::of(sources.iter().filter(|source| Path::new(&source.name).is_file()));
    let mut paths = Vec::from_iter(survey.files.clone());
    for folder in &survey.reputation_folders {
        for inner in [folder.clone(), folder.join(REPUTATION_FOLDER)] {
            let entries = Path::new(".").join(&inner).read_dir().into_iter().flatten().flatten();
            paths.extend(entries.map(|entry| (inner.join(entry.file_name()), folder.clone())));
        }
    }
    paths.retain(|(path, _)| survey.is_list(&path.to_string_lossy()));
    paths.sort();
    paths.dedup_by(|one, other| one.0 == other.0);
    paths
}

/// Where a path leads, if that is a regular file within the folder. Links that stay inside are
/// followed, since Kubernetes mounts every file as one.
pub fn within(path: &Path, folder: &Path) -> Option<PathBuf> {
    let folder = Path::new(".").join(folder).canonicalize().ok()?;
    path.canonicalize().ok().filter(|real| real.starts_with(folder) && real.is_file())
}
