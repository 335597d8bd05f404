//! What a start puts in force: what is stored and the policy file, or without a store that file.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use sanitizer_api::Failure;
use sanitizer_api::v1::ErrorReason::{StoreFailed, StoreFull};
use sanitizer_dataplane::{Error as KernelError, Pins};
use sanitizer_policy::sets::List;
use sanitizer_policy::{DEFAULT_OWNER, Policy};
use sanitizer_text::printable;

use crate::apart::{Apart, PATIENCE};
use crate::arguments::{DEFAULT_PIN_DIR, Serve};
use crate::engine::{Engine, Problem};
use crate::policy_file::{self, Unfinished};
use crate::store::{self, Store};

/// An empty policy in place of a bad one would look like a working filter, and be none.
const NO_POLICY: &str =
    "no interface was attached, since the policy file is bad and no earlier policy is stored";

/// Checking a large store takes a while. After 90 s, systemd would bring the network up unfiltered.
const STORE_PATIENCE: Duration = Duration::from_secs(45);
/// What each set's files get once those of others have used the patience up.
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
        bail!("the running filter stays as it is, since a start would enforce less: {error}");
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
    engine: &mut Engine,
    store: &Store,
    path: &Path,
    is_at_boot: bool,
) -> Result<Unfinished> {
    if engine.state().revision == 0 {
        let patience = if is_at_boot { PATIENCE } else { Duration::MAX };
        return apply_first_policy(engine, store, path, patience).context(NO_POLICY);
    }
    let mut reading = policy_file::begin_reading(path);
    let Some(read) = reading.wait(PATIENCE) else {
        policy_file::report_delay(engine.shared(), path);
        return Ok(Unfinished { held: None, reading: Some(reading) });
    };
    let outcome = read.and_then(|policy| policy_file::apply(engine, path, policy));
    Ok(Unfinished { held: policy_file::report(engine, outcome), reading: None })
}

fn apply_first_policy(
    engine: &mut Engine,
    store: &Store,
    path: &Path,
    patience: Duration,
) -> Result<Unfinished> {
    let document = policy_file::read_document(path)?;
    if store.check_usable().is_err() {
        return apply_with_sound_lists(engine, path, document);
    }
    let (own, unread) = (path.to_owned(), document.clone());
    let read = Apart::begin(move || policy_file::read_lists(&own, unread)).wait(patience);
    let Some(policy) = read.transpose()? else {
        return apply_with_sound_lists(engine, path, document);
    };
    if let Err(error) = policy_file::apply(engine, path, policy.clone()) {
        let Some(failure @ Failure { reason: StoreFull | StoreFailed, .. }) = error.downcast_ref()
        else {
            return Err(error);
        };
        store.give_up(failure.to_string())?;
        policy_file::apply(engine, path, policy)?;
    }
    Ok(Unfinished::default())
}

/// With nothing stored there is no last good list, and the rules alone are better than an open host. So
/// a set stays empty whose files are bad, look cut off or do not answer.
fn apply_with_sound_lists(
    engine: &mut Engine,
    path: &Path,
    mut policy: Policy,
) -> Result<Unfinished> {
    let (mut causes, mut late, mut deadline) = (Vec::new(), Vec::new(), Instant::now() + PATIENCE);
    for (name, set) in policy.sets.iter_mut().filter(|(_, set)| !set.files.is_empty()) {
        let (own, sets) = (path.to_owned(), [(name.clone(), set.clone())].into());
        let alone = Policy { sets, ..Policy::empty(DEFAULT_OWNER) };
        let mut reading = Apart::begin(move || policy_file::read_lists(&own, alone));
        deadline = deadline.max(Instant::now() + LEAST_PATIENCE);
        Arc::make_mut(set).filed = Some(List::from_iter([]).into());
        match reading.wait(deadline - Instant::now()) {
            Some(Ok(read)) => match read.cut_off_files().next() {
                Some(cause) => causes.push(cause),
                None => *set = read.sets[name].clone(),
            },
            Some(Err(error)) => causes.push(format!("{error:#}")),
            None => late.push(format!("set \"{name}\": its files do not answer yet")),
        }
    }
    policy_file::apply(engine, path, policy)?;
    let reading = (!late.is_empty()).then(|| policy_file::begin_reading(path));
    causes.extend(late);
    if !causes.is_empty() {
        let problem =
            format!("the policy file is in force without some lists: {}", causes.join("; "));
        tracing::error!("{}", printable(&problem));
        engine.shared().set_problem(Problem::PolicyFile, Some(problem));
    }
    Ok(Unfinished { held: None, reading })
}

/// Tells the next daemon whether the filter that is about to be pinned has only the policy file.
pub fn mark_pins(arguments: &Serve, engine: &Engine, store: &Store) -> Result<()> {
    let has_only_the_file = store.check_usable().is_err() && !arguments.fleet.follows();
    let kernel = engine.shared().kernel();
    Ok(kernel.dataplane.pins().map_or(Ok(()), |pins| pins.set_replaceable(has_only_the_file))?)
}
