//! Keeps this host's report in etcd.

use std::convert::Infallible;

use sanitizer_fleet::{Error, Fleet, Lease, Report, Trouble};
use tokio::sync::watch;

use super::name::Name;
use super::{BEAT, set_problem};
use crate::daemon::Daemon;
use crate::engine::Problem;

/// Never gives up: an etcd that is full, or lets this host only read, still has revisions to take.
pub async fn run(
    daemon: &Daemon,
    fleet: &Fleet,
    name: &Name,
    mut reports: watch::Receiver<Report>,
) -> Infallible {
    let mut reporter = Reporter { fleet, name: name.clone(), lease: None, written: None };
    loop {
        let report = reports.borrow_and_update().clone();
        let problem = reporter
            .keep(report)
            .await
            .unwrap_or_else(|error| Some(format!("this host cannot report to the fleet: {error}")));
        set_problem(daemon, Problem::FleetReport, problem);
        _ = tokio::time::timeout(BEAT, reports.changed()).await;
    }
}

struct Reporter<'a> {
    fleet: &'a Fleet,
    name: Name,
    lease: Option<Lease>,
    written: Option<Report>,
}

impl Reporter<'_> {
    /// Writes the report unless it stands. Returns a complaint if another host has this name.
    async fn keep(&mut self, mut report: Report) -> Result<Option<String>, Error> {
        if let Some(name) = self.name.successor() {
            // The report under the old name ends with its lease.
            (self.name, self.lease) = (name, None);
        }
        let lease = self.fleet.keep_lease(self.lease).await?;
        if self.lease.replace(lease) != Some(lease) {
            self.written = None;
        }
        // Before the first write, another lease may be this host's own, from its last connection.
        let holder = self.fleet.reporter(&self.name.text).await?;
        let is_shared = self.written.is_some() && holder.is_some_and(|holder| holder != lease);
        let complaint = is_shared.then(|| {
            format!(
                "another host reports as \"{}\" too; give each its own --follow-name",
                self.name.text
            )
        });
        if let Some(complaint) = &complaint {
            report.error = Some(Trouble::new(None, complaint));
        }
        if holder != Some(lease) || self.written.as_ref() != Some(&report) {
            let dated = Report { time: sanitizer_fleet::now(), ..report.clone() };
            self.fleet.report(&self.name.text, &dated, lease).await?;
            self.written = Some(report);
        }
        Ok(complaint)
    }
}
