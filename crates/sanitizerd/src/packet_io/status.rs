//! What readers see of packet I/O. It is published after each change, and its counters are those
//! that the workers write, so no reader waits for a worker.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use sanitizer_abi::steering::Placement;
use sanitizer_dataplane::{SocketMeter, SocketOptions};

use super::placements::Placements;
use super::plan::Offloading;
use super::route::HeldVerdicts;

#[derive(Default)]
pub struct Status {
    /// The interfaces that are attached, or on which offload is started; by name.
    pub interfaces: BTreeMap<String, InterfaceIo>,
    /// As they are set, whatever is in effect.
    pub placements: Placements,
    /// A line for each mirror that has become `host`, because its interface has an address.
    pub(super) fallbacks: Vec<String>,
}

pub struct InterfaceIo {
    /// `Off` also while it is not attached, and for `host` while there are no signatures.
    pub placement: Placement,
    /// Whether the packets that the IDS cannot inspect are dropped.
    pub ids_fails_closed: bool,
    pub offload: Option<Offloading>,
    pub sockets: Vec<SocketIo>,
    /// `None` while it is not attached.
    pub verdicts: Option<Arc<HeldVerdicts>>,
    /// Why its devices could not be arranged.
    pub problem: Option<String>,
}

#[derive(Clone)]
pub struct SocketIo {
    pub options: SocketOptions,
    pub meter: Arc<SocketMeter>,
}

/// Where the IDS sits on an interface, whether or not there are signatures.
#[derive(PartialEq)]
pub struct Placed {
    pub name: String,
    pub placement: Placement,
    pub addresses: Vec<IpAddr>,
    /// Whether some of its packets wait for the IDS's verdict.
    pub ids_can_drop: bool,
}

impl Status {
    pub fn problems(&self) -> impl Iterator<Item = String> {
        self.device_problems().chain(self.fallbacks.iter().cloned())
    }

    /// A line for each interface whose devices could not be arranged.
    pub fn device_problems(&self) -> impl Iterator<Item = String> {
        let problem =
            |(name, io): (&String, &InterfaceIo)| Some(format!("{name}: {}", io.problem.as_ref()?));
        self.interfaces.iter().filter_map(problem)
    }

    /// By the interface's name.
    pub fn offloads(&self) -> impl Iterator<Item = (&String, &Offloading)> {
        self.interfaces.iter().filter_map(|(name, io)| Some((name, io.offload.as_ref()?)))
    }
}
