//! The IP and ICMP operators.

use std::collections::BTreeSet;
use std::net::IpAddr;

use sanitizer_abi::{DropReason, Operator, ProtocolClass};
use sanitizer_policy::names::AH;
use sanitizer_policy::{Normalization, NumberField, Parameter};

use super::checksum::{pseudo_header, put16, restore, sum};
use super::fragments::{Fragment, Verdict};
use super::options::{self, END, NOP};
use super::packet::Packet;
use super::{Arrival, Decided, be16, tcp_operators};

const IGMP: u8 = 2;
const SOURCE_ROUTES: [u8; 2] = [131, 137];
const ROUTER_ALERT: [u8; 2] = [148, 4];
/// The shortest payload of an Ethernet frame.
const MIN_PAYLOAD_BYTES: usize = 46;

/// What the operators need to know beside the frame.
#[derive(Clone, Copy, Default)]
pub struct Circumstances {
    pub arrival: Arrival,
    /// User space is there to reassemble.
    pub may_join: bool,
    /// It is a fragment that covers bytes which have passed.
    pub overlaps: bool,
}

/// Runs the operators on `frame`, and adds those that change or drop it to `acted`.
pub fn run(
    normalization: &Normalization,
    circumstances: Circumstances,
    frame: &mut Vec<u8>,
    acted: &mut BTreeSet<Operator>,
) -> Decided {
    let (packet, arrival) = (Packet::parse(frame)?, circumstances.arrival);
    let is_for_received =
        |operator| matches!(operator, Operator::DropSpoofed | Operator::Reassemble);
    for operator in normalization.running().filter(|operator| !operator.is_for_tcp()) {
        if arrival.sent && is_for_received(operator) {
            continue;
        }
        if operator == Operator::Reassemble && packet.fragment && circumstances.may_join {
            acted.insert(operator);
            return Ok(Verdict::ToJoin);
        }
        if let Some(reason) = objection(operator, &packet, frame, circumstances) {
            acted.insert(operator);
            return Err(reason);
        }
        let before = frame.clone();
        rewrite(operator, normalization, arrival.random, &packet, frame);
        acted.extend((*frame != before).then_some(operator));
    }
    Ok(Verdict::Passed)
}

fn objection(
    operator: Operator,
    packet: &Packet,
    frame: &[u8],
    Circumstances { arrival, overlaps, .. }: Circumstances,
) -> Option<DropReason> {
    let fragment = Fragment::of(packet, frame, 0);
    let (objects, reason) = match operator {
        Operator::VerifyChecksums => (!checksums_pass(packet, frame), DropReason::BadChecksum),
        Operator::DropImpossibleSources => {
            (source_is_impossible(packet), DropReason::ImpossibleSource)
        }
        Operator::DropSpoofed => {
            // No route says anything of a source without an address.
            let is_link_local =
                matches!(packet.src, IpAddr::V6(src) if src.is_unicast_link_local());
            (
                arrival.is_spoofed && !is_link_local && !packet.src.is_unspecified(),
                DropReason::SpoofedSource,
            )
        }
        Operator::DropSourceRoutes => (
            has_ipv4_route(packet, frame) || packet.routes.iter().any(|&(kind, _)| kind == 0),
            DropReason::SourceRoute,
        ),
        Operator::DropBroadcastEcho => (
            has_icmp_type(packet, [8, 128]) && (goes_to_many(packet) || frame[0] & 1 != 0),
            DropReason::BroadcastEcho,
        ),
        Operator::DropTinyFragments => {
            (fragment.is_some_and(|it| is_tiny(packet, it)), DropReason::TinyFragment)
        }
        Operator::DropOversizedFragments => (
            fragment.is_some_and(|it| it.header_length + it.offset + it.length > 0xffff),
            DropReason::OversizedFragment,
        ),
        Operator::Reassemble | Operator::DropOverlappingFragments => {
            (overlaps, DropReason::OverlappingFragment)
        }
        Operator::DropMalformedDns => {
            (super::contents::is_malformed_dns(packet), DropReason::MalformedDns)
        }
        _ => return None,
    };
    objects.then_some(reason)
}

fn has_ipv4_route(packet: &Packet, frame: &[u8]) -> bool {
    let options = || options::list(frame, packet.ip_offset + 20..packet.transport.start).0;
    packet.src.is_ipv4() && options().iter().any(|at| SOURCE_ROUTES.contains(&frame[at.start]))
}

