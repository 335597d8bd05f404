//! Conditions on addresses, on the flow, and on a packet's headers.

use std::net::SocketAddr;

use sanitizer_protocols::{Recognition, ftp};
use sanitizer_signatures::{
    AppCondition, Buffer, Direction, Endpoint, HeaderCondition, HeaderField, ProtocolView,
    Signature, StreamSide,
};

use super::lookups::has_reputation;
use super::network::{fits_measure, fits_vlan};
use crate::detector::{Rule, Scope};
use crate::facts::Facts;
use sanitizer_flows::decode::{Datagram, ICMP, ICMPV6, TCP, UDP, be16, be32, options};

/// Tests what stays the same for one direction of a flow: protocol, addresses and ports.
pub fn fits_endpoints(rule: &Rule, signature: &Signature, facts: &Facts<'_>) -> bool {
    if rule.direction.is_some_and(|direction| facts.direction() != Some(direction))
        || !signature.protocol.covers(facts.protocol, facts.source.is_ipv6())
    {
        return false;
    }
    let is_service =
        facts.recognition().protocol().is_some_and(|it| signature.services.contains(&it));
    let fits = |Endpoint { addresses, ports }: &Endpoint, end: SocketAddr| {
        (is_service || ports.is_any() || (facts.has_ports && ports.contains(end.port())))
            && addresses.contains(end.ip())
    };
    let Signature { source, destination, .. } = signature;
    let goes = |from, to| fits(destination, to) && fits(source, from);
    goes(facts.source, facts.destination)
        || (signature.bidirectional && goes(facts.destination, facts.source))
}

/// Tests the flow's state and protocol. Bytes in a stream count as established, even in a SYN.
pub fn fits_flow(rule: &Rule, signature: &Signature, facts: &Facts<'_>, in_stream: bool) -> bool {
    let flow = facts.flow.as_ref();
    let established = flow.is_some_and(|flow| flow.established);
    let is_in_state = match signature.flow.established {
        Some(true) => established || (in_stream && rule.scope != Scope::Packet),
        Some(false) => !established,
        None => true,
    };
    let is_known = rule.scope != Scope::Packet || flow.is_some_and(|it| it.recognition_confirmed);
    let recognition = if is_known { facts.recognition() } else { Recognition::Pending };
    let speaks = |condition: &_| match (condition, flow) {
        (AppCondition::Recognition(anomaly), _) => {
            flow.is_some_and(|it| it.anomaly == Some(*anomaly))
        }
        (AppCondition::Protocol { any_of, .. }, _) if recognition == Recognition::Pending => {
            flow.is_some_and(|it| it.recognition == recognition) && any_of.contains(&recognition)
        }
        (AppCondition::Protocol { any_of, negated, view }, Some(flow)) => {
            let of = |direction: Direction| flow.recognitions[direction.index()];
            let told = match *view {
                ProtocolView::Sender => [of(flow.summary.direction); 2],
                ProtocolView::Of(direction) => [of(direction); 2],
                ProtocolView::Either => flow.recognitions,
                ProtocolView::Final => [flow.recognition; 2],
                ProtocolView::Original => [flow.original; 2],
            };
            told.iter().any(|it| any_of.contains(it)) != *negated
        }
        _ => true,
    };
    is_in_state
        && (signature.applications.is_empty()
            || recognition.protocol().is_some_and(|it| signature.applications.contains(it)))
        && signature.app_conditions.iter().all(speaks)
        && signature.stream_sizes.iter().all(|condition| {
            let Some(sizes) = flow.and_then(|flow| flow.stream_sizes) else { return false };
            let [client, server] = sizes.map(|size| condition.size.contains(size));
            match condition.side {
                StreamSide::Client => client,
                StreamSide::Server => server,
                StreamSide::Both => client && server,
                StreamSide::Either => client || server,
            }
        })
}

pub fn fits_packet(signature: &Signature, facts: &Facts<'_>) -> bool {
    signature.flow.defragmented.is_none_or(|wanted| wanted == facts.context.defragmented)
        && facts.datagram().is_none_or(|it| it.has_ip_header() || signature.fits_bare_frames())
        && signature.header_conditions.iter().all(|&it| holds(it, facts).unwrap_or(false))
        && signature.reputations.iter().all(|it| has_reputation(it, facts))
}

