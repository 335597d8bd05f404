//! Finds the start of a message in a stream whose earlier bytes are unknown.

use memchr::memmem;
use sanitizer_signatures::Direction::{self, ToClient, ToServer};

use super::{METHODS, Probe, probe_request, starts_message};

const LAST_CHUNK: &[u8] = b"0\r\n\r\n";
const BEHIND_CHUNKS: &[u8] = b"0\r\n\r\nHTTP/1.";

/// Where a message starts in a flow that may not be HTTP at all, and which way it goes. What a
/// server sends may quote a request, so only a client's piece is searched beyond its start.
pub(in crate::app) fn seek(direction: Direction, data: &[u8]) -> Option<(usize, Direction)> {
    if data.starts_with(b"HTTP/1.1 ") || data.starts_with(b"HTTP/1.0 ") {
        return Some((0, ToClient));
    }
    let start = request_line(data).filter(|&start| start == 0 || direction == ToServer)?;
    Some((start, ToServer))
}

/// Where a stream that has been lost can be picked up.
pub fn next_message(direction: Direction, data: &[u8]) -> Option<usize> {
    let text = data.trim_ascii_start();
    let first_line = text.split(|&byte| byte == b'\n').next().filter(|it| !it.is_empty())?;
    // A piece may end within the first word.
    match direction {
        _ if starts_message(direction, first_line) => Some(0),
        ToServer if probe_request(text) != Probe::No => Some(0),
        ToServer => request_line(data),
        ToClient if b"HTTP".starts_with(text) => Some(0),
        ToClient => memmem::find(data, BEHIND_CHUNKS).map(|start| start + LAST_CHUNK.len()),
    }
}

/// Where the first whole request line starts. It may follow a body that has no line feed at its end.
fn request_line(data: &[u8]) -> Option<usize> {
    memmem::find_iter(data, b" HTTP/1.").find_map(|version| {
        let [b'0' | b'1', b'\r' | b'\n', ..] = data[version + 8..] else { return None };
        let blank = data[..version].iter().rposition(u8::is_ascii_whitespace)?;
        let methods = METHODS.iter().filter(|method| data[..blank].ends_with(method.as_bytes()));
        let length = methods.map(|method| method.len()).max()?;
        (data[blank] == b' ').then(|| blank - length)
    })
}
