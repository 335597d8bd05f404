//! What a device should have in user space.

use std::sync::Arc;

use sanitizer_abi::steering::{
    PORT_FEEDS_INLINE, PORT_INLINE_FAILS_CLOSED, PORT_OFFLOAD_FAILS_OPEN, PORT_SEPARATES_VLANS,
    Placement, Port,
};
use sanitizer_dataplane::Hooked;

use crate::files::Recording;
use crate::model::OffloadSettings;

const DEFAULT_RING_SIZE: u32 = 4096;
/// A mirror port's queues share this many buffers. Nothing waits for its verdicts, so a long queue
/// does no harm, and outlasts a burst of new flows.
const MIRROR_BUFFERS: u32 = 32_768;

/// The offload that is started on an interface.
#[derive(Clone)]
pub struct Offloading {
    pub settings: OffloadSettings,
    /// The file, if that is the consumer.
    pub recording: Option<Arc<Recording>>,
}

/// What becomes of one named interface's packets.
pub struct InterfacePlan<'a> {
    pub name: &'a str,
    pub placement: Placement,
    pub fail_closed: bool,
    pub offload: Option<&'a Offloading>,
    /// It is not inline, but what it receives may leave by an interface that is.
    pub feeds_inline: bool,
    /// The index of such an interface in the same bridge.
    pub inline_sibling: Option<u32>,
}

impl InterfacePlan<'_> {
    pub fn holds_packets(&self) -> bool {
        self.placement == Placement::Inline
            || self.feeds_inline
            || (self.offload.is_some() && self.placement != Placement::Mirror)
    }

    /// Whether something takes the packets that rules offload.
    pub fn has_consumer(&self) -> bool {
        self.queues() > 0
    }

    /// How many of a device's first queues get a socket.
    fn queues(&self) -> u32 {
        match self.offload.map(|offload| offload.settings.queues) {
            _ if matches!(self.placement, Placement::Inline | Placement::Mirror) => u32::MAX,
            Some(first) => first.unwrap_or(u32::MAX),
            None => 0,
        }
    }

    /// The port, as it is while user space takes nothing.
    pub fn port(&self) -> Port {
        let flags = [
            (
                self.offload.is_some_and(|offload| offload.settings.fail_open),
                PORT_OFFLOAD_FAILS_OPEN,
            ),
            (self.fail_closed, PORT_INLINE_FAILS_CLOSED),
            (self.feeds_inline, PORT_FEEDS_INLINE),
            (self.placement == Placement::Mirror, PORT_SEPARATES_VLANS),
        ];
        Port {
            placement: self.placement as u32,
            inline_sibling: self.inline_sibling.unwrap_or(0),
            flags: sanitizer_abi::bits(flags),
            ..Default::default()
        }
    }
}

pub struct DevicePlan<'a> {
    pub hooked: &'a Hooked,
    /// The plan of the interface that the device belongs to.
    pub own: InterfacePlan<'a>,
    /// By the index that the packets go by.
    pub routes: Vec<(u32, InterfacePlan<'a>)>,
    pub zero_copy: bool,
}

impl DevicePlan<'_> {
    fn interfaces(&self) -> impl Iterator<Item = &InterfacePlan<'_>> {
        self.routes.iter().map(|(_, interface)| interface)
    }

    pub fn holds_packets(&self) -> bool {
        self.interfaces().any(InterfacePlan::holds_packets)
    }

    pub fn reassembles(&self) -> bool {
        self.hooked.reassembles && self.own.placement != Placement::Mirror
    }

    /// Whether frames go back into the kernel.
    pub fn needs_tap(&self) -> bool {
        self.holds_packets() || self.reassembles()
    }

    /// Whether user space takes packets, by sockets or else by the rings.
    pub fn takes_packets(&self) -> bool {
        self.interfaces().any(|interface| interface.queues() > 0 || interface.feeds_inline)
    }

    pub fn sockets(&self) -> u32 {
        match self.interfaces().map(InterfacePlan::queues).max() {
            Some(most @ 1..) if self.hooked.can_redirect => self.hooked.device.queues().min(most),
            _ => 0,
        }
    }

    pub fn ring_size(&self) -> u32 {
        let share = MIRROR_BUFFERS / self.sockets().next_power_of_two();
        let size = |interface: &InterfacePlan| match interface.offload {
            Some(offload) => offload.settings.ring_size.unwrap_or(DEFAULT_RING_SIZE),
            None if interface.placement == Placement::Mirror => share.max(DEFAULT_RING_SIZE),
            None => DEFAULT_RING_SIZE,
        };
        self.interfaces()
            .filter(|interface| interface.queues() > 0)
            .map(size)
            .max()
            .unwrap_or_default()
    }

    /// Whether the device needs a hook that copies sent packets. A member does not: they pass the named interface first.
    pub fn watches_sent(&self) -> bool {
        self.hooked.device.index == self.hooked.named.index && self.own.placement == Placement::Host
    }
}
