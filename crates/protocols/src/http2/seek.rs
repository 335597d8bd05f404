//! Recognises a connection that was picked up, by a segment that begins a request or a response.

use super::frames::*;
use crate::Direction::{self, ToClient, ToServer};
use crate::Seeker;

/// The landmarks are the type and the flags of `HEADERS`, and the start of a low stream number.
pub const SEEKER: Seeker = Seeker {
    find: |_, data| Some((0, sender(data)?)),
    overhang: |_, _, _| 0,
    landmarks: &[b"\x01\x04\0\0", b"\x01\x05\0\0", b"\x01\x24\0\0", b"\x01\x25\0\0"],
};

/// Which way the bytes go, if they are plausible frames up to a whole block of fields.
fn sender(mut data: &[u8]) -> Option<Direction> {
    loop {
        let header = Header::read(data).filter(|header| header.is_plausible())?;
        let frame = data.split_off(..HEADER_BYTES + header.length)?;
        if header.kind == HEADERS {
            let has_landmark = SEEKER.landmarks.contains(&&frame[3..7]);
            let block = frame.get(HEADER_BYTES + 5 * usize::from(header.has(HAS_PRIORITY))..)?;
            return sender_of_block(block).filter(|_| has_landmark && header.stream % 2 == 1);
        }
    }
}

/// By its first field, if that is from the static table, which needs no earlier frames.
fn sender_of_block(block: &[u8]) -> Option<Direction> {
    let index = match *block.first()? {
        first @ 0x80.. => first & 0x7f,
        first @ 0x40.. => first & 0x3f,
        0x20.. => return None,
        first => first & 0x0f,
    };
    match index {
        1..=7 => Some(ToServer),
        8..=14 => Some(ToClient),
        _ => None,
    }
}
