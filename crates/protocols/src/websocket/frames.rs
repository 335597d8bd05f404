//! The header of a frame (RFC 6455, section 5.2).

use crate::support::reader::{Reader, fill};

pub(super) const FINAL: u8 = 0x80;
pub(super) const COMPRESSED: u8 = 0x40;

pub(super) const CONTINUATION: u8 = 0;

pub(super) const OPCODES: &[(&str, u16)] =
    &[("continuation", 0), ("text", 1), ("binary", 2), ("close", 8), ("ping", 9), ("pong", 10)];

#[derive(Clone, Copy)]
pub(super) struct Header {
    /// In the upper four bits.
    pub flags: u8,
    pub opcode: u8,
    pub mask: Option<[u8; 4]>,
    pub length: u64,
}

impl Header {
    fn read(reader: &mut Reader<'_>) -> Option<Self> {
        let (first, second) = (reader.u8()?, reader.u8()?);
        let length = match second & 0x7f {
            126 => reader.u16()?.into(),
            127 => u64::from(reader.u32()?) << 32 | u64::from(reader.u32()?),
            short => short.into(),
        };
        let mask = if second & 0x80 != 0 { Some(reader.u32()?.to_be_bytes()) } else { None };
        Some(Self { flags: first & 0xf0, opcode: first & 0x0f, mask, length })
    }

    /// Moves bytes from `data` to `held` until they are a header.
    pub fn gather(held: &mut Vec<u8>, data: &mut &[u8]) -> Option<Self> {
        loop {
            if let Some(header) = Self::read(&mut Reader(held)) {
                held.clear();
                return Some(header);
            }
            fill(held, held.len() + 1, data).then_some(())?;
        }
    }

    /// Whether the bytes are whole frames with known opcodes, and masked only if from a client.
    pub fn fill_exactly(data: &[u8], is_client: bool) -> bool {
        let mut reader = Reader(data);
        let mut skip_frame = || {
            let header = Self::read(&mut reader)?;
            reader.bytes(header.length.try_into().ok()?)?;
            let is_usual = header.name().is_some() && header.flags & !(FINAL | COMPRESSED) == 0;
            (is_usual && header.mask.is_some() == is_client).then_some(reader.0.is_empty())
        };
        std::iter::from_fn(&mut skip_frame).any(|is_last| is_last)
    }

    /// Of its opcode.
    pub fn name(self) -> Option<&'static str> {
        OPCODES.iter().find(|it| it.1 == self.opcode.into()).map(|it| it.0)
    }

    /// Such a frame can stand between those of a message.
    pub fn is_control(self) -> bool {
        self.opcode >= 8
    }

    pub fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// Undoes the mask of bytes at this offset in the payload.
    pub fn unmask(self, bytes: &mut [u8], offset: u64) {
        let Some(mut mask) = self.mask else { return };
        mask.rotate_left((offset % 4) as usize);
        for word in bytes.chunks_mut(4) {
            word.iter_mut().zip(mask).for_each(|(byte, key)| *byte ^= key);
        }
    }
}
