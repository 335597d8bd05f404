//! The signatures in force. A change is loaded, compiled, prepared, stored, activated, and answered.
//!
//! Writers take turns here and not at the engine, so that a slow load holds up no policy commit.

mod arguments;

mod findings;
mod inputs;
mod listing;

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use ipnet::IpNet;
use sanitizer_api::{ErrorReason, Failure};
use sanitizer_ids::Detector;
use sanitizer_text::printable;
use tokio::sync::{Mutex, watch};

use crate::blocking::blocking;
use crate::failure::stopping;
use crate::files::apart::{Apart, PATIENCE};
use crate::indicators::{self, Indicators};
use crate::store::Store;
pub use arguments::Arguments;
pub use findings::{Findings, Monitored, Surroundings};
pub use inputs::Change;
use listing::log_refusals;
pub use listing::{Counts, Filter, Listed, Listing, Refusal};

/// The most refusals in one answer, and the most warnings.
const MAX_LISTED: usize = 100;
/// A load may hang, as on a lost network file system. That must not keep the daemon from stopping.
const STOP_PATIENCE: Duration = Duration::from_secs(10);

/// Does all that can fail in putting a detector in force; `None` stands for no signatures. It is
/// called on a thread that may block.
pub type Prepare = Box<dyn FnMut(Option<Arc<Detector>>) -> Result<Activation, Failure> + Send>;
/// Puts a prepared detector in force. Dropping it instead changes nothing.
pub type Activation = Box<dyn FnOnce()>;

pub struct Write {
    pub author: String,
    pub options: WriteOptions,
    pub change: Change,
    /// For the answer's warnings.
    pub surroundings: Surroundings,
}

#[derive(Default)]
pub struct WriteOptions {
    /// The etag that the signatures must have, unless this is empty.
    pub etag: String,
    pub validate_only: bool,
    /// Goes on although over half of the signatures would be lost.
    pub force: bool,
}

/// What a write has done, or a dry run would.
pub struct WriteOutcome {
    pub changed: bool,
    pub before: Counts,
    pub after: Counts,
    pub etag: String,
    pub new_refusals: Vec<Refusal>,
    pub warnings: Vec<String>,
}

pub struct Catalog {
    /// `None` once the daemon is stopping.
    loader: Arc<Mutex<Option<Loader>>>,
    listing: watch::Receiver<Arc<Listing>>,
    problem: watch::Receiver<Option<String>>,
    /// Whether the start has gone on without the files.
    is_late: bool,
    pub indicators: Arc<Indicators>,
}

struct Loader {
    store: Store,
    indicators: Arc<Indicators>,
    prepare: Prepare,
    listing: watch::Sender<Arc<Listing>>,
    problem: watch::Sender<Option<String>>,
}

impl Catalog {
    /// Puts the files and what is stored in force. `home` joins the default `HOME_NET`.
    /// With `may_be_unreadable`, a path that cannot be read is a problem for a reload to mend.
    pub fn open(
        arguments: &Arguments,
        store: Store,
        indicators: Arc<Indicators>,
        home: Vec<IpNet>,
        mut prepare: Prepare,
        may_be_unreadable: bool,
    ) -> anyhow::Result<Self> {
        let mut inputs = arguments.unread(&home, indicators.registry.clone());
        let mut own = inputs.clone();
        let mut reading = Apart::begin(move || (own.read_paths(), own));
        let read = reading.wait(if may_be_unreadable { PATIENCE } else { Duration::MAX });
        let is_late = read.is_none();
        let outcome = read.context("it does not answer yet").and_then(|(outcome, read)| {
            inputs = read;
            Ok(outcome?)
        });
        let problem = match outcome.context("--signatures") {
            Ok(()) => None,
            Err(error) if may_be_unreadable => {
                Some(format!("signatures are missing until a reload succeeds: {error:#}"))
            }
            Err(error) => return Err(error),
        };
        problem.iter().for_each(|problem| tracing::error!("{}", printable(problem)));
        let uploads = store.signature_sources()?.into_iter();
        inputs.uploads = uploads.map(|bundle| (bundle.name.clone(), Arc::new(bundle))).collect();
        inputs.overrides = store.signature_overrides()?;
        inputs.settle_variables_at_start()?;
        let (listing, loaded) = Listing::load(inputs);
        indicators.follow(listing.lists.clone());
        prepare(loaded.compile())?();
        if !listing.sources.is_empty() {
            listing.log();
        }
        let (listings, listing) = watch::channel(Arc::new(listing));
        let (problems, problem) = watch::channel(problem);
        let loader = Loader {
            store,
            indicators: indicators.clone(),
            prepare,
            listing: listings,
            problem: problems,
        };
        Ok(Self {
            loader: Arc::new(Mutex::new(Some(loader))),
            listing,
            problem,
            is_late,
            indicators,
        })
    }

