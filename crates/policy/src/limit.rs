//! Limits on a rule's rate, and the bans that follow from them and from alerts.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use sanitizer_abi::limiter::{PRICE_SHIFT, TIME_SHIFT};
use sanitizer_abi::named_enum;

use crate::names::protocol_of;
use crate::sets::NEVER_BAN;
use crate::{Action, Invalid, Match, ProtocolClass, Rule, State, source};

/// The longest ban, and the longest that a burst may take to build up again.
const MAX_SECONDS: u32 = 30 * 24 * 60 * 60;
const MAX_RATE: f64 = 1e12;
const MAX_SIDS: usize = 10_000;

/// A rate that a rule's packets may not exceed.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub unit: Unit,
    /// In units a second.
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
    }
}

named_enum! {
    /// Who has the rate to themselves.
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
    /// Also on traffic whose source anyone could have written.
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

    fn validate(&self, matches: &Match) -> Result<(), Invalid> {
        // Lower or higher, a packet's cost would overflow or vanish.
        let rates = if self.unit == Unit::Packets { 0.0001..=1e8 } else { 10.0..=MAX_RATE };
        within(&self.unit.to_string(), self.rate, rates)?;
        let most = (self.rate * f64::from(MAX_SECONDS)) as u64;
        within("burst", self.effective_burst(), 1..=most)?;
        let prefixes =
            [("ipv4_prefix", self.ipv4_prefix, 32), ("ipv6_prefix", self.ipv6_prefix, 128)];
        let needs_source = |field| match self.is_per_source() {
            true => Ok(()),
            false => Err(Invalid::new(field, r#"it needs "per": "src""#)),
        };
        for (field, length, longest) in prefixes {
            length.map_or(Ok(()), |length| {
                needs_source(field).and(within(field, length, 1..=longest))
            })?;
        }
        let Some(ban) = &self.ban else { return Ok(()) };
        needs_source("ban")?;
        if self.needs_proof() && !matches.is_only_established_tcp() {
            let cause = "outside established TCP anyone can forge a source, and so have it banned; \
                         match \"protocol\": \"tcp\" with \"state\": \"established\", or accept that \
                         with \"even_if_forged\": true";
            return Err(Invalid::new("ban", cause));
        }
        ban.validate().map_err(|invalid| invalid.within("ban"))
    }
}

impl Match {
    /// No other packet can prove its source. The tracker tells which of these do.
    fn is_only_established_tcp(&self) -> bool {
        let is_tcp = |protocol| Some(protocol) == protocol_of(ProtocolClass::Tcp);
        let only_tcp = self.transports() == Some(vec![ProtocolClass::Tcp])
            || (0..=u8::MAX).all(|protocol| is_tcp(protocol) || !self.allows_protocol(protocol));
        let is_established = |state: &State| *state == State::Established;
        only_tcp && self.states.as_ref().is_some_and(|states| states.iter().all(is_established))
    }
}

impl Rule {
    pub fn ban(&self) -> Option<&Ban> {
        self.limit.as_ref()?.ban.as_ref()
    }

    pub(crate) fn validate_limit(&self) -> Result<(), Invalid> {
        let checked = self.limit.as_ref().map_or(Ok(()), |limit| limit.validate(&self.matches));
        checked.map_err(|invalid| invalid.within("limit"))
    }

    pub(crate) fn limit_warning(&self) -> Option<String> {
        (self.limit.is_some() && self.action == Action::Drop).then(|| {
            "it drops the packets within its limit too; with \"action\": \"pass\" only the excess \
             is dropped"
                .into()
        })
    }
}

impl Ban {
    fn validate(&self) -> Result<(), Invalid> {
        if self.set == NEVER_BAN {
            return Err(Invalid::new("set", "it holds the addresses that are never banned"));
        }
        within("seconds", self.seconds, 1..=MAX_SECONDS)
    }
}

impl AlertBan {
    /// The sources that are banned with this one; see [`source::prefix`].
    pub fn source_prefix(&self, source: IpAddr, is_neighbour: bool) -> IpNet {
        source::prefix(source, self.ipv6_prefix.filter(|_| source.is_ipv6()), is_neighbour)
    }

    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        if !(1..=MAX_SIDS).contains(&self.sids.len()) {
            return Err(Invalid::new("sids", format!("give 1 to {MAX_SIDS} of them")));
        }
        self.ipv6_prefix.map_or(Ok(()), |length| within("ipv6_prefix", length, 1..=128))?;
        self.ban.validate()
    }
}

fn within<T>(field: &str, value: T, bounds: RangeInclusive<T>) -> Result<(), Invalid>
where
    T: PartialOrd + std::fmt::Display,
{
    if bounds.contains(&value) {
        return Ok(());
    }
    Err(Invalid::new(field, format!("{value} is not from {} to {}", bounds.start(), bounds.end())))
}
