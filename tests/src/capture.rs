//! Writes conversations into a capture.

use std::net::SocketAddrV4;

use etherparse::PacketBuilder;
use sanitizer_signatures::Direction::{self, ToClient, ToServer};

use crate::packet::{ACK, FIN, PSH, SYN};

const SEGMENT_BYTES: usize = 1400;

/// What a client and a server say to each other, in order.
#[derive(Clone, Debug)]
pub struct Conversation {
    pub client: SocketAddrV4,
    pub server: SocketAddrV4,
    pub is_tcp: bool,
    pub messages: Vec<(Direction, Vec<u8>)>,
}

/// A pcap file, with a tenth of a millisecond between frames.
pub struct Capture {
    pub bytes: Vec<u8>,
    frames: u32,
}

impl Default for Capture {
    fn default() -> Self {
        let header = [0xa1b2_c3d4, 4 << 16 | 2, 0, 0, 65_535, 1];
        Self { bytes: header.map(u32::to_le_bytes).concat(), frames: 0 }
    }
}

impl Capture {
    /// A TCP connection is opened and closed in order, and each segment is acknowledged.
    pub fn add(&mut self, conversation: &Conversation) {
        let mut next = [1000, 5000];
        let mut send = |direction, flags, payload: &[u8]| {
            self.add_frame(&frame(conversation, direction, next, flags, payload));
            next[direction.index()] += payload.len() as u32 + u32::from(flags & (SYN | FIN) != 0);
        };
        if !conversation.is_tcp {
            return conversation.messages.iter().for_each(|(way, bytes)| send(*way, 0, bytes));
        }
        for (direction, flags) in [(ToServer, SYN), (ToClient, SYN | ACK), (ToServer, ACK)] {
            send(direction, flags, &[]);
        }
        for (direction, bytes) in &conversation.messages {
            for segment in bytes.chunks(SEGMENT_BYTES) {
                send(*direction, PSH | ACK, segment);
                send(direction.opposite(), ACK, &[]);
            }
        }
        for (direction, flags) in [(ToServer, FIN | ACK), (ToClient, FIN | ACK), (ToServer, ACK)] {
            send(direction, flags, &[]);
        }
    }

    fn add_frame(&mut self, frame: &[u8]) {
        let (seconds, micros) = (1_700_000_000 + self.frames / 10_000, self.frames % 10_000 * 100);
        let length = frame.len() as u32;
        self.bytes.extend([seconds, micros, length, length].map(u32::to_le_bytes).as_flattened());
        self.bytes.extend(frame);
        self.frames += 1;
    }
}

fn frame(
    conversation: &Conversation,
    direction: Direction,
    next: [u32; 2],
    flags: u16,
    payload: &[u8],
) -> Vec<u8> {
    let ends = [conversation.client, conversation.server];
    let (own, other) = (direction.index(), direction.opposite().index());
    let (from, to) = (ends[own], ends[other]);
    let ip = PacketBuilder::ethernet2([2, 0, 0, 0, 0, own as u8], [2, 0, 0, 0, 0, other as u8])
        .ipv4(from.ip().octets(), to.ip().octets(), 64);
    let mut frame = Vec::new();
    if conversation.is_tcp {
        let mut header = etherparse::TcpHeader::new(from.port(), to.port(), next[own], 65_000);
        [header.syn, header.ack, header.psh, header.fin] =
            [SYN, ACK, PSH, FIN].map(|flag| flags & flag != 0);
        header.acknowledgment_number = if header.ack { next[other] } else { 0 };
        ip.tcp_header(header).write(&mut frame, payload).unwrap();
    } else {
        ip.udp(from.port(), to.port()).write(&mut frame, payload).unwrap();
    }
    frame
}
