//! Matches on what follows the transport header: payload bytes, and the question of a DNS message.

shared_constants! {
    /// In [`crate::tables::Term::test`]: the eight bytes of the payload that end at the offset
    /// `spans`, under the first of `masks`, equal the second.
    TEST_PAYLOAD: u8 = 8;
    /// Likewise: the spans hold the `DNS_` bits of the message, with its question's type.
    TEST_DNS: u8 = 16;
    /// Likewise, only behind that: the spans hold the [`name_hash`] of the question's name, or of
    /// a domain above it.
    TEST_DNS_NAME: u8 = 32;
    /// Likewise: the spans do not hold that of the name itself.
    TEST_DNS_EXCEPT: u8 = 64;

    /// The message has a well-formed question.
    DNS_HAS_QUESTION: u32 = 1 << 16;
    DNS_IS_RESPONSE: u32 = 1 << 17;
    /// The payload is long enough for a message.
    DNS_HAS_HEADER: u32 = 1 << 18;

    DNS_PORT: u16 = 53;
    DNS_HEADER_BYTES: usize = 12;
    /// As on the wire, with each label's length and the root's.
    MAX_NAME_BYTES: usize = 255;
    MAX_LABEL_BYTES: usize = 63;
    NAME_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
}

fn mix(hash: u64, word: u64) -> u64 {
    let hash = (hash ^ word).wrapping_mul(NAME_MULTIPLIER);
    hash ^ hash >> 32
}

/// Stands for a name, whatever its case.
pub fn name_hash<'a>(labels: impl DoubleEndedIterator<Item = &'a [u8]>) -> u64 {
    let word = |bytes: &[u8]| {
        bytes.iter().fold(0, |high, byte| high << 8 | u64::from(byte.to_ascii_lowercase()))
    };
    let label = |bytes: &[u8]| bytes.chunks(8).map(word).fold(mix(0, bytes.len() as u64), mix);
    labels.rev().map(label).fold(0, mix)
}
