//! `set`.

mod fetch;
mod load;

use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use sanitizer_api::v1::{self, SetEntryKind};
use sanitizer_text::printable;

use crate::output::{self, Format, time};
use crate::{Context, write};

const NAMED_BANS: usize = 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the sets; or one set's entries, in a form that loads again
    List { name: Option<String> },
    /// Replace a set's list with the entries of files or URLs, all at once
    Load(load::Load),
    /// Keep one set's load that was made with --confirm-within
    Confirm(Target),
    /// Put back the list that a set had before its last load
    Rollback(Target),
    /// Add entries beside the list
    Add {
        #[command(flatten)]
        target: Target,
        /// An address, a prefix or a range
        #[arg(required = true, value_name = "ENTRY")]
        entries: Vec<String>,
        /// Let them expire after this time, such as 10m
        #[arg(long, value_name = "TIME", value_parser = write::duration)]
        ttl: Option<prost_types::Duration>,
    },
    /// Delete entries and lift bans; with no entry, delete a set that no rule names
    Delete {
        #[command(flatten)]
        target: Target,
        #[arg(value_name = "ENTRY")]
        entries: Vec<String>,
    },
    /// Say whether a set holds addresses; exits with 1 unless it holds them all
    Test {
        name: String,
        #[arg(required = true, value_name = "ADDRESS")]
        addresses: Vec<String>,
    },
}

