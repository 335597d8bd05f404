//! The confirm timer's last resort. A hung disk holds the engine, and must not keep an operator
//! locked out; so a change whose time is up leaves the kernel without the engine's help.

use std::sync::Arc;
use std::time::Instant;

use sanitizer_api::Failure;
use sanitizer_compiler::Compiled;
use sanitizer_policy::Ruleset;

use super::commit::current_host;
use super::{Engine, EngineHandle, Problem, compile};
use crate::failure::kernel_failure;
use crate::model::{Enforced, SetName};

impl EngineHandle {
    /// Enforces what overdue commits and loads fall back on, and stores nothing. The stored deadline has
    /// passed, so a restart comes to the same rollback. [`Engine::enforce_state`] must follow.
    pub fn roll_back_in_kernel(&self) -> Result<(), Failure> {
        let before = self.kernel().enforced.clone().unwrap_or_default();
        let (state, now) = (self.state.borrow().clone(), Instant::now());
        let lists = self.waiting_loads.fallbacks_due(now);
        let overdue = lists.len() + state.owners.values().filter(|it| it.is_overdue(now)).count();
        if overdue == before.unstored_rollbacks || state.revision != before.revision {
            return Ok(());
        }
        let (mut ruleset, host) = (Ruleset::new(state.policies_due(now)), current_host()?);
        for set in ruleset.sets.iter_mut().filter(|set| set.is_open) {
            let name = SetName::of(set);
            set.lists =
                lists.get(&name).or(before.loaded.get(&name)).cloned().into_iter().collect();
        }
        let Compiled { tables, cost, .. } = compile(&ruleset, &host)?;

        let mut kernel = self.kernel();
        if !kernel.enforces(Some(&before)) {
            return Ok(());
        }
        let generation = kernel.dataplane.prepare(&ruleset, tables).map_err(kernel_failure)?;
        let table_bytes = generation.bytes();
        kernel.dataplane.commit(generation).map_err(kernel_failure)?;
        kernel.enforced = Some(Arc::new(Enforced {
            revision: state.revision,
            host: host.relevant_to(&ruleset),
            ruleset,
            table_bytes,
            cost,
            loaded: before.loaded.clone(),
            unstored_rollbacks: overdue,
        }));
        self.alert_bans.follow(kernel.sets());
        self.sets_in_force.follow(kernel.sets());
        drop(kernel);

        let problem = "an unconfirmed change was rolled back in the kernel; reads show it until the write in progress has ended";
        tracing::warn!("{problem}");
        self.set_problem(Problem::Rollback, Some(problem.into()));
        Ok(())
    }
}

impl Engine {
    /// Enforces the owners' policies, and for overdue commits what they fall back on.
    pub fn enforce_state(&mut self) -> Result<(), Failure> {
        let ruleset = Ruleset::new(self.state().policies_due(Instant::now()));
        self.enforce_unstored(ruleset, &current_host()?)
    }
}
