//! FTP's control connection is recognised, and followed as far as AUTH TLS.

use std::net::Ipv4Addr;

use crate::Direction::{self, ToClient, ToServer};
use crate::probe::{Probe, prefixes, starts_with};
use crate::support::starttls;
use crate::{Descriptor, Endpoints};

pub(crate) const DESCRIPTOR: Descriptor = Descriptor {
    parser: Some(starttls::parser),
    is_known_by_a_word: true,
    switches_to: Some("tls"),
    carries_files: true,
    ..Descriptor::new("ftp", probe)
};

fn probe(endpoints: &Endpoints, _: Direction, data: &[u8]) -> Probe {
    const POP3_PORT: u16 = 110;
    if endpoints.server.port() == POP3_PORT {
        return Probe::No;
    }
    let commands = ["USER ", "PASS ", "PORT ", "FEAT", "AUTH TLS"];
    prefixes(data, &commands, ToServer).or(prefixes(data, &["220 ("], ToClient))
}

/// The addresses that the `PORT` commands in some lines name.
pub fn port_addresses(lines: &[u8]) -> impl Iterator<Item = Ipv4Addr> {
    let commands = lines.split(|&byte| byte == b'\n').filter(|line| starts_with(line, b"PORT "));
    commands.filter_map(|line| {
        let mut numbers = line[5..].split(|&byte| byte == b',');
        let mut next = || str::from_utf8(numbers.next()?).ok()?.trim().parse().ok();
        Some(Ipv4Addr::new(next()?, next()?, next()?, next()?))
    })
}
