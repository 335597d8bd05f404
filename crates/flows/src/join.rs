//! `reassemble`: makes one frame of a datagram's fragments, and cuts that up again for its way on.

use std::ops::AddAssign;
use std::time::Duration;

use etherparse::checksum::Sum16BitWords;

use crate::Counters;
use crate::decode::{
    DESTINATION_OPTIONS, Datagram, FRAGMENT, HOP_BY_HOP, Layer, ROUTING, extension_length,
};
use crate::defrag::{Defragmenter, Reassembled, congestion_bits};

/// As in Linux. After longer, a busy IPv4 sender has come round to the same id.
const TIMEOUT: Duration = Duration::from_secs(30);
/// No path is taken to be narrower, whatever the size of the fragments.
const LEAST_IPV4_MTU: usize = 552;
const LEAST_IPV6_MTU: usize = 1280;

const DONT_FRAGMENT: u8 = 0x40;
const MORE_FRAGMENTS: u16 = 0x2000;
const OPTION_IS_COPIED: u8 = 0x80;
const FRAGMENT_HEADER_BYTES: usize = 8;

/// Where a fragment has come from, and on what terms.
#[derive(Clone, Copy)]
pub struct Origin {
    /// Fragments from different links make no datagram.
    pub link: u32,
    pub mtu: u32,
    /// An overlap drops the datagram. In IPv6 it always does (RFC 5722).
    pub is_strict: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Whole {
    pub frame: Vec<u8>,
    /// The size to [`cut`] it to, if it cannot go on as it is. Where the sender goes by the path's
    /// MTU, that is the size of the sender's fragments, so that a router further on can refuse it.
    pub fragment_bytes: Option<u16>,
}

/// What has become of datagrams.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JoinCounts {
    pub reassembled: u64,
    pub overlapping: u64,
    pub oversized: u64,
    pub timed_out: u64,
    pub evicted: u64,
}

impl JoinCounts {
    pub fn by_name(self) -> [(&'static str, u64); 5] {
        [
            ("reassembled", self.reassembled),
            ("overlapping", self.overlapping),
            ("oversized", self.oversized),
            ("timed_out", self.timed_out),
            ("evicted", self.evicted),
        ]
    }
}

impl AddAssign for JoinCounts {
    fn add_assign(&mut self, other: Self) {
        self.reassembled += other.reassembled;
        self.overlapping += other.overlapping;
        self.oversized += other.oversized;
        self.timed_out += other.timed_out;
        self.evicted += other.evicted;
    }
}

pub struct Joiner {
    fragments: Defragmenter,
    /// Above this many bytes, the oldest datagrams are given up.
    cap: usize,
    pub counts: JoinCounts,
}

impl Joiner {
    /// For all joiners of a daemon together.
    pub const MEMORY: usize = 32 << 20;

    pub fn new(cap: usize) -> Self {
        Self { fragments: Defragmenter::default(), cap, counts: JoinCounts::default() }
    }

    pub fn memory(&self) -> usize {
        self.fragments.memory()
    }

    pub fn expire(&mut self, now: Duration) {
        self.counts.timed_out += self.fragments.expire(now, TIMEOUT);
    }

