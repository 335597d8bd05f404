//! Enough of SMB 1 for a detector to recognise it.

use sanitizer_signatures::Direction::{self, ToClient};

use super::buffer::FILLER;
use super::with_length;

/// A request or its reply, which says nothing.
pub fn echo(direction: Direction) -> Vec<u8> {
    let mut header = b"\xffSMB\x2b".to_vec();
    header.resize(32, 0);
    header[9] = if direction == ToClient { 0x80 } else { 0 };
    with_length(4, &[&header[..], &[1, 1, 0, 0, 0]].concat())
}

/// Gives an SMB message its length, if the signature leaves that open.
pub fn framed(payload: Vec<u8>) -> Vec<u8> {
    match payload.split_first_chunk() {
        Some((&[FILLER, FILLER, FILLER, FILLER], message @ [_, b'S', b'M', b'B', ..])) => {
            with_length(4, message)
        }
        _ => payload,
    }
}
