//! The events that one part of their path has lost.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::position::{Lane, PerLane};

/// A loss is a problem until there has been no other for this long.
const LINGERING: Duration = Duration::from_secs(20);

pub struct Losses {
    /// Who loses them, as the subject of a sentence.
    subject: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    total: PerLane<u64>,
    /// Since the last quiet spell.
    lately: PerLane<u64>,
    last: Option<Instant>,
}

impl State {
    fn is_quiet(&self) -> bool {
        self.last.is_none_or(|last| last.elapsed() >= LINGERING)
    }
}

impl Losses {
    pub fn new(subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), state: Mutex::default() }
    }

    pub fn add(&self, lane: Lane, count: u64) {
        let mut state = self.state.lock();
        if state.is_quiet() {
            state.lately = PerLane::default();
            tracing::warn!("{} loses events; `sanctl stats` counts them", self.subject);
        }
        state.total[lane] += count;
        state.lately[lane] += count;
        state.last = Some(Instant::now());
    }

    pub fn counts(&self) -> PerLane<u64> {
        self.state.lock().total
    }

    pub fn problem(&self) -> Option<String> {
        let state = self.state.lock();
        let PerLane { alerts, records } = state.lately;
        (!state.is_quiet()).then(|| {
            format!("{} has lost events lately: {alerts} alerts, {records} records", self.subject)
        })
    }
}
