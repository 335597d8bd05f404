//! Prefixes without their last octets, such as `10/8` and `172.16/12`, as pf and routers take them.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use sanitizer_text::quoted;

use crate::error::Fault;

/// `N[.N[.N]]/length`
pub struct ShortPrefix {
    pub prefix: Ipv4Net,
    octets: u8,
}

impl ShortPrefix {
    pub fn of(text: &str) -> Option<Self> {
        let number = |it: &str| it.parse::<u8>().ok().filter(|own| own.to_string() == it);
        let (head, length) = text.split_once('/')?;
        let (mut address, mut octets) = ([0; 4], 0);
        for part in head.split('.') {
            *address[..3].get_mut(usize::from(octets))? = number(part)?;
            octets += 1;
        }
        Some(Self { prefix: Ipv4Net::new(Ipv4Addr::from(address), number(length)?).ok()?, octets })
    }

    /// Whether it has all the octets that its length covers, and no bits below that.
    /// `0/1` and `4/6` do too, but are far likelier a port or a date than so wide a network.
    pub fn fits(&self) -> bool {
        let length = self.prefix.prefix_len();
        let is_vast = (1..8).contains(&length) && self.prefix.addr().octets()[0] <= 31;
        self.prefix == self.prefix.trunc() && length <= 8 * self.octets && !is_vast
    }

    /// Whether it fits, and is unlike a date, a port or a score out of ten.
    pub fn is_distinct(&self) -> bool {
        let is_like_other = match (self.octets, self.prefix.addr().octets()[0]) {
            (1, 0 | 10) => self.prefix.prefix_len() != 8,
            (1, first) => first <= 31,
            (2, first) => first <= 10 && self.prefix.prefix_len() == 10,
            _ => false,
        };
        self.fits() && !is_like_other
    }

    pub fn doubt(&self, text: &str) -> Fault {
        let (text, prefix) = (quoted(text), self.prefix);
        Fault::Unclear(format!("{text} may be a prefix or not; if it is, write {prefix}"))
    }
}

/// The fault of a text that may be a short prefix, and is not read as one.
pub fn doubt(text: &str) -> Option<Fault> {
    ShortPrefix::of(text).map(|short| short.doubt(text))
}

/// Whether a text is a short prefix wherever it stands.
pub fn is_distinct(text: &str) -> bool {
    ShortPrefix::of(text).is_some_and(|short| short.is_distinct())
}
