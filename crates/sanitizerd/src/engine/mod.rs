//! The one writer. A change is validated, compiled, loaded, stored, swapped in, and then answered.

mod added;
mod attachments;
mod bans;
mod commit;
mod edit;
mod entries;
mod filed;
mod following;
mod handle;
mod interfaces;
mod loads;
mod mitigation;
mod overdue;
mod placements;
mod room;
mod sets;
mod state;
mod waiting;
mod warnings;

use std::sync::Arc;

use parking_lot::Mutex;
use sanitizer_api::{ErrorReason, Failure};
use sanitizer_compiler::Compiled;
use sanitizer_dataplane::host::Snapshot;
use sanitizer_dataplane::{DEFAULT_SAMPLING, Dataplane, Mode, Pins};
use sanitizer_policy::{Host, Policy, Ruleset};
use tokio::sync::watch;

use crate::bans::Bans;
use crate::failure::kernel_failure;
use crate::model::Enforced;
use crate::packet_io::PacketIo;
use crate::sets::AlertBans;
use crate::store::{Edit, Setting, Store};
pub use bans::{BanOrder, Lifting};
pub use commit::{Change, Write, WriteOptions};
pub use edit::{Place, RuleWrite, no_such_rule};
pub use entries::{Addition, Deletion};
pub use filed::Readings;
pub use following::Trial;
pub use handle::{EngineHandle, Kernel, Problem};
pub use interfaces::InterfaceStatus;
use interfaces::{HookContext, Interfaces};
pub use loads::{Load, LoadOutcome, RollbackOutcome};
pub use placements::{PlacementOrigin, PlacementStatus, PlacementWrite};
pub use sets::SetWriter;
pub use state::{MAX_HISTORY_BYTES, MAX_HISTORY_ENTRIES, MAX_OWNERS, Owner, State};

pub struct Engine {
    store: Store,
    layers: sets::Layers,
    handle: Arc<EngineHandle>,
    packet_io: Arc<PacketIo>,
    followed_owner: Option<String>,
}

impl Engine {
    /// Reads the store. Nothing is enforced until [`Self::start`].
    pub fn new(
        store: Store,
        dataplane: Dataplane,
        packet_io: Arc<PacketIo>,
        bans: Bans,
        default_mode: Option<Mode>,
    ) -> Result<Self, Failure> {
        let stored_rate = store.setting(Setting::LatencyOneIn)?.and_then(|text| text.parse().ok());
        let latency_one_in = stored_rate.unwrap_or(DEFAULT_SAMPLING);
        dataplane.set_sampling(latency_one_in);
        let layers = sets::Layers::load(&store, dataplane.members().clone())?;
        let kernel = Kernel {
            dataplane,
            interfaces: Interfaces::new(default_mode),
            enforced: None,
            latency_one_in,
        };
        let state = watch::Sender::new(Arc::new(State::load(&store)?));
        let (waiting_loads, added) = (layers.waits.clone(), layers.added.clone());
        let engine = Self {
            store,
            layers,
            packet_io,
            followed_owner: None,
            handle: Arc::new(EngineHandle {
                state,
                problems: watch::Sender::default(),
                interface_problems: Mutex::default(),
                alert_bans: AlertBans::default(),
                sets_in_force: Default::default(),
                waiting_loads,
                added,
                bans,
                kernel: Mutex::new(kernel),
            }),
        };
        engine.load_bans().map(|()| engine)
    }

    /// Puts the policies in force, and only then the program on the interfaces.
    pub fn start(&mut self, named: &[String], is_at_boot: bool) -> Result<(), Failure> {
        let snapshot = Snapshot::take().map_err(kernel_failure)?;
        if self.handle.kernel().enforced.is_none() {
            self.enforce_unstored(Ruleset::new(self.state().policies()), &snapshot.host())?;
        }
        if self.store.setting(Setting::Used)?.is_none() {
            self.store.save(&[Edit::Set(Setting::Used, "yes")])?;
        }
        let stored = self.store.interfaces()?;
        {
            let Kernel { dataplane, interfaces, .. } = &mut *self.handle.kernel();
            let mut context =
                HookContext { dataplane, packet_io: &self.packet_io, snapshot: &snapshot };
            interfaces.start(&mut context, named, stored, is_at_boot).map_err(kernel_failure)?;
            dataplane.finish_takeover();
        }
        self.follow_hooks();
        Ok(())
    }

