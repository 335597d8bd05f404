//! Cuts a frame that GRO or GSO has merged into the frames that were, or will be, on the wire.

#![deny(unsafe_code)]

#[cfg(test)]
mod tests;

use std::ops::Range;

use etherparse::checksum::Sum16BitWords;

// EtherTypes.
const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const BRIDGED_ETHERNET: u16 = 0x6558;
const VLAN_TAGS: [u16; 3] = [0x8100, 0x88a8, 0x9100];

// IP protocols.
const HOP_BY_HOP: u8 = 0;
const IPV4_IN_IP: u8 = 4;
const TCP: u8 = 6;
const UDP: u8 = 17;
const IPV6_IN_IP: u8 = 41;
const ROUTING: u8 = 43;
const GRE: u8 = 47;
const DESTINATION_OPTIONS: u8 = 60;
const SCTP: u8 = 132;

const GRE_CHECKSUM: u16 = 0x8000;
const GRE_KEY: u16 = 0x2000;
const FIN: u8 = 0x01;
const PSH: u8 = 0x08;
const CWR: u8 = 0x80;

const SCTP_HEADER_BYTES: usize = 12;
/// The type of the chunk that signs the rest of its packet.
const SCTP_AUTH: u8 = 15;

/// Each piece repeats the headers, so this bounds the work.
const MAX_HEADER_BYTES: usize = 1024;
/// Geneve with all its options, and an Ethernet header with two tags.
const MAX_TUNNEL_BYTES: usize = 260 + 22;
/// The headers of FOU, GUE, VXLAN-GPE and GTP-U, which have no EtherType, are no longer than this.
const MAX_BARE_TUNNEL_BYTES: usize = 16;

/// The frames that `frame` stands for, with complete checksums. `segment_bytes` is the packet's
/// `gso_size`, which counts the innermost payload.
///
/// There are none if it is TCP outside any tunnel, is not merged, or cannot be understood.
pub fn split(frame: &[u8], segment_bytes: u16) -> Option<Vec<Vec<u8>>> {
    let size = Some(usize::from(segment_bytes)).filter(|&size| size > 0)?;
    let (layers, start) = layers(frame, size)?;
    let (headers, payload) = frame.split_at_checked(start)?;
    let parts = match layers[..] {
        [_, Layer::Tcp(..)] => return None,
        [.., Layer::Sctp(_)] => sctp_parts(payload)?,
        _ => payload.chunks(size).collect(),
    };
    if parts.len() < 2 || start > MAX_HEADER_BYTES {
        return None;
    }
    let pieces = parts.iter().enumerate().map(|(index, part)| {
        let mut piece = [headers, part].concat();
        let place = Place { index, offset: index * size, is_last: index + 1 == parts.len() };
        // An outer checksum covers the inner ones.
        for (depth, layer) in layers.iter().rev().enumerate() {
            layer.finish(&mut piece, &place, depth == 0);
        }
        piece
    });
    Some(pieces.collect())
}

/// SCTP's packets are merged with no size, so each chunk becomes a packet; but signed ones stay
/// with their signature.
fn sctp_parts(mut chunks: &[u8]) -> Option<Vec<&[u8]>> {
    let (mut parts, mut end) = (Vec::new(), 0);
    while end < chunks.len() {
        end += usize::from(word(chunks, end + 2).filter(|&it| it >= 4)?).next_multiple_of(4);
        if chunks[0] != SCTP_AUTH || chunks.get(end).is_none_or(|&next| next == SCTP_AUTH) {
            parts.push(chunks.split_off(..std::mem::take(&mut end))?);
        }
    }
    Some(parts)
}

/// A TCP or UDP header in a tunnel, whose checksum the sender has left to be completed.
pub(crate) struct PartialChecksum {
    pub transport: usize,
    pub checksum_offset: usize,
    /// The sum that stands in for it, in the frame's byte order.
    pub pseudo_header: u16,
    /// 0 for UDP.
    pub tcp_payload_bytes: usize,
}

pub(crate) fn partial_checksum_in_tunnel(frame: &[u8]) -> Option<PartialChecksum> {
    let (layers, start) = layers(frame, frame.len())?;
    let (protocol, transport, addresses, checksum_offset) = match &layers[..] {
        [_, _, .., Layer::Tcp(at, addresses)] => (TCP, *at, addresses, 16),
        [_, _, .., Layer::Udp(at, addresses)] => (UDP, *at, addresses, 6),
        _ => return None,
    };
    let (checksum, payload) = (word(frame, transport + checksum_offset)?, frame.get(start..)?);
    let pseudo_header = !pseudo_header(frame, addresses, protocol, transport).ones_complement();
    let tcp_payload_bytes = if protocol == TCP { payload.len() } else { 0 };
    (checksum.to_be_bytes() == pseudo_header.to_ne_bytes()).then_some(PartialChecksum {
        transport,
        checksum_offset,
        pseudo_header,
        tcp_payload_bytes,
    })
}

