//! Builds frames segment by segment, merges them, and expects them back.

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
    let header = Header::Gre([&flags.to_be_bytes()[..], &carried.to_be_bytes(), &fields].concat());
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
        let (protocol, is_tunnelled) = [(UDP, false), (UDP, true), (TCP, true)][seed as usize % 3];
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

#[test]
fn sctp_is_cut_between_its_chunks_but_not_behind_a_signature() {
    let chunk = |kind, length: u8| {
        let mut chunk = vec![kind, 0, 0, length];
        chunk.resize(usize::from(length).next_multiple_of(4), 7);
        chunk
    };
    let frame = |chunks: &[&[u8]]| {
        let mut sctp = [&[1, 2, 3, 4, 5, 6, 7, 8, 0, 0, 0, 0][..], &chunks.concat()].concat();
        let crc = crc32c::crc32c(&sctp);
        sctp[8..12].copy_from_slice(&crc.to_le_bytes());
        let ip = etherparse::PacketBuilder::ethernet2([2; 6], [4; 6]).ipv6([1; 16], [3; 16], 64);
        let mut frame = Vec::new();
        ip.write(&mut frame, SCTP.into(), &sctp).unwrap();
        frame
    };
    let [sack, data, auth] = [chunk(3, 16), chunk(0, 101), chunk(SCTP_AUTH, 28)];
    let packets: [&[&[u8]]; 4] = [&[&sack], &[&data], &[&auth, &data, &data], &[&auth, &data]];
    assert_eq!(split(&frame(&packets.concat()), u16::MAX), Some(packets.map(frame).into()));
    assert_eq!(split(&frame(&[&data, &[0, 0, 0, 0]]), u16::MAX), None);
}
