//! The packets that are made in another's place, and `reject`.

use std::collections::HashMap;
use std::time::Duration;

use sanitizer_abi::limiter::{ANSWER_BURST, ANSWER_GROUPS, ANSWER_NANOSECONDS};
use sanitizer_abi::{DropReason, ProtocolClass};
use sanitizer_policy::NumberField;
use sanitizer_policy::names::flag::{ACK, FIN, RST, SYN};

use super::checksum::{pseudo_header, put16, sum};
use super::cookie::Terms;
use super::ip_operators::{checksums_pass, goes_to_many, source_is_impossible};
use super::packet::Packet;
use super::{Decided, Run, be16, be32, octets, tcp_operators};

const TTL: u8 = 64;
const MAX_QUOTE_BYTES: usize = 128;

/// A TCP segment without data.
#[derive(Clone, Copy, Default)]
pub struct Outline {
    pub sequence: u32,
    pub acknowledgment: u32,
    pub flags: u16,
    pub window: u16,
    /// Only of a SYN.
    pub terms: Option<Terms>,
    /// Its own, and the one that it echoes.
    pub timestamps: Option<[u32; 2]>,
    /// It is an answer. Otherwise it goes on in the packet's place.
    pub goes_back: bool,
    pub has_partial_checksum: bool,
}

impl Outline {
    /// As Linux writes them.
    fn options(self) -> Vec<u8> {
        let permits_sack = self.terms.is_some_and(|terms| terms.permits_sack);
        let mut options = Vec::new();
        if let Some(terms) = self.terms {
            options.extend([[2, 4], terms.mss.to_be_bytes()].concat());
        }
        if let Some(timestamps) = self.timestamps {
            options.extend(if permits_sack { [4, 2, 8, 10] } else { [1, 1, 8, 10] });
            options.extend(timestamps.map(u32::to_be_bytes).concat());
        } else if permits_sack {
            options.extend([1, 1, 4, 2]);
        }
        options
            .extend(self.terms.and_then(|terms| terms.scale).iter().flat_map(|&it| [1, 3, 3, it]));
        options
    }

    /// The frame, between the ends of a packet.
    pub fn frame(self, packet: &Packet, frame: &[u8]) -> Vec<u8> {
        let (mut tcp, options) = (frame[packet.transport.start..][..4].to_vec(), self.options());
        tcp.rotate_left(if self.goes_back { 2 } else { 0 });
        tcp.extend([self.sequence, self.acknowledgment].map(u32::to_be_bytes).concat());
        let control = (5 + options.len() as u16 / 4) << 12 | self.flags;
        tcp.extend([control, self.window, 0, 0].map(u16::to_be_bytes).concat());
        tcp.extend(options);
        let pseudo = pseudo_header(packet, tcp.len());
        let checksum =
            if self.has_partial_checksum { pseudo } else { !sum(&[&pseudo.to_be_bytes(), &tcp]) };
        put16(&mut tcp, 16, checksum);
        framed(packet, frame, self.goes_back, &tcp)
    }
}

/// A frame between the ends of a packet, with its tags and its protocol.
fn framed(packet: &Packet, frame: &[u8], goes_back: bool, transport: &[u8]) -> Vec<u8> {
    let (mut link, mut ends) = (frame[..packet.ip_offset].to_vec(), [packet.src, packet.dst]);
    let number = |field| packet.get(field).unwrap_or(0) as u8;
    let (mut ttl, mut class) = (number(NumberField::Ttl), number(NumberField::Dscp) << 2);
    if goes_back {
        link[..12].rotate_left(6);
        ends.reverse();
        (ttl, class) = (TTL, 0);
    }
    let mut header = match packet.src.is_ipv4() {
        true => vec![0x45, class, 0, 0, 0, 0, 0x40, 0, ttl, packet.protocol, 0, 0],
        false => vec![0x60 | class >> 4, class << 4, 0, 0, 0, 0, packet.protocol, ttl],
    };
    header.extend(ends.map(octets).concat());
    if packet.src.is_ipv4() {
        put16(&mut header, 2, 20 + transport.len() as u16);
        let checksum = !sum(&[&header]);
        put16(&mut header, 10, checksum);
    } else {
        put16(&mut header, 4, transport.len() as u16);
    }
    [&link, &header, transport].concat()
}

