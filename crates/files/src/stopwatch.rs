//! Shows other threads how long some work has been running.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Times one piece of work at a time.
#[derive(Default)]
pub struct Stopwatch(Mutex<Option<Instant>>);

impl Stopwatch {
    pub fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        *self.0.lock() = Some(Instant::now());
        let outcome = work();
        *self.0.lock() = None;
        outcome
    }

    /// Zero while no work runs.
    pub fn running_for(&self) -> Duration {
        self.0.lock().map_or(Duration::ZERO, |since| since.elapsed())
    }
}
