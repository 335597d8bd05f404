//! Users' text: reading it as editors save it, and showing it so that it stays text.

use std::borrow::Cow;

/// Bytes that are not text.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Undecodable {
    #[error("line {line} is not UTF-8; save the file as UTF-8")]
    NotUtf8 { line: usize },
    #[error("the file begins as UTF-16 but does not go on so; save it as UTF-8")]
    NotUtf16,
}

/// Decodes UTF-8 or UTF-16, with or without a byte-order mark.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Undecodable> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| match bytes.as_chunks() {
        (pairs, []) => char::decode_utf16(pairs.iter().copied().map(unit))
            .collect::<Result<String, _>>()
            .map(Cow::Owned)
            .map_err(|_| Undecodable::NotUtf16),
        _ => Err(Undecodable::NotUtf16),
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] | rest @ [1..=0x7f, 0, ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] | rest @ [0, 1..=0x7f, ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => {
            str::from_utf8(rest).map(Cow::Borrowed).map_err(|error| {
                let line = rest[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
                Undecodable::NotUtf8 { line }
            })
        }
    }
}

/// Like [`decode`], but a line that is not UTF-8 is read as Windows-1252. This is for files that
/// are pieced together from many authors' lines, where one stray byte must not lose the rest.
pub fn decode_mixed(bytes: &[u8]) -> Result<Cow<'_, str>, Undecodable> {
    const FROM_0X80: &str = "€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8d}Ž\u{8f}\u{90}‘’“”•–—˜™š›œ\u{9d}žŸ";
    let legacy = |&byte: &u8| {
        let special = byte.checked_sub(0x80).and_then(|index| FROM_0X80.chars().nth(index.into()));
        special.unwrap_or(byte.into())
    };
    let line = |line| match str::from_utf8(line) {
        Ok(line) => Cow::Borrowed(line),
        Err(_) => line.iter().map(legacy).collect(),
    };
    match decode(bytes) {
        Err(Undecodable::NotUtf8 { .. }) => {
            let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
            Ok(Cow::Owned(bytes.split_inclusive(|&byte| byte == b'\n').map(line).collect()))
        }
        decoded => decoded,
    }
}

/// Whether a terminal would act on this character, or reorder the text around it.
pub fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text with escapes in place of whatever a terminal would act on.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// The text in quotes for a message: escaped, and cut if it is long.
pub fn quoted(text: &str) -> String {
    const LONGEST: usize = 100;
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_gives_the_same_text() {
        let text = "{\"site\": \"Zürich\"}";
        for mark in ["", "\u{feff}"] {
            let marked = format!("{mark}{text}");
            let little = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [marked.into_bytes(), little, big] {
                assert_eq!(decode(&bytes).unwrap(), text);
            }
        }
    }

    #[test]
    fn a_legacy_encoding_is_refused_with_its_line() {
        assert_eq!(decode(b"{\n\"Z\xfcrich\""), Err(Undecodable::NotUtf8 { line: 2 }));
    }

    #[test]
    fn mixed_text_is_decoded_line_by_line() {
        let text = decode_mixed(b"Z\xc3\xbcrich\n\x93Z\xfcrich\x94 \x80\x9f").unwrap();
        assert_eq!(text, "Zürich\n“Zürich” €Ÿ");
    }

    #[test]
    fn terminal_controls_are_escaped_and_letters_are_not() {
        assert_eq!(printable("é\x1b[2J\n\u{9b}\u{202e}"), r"é\u{1b}[2J\n\u{9b}\u{202e}");
    }
}