/// A header that differs between the pieces, by where it is in the frame.
enum Layer {
    Ipv4(Range<usize>),
    Ipv6(usize),
    GreWithChecksum(usize),
    Udp(usize, Addresses),
    Tcp(usize, Addresses),
    Sctp(usize),
}

/// Where the source and the final destination are, which a transport's checksum covers.
type Addresses = [Range<usize>; 2];

/// Which piece it is.
struct Place {
    index: usize,
    /// Of its payload, in the whole.
    offset: usize,
    is_last: bool,
}

impl Layer {
    fn finish(&self, piece: &mut [u8], place: &Place, is_innermost: bool) {
        let end = piece.len();
        match *self {
            Self::Ipv4(Range { start: at, end: header_end }) => {
                let id = word(piece, at + 4).unwrap_or(0).wrapping_add(place.index as u16);
                set_word(piece, at + 2, (end - at) as u16);
                set_word(piece, at + 4, id);
                set_checksum(piece, at + 10, at..header_end, Sum16BitWords::new());
            }
            Self::Ipv6(at) => set_word(piece, at + 4, (end - at - 40) as u16),
            Self::GreWithChecksum(at) => set_checksum(piece, at + 4, at..end, Sum16BitWords::new()),
            Self::Udp(at, ref addresses) => {
                set_word(piece, at + 4, (end - at) as u16);
                // Zero means that there is no checksum, and all ones stands for a sum of zero.
                if is_innermost || word(piece, at + 6) != Some(0) {
                    set_checksum(piece, at + 6, at..end, pseudo_header(piece, addresses, UDP, at));
                    if word(piece, at + 6) == Some(0) {
                        set_word(piece, at + 6, 0xffff);
                    }
                }
            }
            Self::Sctp(at) => {
                let checksum = at + 8..at + SCTP_HEADER_BYTES;
                piece[checksum.clone()].fill(0);
                let crc = crc32c::crc32c(&piece[at..]);
                piece[checksum].copy_from_slice(&crc.to_le_bytes());
            }
            Self::Tcp(at, ref addresses) => {
                if let Some(bytes) = piece[at + 4..].first_chunk_mut() {
                    let sequence = u32::from_be_bytes(*bytes).wrapping_add(place.offset as u32);
                    *bytes = sequence.to_be_bytes();
                }
                if place.index > 0 {
                    piece[at + 13] &= !CWR;
                }
                if !place.is_last {
                    piece[at + 13] &= !(FIN | PSH);
                }
                set_checksum(piece, at + 16, at..end, pseudo_header(piece, addresses, TCP, at));
            }
        }
    }
}

/// The headers from the outside in, and where the innermost payload begins.
fn layers(frame: &[u8], segment_bytes: usize) -> Option<(Vec<Layer>, usize)> {
    let mut layers = Vec::new();
    let (mut ether_type, mut at) = ethernet(frame, 0)?;
    while at < MAX_HEADER_BYTES {
        let Ip { layer, addresses, protocol, payload } = ip(frame, ether_type, at)?;
        layers.push(layer);
        (ether_type, at) = match protocol {
            IPV4_IN_IP => (IPV4, payload),
            IPV6_IN_IP => (IPV6, payload),
            GRE => {
                layers.extend(gre_checksum(frame, payload));
                gre(frame, payload)?
            }
            TCP => {
                layers.push(Layer::Tcp(payload, addresses));
                return Some((layers, tcp_payload(frame, payload)?));
            }
            SCTP => {
                layers.push(Layer::Sctp(payload));
                return Some((layers, payload + SCTP_HEADER_BYTES));
            }
            UDP => {
                layers.push(Layer::Udp(payload, addresses));
                let start = payload + 8;
                let Some(inner) = tunnelled(frame, start, segment_bytes) else {
                    return Some((layers, start));
                };
                // FOU and GUE can carry GRE.
                let carried =
                    [start, start + 4].into_iter().find(|&at| gre(frame, at) == Some(inner));
                layers.extend(carried.and_then(|at| gre_checksum(frame, at)));
                inner
            }
            _ => return None,
        };
    }
    None
}

/// The EtherType behind any tags, and where its packet begins.
fn ethernet(frame: &[u8], at: usize) -> Option<(u16, usize)> {
    let mut types =
        (at + 12..MAX_HEADER_BYTES).step_by(4).map_while(|at| Some((word(frame, at)?, at + 2)));
    types.find(|(ether_type, _)| !VLAN_TAGS.contains(ether_type))
}

struct Ip {
    layer: Layer,
    addresses: Addresses,
    protocol: u8,
    payload: usize,
}

