//! The fuzz targets. `tests/fuzz` hands them to libFuzzer, and a test hands them the kept inputs.

mod captures;
mod excerpts;
mod kernel;
mod lists;
mod packets;
mod policy;
mod protocols;
#[path = "../../../crates/protocols/tests/parsers/quic_packets.rs"]
pub mod quic_packets;
mod seeds;
#[path = "../../../crates/protocols/tests/parsers/session.rs"]
pub mod session;
mod signatures;
mod streams;
#[path = "../../../crates/protocols/tests/parsers/web_frames.rs"]
pub mod web_frames;

use std::fmt::Display;
use std::path::PathBuf;

use sanitizer_text::is_unprintable;

pub use captures::CAPTURES;
pub use kernel::KERNEL;
pub use lists::LISTS;
pub use packets::PACKETS;
pub use policy::POLICY;
pub use protocols::PROTOCOLS;
pub use signatures::SIGNATURES;
pub use streams::STREAMS;

/// Parts the pieces of an input. Unlike a length, it stays right when bytes are put in or taken out.
const SEPARATOR: &[u8] = b"<|>";

pub struct Target {
    pub name: &'static str,
    /// Panics at a fault. Returns whether the input got as far as the target's main comparison.
    pub check: fn(&[u8]) -> bool,
    /// Inputs to start from, made from the project's own files and generators.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

impl Target {
    /// Writes the seeds to the folder that `SANITIZER_FUZZ_SEEDS` names, if it does.
    pub fn sow(&self) {
        let Some(folder) = std::env::var_os("SANITIZER_FUZZ_SEEDS").map(PathBuf::from) else {
            return;
        };
        for (index, seed) in (self.seeds)().iter().enumerate() {
            std::fs::write(folder.join(format!("seed-{index}")), seed).unwrap();
        }
    }
}

fn pieces(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(input);
    std::iter::from_fn(move || {
        let bytes = rest?;
        let end = memchr::memmem::find(bytes, SEPARATOR);
        rest = end.map(|end| &bytes[end + SEPARATOR.len()..]);
        Some(&bytes[..end.unwrap_or(bytes.len())])
    })
}

/// The pieces that are not empty: the first byte of each, which says how to use it, and the rest.
fn flagged_pieces(input: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    pieces(input).filter_map(|piece| piece.split_first().map(|(&flags, rest)| (flags, rest)))
}

/// The reverse of [`flagged_pieces`].
fn joined(pieces: impl IntoIterator<Item = (u8, Vec<u8>)>) -> Vec<u8> {
    let flagged = pieces.into_iter().map(|(flags, bytes)| [vec![flags], bytes].concat());
    flagged.collect::<Vec<_>>().join(SEPARATOR)
}

/// A message that quotes its input must not command a terminal.
#[track_caller]
fn assert_printable(message: impl Display) {
    let message = message.to_string();
    assert!(!message.is_empty() && !message.contains(is_unprintable), "{message:?}");
}

/// The same text as Windows would save it, if it is plain text with line feeds.
fn with_crlf(input: &[u8]) -> Option<Vec<u8>> {
    let is_plain = input.iter().all(|byte| matches!(byte, b' '..=b'~' | b'\t' | b'\n'));
    is_plain.then(|| String::from_utf8_lossy(input).replace('\n', "\r\n").into())
}
