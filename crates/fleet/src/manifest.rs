//! The manifest: the one key whose change publishes a new revision.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::{BadRevision, cut};
use crate::format::FORMAT;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub(crate) format: u32,
    pub revision: u64,
    #[serde(default)]
    pub time: String,
    #[serde(default)]
    pub author: String,
    #[serde(default)]
    pub comment: String,
    /// A host that cannot connect to etcd again within this time rolls the revision back.
    pub confirm_within_seconds: Option<u32>,
    /// The hashes of the chunks that make up the policy's JSON.
    pub(crate) policy: Vec<String>,
    /// The hashes of the chunks of each set that has files, by the name of the set.
    #[serde(default)]
    pub(crate) lists: BTreeMap<String, Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) checked: Option<Checked>,
}

/// Records that the publisher has compared the lists with the previous revision's, so that hosts
/// need not. A host that has missed revisions could not tell many small changes, or a forced one,
/// from a download that went wrong.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Checked {
    /// The manifest's revision. It differs, and voids the record, if a publisher has only copied
    /// this key.
    pub revision: u64,
    /// The id of the revision since which each revision was compared with the one before. `None` if
    /// one of them was forced, and then no host compares.
    pub since: Option<String>,
}

/// Names a revision. Only `id` identifies it: numbers begin again in a new cluster, and go back in
/// a restored one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    #[serde(rename = "revision")]
    pub number: u64,
    /// The SHA-256 of the manifest's bytes.
    pub id: String,
}

impl Manifest {
    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self, BadRevision> {
        #[derive(Deserialize)]
        struct AnyFormat {
            format: u32,
        }
        let garbled = |error: serde_json::Error| BadRevision::Manifest(cut(&error));
        match serde_json::from_slice::<AnyFormat>(bytes).map_err(garbled)?.format {
            FORMAT => serde_json::from_slice(bytes).map_err(garbled),
            other => Err(BadRevision::Format(other)),
        }
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("its keys are text")
    }

    /// The id of the revision at which the chain of comparisons up to this one began. `id` is this
    /// revision's. `None` if a revision in the chain was forced.
    pub fn origin<'a>(&'a self, id: &'a str) -> Option<&'a str> {
        let checked = self.checked.as_ref().filter(|checked| checked.revision == self.revision);
        checked.map_or(Some(id), |checked| checked.since.as_deref())
    }

    pub(crate) fn chunks(&self) -> impl Iterator<Item = &str> {
        self.policy.iter().chain(self.lists.values().flatten()).map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_stays_as_it_is() {
        let stored = r#"{"format":1,"revision":7,"time":"2026-01-02T03:04:05Z","author":"ann","comment":"why","confirm_within_seconds":30,"policy":["aa"],"lists":{"blocked":["bb","cc"]}}"#;
        let manifest = Manifest::from_bytes(stored.as_bytes()).unwrap();
        assert_eq!(manifest.chunks().collect::<Vec<_>>(), ["aa", "bb", "cc"]);
        assert_eq!(manifest.to_bytes(), stored.as_bytes());
    }

    #[test]
    fn a_check_holds_only_for_its_own_revision() {
        for (checked, origin) in [
            ("null", Some("own")),
            (r#"{"revision": 2, "since": "first"}"#, Some("first")),
            (r#"{"revision": 2}"#, None),
            (r#"{"revision": 1}"#, Some("own")),
        ] {
            let text = format!(r#"{{"format":1,"revision":2,"policy":[],"checked":{checked}}}"#);
            assert_eq!(Manifest::from_bytes(text.as_bytes()).unwrap().origin("own"), origin);
        }
    }

    #[test]
    fn new_keys_are_ignored_and_a_new_format_is_not() {
        let read = |text: &str| Manifest::from_bytes(text.as_bytes());
        assert_eq!(read(r#"{"format":1,"revision":2,"policy":[],"new":0}"#).unwrap().revision, 2);
        assert!(matches!(read(r#"{"format":2,"policy":{}}"#), Err(BadRevision::Format(2))));
        for garbage in ["", "{}", r#"{"version":"1"}"#, r#"{"format":1,"revision":2}"#] {
            assert!(matches!(read(garbage), Err(BadRevision::Manifest(_))), "{garbage}");
        }
    }
}
