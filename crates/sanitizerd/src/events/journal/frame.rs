//! A segment is a row of frames. Each has a chunk's length and checksum, and then its bytes.

use xxhash_rust::xxh3::xxh3_64_with_seed;

pub const HEAD_BYTES: usize = 12;

pub fn head(run: u64, chunk: &[u8]) -> [u8; HEAD_BYTES] {
    let mut head = [0; HEAD_BYTES];
    head[..4].copy_from_slice(&(chunk.len() as u32).to_le_bytes());
    head[4..].copy_from_slice(&xxh3_64_with_seed(chunk, run).to_le_bytes());
    head
}

/// Takes the first frame off `bytes`, unless it is torn or damaged, and returns its chunk.
pub fn split_off<'a>(bytes: &mut &'a [u8], run: u64) -> Option<&'a [u8]> {
    let (stored, rest) = bytes.split_first_chunk::<HEAD_BYTES>()?;
    let (chunk, rest) =
        rest.split_at_checked(u32::from_le_bytes(*stored.first_chunk()?) as usize)?;
    (head(run, chunk) == *stored).then(|| {
        *bytes = rest;
        chunk
    })
}
