//! Reads netfilter's connections. A router has no sockets by which to know those that it forwards.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use nix::sys::socket::SockProtocol;

use crate::host::netlink::{array, attribute, dump};

/// The family and the version come first.
const MESSAGE_START: usize = 4;
const GET_CONNECTIONS: u16 = 0x0101;
const SEEN_REPLY: u32 = 2;

// The attributes of a connection.
const ORIGINAL: u16 = 1;
const REPLY: u16 = 2;
const STATUS: u16 = 3;
const TIMEOUT: u16 = 7;

/// A connection that has been answered.
pub struct Known {
    pub protocol: u8,
    /// The end that began it and the other, before address translation and after.
    pub ends: [[SocketAddr; 2]; 2],
    pub expires_in: Duration,
}

/// Shows `visit` each connection with ports, for as long as it returns true.
pub fn each_connection(mut visit: impl FnMut(Known) -> bool) -> io::Result<()> {
    // Asking would load the modules on a host that does without them.
    let count = std::fs::read_to_string("/proc/sys/net/netfilter/nf_conntrack_count");
    if !count.is_ok_and(|count| count.trim() != "0") {
        return Ok(());
    }
    dump(SockProtocol::NetlinkNetFilter, GET_CONNECTIONS, &[0; MESSAGE_START], |message| {
        message.get(MESSAGE_START..).and_then(connection).is_none_or(&mut visit)
    })
}

/// The protocol, the source and the destination.
fn tuple(list: &[u8]) -> Option<(u8, [SocketAddr; 2])> {
    let (addresses, transport) = (attribute(list, 1)?, attribute(list, 2)?);
    let end = |which: u16| {
        let ipv4 = array::<4>(addresses, 1 + which).map(IpAddr::from);
        let address = ipv4.or_else(|| array::<16>(addresses, 3 + which).map(IpAddr::from))?;
        Some(SocketAddr::new(address, u16::from_be_bytes(array(transport, 2 + which)?)))
    };
    Some((u8::from_be_bytes(array(transport, 1)?), [end(0)?, end(1)?]))
}

fn connection(list: &[u8]) -> Option<Known> {
    let number = |which| array(list, which).map(u32::from_be_bytes);
    let (protocol, original) = tuple(attribute(list, ORIGINAL)?)?;
    let (_, [replier, asker]) = tuple(attribute(list, REPLY)?)?;
    let expires_in = Duration::from_secs(number(TIMEOUT)?.into());
    let ends = [original, [asker, replier]];
    (number(STATUS)? & SEEN_REPLY != 0).then_some(Known { protocol, ends, expires_in })
}
