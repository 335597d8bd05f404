//! One item of an address field.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use ipnet::IpNet;
use sanitizer_text::quoted;

use crate::identifier::validate_set_name;
use crate::mapped::unmap_range;

/// Some addresses of one family as they were written, or a name for some.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    One(IpAddr),
    /// Bits below the prefix are kept as written, and ignored.
    Prefix(IpNet),
    /// Both ends are included.
    Range(IpAddr, IpAddr),
    /// `@self`.
    Own,
    /// `@name`: one of the same owner's sets.
    Set(Arc<str>),
}

impl Address {
    /// Its first and last addresses; for `@self`, those of each of `own`; for a set, none.
    /// Those of [mapped](crate::mapped) addresses are IPv4.
    pub fn ranges(&self, own: &[IpNet]) -> Vec<(IpAddr, IpAddr)> {
        let ends = |prefix: &IpNet| (prefix.network(), prefix.broadcast());
        match *self {
            Self::One(address) => vec![unmap_range(address, address)],
            Self::Prefix(prefix) => vec![unmap_range(prefix.network(), prefix.broadcast())],
            Self::Range(first, last) => vec![unmap_range(first, last)],
            Self::Own => own.iter().map(ends).collect(),
            Self::Set(_) => Vec::new(),
        }
    }

    pub fn set_name(&self) -> Option<&str> {
        if let Self::Set(name) = self { Some(name) } else { None }
    }

    /// Why a prefix such as `::ffff:192.0.2.0/24` is a mistake: it is all of `::/24`, and no IPv4.
    pub fn mapped_length_mistake(&self) -> Option<String> {
        let Self::Prefix(IpNet::V6(prefix)) = self else { return None };
        let (address, length) = (prefix.addr().to_ipv4_mapped()?, prefix.prefix_len());
        (length <= 32).then(|| {
            format!("{prefix} is a mapped address with an IPv4 length; write {address}/{length}")
        })
    }

    /// Reads an address, a prefix or a range, but no `@name`. `forms` lists, for the error message,
    /// what the caller takes beside a plain address.
    pub(crate) fn literal(text: &str, forms: &str) -> Result<Self, String> {
        let trimmed = text.trim();
        let problem = |what: &str| format!("{} {what}", quoted(text));
        let address = |part: &str| {
            part.trim()
                .parse::<IpAddr>()
                .map_err(|_| problem(&format!("is not an address, {forms}")))
        };
        if let Some((network, length)) = trimmed.split_once('/') {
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

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().strip_prefix('@') {
            Some(name) if name.eq_ignore_ascii_case("self") => Ok(Self::Own),
            Some(name) => validate_set_name(name).map(|()| Self::Set(name.into())),
            None => Self::literal(text, "a prefix such as 192.0.2.0/24, a range, @self or a set"),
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
            Self::Set(name) => write!(f, "@{name}"),
        }
    }
}
