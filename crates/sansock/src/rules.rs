//! Rules from flags and from a policy, in one form.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result};
use sanitizer_abi::socket_filter::SourceCheck;
use sanitizer_policy::mapped::BLOCK;
use sanitizer_policy::{Address, Match, Numbers};
use sanitizer_text::quoted;

use crate::policy_file;

/// Where IPv4 lies among the sources.
pub const IPV4: Span = (0xffff << 32, (0xffff << 32) | 0xffff_ffff);
const EVERYTHING: Span = (0, u128::MAX);

/// Both ends are included.
pub type Span = (u128, u128);

#[derive(clap::Args)]
#[command(next_help_heading = "Rules (a packet must satisfy each; lists take commas or repeats)")]
pub struct Flags {
    /// Only these sources: addresses, subnets or ranges
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = address)]
    allow: Vec<Address>,
    /// Not these sources
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = address)]
    deny: Vec<Address>,
    /// Only what arrives by these interfaces
    #[arg(long, value_name = "IF", value_delimiter = ',')]
    allow_interface: Vec<String>,
    /// Not what arrives by these
    #[arg(long, value_name = "IF", value_delimiter = ',')]
    deny_interface: Vec<String>,
    /// Only these source ports, or ranges such as 1024-65535
    #[arg(long, value_name = "PORT", value_delimiter = ',', value_parser = ports)]
    allow_src_port: Vec<RangeInclusive<u16>>,
    /// Not these source ports
    #[arg(long, value_name = "PORT", value_delimiter = ',', value_parser = ports)]
    deny_src_port: Vec<RangeInclusive<u16>>,
    /// Only what this policy passes
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

fn address(text: &str) -> Result<Address, String> {
    if text.trim().starts_with('@') {
        return Err("a socket's filter knows no names; give addresses".into());
    }
    let address: Address = text.parse()?;
    if address.ranges(&[]) == [(BLOCK.network().into(), BLOCK.broadcast().into())] {
        return Err("packets from this block are always dropped; all of IPv4 is 0.0.0.0/0".into());
    }
    address.mapped_length_mistake().map_or(Ok(address), Err)
}

fn ports(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.parse(), last.parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("expected a port, or a range such as 1024-65535"),
    }
}

pub struct Rule {
    /// Its `protocol` and `dst_port` say which sockets it is for.
    pub scope: Match,
    /// In order, and apart from each other.
    pub sources: Vec<Span>,
    /// It matches a packet from those sources when any of these does.
    pub checks: Vec<SourceCheck>,
}

/// The first that matches decides, and the last matches everything.
pub struct Rules(pub Vec<Rule>);

impl Rules {
    /// The flags only ever drop, and come first, so neither they nor a policy can widen the other.
    pub fn gather(flags: &Flags) -> Result<Self> {
        let port_spans = |list: &[RangeInclusive<u16>]| -> Vec<Span> {
            list.iter().map(|ports| ((*ports.start()).into(), (*ports.end()).into())).collect()
        };
        let sources = refused(sources(&flags.allow), sources(&flags.deny));
        let interfaces =
            refused(interfaces(&flags.allow_interface)?, interfaces(&flags.deny_interface)?);
        let ports = refused(port_spans(&flags.allow_src_port), port_spans(&flags.deny_src_port));
        let drop = always(false);
        let by_interface =
            within(&interfaces, u32::MAX.into()).map(|span| on_interfaces(drop, span));
        let by_port = within(&ports, u16::MAX.into()).map(|(first, last)| {
            from_ports(drop, Numbers::Range { first: first as u32, last: last as u32 })
        });
        let mut rules = vec![
            Rule { sources, ..Rule::for_all(vec![drop]) },
            Rule::for_all(by_interface.chain(by_port).collect()),
        ];
        match &flags.policy {
            Some(path) => {
                rules.extend(policy_file::read(path).with_context(|| path.display().to_string())?);
            }
            None => rules.push(Rule::for_all(vec![always(true)])),
        }
        Ok(Self(rules))
    }
}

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

fn refused(allowed: Vec<Span>, denied: Vec<Span>) -> Vec<Span> {
    complement(without(if allowed.is_empty() { vec![EVERYTHING] } else { allowed }, denied))
}

/// The gaps between spans, in order.
fn complement(mut spans: Vec<Span>) -> Vec<Span> {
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

fn within(spans: &[Span], highest: u128) -> impl Iterator<Item = Span> {
    let begun = spans.iter().filter(move |(first, _)| *first <= highest);
    begun.map(move |&(first, last)| (first, last.min(highest)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_whole_mapped_block_is_not_all_of_ipv4() {
        assert_eq!(sources(&["::ffff:0:0/96".parse().unwrap()]), []);
        assert!(address("::ffff:0:0/96").unwrap_err().contains("0.0.0.0/0"));
        assert_eq!(sources(&[address("::ffff:0.0.0.0/120").unwrap()]), [(IPV4.0, IPV4.0 + 255)]);
    }
}
