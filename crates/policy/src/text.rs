//! Users' text: reading it as editors save it, and showing it so that it stays text.

use std::borrow::Cow;
use std::io::Read;

/// Why a file gives no text.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Unreadable(#[from] std::io::Error),
    #[error("it is larger than the limit of {} MiB", .limit >> 20)]
    TooLarge { limit: u64 },
    #[error(transparent)]
    NotText(#[from] Undecodable),
}

/// Bytes that are not text.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Undecodable {
    #[error("line {line} is not UTF-8; save the file as UTF-8")]
    NotUtf8 { line: usize },
    #[error("the file begins as UTF-16 but does not go on so; save it as UTF-8")]
    NotUtf16,
    #[error(
        "line {line} has a NUL byte, so this is not plain text; unpack it, or save it as text in UTF-8"
    )]
    Binary { line: usize },
}

/// Reads a file to its end, unless that lies beyond `limit` bytes.
pub fn read_bytes(file: impl Read, limit: u64) -> Result<Vec<u8>, Error> {
    let (mut file, mut bytes) = (file.take(limit), Vec::new());
    file.read_to_end(&mut bytes)?;
    file.set_limit(1);
    if bytes.len() as u64 == limit && file.read_to_end(&mut Vec::new())? > 0 {
        return Err(Error::TooLarge { limit });
    }
    Ok(bytes)
}

/// Decodes UTF-8 or UTF-16, with or without a byte-order mark.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Undecodable> {
    match bytes {
        [0xff, 0xfe, rest @ ..] | rest @ [1..=0x7f, 0, ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] | rest @ [0, 1..=0x7f, ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => {
            check_plain(rest)?;
            let not_utf8 = |offset| Undecodable::NotUtf8 { line: line_of(rest, offset) };
            str::from_utf8(rest).map(Cow::Borrowed).map_err(|error| not_utf8(error.valid_up_to()))
        }
    }
}

/// Like [`decode`], but a line that is not UTF-8 is read as Windows-1252. This is for files that
/// are pieced together from many authors' lines, where one stray byte must not lose the rest.
pub fn decode_mixed(bytes: &[u8]) -> Result<Cow<'_, str>, Undecodable> {
    const FROM_0X80: &str = "€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8d}Ž\u{8f}\u{90}‘’“”•–—˜™š›œ\u{9d}žŸ";
    match decode(bytes) {
        Err(Undecodable::NotUtf8 { .. }) => {}
        decoded => return decoded,
    }
    let legacy: Vec<_> = ('\0'..'\u{80}').chain(FROM_0X80.chars()).chain('\u{a0}'..='ÿ').collect();
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let growth = 2 * bytes.iter().filter(|byte| !byte.is_ascii()).count();
    let mut text = String::with_capacity(bytes.len() + growth);
    for line in bytes.split_inclusive(|&byte| byte == b'\n') {
        match str::from_utf8(line) {
            Ok(line) => text.push_str(line),
            Err(_) => text.extend(line.iter().map(|&byte| legacy[usize::from(byte)])),
        }
    }
    Ok(Cow::Owned(text))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<Cow<'_, str>, Undecodable> {
    let (pairs, []) = bytes.as_chunks() else { return Err(Undecodable::NotUtf16) };
    let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
    let text = text.map_err(|_| Undecodable::NotUtf16)?;
    check_plain(text.as_bytes())?;
    Ok(Cow::Owned(text))
}

/// Archives, spreadsheets, UTF-32, and UTF-16 that was appended to UTF-8 all have NUL bytes.
fn check_plain(bytes: &[u8]) -> Result<(), Undecodable> {
    match memchr::memchr(0, bytes) {
        Some(offset) => Err(Undecodable::Binary { line: line_of(bytes, offset) }),
        None => Ok(()),
    }
}

/// The number of the line that an offset is in, from 1.
pub fn line_of(bytes: &[u8], offset: usize) -> usize {
    memchr::memchr_iter(b'\n', &bytes[..offset.min(bytes.len())]).count() + 1
}

/// If `rest` begins with what word processors and web pages put for a quote or a space, says so.
/// A parser's own message would puzzle, since the text looks right.
pub fn stray_character(rest: &str) -> Option<String> {
    let character = rest.chars().next().filter(|character| !character.is_ascii())?;
    let (what, remedy) = match character {
        '‘'..='‟' => ("a curly quote", "type a straight one"),
        '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {
            ("an invisible character", "delete it")
        }
        _ if character.is_whitespace() => ("a special space", "type a plain one"),
        _ => return None,
    };
    Some(format!("there is {what} (U+{:04X}); {remedy}", u32::from(character)))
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
    fn a_file_may_be_as_long_as_its_limit_and_no_longer() {
        assert_eq!(read_bytes(&b"abc"[..], 3).unwrap(), b"abc");
        assert!(matches!(read_bytes(&b"abc"[..], 2), Err(Error::TooLarge { limit: 2 })));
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
