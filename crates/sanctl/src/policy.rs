//! `get`, `apply` and `diff`, and the reading of a policy file.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use sanitizer_api::{convert, v1};
use sanitizer_policy::{DEFAULT_OWNER, Host, Policy, Ruleset, Warning, json};
use serde_json::json;

use crate::{Context, output, write};

/// After this long, a diff is still right but no longer the shortest.
const DIFF_PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct File {
    /// The policy; - for standard input
    #[arg(short, long = "file", value_name = "FILE")]
    pub file: PathBuf,
}

impl File {
    pub fn read(&self, context: &Context) -> Result<Policy> {
        let read = || {
            let mut policy = match self.file.to_str() {
                Some("-") => json::read_file(std::io::stdin())?,
                _ => json::read_file(sanitizer_files::open(&self.file)?)?,
            };
            if let Some(owner) = context.owner.as_ref().filter(|owner| **owner != policy.owner) {
                ensure!(
                    policy.owner == DEFAULT_OWNER,
                    "it belongs to the owner \"{}\", but --owner names another",
                    policy.owner
                );
                policy.owner.clone_from(owner);
                policy.validate()?;
            }
            let folder = self.file.parent().unwrap_or(Path::new(""));
            sanitizer_lists::read_set_files(&mut policy, |path| {
                sanitizer_lists::open(folder.join(path))
            })?
            .iter()
            .for_each(write::warn);
            Ok(policy)
        };
        read().with_context(|| self.file.display().to_string())
    }
}

/// Refuses a policy with a set's file that looks cut off; or if `is_forced`, warns of it.
pub fn check_files_are_whole(policy: &Policy, is_forced: bool) -> Result<()> {
    for cause in policy.cut_off_files() {
        if !is_forced {
            bail!("{cause}; if the file is whole, apply the policy with --force");
        }
        write::warn(&cause);
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct Get {
    /// An entry of the history [default: the policy in force]
    #[arg(long)]
    revision: Option<u64>,
}

impl Get {
    pub async fn run(self, context: &Context) -> Result<()> {
        output::print(&json::write_policy(
            &download(context, &context.owner(), self.revision.unwrap_or(0)).await?,
        ))
    }
}

pub async fn download(context: &Context, owner: &str, revision: u64) -> Result<Policy> {
    let (message, etag) = context.connection.open().await?.download(owner, revision).await?;
    sanitizer_api::etag::check_whole(&message, &etag)?;
    Ok(convert::policy_from_api(message)?)
}

#[derive(clap::Args)]
pub struct Apply {
    #[command(flatten)]
    file: File,
    #[command(flatten)]
    options: write::Options,
    /// Take a set's files even if they look cut off, lose over half of its entries or cover far more
    /// than before
    #[arg(long)]
    force: bool,
}

impl Apply {
    pub async fn run(self, context: &Context) -> Result<()> {
        let policy = self.file.read(context)?;
        check_files_are_whole(&policy, self.force)?;
        let files = policy.filed_lists().map(|(name, list)| (name.clone(), list.clone()));
        let options = v1::WriteOptions { force: self.force, ..self.options.for_api() };
        let (client, message) = (context.connection.open().await?, convert::policy_to_api(&policy));
        let result = client.apply_with_files(message, files.collect(), options).await?;
        self.options.report(context, Some(result))
    }
}

pub async fn diff(context: &Context, file: &File) -> Result<ExitCode> {
    let wanted = file.read(context)?;
    wanted.cut_off_files().for_each(|cause| write::warn(&cause));
    let current = download(context, &wanted.owner, 0).await?;
    let [old, new] = [&current, &wanted].map(comparable);
    let lines = similar::TextDiff::configure().timeout(DIFF_PATIENCE).diff_lines(&old, &new);
    let text = lines.unified_diff().context_radius(1).header("in force", "file").to_string();

    let changes = current.rule_changes(&wanted);
    let value = || json!({"different": old != new, "created": changes.created, "updated": changes.updated, "deleted": changes.deleted, "diff": text});
    // The exit status is the answer, even if nobody reads the rest.
    context
        .output
        .show_value(value, || text.clone())
        .or_else(|error| error.downcast().map(|output::Closed| ()))?;
    Ok(if old == new { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn comparable(policy: &Policy) -> String {
    let files = policy.sets.iter().filter_map(|(name, set)| {
        Some(format!("the files of @{name} have the digest {}\n", set.filed.as_ref()?.digest))
    });
    // Without the commas between lines, appending a rule does not change the one before it.
    json::write_policy(policy).replace(",\n", "\n") + &files.collect::<String>()
}

/// Compiles a policy for no host in particular, and prints its warnings. Returns those, and the most
/// steps that a packet can take.
pub fn try_out(policy: &Policy) -> Result<(Vec<Warning>, u32)> {
    let ruleset = Ruleset::new([policy]);
    let compiled = sanitizer_compiler::compile(&ruleset, &Host::stand_in(&ruleset))?;
    let warnings = [policy.warnings(), compiled.warnings(&ruleset, &policy.owner, true)].concat();
    warnings.iter().for_each(write::warn);
    Ok((warnings, compiled.worst_steps))
}
