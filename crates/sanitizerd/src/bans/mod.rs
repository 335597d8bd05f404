//! The bans that are running, and the events of their start and end.

mod ledger;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::SystemTime;

use ipnet::IpNet;
use parking_lot::{Mutex, MutexGuard};
use sanitizer_api::Failure;
use sanitizer_events::{BanChange, BanEvent};
use sanitizer_policy::sets::SetId;

use crate::events::{Events, Header};
use crate::failure::kernel_failure;
use crate::model::Ban;
use crate::sets::View;
pub use ledger::{Ledger, Moment};

/// Clones share them.
#[derive(Clone)]
pub struct Bans {
    manual: Arc<Mutex<BTreeMap<IpNet, Ban>>>,
    automatic: Arc<Mutex<Ledger>>,
    /// `None` unless ban events are asked for.
    events: Option<Events>,
}

impl Bans {
    pub fn new(events: Option<Events>) -> Self {
        Self { manual: Arc::default(), automatic: Arc::default(), events }
    }

    /// Those of operators, with the expired ones that are not cleared away yet. Only the engine
    /// changes them.
    pub fn manual(&self) -> MutexGuard<'_, BTreeMap<IpNet, Ban>> {
        self.manual.lock()
    }

    /// Those of limits and alerts, brought up to date.
    pub fn automatic(&self, view: &View) -> Result<MutexGuard<'_, Ledger>, Failure> {
        let mut ledger = self.automatic.lock();
        ledger
            .update(view, Moment::now(), None, |event| self.publish(event))
            .map_err(kernel_failure)?;
        Ok(ledger)
    }

    /// Ends automatic bans before their time.
    pub fn lift(
        &self,
        view: &View,
        bans: impl Iterator<Item = (SetId, IpNet)>,
        author: &str,
    ) -> Result<(), Failure> {
        let mut ledger = self.automatic(view)?;
        bans.for_each(|(set, prefix)| view.members.lift_ban(set, prefix));
        ledger
            .update(view, Moment::now(), Some(author), |event| self.publish(event))
            .map_err(kernel_failure)
    }

    /// By address; and of one prefix, the manual one first.
    pub fn running(&self, view: &View) -> Result<Vec<Ban>, Failure> {
        let now = SystemTime::now();
        let mut all =
            Vec::from_iter(self.manual().values().filter(|it| !it.has_expired(now)).cloned());
        all.extend(self.automatic(view)?.running().cloned());
        all.sort_unstable_by(|left, right| order(left).cmp(&order(right)));
        Ok(all)
    }

    pub fn announce(&self, ban: &Ban, change: BanChange) {
        self.publish(&ban.event(change, SystemTime::now()));
    }

    fn publish(&self, event: &BanEvent) {
        let ends =
            Some([event.address, Ipv4Addr::UNSPECIFIED.into()].map(|it| SocketAddr::new(it, 0)));
        let header = Header { time: event.time, ends, ..Header::default() };
        self.events.iter().for_each(|events| events.publish_record(BanEvent::TYPE, header, event));
    }
}

/// No two bans have the same.
pub fn order(ban: &Ban) -> (IpNet, &str, &str) {
    (ban.prefix, &ban.origin.owner, &ban.origin.set)
}
