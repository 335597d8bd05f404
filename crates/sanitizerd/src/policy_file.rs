//! The file that `--policy` names.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use sanitizer_api::ErrorReason;
use sanitizer_api::etag::policy_etag;
use sanitizer_files::open;
use sanitizer_policy::sets::Digest;
use sanitizer_policy::{Policy, json};

use crate::engine::{Change, Engine, EngineHandle, Problem, Readings, State, Write};
use crate::files::apart::Apart;
use crate::store::Setting;

/// Why a sound file was not applied. It is tried again once that has passed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Postponed {
    #[error("it will be applied once the last commit of \"{owner}\" is confirmed or rolled back")]
    ByCommit { owner: String },
    #[error("{cause}; mend the file, or if that is meant, run `sanctl apply --force -f {}`", path.display())]
    ByList { owner: String, lists: Vec<(String, Digest)>, cause: String, path: PathBuf },
}

/// What is left to do about the file.
#[derive(Default)]
pub struct Unfinished {
    pub postponed: Option<Postponed>,
    pub reading: Option<Reading>,
}

impl Postponed {
    pub fn is_released(&self, state: &State) -> bool {
        match self {
            Self::ByCommit { owner } => state.owner(owner).deadline.is_none(),
            Self::ByList { owner, lists, .. } => {
                let owner = state.owner(owner);
                owner.deadline.is_none() && digests(&owner.policy) == *lists
            }
        }
    }
}

fn digests(policy: &Policy) -> Vec<(String, Digest)> {
    policy.filed_lists().map(|(name, list)| (name.clone(), list.digest())).collect()
}

pub fn read(path: &Path) -> Result<Policy> {
    read_lists(path, read_document(path)?)
}

/// The policy without the entries of its sets' files.
pub fn read_document(path: &Path) -> Result<Policy> {
    let read = || anyhow::Ok(json::read_file(open(path)?)?);
    read().with_context(|| path.display().to_string())
}

pub fn read_lists(path: &Path, mut policy: Policy) -> Result<Policy> {
    let folder = path.parent().unwrap_or(path);
    let notes = sanitizer_lists::read_set_files(&mut policy, |file| {
        sanitizer_lists::open(folder.join(file))
    });
    for note in notes.with_context(|| path.display().to_string())? {
        tracing::warn!(file = %path.display(), "{note}");
    }
    Ok(policy)
}

/// The file and its sets' files, being read.
pub type Reading = Apart<Result<Policy>>;

pub fn begin_reading(path: &Path) -> Reading {
    let path = path.to_owned();
    Apart::begin(move || read(&path))
}

/// Shows in the status that a reading is slow to end.
pub fn report_delay(handle: &EngineHandle, path: &Path) {
    let problem = format!(
        "the policy file {}, or a file of its sets, does not answer yet; it is applied once it does",
        path.display()
    );
    tracing::warn!("{problem}");
    handle.set_problem(Problem::PolicyFile, Some(problem));
}

/// The files that the policy's sets are read from. A bad policy has none.
pub fn set_files(path: &Path) -> Vec<PathBuf> {
    let policy = read_document(path).ok();
    let files = policy.iter().flat_map(|policy| policy.sets.values()).flat_map(|set| &set.files);
    files.map(|file| path.parent().unwrap_or(path).join(file)).collect()
}

/// The etags of a file's policy, with its sets' lists and without.
struct Content {
    whole: String,
    document: String,
}

impl Content {
    fn of(policy: &Policy) -> Self {
        let mut document = policy.clone();
        for set in document.sets.values_mut().filter(|set| set.filed.is_some()) {
            Arc::make_mut(set).filed = None;
        }
        Self { whole: policy_etag(policy), document: policy_etag(&document) }
    }

    fn from_setting(setting: &str) -> Self {
        let (whole, document) = setting.split_once(' ').unwrap_or((setting, setting));
        Self { whole: whole.into(), document: document.into() }
    }

    fn to_setting(&self) -> String {
        let Self { whole, document } = self;
        if whole == document { whole.clone() } else { format!("{whole} {document}") }
    }
}

/// The policy in force, with the lists just read in the sets that still name their files.
fn with_new_lists(current: &Policy, read: &Policy) -> Policy {
    let mut policy = current.clone();
    for (name, new) in read.sets.iter().filter(|(_, set)| set.filed.is_some()) {
        if let Some(set) = policy.sets.get_mut(name).filter(|set| set.files == new.files) {
            Arc::make_mut(set).filed = new.filed.clone();
        }
    }
    policy
}

/// Applies what has changed. Only an edit of the file itself undoes what was since done by API.
pub fn apply(engine: &mut Engine, path: &Path, policy: Policy) -> Result<()> {
    let (content, current) = (Content::of(&policy), engine.state().owner(&policy.owner));
    let (owner, author) = (policy.owner.clone(), format!("file {}", path.display()));
    let (readings, lists) = (Readings::of(Some(&policy)), digests(&policy));
    // The age of a list is not worth a problem of its own, as on a full disk.
    let date_lists = |engine: &Engine| {
        engine.date_lists(&readings).unwrap_or_else(|failure| tracing::warn!("{failure}"));
    };
    let mut undoes_changes = false;
    let change = match engine.setting(Setting::PolicyFile)?.as_deref().map(Content::from_setting) {
        Some(last) if last.whole == content.whole => {
            tracing::info!(file = %path.display(), "the policy has not changed since it was last applied");
            date_lists(engine);
            return Ok(());
        }
        Some(last) if last.document == content.document => {
            Change::Sets(with_new_lists(&current.policy, &policy), "read lists".into())
        }
        last => {
            let known = [last.map(|last| last.whole), Some(content.whole.clone())];
            undoes_changes = !current.is_empty() && !known.contains(&Some(current.etag.clone()));
            Change::Replace(policy)
        }
    };
    let write = Write {
        setting: Some((Setting::PolicyFile, content.to_setting())),
        ..Write::new(&owner, &author, change)
    };
    let receipt = engine.write(write).map_err(|failure| match failure.reason {
        ErrorReason::ConfirmationPending => anyhow::Error::new(Postponed::ByCommit { owner }),
        ErrorReason::SuspectList => {
            Postponed::ByList { owner, lists, cause: failure.message, path: path.to_owned() }.into()
        }
        _ => failure.into(),
    });
    let receipt = receipt.with_context(|| path.display().to_string())?;
    date_lists(engine);
    if undoes_changes {
        tracing::warn!(file = %path.display(), "it replaces changes that were made through the API; `sanctl rollback` brings them back");
    }
    for warning in receipt.warnings {
        tracing::warn!(file = %path.display(), "{warning}");
    }
    Ok(())
}

/// Logs a failure, and shows it in the status until the file is next applied.
pub fn report(engine: &Engine, outcome: Result<()>) -> Option<Postponed> {
    let postponed = outcome.as_ref().err().and_then(|error| error.downcast_ref()).cloned();
    let problem = outcome.err().map(|error| {
        format!(
            "the policy file was not applied, and the policy before it stays in force: {error:#}"
        )
    });
    match (&problem, &postponed) {
        (Some(problem), Some(Postponed::ByCommit { .. })) => tracing::warn!("{problem}"),
        (Some(problem), _) => tracing::error!("{problem}"),
        (None, _) => {}
    }
    engine.handle().set_problem(Problem::PolicyFile, problem);
    postponed
}