fn port_unreachable(packet: &Packet, frame: &[u8]) -> Vec<u8> {
    let (protocol, start) = if packet.src.is_ipv4() { (1, [3, 3]) } else { (58, [1, 4]) };
    let (error, quoted) =
        (Packet { protocol, ..packet.clone() }, &frame[packet.ip_offset..packet.transport.end]);
    let mut icmp = [&start[..], &[0; 6], &quoted[..quoted.len().min(MAX_QUOTE_BYTES)]].concat();
    let pseudo = if packet.src.is_ipv4() { 0 } else { pseudo_header(&error, icmp.len()) };
    let checksum = !sum(&[&pseudo.to_be_bytes(), &icmp]);
    put16(&mut icmp, 2, checksum);
    framed(&error, frame, true, &icmp)
}

/// No error is answered, and nothing that many hosts would answer, or that names no one sender.
pub fn deserves_answer(packet: &Packet, frame: &[u8]) -> bool {
    let is_error = match (packet.class, packet.get(NumberField::IcmpType)) {
        (ProtocolClass::Icmp, Some(kind)) => ![8, 13].contains(&kind),
        (_, Some(kind)) => kind != 128,
        _ => packet.get(NumberField::TcpFlags).is_some_and(|flags| flags & u32::from(RST) != 0),
    };
    let is_of_group = goes_to_many(packet) || (frame[0] | frame[6]) & 1 != 0;
    let lacks_sender = source_is_impossible(packet) || packet.src.is_unspecified();
    !(is_error || is_of_group || lacks_sender || packet.later_fragment || packet.tiny_fragment)
}

/// When the answers so far are paid for: those to each group of sources, and with `None` all.
#[derive(Default)]
pub struct AnswerRates(HashMap<Option<usize>, Duration>);

impl AnswerRates {
    /// A source that floods uses up its group's half of the rate.
    fn allow(&mut self, packet: &Packet, time: Duration) -> bool {
        let source = octets(packet.src);
        let folded = Vec::from_iter(
            (0..8).map(|at| source.iter().skip(at).step_by(8).fold(0, |a, b| a ^ b)),
        );
        let group = usize::from(sum(&[&folded])) % ANSWER_GROUPS;
        let cost = Duration::from_nanos(ANSWER_NANOSECONDS);
        [(Some(group), 2 * cost), (None, cost)].into_iter().all(|(account, price)| {
            let paid_at = self.0.entry(account).or_default();
            let end = time.max(*paid_at) + price;
            let is_within = end <= time + cost * ANSWER_BURST as u32;
            *paid_at = if is_within { end } else { *paid_at };
            is_within
        })
    }
}

impl Run<'_> {
    pub(super) fn reject(&mut self, packet: &Packet) -> Decided {
        if deserves_answer(packet, &self.frame)
            && self.memory.answer_rates.allow(packet, self.arrival.time)
            && checksums_pass(packet, &self.frame)
        {
            self.notes.answer = Some(match packet.class {
                ProtocolClass::Tcp => self.reset(packet),
                _ => port_unreachable(packet, &self.frame),
            });
        }
        Err(DropReason::Reject)
    }

    /// The one that RFC 9293 gives for a segment of no connection.
    pub(super) fn reset(&self, packet: &Packet) -> Vec<u8> {
        let (tcp, reset) = (
            &self.frame[packet.transport.clone()],
            Outline { goes_back: true, ..Outline::default() },
        );
        let flags = be16(tcp, 12);
        let length = (tcp.len() - tcp_operators::header_length(tcp)) as u32
            + (flags & (SYN | FIN)).count_ones();
        let reset = match flags & ACK {
            0 => Outline {
                flags: RST | ACK,
                acknowledgment: be32(tcp, 4).wrapping_add(length),
                ..reset
            },
            _ => Outline {
                flags: RST,
                sequence: be32(tcp, 8).wrapping_add(self.notes.acknowledgment_shift),
                ..reset
            },
        };
        reset.frame(packet, &self.frame)
    }
}
