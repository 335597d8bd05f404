//! The events of the headers in front of IP, and of frames that have no IP.

use super::{Events, PacketEvent, event};
use crate::decode::link::{
    BACKBONE, FABRICPATH, MPLS, MPLS_MULTICAST, NSH, OLD_QINQ, PPP, PPPOE, QINQ, VLAN, VN_TAG,
};
use crate::decode::{ETHERNET, IPV4, IPV6, Layer, Vlans, be16, be32};

const ARP: u16 = 0x0806;
const PPPOE_DISCOVERY: u16 = 0x8863;
/// More headers than this in front of IP are an event.
const MOST_HEADERS: usize = 16;

/// Gives the layer at its IP header, if it has one.
pub fn check<'a>(mut layer: Layer<'a>, events: &mut Events) -> Option<Layer<'a>> {
    let (mut before, mut tags) = (None, 0);
    for count in 0.. {
        let Layer { ether_type, bytes, .. } = layer;
        if matches!(ether_type, IPV4 | IPV6) {
            events.extend((count > MOST_HEADERS).then_some(event!("too_many_layers")));
            return Some(layer);
        }
        tags += usize::from(matches!(ether_type, VLAN | QINQ | OLD_QINQ));
        let mut event = check_header(ether_type, bytes);
        if tags > Vlans::MOST {
            event = event.or(Some(event!("vlan.too_many_layers")));
        }
        events.extend(event.filter(|it| !events.contains(it)));
        if layer.skip_link_header().is_none() {
            if event.is_none() && !is_known(ether_type) {
                events.extend(of_unknown_type(before, &layer).into_iter().flatten());
            }
            break;
        }
        before = Some(ether_type);
    }
    None
}

/// Whether a header that leads to no IP packet has events of its own.
fn is_known(ether_type: u16) -> bool {
    matches!(ether_type, ARP | PPPOE_DISCOVERY | PPP | MPLS | MPLS_MULTICAST | NSH)
}

/// For a type that the header `before` has named, or else a tunnel.
fn of_unknown_type(before: Option<u16>, layer: &Layer<'_>) -> [Option<PacketEvent>; 2] {
    let unknown = Some(event!("ethernet.unknown_ethertype"));
    match (before, layer.context.origin) {
        (Some(ETHERNET), "vxlan encapsulation") => {
            [Some(event!("vxlan.unknown_payload_type")), None]
        }
        (None, "geneve encapsulation") => [Some(event!("geneve.unknown_payload_type")), None],
        (None, _) => [None; 2],
        (Some(VLAN | QINQ | OLD_QINQ), _) => [unknown, Some(event!("vlan.unknown_type"))],
        (Some(VN_TAG), _) => [unknown, Some(event!("vntag.unknown_type"))],
        _ => [unknown, None],
    }
}

fn check_header(ether_type: u16, bytes: &[u8]) -> Option<PacketEvent> {
    let needs = |length: usize, event| (bytes.len() < length).then_some(event);
    match ether_type {
        ETHERNET => needs(14, event!("ethernet.pkt_too_small")),
        VLAN | QINQ | OLD_QINQ => needs(4, event!("vlan.header_too_small")),
        VN_TAG => needs(6, event!("vntag.header_too_small")),
        BACKBONE => needs(18, event!("ieee8021ah.header_too_small")),
        FABRICPATH => needs(16, event!("dce.pkt_too_small")),
        PPPOE => needs(7, event!("pppoe.pkt_too_small")),
        PPPOE_DISCOVERY => needs(6, event!("pppoe.pkt_too_small")).or_else(|| discovery(bytes)),
        MPLS | MPLS_MULTICAST => needs(4, event!("mpls.header_too_small")).or_else(|| mpls(bytes)),
        NSH => needs(8, event!("nsh.header_too_small")).or_else(|| nsh(bytes)),
        ARP => needs(8, event!("arp.pkt_too_small")).or_else(|| arp(bytes)),
        PPP => ppp(bytes),
        _ => None,
    }
}

