//! The first two flights of a TLS 1.2 handshake.

use sanitizer_protocols::{Buffer, tls};
use sanitizer_signatures::Direction::{self, ToClient, ToServer};

use super::{Buffers, Messages, with_length};

const SEQUENCE: u8 = 0x30;
const SET: u8 = 0x31;
const INTEGER: u8 = 0x02;
const BIT_STRING: u8 = 0x03;
const OBJECT_ID: u8 = 0x06;
const UTF8_STRING: u8 = 0x0c;
const UTC_TIME: u8 = 0x17;

/// A server's `payload` goes in its certificate, and a client's in an extension.
pub fn messages(direction: Direction, buffers: Buffers, payload: &[u8]) -> Messages {
    let get = |buffer: Buffer| buffers.get(&buffer).map_or(&[][..], Vec::as_slice);
    let payload = |way| if way == direction { payload } else { &[] };
    let hello = |choices: &[u8], extensions: &[u8]| {
        [&[3, 3][..], &[7; 32], &[0], choices, &with_length(2, extensions)].concat()
    };
    let name = Some(get(tls::SNI)).filter(|name| !name.is_empty()).unwrap_or(b"example.org");
    let name = with_length(2, &[vec![0], with_length(2, name)].concat());
    let extensions =
        [vec![0, 0], with_length(2, &name), vec![0, 35], with_length(2, payload(ToServer))]
            .concat();
    let certificate = certificate(
        get(tls::CERTIFICATE_SERIAL),
        [get(tls::CERTIFICATE_ISSUER), get(tls::CERTIFICATE_SUBJECT)],
        &[get(tls::CERTIFICATES), payload(ToClient)].concat(),
    );
    let answer = [
        record(2, &hello(&[0, 0x2f, 0], &[0xff, 1, 0, 1, 0])),
        record(11, &with_length(3, &with_length(3, &certificate))),
        record(14, &[]),
    ];
    let offer = record(1, &hello(&[0, 2, 0, 0x2f, 1, 0], &extensions));
    vec![(ToServer, offer), (ToClient, answer.concat())]
}

fn record(kind: u8, body: &[u8]) -> Vec<u8> {
    [vec![22, 3, 3], with_length(2, &[vec![kind], with_length(3, body)].concat())].concat()
}

fn der(tag: u8, content: &[u8]) -> Vec<u8> {
    match content.len() {
        0..0x80 => [vec![tag], with_length(1, content)].concat(),
        0x80..0x100 => [vec![tag, 0x81], with_length(1, content)].concat(),
        _ => [vec![tag, 0x82], with_length(2, content)].concat(),
    }
}

fn certificate(serial: &[u8], [issuer, subject]: [&[u8]; 2], key: &[u8]) -> Vec<u8> {
    let serial = hex::decode(String::from_utf8_lossy(serial).replace(':', ""));
    let serial = serial.ok().filter(|bytes| !bytes.is_empty()).unwrap_or(vec![1]);
    let algorithm = der(SEQUENCE, &der(OBJECT_ID, b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0b"));
    let bits = |bytes: &[u8]| der(BIT_STRING, &[&[0], bytes].concat());
    let signed = [
        der(INTEGER, &serial),
        algorithm.clone(),
        name(issuer),
        der(SEQUENCE, &[b"200101000000Z", b"400101000000Z"].map(|it| der(UTC_TIME, it)).concat()),
        name(subject),
        der(SEQUENCE, &[algorithm.clone(), bits(key)].concat()),
    ];
    der(SEQUENCE, &[der(SEQUENCE, &signed.concat()), algorithm, bits(b"signature")].concat())
}

/// Encodes `C=LT, CN=name`. Text without a known attribute becomes a common name.
fn name(text: &[u8]) -> Vec<u8> {
    const ATTRIBUTES: [(&str, u8); 6] =
        [("CN=", 3), ("C=", 6), ("L=", 7), ("ST=", 8), ("O=", 10), ("OU=", 11)];
    let attribute = |part: &str| {
        let known = ATTRIBUTES.iter().find_map(|&(key, id)| Some((id, part.strip_prefix(key)?)));
        let (id, value) = known.unwrap_or((3, part));
        let pair = [der(OBJECT_ID, &[0x55, 4, id]), der(UTF8_STRING, value.as_bytes())];
        der(SET, &der(SEQUENCE, &pair.concat()))
    };
    let text = String::from_utf8_lossy(text);
    der(SEQUENCE, &text.split(", ").flat_map(attribute).collect::<Vec<_>>())
}
