//! What a device should have in user space.

use sanitizer_abi::steering::{
    PORT_INLINE_FAILS_CLOSED, PORT_OFFLOAD_FAILS_OPEN, PORT_SEPARATES_VLANS, Placement, Port,
};
use sanitizer_dataplane::Hooked;

use super::offload::{DEFAULT_RING_SIZE, Offload};

/// A mirror port's queues share this many buffers. Nothing waits for its verdicts, so a long queue
/// does no harm, and outlasts a burst of new flows.
const MIRROR_BUFFERS: u32 = 32_768;

/// What becomes of one named interface's packets.
pub struct Role<'a> {
    pub name: &'a str,
    pub placement: Placement,
    pub fail_closed: bool,
    pub offload: Option<&'a Offload>,
}

impl Role<'_> {
    pub fn holds_packets(&self) -> bool {
        self.placement == Placement::Inline
            || (self.offload.is_some() && self.placement != Placement::Mirror)
    }

    /// Of how many of a device's first queues user space takes packets.
    fn queues(&self) -> u32 {
        match self.offload.map(|offload| offload.settings.queues) {
            _ if matches!(self.placement, Placement::Inline | Placement::Mirror) => u32::MAX,
            Some(0) => u32::MAX,
            first => first.unwrap_or(0),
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
            (self.placement == Placement::Mirror, PORT_SEPARATES_VLANS),
        ];
        Port {
            placement: self.placement as u32,
            flags: flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag).sum(),
            ..Default::default()
        }
    }
}

pub struct Plan<'a> {
    pub hooked: &'a Hooked,
    /// That of the interface that the device belongs to.
    pub own: Role<'a>,
    /// By the index that the packets go by.
    pub routes: Vec<(u32, Role<'a>)>,
    pub zero_copy: bool,
}

impl Plan<'_> {
    fn roles(&self) -> impl Iterator<Item = &Role<'_>> {
        self.routes.iter().map(|(_, role)| role)
    }

    pub fn holds_packets(&self) -> bool {
        self.roles().any(Role::holds_packets)
    }

    /// Whether user space takes packets, by sockets or else by the rings.
    pub fn takes_packets(&self) -> bool {
        self.roles().any(|role| role.queues() > 0)
    }

    pub fn sockets(&self) -> u32 {
        match self.roles().map(Role::queues).max() {
            Some(most @ 1..) if self.hooked.can_redirect => self.hooked.device.queues().min(most),
            _ => 0,
        }
    }

    pub fn ring_size(&self) -> u32 {
        let share = MIRROR_BUFFERS / self.sockets().next_power_of_two();
        let size = |role: &Role| match role.offload {
            Some(offload) => offload.ring_size(),
            None if role.placement == Placement::Mirror => share.max(DEFAULT_RING_SIZE),
            None => DEFAULT_RING_SIZE,
        };
        self.roles().filter(|role| role.queues() > 0).map(size).max().unwrap_or_default()
    }

    /// What the host sends by a member has passed the named interface first.
    pub fn watches_sent(&self) -> bool {
        self.hooked.device.index == self.hooked.named.index
            && matches!(self.own.placement, Placement::Host | Placement::Inline)
    }
}