fn discovery(bytes: &[u8]) -> Option<PacketEvent> {
    // PADO, PADI, PADR, PADS and PADT.
    if !matches!(bytes[1], 0x07 | 0x09 | 0x19 | 0x65 | 0xa7) {
        return Some(event!("pppoe.wrong_code"));
    }
    (usize::from(be16(bytes, 4)?) > bytes.len() - 6).then_some(event!("pppoe.malformed_tags"))
}

/// Only the last label of a stack is held to the reserved values.
fn mpls(bytes: &[u8]) -> Option<PacketEvent> {
    let entry = be32(bytes, 0).filter(|entry| entry & 0x100 != 0)?;
    match (entry >> 12, bytes.get(4..8)) {
        (1, _) => Some(event!("mpls.bad_label_router_alert")),
        (3, _) => Some(event!("mpls.bad_label_implicit_null")),
        (4..15, _) => Some(event!("mpls.bad_label_reserved")),
        (_, None) => Some(event!("mpls.pkt_too_small")),
        (_, Some(next)) if matches!(next[0] >> 4, 0 | 4 | 6) => None,
        _ => Some(event!("mpls.unknown_payload_type")),
    }
}

fn nsh(bytes: &[u8]) -> Option<PacketEvent> {
    let length = usize::from(bytes[1] & 0x3f) * 4;
    match bytes[2] & 0x0f {
        _ if bytes[0] >> 6 != 0 => Some(event!("nsh.unsupported_version")),
        _ if !(8..bytes.len()).contains(&length) => Some(event!("nsh.bad_header_length")),
        1 if length != 24 => Some(event!("nsh.bad_header_length")),
        1 | 2 => (!matches!(bytes[3], 1..=5)).then_some(event!("nsh.unknown_payload")),
        0 | 15 => Some(event!("nsh.reserved_type")),
        _ => Some(event!("nsh.unsupported_type")),
    }
}

fn arp(bytes: &[u8]) -> Option<PacketEvent> {
    match *bytes.first_chunk::<8>()? {
        [0, 1, 8, 0, ..] if bytes.len() < 28 => Some(event!("arp.invalid_pkt")),
        [0, 1, 8, 0, 6, 4, 0, 1..=4] => None,
        [0, 1, 8, 0, 6, 4, ..] => Some(event!("arp.unsupported_opcode")),
        [0, 1, 8, 0, 6, ..] => Some(event!("arp.invalid_protocol_size")),
        [0, 1, 8, 0, ..] => Some(event!("arp.invalid_hardware_size")),
        [0, 1, ..] => Some(event!("arp.unsupported_protocol")),
        _ => Some(event!("arp.unsupported_hardware")),
    }
}

fn ppp(bytes: &[u8]) -> Option<PacketEvent> {
    let (protocol, rest) = match *bytes {
        // PPTP's bare acknowledgements are empty, and the decoder skips the others by itself.
        [] | [0xff, 0x03, _, ..] | [0, _, ..] => return None,
        [short, ref rest @ ..] if short & 1 != 0 && short != 0xff => (short.into(), rest),
        [high, low, ref rest @ ..] if high != 0xff => (u16::from_be_bytes([high, low]), rest),
        _ => return Some(event!("ppp.pkt_too_small")),
    };
    match protocol {
        0x21 => (rest.len() < 20).then_some(event!("ppp.ip4_pkt_too_small")),
        0x2f => (rest.len() < 20).then_some(event!("ppp.vju_pkt_too_small")),
        0x57 => (rest.len() < 40).then_some(event!("ppp.ip6_pkt_too_small")),
        // Compressed data, MPLS, and the control protocols that go with IP.
        0xfd | 0x0281 | 0x0283 | 0x8021 | 0x8057 | 0x80fd | 0x8207 => None,
        0xc021 | 0xc023 | 0xc025 | 0xc029 | 0xc223 => None,
        // Other networks' protocols, and their control protocols.
        0x23..=0x35 | 0x0201 | 0x0231 | 0x0233 | 0x8023..=0x8035 | 0x8281 => {
            Some(event!("ppp.unsup_proto"))
        }
        _ => Some(event!("ppp.wrong_type")),
    }
}
