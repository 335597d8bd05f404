//! What a start puts in force: what is stored and the policy file, or without a store that file.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use sanitizer_api::Failure;
use sanitizer_api::v1::ErrorReason::{StoreFailed, StoreFull};
use sanitizer_dataplane::{Error as KernelError, Pins};
use sanitizer_policy::sets::{List, Set};

use crate::arguments::{DEFAULT_PIN_DIR, Serve};
use crate::engine::{Engine, Problem};
use crate::policy_file::{self, Held};
use crate::store::{self, Store};

/// An empty policy in place of a bad one would look like a working filter, and be none.
const NO_POLICY: &str =
    "no interface was attached, since the policy file is bad and no earlier policy is stored";

/// Opens the store and the pins.
///
/// Where the store is of no use, the policy file is better than an open host, but worse than a
/// pinned filter that has all that was stored.
pub fn open(arguments: &Serve) -> Result<(Store, Option<Pins>)> {
    let error = match Store::open(arguments.state_directory()) {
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

pub fn apply_policy_file(engine: &mut Engine, store: &Store, path: &Path) -> Result<Option<Held>> {
    let nothing_stored = engine.state().revision == 0;
    let apply = |engine: &mut Engine| policy_file::apply(engine, path, policy_file::read(path)?);
    let outcome = apply(engine);
    if !nothing_stored {
        return Ok(policy_file::report(engine, outcome));
    }
    let Err(error) = outcome else { return Ok(None) };
    if store.check_usable().is_err()
        && let Some(Held::ByList { cause, .. }) = error.downcast_ref()
    {
        return apply_without_cut_lists(engine, path, cause).map(|()| None);
    }
    match error.downcast_ref::<Failure>() {
        Some(failure @ Failure { reason: StoreFull | StoreFailed, .. }) => {
            store.give_up(failure.to_string())?;
            apply(engine).map(|()| None)
        }
        _ => Err(error.context(NO_POLICY)),
    }
}

/// Without a store there is no last good list, and the rules alone are better than an open host.
fn apply_without_cut_lists(engine: &mut Engine, path: &Path, cause: &str) -> Result<()> {
    let mut policy = policy_file::read(path)?;
    let is_cut = |set: &Set| set.filed.as_ref().is_some_and(|filed| filed.cut_off.is_some());
    for set in policy.sets.values_mut().filter(|set| is_cut(set)) {
        Arc::make_mut(set).filed = Some(List::from_iter([]).into());
    }
    policy_file::apply(engine, path, policy).context(NO_POLICY)?;
    let problem = format!("the policy file is in force without its suspect lists: {cause}");
    tracing::error!("{problem}");
    engine.shared().set_problem(Problem::PolicyFile, Some(problem));
    Ok(())
}

/// Tells the next daemon whether the filter that is about to be pinned has only the policy file.
pub fn mark_pins(arguments: &Serve, engine: &Engine, store: &Store) -> Result<()> {
    let has_only_the_file = store.check_usable().is_err() && !arguments.fleet.follows();
    let kernel = engine.shared().kernel();
    Ok(kernel.dataplane.pins().map_or(Ok(()), |pins| pins.set_replaceable(has_only_the_file))?)
}
