//! `set load`.

use std::ffi::{OsStr, OsString};
use std::io::{IsTerminal, Read, stdin};
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use sanitizer_api::v1;
use sanitizer_lists::{self as lists, Length};
use sanitizer_policy::sets::{Entries, List};

use super::{Target, fetch};
use crate::{Context, write};

/// A shorter file is loaded too quickly for a progress bar to help.
const LONG_FILE_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Load {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    input: Input,
    /// Roll back unless `sanctl confirm` follows within this time, such as 60s
    #[arg(long, value_name = "TIME", value_parser = write::duration)]
    confirm_within: Option<prost_types::Duration>,
}

#[derive(Clone, clap::Args)]
struct Input {
    /// A list as it is published, gzipped or not: a file, an http or https URL, or - for standard input
    #[arg(value_name = "FILE_OR_URL", required_unless_present = "default_sources")]
    sources: Vec<OsString>,
    /// What to load if no list is named, with spaces between. In the environment, a URL's password
    /// is hidden from other users
    #[arg(long = "sources", env = "SANCTL_SOURCES", hide_env_values = true, value_name = "TEXT")]
    default_sources: Option<String>,
    /// Leave out the lines that cannot be read
    #[arg(long)]
    skip_bad_lines: bool,
    /// Take a file with no entries for an empty list
    #[arg(long)]
    allow_empty: bool,
    /// Take the list even if it looks cut off, loses over half of the entries or covers far more
    /// than before
    #[arg(long)]
    force: bool,
}

impl Load {
    pub async fn run(self, context: &Context) -> Result<()> {
        let progress = Progress::new();
        let (input, shown) = (self.input.clone(), progress.clone());
        let list = tokio::task::spawn_blocking(move || input.read(&shown)).await?;
        let list = list.context("nothing was loaded")?;
        let start = v1::load_set_request::Start {
            owner: context.owner(),
            name: self.target.name.clone(),
            entry_count: list.len() as u32,
            allow_empty: self.input.allow_empty,
            validate_only: self.target.dry_run,
            force: self.input.force,
            confirm_within: self.confirm_within,
        };
        let (sent, all) = (progress.clone(), list.len());
        let report =
            move |done| sent.show(if done < all { "sending" } else { "applying" }, done, all);
        let response = context.connection.open().await?.load_list(start, list.into(), report).await;
        progress.0.finish_and_clear();
        let response = response?;
        let remark = match response.commit {
            Some(_) => "; the policy now declares the set as {}",
            None if response.unchanged => "; the list is unchanged",
            None => "",
        };
        let reminder = write::reminder(&context.owner(), response.confirm_deadline);
        let text = format!("{} entries loaded{remark}{reminder}", response.listed_count);
        self.target.report(context, &response, &response.warnings, text)
    }
}

impl Input {
    fn read(&self, progress: &Progress) -> Result<List> {
        let mut sources: Vec<_> = self.sources.iter().map(OsString::as_os_str).collect();
        if sources.is_empty() {
            let words = self.default_sources.iter().flat_map(|text| text.split_whitespace());
            sources.extend(words.map(OsStr::new));
        }
        if sources.is_empty() {
            bail!("name a file or a URL");
        }
        let mut entries = Entries::default();
        for source in sources {
            let (name, file, length) = open(source)?;
            self.read_one(&name, file, length, &mut entries, progress).context(name)?;
        }
        progress.show("sorting", 1, 1);
        Ok(entries.finish())
    }

    fn read_one(
        &self,
        name: &str,
        file: impl Read,
        length: Length,
        entries: &mut Entries,
        progress: &Progress,
    ) -> Result<()> {
        let watch = |done, all| {
            progress.show("reading", done, all);
            if all >= LONG_FILE_BYTES {
                progress.reveal();
            }
        };
        let report =
            match lists::read_with_progress(file, length, self.skip_bad_lines, entries, &watch) {
                Ok(report) => report,
                Err(lists::Error::Empty) if self.allow_empty => return Ok(()),
                Err(error) => bail!("{error}{}", self.advice(&error)),
            };
        let cut_off = report.cut_off.as_ref().map(|why| format!("it looks cut off: {why}"));
        if let Some(cause) = cut_off.as_ref().filter(|_| !self.force) {
            bail!("{cause}; if it is whole, give --force");
        }
        let warn = |note| write::warn(&format!("{name}: {note}"));
        progress.0.suspend(|| report.notes().chain(cut_off).for_each(warn));
        Ok(())
    }

    fn advice(&self, error: &lists::Error) -> &'static str {
        match error {
            lists::Error::Line(_) if !self.skip_bad_lines => {
                "; --skip-bad-lines leaves such lines out"
            }
            lists::Error::Empty => " If not, --allow-empty empties the set",
            _ => "",
        }
    }
}

/// Returns the name that messages may show, the content, and whether its length is checked.
fn open(source: &OsStr) -> Result<(String, Box<dyn Read>, Length)> {
    let name = source.display().to_string();
    if let Some(url) = fetch::as_url(&name)? {
        let name = fetch::without_secrets(&url);
        let download = fetch::get(url).context(name.clone())?;
        let length = download.length();
        return Ok((name, Box::new(download), length));
    }
    if name == "-" {
        return Ok((name, Box::new(stdin()), Length::of(stdin())));
    }
    let (file, length) = sanitizer_lists::open(source).context(name.clone())?;
    Ok((name, Box::new(file), length))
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
