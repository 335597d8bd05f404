//! The headers of the packets in a datagram (RFC 9000, section 17).

use super::version::Version;
use crate::support::reader::Reader;

const LONG_HEADER: u8 = 0x80;
const FIXED_BIT: u8 = 0x40;

/// What Google's clear packets have in place of a tag.
const CHECKSUM_BYTES: usize = 12;

pub(super) fn is_long(first: u8) -> bool {
    first & LONG_HEADER != 0
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Initial,
    Retry,
    /// Its keys are secret, or it has no frames.
    Other,
}

/// One that names its version. Those that follow a handshake do not.
pub(super) struct Packet<'a> {
    pub version: Version,
    pub kind: Kind,
    pub destination: &'a [u8],
    /// Up to a packet number that is protected.
    pub header: &'a [u8],
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    pub fn all_in(datagram: &'a [u8]) -> impl Iterator<Item = Self> {
        let mut reader = Reader(datagram);
        std::iter::from_fn(move || Self::read(&mut reader)).fuse()
    }

    pub fn is_readable(&self) -> bool {
        let is_known = self.version.is_in_the_clear() || self.version.salt().is_some();
        self.kind == Kind::Initial && is_known
    }

    fn read(reader: &mut Reader<'a>) -> Option<Self> {
        let (whole, first) = (reader.0, reader.u8()?);
        if !is_long(first) {
            return Self::read_googles_oldest(first, reader);
        }
        let version = Version(reader.u32()?.to_be_bytes());
        if version.is_in_the_clear() {
            return Self::read_googles(first, version, reader);
        }
        let (destination, _source) = (reader.vector(1)?.0, reader.vector(1)?);
        // Version 2 has each type one higher.
        let kind = match (first >> 4).wrapping_sub((version == Version::TWO).into()) & 3 {
            _ if version == Version::NEGOTIATION => Kind::Other,
            0 => Kind::Initial,
            3 => Kind::Retry,
            _ => Kind::Other,
        };
        let length = match kind {
            _ if version.salt().is_none() => reader.0.len(),
            Kind::Initial => vector(reader).and_then(|_token| length(reader))?,
            Kind::Retry => reader.0.len(),
            Kind::Other => length(reader)?,
        };
        let header = &whole[..whole.len() - reader.0.len()];
        Some(Self { version, kind, destination, header, payload: reader.bytes(length)? })
    }

    /// From Q044 on.
    fn read_googles(first: u8, version: Version, reader: &mut Reader<'a>) -> Option<Self> {
        let lengths = usize::from(reader.u8()?);
        let [destination, source] = [lengths >> 4, lengths & 0xf].map(|it| it + 3 * it.min(1));
        let (destination, _source) = (reader.bytes(destination)?, reader.bytes(source)?);
        let (is_initial, number_bytes) = match &version.0 {
            b"Q046" => (first & 0x30 == 0, 1 + usize::from(first & 3)),
            _ => (first == 0xff, 4),
        };
        reader.bytes(if is_initial { number_bytes + CHECKSUM_BYTES } else { 0 })?;
        let kind = if is_initial { Kind::Initial } else { Kind::Other };
        Some(Self {
            version,
            kind,
            destination,
            header: &[],
            payload: std::mem::take(&mut reader.0),
        })
    }

    /// Up to Q043, a client's first packets have flags for a connection id and a version.
    fn read_googles_oldest(flags: u8, reader: &mut Reader<'a>) -> Option<Self> {
        const ID_AND_VERSION: u8 = 0x09;
        let (destination, version) = (reader.bytes(8)?, Version(reader.u32()?.to_be_bytes()));
        if flags & (FIXED_BIT | ID_AND_VERSION) != ID_AND_VERSION || !version.is_in_the_clear() {
            return None;
        }
        reader.bytes([1, 2, 4, 6][usize::from(flags >> 4 & 3)] + CHECKSUM_BYTES)?;
        let payload = std::mem::take(&mut reader.0);
        Some(Self { version, kind: Kind::Initial, destination, header: &[], payload })
    }
}

/// An integer whose first two bits tell its width.
pub(super) fn integer(reader: &mut Reader<'_>) -> Option<u64> {
    let first = reader.u8()?;
    let rest = reader.bytes((1 << (first >> 6)) - 1)?;
    Some(rest.iter().fold((first & 0x3f).into(), |sum, &byte| sum << 8 | u64::from(byte)))
}

fn length(reader: &mut Reader<'_>) -> Option<usize> {
    integer(reader)?.try_into().ok()
}

/// Bytes that follow such an integer as their length.
pub(super) fn vector<'a>(reader: &mut Reader<'a>) -> Option<&'a [u8]> {
    let length = length(reader)?;
    reader.bytes(length)
}
