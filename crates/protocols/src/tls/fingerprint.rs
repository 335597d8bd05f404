//! The fingerprints of a hello: JA3, JA3S and JA4.

use std::fmt::Write;

use md5::{Digest, Md5};
use sha2::Sha256;

use super::hello::{ALPN, Hello, SERVER_NAME};
use crate::Direction::ToServer;

const SUPPORTED_GROUPS: u16 = 10;
const POINT_FORMATS: u16 = 11;
const SIGNATURE_ALGORITHMS: u16 = 13;

/// The meaningless values of RFC 8701, which clients choose at random.
pub(super) fn is_grease(value: u16) -> bool {
    let [high, low] = value.to_be_bytes();
    high == low && low & 0x0f == 0x0a
}

fn without_grease(values: impl IntoIterator<Item = u16>) -> impl Iterator<Item = u16> {
    values.into_iter().filter(|&value| !is_grease(value))
}

#[derive(serde::Serialize)]
pub(crate) struct Ja3 {
    pub hash: String,
    pub string: String,
}

impl Ja3 {
    pub fn of(hello: &Hello) -> Self {
        let mut string = String::with_capacity(256);
        add_list(&mut string, [hello.legacy_version()]);
        add_list(&mut string, hello.ciphers());
        add_list(&mut string, hello.extensions().map(|(kind, _)| kind));
        if hello.direction == ToServer {
            add_list(&mut string, hello.list(SUPPORTED_GROUPS, 2).u16s());
            add_list(&mut string, hello.list(POINT_FORMATS, 1).0.iter().map(|&it| it.into()));
        }
        string.pop();
        Self { hash: hex::encode(Md5::digest(&string)), string }
    }
}

/// Adds `1-2-3,`.
fn add_list(ja3: &mut String, values: impl IntoIterator<Item = u16>) {
    for value in without_grease(values) {
        write!(ja3, "{value}-").expect("a string has room");
    }
    if ja3.ends_with('-') {
        ja3.pop();
    }
    ja3.push(',');
}

/// Of a client's hello over TCP.
pub(super) fn ja4(hello: &Hello) -> String {
    let mut ciphers = Vec::from_iter(without_grease(hello.ciphers()));
    let mut extensions = Vec::from_iter(without_grease(hello.extensions().map(|(kind, _)| kind)));
    let version = match hello.versions().max().unwrap_or(hello.legacy_version()) {
        0x0304 => "13",
        0x0303 => "12",
        0x0302 => "11",
        0x0301 => "10",
        0x0300 => "s3",
        0x0002 => "s2",
        _ => "00",
    };
    let target = if extensions.contains(&SERVER_NAME) { 'd' } else { 'i' };
    let [cipher_count, extension_count] = [&ciphers, &extensions].map(|it| it.len().min(99));
    let [first, last] = ends_of(hello.protocols().next().unwrap_or_default());

    extensions.retain(|kind| ![SERVER_NAME, ALPN].contains(kind));
    ciphers.sort_unstable();
    extensions.sort_unstable();
    let algorithms = Vec::from_iter(without_grease(hello.list(SIGNATURE_ALGORITHMS, 2).u16s()));
    let (ciphers, rest) = (short_hash(&[&ciphers]), short_hash(&[&extensions, &algorithms]));
    format!("t{version}{target}{cipher_count:02}{extension_count:02}{first}{last}_{ciphers}_{rest}")
}

/// The first and last character of a protocol's name, or of its hexadecimal form.
fn ends_of(name: &[u8]) -> [char; 2] {
    let (Some(&first), Some(&last)) = (name.first(), name.last()) else { return ['0'; 2] };
    match first.is_ascii_alphanumeric() && last.is_ascii_alphanumeric() {
        true => [first, last].map(char::from),
        false => [first >> 4, last & 0xf].map(|it| char::from_digit(it.into(), 16).unwrap_or('0')),
    }
}

/// Of `0001,0002_0003`, or zeros if the first list is empty. As in Suricata, the `_` stays before
/// a second list that is empty.
fn short_hash(lists: &[&[u16]]) -> String {
    const BYTES: usize = 6;
    if lists[0].is_empty() {
        return hex::encode([0; BYTES]);
    }
    let mut text = Vec::with_capacity(256);
    for list in lists {
        for value in *list {
            let mut digits = *b"0000,";
            hex::encode_to_slice(value.to_be_bytes(), &mut digits[..4]).expect("two bytes fit");
            text.extend(digits);
        }
        text.pop_if(|last| *last == b',');
        text.push(b'_');
    }
    hex::encode(&Sha256::digest(&text[..text.len() - 1])[..BYTES])
}
