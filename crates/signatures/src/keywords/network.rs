//! Keywords about VLAN tags, a flow's size and age, checksums, and decoder and stream events.

use super::Keyword::{Field, Flag, Valued};
use super::Table;
use crate::draft::Draft;
use crate::values::{Parsed, arguments, choice, comparison, expected, number, unquoted};
use crate::{
    FlowMeasure, HeaderCondition, HeaderField, Numbers, PacketEvent, StreamSide, VlanLayer,
};
use FlowMeasure::{Bytes, Packets};
use StreamSide::{Client, Server};

pub const KEYWORDS: Table = &[
    ("l3_proto", Valued(ip_version)),
    ("tcp.wscale", Field(HeaderField::TcpWindowScale, u8::MAX as u64)),
    ("vlan.id", Valued(vlan_id)),
    ("vlan.layers", Field(HeaderField::VlanLayers, 3)),
    ("flow.age", Valued(|draft, value| measure(draft, FlowMeasure::Age, Client, value))),
    ("flow.pkts", Valued(|draft, value| directed(draft, Packets, value))),
    ("flow.pkts_toserver", Valued(|draft, value| measure(draft, Packets, Client, value))),
    ("flow.pkts_toclient", Valued(|draft, value| measure(draft, Packets, Server, value))),
    ("flow.bytes", Valued(|draft, value| directed(draft, Bytes, value))),
    ("flow.bytes_toserver", Valued(|draft, value| measure(draft, Bytes, Client, value))),
    ("flow.bytes_toclient", Valued(|draft, value| measure(draft, Bytes, Server, value))),
    ("flow.elephant", Valued(|_, _| Err(NO_ELEPHANTS.into()))),
    ("bypass", Flag(bypass)),
    ("decode-event", Valued(decoder_event)),
    ("stream-event", Valued(stream_event)),
    ("engine-event", Valued(engine_event)),
    ("ipv4-csum", Valued(|draft, value| checksum(draft, "ipv4", value))),
    ("tcpv4-csum", Valued(|draft, value| checksum(draft, "tcpv4", value))),
    ("tcpv6-csum", Valued(|draft, value| checksum(draft, "tcpv6", value))),
    ("udpv4-csum", Valued(|draft, value| checksum(draft, "udpv4", value))),
    ("udpv6-csum", Valued(|draft, value| checksum(draft, "udpv6", value))),
    ("icmpv4-csum", Valued(|draft, value| checksum(draft, "icmpv4", value))),
    ("icmpv6-csum", Valued(|draft, value| checksum(draft, "icmpv6", value))),
];

const NO_ELEPHANTS: &str = "it needs a rate from Suricata's setting flow.rate-tracking, which has \
                            no counterpart here; use flow.bytes with flow.age";

fn require(draft: &mut Draft, condition: HeaderCondition) -> Parsed {
    draft.signature.header_conditions.push(condition);
    Ok(())
}

fn bypass(draft: &mut Draft) -> Parsed {
    draft.signature.bypasses = true;
    Ok(())
}

fn ip_version(draft: &mut Draft, value: &str) -> Parsed {
    let version = choice(value, &[("ipv4", 4), ("ip4", 4), ("ipv6", 6), ("ip6", 6)])?;
    let only = Numbers { min: version, max: version, negated: false };
    require(draft, HeaderCondition::Number(HeaderField::IpVersion, only))
}

fn vlan_id(draft: &mut Draft, value: &str) -> Parsed {
    let (ids, layer) = match arguments(value).collect::<Vec<_>>()[..] {
        [ids] | [ids, "any"] => (ids, VlanLayer::Any),
        [ids, "all"] => (ids, VlanLayer::All),
        [ids, index] => (ids, VlanLayer::At(number(index, -3..=2)?)),
        _ => return Err(expected("ID, and perhaps any, all or a layer", value)),
    };
    require(draft, HeaderCondition::Vlan(layer, comparison(ids, 4095)?))
}

fn measure(draft: &mut Draft, measure: FlowMeasure, side: StreamSide, value: &str) -> Parsed {
    let largest = if measure == Bytes { u64::MAX } else { u32::MAX.into() };
    require(draft, HeaderCondition::Flow(measure, side, comparison(value, largest)?))
}

fn directed(draft: &mut Draft, what: FlowMeasure, value: &str) -> Parsed {
    const SIDES: &[(&str, StreamSide)] = &[
        ("toserver", Client),
        ("toclient", Server),
        ("either", StreamSide::Either),
        ("both", StreamSide::Both),
    ];
    match arguments(value).collect::<Vec<_>>()[..] {
        [side, amount] => measure(draft, what, choice(side, SIDES)?, amount),
        _ => Err(expected("DIRECTION,NUMBER, such as toserver,>10", value)),
    }
}

fn event(draft: &mut Draft, event: Option<PacketEvent>, what: &str, value: &str) -> Parsed {
    require(draft, HeaderCondition::Event(event.ok_or_else(|| expected(what, value))?))
}

fn decoder_event(draft: &mut Draft, value: &str) -> Parsed {
    let named =
        PacketEvent::named(value).filter(|it| !it.is_of_stream() && it.checksum().is_none());
    event(draft, named, "a decoder event, such as ipv4.trunc_pkt", value)
}

fn stream_event(draft: &mut Draft, value: &str) -> Parsed {
    // Suricata's own rules spell two of them out.
    let name = format!("stream.{}", value.replace("_with_different_ack", "_with_diff_ack"));
    event(draft, PacketEvent::named(&name), "a stream event, such as pkt_invalid_ack", value)
}

fn engine_event(draft: &mut Draft, value: &str) -> Parsed {
    match value.split_once('.') {
        Some(("decoder", name)) => decoder_event(draft, name),
        Some(("stream", name)) => stream_event(draft, name),
        _ => Err(expected("decoder.NAME or stream.NAME", value)),
    }
}

fn checksum(draft: &mut Draft, header: &str, value: &str) -> Parsed {
    let named = PacketEvent::named(&format!("{header}-csum:{}", unquoted(value)));
    event(draft, named, "valid or invalid", value)
}
