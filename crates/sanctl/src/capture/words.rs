//! Captured packets in words.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, SystemTime};

use etherparse::{LaxNetSlice, LaxSlicedPacket, TransportSlice};
use sanitizer_api::v1::capture_packets_response::Start;
use sanitizer_api::v1::{CapturedPacket, Direction, Operator};
use sanitizer_text::printable;

use crate::output;

pub fn announcement(start: &Start) -> String {
    let bounds = start.bounds.unwrap_or_default();
    let duration = Duration::try_from(bounds.duration.unwrap_or_default()).unwrap_or_default();
    format!(
        "capturing on {} for up to {}, at up to {} packets a second",
        if start.interfaces.is_empty() {
            "no interface".into()
        } else {
            start.interfaces.join(", ")
        },
        humantime::format_duration(duration),
        bounds.packets_per_second,
    )
}

/// What became of a packet, as `key=value` pairs. Scripts read this from the comments of a file.
pub fn verdict(packet: &CapturedPacket) -> String {
    let short = |name: &str, prefix| name.trim_start_matches(prefix).to_lowercase();
    let operator = |&number: &i32| match Operator::try_from(number) {
        Ok(known) => short(known.as_str_name(), "OPERATOR_"),
        Err(_) => number.to_string(),
    };
    let mut text = format!("verdict={}", short(packet.verdict().as_str_name(), "PACKET_VERDICT_"));
    if !packet.drop_reason.is_empty() {
        text += &format!(" reason={}", packet.drop_reason);
    }
    if !packet.rule.is_empty() {
        text += &format!(" rule={:?} owner={:?}", packet.rule, packet.owner);
    }
    if !packet.operators.is_empty() {
        let names: Vec<_> = packet.operators.iter().map(operator).collect();
        text += &format!(" operators={}", names.join(","));
    }
    if packet.direction() == Direction::Out {
        text += " direction=out";
    }
    printable(&text)
}

pub fn line(packet: &CapturedPacket) -> String {
    let time = packet.time.and_then(|time| SystemTime::try_from(time).ok());
    let time = humantime::format_rfc3339_micros(time.unwrap_or(SystemTime::UNIX_EPOCH));
    let (bytes, length) =
        packet.received.as_ref().map_or((&[][..], 0), |it| (&it.data[..], it.length));
    let interface = printable(&packet.interface);
    format!("{time}  {interface}  {}  {length} bytes  {}", ends(bytes), verdict(packet))
}

/// The protocol, the source and the destination, as far as the frame can be read.
fn ends(frame: &[u8]) -> String {
    let sliced = LaxSlicedPacket::from_ethernet(frame).ok();
    let (net, transport) = sliced.map_or((None, None), |it| (it.net, it.transport));
    let (addresses, protocol): ([IpAddr; 2], _) = match &net {
        Some(LaxNetSlice::Ipv4(ip)) => {
            ([ip.header().source(), ip.header().destination()].map(Into::into), ip.payload())
        }
        Some(LaxNetSlice::Ipv6(ip)) => {
            ([ip.header().source(), ip.header().destination()].map(Into::into), ip.payload())
        }
        Some(LaxNetSlice::Arp(_)) => return "arp".into(),
        None => {
            return format!("ethertype 0x{}", hex::encode(frame.get(12..14).unwrap_or_default()));
        }
    };
    let ports = match transport {
        Some(TransportSlice::Tcp(tcp)) => Some([tcp.source_port(), tcp.destination_port()]),
        Some(TransportSlice::Udp(udp)) => Some([udp.source_port(), udp.destination_port()]),
        _ => None,
    };
    let [src, dst] = [0, 1].map(|end| match ports {
        Some(ports) => SocketAddr::new(addresses[end], ports[end]).to_string(),
        None => addresses[end].to_string(),
    });
    format!("{} {src} > {dst}", output::protocol(protocol.ip_number.0.into()))
}
