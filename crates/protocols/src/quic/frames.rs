//! Finds the pieces of a hello among the frames of an Initial packet.

use super::packet::{integer, vector};
use super::version::Version;
use crate::support::reader::Reader;

const PADDING: u64 = 0x00;
const PING: u64 = 0x01;
const ACK: u64 = 0x02;
const ACK_WITH_ECN: u64 = 0x03;
const CRYPTO: u64 = 0x06;
const GOOGLES_CRYPTO: u64 = 0x08;
const CONNECTION_CLOSE: u64 = 0x1c;

/// Gives each piece with its offset. `None` if a frame is cut off or, in the IETF's versions, is not
/// allowed there.
pub(super) fn read(
    version: Version,
    frames: &[u8],
    mut take: impl FnMut(u64, &[u8]),
) -> Option<()> {
    let mut reader = Reader(frames);
    if version.is_in_the_clear() {
        return read_googles(reader, take);
    }
    let is_googles = version.0[0] == b'Q';
    while !reader.0.is_empty() {
        match integer(&mut reader)? {
            PADDING | PING => {}
            CRYPTO if !is_googles => take(integer(&mut reader)?, vector(&mut reader)?),
            GOOGLES_CRYPTO if is_googles => take(integer(&mut reader)?, vector(&mut reader)?),
            _ if is_googles => break,
            kind @ (ACK | ACK_WITH_ECN) => {
                skip_integers(&mut reader, 2)?;
                let ranges = integer(&mut reader)?;
                skip_integers(&mut reader, 1 + 2 * ranges + 3 * u64::from(kind == ACK_WITH_ECN))?;
            }
            CONNECTION_CLOSE => {
                skip_integers(&mut reader, 2)?;
                vector(&mut reader)?;
            }
            _ => return None,
        }
    }
    Some(())
}

fn skip_integers(reader: &mut Reader<'_>, count: u64) -> Option<()> {
    (0..count).try_for_each(|_| integer(reader).map(drop))
}

/// Reads the stream frames at the start. The bits of their type are `1fdoooss`: whether it is the last,
/// whether it has a length, and the widths of its offset and its stream.
fn read_googles(mut reader: Reader<'_>, mut take: impl FnMut(u64, &[u8])) -> Option<()> {
    while let Some(kind @ 0x80..) = reader.u8().map(usize::from) {
        let _stream = reader.bytes(1 + (kind & 3))?;
        let offset_width = kind >> 2 & 7;
        let offset = reader.length(offset_width + offset_width.min(1))?;
        let length = if kind & 0x20 != 0 { reader.length(2)? } else { reader.0.len() };
        take(offset as u64, reader.bytes(length)?);
    }
    Some(())
}
