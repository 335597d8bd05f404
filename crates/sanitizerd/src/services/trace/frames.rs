//! Builds the frame that a trace describes, and describes what operators did to it.

use std::collections::HashSet;
use std::net::IpAddr;

use etherparse::{
    IpDscp, IpHeaders, IpNumber, Ipv4Header, Ipv6Header, LaxNetSlice, LaxSlicedPacket,
    PacketBuilder, TcpHeader, TcpHeaderSlice, TcpOptionElement, TransportSlice,
};
use sanitizer_api::Failure;
use sanitizer_api::v1::PacketDescription;
use sanitizer_api::v1::trace_packet_response::Rewrite;
use sanitizer_policy::Mac;
use sanitizer_policy::names::{TCP_FLAGS, flag};
use sanitizer_text::quoted;

const MAX_PAYLOAD_BYTES: u32 = 65_000;
const SCTP_HEADER_BYTES: usize = 12;
const ICMP_HEADER_BYTES: usize = 8;

/// A field's value, if it is at most `highest`.
fn number<T: TryFrom<u32>>(field: &str, value: u32, highest: u32) -> Result<T, Failure> {
    let fitting = T::try_from(value).ok().filter(|_| value <= highest);
    fitting.ok_or_else(|| Failure::invalid(field, format!("{value} is not from 0 to {highest}")))
}

/// `macs` are the source and the destination, for a description that has none.
pub fn build(packet: &PacketDescription, macs: [[u8; 6]; 2]) -> Result<Vec<u8>, Failure> {
    let mac = |field, text: &str, otherwise| match text {
        "" => Ok(otherwise),
        _ => text.parse().map(|it: Mac| it.address).map_err(|cause| Failure::invalid(field, cause)),
    };
    let (src_mac, dst_mac) =
        (mac("src_mac", &packet.src_mac, macs[0])?, mac("dst_mac", &packet.dst_mac, macs[1])?);
    let protocol = IpNumber(number("protocol", packet.protocol, 0xff)?);
    let ports: [u16; 2] = [
        number("src_port", packet.src_port, 0xffff)?,
        number("dst_port", packet.dst_port, 0xffff)?,
    ];
    let mut payload = packet.payload.clone();
    let length = packet.payload_bytes.max(payload.len() as u32);
    payload.resize(number("payload_bytes", length, MAX_PAYLOAD_BYTES)?, 0);
    let builder = PacketBuilder::ethernet2(src_mac, dst_mac).ip(ip_headers(packet)?);

    let mut frame = Vec::new();
    let after = |start: &[u8], header_bytes: usize| {
        [start, &vec![0; header_bytes - start.len()], &payload].concat()
    };
    let written = match protocol {
        IpNumber::TCP => builder.tcp_header(tcp_header(packet, ports)?).write(&mut frame, &payload),
        IpNumber::UDP => builder.udp(ports[0], ports[1]).write(&mut frame, &payload),
        IpNumber::SCTP => builder.write(
            &mut frame,
            protocol,
            &after(ports.map(u16::to_be_bytes).as_flattened(), SCTP_HEADER_BYTES),
        ),
        IpNumber::ICMP | IpNumber::IPV6_ICMP => {
            let start = [
                number("icmp_type", packet.icmp_type, 0xff)?,
                number("icmp_code", packet.icmp_code, 0xff)?,
            ];
            builder.write(&mut frame, protocol, &after(&start, ICMP_HEADER_BYTES))
        }
        _ => builder.write(&mut frame, protocol, &payload),
    };
    written.map_err(|error| Failure::invalid("protocol", error.to_string()))?;
    if let Some(id) = packet.vlan {
        let tag = [0x8100, number::<u16>("vlan", id, 0xfff)?].map(u16::to_be_bytes);
        frame.splice(12..12, tag.into_iter().flatten());
    }
    Ok(frame)
}

fn ip_headers(packet: &PacketDescription) -> Result<IpHeaders, Failure> {
    let address = |field, text: &str| {
        text.parse()
            .map_err(|_| Failure::invalid(field, format!("{} is not an address", quoted(text))))
    };
    let (ttl, dscp) =
        (number("ttl", packet.ttl.unwrap_or(64), 0xff)?, number::<u8>("dscp", packet.dscp, 0x3f)?);
    let given: [IpAddr; 2] = [address("src", &packet.src)?, address("dst", &packet.dst)?];
    // Only beside a true IPv6 address is a mapped one that of an IPv6 packet.
    let unmapped = given.map(|address| address.to_canonical());
    match if unmapped.iter().all(IpAddr::is_ipv4) { unmapped } else { given }.into() {
        (IpAddr::V4(src), IpAddr::V4(dst)) => {
            let dscp = IpDscp::try_new(dscp).unwrap_or_default();
            let header = Ipv4Header {
                source: src.octets(),
                destination: dst.octets(),
                time_to_live: ttl,
                dscp,
                ..Default::default()
            };
            Ok(IpHeaders::Ipv4(header, Default::default()))
        }
        (IpAddr::V6(src), IpAddr::V6(dst)) => {
            let header = Ipv6Header {
                source: src.octets(),
                destination: dst.octets(),
                hop_limit: ttl,
                traffic_class: dscp << 2,
                ..Default::default()
            };
            Ok(IpHeaders::Ipv6(header, Default::default()))
        }
        _ => Err(Failure::invalid("dst", "one address is IPv4 and the other IPv6")),
    }
}

