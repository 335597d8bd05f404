//! What the engines of one daemon count and remember together: thresholds, `xbits`, memory and
//! the flows that were blocked before.

use std::collections::HashMap;
use std::hash::Hash;
use std::iter::successors;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use sanitizer_signatures::state::name_key;
use sanitizer_signatures::{Action, BitChange, HostBit, HostKey, Threshold, ThresholdKind, Track};

use crate::budget::Totals;
use crate::facts::Facts;
use crate::{Counters, FlowId};

/// State that outlives flows and reloads.
pub struct Shared {
    /// By signature.
    periods: Mutex<Recent<(u64, Subject), Period>>,
    /// By name: when each bit that is set runs out.
    bits: Mutex<Recent<(u64, Subject), Duration>>,
    pub(crate) totals: Arc<Totals>,
    /// The flows that an earlier daemon has dropped: by which sid, and until when.
    blocked: OnceLock<HashMap<FlowId, (u32, Duration)>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Subject {
    Host(IpAddr),
    Pair(IpAddr, IpAddr),
    Flow(u64),
    Everyone,
}

struct Period {
    start: Duration,
    matches: u32,
    /// When a rate filter last took effect.
    exceeded: Option<Duration>,
}

/// What a threshold makes of a match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    Alert,
    /// As if the signature had this action.
    As(Action),
    /// No alert, but the signature's action is taken.
    Silent,
    /// As if it had not matched.
    Ignored,
}

impl Default for Shared {
    fn default() -> Self {
        Self::with_capacity(131_072)
    }
}

impl Shared {
    /// Keeps this many threshold counts, and as many bits, forgetting the least recently used.
    pub fn with_capacity(entries: usize) -> Self {
        Self {
            periods: Recent::new(entries),
            bits: Recent::new(entries),
            totals: Arc::default(),
            blocked: OnceLock::new(),
        }
    }

    /// Has flows dropped that the engines have yet to meet, each by a sid and until a time. Only
    /// the first call counts.
    pub fn inherit_blocked(&self, flows: impl FnOnce() -> HashMap<FlowId, (u32, Duration)>) {
        self.blocked.get_or_init(flows);
    }

    /// The sid by which an earlier daemon has dropped a flow.
    pub(crate) fn blocked_by(&self, flow: &FlowId, now: Duration) -> Option<u32> {
        let &(sid, until) = self.blocked.get()?.get(flow)?;
        (now < until).then_some(sid)
    }

    pub(crate) fn admit(
        &self,
        signature: u64,
        Threshold { kind, track, rate }: Threshold,
        facts: &Facts<'_>,
        counters: &mut Counters,
    ) -> Admission {
        let subject = match (track, facts.flow) {
            (Track::Source, _) => Subject::of(HostKey::Source, facts),
            (Track::Destination, _) => Subject::of(HostKey::Destination, facts),
            (Track::Flow, Some(flow)) => Subject::Flow(flow.summary.id),
            (Track::Pair | Track::Flow, _) => Subject::of(HostKey::Pair, facts),
            (Track::Rule, _) => Subject::Everyone,
        };
        let fresh = || Period { start: facts.time, matches: 0, exceeded: None };
        let mut periods = self.periods.lock();
        let (period, evicted) = periods.touch((signature, subject), fresh());
        counters.tracker_cap_hits += u64::from(evicted);
        let is_over = |start, seconds: u32| {
            facts.time.saturating_sub(start) > Duration::from_secs(seconds.into())
        };
        if let (ThresholdKind::RateFilter { action, timeout }, Some(since)) =
            (kind, period.exceeded)
        {
            if !is_over(since, timeout) {
                return Admission::As(action);
            }
            // As in Suricata, the match that ends the timeout is not counted.
            period.exceeded = None;
            return Admission::Alert;
        }
        if is_over(period.start, rate.seconds) {
            *period = fresh();
        }
        period.matches = period.matches.saturating_add(1);
        match kind {
            ThresholdKind::Limit if period.matches <= rate.count => Admission::Alert,
            ThresholdKind::Limit => Admission::Silent,
            ThresholdKind::Threshold if period.matches >= rate.count => {
                period.matches = 0;
                Admission::Alert
            }
            ThresholdKind::Both if period.matches == rate.count => Admission::Alert,
            ThresholdKind::Both if period.matches > rate.count => Admission::Silent,
            ThresholdKind::DetectionFilter if period.matches > rate.count => Admission::Alert,
            ThresholdKind::Backoff { multiplier } => {
                let mut due = successors(Some(rate.count), |it| it.checked_mul(multiplier));
                match due.any(|due| due == period.matches) {
                    true => Admission::Alert,
                    false if period.matches == 1 => Admission::Ignored,
                    false => Admission::Silent,
                }
            }
            ThresholdKind::RateFilter { action, .. } if period.matches > rate.count => {
                period.exceeded = Some(facts.time);
                Admission::As(action)
            }
            ThresholdKind::RateFilter { .. } => Admission::Alert,
            _ => Admission::Ignored,
        }
    }

    pub(crate) fn is_set(&self, bit: &HostBit, facts: &Facts<'_>) -> bool {
        let key = (name_key(&bit.name), Subject::of(bit.key, facts));
        self.bits.lock().entries.get(&key).is_some_and(|&end| facts.time <= end)
    }

    pub(crate) fn change(
        &self,
        bit: &HostBit,
        change: BitChange,
        seconds: u32,
        facts: &Facts<'_>,
        counters: &mut Counters,
    ) {
        let key = (name_key(&bit.name), Subject::of(bit.key, facts));
        let mut bits = self.bits.lock();
        let was_set = bits.entries.remove(&key).is_some_and(|end| facts.time <= end);
        if change == BitChange::Set || (change == BitChange::Toggle && !was_set) {
            let end = facts.time.saturating_add(Duration::from_secs(seconds.into()));
            let (_, evicted) = bits.touch(key, end);
            counters.tracker_cap_hits += u64::from(evicted);
        }
    }
}

impl Subject {
    fn of(key: HostKey, facts: &Facts<'_>) -> Self {
        let (source, destination) = (facts.source.ip(), facts.destination.ip());
        match key {
            HostKey::Source => Self::Host(source),
            HostKey::Destination => Self::Host(destination),
            HostKey::Pair => Self::Pair(source.min(destination), source.max(destination)),
        }
    }
}

/// A map of bounded size.
struct Recent<K, V> {
    /// Least recently used first.
    entries: LinkedHashMap<K, V>,
    capacity: usize,
}

impl<K: Hash + Eq, V> Recent<K, V> {
    fn new(capacity: usize) -> Mutex<Self> {
        Mutex::new(Self { entries: LinkedHashMap::new(), capacity })
    }

    /// The key's value, which is `fresh` if it had none, and whether another had to make room.
    fn touch(&mut self, key: K, fresh: V) -> (&mut V, bool) {
        let is_full = self.entries.len() >= self.capacity && !self.entries.contains_key(&key);
        if is_full {
            self.entries.pop_front();
        }
        (self.entries.entry(key).or_insert(fresh), is_full)
    }
}
