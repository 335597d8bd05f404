//! What a start puts in force: what is stored and the policy file, or without a store that file.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use sanitizer_api::ErrorReason::{StoreFailed, StoreFull};
use sanitizer_api::Failure;
use sanitizer_dataplane::{Error as KernelError, Pins};
use sanitizer_policy::sets::{List, Set};
use sanitizer_policy::{DEFAULT_OWNER, Policy};
use sanitizer_text::{printable, quoted};

use super::Serve;
use crate::arguments::DEFAULT_PIN_DIR;
use crate::engine::{Engine, Problem};
use crate::files::apart::{Apart, PATIENCE};
use crate::packet_io::Placements;
use crate::policy_file::{self, Unfinished};
use crate::store::{self, Store};

/// An empty policy in place of a bad one would look like a working filter, and be none.
const NO_POLICY: &str =
    "no interface was attached, since the policy file is bad and no earlier policy is stored";
const FILTER_STAYS: &str = "the running filter stays as it is, since a start would enforce less";

/// Checking a large store takes a while. After 90 s, systemd would bring the network up unfiltered.
const STORE_PATIENCE: Duration = Duration::from_secs(45);
/// How long each list is waited for once other lists have used `PATIENCE` up.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);

/// Opens the store and the pins.
///
/// Where the store is of no use, the policy file is better than an open host, but worse than a
/// pinned filter that has all that was stored.
pub fn open(arguments: &Serve) -> Result<(Store, Option<Pins>)> {
    let error = match open_store(arguments) {
        Ok(store) => return Ok((store, open_pins(arguments)?)),
        Err(error @ store::Error::InUse(_)) => return Err(error.into()),
        Err(error) => error,
    };
    let pins = open_pins(arguments)?;
    if let Some(pins) = &pins
        && !pins.interfaces()?.is_empty()
        && !pins.is_replaceable()
    {
        bail!("{FILTER_STAYS}: {error}");
    }
    if arguments.policy.is_none() && !arguments.fleet.follows() {
        bail!("no interface was attached, since there is no --policy to fall back on: {error}");
    }
    let store = Store::open(None)?;
    store.give_up(error.to_string())?;
    Ok((store, pins))
}

fn open_store(arguments: &Serve) -> Result<Store, store::Error> {
    let Some(path) = arguments.state_directory().filter(|_| arguments.before_network) else {
        return Store::open(arguments.state_directory());
    };
    let (own, path) = (path.to_owned(), path.to_owned());
    let opened = Apart::begin(move || Store::open(Some(&own))).wait(STORE_PATIENCE);
    opened.unwrap_or(Err(store::Error::Failed { path, cause: "it does not answer".into() }))
}

fn open_pins(arguments: &Serve) -> Result<Option<Pins>> {
    if arguments.ephemeral {
        return Ok(None);
    }
    match Pins::open(arguments.pin_dir.as_deref().unwrap_or(Path::new(DEFAULT_PIN_DIR))) {
        Err(error @ KernelError::NotBpfFileSystem(_)) if arguments.pin_dir.is_none() => {
            tracing::warn!("filtering will stop when the daemon does: {error}");
            Ok(None)
        }
        pins => Ok(Some(pins?)),
    }
}

/// Where something is stored, a file that is slow to read is left to finish later.
pub fn apply_policy_file(
    arguments: &Serve,
    engine: &mut Engine,
    store: &Store,
    path: &Path,
) -> Result<Unfinished> {
    if engine.state().revision == 0 {
        return apply_first_policy(arguments, engine, store, path);
    }
    let mut reading = policy_file::begin_reading(path);
    let Some(read) = reading.wait(PATIENCE) else {
        policy_file::report_delay(engine.handle(), path);
        return Ok(Unfinished { postponed: None, reading: Some(reading) });
    };
    let outcome = read.and_then(|policy| policy_file::apply(engine, path, policy));
    Ok(Unfinished { postponed: policy_file::report(engine, outcome), reading: None })
}

