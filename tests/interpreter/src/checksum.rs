//! The Internet checksum. It is summed from scratch here, unlike in the kernel.

use super::octets;
use super::packet::Packet;

/// The sum of the pseudo-header, for this many bytes of the transport's.
pub fn pseudo_header(packet: &Packet, length: usize) -> u16 {
    let length = (length as u32).to_be_bytes();
    sum(&[&octets(packet.src), &octets(packet.dst), &[0, packet.protocol], &length])
}

/// Sets the checksum at `offset`, so that the sum of `bytes` is `wanted` again.
pub fn restore(bytes: &mut [u8], offset: usize, wanted: u16) {
    put16(bytes, offset, 0);
    put16(bytes, offset, checksum_for(wanted, sum(&[bytes])));
}

/// The checksum that brings a sum taken without it to `wanted`.
pub fn checksum_for(wanted: u16, without: u16) -> u16 {
    ((u32::from(wanted) + 0xffff - u32::from(without)) % 0xffff) as u16
}

/// The one's complement sum of the parts, of which only the last may have an odd length.
pub fn sum(parts: &[&[u8]]) -> u16 {
    let words = parts.iter().flat_map(|part| part.chunks(2));
    words.fold(0, |sum: u16, word| {
        let (sum, carry) =
            sum.overflowing_add(u16::from_be_bytes([word[0], *word.get(1).unwrap_or(&0)]));
        sum + u16::from(carry)
    })
}

pub fn put16(bytes: &mut [u8], offset: usize, value: u16) {
    bytes[offset..offset + 2].copy_from_slice(&value.to_be_bytes());
}
