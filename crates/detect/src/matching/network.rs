//! Conditions on VLAN tags, and on a flow's size and age.

use sanitizer_signatures::{FlowMeasure, Numbers, StreamSide, VlanLayer};

use crate::facts::Facts;

/// `None` if the packet has no such tag.
pub fn fits_vlan(layer: VlanLayer, wanted: Numbers, facts: &Facts<'_>) -> Option<bool> {
    let ids = Some(facts.context.vlans.ids()).filter(|ids| !ids.is_empty())?;
    let fits = |id: &u16| wanted.contains((*id).into());
    Some(match layer {
        VlanLayer::Any => ids.iter().any(fits),
        VlanLayer::All => ids.iter().all(fits),
        VlanLayer::At(index @ 0..) => fits(ids.get(index as usize)?),
        VlanLayer::At(index) => fits(&ids[ids.len().checked_add_signed(index.into())?]),
    })
}

/// `None` if the packet has no flow.
pub fn fits_measure(
    measure: FlowMeasure,
    side: StreamSide,
    wanted: Numbers,
    facts: &Facts<'_>,
) -> Option<bool> {
    let flow = &facts.flow.as_ref()?.summary;
    let amounts = match measure {
        FlowMeasure::Age => [facts.time.as_secs().saturating_sub(flow.start.as_secs()); 2],
        FlowMeasure::Packets => flow.packets,
        FlowMeasure::Bytes => flow.bytes,
    };
    let [client, server] = amounts.map(|amount| wanted.contains(amount));
    Some(match side {
        StreamSide::Client => client,
        StreamSide::Server => server,
        StreamSide::Both => client && server,
        StreamSide::Either => client || server,
    })
}
