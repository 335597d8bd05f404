//! The public captures, with test addresses and in frames that a veth takes.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};

use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use sanitizer_benches::traffic::{Frame, home, outside};
use sanitizer_tests::data;
use sanitizer_tests::packet::{FIN, Packet, TCP, UDP};

/// How often the captures are played in one pass, each time by other hosts.
const COPIES: u64 = 10;
const SEGMENT_BYTES: usize = 1400;
/// Each copy has this many addresses of each kind to itself.
const ADDRESSES: u32 = 512;

/// Their TCP and UDP packets, but for fragments.
pub struct Captures(Vec<Packet>);

impl Captures {
    pub fn read() -> Self {
        let frames = data::captures().into_iter().flat_map(|path| data::frames(&path));
        Self(frames.filter_map(|frame| parse(&frame)).flat_map(segments).collect())
    }

    /// Other passes have other hosts.
    pub fn frames(&self, pass: u64) -> Vec<Frame> {
        (pass * COPIES..).take(COPIES as usize).flat_map(|copy| self.copy(copy as u32)).collect()
    }

    fn copy(&self, copy: u32) -> impl Iterator<Item = Frame> {
        let mut numbers = HashMap::new();
        let mut moved = move |address| {
            let next = copy * ADDRESSES + numbers.len() as u32;
            match (address, *numbers.entry(address).or_insert(next)) {
                (IpAddr::V4(old), number) if old.is_private() => home(number).into(),
                (IpAddr::V4(_), number) => outside(number).into(),
                (_, number) => Ipv6Addr::from_bits(0x2001_0db8 << 96 | u128::from(number)).into(),
            }
        };
        self.0
            .iter()
            .map(move |it| Packet { src: moved(it.src), dst: moved(it.dst), ..it.clone() }.frame())
    }
}

/// From Ethernet, or else from Linux's cooked header.
fn parse(frame: &[u8]) -> Option<Packet> {
    let readings = [SlicedPacket::from_ethernet(frame), SlicedPacket::from_linux_sll(frame)];
    let sliced = readings.into_iter().flatten().find(|it| it.net.is_some())?;
    let (src, dst) = match sliced.net? {
        NetSlice::Ipv4(ip) => {
            (ip.header().source_addr().into(), ip.header().destination_addr().into())
        }
        NetSlice::Ipv6(ip) => {
            (ip.header().source_addr().into(), ip.header().destination_addr().into())
        }
        NetSlice::Arp(_) => return None,
    };
    match sliced.transport? {
        TransportSlice::Tcp(tcp) => Some(Packet {
            ports: (tcp.source_port(), tcp.destination_port()),
            sequence: tcp.sequence_number(),
            acknowledgment: tcp.acknowledgment_number(),
            flags: tcp.slice()[13].into(),
            window: tcp.window_size(),
            options: tcp.options().into(),
            payload: tcp.payload().into(),
            ..Packet::new(TCP, src, dst)
        }),
        TransportSlice::Udp(udp) if udp.payload().len() <= SEGMENT_BYTES => Some(Packet {
            ports: (udp.source_port(), udp.destination_port()),
            payload: udp.payload().into(),
            ..Packet::new(UDP, src, dst)
        }),
        _ => None,
    }
}

/// Cuts a segment only if it would not fit, as one that was captured before offload does not.
fn segments(packet: Packet) -> Vec<Packet> {
    if packet.frame().len() <= 1514 {
        return vec![packet];
    }
    let starts = (0..).step_by(SEGMENT_BYTES);
    let piece = |(start, payload): (usize, &[u8])| Packet {
        sequence: packet.sequence.wrapping_add(start as u32),
        flags: if start + payload.len() < packet.payload.len() {
            packet.flags & !FIN
        } else {
            packet.flags
        },
        payload: payload.into(),
        ..packet.clone()
    };
    starts.zip(packet.payload.chunks(SEGMENT_BYTES)).map(piece).collect()
}
