//! The public captures, with test addresses and in frames that a veth takes.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use sanitizer_benches::traffic::{Frame, home, outside};
use sanitizer_tests::data;
use sanitizer_tests::packet::{FIN, Packet, TCP, UDP};

const SEGMENT_BYTES: usize = 1400;

/// Several captures, and how often they are played in one pass, each time by other hosts.
pub struct Captures {
    packets: Vec<Vec<Packet>>,
    copies: usize,
}

impl Captures {
    /// Those of ordinary traffic.
    pub fn read() -> Self {
        let packets = data::captures().iter().map(|path| packets(&data::frames(path))).collect();
        Self { packets, copies: 10 }
    }

    /// A pass has at least so many frames.
    pub fn filling(packets: Vec<Vec<Packet>>, frames: usize) -> Self {
        Self { copies: frames.div_ceil(packets.iter().map(Vec::len).sum()), packets }
    }

    /// Each pass has other hosts than those before.
    pub fn next_pass(&self) -> Vec<Frame> {
        static NEXT_HOST: AtomicU32 = AtomicU32::new(0);
        let mut frames = Vec::new();
        for capture in (0..self.copies).flat_map(|_| &self.packets) {
            let mut numbers = HashMap::new();
            let mut moved = |address| {
                let number =
                    *numbers.entry(address).or_insert_with(|| NEXT_HOST.fetch_add(1, Relaxed));
                match address {
                    IpAddr::V4(old) if old.is_private() => home(number).into(),
                    IpAddr::V4(_) => outside(number).into(),
                    _ => Ipv6Addr::from_bits(0x2001_0db8 << 96 | u128::from(number)).into(),
                }
            };
            let moved =
                |it: &Packet| Packet { src: moved(it.src), dst: moved(it.dst), ..it.clone() };
            frames.extend(capture.iter().map(moved).map(|packet| packet.frame()));
        }
        frames
    }
}

/// Those of TCP and UDP, but for fragments.
pub fn packets(frames: &[Vec<u8>]) -> Vec<Packet> {
    frames.iter().filter_map(|frame| parse(frame)).flat_map(segments).collect()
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
