//! Builds both sides of a flow, and captures of such frames.

use std::time::Duration;

use crate::packet::{ACK, FIN, Packet, SYN, TCP};
use crate::pcap;

pub const CLIENT: usize = 0;
pub const SERVER: usize = 1;

/// A TCP connection or a UDP exchange.
pub struct Conversation {
    /// The next packet of each side.
    sides: [Packet; 2],
    pub frames: Vec<Vec<u8>>,
}

impl Conversation {
    /// `first` has the client's headers. For TCP, this begins with the handshake.
    pub fn open(first: Packet) -> Self {
        let answer = first.reversed();
        let mut conversation = Self { sides: [first, answer], frames: Vec::new() };
        if conversation.sides[CLIENT].protocol == TCP {
            for (side, flags) in [(CLIENT, SYN), (SERVER, SYN | ACK), (CLIENT, ACK)] {
                conversation.add(side, flags, &[]);
            }
        }
        conversation
    }

    /// Adds one packet.
    pub fn send(&mut self, side: usize, payload: &[u8]) {
        self.add(side, ACK, payload);
    }

    /// The headers that a side's next packet would have.
    pub fn next(&self, side: usize) -> Packet {
        Packet { acknowledgment: self.sides[1 - side].sequence, ..self.sides[side].clone() }
    }

    pub fn close(mut self) -> Vec<Vec<u8>> {
        if self.sides[CLIENT].protocol == TCP {
            for (side, flags) in [(CLIENT, FIN | ACK), (SERVER, FIN | ACK), (CLIENT, ACK)] {
                self.add(side, flags, &[]);
            }
        }
        self.frames
    }

    fn add(&mut self, side: usize, flags: u16, payload: &[u8]) {
        let acknowledgment = if flags & ACK == 0 { 0 } else { self.sides[1 - side].sequence };
        let sender = &mut self.sides[side];
        let packet = Packet {
            flags,
            acknowledgment,
            window: u16::MAX,
            payload: payload.into(),
            ..sender.clone()
        };
        self.frames.push(packet.frame());
        let taken = payload.len() as u32 + u32::from(flags & (SYN | FIN) != 0);
        sender.sequence = sender.sequence.wrapping_add(taken);
    }
}

/// Stands among frames for a silence. No frame is so short.
pub fn pause(seconds: u16) -> Vec<u8> {
    seconds.to_be_bytes().into()
}

/// A pcap file of Ethernet frames, 10 microseconds apart but for each [`pause`].
pub fn capture(frames: &[Vec<u8>]) -> Vec<u8> {
    let mut writer = pcap::Writer::new(Vec::new(), 100_000).unwrap();
    for frame in frames {
        match frame[..] {
            [high, low] => {
                writer.pause(Duration::from_secs(u16::from_be_bytes([high, low]).into()))
            }
            _ => writer.add(frame).unwrap(),
        }
    }
    writer.into_inner()
}
