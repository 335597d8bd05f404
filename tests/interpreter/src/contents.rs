//! What follows the transport header: `payload`, `dns` and `drop_malformed_dns`.

use sanitizer_abi::ProtocolClass;
use sanitizer_policy::{Dns, Match, NumberField};

use super::be16;
use super::packet::Packet;

const HEADER_BYTES: usize = 12;
const RESPONSE: u16 = 0x8000;
const TRUNCATED: u16 = 0x0200;

/// `None` for a packet without a transport header that is known.
pub fn payload(packet: &Packet, frame: &[u8]) -> Option<Vec<u8>> {
    let transport = &frame[packet.transport.clone()];
    packet.get(NumberField::SrcPort).or(packet.get(NumberField::IcmpType))?;
    let (start, end) = match (packet.class, packet.get(NumberField::UdpLength)) {
        (ProtocolClass::Tcp, _) => (usize::from(transport[12] >> 4) * 4, transport.len()),
        (ProtocolClass::Sctp, _) => (12, transport.len()),
        (_, Some(length @ 1..)) => (8, transport.len().min(length as usize)),
        _ => (8, transport.len()),
    };
    Some(transport.get(start..end).unwrap_or_default().to_vec())
}

struct Question {
    /// In lower case.
    labels: Vec<Vec<u8>>,
    kind: u32,
    bytes: usize,
}

fn question(message: &[u8]) -> Option<Question> {
    let (body, mut labels, mut at) = (&message[HEADER_BYTES..], Vec::new(), 0);
    while let length @ 1.. = usize::from(*body.get(at)?) {
        labels
            .push(body.get(at + 1..at + 1 + length).filter(|_| length < 64)?.to_ascii_lowercase());
        at += 1 + length;
    }
    let tail = body.get(at + 1..at + 5).filter(|_| be16(message, 4) > 0 && at < 255)?;
    Some(Question { labels, kind: be16(tail, 0).into(), bytes: at + 5 })
}

fn has_dns_port(packet: &Packet) -> bool {
    [NumberField::SrcPort, NumberField::DstPort].iter().any(|&field| packet.get(field) == Some(53))
}

pub fn matches(matches: &Match, packet: &Packet) -> bool {
    let Some(payload) = &packet.payload else { return !matches.has_contents() };
    let holds = |wanted: &sanitizer_policy::Payload| {
        wanted.bytes().iter().enumerate().all(|(index, byte)| {
            let mask = wanted.mask.as_ref().map_or(0xff, |mask| mask[index]);
            payload.get(wanted.offset as usize + index).is_some_and(|own| (own ^ byte) & mask == 0)
        })
    };
    matches.payloads.as_ref().is_none_or(|all| all.iter().any(holds))
        && (!matches.implies_dns_port() || has_dns_port(packet))
        && matches
            .dns
            .as_ref()
            .is_none_or(|dns| packet.class == ProtocolClass::Udp && asks(dns, payload))
}

fn asks(dns: &Dns, message: &[u8]) -> bool {
    if message.len() < HEADER_BYTES || dns.response == Some(be16(message, 2) & RESPONSE == 0) {
        return false;
    }
    let labels = |name: &String| {
        let all = name.split('.').filter(|label| !label.is_empty());
        Vec::from_iter(all.map(|label| label.to_ascii_lowercase().into_bytes()))
    };
    question(message).map_or(!dns.needs_question(), |question| {
        (dns.types.is_empty() || dns.types.contains(&question.kind))
            && (dns.names.is_empty()
                || dns.names.iter().any(|it| question.labels.ends_with(&labels(it))))
            && dns.except.iter().all(|it| question.labels != labels(it))
    })
}

pub fn is_malformed_dns(packet: &Packet) -> bool {
    let is_dns = packet.class == ProtocolClass::Udp && has_dns_port(packet) && !packet.fragment;
    packet.payload.as_ref().is_some_and(|message| is_dns && !is_sound(message))
}

fn is_sound(message: &[u8]) -> bool {
    if message.len() < HEADER_BYTES {
        return false;
    }
    let [flags, questions, answers, authorities, additional] =
        [2, 4, 6, 8, 10].map(|at| be16(message, at));
    let (opcode, question) = (flags >> 11 & 0xf, question(message));
    let records: usize = [answers, authorities, additional].map(usize::from).iter().sum();
    let asks_nothing = opcode == 0 && flags & RESPONSE == 0 && questions == 0 && additional == 0;
    [0, 1, 2, 4, 5].contains(&opcode)
        && questions == u16::from(question.is_some())
        && !asks_nothing
        && (flags & TRUNCATED != 0
            || HEADER_BYTES + question.map_or(0, |it| it.bytes) + 11 * records <= message.len())
}
