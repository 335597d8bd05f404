//! Turns a file's bytes into text.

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

/// A byte-order mark decides the encoding, and otherwise it is UTF-8.
///
/// A byte that is not UTF-8 becomes U+FFFD, which does no harm in a comment. The reader of each
/// format asks [`is_damaged`] wherever the text has a meaning.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Undecodable> {
    let (text, encoding, had_errors) = encoding_rs::UTF_8.decode(bytes);
    // Archives, spreadsheets, UTF-32, and UTF-16 without its mark all have NUL bytes.
    match memchr::memchr(0, text.as_bytes()) {
        Some(offset) => Err(Undecodable::Binary { line: line_of(text.as_bytes(), offset) }),
        None if had_errors && encoding != encoding_rs::UTF_8 => Err(Undecodable::NotUtf16),
        None => Ok(text),
    }
}

/// Whether [`decode`] has met a byte in this piece that is not UTF-8.
pub fn is_damaged(piece: &str) -> bool {
    piece.contains(char::REPLACEMENT_CHARACTER)
}

/// Refuses a text that [is damaged](is_damaged) anywhere.
pub fn check_undamaged(text: &str) -> Result<(), Undecodable> {
    match text.find(char::REPLACEMENT_CHARACTER) {
        Some(offset) => Err(Undecodable::NotUtf8 { line: line_of(text.as_bytes(), offset) }),
        None => Ok(()),
    }
}

/// The number of the line that an offset is in, from 1.
pub fn line_of(bytes: &[u8], offset: usize) -> usize {
    memchr::memchr_iter(b'\n', &bytes[..offset.min(bytes.len())]).count() + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_decides_and_otherwise_it_is_utf8() {
        let text = "{\"site\": \"Zürich\"}";
        let marked = format!("\u{feff}{text}");
        let little: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<_> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [text.as_bytes(), marked.as_bytes(), &little, &big] {
            assert_eq!(decode(bytes).unwrap(), text);
        }
        assert_eq!(decode(&little[2..]), Err(Undecodable::Binary { line: 1 }));
    }

    #[test]
    fn no_code_page_is_guessed() {
        let text = decode(b"Z\xc3\xbcrich\nZ\xfcrich").unwrap();
        assert_eq!(text, "Zürich\nZ\u{fffd}rich");
        assert_eq!(check_undamaged(&text), Err(Undecodable::NotUtf8 { line: 2 }));
    }

    #[test]
    fn a_file_may_be_as_long_as_its_limit_and_no_longer() {
        assert_eq!(read_bytes(&b"abc"[..], 3).unwrap(), b"abc");
        assert!(matches!(read_bytes(&b"abc"[..], 2), Err(Error::TooLarge { limit: 2 })));
    }
}