    pub fn listing(&self) -> Arc<Listing> {
        self.listing.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Arc<Listing>> {
        self.listing.clone()
    }

    /// Why the last reading of the files failed, if it did.
    pub fn problem(&self) -> Option<String> {
        self.problem.borrow().clone()
    }

    /// Waits for its turn, and asks `is_allowed`. From then on it runs to its end, even if the
    /// caller has gone.
    pub async fn write(
        &self,
        write: Write,
        is_allowed: impl FnOnce() -> Result<(), Failure>,
    ) -> Result<WriteOutcome, Failure> {
        let mut loader = self.loader.clone().lock_owned().await;
        is_allowed()?;
        blocking(move || loader.as_mut().ok_or_else(stopping)?.write(&write)).await
    }

    /// Reads the files again. A failure is logged, and shown in the status.
    pub async fn reload(&self, author: &str) {
        _ = self.write(Write::of(author, Change::Reload), || Ok(())).await;
    }

    /// Reads the files that were too slow for the start.
    pub async fn catch_up(&self) {
        if self.is_late {
            self.reload("the start").await;
        }
    }

    /// Loads again, without reading the files, if these addresses change `HOME_NET`.
    pub async fn set_home(&self, home: Vec<IpNet>) -> Result<(), Failure> {
        self.write(Write::of("the host", Change::Home(home)), || Ok(())).await.map(drop)
    }

    /// Waits for the write in progress, refuses further ones, and lets go of the IDS.
    pub async fn stop(&self) {
        match tokio::time::timeout(STOP_PATIENCE, self.loader.lock()).await {
            Ok(mut loader) => *loader = None,
            Err(_) => tracing::warn!("a load of signatures is not waited for"),
        }
    }
}

impl Write {
    fn of(author: &str, change: Change) -> Self {
        let (options, surroundings) = Default::default();
        Self { author: author.to_owned(), options, change, surroundings }
    }
}

impl Loader {
    fn write(&mut self, write: &Write) -> Result<WriteOutcome, Failure> {
        let before = self.listing.borrow().clone();
        if !write.options.etag.is_empty() && write.options.etag != before.etag {
            let cause = "the signatures have changed since that etag; read them again";
            return Err(Failure::of_field(ErrorReason::EtagMismatch, "options.etag", cause));
        }
        let outcome = self.advance(&before, write);
        if matches!(write.change, Change::Reload) && !write.options.validate_only {
            self.report_reload(outcome.as_ref().err());
        }
        let after = outcome?;
        let [found_before, found] =
            [&before, &after].map(|it| it.needs.findings(&write.surroundings));
        let warnings =
            found.for_answer(&found_before).chain(warnings(&write.change, &before, &after));
        let warnings = warnings.chain(hidden_files(&before, &after));
        Ok(WriteOutcome {
            changed: after.etag != before.etag,
            before: before.counts,
            after: after.counts,
            etag: after.etag.clone(),
            new_refusals: after.refusals_since(&before).take(MAX_LISTED).cloned().collect(),
            warnings: warnings.take(MAX_LISTED).collect(),
        })
    }

