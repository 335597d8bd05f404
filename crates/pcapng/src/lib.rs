//! Writes pcapng, a block at a time: a section, then interfaces and their packets. [`Reader`] reads
//! it, and pcap.
//!
//! This crate is internal to Sanitizer and may change in any release.

mod gzip;
mod reader;

use std::io::{Result, Write};
use std::time::Duration;

pub use reader::{Format, ReadError, Reader, Record};

/// The link type of Ethernet frames.
pub const ETHERNET: u16 = 1;

const SECTION_BLOCK: u32 = 0x0a0d_0d0a;
const INTERFACE_BLOCK: u32 = 1;
const PACKET_BLOCK: u32 = 6;
/// The byte-order mark, version 1.0, and no stated length.
const SECTION: [u32; 4] = [0x1a2b_3c4d, 1, u32::MAX, u32::MAX];

const COMMENT_OPTION: u16 = 1;
const NAME_OPTION: u16 = 2;
const RESOLUTION_OPTION: u16 = 9;
const NANOSECONDS: [u8; 1] = [9];

/// One packet.
pub struct Packet<'a> {
    /// Interfaces are numbered from 0, in the order that they were written.
    pub interface: u32,
    /// The time since 1970.
    pub time: Duration,
    /// The length on the wire. `bytes` may be only the packet's start.
    pub length: u32,
    pub bytes: &'a [u8],
    /// May be empty.
    pub comment: &'a str,
}

/// Begins a file.
pub fn write_section(to: &mut impl Write) -> Result<()> {
    write_block(to, SECTION_BLOCK, &SECTION, &[], &[])
}

/// Describes the next interface. Its name may be empty.
pub fn write_interface(to: &mut impl Write, link_type: u16, name: &str) -> Result<()> {
    let options = [(NAME_OPTION, fitting(name)), (RESOLUTION_OPTION, &NANOSECONDS)];
    write_block(to, INTERFACE_BLOCK, &[link_type.into(), 0], &[], &options)
}

pub fn write_packet(to: &mut impl Write, packet: &Packet) -> Result<()> {
    let (ticks, kept) = (packet.time.as_nanos() as u64, packet.bytes.len() as u32);
    let head = [packet.interface, (ticks >> 32) as u32, ticks as u32, kept, packet.length];
    write_block(to, PACKET_BLOCK, &head, packet.bytes, &[(COMMENT_OPTION, fitting(packet.comment))])
}

/// As much of a text as an option holds.
fn fitting(text: &str) -> &[u8] {
    let mut ends = (0..=text.len().min(u16::MAX.into())).rev();
    &text.as_bytes()[..ends.find(|&end| text.is_char_boundary(end)).unwrap_or(0)]
}

/// Options without a value are left out.
fn write_block(
    to: &mut impl Write,
    kind: u32,
    head: &[u32],
    data: &[u8],
    options: &[(u16, &[u8])],
) -> Result<()> {
    let options = || options.iter().filter(|(_, value)| !value.is_empty());
    let option_bytes: usize = options().map(|(_, value)| 4 + value.len().next_multiple_of(4)).sum();
    let end_of_options: &[u32] = if option_bytes > 0 { &[0] } else { &[] };
    let words = 3 + head.len() + end_of_options.len();
    let length = (4 * words + data.len().next_multiple_of(4) + option_bytes) as u32;

    write_padded(to, &[kind, length], &[])?;
    write_padded(to, head, data)?;
    for &(code, value) in options() {
        write_padded(to, &[(value.len() as u32) << 16 | u32::from(code)], value)?;
    }
    write_padded(to, end_of_options, &[])?;
    write_padded(to, &[length], &[])
}

fn write_padded(to: &mut impl Write, words: &[u32], bytes: &[u8]) -> Result<()> {
    words.iter().try_for_each(|word| to.write_all(&word.to_le_bytes()))?;
    to.write_all(bytes)?;
    to.write_all(&[0; 3][..bytes.len().next_multiple_of(4) - bytes.len()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_states_its_length_at_both_ends_whatever_its_comment() {
        for (comment, option_bytes) in [("", 0), ("abcde", 16), (&"é".repeat(40_000), 65_544)] {
            let (mut block, time) = (Vec::new(), Duration::ZERO);
            let packet = Packet { interface: 0, time, length: 60, bytes: &[7; 15], comment };
            write_packet(&mut block, &packet).unwrap();
            let length = (block.len() as u32).to_le_bytes();
            assert_eq!(block.len(), 48 + option_bytes);
            assert!(block[4..8] == length && block.ends_with(&length));
        }
    }
}