    /// Takes a fragment, and gives the datagram that it completes.
    pub fn add(&mut self, frame: &[u8], origin: Origin, now: Duration) -> Option<Whole> {
        let (link_header, fragment) = decode(frame)?;
        if !fragment.is_fragment() {
            return Some(Whole { frame: frame.to_vec(), fragment_bytes: None });
        }
        self.expire(now);
        let (scope, mut counters) = ((fragment.context.vlans, origin.link), Counters::default());
        let whole = self.fragments.add(&fragment, scope, now, &mut counters);
        self.counts.oversized += counters.malformed_packets;
        self.counts.evicted += self.fragments.enforce(self.cap);

        let Reassembled { bytes: mut packet, header_length, traits, .. } = whole?;
        let is_ipv4 = fragment.source.is_ipv4();
        if (traits.has_overlap || traits.has_conflict) && (origin.is_strict || !is_ipv4) {
            self.counts.overlapping += 1;
            return None;
        }
        packet[1] |= congestion_bits(is_ipv4) * u8::from(traits.is_congested);
        let size = if is_ipv4 {
            set_ipv4_checksum(&mut packet[..header_length]);
            let minds_path = packet[6] & DONT_FRAGMENT != 0;
            if minds_path { traits.longest } else { origin.mtu as usize }.max(LEAST_IPV4_MTU)
        } else {
            if !traits.lacks_fragment_header {
                remove_fragment_header(&mut packet, header_length)?;
            }
            traits.longest.max(LEAST_IPV6_MTU)
        };
        self.counts.reassembled += 1;
        Some(Whole {
            fragment_bytes: u16::try_from(size).ok().filter(|_| packet.len() > size),
            frame: [link_header, &packet].concat(),
        })
    }
}

/// The frame's link header, and its IP packet.
fn decode(frame: &[u8]) -> Option<(&[u8], Datagram<'_>)> {
    let datagram = Layer::frame(frame).decode().ok()??;
    Some((&frame[..datagram.ip_header.as_ptr().addr() - frame.as_ptr().addr()], datagram))
}

fn set_word(bytes: &mut [u8], at: usize, value: usize) {
    bytes[at..at + 2].copy_from_slice(&(value as u16).to_be_bytes());
}

fn set_ipv4_checksum(header: &mut [u8]) {
    set_word(header, 10, 0);
    let checksum = Sum16BitWords::new().add_slice(header).ones_complement();
    header[10..12].copy_from_slice(&checksum.to_ne_bytes());
}

/// For each header behind IPv6's own: where its kind is named, and where it begins.
fn ipv6_chain(packet: &[u8]) -> impl Iterator<Item = (usize, usize)> {
    std::iter::successors(Some((6, 40)), |&(named, start)| {
        let end = start + extension_length(packet[named], *packet.get(start + 1)?)?;
        (end <= packet.len()).then_some((start, end))
    })
}

/// That header ends at `end`. Fails if the rest is longer than a packet can be.
pub(crate) fn remove_fragment_header(packet: &mut Vec<u8>, end: usize) -> Option<()> {
    let at = end - FRAGMENT_HEADER_BYTES;
    let (named, _) = ipv6_chain(packet).find(|&(_, start)| start == at)?;
    packet[named] = packet[at];
    packet.drain(at..end);
    let length = u16::try_from(packet.len() - 40).ok()?;
    set_word(packet, 4, length.into());
    Some(())
}

/// Cuts a datagram into fragments of at most `size` bytes. `id` is for IPv6, where a whole datagram
/// has none. There are no fragments if it is not IP, or if its headers leave no room.
pub fn cut(frame: &[u8], size: u16, id: u32) -> Option<Vec<Vec<u8>>> {
    let (link_header, datagram) = decode(frame)?;
    let (packet, is_ipv4) = (&frame[link_header.len()..], datagram.source.is_ipv4());
    if packet.len() <= size.into() {
        return Some(vec![frame.to_vec()]);
    }
    let (mut header, data) = match is_ipv4 {
        true => (datagram.ip_header.to_vec(), &packet[datagram.ip_header.len()..]),
        false => split_ipv6(packet, id),
    };
    let room = Some(usize::from(size).checked_sub(header.len())? & !7).filter(|&room| room > 0)?;
    let fragment = |(index, part): (usize, &[u8])| {
        let (offset, length, end) = (index * room, header.len() + part.len(), header.len());
        let has_more = offset + part.len() < data.len();
        if is_ipv4 {
            let flags =
                u16::from(header[6] & DONT_FRAGMENT) << 8 | (MORE_FRAGMENTS * u16::from(has_more));
            set_word(&mut header, 2, length);
            set_word(&mut header, 6, usize::from(flags) | (offset / 8));
            if index == 1 {
                blank_uncopied_options(&mut header);
            }
            set_ipv4_checksum(&mut header);
        } else {
            set_word(&mut header, 4, length - 40);
            set_word(&mut header, end - 6, offset | usize::from(has_more));
        }
        [link_header, &header, part].concat()
    };
    Some(data.chunks(room).enumerate().map(fragment).collect())
}

/// The headers that routers need, with a fragment header behind them; and the rest.
fn split_ipv6(packet: &[u8], id: u32) -> (Vec<u8>, &[u8]) {
    let mut first_of_rest = (6, 40);
    for ((named, _), next) in ipv6_chain(packet).zip(ipv6_chain(packet).skip(1)) {
        match packet[named] {
            HOP_BY_HOP | ROUTING => first_of_rest = next,
            DESTINATION_OPTIONS => {}
            _ => break,
        }
    }
    let (named, start) = first_of_rest;
    let mut header = [&packet[..start], &[packet[named], 0, 0, 0], &id.to_be_bytes()].concat();
    header[named] = FRAGMENT;
    (header, &packet[start..])
}

fn blank_uncopied_options(header: &mut [u8]) {
    const NO_OPERATION: u8 = 1;
    let mut at = 20;
    while let Some(&[kind @ 1..=255, length]) = header.get(at..at + 2) {
        let end =
            (at + if kind == NO_OPERATION { 1 } else { length.max(2).into() }).min(header.len());
        if kind & OPTION_IS_COPIED == 0 {
            header[at..end].fill(NO_OPERATION);
        }
        at = end;
    }
}

#[cfg(test)]
mod tests {
    use etherparse::PacketBuilder;

