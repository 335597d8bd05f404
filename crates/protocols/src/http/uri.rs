//! Normalizes a request's target, as Suricata's `IDS` personality does.

use std::ops::Range;

use super::best_fit::best_fit;
use super::framing::leading_number;

#[derive(Default)]
pub(crate) struct Target {
    /// The path, query and fragment.
    pub normalized: Vec<u8>,
    path_length: usize,
    /// Where an absolute target, or that of a `CONNECT`, has its host and port.
    pub authority: Option<Range<usize>>,
}

impl Target {
    pub fn new(method: &[u8], raw: &[u8]) -> Self {
        if method == b"CONNECT" && !raw.starts_with(b"/") {
            return Self { authority: Some(0..raw.len()), ..Self::default() };
        }
        let (authority, rest) = split_authority(raw);
        let (path, rest) = rest.split_at(memchr::memchr2(b'?', b'#', rest).unwrap_or(rest.len()));
        let mut normalized = Vec::with_capacity(raw.len());
        normalize_path(path, &mut normalized);
        let path_length = normalized.len();
        decode(rest, &mut normalized);
        Self { normalized, path_length, authority }
    }

    pub fn path(&self) -> &[u8] {
        &self.normalized[..self.path_length]
    }
}

/// Takes off `scheme:` and `//user@host:port`.
fn split_authority(raw: &[u8]) -> (Option<Range<usize>>, &[u8]) {
    let colon = if raw.starts_with(b"/") { None } else { memchr::memchr(b':', raw) };
    let Some(colon) = colon else { return (None, raw) };
    let rest = &raw[colon + 1..];
    if !matches!(rest, [b'/', b'/', third, ..] if *third != b'/') {
        return (None, rest);
    }
    let start = colon + 3;
    let end = memchr::memchr3(b'/', b'?', b'#', &raw[start..]).map_or(raw.len(), |it| start + it);
    let host = memchr::memchr(b'@', &raw[start..end]).map_or(start, |at| start + at + 1);
    (Some(host..end), &raw[end..])
}

/// An IPv6 address keeps its brackets.
pub(crate) fn split_port(authority: &[u8]) -> (&[u8], Option<u64>) {
    let address_end = match authority {
        [b'[', ..] => memchr::memchr(b']', authority).unwrap_or(0),
        _ => 0,
    };
    match memchr::memchr(b':', &authority[address_end..]).map(|colon| address_end + colon) {
        None => (authority, None),
        Some(colon) => (
            authority[..colon].trim_ascii(),
            leading_number(authority[colon + 1..].trim_ascii(), 10),
        ),
    }
}

fn normalize_path(raw: &[u8], path: &mut Vec<u8>) {
    decode(raw, path);
    path.iter_mut().filter(|byte| **byte == b'\\').for_each(|byte| *byte = b'/');
    path.dedup_by(|next, previous| (*previous, *next) == (b'/', b'/'));
    if !path.is_ascii() {
        *path = narrow_utf8(path);
    }
    if path.starts_with(b".") || path.windows(2).any(|pair| pair == b"/.") {
        *path = remove_dot_segments(path);
    }
}

/// Decodes `%XX`, and IIS's `%uXXXX`. A broken escape stays as it is.
fn decode(mut text: &[u8], output: &mut Vec<u8>) {
    let hex = |digits: Option<&[u8]>| {
        digits?.iter().try_fold(0, |sum, &digit| Some(sum * 16 + char::from(digit).to_digit(16)?))
    };
    while let Some(percent) = memchr::memchr(b'%', text) {
        output.extend_from_slice(&text[..percent]);
        text = &text[percent + 1..];
        let (code, length) = match text.first() {
            Some(b'u' | b'U') => (hex(text.get(1..5)), 5),
            _ => (hex(text.get(..2)), 2),
        };
        output.push(code.map_or(b'%', best_fit));
        text = &text[code.map_or(0, |_| length)..];
    }
    output.extend_from_slice(text);
}

/// Makes one byte of each UTF-8 sequence, overlong ones included, and a `?` of each broken one.
/// One that the end cuts short is dropped.
fn narrow_utf8(mut text: &[u8]) -> Vec<u8> {
    let mut narrow = Vec::with_capacity(text.len());
    while let [first, rest @ ..] = text {
        let wanted = match first {
            0xc0..0xe0 => 1,
            0xe0..0xf0 => 2,
            0xf0..0xf5 => 3,
            _ => 0,
        };
        let found = rest.iter().take(wanted).take_while(|&&byte| byte & 0xc0 == 0x80).count();
        if found < wanted && found == rest.len() {
            break;
        }
        narrow.push(if first.is_ascii() {
            *first
        } else if wanted == 0 || found < wanted {
            b'?'
        } else {
            let high = u32::from(first & (0x3f >> wanted));
            best_fit(rest[..found].iter().fold(high, |sum, byte| sum << 6 | u32::from(byte & 0x3f)))
        });
        text = &rest[found..];
    }
    narrow
}

/// As in RFC 3986, section 5.2.4, except that a last dot segment takes its slash with it.
fn remove_dot_segments(mut path: &[u8]) -> Vec<u8> {
    let mut output = Vec::with_capacity(path.len());
    loop {
        path = match path {
            [] | [b'.'] | [b'.', b'.'] => return output,
            [b'.', b'/', rest @ ..] | [b'.', b'.', b'/', rest @ ..] => rest,
            [b'/', b'.'] | [b'/', b'.', b'/'] => return output,
            [b'/', b'.', b'/', ..] => &path[2..],
            [b'/', b'.', b'.'] | [b'/', b'.', b'.', b'/', ..] => {
                output.truncate(memchr::memrchr(b'/', &output).unwrap_or(0));
                if path.len() > 4 { &path[3..] } else { &[] }
            }
            [_, rest @ ..] => {
                let length = 1 + memchr::memchr(b'/', rest).unwrap_or(rest.len());
                output.extend_from_slice(&path[..length]);
                &path[length..]
            }
        };
    }
}
