//! Every ET Open rule that the kernel has a say in, with its contents spread over segments.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use sanitizer_signatures::{
    AppProtocol, Direction, Endpoint, Signature, Value, Variables, files, load,
};
use sanitizer_tests::conversation::{CLIENT, Conversation, SERVER};
use sanitizer_tests::data;
use sanitizer_tests::packet::{Packet, TCP};
use sanitizer_tests::random::Random;

use super::{compare, filler, in_turn, seeds, send_in_pieces};
use sanitizer_tests::protocols::{FTP, HTTP, SMB, SMTP};

/// A body has to be this long before the kernel passes any of it.
const INSPECTED_BODY_BYTES: usize = 110 << 10;

/// An address and a port that fit, and are not those of `other`.
fn end(endpoint: &Endpoint, other: Option<IpAddr>) -> Option<SocketAddr> {
    let usual = ["10.1.0.1", "10.1.0.2", "198.51.100.1"].map(|it| it.parse().unwrap());
    let listed = endpoint.addresses.v4.ranges().iter().map(|it| IpAddr::from(it.0.to_be_bytes()));
    let mut addresses = usual.into_iter().chain(listed);
    let address = addresses.find(|&it| endpoint.addresses.contains(it) && Some(it) != other)?;
    let listed = endpoint.ports.ranges().iter().map(|range| range.1);
    let port = [40_000].into_iter().chain(listed).find(|&it| endpoint.ports.contains(it))?;
    Some(SocketAddr::new(address, port))
}

/// Its contents in their order, as far apart as it allows, and now and then a forbidden one.
fn message(signature: &Signature, random: &mut Random) -> Vec<u8> {
    let number = |value: Option<Value>| value.and_then(Value::number).map(|it| it.max(0) as usize);
    let mut message = Vec::new();
    for content in signature.payload().into_iter().flat_map(|it| it.contents()) {
        let slack = number(content.depth.or(content.within));
        let slack = slack.map(|reach| reach.saturating_sub(content.bytes.len()).min(3500));
        let gap = slack.map_or(random.pick(&[0, 100, 1500, 3500]), |it| random.below(it + 1));
        if content.negated && random.one_in(3) {
            message.splice(0..0, [content.bytes.clone(), filler(random, gap)].concat());
        } else if !content.negated {
            let start = match content.is_relative() {
                true => message.len() + number(content.distance).unwrap_or(0) + gap,
                false if slack.is_some() => number(content.offset).unwrap_or(0) + gap,
                false => message.len().max(number(content.offset).unwrap_or(0)) + gap,
            };
            let end = start + content.bytes.len();
            message.extend(filler(random, end.saturating_sub(message.len())));
            message[start..end].copy_from_slice(&content.bytes);
        }
    }
    let trail = random.pick(&[0, 0, 30, 2000]) + usize::from(message.is_empty());
    [message, filler(random, trail)].concat()
}

/// The first messages, after which the kernel can take the flow over.
fn opening(
    application: Option<AppProtocol>,
    side: usize,
    random: &mut Random,
) -> Vec<(usize, Vec<u8>)> {
    let first: &[u8] = match application {
        Some(HTTP) => {
            let body = filler(random, INSPECTED_BODY_BYTES);
            let request = b"PUT / HTTP/1.1\r\nContent-Length: 99999999\r\n\r\n".to_vec();
            let response = b"HTTP/1.1 200 OK\r\n\r\n".to_vec();
            return vec![(CLIENT, request), (SERVER, response), (side, body)];
        }
        Some(SMB) => b"\0\0\0\x40\xfeSMB\x40\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0",
        Some(SMTP) => b"EHLO a\r\n",
        Some(FTP) => b"USER a\r\n",
        _ => b"\xff\xff\xff\xff",
    };
    let chat = [SERVER, CLIENT].repeat(4).into_iter().map(|side| (side, filler(random, 200)));
    [(CLIENT, first.to_vec())].into_iter().chain(chat).collect()
}

#[test]
fn each_rule_alerts_the_same() {
    let Some(folder) = data::public("rules").into_iter().find(|it| it.ends_with("et-open")) else {
        return;
    };
    let sources = files::read(std::slice::from_ref(&folder)).unwrap();
    let signatures = load(&sources, &Variables::default()).signatures;
    let mut alike: BTreeMap<_, Vec<_>> = BTreeMap::new();
    // The parsers see every byte that the other rules are about.
    let raw = signatures.iter().filter(|it| it.payload().is_some() && !it.needs_parser());
    for signature in raw.filter(|it| it.protocol.covers(TCP, false)) {
        let Some(source) = end(&signature.source, None) else { continue };
        let Some(destination) = end(&signature.destination, Some(source.ip())) else { continue };
        let side = usize::from(signature.flow.direction == Some(Direction::ToClient));
        let mut ends = [source, destination];
        ends.rotate_left(side);
        alike.entry((ends, side, signature.applications.first())).or_default().push(signature);
    }
    let planted: usize = alike.values().map(Vec::len).sum();

    for seed in 0..seeds() {
        let (mut random, mut flows) = (Random::new(seed), Vec::new());
        for (&([client, server], side, application), signatures) in &alike {
            let together = if application == Some(HTTP) { 40 } else { 4 };
            for signatures in signatures.chunks(together) {
                // Each flow has a VLAN to itself, since a rule may name both ports.
                let number = flows.len() as u16;
                let mut flow = Conversation::open(Packet {
                    ports: (client.port(), server.port()),
                    vlans: vec![1 + number],
                    ..Packet::new(TCP, client.ip(), server.ip())
                });
                for (side, message) in opening(application, side, &mut random) {
                    message.chunks(30_000).for_each(|piece| flow.send(side, piece));
                }
                for signature in signatures {
                    flow.send(1 - side, &filler(&mut random, 100));
                    let message = message(signature, &mut random);
                    send_in_pieces(&mut flow, side, &message, &mut random);
                }
                flows.push(flow.close());
            }
        }
        let describe = |sid| format!("seed {seed}, sid {sid}");
        let (all, unseen) =
            compare(&in_turn(&flows), &folder, "", &["", "--answer-delay 30"], describe);
        let alerting = all.by_sid().len();
        assert!(alerting > planted / 3, "only {alerting} of {planted} rules have matched");
        assert!(unseen > 0.2, "only {unseen} of the packets have stayed in the kernel");
    }
}