    pub fn has_running_filter(&self) -> Result<bool, Failure> {
        let pinned = self.handle.kernel().dataplane.pins().map(Pins::interfaces).transpose();
        Ok(pinned.map_err(kernel_failure)?.is_some_and(|names| !names.is_empty()))
    }

    /// Whether the pinned filter runs a policy that cannot have come from this store.
    pub fn would_lose_a_running_policy(&self) -> Result<bool, Failure> {
        Ok(self.has_running_filter()? && self.store.setting(Setting::Used)?.is_none())
    }

    pub fn handle(&self) -> &Arc<EngineHandle> {
        &self.handle
    }

    pub fn state(&self) -> Arc<State> {
        self.handle.state.borrow().clone()
    }

    pub fn setting(&self, setting: Setting) -> Result<Option<String>, Failure> {
        Ok(self.store.setting(setting)?)
    }

    /// An entry of an owner's history.
    pub fn policy_at(&self, owner: &str, revision: u64) -> Result<Policy, Failure> {
        let owner = self.state().owner(owner);
        let commit =
            owner.commits().find(|commit| commit.revision == revision).ok_or_else(|| {
                let cause =
                    format!("the history of \"{}\" has no revision {revision}", owner.policy.owner);
                Failure::of_field(ErrorReason::RevisionNotFound, "revision", cause)
            })?;
        Ok(self.store.policy(commit)?)
    }

    pub fn set_sampling(&mut self, author: &str, one_in: u32) -> Result<(), Failure> {
        self.store.save(&[Edit::Set(Setting::LatencyOneIn, &one_in.to_string())])?;
        let mut kernel = self.handle.kernel();
        kernel.dataplane.set_sampling(one_in);
        kernel.latency_one_in = one_in;
        tracing::info!(author, one_in, "set latency sampling");
        Ok(())
    }

    fn enforce_unstored(&mut self, ruleset: Ruleset, host: &Host) -> Result<(), Failure> {
        let compiled = compile(&ruleset, host)?;
        self.enforce(self.state().revision, ruleset, host, compiled, &[])
    }

    /// Fills the new maps, stores the edits, and swaps. Until the swap, a failure changes nothing.
    fn enforce(
        &mut self,
        revision: u64,
        mut ruleset: Ruleset,
        host: &Host,
        Compiled { tables, cost, .. }: Compiled,
        edits: &[Edit],
    ) -> Result<(), Failure> {
        self.layers.fill(&mut ruleset);
        self.describe_host(&ruleset, host)?;
        let (before, generation) = {
            let mut kernel = self.handle.kernel();
            (kernel.enforced.clone(), kernel.dataplane.prepare(&ruleset, tables))
        };
        self.follow_hooks();
        let generation = generation.map_err(kernel_failure)?;
        let enforced = Enforced {
            revision,
            host: host.relevant_to(&ruleset),
            table_bytes: generation.bytes(),
            ruleset,
            cost,
            loaded: self.layers.loaded.clone(),
            unstored_rollbacks: 0,
        };
        if !edits.is_empty() {
            self.store.save(edits)?;
        }
        let mut kernel = self.handle.kernel();
        // If the confirm timer has swapped meanwhile, it has used the room of this generation.
        let generation = if kernel.enforces(before.as_ref()) {
            Ok(generation)
        } else {
            compile(&enforced.ruleset, host).and_then(|Compiled { tables, .. }| {
                kernel.dataplane.prepare(&enforced.ruleset, tables).map_err(kernel_failure)
            })
        };
        let swap = |generation| kernel.dataplane.commit(generation).map_err(kernel_failure);
        if let Err(error) = generation.and_then(swap) {
            // The swap stores one pointer and cannot fail in a sound kernel. The store is ahead
            // now, and a fresh start is the one way to bring the two together.
            tracing::error!("{error}; exiting");
            std::process::exit(1);
        }
        kernel.enforced = Some(Arc::new(enforced));
        self.handle.alert_bans.follow(kernel.sets());
        self.handle.sets_in_force.follow(kernel.sets());
        drop(kernel);
        self.follow_hooks();
        Ok(())
    }
}

pub fn compile(ruleset: &Ruleset, host: &Host) -> Result<Compiled, Failure> {
    sanitizer_compiler::compile(ruleset, host)
        .map_err(|error| Failure::new(ErrorReason::LimitExceeded, error.to_string()))
}
