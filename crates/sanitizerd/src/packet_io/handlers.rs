//! What the IDS and offload implement to get packets. Workers make these calls, most of them under
//! a shard's lock, so none may wait for a disk or a client.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sanitizer_abi::steering::Metadata;
use sanitizer_dataplane::Flows;
use sanitizer_signatures::Rejection;

use super::route::Route;

/// A packet that the kernel has sent to user space.
pub struct Punted<'a> {
    pub metadata: &'a Metadata,
    pub frame: &'a [u8],
    /// Since 1970.
    pub time: Duration,
    pub route: &'a Arc<Route>,
    /// The kernel's flow table, once there have been signatures.
    pub flows: Option<&'a Flows>,
}

/// Sees all packets of one shard's flows, each flow's in their order.
pub trait Inspector: Send {
    /// If the packet is to be dropped, returns who is to be told.
    fn inspect(&mut self, packet: &Punted) -> Option<Rejection>;
    /// Does what depends on time alone. `now` counts from 1970.
    fn tick(&mut self, now: Duration);
    /// Forgets all flows, since a panic may have left them half changed.
    fn reset(&mut self);
    /// Comes each time before the shard's lock is released.
    fn publish_counters(&self);
}

/// Gets the packets that rules offload, after the inspector.
pub trait Offloader: Send + Sync {
    /// `is_dropped` is the inspector's verdict. Returns whether the offloader has kept the packet,
    /// and will [settle](Route::settle) it itself.
    fn offer(&self, packet: &Punted, is_dropped: bool) -> bool;
    /// Does what depends on time alone.
    fn tick(&self, now: Instant);
}
