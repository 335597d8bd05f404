//! Floods against a server at 192.0.2.2 and 2001:db8::2, and the usual traffic that they hide among.
//!
//! The server has a web server on port 80, DNS for `example.org` on port 53, and a game.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use rand::RngExt;

use crate::packet::{ACK, ICMP, Packet, RST, SYN, TCP, UDP};
use crate::random::{Random, address_from};

pub const GAME: u16 = 27_015;
const A: u16 = 1;
const ANY: u16 = 255;

/// Makes the next packet of a flood that has lasted so long.
pub type Flood = fn(&mut Random, Duration) -> Packet;

/// The most common kinds come first.
pub const FLOODS: [(&str, Flood); 24] = [
    ("SYN", |random, _| Packet { flags: SYN, ..segment(random) }),
    ("ACK", |random, _| segment(random)),
    ("DNS reflection", |random, _| dns_reflection(random)),
    ("NTP reflection", |random, _| ntp_reflection(random)),
    ("random subdomains", |random, _| subdomain(random)),
    ("a marked payload", |random, _| marked(random, 0, b"\xff\xff\xff\xffTSource")),
    ("fragments", |random, _| fragment(random)),
    ("two at once", |random, _| match random.one_in(2) {
        true => {
            reflection(random, 1900, b"HTTP/1.1 200 OK\r\nCACHE-CONTROL: max-age=120\r\n".into())
        }
        false => marked(random, 4, b"\xde\xad\xbe\xef"),
    }),
    ("one that changes", |random, time| match time < CHANGES_AFTER {
        true => reflection(random, 11_211, b"\0\x01\0\0\0\x01\0\0VALUE a 0 1400\r\n".into()),
        false => marked(random, 20, b"changed"),
    }),
    ("SYN-ACK reflection", |random, _| Packet {
        flags: SYN | ACK,
        ports: (443, port(random)),
        ..segment(random)
    }),
    ("RST", |random, _| Packet { flags: RST, ..segment(random) }),
    ("SYN over IPv6", |random, _| {
        let src = address_from(0x2001_0db8 << 96 | random.0.random::<u128>() >> 32, true);
        Packet { src, dst: Packet::v6(TCP).dst, flags: SYN, ..segment(random) }
    }),
    ("SYN to all ports", |random, _| Packet {
        flags: SYN,
        ports: (port(random), port(random)),
        ..segment(random)
    }),
    ("pings", |random, _| Packet {
        protocol: ICMP,
        ports: (8, 0),
        id: random.0.random(),
        ..noise(random, 0)
    }),
    ("GRE", |random, _| Packet { protocol: 47, ..noise(random, 0) }),
    ("noise to all ports", |random, _| {
        let any = port(random);
        noise(random, any)
    }),
    ("noise to DNS", |random, _| noise(random, 53)),
    ("ANY queries", |random, _| datagram(random, 53, dns_message("example.org", ANY, None))),
    ("one source that plays the game", |random, _| {
        let payload = game_move(random);
        Packet { src: [203, 0, 113, 66].into(), ..datagram(random, GAME, payload) }
    }),
    ("reflection in the resolver's name", |random, _| Packet {
        src: RESOLVER,
        ..dns_reflection(random)
    }),
    ("SYNs, each with its victim's RST", |random, _| Packet {
        flags: SYN,
        src: [203, 0, 113, 9].into(),
        ..segment(random)
    }),
    ("any protocol", |random, _| Packet {
        protocol: 60 + random.below(190) as u8,
        ..noise(random, 0)
    }),
    ("junk in answered flows", |random, _| {
        let (src, payload) = ([203, 0, 113, random.below(20) as u8].into(), random.bytes(1200));
        Packet { src, ports: (5000, GAME), ..datagram(random, GAME, payload) }
    }),
    ("noise from usual and other sources", |random, _| match random.one_in(2) {
        true => noise(random, 53),
        false => Packet { src: [172, 16, 0, 1].into(), ..noise(random, 53) },
    }),
];

