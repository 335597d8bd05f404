//! Reads netfilter's connections. A router has no sockets for the connections that it forwards.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use netlink_bindings::conntrack::{
    self, IterableConntrackAttrs, IterableTupleAttrs, NfCtStatus, Nfgenmsg,
};

use super::netlink::dump;

/// A connection that has been answered.
pub struct Known {
    pub protocol: u8,
    /// The initiator and the responder, before address translation and after.
    pub ends: [[SocketAddr; 2]; 2],
    pub expires_in: Duration,
}

/// Shows `visit` each connection with ports, for as long as it returns true.
pub fn each_connection(mut visit: impl FnMut(Known) -> bool) -> io::Result<()> {
    // A dump would load netfilter's modules on a host that does not use them.
    let count = std::fs::read_to_string("/proc/sys/net/netfilter/nf_conntrack_count");
    if !count.is_ok_and(|count| count.trim() != "0") {
        return Ok(());
    }
    let request = conntrack::Request::new().op_get_dump(&Nfgenmsg::new());
    dump(&request, |(_, entry)| connection(entry).is_none_or(&mut visit))
}

fn connection(entry: IterableConntrackAttrs) -> Option<Known> {
    let (protocol, original) = tuple(entry.get_tuple_orig().ok()?)?;
    let (_, [responder, initiator]) = tuple(entry.get_tuple_reply().ok()?)?;
    let is_answered = entry.get_status().ok()? & NfCtStatus::SeenReply as u32 != 0;
    is_answered.then_some(Known {
        protocol,
        ends: [original, [initiator, responder]],
        expires_in: Duration::from_secs(entry.get_timeout().ok()?.into()),
    })
}

/// The protocol, the source and the destination.
fn tuple(tuple: IterableTupleAttrs) -> Option<(u8, [SocketAddr; 2])> {
    let (ip, transport) = (tuple.get_tuple_ip().ok()?, tuple.get_tuple_proto().ok()?);
    let [src, dst]: [IpAddr; 2] = match ip.get_ip_v4_src() {
        Ok(src) => [src.into(), ip.get_ip_v4_dst().ok()?.into()],
        Err(_) => [ip.get_ip_v6_src().ok()?.into(), ip.get_ip_v6_dst().ok()?.into()],
    };
    let src = SocketAddr::new(src, transport.get_proto_src_port().ok()?);
    let dst = SocketAddr::new(dst, transport.get_proto_dst_port().ok()?);
    Some((transport.get_proto_num().ok()?, [src, dst]))
}
