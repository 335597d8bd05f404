//! Limits on a rule's rate or its connections, and the bans that follow from them and from alerts.

use std::net::IpAddr;

use ipnet::IpNet;
use sanitizer_abi::limiter::{PRICE_SHIFT, TIME_SHIFT};
use sanitizer_abi::named_enum;

use crate::source;

/// A rate that a rule's packets may not exceed, or a number of connections.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub unit: Unit,
    /// In units a second; or the number of connections.
    pub rate: f64,
    /// The units that may come at once.
    pub burst: Option<u64>,
    pub per: Option<Per>,
    /// Sources that share a prefix of this length count as one.
    pub ipv4_prefix: Option<u32>,
    pub ipv6_prefix: Option<u32>,
    pub ban: Option<Ban>,
}

/// A valid rate is a number, and so equal to itself.
impl Eq for Limit {}

named_enum! {
    /// What a limit counts.
    enum Unit {
        Packets = "packets_per_second",
        /// Of whole frames.
        Bytes = "bytes_per_second",
        /// That are open at once.
        Connections = "connections",
    }
}

named_enum! {
    /// What a limit applies to: the rule as a whole, or each source.
    enum Per {
        Rule = "rule",
        Src = "src",
    }
}

/// Puts a source into a set for a time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ban {
    pub set: String,
    pub seconds: u32,
    /// Whether to ban even for traffic whose source address could be spoofed.
    pub even_if_forged: bool,
}

/// Bans the sources of some signatures' alerts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AlertBan {
    pub sids: Vec<u32>,
    /// The length of the prefix that is banned around an IPv6 source.
    pub ipv6_prefix: Option<u32>,
    pub ban: Ban,
}

impl Limit {
    pub fn is_per_source(&self) -> bool {
        self.per == Some(Per::Src)
    }

    /// Whether it bans, but only on packets that cannot have been forged.
    pub fn needs_proof(&self) -> bool {
        self.ban.as_ref().is_some_and(|ban| !ban.even_if_forged)
    }

    /// If none is given, a tenth of a second's worth, and a few packets at least.
    pub fn effective_burst(&self) -> u64 {
        let least = if self.unit == Unit::Packets { 5 } else { 15_000 };
        self.burst.unwrap_or(((self.rate / 10.0) as u64).max(least))
    }

    /// The sources that count as one with this one; see [`source::prefix`].
    pub fn source_prefix(&self, source: IpAddr, is_neighbour: bool) -> IpNet {
        let given = if source.is_ipv4() { self.ipv4_prefix } else { self.ipv6_prefix };
        source::prefix(source, given, is_neighbour)
    }

    /// The time that a unit uses up, in the fixed point of [`sanitizer_abi::limiter`].
    pub fn price(&self) -> u64 {
        (1e9 * f64::from(1u32 << (TIME_SHIFT + PRICE_SHIFT)) / self.rate).round() as u64
    }

    /// The time that so many units use up.
    pub fn cost(&self, units: u64) -> u64 {
        ((u128::from(units) * u128::from(self.price())) >> PRICE_SHIFT) as u64
    }
}

impl AlertBan {
    /// The sources that are banned with this one; see [`source::prefix`].
    pub fn source_prefix(&self, source: IpAddr, is_neighbour: bool) -> IpNet {
        source::prefix(source, self.ipv6_prefix.filter(|_| source.is_ipv6()), is_neighbour)
    }
}
