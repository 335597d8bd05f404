//! The file that `--policy` names.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sanitizer_api::convert;
use sanitizer_api::etag::policy_etag;
use sanitizer_api::v1::ErrorReason;
use sanitizer_files::open;
use sanitizer_policy::{Policy, json};

use crate::engine::{Change, Engine, Problem, Write};
use crate::store::Setting;

/// Why a sound file was not applied.
#[derive(Clone, Debug, thiserror::Error)]
#[error("it will be applied once the last commit of \"{owner}\" is confirmed or rolled back")]
pub struct Held {
    pub owner: String,
}

pub fn read(path: &Path) -> Result<Policy> {
    let read = || {
        let (mut policy, folder) = (json::read_file(open(path)?)?, path.parent().unwrap_or(path));
        for note in policy.read_set_files(|file| open(folder.join(file)))? {
            tracing::warn!(file = %path.display(), "{note}");
        }
        anyhow::Ok(policy)
    };
    read().with_context(|| path.display().to_string())
}

/// The files that the policy's sets are read from. A bad policy has none.
pub fn set_files(path: &Path) -> Vec<PathBuf> {
    let policy = open(path).ok().and_then(|file| json::read_file(file).ok());
    let files = policy.iter().flat_map(|policy| policy.sets.values()).flat_map(|set| &set.files);
    files.map(|file| path.parent().unwrap_or(path).join(file)).collect()
}

/// Applies the file if it has changed. An unchanged one does not undo what was since done by API.
pub fn apply(engine: &mut Engine, path: &Path) -> Result<()> {
    let policy = read(path)?;
    let content = policy_etag(&policy);
    if engine.setting(Setting::PolicyFile)?.as_ref() == Some(&content) {
        tracing::info!(file = %path.display(), "the policy has not changed since it was last applied");
        return Ok(());
    }
    let (owner, author) = (policy.owner.clone(), format!("file {}", path.display()));
    let write = Write {
        setting: Some((Setting::PolicyFile, content)),
        ..Write::new(&owner, &author, Change::Replace(policy))
    };
    let receipt = engine.write(write).map_err(|failure| match failure.reason {
        ErrorReason::ConfirmationPending => anyhow::Error::new(Held { owner }),
        _ => failure.into(),
    });
    let receipt = receipt.with_context(|| path.display().to_string())?;
    for warning in receipt.result.unwrap_or_default().warnings {
        tracing::warn!(file = %path.display(), "{}", convert::warning_from_api(warning));
    }
    Ok(())
}

/// Logs a failure, and shows it in the status until the file is next applied.
pub fn report(engine: &Engine, outcome: Result<()>) -> Option<Held> {
    let held = outcome.as_ref().err().and_then(|error| error.downcast_ref()).cloned();
    let problem = outcome.err().map(|error| {
        format!(
            "the policy file was not applied, and the policy before it stays in force: {error:#}"
        )
    });
    problem.iter().for_each(|problem| tracing::error!("{problem}"));
    engine.shared().set_problem(Problem::PolicyFile, problem);
    held
}
