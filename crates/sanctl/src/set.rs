//! `set`.

use std::io::{IsTerminal, Read};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use sanitizer_api::v1::{self, SetEntryKind};
use sanitizer_policy::sets::{Entries, List, published};
use sanitizer_policy::text::printable;

use crate::output::{self, Format, time};
use crate::{Context, write};

/// A shorter file is loaded before a bar could be read.
const LONG_FILE_BYTES: usize = 1 << 20;
const NAMED_BANS: usize = 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the sets; or one set's entries, in a form that loads again
    List { name: Option<String> },
    /// Replace a set's list with the entries of files, all at once
    Load(Load),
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

#[derive(clap::Args)]
pub struct Load {
    #[command(flatten)]
    target: Target,
    /// A list as it is published, gzipped or not; - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Leave out the lines that cannot be read
    #[arg(long)]
    skip_bad_lines: bool,
    /// Take a file with no entries for an empty list
    #[arg(long)]
    allow_empty: bool,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Test { name, addresses } => return test(context, name, addresses).await,
            Self::List { name: None } => list(context).await,
            Self::List { name: Some(name) } => download(context, name).await,
            Self::Load(load) => load.run(context).await,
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
        [set.name.clone(), set.owner.clone(), source.into(), listed, added, banned, rules]
    };
    let header = ["NAME", "OWNER", "LIST FROM", "LISTED", "ADDED", "BANNED", "RULES"];
    context.output.show(&response, |response| output::table(header, response.sets.iter().map(row)))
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

impl Load {
    async fn run(self, context: &Context) -> Result<()> {
        let progress = Progress::new();
        let list = self.read(&progress)?;
        let start = v1::load_set_request::Start {
            owner: context.owner(),
            name: self.target.name.clone(),
            entry_count: list.len() as u32,
            allow_empty: self.allow_empty,
            validate_only: self.target.dry_run,
        };
        let (sent, all) = (progress.clone(), list.len());
        let report =
            move |done| sent.show(if done < all { "sending" } else { "applying" }, done, all);
        let response = context.connection.open().await?.load_list(start, list.into(), report).await;
        progress.0.finish_and_clear();
        let response = response?;
        let declared = response.commit.as_ref().map(|_| "; the policy now declares the set as {}");
        let text =
            format!("{} entries loaded{}", response.listed_count, declared.unwrap_or_default());
        self.target.report(context, &response, &response.warnings, text)
    }

    fn read(&self, progress: &Progress) -> Result<List> {
        let mut entries = Entries::default();
        let report = |done, all| {
            progress.show("reading", done, all);
            if all >= LONG_FILE_BYTES {
                progress.reveal();
            }
        };
        for path in &self.files {
            let name = path.display().to_string();
            let file: Box<dyn Read> = match name.as_str() {
                "-" => Box::new(std::io::stdin()),
                _ => Box::new(sanitizer_files::open(path).context(name.clone())?),
            };
            let error =
                match published::read_watched(file, self.skip_bad_lines, &mut entries, &report) {
                    Ok(skipped) => {
                        let warn = |note| write::warn(&format!("{name}: {note}"));
                        progress.0.suspend(|| skipped.notes().for_each(warn));
                        continue;
                    }
                    Err(published::Error::Empty) if self.allow_empty => continue,
                    Err(error) => error,
                };
            let advice = match error {
                published::Error::Line(_) if !self.skip_bad_lines => {
                    "; --skip-bad-lines leaves such lines out"
                }
                published::Error::Empty => " If not, --allow-empty empties the set",
                _ => "",
            };
            bail!("nothing was loaded: {name}: {error}{advice}");
        }
        progress.show("sorting", 1, 1);
        Ok(entries.finish())
    }
}

/// The steps of a long load, on a terminal. It leaves no trace when the last clone is dropped.
#[derive(Clone)]
struct Progress(ProgressBar);

impl Progress {
    fn new() -> Self {
        let style = ProgressStyle::with_template("{spinner} {msg:12} {wide_bar} {percent:>3}%");
        let bar = ProgressBar::hidden().with_style(style.expect("the template is valid"));
        Self(bar.with_finish(ProgressFinish::AndClear))
    }

    fn reveal(&self) {
        if self.0.is_hidden() && std::io::stderr().is_terminal() {
            self.0.set_draw_target(ProgressDrawTarget::stderr());
            self.0.enable_steady_tick(Duration::from_millis(100));
        }
    }

    fn show(&self, step: &'static str, done: usize, all: usize) {
        self.0.update(|state| {
            state.set_len(all as u64);
            state.set_pos(done as u64);
        });
        self.0.set_message(step);
    }
}
