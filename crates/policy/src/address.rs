//! One item of an address field.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

use crate::text::quoted;

/// Some addresses of one family, or the host's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    One(IpAddr),
    /// Bits below the prefix are kept as written, and ignored.
    Prefix(IpNet),
    /// Both ends are included.
    Range(IpAddr, IpAddr),
    /// `@self`.
    Own,
}

impl Address {
    /// Its first and last addresses; for `@self`, those of each of `own`.
    pub fn ranges(self, own: &[IpNet]) -> Vec<(IpAddr, IpAddr)> {
        let ends = |prefix: &IpNet| (prefix.network(), prefix.broadcast());
        match self {
            Self::One(address) => vec![(address, address)],
            Self::Prefix(prefix) => vec![ends(&prefix)],
            Self::Range(first, last) => vec![(first, last)],
            Self::Own => own.iter().map(ends).collect(),
        }
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let trimmed = text.trim();
        let problem = |what: &str| format!("{} {what}", quoted(text));
        let address = |part: &str| {
            part.trim().parse::<IpAddr>().map_err(|_| {
                problem("is not an address, a prefix such as 192.0.2.0/24, a range or @self")
            })
        };
        if trimmed.eq_ignore_ascii_case("@self") {
            Ok(Self::Own)
        } else if trimmed.starts_with('@') {
            Err(problem("names a set, and sets are not supported by this version"))
        } else if let Some((network, length)) = trimmed.split_once('/') {
            let network = address(network)?;
            let longest = if network.is_ipv4() { 32 } else { 128 };
            let prefix =
                length.trim().parse().ok().and_then(|length| IpNet::new(network, length).ok());
            prefix
                .map(Self::Prefix)
                .ok_or_else(|| problem(&format!("needs a prefix length from 0 to {longest}")))
        } else if let Some((first, last)) = trimmed.split_once('-') {
            match (address(first)?, address(last)?) {
                (first, last) if first.is_ipv4() != last.is_ipv4() => {
                    Err(problem("mixes IPv4 and IPv6"))
                }
                (first, last) if first > last => Err(problem("ends before it begins")),
                (first, last) => Ok(Self::Range(first, last)),
            }
        } else {
            address(trimmed).map(Self::One)
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::One(address) => address.fmt(f),
            Self::Prefix(prefix) => prefix.fmt(f),
            Self::Range(first, last) => write!(f, "{first}-{last}"),
            Self::Own => f.write_str("@self"),
        }
    }
}