/// `None` if the header is not there.
fn holds(condition: HeaderCondition, facts: &Facts<'_>) -> Option<bool> {
    let ipv4 = || header_buffer(Buffer::IPV4_HEADER, facts.datagram()?);
    Some(match condition {
        HeaderCondition::Number(HeaderField::IpProtocol, it) => it.contains(facts.protocol.into()),
        HeaderCondition::Number(HeaderField::IpVersion, it) => {
            it.contains(version(facts.source).into())
        }
        // As in Suricata, `dsize:!9` asks for some payload, though a negated range does not.
        HeaderCondition::Number(HeaderField::PayloadSize, it)
            if it.negated && it.min == it.max && facts.payload().is_empty() =>
        {
            false
        }
        HeaderCondition::Number(field, it) => it.contains(number(field, facts.datagram()?)?.into()),
        HeaderCondition::Masked(field, mask, it) => {
            it.contains(u64::from(number(field, facts.datagram()?)?) & mask)
        }
        HeaderCondition::TcpFlags(bits) => bits.matches(facts.datagram()?.header_of(TCP)?[13]),
        HeaderCondition::FragmentBits(bits) => bits.matches(ipv4()?[6] >> 5),
        HeaderCondition::IpOption(wanted) => {
            options(ipv4()?).any(|(kind, _)| wanted.is_none_or(|wanted| wanted == kind))
        }
        HeaderCondition::FtpBounce => {
            ftp::port_addresses(facts.payload()).any(|it| it != facts.source.ip())
        }
        HeaderCondition::SameIp => facts.source.ip() == facts.destination.ip(),
        HeaderCondition::Vlan(layer, it) => fits_vlan(layer, it, facts)?,
        HeaderCondition::Flow(measure, side, it) => fits_measure(measure, side, it, facts)?,
        HeaderCondition::Event(event) => facts.packet?.0.events.contains(&event),
    })
}

fn version(end: SocketAddr) -> u32 {
    if end.is_ipv4() { 4 } else { 6 }
}

fn number(field: HeaderField, datagram: &Datagram<'_>) -> Option<u32> {
    let ipv4 = || header_buffer(Buffer::IPV4_HEADER, datagram);
    let tcp = || datagram.header_of(TCP);
    // Only echo, timestamp, information and address mask messages have an id and a sequence number.
    let query = || match (datagram.protocol, datagram.icmp_header()?) {
        (ICMP, header @ [0 | 8 | 13..=18, ..]) | (ICMPV6, header @ [128 | 129, ..]) => Some(header),
        _ => None,
    };
    Some(match field {
        HeaderField::PayloadSize => datagram.payload()?.len() as u32,
        HeaderField::Ttl => {
            datagram.ip_header[if datagram.source.is_ipv4() { 8 } else { 7 }].into()
        }
        HeaderField::Tos => ipv4()?[1].into(),
        HeaderField::IpId => be16(ipv4()?, 4)?.into(),
        HeaderField::IpProtocol => datagram.protocol.into(),
        HeaderField::IpVersion => version(datagram.source),
        HeaderField::VlanLayers => datagram.context.vlans.ids().len() as u32,
        HeaderField::FragmentOffset => datagram.fragment?.offset.into(),
        HeaderField::TcpSequence => be32(tcp()?, 4)?,
        HeaderField::TcpAcknowledgement => be32(tcp()?, 8)?,
        HeaderField::TcpWindow => be16(tcp()?, 14)?.into(),
        HeaderField::TcpMss => be16(options(tcp()?).find(|&(kind, _)| kind == 2)?.1, 0)?.into(),
        HeaderField::TcpWindowScale => {
            (*options(tcp()?).find(|&(kind, _)| kind == 3)?.1.first()?).into()
        }
        HeaderField::IcmpType => datagram.icmp_header()?[0].into(),
        HeaderField::IcmpCode => datagram.icmp_header()?[1].into(),
        HeaderField::IcmpId => be16(query()?, 4)?.into(),
        HeaderField::IcmpSequence => be16(query()?, 6)?.into(),
        HeaderField::Icmpv6Mtu => be32(datagram.header_of(ICMPV6).filter(|it| it[0] == 2)?, 4)?,
    })
}

/// The bytes of a buffer that is one of a packet's headers.
pub fn header_buffer<'a>(buffer: Buffer, datagram: &Datagram<'a>) -> Option<&'a [u8]> {
    match buffer {
        Buffer::IPV4_HEADER => datagram.source.is_ipv4().then_some(datagram.ip_header),
        Buffer::IPV6_HEADER => datagram.source.is_ipv6().then_some(datagram.ip_header),
        Buffer::TCP_HEADER => datagram.header_of(TCP),
        Buffer::UDP_HEADER => datagram.header_of(UDP),
        Buffer::ICMPV4_HEADER => datagram.icmpv4_header(),
        Buffer::ICMPV6_HEADER => datagram.header_of(ICMPV6),
        _ => None,
    }
}
