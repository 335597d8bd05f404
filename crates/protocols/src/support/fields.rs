//! Reads fields at their offsets, from a message that may be too short for them.

#[derive(Clone, Copy)]
pub struct Fields<'a> {
    pub bytes: &'a [u8],
    pub is_little_endian: bool,
}

impl<'a> Fields<'a> {
    pub fn little_endian(bytes: &'a [u8]) -> Self {
        Self { bytes, is_little_endian: true }
    }

    /// What follows an offset, which may be nothing.
    pub fn from(self, at: usize) -> Self {
        Self { bytes: self.bytes.get(at..).unwrap_or_default(), ..self }
    }

    pub fn slice(self, at: usize, length: usize) -> Option<&'a [u8]> {
        self.bytes.get(at..)?.get(..length)
    }

    pub fn array<const N: usize>(self, at: usize) -> Option<[u8; N]> {
        self.bytes.get(at..)?.first_chunk().copied()
    }

    pub fn u8(self, at: usize) -> Option<u8> {
        self.bytes.get(at).copied()
    }

    pub fn u16(self, at: usize) -> Option<u16> {
        self.ordered(at).map(u16::from_le_bytes)
    }

    pub fn u32(self, at: usize) -> Option<u32> {
        self.ordered(at).map(u32::from_le_bytes)
    }

    pub fn u64(self, at: usize) -> Option<u64> {
        self.ordered(at).map(u64::from_le_bytes)
    }

    /// A length or an offset of two bytes.
    pub fn short(self, at: usize) -> Option<usize> {
        self.u16(at).map(usize::from)
    }

    /// A length or an offset of four bytes.
    pub fn long(self, at: usize) -> Option<usize> {
        self.u32(at)?.try_into().ok()
    }

    fn ordered<const N: usize>(self, at: usize) -> Option<[u8; N]> {
        let mut bytes = self.array(at)?;
        if !self.is_little_endian {
            bytes.reverse();
        }
        Some(bytes)
    }
}
