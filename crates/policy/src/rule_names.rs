//! Names for the rules that their author left nameless.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use crate::{Policy, Rule, json};

impl Policy {
    /// Names each nameless rule after what it does, so that its counters follow it.
    pub fn name_rules(&mut self) {
        if self.rules.iter().all(|rule| !rule.name.is_empty()) {
            return;
        }
        let mut taken: HashSet<String> = self.rules.iter().map(|rule| rule.name.clone()).collect();
        let mut copies = BTreeMap::<String, usize>::new();
        for rule in self.rules.iter_mut().filter(|rule| rule.name.is_empty()) {
            let stem = rule.name_from_content();
            let mut name = stem.clone();
            while !taken.insert(name.clone()) {
                let copy = copies.entry(stem.clone()).or_insert(1);
                *copy += 1;
                name = format!("{stem}-{copy}");
            }
            Arc::make_mut(rule).name = name;
        }
    }
}

impl Rule {
    fn name_from_content(&self) -> String {
        let essence = Self {
            limit: self.limit.clone(),
            normalization: self.normalization.clone(),
            ..Self::new(self.matches.clone(), self.action)
        };
        let hash = xxhash_rust::xxh3::xxh3_64(json::write_rule(&essence).as_bytes());
        format!("rule-{:012x}", hash >> 16)
    }
}