/// A part of the policy is better than an open host, but worse than a filter that still runs.
fn apply_first_policy(
    arguments: &Serve,
    engine: &mut Engine,
    store: &Store,
    path: &Path,
) -> Result<Unfinished> {
    let is_unattended = arguments.before_network || store.check_usable().is_err();
    let is_filtering = engine.has_running_filter()?;
    let may_lack = is_unattended && !is_filtering;
    let outcome = policy_file::read_document(path).and_then(|document| {
        let (policy, lack) = match may_lack {
            true => read_sound_lists(path, document),
            false => (policy_file::read_lists(path, document)?, Lack::default()),
        };
        apply_even_unstored(engine, store, path, policy)?;
        Ok(lack.report(engine, path))
    });
    match outcome {
        Err(error) if is_filtering => Err(error.context(FILTER_STAYS)),
        Err(error) if may_lack && arguments.fleet.follows() => {
            Ok(Unfinished { postponed: policy_file::report(engine, Err(error)), reading: None })
        }
        outcome => outcome.context(NO_POLICY),
    }
}

fn apply_even_unstored(
    engine: &mut Engine,
    store: &Store,
    path: &Path,
    policy: Policy,
) -> Result<()> {
    let Err(error) = policy_file::apply(engine, path, policy.clone()) else { return Ok(()) };
    let Some(failure @ Failure { reason: StoreFull | StoreFailed, .. }) = error.downcast_ref()
    else {
        return Err(error);
    };
    store.give_up(failure.to_string())?;
    policy_file::apply(engine, path, policy)
}

/// The files that a policy's sets go without.
#[derive(Default)]
struct Lack {
    causes: Vec<String>,
    may_yet_answer: bool,
}

impl Lack {
    fn report(self, engine: &Engine, path: &Path) -> Unfinished {
        if !self.causes.is_empty() {
            let causes = self.causes.join("; ");
            let problem = format!("the policy file is in force without some lists: {causes}");
            tracing::error!("{}", printable(&problem));
            engine.handle().set_problem(Problem::PolicyFile, Some(problem));
        }
        let reading = self.may_yet_answer.then(|| policy_file::begin_reading(path));
        Unfinished { postponed: None, reading }
    }
}

/// Leaves out each file that is bad, looks cut off or does not answer.
fn read_sound_lists(path: &Path, mut policy: Policy) -> (Policy, Lack) {
    let (mut lack, mut deadline) = (Lack::default(), Instant::now() + PATIENCE);
    for (name, set) in policy.sets.iter_mut().filter(|(_, set)| !set.files.is_empty()) {
        let mut lists = Vec::new();
        for file in &set.files {
            let part = Set { files: vec![file.clone()], entries: None, ..Set::clone(set) };
            let (own, sets) = (path.to_owned(), [(name.clone(), part.into())].into());
            let alone = Policy { sets, ..Policy::empty(DEFAULT_OWNER) };
            let mut reading = Apart::begin(move || policy_file::read_lists(&own, alone));
            deadline = deadline.max(Instant::now() + LEAST_PATIENCE);
            match reading.wait(deadline - Instant::now()) {
                Some(Ok(read)) => match read.cut_off_files().next() {
                    Some(cause) => lack.causes.push(cause),
                    None => lists.extend(read.sets[name].filed_list().cloned()),
                },
                Some(Err(error)) => lack.causes.push(format!("{error:#}")),
                None => {
                    lack.causes
                        .push(format!("set \"{name}\": {} does not answer yet", quoted(file)));
                    lack.may_yet_answer = true;
                }
            }
        }
        let joined: List = lists.iter().flat_map(|list| list.iter()).collect();
        Arc::make_mut(set).filed = Some(joined.into());
    }
    (policy, lack)
}

/// Stores what the flags have changed. If that fails, the next start with these flags does the same.
pub fn save_placements(store: &Store, placements: &Placements) {
    if store.placements().is_ok_and(|stored| stored != placements.stored)
        && let Err(error) = store.save_placements(&placements.stored)
    {
        tracing::error!("cannot store the placements: {error}");
    }
}

/// Tells the next daemon whether the filter that is about to be pinned has only the policy file.
pub fn mark_pins(arguments: &Serve, engine: &Engine, store: &Store) -> Result<()> {
    let has_only_the_file = store.check_usable().is_err() && !arguments.fleet.follows();
    let kernel = engine.handle().kernel();
    Ok(kernel.dataplane.pins().map_or(Ok(()), |pins| pins.set_replaceable(has_only_the_file))?)
}
