//! The parameters of a header such as `Content-Type`, in the forms of RFC 2045, 2047 and 2231.

use percent_encoding::percent_decode;

use super::coding::Coding;

/// Splits at each separator that is not between quotes, and leaves out the blanks around the pieces.
pub fn split(value: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let (mut is_quoted, mut is_escaped, mut follows_sign) = (false, false, false);
    let separates = move |&byte: &u8| {
        // In a parameter, a quote opens only the value.
        is_quoted ^=
            byte == b'"' && !is_escaped && (is_quoted || follows_sign || separator != b';');
        follows_sign = byte == b'=' || (follows_sign && byte.is_ascii_whitespace());
        is_escaped = is_quoted && byte == b'\\' && !is_escaped;
        byte == separator && !is_quoted
    };
    value.split(separates).map(<[u8]>::trim_ascii).filter(|piece| !piece.is_empty())
}

/// The plain value of a parameter, and then the one in RFC 2231's form, unless they are empty.
pub fn find(header: &[u8], name: &str) -> impl Iterator<Item = Vec<u8>> {
    let (mut plain, mut sections) = (None, Vec::new());
    for parameter in split(header, b';') {
        let Some(sign) = memchr::memchr(b'=', parameter) else { continue };
        let (key, value) = (parameter[..sign].trim_ascii(), parameter[sign + 1..].trim_ascii());
        match key.split_at_checked(name.len()) {
            Some((start, _)) if !start.eq_ignore_ascii_case(name.as_bytes()) => {}
            Some((_, [])) => plain = plain.or(Some(value)),
            Some((_, [b'*', suffix @ ..])) => sections.extend(section(suffix, value)),
            _ => {}
        }
    }
    sections.sort_by_key(|(number, _)| *number);
    let joined = Vec::from_iter(sections.into_iter().flat_map(|(_, text)| text));
    plain.map(unquoted).into_iter().chain([joined]).filter(|value| !value.is_empty())
}

/// The number and the text of a section. `suffix` follows the first asterisk of its key.
fn section(suffix: &[u8], value: &[u8]) -> Option<(u32, Vec<u8>)> {
    let (digits, value) = (suffix.strip_suffix(b"*").unwrap_or(suffix), unquoted(value));
    let number = if digits.is_empty() { 0 } else { str::from_utf8(digits).ok()?.parse().ok()? };
    if !suffix.is_empty() && digits == suffix {
        return Some((number, value));
    }
    // The first begins with a character set and a language.
    let text = value.splitn(3, |&byte| byte == b'\'').nth(2).filter(|_| number == 0);
    Some((number, percent_decode(text.unwrap_or(&value)).collect()))
}

fn unquoted(value: &[u8]) -> Vec<u8> {
    let Some(inner) = value.strip_prefix(b"\"") else { return value.to_vec() };
    let (mut bytes, mut text) = (inner.iter().copied(), Vec::new());
    while let Some(byte) = bytes.next().filter(|&byte| byte != b'"') {
        text.extend(if byte == b'\\' { bytes.next() } else { Some(byte) });
    }
    text
}

/// Replaces each `=?charset?B?text?=` or `=?charset?Q?text?=` by its bytes.
pub fn decode_words(mut text: &[u8]) -> Vec<u8> {
    let mut decoded = Vec::new();
    while let Some((&byte, rest)) = text.split_first() {
        if let Some((coding, word, rest)) = encoded_word(text) {
            let blank = |&byte: &u8| if byte == b'_' { b' ' } else { byte };
            coding.decode(&Vec::from_iter(word.iter().map(blank)), &mut decoded);
            let next = rest.trim_ascii_start();
            text = if encoded_word(next).is_some() { next } else { rest };
        } else {
            decoded.push(byte);
            text = rest;
        }
    }
    decoded
}

/// The coding and the text of the word at the start, and what follows it.
fn encoded_word(text: &[u8]) -> Option<(Coding, &[u8], &[u8])> {
    let mut fields = text.strip_prefix(b"=?")?.splitn(4, |&byte| byte == b'?').skip(1);
    let coding = match fields.next()? {
        b"B" | b"b" => Coding::Base64,
        b"Q" | b"q" => Coding::QuotedPrintable,
        _ => return None,
    };
    Some((coding, fields.next()?, fields.next()?.strip_prefix(b"=")?))
}
