//! Random exchanges: mostly what two honest ends would send, with forgeries and losses between.

use rand::RngExt;

use super::Random;
use crate::packet::{ACK, FIN, ICMP, ICMPV6, Packet, RST, SYN, TCP, UDP};

/// The host and a peer, on one flow.
pub struct Exchange {
    /// The next packet of the peer, and that of the host.
    ends: [Packet; 2],
    /// How many steps of a handshake have been taken, and by whom first.
    steps: usize,
    opener: usize,
}

impl Random {
    pub fn exchange(&mut self) -> Exchange {
        let ipv6 = self.one_in(2);
        let protocol = self.pick(&[TCP, TCP, TCP, TCP, UDP, if ipv6 { ICMPV6 } else { ICMP }, 47]);
        let peer = Packet {
            ports: (self.0.random(), 80),
            id: self.below(3) as u16,
            sequence: self.pick(&[0, u32::MAX - 3000, 1 << 31]),
            acknowledgment: self.0.random(),
            ..if ipv6 { Packet::v6(protocol) } else { Packet::v4(protocol) }
        };
        Exchange { ends: [peer.clone(), peer.reversed()], steps: 0, opener: self.below(2) }
    }

    /// The exchange's next packet, and whether the host sends it.
    pub fn next_of(&mut self, exchange: &mut Exchange) -> (Packet, bool) {
        if self.one_in(40) {
            (exchange.steps, exchange.opener) = (0, self.below(2));
        }
        let side =
            if exchange.steps < 3 { (exchange.opener + exchange.steps) % 2 } else { self.below(2) };
        let mut packet = Packet {
            acknowledgment: exchange.ends[1 - side].sequence,
            window: self.pick(&[0, 500, 500, 65_535]),
            payload: vec![0; self.pick(&[0, 0, 4, 1000])],
            ..exchange.ends[side].clone()
        };
        packet.flags = match exchange.steps {
            0 => SYN,
            1 => SYN | ACK,
            _ if self.one_in(8) => {
                self.pick(&[FIN | ACK, FIN | ACK, RST, RST | ACK, SYN, SYN | ACK, FIN])
            }
            _ => ACK,
        };
        if packet.flags & SYN != 0 && !self.one_in(4) {
            packet.options = vec![2, 4, 5, 180, 3, 3, self.pick(&[0, 7, 7, 15])];
        } else if self.one_in(10) {
            packet.options = self.tcp_options();
        }
        match packet.protocol {
            ICMP => packet.ports = (self.pick(&[0, 8, 0, 8, 13, 14, 5]), 0),
            ICMPV6 => packet.ports = (self.pick(&[128, 129]), 0),
            _ => {}
        }

        if self.one_in(5) {
            self.forge(&mut packet);
        } else {
            let taken = packet.payload.len() as u32 + (packet.flags & (SYN | FIN)).count_ones();
            exchange.ends[side].sequence = packet.sequence.wrapping_add(taken);
            exchange.steps += 1;
        }
        if self.one_in(6) {
            packet.fragment = Some((self.pick(&[0, 0, 1, 3, 4, 7]), !self.one_in(3)));
        }
        if self.one_in(10) {
            let mut error = packet.too_big();
            error.payload.truncate(self.pick(&[56, 56, 56, 47, 27]));
            return (error, side == 0);
        }
        // A router sees each packet both ways.
        (packet, (side == 1) != self.one_in(15))
    }

    /// Moves one of its numbers, often to about the edge of a window.
    fn forge(&mut self, packet: &mut Packet) {
        let edge: u32 = self.pick(&[0, 500, 64_000, 65_535, 1 << 17, 65_535 << 7, 1 << 31]);
        let distance = edge.wrapping_add(self.below(3) as u32).wrapping_sub(1);
        let number = if self.one_in(2) { &mut packet.sequence } else { &mut packet.acknowledgment };
        *number = number.wrapping_add(self.pick(&[distance, distance.wrapping_neg()]));
    }
}
