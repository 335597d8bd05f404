//! Holds the trackers of one daemon to common caps.
//!
//! A tracker can free only what it holds itself. So each may use what the others leave, and always
//! an equal share: when the sum is too high, those that hold more than their share give way.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Clone, Copy)]
pub enum Resource {
    Flows,
    /// In streams and parsers.
    FlowMemory,
    FragmentMemory,
}

/// What all trackers hold together.
#[derive(Default)]
pub struct Totals {
    trackers: AtomicUsize,
    /// By [`Resource`].
    held: [AtomicUsize; 3],
}

/// One tracker's part in the totals.
pub struct Budget {
    totals: Arc<Totals>,
    /// By [`Resource`]: what the totals have of this tracker.
    reported: [usize; 3],
}

impl Budget {
    pub fn new(totals: Arc<Totals>) -> Self {
        totals.trackers.fetch_add(1, Relaxed);
        Self { totals, reported: [0; 3] }
    }

    /// How much of `cap` a tracker that holds `held` may hold.
    pub fn allowance(&mut self, resource: Resource, held: usize, cap: usize) -> usize {
        let total = &self.totals.held[resource as usize];
        let reported = &mut self.reported[resource as usize];
        // In steps, or the workers would pass this cache line around with each packet.
        if held.abs_diff(*reported) > cap / 1_024 {
            total.fetch_add(held.wrapping_sub(std::mem::replace(reported, held)), Relaxed);
        }
        let others = total.load(Relaxed) - *reported;
        cap.saturating_sub(others).max(cap.div_ceil(self.totals.trackers.load(Relaxed)))
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        for (total, reported) in self.totals.held.iter().zip(self.reported) {
            total.fetch_sub(reported, Relaxed);
        }
        self.totals.trackers.fetch_sub(1, Relaxed);
    }
}
