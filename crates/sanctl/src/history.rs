//! `history`, `watch`, `confirm` and `rollback`.

use anyhow::Result;
use sanitizer_api::v1;
use sanitizer_api::v1::watch_policy_response::Event;
use sanitizer_text::printable;

use crate::output::{table, time, to_json};
use crate::{Context, write};

#[derive(clap::Args)]
pub struct History {
    /// Only this many of the newest
    #[arg(long, value_name = "COUNT")]
    last: Option<usize>,
}

impl History {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (mut service, wanted) =
            (context.connection.open().await?.policy(), self.last.unwrap_or(usize::MAX));
        let (mut commits, mut page_token) = (Vec::new(), String::new());
        loop {
            let page = service
                .list_commits(v1::ListCommitsRequest {
                    owner: context.owner(),
                    page_size: 0,
                    page_token,
                })
                .await?
                .into_inner();
            commits.extend(page.commits);
            page_token = page.next_page_token;
            if page_token.is_empty() || commits.len() >= wanted {
                break;
            }
        }
        commits.truncate(wanted);
        let header = ["REVISION", "TIME", "OWNER", "AUTHOR", "OPERATION", "RULES", "COMMENT"];
        context.output.show_value(
            || commits.iter().map(to_json).collect(),
            || table(header, commits.iter().map(row)),
        )
    }
}

fn row(commit: &v1::Commit) -> [String; 7] {
    let v1::Commit { revision, owner, author, mut operation, comment, .. } = commit.clone();
    if commit.confirm_deadline.is_some() {
        operation += " (unconfirmed)";
    }
    [
        revision.to_string(),
        time(commit.time),
        owner,
        author,
        operation,
        write::summary(commit),
        comment,
    ]
}

pub async fn watch(context: &Context) -> Result<()> {
    let request = v1::WatchPolicyRequest { owner: context.owner() };
    let mut stream =
        context.connection.open().await?.policy().watch_policy(request).await?.into_inner();
    while let Some(response) = stream.message().await? {
        let Some(Event::Checkpoint(checkpoint)) = response.event else { continue };
        if checkpoint.commits.is_empty() {
            eprintln!("watching from revision {}", checkpoint.revision);
        }
        if checkpoint.commits_omitted > 0 {
            eprintln!(
                "warning: {} commits went by too fast to be listed",
                checkpoint.commits_omitted
            );
        }
        for commit in &checkpoint.commits {
            context.output.show(commit, |commit| printable(row(commit).join("  ").trim_end()))?;
        }
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct Confirm {
    /// The commit to keep [default: whichever is waiting, and the loads of sets that are]
    revision: Option<u64>,
    /// Check, but change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Confirm {
    pub async fn run(self, context: &Context) -> Result<()> {
        let request = v1::ConfirmCommitRequest {
            owner: context.owner(),
            revision: self.revision.unwrap_or(0),
            validate_only: self.dry_run,
        };
        let response =
            context.connection.open().await?.policy().confirm_commit(request).await?.into_inner();
        let state = if self.dry_run { "can be confirmed" } else { "is confirmed" };
        let json = || {
            let mut json = to_json(&response.commit.clone().unwrap_or_default());
            json["sets"] = response.sets.clone().into();
            json
        };
        let commit = response.commit.iter().map(|commit| format!("revision {}", commit.revision));
        let loads = response.sets.iter().map(|set| format!("the load of @{}", printable(set)));
        let lines: Vec<_> = commit.chain(loads).map(|what| format!("{what} {state}")).collect();
        context.output.show_value(json, || lines.join("\n"))
    }
}

#[derive(clap::Args)]
pub struct Rollback {
    /// An entry of the history [default: the one before the last commit]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    revision: Option<u64>,
    #[command(flatten)]
    options: write::Options,
}

impl Rollback {
    pub async fn run(self, context: &Context) -> Result<()> {
        let options = Some(self.options.for_api());
        let request = v1::RollbackPolicyRequest {
            owner: context.owner(),
            revision: self.revision.unwrap_or(0),
            options,
        };
        let response = context.connection.open().await?.policy().rollback_policy(request).await?;
        let result = response.into_inner().result;
        if let Some(commit) = result.as_ref().and_then(|result| result.commit.as_ref()) {
            eprintln!("{}", printable(&commit.operation));
        }
        self.options.report(context, result)
    }
}
