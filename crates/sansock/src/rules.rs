//! The one form that rules have, whether they come from flags or from a policy.

use std::net::IpAddr;

use anyhow::{Context, Result};
use sanitizer_abi::socket_filter::SourceCheck;
use sanitizer_policy::{Address, Match, Numbers};
use sanitizer_text::quoted;

/// Where IPv4 lies among the sources.
pub const IPV4: Span = (0xffff << 32, (0xffff << 32) | 0xffff_ffff);
pub const EVERYTHING: Span = (0, u128::MAX);

/// Both ends are included.
pub type Span = (u128, u128);

pub struct Rule {
    /// Its `protocol` and `dst_port` say which sockets it is for.
    pub scope: Match,
    /// Sorted, and disjoint.
    pub sources: Vec<Span>,
    /// The rule matches a packet from `sources` when any of these checks does.
    pub checks: Vec<SourceCheck>,
}

/// The first rule that matches decides, and the last rule matches everything.
pub struct Rules(pub Vec<Rule>);

impl Rule {
    pub fn for_all(checks: Vec<SourceCheck>) -> Self {
        Self { scope: Match::default(), sources: vec![EVERYTHING], checks }
    }
}

pub fn always(passes: bool) -> SourceCheck {
    SourceCheck { last_interface: u32::MAX, passes: passes.into(), ..SourceCheck::default() }
}

pub fn is_unconditional(check: &SourceCheck) -> bool {
    *check == always(check.passes != 0)
}

pub fn on_interfaces(check: SourceCheck, (first, last): Span) -> SourceCheck {
    SourceCheck { first_interface: first as u32, last_interface: last as u32, ..check }
}

pub fn from_ports(check: SourceCheck, ports: Numbers) -> SourceCheck {
    let (first, last, mask) = match ports {
        Numbers::One(port) => (port, port, u32::MAX),
        Numbers::Range { first, last } => (first, last, u32::MAX),
        Numbers::Masked { value, mask } => (value, value, mask),
    };
    SourceCheck {
        first_port: first as u16,
        last_port: last as u16,
        port_mask: mask as u16,
        ..check
    }
}

pub fn interfaces(names: &[String]) -> Result<Vec<Span>> {
    let index = |name: &String| {
        anyhow::ensure!(
            sanitizer_policy::interface_prefix(name).is_none(),
            "{} cannot be used on a socket, whose filter does not follow new interfaces; list them",
            quoted(name)
        );
        let index = nix::net::if_::if_nametoindex(name.as_str()).ok();
        let index = index.with_context(|| format!("there is no interface {}", quoted(name)))?;
        Ok((index.into(), index.into()))
    };
    names.iter().map(index).collect()
}

pub fn point(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().into(),
        IpAddr::V6(address) => address.into(),
    }
}

/// Mapped addresses are IPv4, but their whole block, or a wider one such as `::/0`, holds no IPv4.
pub fn sources(addresses: &[Address]) -> Vec<Span> {
    let ranges = addresses.iter().flat_map(|address| address.ranges(&[]));
    let spans = |is_ipv4| -> Vec<_> {
        let own = ranges.clone().filter(|(first, _)| first.is_ipv4() == is_ipv4);
        own.map(|(first, last)| (point(first), point(last))).collect()
    };
    [spans(true), without(spans(false), vec![IPV4])].concat()
}

/// What is in `kept` and not in `removed`, in order.
pub fn without(kept: Vec<Span>, removed: Vec<Span>) -> Vec<Span> {
    complement([complement(kept), removed].concat())
}

/// The gaps between spans, in order.
pub fn complement(mut spans: Vec<Span>) -> Vec<Span> {
    spans.sort_unstable();
    let (mut gaps, mut next) = (Vec::new(), 0);
    for (first, last) in spans {
        if first > next {
            gaps.push((next, first - 1));
        }
        let Some(after) = last.checked_add(1) else { return gaps };
        next = next.max(after);
    }
    gaps.push((next, u128::MAX));
    gaps
}
