//! What differs between the versions of QUIC.

use std::fmt;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Version(pub [u8; 4]);

impl Version {
    /// A server lists the versions that it has in a packet of this one.
    pub const NEGOTIATION: Self = Self([0; 4]);
    pub const TWO: Self = Self(0x6b33_43cf_u32.to_be_bytes());

    /// Google's versions up to Q046 do not encrypt a hello.
    pub fn is_in_the_clear(self) -> bool {
        self.0.iter().skip(1).all(u8::is_ascii_digit) && (*b"Q039"..=*b"Q046").contains(&self.0)
    }

    /// From which the keys of its Initial packets are derived.
    pub fn salt(self) -> Option<[u8; 20]> {
        let digits = match u32::from_be_bytes(self.0) {
            // RFC 9001, and its last drafts.
            1 | 0xff00_0021..=0xff00_0022 => "38762cf7f55934b34d179ae6a4c80cadccbb7f0a",
            // RFC 9369.
            _ if self == Self::TWO => "0dede3def700a6db819381be6e269dcbf9bd2ed9",
            0xff00_001d..=0xff00_0020 => "afbfec289993d24c9e9786f19c6111e04390a899",
            // Earlier drafts, and Facebook's.
            0xff00_0017..=0xff00_001c | 0xface_b002 => "c3eef712c72ebb5a11a7d2432bb46365bef9f502",
            _ if &self.0 == b"Q050" => "504574efd066fe2f9d945cfcdbd3a7f0d3b56b45",
            _ => return None,
        };
        hex::FromHex::from_hex(digits).ok()
    }
}

/// As EVE has it.
impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::TWO => formatter.write_str("v2"),
            _ if self.is_in_the_clear() => self.0.escape_ascii().fmt(formatter),
            _ => write!(formatter, "{:x}", u32::from_be_bytes(self.0)),
        }
    }
}
