//! Makes up for what a capture has otherwise than the wire had: cut ends, and offloaded segments.

use etherparse::checksum::Sum16BitWords;
use etherparse::{IpNumber, LaxNetSlice, LaxSlicedPacket, TransportSlice};

/// Stands for payload that the capture lacks. Many signatures look for zeros.
const FILLER: u8 = 0xa5;
/// The payload of each piece of a segment that is too long for IP's length field.
const PIECE_BYTES: usize = 32 << 10;
const IPV6_HEADER_BYTES: usize = 40;
const FIN: u8 = 0x01;

fn offset(part: &[u8], frame: &[u8]) -> usize {
    part.as_ptr().addr() - frame.as_ptr().addr()
}

/// Brings a frame that a snap length has cut to its length on the wire.
pub fn fill(frame: &mut Vec<u8>, length: usize) {
    let captured = frame.len();
    frame.resize(length, 0);
    let transport = LaxSlicedPacket::from_ethernet(frame).ok().and_then(|sliced| sliced.transport);
    // In a header that is cut, zeros end the options.
    let payload = match transport {
        Some(TransportSlice::Tcp(tcp)) => offset(tcp.payload(), frame),
        Some(TransportSlice::Udp(udp)) => offset(udp.payload(), frame),
        _ => captured,
    };
    frame[payload.max(captured)..].fill(FILLER);
}

/// The frames for one whose IP length is 0, because its sender left it to the NIC to cut segments.
pub fn segments(frame: &[u8]) -> Option<Vec<Vec<u8>>> {
    let sliced = LaxSlicedPacket::from_ethernet(frame).ok()?;
    let (header, claimed, payload) = match sliced.net.as_ref()? {
        LaxNetSlice::Ipv4(ip) => (ip.header().slice(), ip.header().total_len(), ip.payload()),
        LaxNetSlice::Ipv6(ip) => (ip.header().slice(), ip.header().payload_length(), ip.payload()),
        LaxNetSlice::Arp(_) => return None,
    };
    let offloadable = [IpNumber::TCP, IpNumber::UDP, IpNumber::GRE, IpNumber::IPV4, IpNumber::IPV6];
    if claimed != 0 || payload.fragmented || !offloadable.contains(&payload.ip_number) {
        return None;
    }
    let start = offset(header, frame);
    let mut pieces = match &sliced.transport {
        _ if frame.len() - start <= u16::MAX.into() => vec![frame.to_vec()],
        Some(TransportSlice::Tcp(tcp)) => {
            let (at, (headers, data)) =
                (offset(tcp.slice(), frame), frame.split_at(offset(tcp.payload(), frame)));
            let piece = |(index, chunk): (usize, &[u8])| {
                let mut piece = [headers, chunk].concat();
                let sequence = tcp.sequence_number().wrapping_add((index * PIECE_BYTES) as u32);
                piece[at + 4..at + 8].copy_from_slice(&sequence.to_be_bytes());
                if (index + 1) * PIECE_BYTES < data.len() {
                    piece[at + 13] &= !FIN;
                }
                piece
            };
            data.chunks(PIECE_BYTES).enumerate().map(piece).collect()
        }
        _ => return None,
    };
    pieces.iter_mut().try_for_each(|piece| set_length(&mut piece[start..], header.len()))?;
    Some(pieces).filter(|pieces| !pieces.is_empty())
}

fn set_length(packet: &mut [u8], header_bytes: usize) -> Option<()> {
    if packet[0] >> 4 == 6 {
        let length = u16::try_from(packet.len() - IPV6_HEADER_BYTES).ok()?;
        packet[4..6].copy_from_slice(&length.to_be_bytes());
    } else {
        let length = u16::try_from(packet.len()).ok()?;
        packet[2..4].copy_from_slice(&length.to_be_bytes());
        packet[10..12].fill(0);
        let checksum = Sum16BitWords::new().add_slice(&packet[..header_bytes]).ones_complement();
        packet[10..12].copy_from_slice(&checksum.to_ne_bytes());
    }
    Some(())
}
