//! The addresses of data connections, as commands and replies spell them.

use std::net::IpAddr;
use std::str::FromStr;

use crate::probe::starts_with;

/// Where one end waits for a data connection. Without a host, it is that end's own.
#[derive(Clone, Copy)]
pub struct Listener {
    pub host: Option<IpAddr>,
    pub port: u16,
}

impl Listener {
    /// The six numbers of `PORT`, or in the reply to `PASV`.
    pub fn of_numbers(text: &[u8]) -> Option<Self> {
        let comma = memchr::memchr(b',', text)?;
        let start = text[..comma].trim_ascii_end().iter().rposition(|it| !it.is_ascii_digit());
        let mut numbers = text[start.map_or(0, |it| it + 1)..].split(|&byte| byte == b',');
        let mut next =
            || parsed(numbers.next()?.trim_ascii().split(|it| !it.is_ascii_digit()).next()?);
        let host = Some(IpAddr::from([next()?, next()?, next()?, next()?]));
        Some(Self { host, port: u16::from_be_bytes([next()?, next()?]) })
    }

    /// The `|1|192.0.2.1|6275|` of `EPRT`, or the `(|||6446|)` in the reply to `EPSV`.
    pub fn of_fields(text: &[u8]) -> Option<Self> {
        let start = memchr::memchr(b'(', text).map_or(0, |bracket| bracket + 1);
        let (delimiter, fields) = text[start..].split_first()?;
        let mut fields = fields.split(|byte| byte == delimiter).skip(1);
        Some(Self { host: parsed(fields.next()?), port: parsed(fields.next()?)? })
    }
}

fn parsed<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.trim().parse().ok()
}

/// The addresses that the `PORT` commands in some lines name.
pub fn port_addresses(lines: &[u8]) -> impl Iterator<Item = IpAddr> {
    let commands = lines.split(|&byte| byte == b'\n').filter(|line| starts_with(line, b"PORT "));
    commands.filter_map(|line| Listener::of_numbers(&line[5..])?.host)
}