/// A packet that is no fragment, and whose length reaches exactly to the frame's end.
fn ip(frame: &[u8], ether_type: u16, at: usize) -> Option<Ip> {
    let packet = frame.get(at..)?;
    let length_at = |offset| word(packet, offset).map(usize::from);
    match (ether_type, packet.first()? >> 4) {
        (IPV4, 4) if length_at(2)? == packet.len() && word(packet, 6)? & 0x3fff == 0 => {
            let bytes = usize::from(packet[0] & 0xf) * 4;
            (20..=packet.len()).contains(&bytes).then(|| Ip {
                layer: Layer::Ipv4(at..at + bytes),
                addresses: [at + 12..at + 16, at + 16..at + 20],
                protocol: packet[9],
                payload: at + bytes,
            })
        }
        (IPV6, 6) if length_at(4)? + 40 == packet.len() => {
            let (mut protocol, mut payload, mut destination) = (packet[6], at + 40, at + 24);
            while matches!(protocol, HOP_BY_HOP | ROUTING | DESTINATION_OPTIONS) {
                let &[next, length, kind, hops_left] = frame.get(payload..)?.first_chunk()?;
                if protocol == ROUTING && hops_left > 0 {
                    // Mobile IP and segment routing list the final destination first.
                    destination = (matches!(kind, 2 | 4) && length >= 2).then_some(payload + 8)?;
                }
                (protocol, payload) = (next, payload + 8 + usize::from(length) * 8);
                if payload > MAX_HEADER_BYTES {
                    return None;
                }
            }
            let addresses = [at + 8..at + 24, destination..destination + 16];
            Some(Ip { layer: Layer::Ipv6(at), addresses, protocol, payload })
        }
        _ => None,
    }
}

/// The EtherType of the packet inside, and where it begins. Packets with sequence numbers are
/// never merged.
fn gre(frame: &[u8], at: usize) -> Option<(u16, usize)> {
    let flags = word(frame, at).filter(|flags| flags & !(GRE_CHECKSUM | GRE_KEY) == 0)?;
    let inner = at + 4 + 4 * flags.count_ones() as usize;
    match word(frame, at + 2)? {
        BRIDGED_ETHERNET => ethernet(frame, inner),
        ether_type => Some((ether_type, inner)),
    }
}

fn gre_checksum(frame: &[u8], at: usize) -> Option<Layer> {
    (word(frame, at)? & GRE_CHECKSUM != 0).then_some(Layer::GreWithChecksum(at))
}

fn tcp_payload(frame: &[u8], at: usize) -> Option<usize> {
    let bytes = usize::from(frame.get(at + 12)? >> 4) * 4;
    (bytes >= 20).then_some(at + bytes)
}

/// The EtherType and the place of an IP packet that fills the rest of a UDP payload. In merged
/// datagrams only a packet inside the last one could, and that is no longer than a segment.
///
/// A version and a length would match one payload of random bytes in some thousands. So an IPv4
/// header must also have its checksum, and an IPv6 header a place and a protocol that make sense.
fn tunnelled(frame: &[u8], start: usize, segment_bytes: usize) -> Option<(u16, usize)> {
    let is_ipv4 = |at| {
        let header = ip(frame, IPV4, at).map(|ip| &frame[at..ip.payload]);
        header.is_some_and(|header| Sum16BitWords::new().add_slice(header).ones_complement() == 0)
    };
    let is_ipv6 = |at| {
        // The EtherType is that of an Ethernet header, or else of Geneve's or GRE's.
        let is_announced = [at - 2, start + 2].iter().any(|&at| word(frame, at) == Some(IPV6));
        (is_announced || at - start <= MAX_BARE_TUNNEL_BYTES)
            && ip(frame, IPV6, at)
                .is_some_and(|ip| matches!(ip.protocol, TCP | UDP | GRE | IPV4_IN_IP | IPV6_IN_IP))
    };
    let is_in_later_datagram =
        |at| at >= start + segment_bytes && at + segment_bytes >= frame.len();
    let places = (start..=start + MAX_TUNNEL_BYTES).step_by(2);
    places.take_while(|&at| !is_in_later_datagram(at)).find_map(|at| {
        is_ipv4(at).then_some((IPV4, at)).or_else(|| is_ipv6(at).then_some((IPV6, at)))
    })
}

fn word(bytes: &[u8], at: usize) -> Option<u16> {
    bytes.get(at..)?.first_chunk().copied().map(u16::from_be_bytes)
}

fn set_word(bytes: &mut [u8], at: usize, value: u16) {
    bytes[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

fn pseudo_header(piece: &[u8], addresses: &Addresses, protocol: u8, at: usize) -> Sum16BitWords {
    let [source, destination] = addresses.clone().map(|range| &piece[range]);
    let length = (piece.len() - at) as u16;
    let sum = Sum16BitWords::new().add_slice(source).add_slice(destination);
    sum.add_2bytes([0, protocol]).add_2bytes(length.to_be_bytes())
}

fn set_checksum(piece: &mut [u8], at: usize, covered: Range<usize>, start: Sum16BitWords) {
    set_word(piece, at, 0);
    let checksum = start.add_slice(&piece[covered]).ones_complement();
    piece[at..at + 2].copy_from_slice(&checksum.to_ne_bytes());
}
