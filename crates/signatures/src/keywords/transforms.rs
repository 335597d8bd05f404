//! The transforms.

use super::Keyword::{self, Valued};
use super::Table;
use super::content::hexadecimal;
use crate::draft::Draft;
use crate::values::{Parsed, choice, expected, number, quantity, settings, unquoted};
use crate::{Base64Mode, Transform};

pub const KEYWORDS: Table = &[
    ("compress_whitespace", Keyword::Transform(Transform::CompressWhitespace)),
    ("domain", Keyword::Transform(Transform::Domain)),
    ("dotprefix", Keyword::Transform(Transform::DotPrefix)),
    ("from_base64", Valued(from_base64)),
    (
        "gunzip",
        Valued(|draft, value| draft.inspections.transform(Transform::Gunzip(most_bytes(value)?))),
    ),
    ("header_lowercase", Keyword::Transform(Transform::HeaderLowercase)),
    ("strip_pseudo_headers", Keyword::Transform(Transform::StripPseudoHeaders)),
    ("strip_whitespace", Keyword::Transform(Transform::StripWhitespace)),
    ("tld", Keyword::Transform(Transform::Suffix)),
    ("to_lowercase", Keyword::Transform(Transform::Lowercase)),
    ("to_md5", Keyword::Transform(Transform::Md5)),
    ("to_sha1", Keyword::Transform(Transform::Sha1)),
    ("to_sha256", Keyword::Transform(Transform::Sha256)),
    ("to_uppercase", Keyword::Transform(Transform::Uppercase)),
    ("url_decode", Keyword::Transform(Transform::UrlDecode)),
    ("xor", Valued(xor)),
    (
        "zlib_deflate",
        Valued(|draft, value| draft.inspections.transform(Transform::Inflate(most_bytes(value)?))),
    ),
];

fn xor(draft: &mut Draft, value: &str) -> Parsed {
    let mut key = Vec::new();
    hexadecimal(unquoted(value), &mut key)?;
    if key.is_empty() {
        return Err(expected("a key in hexadecimal", value));
    }
    draft.inspections.transform(Transform::Xor(key))
}

fn from_base64(draft: &mut Draft, value: &str) -> Parsed {
    const MODES: &[(&str, Base64Mode)] = &[
        ("rfc4648", Base64Mode::Ends),
        ("rfc2045", Base64Mode::Skipped),
        ("strict", Base64Mode::Strict),
    ];
    let [length, offset, mode] = settings(value, ["bytes", "offset", "mode"])?;
    let size = |text: Option<&str>| text.map_or(Ok(0), |it| number(it, 0..=usize::from(u16::MAX)));
    draft.inspections.transform(Transform::FromBase64 {
        offset: size(offset)?,
        length: Some(size(length)?).filter(|&length| length > 0).unwrap_or(usize::MAX),
        mode: mode.map_or(Ok(Base64Mode::Ends), |mode| choice(mode, MODES))?,
    })
}

/// The `max-size` of a decompression.
fn most_bytes(value: &str) -> Parsed<usize> {
    const DEFAULT: u64 = 1_024;
    const LARGEST: u64 = 10 << 20;
    let [size] = settings(value, ["max-size"])?;
    match size.map_or(Ok(DEFAULT), |size| quantity(size, LARGEST))? {
        0 => Err("max-size must be at least 1".into()),
        size => Ok(size as usize),
    }
}
