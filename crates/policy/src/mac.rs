//! One item of a field of MAC addresses.

use std::fmt;
use std::str::FromStr;

use macaddr::MacAddr6;
use sanitizer_text::quoted;

const BITS: u8 = 48;

/// An address, or all that share a prefix with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mac {
    pub address: [u8; 6],
    /// Bits below the prefix are kept as written, and ignored.
    pub prefix: Option<u8>,
}

impl Mac {
    /// Its first and last addresses, as numbers.
    pub fn range(self) -> (u64, u64) {
        let number = self.address.iter().fold(0, |high, &byte| high << 8 | u64::from(byte));
        let rest = (1 << (BITS - self.prefix.unwrap_or(BITS))) - 1;
        (number & !rest, number | rest)
    }
}

impl FromStr for Mac {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let problem = |what: &str| format!("{} {what}", quoted(text));
        let (address, length) = text.split_once('/').map_or((text, None), |(a, b)| (a, Some(b)));
        let address: MacAddr6 = address.trim().parse().map_err(|_| {
            problem("is not a MAC address such as 02:00:5e:10:00:01, or a prefix of one")
        })?;
        let prefix = length.map(|length| {
            let length = length.trim().parse().ok().filter(|length| *length <= BITS);
            length.ok_or_else(|| problem("needs a prefix length from 0 to 48"))
        });
        Ok(Self { address: address.into_array(), prefix: prefix.transpose()? })
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&MacAddr6::from(self.address).to_string().to_lowercase())?;
        self.prefix.map_or(Ok(()), |length| write!(f, "/{length}"))
    }
}
