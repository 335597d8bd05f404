//! `indicators`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use sanitizer_api::v1::{self, Indicator, IndicatorList};
use sanitizer_signatures::limits::FILE_BYTES;
use sanitizer_text::printable;

use crate::Context;
use crate::output::{Format, print, table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the lists that signatures use, with their counts
    List,
    /// Print a list's entries, in the form that `replace` reads
    Dump {
        name: String,
        /// Print strings in Base64, as Suricata's files have them
        #[arg(long)]
        base64: bool,
    },
    /// Look entries up; exits with 1 if any is not listed
    Test(Entries),
    /// Add entries, which stay through reloads and restarts
    Add {
        #[command(flatten)]
        entries: Entries,
        /// Their reputation, for datarep and iprep
        #[arg(long)]
        score: Option<u16>,
        /// A JSON object for their alerts, if the rule has a context_key
        #[arg(long, value_name = "JSON")]
        context: Option<String>,
    },
    /// Remove entries, also those of the list's file
    #[command(visible_alias = "remove")]
    Delete(Entries),
    /// Put a file's entries in the place of the list's own, and forget all earlier changes
    Replace(Replace),
    /// Forget all changes, and what rules have set, so that the list is its file again
    Reset { name: String },
}

#[derive(clap::Args)]
pub struct Entries {
    name: String,
    /// Strings as they stand, digests in hexadecimal, or addresses, prefixes and ranges
    #[arg(required = true, value_name = "ENTRY")]
    values: Vec<String>,
    /// The strings are in Base64
    #[arg(long)]
    base64: bool,
}

#[derive(clap::Args)]
pub struct Replace {
    name: String,
    /// An entry on each line, or ENTRY,SCORE if rules compare scores; - for standard input
    file: PathBuf,
    /// The strings are in Base64, as in Suricata's files
    #[arg(long)]
    base64: bool,
    /// Go ahead even if the file is empty, or over half of the entries would be lost
    #[arg(long)]
    force: bool,
    /// Read the file, but change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let client = context.connection.open().await?;
        let (mut service, output) = (client.indicators(), context.output);
        match self {
            Self::List => {
                let response =
                    service.list_indicator_lists(v1::ListIndicatorListsRequest {}).await?;
                output.show(response.get_ref(), |response| show_lists(&response.lists))?;
            }
            Self::Dump { name, base64 } => {
                let request = v1::DownloadIndicatorListRequest { name, base64 };
                let mut parts = service.download_indicator_list(request).await?.into_inner();
                while let Some(part) = parts.message().await? {
                    dump(output, &part.entries, base64)?;
                }
            }
            Self::Test(entries) => {
                let (name, entries) = entries.for_api(&Indicator::default());
                let response =
                    service.test_indicators(v1::TestIndicatorsRequest { name, entries }).await?;
                output.show(response.get_ref(), show_results)?;
                let are_listed = response.get_ref().results.iter().all(|result| result.listed);
                return Ok(if are_listed { ExitCode::SUCCESS } else { ExitCode::FAILURE });
            }
            Self::Add { entries, score, context } => {
                let (score, context) = (score.map(u32::from), context.unwrap_or_default());
                let (name, entries) =
                    entries.for_api(&Indicator { score, context, ..Default::default() });
                let response =
                    service.add_indicators(v1::AddIndicatorsRequest { name, entries }).await?;
                output.show(response.get_ref(), |it| format!("added {} entries", it.changed))?;
            }
            Self::Delete(entries) => {
                let (name, entries) = entries.for_api(&Indicator::default());
                let request = v1::DeleteIndicatorsRequest { name, entries };
                let response = service.delete_indicators(request).await?;
                output.show(response.get_ref(), |it| format!("removed {} entries", it.changed))?;
            }
            Self::Replace(Replace { name, file, base64, force, dry_run }) => {
                let in_file = || file.display().to_string();
                let content = read(&file).with_context(in_file)?;
                let start = v1::replace_indicator_list_request::Start {
                    name,
                    size_bytes: content.len() as u64,
                    base64,
                    force,
                    validate_only: dry_run,
                };
                let response = client.replace_indicator_list(start, &content).await?;
                let outcome = if dry_run { "dry run: the list would have" } else { "the list has" };
                output.show(&response, |it| format!("{outcome} {} entries", it.entry_count))?;
            }
            Self::Reset { name } => {
                let response =
                    service.reset_indicator_list(v1::ResetIndicatorListRequest { name }).await?;
                output.show(response.get_ref(), |_| "the list's changes are forgotten".into())?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Entries {
    fn for_api(self, like: &Indicator) -> (String, Vec<Indicator>) {
        let entry = |value| Indicator { value, base64: self.base64, ..like.clone() };
        (self.name, self.values.into_iter().map(entry).collect())
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    Ok(match path == Path::new("-") {
        true => sanitizer_text::read_bytes(std::io::stdin(), FILE_BYTES)?,
        false => sanitizer_text::read_bytes(sanitizer_files::open(path)?, FILE_BYTES)?,
    })
}

fn show_lists(lists: &[IndicatorList]) -> String {
    let row = |list: &IndicatorList| {
        let source = match (list.in_use, list.replaced) {
            (false, _) => "(no rule uses it)",
            (true, true) => "(replaced)",
            (true, false) => &list.file,
        };
        let [listed, added, removed, learned, evicted] =
            [list.listed, list.added, list.removed, list.learned, list.evicted]
                .map(|it| it.to_string());
        [
            list.name.clone(),
            list.r#type.clone(),
            listed,
            added,
            removed,
            learned,
            evicted,
            source.into(),
        ]
    };
    let header = ["NAME", "TYPE", "LISTED", "ADDED", "REMOVED", "LEARNED", "EVICTED", "FILE"];
    match lists {
        [] => "no signature has an indicator list".into(),
        _ => table(header, lists.iter().map(row)),
    }
}

fn show_results(response: &v1::TestIndicatorsResponse) -> String {
    let line = |result: &v1::test_indicators_response::Result| {
        let Indicator { value, score, context, .. } = result.entry.clone().unwrap_or_default();
        let score = score.map(|score| format!(", with the score {score}")).unwrap_or_default();
        let state = if result.listed { "is listed" } else { "is not listed" };
        printable(format!("{value} {state}{score} {context}").trim_end()) + "\n"
    };
    response.results.iter().map(line).collect()
}

/// As JSON, an object on each line.
fn dump(output: Format, entries: &[Indicator], in_base64: bool) -> Result<()> {
    if matches!(output, Format::Json) {
        return entries.iter().try_for_each(|entry| output.show(entry, |_| String::new()));
    }
    let line = |Indicator { value, base64, score, .. }: &Indicator| {
        let remark = if *base64 && !in_base64 { "# not plain text; in Base64: " } else { "" };
        let score = score.map(|score| format!(",{score}")).unwrap_or_default();
        format!("{remark}{}{score}\n", printable(value))
    };
    print(&entries.iter().map(line).collect::<String>())
}
