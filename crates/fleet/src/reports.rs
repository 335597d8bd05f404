//! What each host says of itself, under a lease.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::cut;
use crate::etcd::NOW;
use crate::{Error, Fleet, Lease, Revision};

/// How long a report lasts after its host last renewed the lease.
const LEASE_LIFE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// The daemon's version.
    pub version: String,
    /// When the report was written.
    pub time: String,
    pub in_force: Option<Revision>,
    pub error: Option<Trouble>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trouble {
    /// The revision that it is about; `None` if it is about the host.
    pub id: Option<String>,
    pub message: String,
}

impl Trouble {
    pub fn new(id: Option<&str>, message: &impl ToString) -> Self {
        Self { id: id.map(str::to_owned), message: cut(message) }
    }
}

sanitizer_abi::named_enum! {
    /// Whether a host has the published revision in force.
    enum State {
        Converged = "converged",
        Pending = "pending",
        Failed = "failed",
        /// The host had a report, and has none now.
        Missing = "missing",
    }
}

impl Report {
    /// The report's error, unless it is about another revision than `published`.
    pub fn error_under(&self, published: Option<&str>) -> Option<&str> {
        let error = self.error.as_ref()?;
        (error.id.is_none() || error.id.as_deref() == published).then_some(&error.message)
    }

    pub fn state(&self, published: Option<&str>) -> State {
        match &self.in_force {
            _ if self.error_under(published).is_some() => State::Failed,
            Some(revision) if Some(&*revision.id) == published => State::Converged,
            _ => State::Pending,
        }
    }

    fn from_bytes(bytes: &[u8]) -> Self {
        serde_json::from_slice(bytes).unwrap_or_else(|error| Self {
            error: Some(Trouble::new(None, &format!("its report cannot be read: {error}"))),
            ..Default::default()
        })
    }
}

impl Fleet {
    /// Renews a lease, or grants one in the place of one that has ended.
    pub async fn keep_lease(&self, lease: Option<Lease>) -> Result<Lease, Error> {
        match lease {
            Some(lease) if self.etcd.renew(lease).await? => Ok(lease),
            _ => self.etcd.grant(LEASE_LIFE).await,
        }
    }

    pub async fn report(&self, name: &str, report: &Report, lease: Lease) -> Result<(), Error> {
        let value = serde_json::to_vec(report).expect("its keys are text");
        self.etcd.put(self.address.host_key(name), value, lease).await
    }

    /// The lease of the report that stands under this name.
    pub async fn reporter(&self, name: &str) -> Result<Option<Lease>, Error> {
        let (entry, _) = self.etcd.get(&self.address.host_key(name), NOW).await?;
        Ok(entry.map(|entry| Lease(entry.lease)))
    }

    /// All reports, by the name of the host.
    pub async fn reports(&self) -> Result<BTreeMap<String, Report>, Error> {
        let all = self.etcd.list(&self.address.host_key("")).await?;
        Ok(all.into_iter().map(|(name, entry)| (name, Report::from_bytes(&entry.value))).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manuals_manifest_and_report_are_read_whole() {
        let blocks = include_str!("../../../docs/fleets.md").split("```json").skip(1);
        let blocks: Vec<_> = blocks.filter_map(|rest| rest.split("```").next()).collect();
        let [.., manifest, report] = blocks[..] else { panic!("{blocks:?}") };
        let value = |text| serde_json::from_str::<serde_json::Value>(text).unwrap();
        let read = crate::Manifest::from_bytes(manifest.as_bytes()).unwrap();
        assert_eq!(serde_json::json!(read), value(manifest));
        assert_eq!(serde_json::json!(Report::from_bytes(report.as_bytes())), value(report));
    }

    #[test]
    fn a_host_stands_by_the_id_of_the_published_revision() {
        let stored = r#"{"version":"0.1.0","time":"2026-01-02T03:04:05Z","in_force":{"revision":7,"id":"good"},"error":{"id":"bad","message":"why"}}"#;
        let report = Report::from_bytes(stored.as_bytes());
        assert_eq!(serde_json::to_string(&report).unwrap(), stored);
        assert_eq!(
            [Some("good"), Some("bad"), Some("next"), None].map(|id| report.state(id)),
            [State::Converged, State::Failed, State::Pending, State::Pending]
        );
        assert_eq!(Report::from_bytes(b"garbage").state(Some("good")), State::Failed);
    }
}