pub const CHANGES_AFTER: Duration = Duration::from_secs(3);
/// Whom the server asks for names.
pub const RESOLVER: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 53));

/// A query, or a response with a record of so many bytes.
pub fn dns_message(name: &str, kind: u16, answer: Option<usize>) -> Vec<u8> {
    let flags = if answer.is_some() { 0x8180 } else { 0x0100 };
    let mut message =
        [0x1234, flags, 1, answer.is_some().into(), 0, 0].map(u16::to_be_bytes).concat();
    for label in name.split('.').filter(|label| !label.is_empty()).chain([""]) {
        message.extend([label.len() as u8].iter().chain(label.as_bytes()));
    }
    message.extend([kind, 1].map(u16::to_be_bytes).concat());
    if let Some(bytes) = answer {
        message.extend([0xc00c, kind, 1, 0, 60, bytes as u16].map(u16::to_be_bytes).concat());
        message.resize(message.len() + bytes, b'x');
    }
    message
}

fn with_id(random: &mut Random, mut message: Vec<u8>) -> Vec<u8> {
    random.0.fill(&mut message[..2]);
    message
}

pub fn usual_query(random: &mut Random) -> Vec<u8> {
    let name =
        random.pick(&["example.org", "www.example.org", "mail.example.org", "static1.example.org"]);
    let message = dns_message(name, random.pick(&[A, A, 28, 15]), None);
    with_id(random, message)
}

pub fn game_move(random: &mut Random) -> Vec<u8> {
    let length = 30 + random.below(60);
    random.bytes(length)
}

fn port(random: &mut Random) -> u16 {
    random.0.random_range(1024..=u16::MAX)
}

/// From a forged source.
pub fn datagram(random: &mut Random, dst_port: u16, payload: Vec<u8>) -> Packet {
    let src = Ipv4Addr::from_bits(10 << 24 | random.0.random::<u32>() >> 8).into();
    Packet {
        src,
        ports: (port(random), dst_port),
        id: random.0.random(),
        payload,
        ..Packet::v4(UDP)
    }
}

fn segment(random: &mut Random) -> Packet {
    let [sequence, acknowledgment] = random.0.random();
    Packet { protocol: TCP, sequence, acknowledgment, ..datagram(random, 80, Vec::new()) }
}

fn noise(random: &mut Random, dst_port: u16) -> Packet {
    let length = 20 + random.below(400);
    let payload = random.bytes(length);
    datagram(random, dst_port, payload)
}

fn reflection(random: &mut Random, src_port: u16, payload: Vec<u8>) -> Packet {
    let src = [198, 18, random.below(8) as u8, random.0.random()].into();
    Packet { src, ports: (src_port, port(random)), ..datagram(random, 0, payload) }
}

fn dns_reflection(random: &mut Random) -> Packet {
    let message = dns_message("big.example.net", ANY, Some(900 + random.below(400)));
    let message = with_id(random, message);
    reflection(random, 53, message)
}

fn ntp_reflection(random: &mut Random) -> Packet {
    let payload =
        [&[0xd7, random.below(100) as u8, 3, 42, 0, 6, 0, 72][..], &random.bytes(432)].concat();
    let packet = reflection(random, 123, payload);
    Packet { ports: (123, GAME), ..packet }
}

fn subdomain(random: &mut Random) -> Packet {
    let label =
        String::from_iter((0..4 + random.below(9)).map(|_| random.0.random_range('a'..='z')));
    let message = with_id(random, dns_message(&format!("{label}.example.org"), A, None));
    datagram(random, 53, message)
}

/// Like a move of the game in all else.
fn marked(random: &mut Random, offset: usize, mark: &[u8]) -> Packet {
    let mut payload = game_move(random);
    payload[offset..][..mark.len()].copy_from_slice(mark);
    datagram(random, GAME, payload)
}

fn fragment(random: &mut Random) -> Packet {
    let (offset, payload) = (random.pick(&[0, 185, 370]), random.bytes(1000));
    Packet { fragment: Some((offset, offset < 370)), ..datagram(random, GAME, payload) }
}
