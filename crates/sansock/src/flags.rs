//! The flags that give rules, and the rules that they make together with a policy file.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result};
use sanitizer_policy::mapped::BLOCK;
use sanitizer_policy::{Address, Numbers};

use crate::policy_file;
use crate::rules::{
    EVERYTHING, Rule, Rules, Span, always, complement, from_ports, interfaces, on_interfaces,
    sources, without,
};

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

impl Flags {
    /// The flags only ever drop, and come first, so neither they nor a policy can widen the other.
    pub fn rules(&self) -> Result<Rules> {
        let port_spans = |list: &[RangeInclusive<u16>]| -> Vec<Span> {
            list.iter().map(|ports| ((*ports.start()).into(), (*ports.end()).into())).collect()
        };
        let sources = refused(sources(&self.allow), sources(&self.deny));
        let interfaces =
            refused(interfaces(&self.allow_interface)?, interfaces(&self.deny_interface)?);
        let ports = refused(port_spans(&self.allow_src_port), port_spans(&self.deny_src_port));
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
        match &self.policy {
            Some(path) => {
                rules.extend(policy_file::read(path).with_context(|| path.display().to_string())?);
            }
            None => rules.push(Rule::for_all(vec![always(true)])),
        }
        Ok(Rules(rules))
    }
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

fn refused(allowed: Vec<Span>, denied: Vec<Span>) -> Vec<Span> {
    complement(without(if allowed.is_empty() { vec![EVERYTHING] } else { allowed }, denied))
}

fn within(spans: &[Span], highest: u128) -> impl Iterator<Item = Span> {
    let begun = spans.iter().filter(move |(first, _)| *first <= highest);
    begun.map(move |&(first, last)| (first, last.min(highest)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::IPV4;

    #[test]
    fn the_whole_mapped_block_is_not_all_of_ipv4() {
        assert_eq!(sources(&["::ffff:0:0/96".parse().unwrap()]), []);
        assert!(address("::ffff:0:0/96").unwrap_err().contains("0.0.0.0/0"));
        assert_eq!(sources(&[address("::ffff:0.0.0.0/120").unwrap()]), [(IPV4.0, IPV4.0 + 255)]);
    }
}