fn tcp_header(packet: &PacketDescription, [src, dst]: [u16; 2]) -> Result<TcpHeader, Failure> {
    let flags: u16 = number("tcp_flags", packet.tcp_flags.unwrap_or(flag::SYN.into()), 0x1ff)?;
    let mut tcp =
        TcpHeader::new(src, dst, 1, number("window", packet.window.unwrap_or(0xffff), 0xffff)?);
    [tcp.fin, tcp.syn, tcp.rst, tcp.psh, tcp.ack, tcp.urg, tcp.ece, tcp.cwr, tcp.ns] =
        std::array::from_fn(|bit| flags >> bit & 1 == 1);
    (tcp.acknowledgment_number, tcp.urgent_pointer) = (tcp.ack.into(), tcp.urg.into());

    let mss =
        packet.mss.map(|mss| number("mss", mss, 0xffff).map(TcpOptionElement::MaximumSegmentSize));
    let scale = packet
        .window_scale
        .map(|scale| number("window_scale", scale, 0xff).map(TcpOptionElement::WindowScale));
    let options = mss.into_iter().chain(scale).collect::<Result<Vec<_>, _>>()?;
    tcp.set_options(&options).expect("two options fit");
    Ok(tcp)
}

/// The fields that differ between a frame and its rewritten self.
pub fn rewrites(before: &[u8], after: &[u8]) -> Vec<Rewrite> {
    let fields = |frame| [ip_fields(frame), tcp_fields(frame)].into_iter().flatten().flatten();
    let rewrite = |(field, before): (&str, String)| {
        let now = fields(after).find(|(name, _)| *name == field);
        let after = now.map_or("removed".into(), |(_, value)| value);
        (before != after).then(|| Rewrite { field: field.into(), before, after })
    };
    let mut seen = HashSet::new();
    fields(before).filter(|(name, _)| seen.insert(*name)).filter_map(rewrite).collect()
}

/// What the IP and ICMP operators can change.
fn ip_fields(frame: &[u8]) -> Option<Vec<(&'static str, String)>> {
    let packet = LaxSlicedPacket::from_ethernet(frame).ok()?;
    let mut fields = match packet.net? {
        LaxNetSlice::Ipv4(ip) => vec![
            ("ttl", ip.header().ttl().to_string()),
            ("dscp", ip.header().dcp().value().to_string()),
            ("ip_id", ip.header().identification().to_string()),
            ("ip_flags", format!("{:03b}", ip.header().slice()[6] >> 5)),
            ("ip_options", format!("{:?}", ip.header().options())),
        ],
        LaxNetSlice::Ipv6(ip) => vec![
            ("ttl", ip.header().hop_limit().to_string()),
            ("dscp", (ip.header().traffic_class() >> 2).to_string()),
        ],
        LaxNetSlice::Arp(_) => return None,
    };
    fields.extend(match packet.transport {
        Some(TransportSlice::Icmpv4(icmp)) => Some(("icmp_code", icmp.code_u8().to_string())),
        Some(TransportSlice::Icmpv6(icmp)) => Some(("icmp_code", icmp.code_u8().to_string())),
        _ => None,
    });
    Some(fields)
}

/// What the TCP operators can change.
fn tcp_fields(frame: &[u8]) -> Option<Vec<(&'static str, String)>> {
    let packet = LaxSlicedPacket::from_ethernet(frame).ok()?;
    let segment =
        packet.ip_payload().filter(|ip| ip.ip_number == etherparse::IpNumber::TCP)?.payload;
    let tcp = TcpHeaderSlice::from_slice(segment).ok()?;
    let control = u32::from(u16::from_be_bytes([segment[12], segment[13]]));
    let flags: Vec<_> =
        TCP_FLAGS.iter().filter(|(_, bit)| control & bit != 0).map(|(name, _)| *name).collect();
    let mut fields = vec![
        ("tcp_flags", flags.join(",")),
        ("reserved", (control >> 9 & 7).to_string()),
        ("sequence", tcp.sequence_number().to_string()),
        ("acknowledgment", tcp.acknowledgment_number().to_string()),
        ("window", tcp.window_size().to_string()),
        ("urgent_pointer", tcp.urgent_pointer().to_string()),
        ("payload_bytes", (segment.len() - tcp.slice().len()).to_string()),
    ];
    fields.extend(tcp.options_iterator().flatten().filter_map(|option| match option {
        TcpOptionElement::MaximumSegmentSize(mss) => Some(("mss", mss.to_string())),
        TcpOptionElement::WindowScale(scale) => Some(("window_scale", scale.to_string())),
        TcpOptionElement::SelectiveAcknowledgementPermitted => Some(("sack", "permitted".into())),
        TcpOptionElement::Timestamp(value, echo) => Some(("timestamps", format!("{value},{echo}"))),
        _ => None,
    }));
    Some(fields)
}
