//! A flow can announce another, in which a file will travel: FTP's data connections, and TFTP's
//! transfers. Nothing in the other's own bytes tells what it is.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use sanitizer_flows::decode::Vlans;

use crate::{AppProtocol, Counters, Ticket};

/// How long an announced flow is waited for.
const LIFETIME: Duration = Duration::from_secs(300);

/// The most that are waited for, and the most between two hosts.
const LIMIT: usize = 8_192;
const PAIR_LIMIT: usize = 64;

pub struct Announcement {
    pub(crate) protocol: AppProtocol,
    /// The end that waits for the flow, and the host that will begin it from any port.
    pub(crate) listener: SocketAddr,
    pub(crate) caller: IpAddr,
    pub(crate) ticket: Arc<Ticket>,
}

/// The flows that are waited for. All workers share it.
#[derive(Default)]
pub struct Announcements {
    /// By VLANs, listening host and caller. The pair that has announced last is last.
    pairs: Mutex<LinkedHashMap<(Vlans, IpAddr, IpAddr), Vec<Awaited>>>,
    /// It changes only under the lock, and spares new flows that lock while it is 0.
    count: AtomicUsize,
}

pub(crate) struct Awaited {
    pub announcement: Announcement,
    /// The `flow_id` of the flow that has announced it.
    pub parent: u64,
    pub time: Duration,
}

impl Awaited {
    fn has_expired(&self, now: Duration) -> bool {
        now.saturating_sub(self.time) > LIFETIME
    }
}

impl Announcements {
    pub(crate) fn add(&self, vlans: Vlans, new: Awaited, counters: &mut Counters) {
        let Announcement { listener, caller, .. } = new.announcement;
        let (mut pairs, key) = (self.pairs.lock(), (vlans, listener.ip(), caller));
        let mut list = pairs.remove(&key).unwrap_or_default();
        let mut count = self.count.load(Ordering::Relaxed) - list.len();
        list.retain(|old| old.announcement.listener != listener && !old.has_expired(new.time));
        if list.len() == PAIR_LIMIT {
            let unused = list.iter().position(|it| it.announcement.ticket.errand().is_none());
            list.remove(unused.unwrap_or(0));
            counters.app_limit_hits += 1;
        }
        list.push(new);
        count += list.len();
        pairs.insert(key, list);
        while count > LIMIT
            && let Some((_, oldest)) = pairs.pop_front()
        {
            count -= oldest.len();
            counters.app_limit_hits += 1;
        }
        self.count.store(count, Ordering::Relaxed);
    }

    /// Takes out the announcement of a flow, if there is one that `fits`.
    pub(crate) fn claim(
        &self,
        (vlans, listener, caller): (Vlans, SocketAddr, IpAddr),
        now: Duration,
        fits: impl Fn(&Announcement) -> bool,
    ) -> Option<Awaited> {
        if self.count.load(Ordering::Relaxed) == 0 {
            return None;
        }
        let (mut pairs, key) = (self.pairs.lock(), (vlans, listener.ip(), caller));
        while pairs.front().is_some_and(|(_, list)| list.iter().all(|it| it.has_expired(now))) {
            let (_, expired) = pairs.pop_front()?;
            self.count.fetch_sub(expired.len(), Ordering::Relaxed);
        }
        let list = pairs.get_mut(&key)?;
        let position = list.iter().position(|it| {
            it.announcement.listener == listener && !it.has_expired(now) && fits(&it.announcement)
        })?;
        let claimed = list.remove(position);
        claimed.announcement.ticket.punch();
        if list.is_empty() {
            pairs.remove(&key);
        }
        self.count.fetch_sub(1, Ordering::Relaxed);
        Some(claimed)
    }
}
