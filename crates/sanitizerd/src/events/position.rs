//! Places in the order of all events, across the daemon's runs, and how many events lie between two.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Index, IndexMut};
use std::str::FromStr;
use std::time::Duration;

/// More alerts than a run can have streamed without its journal.
const UNJOURNALED_ALERTS: u64 = 1 << 32;
/// No number in a position is larger, so their sums do not overflow.
pub const MAX_NUMBER: u64 = 1 << 62;

/// Wherever events wait or are kept, each lane has room of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Alerts,
    /// Every other type of event.
    Records,
}

impl Lane {
    pub const ALL: [Self; 2] = [Self::Alerts, Self::Records];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PerLane<T> {
    pub alerts: T,
    pub records: T,
}

impl<T> PerLane<T> {
    pub fn from_fn(mut make: impl FnMut(Lane) -> T) -> Self {
        Self { alerts: make(Lane::Alerts), records: make(Lane::Records) }
    }
}

impl<T> Index<Lane> for PerLane<T> {
    type Output = T;

    fn index(&self, lane: Lane) -> &T {
        if lane == Lane::Alerts { &self.alerts } else { &self.records }
    }
}

impl<T> IndexMut<Lane> for PerLane<T> {
    fn index_mut(&mut self, lane: Lane) -> &mut T {
        if lane == Lane::Alerts { &mut self.alerts } else { &mut self.records }
    }
}

/// The place behind an event. Its text is the API's cursor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// Names one run of the daemon, and is the number after which its alerts are numbered.
    pub run: u64,
    /// The events that the run has published up to here, the lost ones included.
    pub counts: PerLane<u64>,
}

impl Position {
    /// Rises with each event.
    pub fn order(self) -> (u64, u64) {
        (self.run, self.counts.alerts + self.counts.records)
    }

    /// The sequence number of the last alert up to here.
    pub fn alert_sequence(self) -> u64 {
        self.run + self.counts.alerts
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}-{}", self.run, self.counts.alerts, self.counts.records)
    }
}

impl FromStr for Position {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let mut numbers = text.splitn(3, '-').map(str::parse);
        let mut next =
            || numbers.next().and_then(Result::ok).filter(|it| *it < MAX_NUMBER).ok_or(());
        Ok(Self { run: next()?, counts: PerLane { alerts: next()?, records: next()? } })
    }
}

/// The events that a reader has missed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Missed {
    pub counts: PerLane<u64>,
    /// More may be missing, and nobody knows how many.
    pub has_gap: bool,
}

/// How an earlier run of the daemon ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunEnd {
    pub counts: PerLane<u64>,
    /// Otherwise the counts are only the last that reached the journal.
    pub is_exact: bool,
}

/// The earlier runs that the journal knows.
#[derive(Default)]
pub struct Runs(pub BTreeMap<u64, RunEnd>);

impl Runs {
    /// Names a new run by the microseconds since 1970. Alerts come more slowly than those, so its
    /// numbers lie above all earlier ones even if nothing is stored. The journal makes up for a
    /// clock that has gone back.
    pub fn name_next(&self, now: Duration) -> u64 {
        let by_clock = now.as_micros() as u64;
        match self.0.last_key_value() {
            Some((run, end)) if run + end.counts.alerts >= by_clock => {
                run + end.counts.alerts + if end.is_exact { 1 } else { UNJOURNALED_ALERTS }
            }
            _ => by_clock,
        }
    }

    /// Whether the position is one of this history, whose latest is `head`.
    pub fn include(&self, position: Position, head: Position) -> bool {
        let current = RunEnd { counts: head.counts, is_exact: true };
        let end = if position.run == head.run { Some(&current) } else { self.0.get(&position.run) };
        end.is_some_and(|end| {
            !end.is_exact || Lane::ALL.iter().all(|&lane| position.counts[lane] <= end.counts[lane])
        })
    }

    /// Adds the events between two positions to `missed`.
    pub fn add_between(&self, mut from: Position, to: Position, missed: &mut Missed) {
        let mut add = |from: PerLane<u64>, to: PerLane<u64>| {
            for lane in Lane::ALL {
                missed.counts[lane] += to[lane].saturating_sub(from[lane]);
            }
        };
        let mut has_gap = false;
        if from.run < to.run {
            for (_, end) in self.0.range(from.run..to.run) {
                add(std::mem::take(&mut from.counts), end.counts);
                has_gap |= !end.is_exact;
            }
        }
        add(from.counts, to.counts);
        missed.has_gap |= has_gap;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Position {
        text.parse().unwrap()
    }

    /// The second has crashed.
    fn runs() -> Runs {
        let end = |text, is_exact| (at(text).run, RunEnd { counts: at(text).counts, is_exact });
        Runs([end("100-5-50", true), end("200-3-30", false), end("300-1-10", true)].into())
    }

    #[test]
    fn events_are_counted_across_runs_and_a_crash_is_a_gap() {
        let between = |from, to| {
            let mut missed = Missed::default();
            runs().add_between(at(from), at(to), &mut missed);
            (missed.counts.alerts, missed.counts.records, missed.has_gap)
        };
        assert_eq!(between("100-1-10", "100-2-15"), (1, 5, false));
        assert_eq!(between("100-5-50", "200-0-0"), (0, 0, false));
        assert_eq!(between("100-4-45", "400-2-2"), (7, 47, true));
        // The reader had seen more than the journal has.
        assert_eq!(between("200-9-90", "300-0-0"), (0, 0, true));
    }

    #[test]
    fn a_cursor_is_known_only_if_this_history_can_have_given_it() {
        let is_known = |cursor| runs().include(at(cursor), at("400-2-2"));
        assert_eq!(["100-5-50", "200-9-90", "400-2-2"].map(is_known), [true; 3]);
        assert_eq!(["100-6-50", "150-0-0", "400-2-3", "500-0-0"].map(is_known), [false; 4]);
        for text in ["", "1-2", "1-2-3-4", "a-b-c", "1-18446744073709551615-1"] {
            assert_eq!(text.parse::<Position>(), Err(()), "{text}");
        }
    }

    #[test]
    fn numbers_rise_even_if_the_clock_goes_back() {
        let mut runs = runs();
        assert_eq!([900, 7].map(|now| runs.name_next(Duration::from_micros(now))), [900, 302]);
        runs.0.pop_last();
        assert_eq!(runs.name_next(Duration::ZERO), 203 + UNJOURNALED_ALERTS);
    }
}
