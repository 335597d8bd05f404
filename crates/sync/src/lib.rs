//! How Sanitizer's threads take locks, and keep clear of hung I/O. This crate is internal to
//! Sanitizer, and may change.

mod io_thread;
mod stopwatch;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use io_thread::IoThread;
pub use stopwatch::Stopwatch;

/// Takes a lock, also one whose holder has panicked.
///
/// No state is left half-changed under a lock, so one thread's panic need not take the others along.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
