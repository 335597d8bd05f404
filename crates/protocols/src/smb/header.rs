//! What the headers and the names of both versions have in common.

use crate::Direction;

/// The most bytes of a name. Of a longer one the end is kept, with its extension.
const NAME_LIMIT: usize = 2048;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Command {
    V1(u8),
    V2(u16),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Nt(u32),
    Dos { class: u8, code: u16 },
}

impl Outcome {
    pub const SUCCESS: Self = Self::Nt(0);
    pub const PENDING: Self = Self::Nt(0x103);
    pub const END_OF_FILE: Self = Self::Nt(0xc000_0011);

    pub fn is_success(self) -> bool {
        matches!(self, Self::SUCCESS | Self::Dos { class: 0, .. })
    }

    /// It is a success, or says only that a pipe has more than was asked for.
    pub fn has_data(self) -> bool {
        self.is_success()
            || matches!(self, Self::Nt(0x8000_0005) | Self::Dos { class: 1, code: 234 })
    }
}

#[derive(Clone, Copy)]
pub struct Header {
    pub direction: Direction,
    pub command: Command,
    pub outcome: Outcome,
    /// A response has its request's.
    pub message: u64,
    pub session: u64,
    pub tree: u32,
}

/// An open file or pipe.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Handle {
    V1(u16),
    V2([u8; 16]),
    /// The one that the response to the message with this id will give.
    Pending(u64),
}

impl Handle {
    /// In a compound message: what the command before has opened.
    pub const PREVIOUS: Self = Self::V2([0xff; 16]);
}

/// A name as UTF-8 if it is sent as UTF-16, and without zeros.
pub fn name(bytes: &[u8], is_unicode: bool) -> Vec<u8> {
    let bytes = &bytes[bytes.len().saturating_sub(4 * NAME_LIMIT) & !1..];
    let mut name = if is_unicode {
        let units = bytes.as_chunks().0.iter().map(|&unit| u16::from_le_bytes(unit));
        let text = char::decode_utf16(units).map(|it| it.unwrap_or(char::REPLACEMENT_CHARACTER));
        String::from_iter(text).into_bytes()
    } else {
        bytes.to_vec()
    };
    name.retain(|&byte| byte != 0);
    if name.len() > NAME_LIMIT { name.split_off(name.len() - NAME_LIMIT) } else { name }
}
