//! The commands that change signatures.

use std::path::{Path, PathBuf};

use anyhow::Result;
use sanitizer_api::v1::{self, OverrideEffect, signature_selector::Selector};
use sanitizer_signatures::{Source, files};
use sanitizer_text::printable;

use super::{id, show_counts};
use crate::Context;

/// The new refusals that are printed.
const REFUSALS_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Options {
    /// Load and compile, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// Fail unless the signatures still have this etag
    #[arg(long)]
    etag: Option<String>,
}

impl Options {
    fn for_api(&self) -> v1::SignatureWriteOptions {
        let etag = self.etag.clone().unwrap_or_default();
        v1::SignatureWriteOptions { etag, validate_only: self.dry_run, force: false }
    }

    fn report(&self, context: &Context, result: Option<v1::SignatureWriteResult>) -> Result<()> {
        let result = result.unwrap_or_default();
        let refusals = result.new_refusals.iter().take(REFUSALS_SHOWN).map(|refusal| {
            format!("refused {}:{}: {}", refusal.file, refusal.line, refusal.reason)
        });
        let more = (result.new_refusals.len() > REFUSALS_SHOWN).then(|| {
            let command = if self.dry_run { "check --signatures" } else { "signatures refused" };
            format!("and more; `sanctl {command}` lists them all")
        });
        for warning in refusals.chain(more).chain(result.warnings.iter().cloned()) {
            eprintln!("warning: {}", printable(&warning));
        }
        context.output.show(&result, |result| {
            let (after, before) =
                (show_counts(result.after), result.before.unwrap_or_default().loaded);
            match (result.changed, self.dry_run) {
                (false, _) => format!("unchanged: {after}"),
                (true, true) => format!("dry run: {after}; now {before} are in force"),
                (true, false) => format!("{after}; before, {before} were in force"),
            }
        })
    }
}

/// The options of a write that replaces the text of rules.
#[derive(clap::Args)]
pub struct Replacing {
    /// Go ahead even if over half of the signatures would be lost
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    options: Options,
}

impl Replacing {
    fn for_api(&self) -> v1::SignatureWriteOptions {
        v1::SignatureWriteOptions { force: self.force, ..self.options.for_api() }
    }
}

pub async fn reload(context: &Context, replacing: &Replacing) -> Result<()> {
    let request = v1::ReloadSignaturesRequest { options: Some(replacing.for_api()) };
    let response = context.connection.open().await?.signatures().reload_signatures(request).await?;
    replacing.options.report(context, response.into_inner().result)
}

#[derive(clap::Args)]
pub struct Upload {
    /// A name for the source, such as et-open
    name: String,
    /// Files, folders' *.rules, .tar.gz or a suricata.yaml, on this machine; the rules' lists go too
    #[arg(required = true, value_name = "FILE_OR_DIR")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    replacing: Replacing,
}

impl Upload {
    pub async fn run(self, context: &Context) -> Result<()> {
        let sources = files::read(&self.paths)?;
        let labels = match files::have_lists(&sources) {
            true => files::relative_names(&sources),
            false => sources.iter().map(|source| label(source, &sources).to_owned()).collect(),
        };
        let texts = sources.iter().map(|source| source.text.as_bytes());
        let files: Vec<_> = labels.iter().map(String::as_str).zip(texts).collect();
        let client = context.connection.open().await?;
        let result = client.upload_signatures(&self.name, &files, self.replacing.for_api()).await?;
        self.replacing.options.report(context, Some(result))
    }
}

/// A file's name without its folder, unless that is needed to tell it from another.
fn label<'a>(source: &'a Source, all: &[Source]) -> &'a str {
    let name = Path::new(&source.name).file_name();
    let is_unique =
        all.iter().filter(|other| Path::new(&other.name).file_name() == name).count() == 1;
    name.and_then(|name| name.to_str()).filter(|_| is_unique).unwrap_or(&source.name)
}

pub async fn delete(context: &Context, name: String, options: &Options) -> Result<()> {
    let request = v1::DeleteSignatureSourceRequest { name, options: Some(options.for_api()) };
    let mut service = context.connection.open().await?.signatures();
    options.report(context, service.delete_signature_source(request).await?.into_inner().result)
}

#[derive(clap::Args)]
pub struct Selection {
    #[arg(value_name = "[GID:]SID", value_parser = id, required_unless_present = "classes")]
    ids: Vec<v1::SignatureId>,
    /// A whole classtype, but for signatures with an override of their own; may be repeated
    #[arg(long = "class", value_name = "CLASS")]
    classes: Vec<String>,
    #[command(flatten)]
    options: Options,
}

impl Selection {
    /// `None` removes the overrides.
    pub async fn set(self, context: &Context, effect: Option<OverrideEffect>) -> Result<()> {
        let (ids, classes) = (self.ids.into_iter(), self.classes.into_iter());
        let options = Some(self.options.for_api());
        let mut request = v1::WriteSignatureOverridesRequest { options, ..Default::default() };
        for selector in ids.map(Selector::Id).chain(classes.map(Selector::Classtype)) {
            let selector = v1::SignatureSelector { selector: Some(selector) };
            match effect {
                Some(effect) => request.set.push(v1::SignatureOverride {
                    selector: Some(selector),
                    effect: effect.into(),
                }),
                None => request.remove.push(selector),
            }
        }
        let mut service = context.connection.open().await?.signatures();
        let response = service.write_signature_overrides(request).await?;
        self.options.report(context, response.into_inner().result)
    }
}
