//! Finds the rule that the kernel means by a number.

use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use sanitizer_dataplane::capture::RuleId;
use sanitizer_policy::OwnedRule;

use super::Enforced;

/// The latest rules, then those before them, of which the kernel may still have something to tell.
#[derive(Default)]
pub struct RuleNames([Option<Generation>; 2]);

struct Generation {
    enforced: Arc<Enforced>,
    ranks: OnceLock<FxHashMap<RuleId, usize>>,
}

impl RuleNames {
    /// Rules that are no longer in force stay known until the next call.
    pub fn follow(&mut self, enforced: &Arc<Enforced>) {
        let [latest, earlier] = &mut self.0;
        *earlier = latest.take_if(|it| !Arc::ptr_eq(&it.enforced, enforced));
        latest.get_or_insert_with(|| Generation {
            enforced: enforced.clone(),
            ranks: OnceLock::new(),
        });
    }

    pub fn find(&self, id: RuleId) -> Option<&OwnedRule> {
        self.0.iter().flatten().find_map(|Generation { enforced, ranks }| {
            let rules = &enforced.ruleset.rules;
            let ranks = ranks.get_or_init(|| rules.iter().map(RuleId::of).zip(0..).collect());
            Some(&rules[*ranks.get(&id)?])
        })
    }
}
