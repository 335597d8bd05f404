//! The keywords for buffers that are no one protocol's own, and the transforms.

use sanitizer_protocols::Keyword::Sticky;

use super::Keyword::{self, Declared, Inspect, Valued};
use super::Table;
use super::content::{bare_pattern, hexadecimal};
use crate::draft::Draft;
use crate::values::{Parsed, choice, expected, unquoted};
use crate::{Buffer, Content, Direction, Operation, Transform};

pub const KEYWORDS: Table = &[
    ("file_data", Declared(Sticky(Buffer::FILE_DATA))),
    ("raw_data", Declared(Sticky(Buffer::PAYLOAD))),
    ("filename", Inspect(file_name)),
    ("fileext", Inspect(file_extension)),
    ("compress_whitespace", Keyword::Transform(Transform::CompressWhitespace)),
    ("dotprefix", Keyword::Transform(Transform::DotPrefix)),
    ("header_lowercase", Keyword::Transform(Transform::HeaderLowercase)),
    ("strip_pseudo_headers", Keyword::Transform(Transform::StripPseudoHeaders)),
    ("strip_whitespace", Keyword::Transform(Transform::StripWhitespace)),
    ("to_lowercase", Keyword::Transform(Transform::Lowercase)),
    ("to_md5", Keyword::Transform(Transform::Md5)),
    ("to_sha1", Keyword::Transform(Transform::Sha1)),
    ("to_sha256", Keyword::Transform(Transform::Sha256)),
    ("to_uppercase", Keyword::Transform(Transform::Uppercase)),
    ("url_decode", Keyword::Transform(Transform::UrlDecode)),
    ("xor", Valued(xor)),
];

/// A direction after the buffer's name is one for the whole rule.
pub fn sticky(draft: &mut Draft, buffer: Buffer, value: &str) -> Parsed {
    if !value.is_empty() {
        let directions = [("to_server", Direction::ToServer), ("to_client", Direction::ToClient)];
        let direction = choice(value, &directions)?;
        if *draft.signature.flow.direction.get_or_insert(direction) != direction {
            return Err(format!("{value} contradicts what the rule says before it"));
        }
    }
    draft.inspections.select(buffer);
    Ok(())
}

fn file_name(draft: &mut Draft, value: &str) -> Parsed {
    let content = Content { nocase: true, ..bare_pattern(value)? };
    draft.inspections.push_aside(Buffer::FILE_NAME, Operation::Content(content));
    Ok(())
}

fn file_extension(draft: &mut Draft, value: &str) -> Parsed {
    let mut content = Content { nocase: true, ends_with: true, ..bare_pattern(value)? };
    content.bytes.insert(0, b'.');
    draft.inspections.push_aside(Buffer::FILE_NAME, Operation::Content(content));
    Ok(())
}

fn xor(draft: &mut Draft, value: &str) -> Parsed {
    let mut key = Vec::new();
    hexadecimal(unquoted(value), &mut key)?;
    if key.is_empty() {
        return Err(expected("a key in hexadecimal", value));
    }
    draft.inspections.transform(Transform::Xor(key))
}
