//! Changes to a buffer before it is searched.

use std::borrow::Cow;
use std::io::Read;

use flate2::bufread::{GzDecoder, ZlibDecoder};
use sanitizer_protocols::is_space;
use sanitizer_signatures::Transform;
use sha2::Digest;

use super::{Regexes, base64};

pub fn transform<'a>(
    bytes: &'a [u8],
    transforms: &[Transform],
    regexes: &Regexes,
) -> Cow<'a, [u8]> {
    let step = |bytes: Cow<'a, [u8]>, transform| apply(&bytes, transform, regexes).into();
    transforms.iter().fold(bytes.into(), step)
}

fn apply(bytes: &[u8], transform: &Transform, regexes: &Regexes) -> Vec<u8> {
    let lines = || bytes.split_inclusive(|&byte| byte == b'\n');
    match transform {
        Transform::DotPrefix => [b".", bytes].concat(),
        Transform::StripWhitespace => bytes.iter().copied().filter(|&it| !is_space(it)).collect(),
        Transform::CompressWhitespace => {
            let mut compressed = bytes.to_vec();
            compressed.dedup_by(|later, kept| is_space(*later) && is_space(*kept));
            compressed
        }
        Transform::Lowercase => bytes.to_ascii_lowercase(),
        Transform::Uppercase => bytes.to_ascii_uppercase(),
        Transform::HeaderLowercase => {
            let mut headers = bytes.to_vec();
            for line in headers.split_mut(|&byte| byte == b'\n') {
                let colon = memchr::memchr(b':', line).unwrap_or(line.len());
                line[..colon].make_ascii_lowercase();
            }
            headers
        }
        Transform::StripPseudoHeaders => {
            lines().filter(|line| !line.starts_with(b":")).flatten().copied().collect()
        }
        Transform::UrlDecode => url_decode(bytes),
        Transform::Md5 => md5::Md5::digest(bytes).to_vec(),
        Transform::Sha1 => sha1::Sha1::digest(bytes).to_vec(),
        Transform::Sha256 => sha2::Sha256::digest(bytes).to_vec(),
        Transform::Xor(key) => bytes.iter().zip(key.iter().cycle()).map(|(a, b)| a ^ b).collect(),
        Transform::Domain | Transform::Suffix => {
            part_of_name(bytes, transform).unwrap_or_default().to_vec()
        }
        &Transform::FromBase64 { offset, length, mode } => {
            base64::decode(bytes, offset, length, mode).unwrap_or_else(|| bytes.to_vec())
        }
        Transform::Gunzip(most) => expand(GzDecoder::new(bytes), *most),
        Transform::Inflate(most) => expand(ZlibDecoder::new(bytes), *most),
        Transform::Capture(regex) => {
            let captures = regexes.compiled(regex).and_then(|it| it.captures(bytes).ok()?);
            captures.and_then(|it| it.get(1)).map_or(bytes, |it| it.as_bytes()).to_vec()
        }
    }
}

/// The list is in lower case, and the part keeps the name's.
fn part_of_name<'a>(name: &'a [u8], transform: &Transform) -> Option<&'a [u8]> {
    let lower = name.to_ascii_lowercase();
    let length = match transform {
        Transform::Domain => psl::domain(&lower)?.as_bytes().len(),
        _ => psl::suffix(&lower)?.as_bytes().len(),
    };
    name.get(name.len() - length..)
}

/// What comes before an error counts, since a buffer may end before its data does.
fn expand(decoder: impl Read, most: usize) -> Vec<u8> {
    let mut expanded = Vec::new();
    _ = decoder.take(most as u64).read_to_end(&mut expanded);
    expanded
}

fn url_decode(mut bytes: &[u8]) -> Vec<u8> {
    let digit = |byte: Option<&u8>| char::from(*byte?).to_digit(16);
    let mut decoded = Vec::with_capacity(bytes.len());
    while let Some((&first, rest)) = bytes.split_first() {
        let escape = || Some((digit(rest.first())? << 4 | digit(rest.get(1))?) as u8);
        let (byte, length) = match first {
            b'%' => escape().map_or((first, 1), |byte| (byte, 3)),
            b'+' => (b' ', 1),
            _ => (first, 1),
        };
        decoded.push(byte);
        bytes = &bytes[length..];
    }
    decoded
}
