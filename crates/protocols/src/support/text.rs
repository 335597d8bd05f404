//! Bytes from the wire, as text in EVE.

use std::fmt;
use std::net::Ipv6Addr;

use serde::{Serialize, Serializer};

/// Unless they are UTF-8, each byte above ASCII is written as `\xNN`, as Suricata does.
#[derive(Clone, Copy)]
pub struct Text<'a>(pub &'a [u8]);

impl Serialize for Text<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match std::str::from_utf8(self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => serializer.collect_str(&Escaped(self.0)),
        }
    }
}

struct Escaped<'a>(&'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|&byte| match byte.is_ascii() {
            true => fmt::Write::write_char(formatter, byte.into()),
            false => write!(formatter, "\\x{byte:02x}"),
        })
    }
}

/// As `0a:1b:2c`.
pub fn with_colons(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(3 * bytes.len());
    for byte in bytes {
        let digits = [byte >> 4, byte & 0xf].map(|it| char::from_digit(it.into(), 16));
        text.extend(digits.into_iter().flatten().chain([':']));
    }
    text.pop();
    text
}

/// An IPv6 address with all its digits, as Suricata writes it.
pub fn in_full(address: Ipv6Addr) -> String {
    let digits = hex::encode(address.octets());
    std::array::from_fn::<_, 8, _>(|group| &digits[4 * group..][..4]).join(":")
}