    use super::*;

    const ORIGIN: Origin = Origin { link: 1, mtu: 1500, is_strict: false };

    fn datagram(is_ipv4: bool, payload: &[u8]) -> Vec<u8> {
        let (link, mut frame) = (PacketBuilder::ethernet2([2; 6], [4; 6]), Vec::new());
        let ip =
            if is_ipv4 { link.ipv4([1; 4], [2; 4], 64) } else { link.ipv6([1; 16], [2; 16], 64) };
        ip.udp(1, 2).write(&mut frame, payload).unwrap();
        frame
    }

    fn joined<'a>(origin: Origin, all: impl IntoIterator<Item = &'a Vec<u8>>) -> Vec<Whole> {
        let mut joiner = Joiner::new(Joiner::MEMORY);
        all.into_iter().filter_map(|it| joiner.add(it, origin, Duration::ZERO)).collect()
    }

    #[test]
    fn fragments_in_any_order_give_their_datagram_and_its_senders_size() {
        let payload = Vec::from_iter((0..5000).map(|it| it as u8));
        for (is_ipv4, size, expected) in
            [(true, 1404, 1404), (true, 100, 552), (false, 1400, 1400), (false, 200, 1280)]
        {
            let frame = datagram(is_ipv4, &payload);
            let fragments = cut(&frame, size, 7).unwrap();
            assert!(fragments.iter().all(|it| it.len() <= 14 + usize::from(size)));
            let whole = Whole { frame, fragment_bytes: Some(expected) };
            assert_eq!(joined(ORIGIN, fragments[1..].iter().rev().chain(&fragments[..2])), [whole]);
        }
    }

    #[test]
    fn the_longest_datagram_is_joined() {
        for (is_ipv4, length) in [(true, 65_507), (false, 65_519), (false, 65_520), (false, 65_527)]
        {
            let frame = datagram(is_ipv4, &vec![7; length]);
            assert!(joined(ORIGIN, &cut(&frame, 1400, 7).unwrap())[0].frame == frame, "{length}");
        }
    }

    #[test]
    fn without_dont_fragment_it_goes_on_whole_if_the_link_takes_it() {
        for (length, expected) in [(1472, None), (1473, Some(1500))] {
            let mut frame = datagram(true, &vec![0; length]);
            frame[20] = 0;
            assert_eq!(joined(ORIGIN, &cut(&frame, 600, 0).unwrap())[0].fragment_bytes, expected);
        }
    }

    #[test]
    fn an_overlap_is_resolved_in_ipv4_and_drops_the_datagram_in_ipv6() {
        for (is_ipv4, is_strict) in [(true, false), (true, true), (false, false)] {
            let [one, other] = [1, 2].map(|byte| datagram(is_ipv4, &[byte; 1000]));
            let (own, rival) = (cut(&one, 700, 7).unwrap(), cut(&other, 300, 7).unwrap());
            let wholes = joined(Origin { is_strict, ..ORIGIN }, [&own[0], &rival[1], &own[1]]);
            let frames = Vec::from_iter(wholes.into_iter().map(|it| it.frame));
            assert_eq!(frames, Vec::from_iter((is_ipv4 && !is_strict).then_some(one)));
        }
    }

    #[test]
    fn links_stay_apart_and_datagrams_go_at_the_cap_or_the_timeout() {
        let fragments = cut(&datagram(false, &[0; 2000]), 1280, 7).unwrap();
        let mut joiner = Joiner::new(100_000);
        for link in 0..1000 {
            let fragment = &fragments[link as usize % 2];
            assert_eq!(joiner.add(fragment, Origin { link, ..ORIGIN }, Duration::ZERO), None);
            assert!(joiner.memory() <= 100_000);
        }
        joiner.expire(TIMEOUT);
        let JoinCounts { evicted, timed_out, .. } = joiner.counts;
        assert_eq!((evicted + timed_out, joiner.memory()), (1000, 0));
        assert!(timed_out > 20);
    }

    #[test]
    fn a_mark_of_congestion_on_any_fragment_is_kept() {
        let mut fragments = cut(&datagram(true, &[0; 1000]), 600, 0).unwrap();
        fragments[1][15] |= 3;
        assert_eq!(joined(ORIGIN, &fragments)[0].frame[15], 3);
    }
}
