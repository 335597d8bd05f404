//! What the trackers of one daemon have in common.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::FlowId;
use crate::budget::Totals;

/// The memory that a daemon's trackers hold, and the flows that an earlier daemon has blocked.
#[derive(Default)]
pub struct TrackerGroup {
    pub(crate) totals: Arc<Totals>,
    /// By which sid, and until when.
    blocked: OnceLock<HashMap<FlowId, (u32, Duration)>>,
}

impl TrackerGroup {
    /// Has flows dropped that the trackers have yet to meet, each by a sid and until a time. Only
    /// the first call counts.
    pub fn inherit_blocked(&self, flows: impl FnOnce() -> HashMap<FlowId, (u32, Duration)>) {
        self.blocked.get_or_init(flows);
    }

    /// The sid by which an earlier daemon has dropped a flow.
    pub(crate) fn blocked_by(&self, flow: &FlowId, now: Duration) -> Option<u32> {
        let &(sid, until) = self.blocked.get()?.get(flow)?;
        (now < until).then_some(sid)
    }
}
