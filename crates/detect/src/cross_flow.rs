//! What signatures count and remember across flows, workers and reloads: thresholds and `xbits`.

use std::iter::successors;
use std::net::IpAddr;
use std::time::Duration;

use hashlink::LruCache;
use parking_lot::Mutex;
use sanitizer_signatures::state::name_key;
use sanitizer_signatures::{Action, BitChange, HostBit, HostKey, Threshold, ThresholdKind, Track};

use crate::{Counters, Facts};

pub struct CrossFlowState {
    /// By signature.
    periods: Mutex<LruCache<Key, Period>>,
    /// By name: when each bit that is set runs out.
    bits: Mutex<LruCache<Key, Duration>>,
}

type Key = (u64, Subject);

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

impl Default for CrossFlowState {
    fn default() -> Self {
        Self::with_capacity(131_072)
    }
}

impl CrossFlowState {
    /// Keeps this many threshold counts, and as many bits, forgetting the least recently used.
    pub fn with_capacity(entries: usize) -> Self {
        Self { periods: LruCache::new(entries).into(), bits: LruCache::new(entries).into() }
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
            (Track::Flow, Some(flow)) => Subject::Flow(flow.summary.lasting_id),
            (Track::Pair | Track::Flow, _) => Subject::of(HostKey::Pair, facts),
            (Track::Rule, _) => Subject::Everyone,
        };
        let fresh = || Period { start: facts.time, matches: 0, exceeded: None };
        let (key, mut periods) = ((signature, subject), self.periods.lock());
        if !periods.contains_key(&key) {
            add(&mut periods, key, fresh(), counters);
        }
        let Some(period) = periods.get_mut(&key) else { return Admission::Alert };
        let is_over = |start, seconds: u32| {
            facts.time.saturating_sub(start) > Duration::from_secs(seconds.into())
        };
        if let (ThresholdKind::RateFilter { action, timeout, .. }, Some(since)) =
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
        self.bits.lock().peek(&key).is_some_and(|&end| facts.time <= end)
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
        let was_set = bits.remove(&key).is_some_and(|end| facts.time <= end);
        if change == BitChange::Set || (change == BitChange::Toggle && !was_set) {
            let end = facts.time.saturating_add(Duration::from_secs(seconds.into()));
            add(&mut bits, key, end, counters);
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

/// Adds a key that the cache does not have, and counts it if another has to make room.
fn add<V>(cache: &mut LruCache<Key, V>, key: Key, value: V, counters: &mut Counters) {
    counters.tracker_cap_hits += u64::from(cache.len() == cache.capacity());
    cache.insert(key, value);
}
