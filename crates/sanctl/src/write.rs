//! What all commands that change a policy share.

use std::time::Duration;

use anyhow::Result;
use sanitizer_api::v1;
use sanitizer_policy::DEFAULT_OWNER;
use sanitizer_text::printable;

use crate::Context;
use crate::output::time;

#[derive(clap::Args)]
pub struct Options {
    /// Check and compile, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// Roll back unless `sanctl confirm` follows within this time, such as 60s
    #[arg(long, value_name = "TIME", value_parser = duration)]
    confirm_within: Option<prost_types::Duration>,
    /// Fail unless the policy still has this etag
    #[arg(long)]
    etag: Option<String>,
    /// Make a retry safe: the same command with the same id is carried out once
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
    /// A note for the history
    #[arg(short = 'm', long, value_name = "TEXT")]
    comment: Option<String>,
}

/// A time with units, or a number of seconds.
pub fn duration(text: &str) -> Result<prost_types::Duration> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    Ok(seconds.map_or_else(|| humantime::parse_duration(text), Ok)?.try_into()?)
}

impl Options {
    pub fn for_api(&self) -> v1::WriteOptions {
        v1::WriteOptions {
            policy_etag: self.etag.clone().unwrap_or_default(),
            validate_only: self.dry_run,
            request_id: self.request_id.clone().unwrap_or_default(),
            confirm_within: self.confirm_within,
            comment: self.comment.clone().unwrap_or_default(),
            force: false,
        }
    }

    pub fn report(&self, context: &Context, result: Option<v1::WriteResult>) -> Result<()> {
        let result = result.unwrap_or_default();
        for warning in result.warnings.iter().cloned() {
            warn(&sanitizer_api::convert::warning_from_api(warning));
        }
        if result.warnings_omitted > 0 {
            eprintln!(
                "warning: and {} more; `sanctl check` lists them all",
                result.warnings_omitted
            );
        }
        context.output.show(&result, |result| match &result.commit {
            None => "unchanged".into(),
            Some(commit) if self.dry_run => format!("dry run: {}", summary(commit)),
            Some(commit) => {
                let reminder = reminder(&commit.owner, commit.confirm_deadline);
                format!("revision {}: {}{reminder}", commit.revision, summary(commit))
            }
        })
    }
}

/// A further line that says how to confirm a write, if that has a deadline.
pub fn reminder(owner: &str, deadline: Option<prost_types::Timestamp>) -> String {
    let flag = match owner {
        "" | DEFAULT_OWNER => String::new(),
        _ => format!(" --owner {}", printable(owner)),
    };
    let remind = |_| {
        format!("\nit is rolled back at {} unless you run `sanctl confirm{flag}`", time(deadline))
    };
    deadline.map(remind).unwrap_or_default()
}

pub fn warn(warning: &impl ToString) {
    eprintln!("warning: {}", printable(&warning.to_string()));
}

pub fn summary(commit: &v1::Commit) -> String {
    let v1::Commit { rules_created, rules_updated, rules_deleted, rule_count, .. } = commit;
    format!(
        "{rules_created} created, {rules_updated} updated, {rules_deleted} deleted, {rule_count} in all"
    )
}
