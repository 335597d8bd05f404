//! Reads big-endian fields from a message that may be too short for them.

#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    pub fn u8(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn u16(&mut self) -> Option<u16> {
        Some(u16::from_be_bytes([self.u8()?, self.u8()?]))
    }

    pub fn u32(&mut self) -> Option<u32> {
        Some(u32::from_be_bytes(self.bytes(4)?.try_into().ok()?))
    }

    /// A number of `width` bytes.
    pub fn length(&mut self, width: usize) -> Option<usize> {
        Some(self.bytes(width)?.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
    }

    /// Bytes that follow their length.
    pub fn vector(&mut self, length_width: usize) -> Option<Self> {
        let length = self.length(length_width)?;
        self.bytes(length).map(Self)
    }

    pub fn u16s(mut self) -> impl Iterator<Item = u16> {
        std::iter::from_fn(move || self.u16())
    }
}

/// Moves bytes from `data` until `buffer` has `length` of them, and says whether it has.
pub fn fill(buffer: &mut Vec<u8>, length: usize, data: &mut &[u8]) -> bool {
    let (piece, rest) = data.split_at(length.saturating_sub(buffer.len()).min(data.len()));
    buffer.extend_from_slice(piece);
    *data = rest;
    buffer.len() >= length
}

/// Takes up to so many bytes off the start of `data`.
pub fn take<'a>(data: &mut &'a [u8], most: usize) -> &'a [u8] {
    let (taken, rest) = data.split_at(most.min(data.len()));
    *data = rest;
    taken
}