#[derive(clap::Args)]
pub struct Target {
    name: String,
    /// Check, but change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Test { name, addresses } => return test(context, name, addresses).await,
            Self::List { name: None } => list(context).await,
            Self::List { name: Some(name) } => download(context, name).await,
            Self::Load(load) => load.run(context).await,
            Self::Confirm(target) => target.confirm(context).await,
            Self::Rollback(target) => target.roll_back(context).await,
            Self::Add { target, entries, ttl } => target.add(context, entries, ttl).await,
            Self::Delete { target, entries } if entries.is_empty() => target.delete(context).await,
            Self::Delete { target, entries } => target.delete_entries(context, entries).await,
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

async fn list(context: &Context) -> Result<()> {
    let request = v1::ListSetsRequest { owner: context.owner() };
    let response = context.connection.open().await?.sets().list_sets(request).await?.into_inner();
    let row = |set: &v1::SetSummary| {
        let counts = [set.listed_count, set.added_count, set.banned_count, set.rule_count];
        let [listed, added, banned, rules] = counts.map(|count| count.to_string());
        let source = if set.from_policy { "policy" } else { "load" };
        let waiting = if set.confirm_deadline.is_some() { " (unconfirmed)" } else { "" };
        let (source, age) = (format!("{source}{waiting}"), age(set.load_time).unwrap_or_default());
        [set.name.clone(), set.owner.clone(), source, listed, added, banned, rules, age]
    };
    let header = ["NAME", "OWNER", "LIST FROM", "LISTED", "ADDED", "BANNED", "RULES", "AGE"];
    context.output.show(&response, |response| output::table(header, response.sets.iter().map(row)))
}

/// The time since then, in its two largest units.
fn age(since: Option<prost_types::Timestamp>) -> Option<String> {
    let age = SystemTime::try_from(since?).ok()?.elapsed().unwrap_or_default();
    let words = humantime::format_duration(Duration::from_secs(age.as_secs())).to_string();
    Some(words.split(' ').take(2).collect::<Vec<_>>().join(" "))
}

async fn download(context: &Context, name: String) -> Result<()> {
    let request = v1::DownloadSetRequest { owner: context.owner(), name };
    let mut parts =
        context.connection.open().await?.sets().download_set(request).await?.into_inner();
    while let Some(part) = parts.message().await? {
        let line = |entry: &v1::SetEntry| match context.output {
            Format::Json => sanitizer_policy::json::one_line(&output::to_json(entry)),
            Format::Table if entry.kind() == SetEntryKind::Listed => printable(&entry.entry),
            Format::Table => format!("{}  # {}", printable(&entry.entry), origin(entry)),
        };
        output::print(&part.entries.iter().map(line).collect::<Vec<_>>().join("\n"))?;
    }
    Ok(())
}

fn origin(entry: &v1::SetEntry) -> String {
    let kind = match entry.kind() {
        SetEntryKind::Added => "added",
        SetEntryKind::Banned => "banned",
        _ => "listed",
    };
    format!("{kind}{}", until(entry.expire_time))
}

fn until(end: Option<prost_types::Timestamp>) -> String {
    end.map(|end| format!(" until {}", time(Some(end)))).unwrap_or_default()
}

async fn test(context: &Context, name: String, addresses: Vec<String>) -> Result<ExitCode> {
    let request = v1::TestSetRequest { owner: context.owner(), name, addresses };
    let response = context.connection.open().await?.sets().test_set(request).await?.into_inner();
    let line = |result: &v1::test_set_response::Result| {
        printable(&match &result.found {
            Some(found) => {
                format!("{} is in the set: {}, {}", result.address, found.entry, origin(found))
            }
            None => format!("{} is not in the set", result.address),
        })
    };
    // The exit status is the answer, even if nobody reads the rest.
    context
        .output
        .show(&response, |response| {
            response.results.iter().map(line).collect::<Vec<_>>().join("\n")
        })
        .or_else(|error| error.downcast().map(|output::Closed| ()))?;
    let holds_all = response.results.iter().all(|result| result.found.is_some());
    Ok(if holds_all { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Target {
    async fn confirm(self, context: &Context) -> Result<()> {
        let (owner, name, validate_only) = (context.owner(), self.name.clone(), self.dry_run);
        let request = v1::ConfirmSetRequest { owner, name, validate_only };
        let response =
            context.connection.open().await?.sets().confirm_set(request).await?.into_inner();
        self.report(context, &response, &[], "the load is confirmed".into())
    }

    async fn roll_back(self, context: &Context) -> Result<()> {
        let (owner, name, validate_only) = (context.owner(), self.name.clone(), self.dry_run);
        let request = v1::RollbackSetRequest { owner, name, validate_only };
        let response =
            context.connection.open().await?.sets().rollback_set(request).await?.into_inner();
        let text = format!("the earlier list is back, with {} entries", response.listed_count);
        self.report(context, &response, &response.warnings, text)
    }

    async fn add(
        self,
        context: &Context,
        entries: Vec<String>,
        ttl: Option<prost_types::Duration>,
    ) -> Result<()> {
        let (owner, name, validate_only) = (context.owner(), self.name.clone(), self.dry_run);
        let request = v1::AddSetEntriesRequest { owner, name, entries, ttl, validate_only };
        let response =
            context.connection.open().await?.sets().add_set_entries(request).await?.into_inner();
        let text = format!("{} added{}", response.added_count, until(response.expire_time));
        self.report(context, &response, &response.warnings, text)
    }

    async fn delete_entries(self, context: &Context, entries: Vec<String>) -> Result<()> {
        let (owner, name, validate_only) = (context.owner(), self.name.clone(), self.dry_run);
        let request = v1::DeleteSetEntriesRequest { owner, name, entries, validate_only };
        let response =
            context.connection.open().await?.sets().delete_set_entries(request).await?.into_inner();
        let mut lines = vec![format!("{} deleted", response.deleted_count)];
        let named = response.lifted_bans.iter().take(NAMED_BANS);
        lines.extend(named.map(|ban| format!("lifted the ban on {}", printable(ban))));
        if let rest @ 1.. = (response.lifted_ban_count as usize).saturating_sub(NAMED_BANS) {
            lines.push(format!("lifted {rest} more bans"));
        }
        self.report(context, &response, &response.warnings, lines.join("\n"))
    }

    async fn delete(self, context: &Context) -> Result<()> {
        let (owner, name, validate_only) = (context.owner(), self.name.clone(), self.dry_run);
        let request = v1::DeleteSetRequest { owner, name, validate_only };
        let response =
            context.connection.open().await?.sets().delete_set(request).await?.into_inner();
        self.report(context, &response, &[], "the set is deleted".into())
    }

    fn report<M>(
        &self,
        context: &Context,
        response: &M,
        warnings: &[String],
        text: String,
    ) -> Result<()>
    where
        M: prost::Message + prost::Name,
    {
        warnings.iter().for_each(write::warn);
        context
            .output
            .show(response, |_| if self.dry_run { format!("dry run: {text}") } else { text })
    }
}
