//! What the lists that a signature has matched say about their entries.

use std::sync::Arc;

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

/// It serializes as EVE's `alert.context`.
#[derive(Default)]
pub struct Contexts(Vec<(Arc<str>, Box<RawValue>)>);

impl Contexts {
    /// Of two with one key the first counts.
    pub fn add(&mut self, key: &Arc<str>, json: String) {
        if self.0.iter().all(|(known, _)| known != key) {
            self.0.extend(RawValue::from_string(json).ok().map(|json| (key.clone(), json)));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Serialize for Contexts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, json)| (&**key, json)))
    }
}