/// A checksum that is partial, or that cannot be checked here, passes.
pub fn checksums_pass(packet: &Packet, frame: &[u8]) -> bool {
    let (header, transport) =
        (&frame[packet.ip_offset..packet.transport.start], &frame[packet.transport.clone()]);
    if packet.src.is_ipv4() && sum(&[header]) != 0xffff {
        return false;
    }
    // A route's last address stands in the pseudo-header.
    let is_routed = has_ipv4_route(packet, frame) || packet.routes.iter().any(|route| route.1 > 0);
    if packet.fragment || is_routed || tcp_operators::is_huge(packet) {
        return true;
    }
    let is_right =
        |bytes: &[u8]| sum(&[&pseudo_header(packet, bytes.len()).to_be_bytes(), bytes]) == 0xffff;
    let is_partial = |offset| be16(transport, offset) == pseudo_header(packet, transport.len());
    match packet.class {
        ProtocolClass::Tcp => is_partial(16) || is_right(transport),
        ProtocolClass::Udp if be16(transport, 6) == 0 => packet.src.is_ipv4(),
        ProtocolClass::Udp => is_partial(6) || is_right(&transport[..be16(transport, 4).into()]),
        ProtocolClass::Icmp => sum(&[transport]) == 0xffff,
        ProtocolClass::Icmpv6 => is_right(transport),
        _ => true,
    }
}

/// A host that has no address yet sends DHCP, IGMP and ICMPv6 from the unspecified one.
pub fn source_is_impossible(packet: &Packet) -> bool {
    let is_dhcp = packet.class == ProtocolClass::Udp
        && matches!(packet.get(NumberField::DstPort), Some(67 | 68));
    match packet.src {
        IpAddr::V4(src) if src.is_unspecified() => !is_dhcp && packet.protocol != IGMP,
        IpAddr::V6(src) if src.is_unspecified() => packet.class != ProtocolClass::Icmpv6,
        IpAddr::V4(src) => src.is_loopback() || src.is_multicast() || src.is_broadcast(),
        IpAddr::V6(src) => {
            src.is_loopback() || src.is_multicast() || src.to_ipv4_mapped().is_some()
        }
    }
}

fn is_tiny(packet: &Packet, fragment: Fragment) -> bool {
    packet.tiny_fragment
        || fragment.length == 0
        || (fragment.more_follow && !fragment.length.is_multiple_of(8))
        || (packet.class == ProtocolClass::Tcp && fragment.offset == 8)
}

/// `types` has the number in ICMP, and that in ICMPv6.
fn has_icmp_type(packet: &Packet, types: [u32; 2]) -> bool {
    packet.get(NumberField::IcmpType) == Some(types[usize::from(packet.src.is_ipv6())])
}

pub fn goes_to_many(packet: &Packet) -> bool {
    packet.dst.is_multicast() || packet.dst == IpAddr::from([255; 4])
}

fn stays_on_link(packet: &Packet) -> bool {
    let is_link_local = |address| match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    let is_discovery = packet.class == ProtocolClass::Icmpv6
        && matches!(packet.get(NumberField::IcmpType), Some(133..=137));
    goes_to_many(packet) || is_link_local(packet.src) || is_link_local(packet.dst) || is_discovery
}

fn rewrite(
    operator: Operator,
    normalization: &Normalization,
    random: u16,
    packet: &Packet,
    frame: &mut Vec<u8>,
) {
    if operator == Operator::TrimPadding {
        return frame.truncate(packet.transport.end.max(packet.ip_offset + MIN_PAYLOAD_BYTES));
    }
    let is_echo = has_icmp_type(packet, [8, 128]) || has_icmp_type(packet, [0, 129]);
    let (header, transport) =
        frame[packet.ip_offset..].split_at_mut(packet.transport.start - packet.ip_offset);
    let (before, is_ipv4) = (header.to_vec(), packet.src.is_ipv4());
    let parameter = |parameter| normalization.parameter(parameter);
    match operator {
        Operator::MinTtl if !stays_on_link(packet) => {
            let ttl = &mut header[if is_ipv4 { 8 } else { 7 }];
            *ttl = (parameter(Parameter::TtlMin) as u8).max(*ttl);
        }
        Operator::SetDscp => {
            let shift = if is_ipv4 { 2 } else { 6 };
            let rest = be16(header, 0) & !(0x3f << shift);
            put16(header, 0, rest | parameter(Parameter::DscpValue) << shift);
        }
        Operator::ClearDf if is_ipv4 => header[6] &= !0x40,
        Operator::RandomId if is_ipv4 && !packet.fragment && packet.protocol != AH => {
            put16(header, 4, random);
        }
        Operator::ClearIpReserved if is_ipv4 => header[6] &= !0x80,
        Operator::StripIpOptions if is_ipv4 && packet.protocol != AH => {
            let (found, rest) = options::list(header, 20..header.len());
            for at in found.into_iter().filter(|at| !before[at.start..].starts_with(&ROUTER_ALERT))
            {
                header[at].fill(NOP);
            }
            header[rest].fill(END);
        }
        Operator::ZeroEchoCode if is_echo && transport[1] != 0 && !packet.authenticated => {
            let wanted = sum(&[&transport[..4]]);
            transport[1] = 0;
            restore(&mut transport[..4], 2, wanted);
        }
        _ => {}
    }
    if is_ipv4 && *header != *before {
        restore(header, 10, sum(&[&before]));
    }
}
