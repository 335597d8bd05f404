//! Cuts a frame that GRO or GSO has merged into the frames that were, or will be, on the wire.

#![deny(unsafe_code)]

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

const GRE_CHECKSUM: u16 = 0x8000;
const GRE_KEY: u16 = 0x2000;
const FIN: u8 = 0x01;
const PSH: u8 = 0x08;
const CWR: u8 = 0x80;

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
    let is_plain_tcp = matches!(layers[..], [_, Layer::Tcp(..)]);
    if is_plain_tcp || payload.len() <= size || start > MAX_HEADER_BYTES {
        return None;
    }
    let pieces = payload.chunks(size).enumerate().map(|(index, chunk)| {
        let mut piece = [headers, chunk].concat();
        let place =
            Place { index, offset: index * size, is_last: (index + 1) * size >= payload.len() };
        // An outer checksum covers the inner ones.
        for (depth, layer) in layers.iter().rev().enumerate() {
            layer.finish(&mut piece, &place, depth == 0);
        }
        piece
    });
    Some(pieces.collect())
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

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// What is put around a payload. Fields that no piece changes are random.
    #[derive(Clone, Debug)]
    enum Header {
        Opaque(Vec<u8>),
        /// With the source and the final destination.
        Ip(Vec<u8>, Vec<u8>),
        Gre(Vec<u8>),
        Udp {
            ports: [u8; 4],
            has_checksum: bool,
        },
        Tcp(Vec<u8>),
    }

    fn bytes(random: &mut StdRng, count: usize) -> Vec<u8> {
        (0..count).map(|_| random.random()).collect()
    }

    /// RFC 1071, a word at a time.
    fn checksum(bytes: &[u8]) -> [u8; 2] {
        let words =
            bytes.chunks(2).map(|it| u32::from(it[0]) << 8 | u32::from(*it.get(1).unwrap_or(&0)));
        let sum = words.fold(0, |sum, word| (sum + word) % 0x1_0000 + (sum + word) / 0x1_0000);
        (!(sum as u16)).to_be_bytes()
    }

    fn ethernet(random: &mut StdRng, ether_type: u16) -> Header {
        let mut header = bytes(random, 12);
        for tag in &VLAN_TAGS[..random.random_range(0..3)] {
            header.extend([tag.to_be_bytes(), random.random()].concat());
        }
        Header::Opaque([&header[..], &ether_type.to_be_bytes()].concat())
    }

    fn ip(random: &mut StdRng, ether_type: u16, protocol: u8) -> Header {
        if ether_type == IPV4 {
            let words = random.random_range(5..8);
            let mut header = bytes(random, words * 4);
            (header[0], header[6], header[7], header[9]) =
                (0x40 | words as u8, header[6] & 0x40, 0, protocol);
            header[20..].fill(1);
            return Header::Ip(header.clone(), header[12..20].to_vec());
        }
        let mut header = bytes(random, 40);
        let mut addresses = header[8..].to_vec();
        (header[0], header[6]) = (0x60, protocol);
        match random.random_range(0..4) {
            0 => {
                header[6] = DESTINATION_OPTIONS;
                header.extend([protocol, 0, 4, 1, 4, 1, 1, 0]);
            }
            1 => {
                let segments = bytes(random, 32);
                addresses[16..].copy_from_slice(&segments[..16]);
                header[6] = ROUTING;
                header.extend([&[protocol, 4, 4, 1, 1, 0, 0, 0], &segments[..]].concat());
            }
            _ => {}
        }
        Header::Ip(header, addresses)
    }

    fn gre(random: &mut StdRng, inner: u16) -> Vec<Header> {
        let flags = random.random::<u16>() & (GRE_CHECKSUM | GRE_KEY);
        let is_bridged = random.random();
        let carried = if is_bridged { BRIDGED_ETHERNET } else { inner };
        let fields = bytes(random, 4 * flags.count_ones() as usize);
        let header =
            Header::Gre([&flags.to_be_bytes()[..], &carried.to_be_bytes(), &fields].concat());
        [header].into_iter().chain(is_bridged.then(|| ethernet(random, inner))).collect()
    }

    /// The protocol of a tunnel's outer packet, and its headers up to the inner one.
    fn tunnel(random: &mut StdRng, inner: u16) -> (u8, Vec<Header>) {
        let geneve = |random: &mut StdRng, carried: u16| {
            let words = random.random_range(0..64);
            let rest = bytes(random, 4 + 4 * words);
            Header::Opaque([&[words as u8, 0], &carried.to_be_bytes()[..], &rest].concat())
        };
        let in_udp = match random.random_range(0..7) {
            0 => return (if inner == IPV4 { IPV4_IN_IP } else { IPV6_IN_IP }, vec![]),
            1 => return (GRE, gre(random, inner)),
            2 => vec![Header::Opaque(vec![8, 0, 0, 0, 0, 0, 42, 0]), ethernet(random, inner)],
            3 => vec![geneve(random, BRIDGED_ETHERNET), ethernet(random, inner)],
            4 => vec![geneve(random, inner)],
            5 => gre(random, inner),
            _ => vec![],
        };
        let udp = Header::Udp { ports: random.random(), has_checksum: random.random() };
        (UDP, [vec![udp], in_udp].concat())
    }

    /// The headers of a flow, from the outside in.
    fn flow(random: &mut StdRng, protocol: u8, is_tunnelled: bool) -> Vec<Header> {
        let [outer, inner] = [(); 2].map(|()| if random.random() { IPV4 } else { IPV6 });
        let mut headers = vec![ethernet(random, if is_tunnelled { outer } else { inner })];
        if is_tunnelled {
            let (protocol, between) = tunnel(random, inner);
            headers.push(ip(random, outer, protocol));
            headers.extend(between);
        }
        headers.push(ip(random, inner, protocol));
        headers.push(if protocol == TCP {
            let words = random.random_range(5..16);
            let mut header = bytes(random, words * 4);
            header[12] = (words as u8) << 4;
            Header::Tcp(header)
        } else {
            Header::Udp { ports: random.random(), has_checksum: true }
        });
        headers
    }

    /// The frame that a sender makes of some payload. With `stale`, that stands for every checksum
    /// but IPv4's, as in a merged frame.
    fn build(headers: &[Header], payload: &[u8], place: &Place, stale: Option<[u8; 2]>) -> Vec<u8> {
        let mut packet = payload.to_vec();
        for (depth, header) in headers.iter().enumerate().rev() {
            let length = |more: usize| ((packet.len() + more) as u16).to_be_bytes();
            let transport_checksum = |protocol: u8, header: &[u8]| {
                let Header::Ip(_, addresses) = &headers[depth - 1] else { unreachable!() };
                let pseudo = [addresses, &[0, protocol][..], &length(header.len())].concat();
                stale.unwrap_or_else(|| checksum(&[&pseudo, header, &packet].concat()))
            };
            let front = match header.clone() {
                Header::Opaque(header) => header,
                Header::Ip(mut header, _) if header[0] >> 4 == 6 => {
                    header.splice(4..6, length(header.len() - 40));
                    header
                }
                Header::Ip(mut header, _) => {
                    let id =
                        u16::from_be_bytes([header[4], header[5]]).wrapping_add(place.index as u16);
                    header.splice(2..6, [length(header.len()), id.to_be_bytes()].concat());
                    header[10..12].fill(0);
                    header.splice(10..12, checksum(&header));
                    header
                }
                Header::Gre(mut header) => {
                    if header[0] & 0x80 != 0 {
                        header[4..8].fill(0);
                        let sum = checksum(&[&header[..], &packet].concat());
                        header.splice(4..6, stale.unwrap_or(sum));
                    }
                    header
                }
                Header::Udp { ports, has_checksum } => {
                    let mut header = [&ports[..], &length(8), &[0, 0]].concat();
                    if has_checksum {
                        let sum = transport_checksum(UDP, &header);
                        header.splice(6.., if sum == [0, 0] { [0xff, 0xff] } else { sum });
                    }
                    header
                }
                Header::Tcp(mut header) => {
                    let first = u32::from_be_bytes(header[4..8].try_into().unwrap());
                    header.splice(4..8, first.wrapping_add(place.offset as u32).to_be_bytes());
                    header[13] &= if place.index == 0 { 0xff } else { 0x7f };
                    header[13] &= if place.is_last { 0xff } else { 0xf6 };
                    header[16..18].fill(0);
                    header.splice(16..18, transport_checksum(TCP, &header));
                    header
                }
            };
            packet.splice(..0, front);
        }
        packet
    }

    fn merged(headers: &[Header], payload: &[u8]) -> Vec<u8> {
        build(headers, payload, &Place { index: 0, offset: 0, is_last: true }, Some([0x12, 0x34]))
    }

    fn on_the_wire(headers: &[Header], payload: &[u8], size: usize) -> Vec<Vec<u8>> {
        let last = payload.len().div_ceil(size) - 1;
        let place = |index| Place { index, offset: index * size, is_last: index == last };
        let chunks = payload.chunks(size).enumerate();
        chunks.map(|(index, chunk)| build(headers, chunk, &place(index), None)).collect()
    }

    #[test]
    fn a_merged_frame_splits_into_the_frames_that_it_was_made_of() {
        for seed in 0..3000 {
            let random = &mut StdRng::seed_from_u64(seed);
            let (protocol, is_tunnelled) =
                [(UDP, false), (UDP, true), (TCP, true)][seed as usize % 3];
            let headers = flow(random, protocol, is_tunnelled);
            let size = random.random_range(1..if seed % 50 == 0 { 9000 } else { 200 });
            let length =
                if random.random() { size * 3 } else { random.random_range(size + 1..=size * 7) };
            let payload = bytes(random, length);
            let frame = merged(&headers, &payload);

            let expected = on_the_wire(&headers, &payload, size);
            assert!(split(&frame, size as u16) == Some(expected), "seed {seed}: {headers:?}");
            assert_eq!(split(&frame, 0), None, "seed {seed}");
            assert_eq!(split(&frame, length as u16), None, "seed {seed}");
        }
    }

    #[test]
    fn plain_tcp_is_left_whole() {
        for seed in 0..100 {
            let headers = flow(&mut StdRng::seed_from_u64(seed), TCP, false);
            assert_eq!(split(&merged(&headers, &[7; 3000]), 1000), None, "seed {seed}");
        }
    }

    #[test]
    fn tunnel_packets_that_were_merged_as_datagrams_are_split_as_datagrams() {
        for seed in 0..300 {
            let headers = flow(&mut StdRng::seed_from_u64(seed), TCP, true);
            let Header::Udp { has_checksum: true, .. } = headers[2] else { continue };
            let (outer, inner) = headers.split_at(3);
            let datagrams = on_the_wire(inner, &[7; 120], [10, 60][seed as usize % 2]);
            let (payload, size) = (datagrams.concat(), datagrams[0].len());
            let expected = on_the_wire(outer, &payload, size);
            assert!(split(&merged(outer, &payload), size as u16) == Some(expected), "seed {seed}");
        }
    }

    #[test]
    fn a_udp_checksum_of_zero_is_sent_as_all_ones() {
        let headers = flow(&mut StdRng::seed_from_u64(0), UDP, false);
        let zeros = &on_the_wire(&headers, &[0; 2], 2)[0];
        let (at, sum) = (zeros.len() - 4, &zeros[zeros.len() - 4..][..2]);
        let pieces = split(&merged(&headers, &sum.repeat(2)), 2).unwrap();
        assert_eq!(pieces[0][at..at + 2], [0xff, 0xff]);
    }

    #[test]
    fn damaged_frames_are_refused_or_keep_their_payload() {
        let mut outcomes = [0; 2];
        for seed in 0..20_000 {
            let random = &mut StdRng::seed_from_u64(seed);
            let mut headers = flow(random, if seed % 2 == 0 { TCP } else { UDP }, seed % 5 > 0);
            // Lengths that are right, around headers that are missing or cut short.
            let mut payload = merged(&headers[headers.len() - 2..], &[7; 40]);
            payload.truncate(random.random_range(0..=payload.len()));
            headers.truncate(headers.len() - random.random_range(0..3));
            let mut frame = merged(&headers, &payload);
            for _ in 0..random.random_range(0..4) {
                let at = random.random_range(0..frame.len());
                frame[at] = [0, 4, 6, 17, 41, 43, 47, 0x4f, 0xff][random.random_range(0..9)];
            }
            let size = random.random_range(1..40);
            let pieces = split(&frame, size as u16);
            outcomes[usize::from(pieces.is_some())] += 1;
            if let Some(pieces) = pieces {
                let start = pieces[0].len() - size;
                let payloads: Vec<_> = pieces.iter().map(|piece| &piece[start..]).collect();
                assert_eq!(payloads.concat(), frame[start..], "seed {seed}");
            }
        }
        assert!(outcomes.iter().all(|&count| count > 2000), "{outcomes:?}");
    }
}
