//! The parts of the engine that others reach without waiting for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use sanitizer_dataplane::Dataplane;
use tokio::sync::watch;

use super::added::Added;
use super::interfaces::Interfaces;
use super::state::State;
use super::waiting::Waits;
use crate::bans::Bans;
use crate::model::Enforced;
use crate::sets::{AlertBans, SetsInForce, View};

/// What readers see of the engine.
pub struct EngineHandle {
    pub state: watch::Sender<Arc<State>>,
    pub problems: watch::Sender<BTreeMap<Problem, String>>,
    pub interface_problems: Mutex<Vec<String>>,
    pub alert_bans: AlertBans,
    pub sets_in_force: SetsInForce,
    pub waiting_loads: Waits,
    pub added: Added,
    pub bans: Bans,
    pub(super) kernel: Mutex<Kernel>,
}

impl EngineHandle {
    /// Nobody holds the kernel's lock while waiting for a disk or a client.
    pub fn kernel(&self) -> MutexGuard<'_, Kernel> {
        self.kernel.lock()
    }

    pub fn sets(&self) -> View {
        self.kernel().sets()
    }

    pub fn set_problem(&self, kind: Problem, problem: Option<String>) {
        self.problems.send_modify(|problems| {
            problems.remove(&kind);
            problems.extend(problem.map(|problem| (kind, problem)));
        });
    }
}

/// The kernel programs, the interfaces that they are on, and what they enforce.
pub struct Kernel {
    pub dataplane: Dataplane,
    pub interfaces: Interfaces,
    /// `None` only while the daemon starts.
    pub enforced: Option<Arc<Enforced>>,
    pub latency_one_in: u32,
}

impl Kernel {
    pub(super) fn enforces(&self, enforced: Option<&Arc<Enforced>>) -> bool {
        self.enforced.as_ref().map(Arc::as_ptr) == enforced.map(Arc::as_ptr)
    }

    pub fn sets(&self) -> View {
        View {
            enforced: self.enforced.clone().unwrap_or_default(),
            members: self.dataplane.members().clone(),
        }
    }
}

/// A kind of trouble that stays in the status until it is over.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Problem {
    PolicyFile,
    Rollback,
    SetRollback,
    Host,
    Misspelling,
    Bans,
    Mitigation,
    FlowTable,
    SynCookies,
    Forwarding,
    Routes,
    FleetConnection,
    FleetRevision,
    FleetReport,
}
