//! The events that signatures can ask for. Looking for them changes nothing in how a packet is
//! decoded, and is left out unless some signature asks.
//!
//! The kernel punts whatever can raise one: see `bpf/inspect/events.h`.

mod checksums;
mod icmp;
mod ipv4;
mod ipv6;
mod link;
mod names;
mod transport;
mod tunnel;

pub use names::PacketEvent;
pub(crate) use names::event;

use crate::decode::{Datagram, IPV4, Layer};

/// The events of one packet.
pub(crate) type Events = Vec<PacketEvent>;

/// What a tracker looks for, beyond what the streams need.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checks {
    pub decoder_events: bool,
    pub stream_events: bool,
    pub checksums: bool,
    /// What only a flow's record shows.
    pub records: bool,
}

impl Checks {
    pub fn for_events(events: impl IntoIterator<Item = PacketEvent>) -> Self {
        let mut checks = Self::default();
        for event in events {
            match event.checksum() {
                Some(_) => checks.checksums = true,
                None if event.is_of_stream() => checks.stream_events = true,
                None => checks.decoder_events = true,
            }
        }
        checks
    }

    pub fn observes_connections(self) -> bool {
        self.stream_events || self.records
    }
}

/// Adds the decoder events of a layer, up to the header of any tunnel in it.
pub(crate) fn of_layer(layer: Layer<'_>, datagram: Option<&Datagram<'_>>, events: &mut Events) {
    let Some(ip) = link::check(layer, events) else { return };
    let check = if ip.ether_type == IPV4 { ipv4::check } else { ipv6::check };
    let is_whole = check(ip.bytes, layer.context.defragmented, events);
    if let Some(datagram) = datagram.filter(|it| is_whole && !it.is_fragment()) {
        transport::check(datagram, events);
    }
}

pub(crate) use checksums::check as of_checksums;