    /// Returns what the write leaves, or would. Until the activation, a failure changes nothing.
    fn advance(&mut self, before: &Arc<Listing>, write: &Write) -> Result<Arc<Listing>, Failure> {
        let Write { author, options, change, .. } = write;
        let inputs = before.inputs.after(change)?;
        if inputs.etag() == before.etag {
            if change.replaces_text() && !options.validate_only {
                tracing::info!(author, "{}: nothing has changed", change.describe());
            }
            return Ok(before.clone());
        }
        let (after, signatures) = Listing::load(inputs);
        if change.replaces_text() && !options.force {
            check_lists(before, &after)?;
            check_loss(before, &after)?;
        }
        let (after, activate) = (Arc::new(after), (self.prepare)(signatures.compile())?);
        if options.validate_only {
            return Ok(after);
        }
        if let Some(edit) = change.edit(&after.inputs) {
            self.store.save(&[edit])?;
        }
        self.indicators.follow(after.lists.clone());
        activate();
        self.listing.send_replace(after.clone());

        log_refusals(after.refusals_since(before));
        let Counts { loaded, disabled, refused } = after.counts;
        tracing::info!(author, loaded, disabled, refused, "{}", change.describe());
        Ok(after)
    }

    fn report_reload(&self, failure: Option<&Failure>) {
        let problem = failure.map(|failure| {
            format!("the signatures were not reloaded, and those before stay in force: {failure}")
        });
        problem.iter().for_each(|problem| tracing::error!("{}", printable(problem)));
        self.problem.send_replace(problem);
    }
}

/// A warning for each list whose file has changed, but has been replaced through the API.
fn hidden_files(before: &Listing, after: &Listing) -> Vec<String> {
    let changed = after.lists.all.iter().filter(|list| {
        let mut old =
            before.lists.all.iter().filter(|old| old.definition.name == list.definition.name);
        list.counts().is_replaced
            && old.any(|old| old.filed().as_bytes() != list.filed().as_bytes())
    });
    let remedy = "it has been replaced; `sanctl indicators reset` puts the file in force";
    changed
        .map(|it| {
            format!("the file of the list {:?} has no effect, since {remedy}", it.definition.name)
        })
        .collect()
}

/// Guards against a download that was cut short, or a folder that is being refilled.
fn check_loss(before: &Listing, after: &Listing) -> Result<(), Failure> {
    let (had, Counts { loaded, refused, .. }) = (before.counts.loaded, after.counts);
    if loaded >= had.div_ceil(2) {
        return Ok(());
    }
    let cause = format!(
        "over half of the signatures would be lost: {had} are in force, and {loaded} would be, \
         with {refused} refused. If that is meant, use sanctl's --force"
    );
    Err(Failure::new(ErrorReason::TooManySignaturesLost, cause))
}

/// Guards against a list that is being written, or whose download has failed.
fn check_lists(before: &Listing, after: &Listing) -> Result<(), Failure> {
    if let Some(refusal) = after.lost_for_list(before) {
        let cause = format!(
            "a signature in force would be refused: {refusal}. If that is meant, use sanctl's --force"
        );
        return Err(Failure::new(ErrorReason::SuspectList, cause));
    }
    after.lists.all.iter().try_for_each(|list| {
        let name = &list.definition.name;
        let old = before.lists.all.iter().find(|old| old.definition.name == *name);
        indicators::check_loss(name, old.map_or(0, |old| old.filed().len()), list.filed().len())
    })
}

fn warnings(change: &Change, before: &Listing, after: &Listing) -> Vec<String> {
    match change {
        Change::Reload if !before.inputs.has_paths() => {
            vec!["the daemon has no --signatures, so there is nothing to read again".into()]
        }
        Change::Upload(bundle) => {
            let loaded = |listing: &Listing| {
                let mut uploads =
                    listing.sources.iter().filter(|(source, _)| source.uploader.is_some());
                uploads
                    .find(|(source, _)| source.name == bundle.name)
                    .map_or(0, |(_, counts)| counts.loaded)
            };
            let (had, has) = (loaded(before), loaded(after));
            let warning = format!("this upload had {had} signatures in force, and now has {has}");
            Vec::from_iter((has < had.div_ceil(2)).then_some(warning))
        }
        Change::Override(edits) => {
            let selectors = after.selectors();
            let pointless = edits.iter().filter_map(|(selector, effect)| match effect {
                Some(_) if !selectors.contains(selector) => {
                    Some(format!("no signature has {selector}; the override waits for one"))
                }
                None if !before.inputs.overrides.0.contains_key(selector) => {
                    Some(format!("{selector} has no override"))
                }
                _ => None,
            });
            pointless.collect()
        }
        _ => Vec::new(),
    }
}
