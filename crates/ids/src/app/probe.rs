//! What one protocol makes of a flow's first bytes, and the protocols that have no buffers.

use sanitizer_signatures::Direction::{self, ToClient, ToServer};

use super::Endpoints;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Probe {
    No,
    TooShort,
    /// The protocol sends such bytes in this direction.
    Sent(Direction),
}

impl Probe {
    /// The more hopeful of the two.
    pub fn or(self, other: Self) -> Self {
        match (self, other) {
            (Self::No, _) | (Self::TooShort, Self::Sent(_)) => other,
            _ => self,
        }
    }
}

/// Ignores case.
pub(super) fn starts_with(data: &[u8], prefix: &[u8]) -> bool {
    data.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

/// Looks for any of the words that start a direction.
pub(super) fn prefixes(data: &[u8], words: &[&str], direction: Direction) -> Probe {
    if words.iter().any(|word| starts_with(data, word.as_bytes())) {
        Probe::Sent(direction)
    } else if words.iter().any(|word| starts_with(word.as_bytes(), data)) {
        Probe::TooShort
    } else {
        Probe::No
    }
}

pub(super) fn smtp(_: &Endpoints, _: Direction, data: &[u8]) -> Probe {
    prefixes(data, &["EHLO", "HELO", "QUIT"], ToServer)
}

pub(super) fn ftp(endpoints: &Endpoints, _: Direction, data: &[u8]) -> Probe {
    const POP3_PORT: u16 = 110;
    if endpoints.server.port() == POP3_PORT {
        return Probe::No;
    }
    let commands = ["USER ", "PASS ", "PORT ", "FEAT", "AUTH TLS"];
    prefixes(data, &commands, ToServer).or(prefixes(data, &["220 ("], ToClient))
}

pub(super) fn smb(endpoints: &Endpoints, direction: Direction, data: &[u8]) -> Probe {
    const NETBIOS_SESSION_PORT: u16 = 139;
    /// The frame's length, and the shortest header of any version.
    const HEADER_BYTES: usize = 4 + 32;
    let by_reply_flag =
        |flags: u8, mask: u8| Probe::Sent(if flags & mask == 0 { ToServer } else { ToClient });
    match data {
        [0x81, 0, 0, ..] if endpoints.server.port() == NETBIOS_SESSION_PORT => {
            Probe::Sent(ToServer)
        }
        [0, _, _, _, 0xfd..=0xff, b'S', b'M', b'B', ..] if data.len() < HEADER_BYTES => {
            Probe::TooShort
        }
        [0, _, _, _, 0xff, b'S', b'M', b'B', ..] => by_reply_flag(data[13], 0x80),
        [0, _, _, _, 0xfe, b'S', b'M', b'B', ..] => by_reply_flag(data[20], 0x01),
        [0, _, _, _, 0xfd, b'S', b'M', b'B', ..] => Probe::Sent(direction),
        [0 | 0x81, ..] if data.len() < 8 => Probe::TooShort,
        _ => Probe::No,
    }
}
