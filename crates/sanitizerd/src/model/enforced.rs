//! What the kernel enforces.

use std::collections::BTreeMap;
use std::sync::Arc;

use sanitizer_compiler::Cost;
use sanitizer_policy::sets::List;
use sanitizer_policy::{Host, Ruleset};

use super::SetName;

/// What the generation in force was made from.
#[derive(Default)]
pub struct Enforced {
    pub revision: u64,
    pub ruleset: Ruleset,
    /// The part of the host that the rules refer to.
    pub host: Host,
    pub table_bytes: usize,
    pub cost: Cost,
    /// What was loaded into sets, also into those that only a rollback would bring back.
    pub loaded: BTreeMap<SetName, Arc<List>>,
    /// How many overdue commits and loads the confirm timer has left out without the engine.
    pub unstored_rollbacks: usize,
}
