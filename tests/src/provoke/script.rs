//! Turns messages into frames.

use std::net::SocketAddrV4;

use sanitizer_signatures::Direction;

use crate::conversation::Conversation;
use crate::packet::{Packet, TCP, UDP};

const SEGMENT_BYTES: usize = 1400;

/// What a client and a server say to each other, in order.
#[derive(Clone, Debug)]
pub struct Script {
    pub client: SocketAddrV4,
    pub server: SocketAddrV4,
    pub is_tcp: bool,
    pub messages: Vec<(Direction, Vec<u8>)>,
}

impl Script {
    /// Each segment is acknowledged, since Suricata parses only what has been.
    pub fn frames(&self) -> Vec<Vec<u8>> {
        let (client, server) = ((*self.client.ip()).into(), (*self.server.ip()).into());
        let mut conversation = Conversation::open(Packet {
            ports: (self.client.port(), self.server.port()),
            ..Packet::new(if self.is_tcp { TCP } else { UDP }, client, server)
        });
        for (direction, bytes) in &self.messages {
            if !self.is_tcp {
                conversation.send(direction.index(), bytes);
                continue;
            }
            for segment in bytes.chunks(SEGMENT_BYTES) {
                conversation.send(direction.index(), segment);
                conversation.send(direction.opposite().index(), &[]);
            }
        }
        conversation.close()
    }
}
