//! The parts of conditions on VLAN tags, on a flow's size and age, and on a packet's events.

pub use sanitizer_flows::{Checks, PacketEvent};

use super::{HeaderCondition, Signature};

/// Which of a packet's VLAN tags must fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum VlanLayer {
    Any,
    All,
    /// From the outermost, which is 0, or from the innermost, which is -1.
    At(i8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FlowMeasure {
    /// In whole seconds of the clock, and the same for both sides.
    Age,
    Packets,
    /// Of whole frames.
    Bytes,
}

impl Signature {
    /// The events that a packet must have raised.
    pub fn packet_events(&self) -> impl Iterator<Item = PacketEvent> {
        self.header_conditions.iter().filter_map(|condition| match condition {
            HeaderCondition::Event(event) => Some(*event),
            _ => None,
        })
    }

    /// Whether it can match a frame without an IP header: it asks only for events and tags.
    pub fn fits_bare_frames(&self) -> bool {
        let is_on_frame = |condition: &_| {
            use super::HeaderField::VlanLayers;
            use HeaderCondition::{Event, Masked, Number, Vlan};
            matches!(
                condition,
                Event(_) | Vlan(..) | Number(VlanLayers, _) | Masked(VlanLayers, ..)
            )
        };
        self.packet_events().next().is_some()
            && self.protocol == super::Protocol::Ip
            && self.inspections.is_empty()
            && self.header_conditions.iter().all(is_on_frame)
            && [&self.source, &self.destination]
                .iter()
                .all(|end| *end.addresses == super::AddressSet::any())
    }
}
