//! What a tracker makes of a packet.

use std::time::Duration;

use crate::FlowId;

/// What to do with a packet and its flow. `B` is the [next stage's](crate::NextStage::Bypass).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome<B> {
    /// Never set unless the packet is `inline`.
    pub drop: bool,
    /// Present when the kernel may bypass the flow from here on.
    pub bypass: Option<B>,
    pub ruling: Option<Ruling>,
}

impl<B> Default for Outcome<B> {
    fn default() -> Self {
        Self { drop: false, bypass: None, ruling: None }
    }
}

/// What has been decided for a whole flow, and should outlast the daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ruling {
    /// It is dropped until it has been silent for so long. With the `sid` 0, no signature is to blame.
    Blocked { flow: FlowId, sid: u32, lasts: Duration },
    /// A SYN has been answered, so any earlier connection between these ports is over.
    Renewed(FlowId),
}
