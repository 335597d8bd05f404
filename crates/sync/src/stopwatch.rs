//! Shows other threads how long some work has been running.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::locked;

/// Times one piece of work at a time.
#[derive(Default)]
pub struct Stopwatch(Mutex<Option<Instant>>);

impl Stopwatch {
    pub fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        *locked(&self.0) = Some(Instant::now());
        let outcome = work();
        *locked(&self.0) = None;
        outcome
    }

    /// Zero while no work runs.
    pub fn running_for(&self) -> Duration {
        locked(&self.0).map_or(Duration::ZERO, |since| since.elapsed())
    }
}
