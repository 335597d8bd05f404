//! How Sanitizer's threads take locks. This crate is internal to Sanitizer, and may change.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Takes a lock, also one whose holder has panicked.
///
/// No state is left half-changed under a lock, so one thread's panic need not take the others along.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
