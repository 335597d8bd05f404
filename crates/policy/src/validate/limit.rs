//! Checks limits and bans.

use std::ops::RangeInclusive;

use sanitizer_abi::seats::MAX_CONNECTION_LIMIT;

use super::invalid::Invalid;
use crate::names::protocol_of;
use crate::sets::NEVER_BAN;
use crate::{AlertBan, Ban, Limit, Match, ProtocolClass, Rule, State, Unit};

/// The longest ban, and the longest that a burst may take to build up again.
const MAX_SECONDS: u32 = 30 * 24 * 60 * 60;
const MAX_RATE: f64 = 1e12;
const MAX_SIDS: usize = 10_000;

impl Limit {
    fn validate_amount(&self) -> Result<(), Invalid> {
        // Outside these rates, a packet's cost would overflow or round to zero.
        let bounds = match self.unit {
            Unit::Packets => 0.0001..=1e8,
            Unit::Bytes => 10.0..=MAX_RATE,
            Unit::Connections => 1.0..=MAX_CONNECTION_LIMIT.into(),
        };
        within(&self.unit.to_string(), self.rate, bounds)?;
        if self.unit != Unit::Connections {
            let most = (self.rate * f64::from(MAX_SECONDS)) as u64;
            return within("burst", self.effective_burst(), 1..=most);
        }
        match self.burst {
            Some(_) => Err(Invalid::new("burst", "only a rate has one")),
            None if self.rate.fract() != 0.0 => {
                Err(Invalid::new(self.unit, format!("{} is not a whole number", self.rate)))
            }
            None => Ok(()),
        }
    }

    fn validate(&self, matches: &Match) -> Result<(), Invalid> {
        self.validate_amount()?;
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
    /// Only established TCP can prove its source address. The tracker tells which of its packets
    /// do.
    fn is_only_established_tcp(&self) -> bool {
        let is_tcp = |protocol| Some(protocol) == protocol_of(ProtocolClass::Tcp);
        let only_tcp = self.transports() == Some(vec![ProtocolClass::Tcp])
            || (0..=u8::MAX).all(|protocol| is_tcp(protocol) || !self.allows_protocol(protocol));
        let is_established = |state: &State| *state == State::Established;
        only_tcp && self.states.as_ref().is_some_and(|states| states.iter().all(is_established))
    }
}

impl Rule {
    pub(super) fn validate_limit(&self) -> Result<(), Invalid> {
        let checked = self.limit.as_ref().map_or(Ok(()), |limit| limit.validate(&self.matches));
        checked.map_err(|invalid| invalid.within("limit"))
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
    pub(super) fn validate(&self) -> Result<(), Invalid> {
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
