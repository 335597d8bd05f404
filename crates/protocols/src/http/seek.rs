//! Finds the start of a message in a stream whose earlier bytes are unknown.

use crate::Direction::{self, ToClient, ToServer};
use memchr::memmem;

use super::{METHODS, Probe, probe_request, starts_message};
use crate::Seeker;

pub const SEEKER: Seeker = Seeker { find: seek, overhang, landmarks: LANDMARKS };

const LANDMARKS: &[&[u8]] =
    &[b"HTTP/1.1 ", b"HTTP/1.0 ", b" HTTP/1.1\r", b" HTTP/1.0\r", b" HTTP/1.1\n", b" HTTP/1.0\n"];

/// Where a message starts in a flow that may not be HTTP at all, and which way it goes. One that
/// goes the other way counts only at the start: what a server sends may quote a request.
fn seek(direction: Direction, data: &[u8]) -> Option<(usize, Direction)> {
    let found =
        Direction::BOTH.into_iter().filter_map(|sent| Some((first_line(sent, data)?, sent)));
    found.filter(|&(start, sent)| start == 0 || sent == direction).min_by_key(|(start, _)| *start)
}

/// If a first line straddles the position `fresh`: how many of its bytes lie before that.
fn overhang(direction: Direction, data: &[u8], fresh: usize) -> usize {
    let from = match direction {
        ToClient => fresh.saturating_sub(LANDMARKS[0].len() - 1),
        ToServer => memchr::memrchr2(b'\r', b'\n', &data[..fresh]).map_or(0, |end| end + 1),
    };
    first_line(direction, &data[from..]).map_or(0, |start| fresh.saturating_sub(from + start))
}

/// Where a stream that has been lost can be picked up.
pub fn next_message(direction: Direction, data: &[u8]) -> Option<usize> {
    let text = data.trim_ascii_start();
    let line = text.split(|&byte| byte == b'\n').next().filter(|it| !it.is_empty())?;
    // A piece may end within the first word.
    match direction {
        _ if starts_message(direction, line) => Some(0),
        ToServer if probe_request(text) != Probe::No => Some(0),
        ToClient if b"HTTP".starts_with(text) => Some(0),
        _ => first_line(direction, data),
    }
}

/// Where the first line of a message starts. It may follow a body that has no line feed at its end.
pub fn first_line(direction: Direction, data: &[u8]) -> Option<usize> {
    if direction == ToServer { request_line(data) } else { status_line(data) }
}

fn status_line(data: &[u8]) -> Option<usize> {
    memmem::find_iter(data, b"HTTP/1.").find(|start| match &data[start + 7..] {
        [b'0' | b'1', b' ', code @ ..] => code.iter().take(3).all(u8::is_ascii_digit),
        _ => false,
    })
}

fn request_line(data: &[u8]) -> Option<usize> {
    memmem::find_iter(data, b" HTTP/1.").find_map(|version| {
        let [b'0' | b'1', b'\r' | b'\n', ..] = data[version + 8..] else { return None };
        let blank = data[..version].iter().rposition(u8::is_ascii_whitespace)?;
        let methods = METHODS.iter().filter(|method| data[..blank].ends_with(method.as_bytes()));
        let length = methods.map(|method| method.len()).max()?;
        (data[blank] == b' ').then(|| blank - length)
    })
}
