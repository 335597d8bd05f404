//! The next hops of this network namespace's routes, in all tables.

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;

use nix::libc::{AF_INET, AF_INET6, RTA_GATEWAY, RTA_MULTIPATH, RTM_F_CLONED, RTM_GETROUTE};
use nix::sys::socket::SockProtocol::NetlinkRoute;

use crate::error::{Doing, Error};
use crate::host::netlink::{attribute, dump, records};

/// A router with a full table has far more routes than next hops, and takes seconds to list them.
const MAX_LISTED: usize = 10_000;

// What stands in front of the attributes: of a route, of one of its paths, of a nexthop object.
const ROUTE_BYTES: usize = 12;
const PATH_BYTES: usize = 8;
const NEXTHOP_BYTES: usize = 8;

const RTA_VIA: u16 = 18;
const RTM_GETNEXTHOP: u16 = 106;
const NHA_GATEWAY: u16 = 6;

pub fn gateways() -> Result<Vec<IpAddr>, Error> {
    let mut found = BTreeSet::new();
    for family in [AF_INET, AF_INET6] {
        of_routes(family as u8, &mut found).doing("list the routes")?;
    }
    of_nexthop_objects(&mut found).doing("list the next hops")?;
    Ok(found.into_iter().collect())
}

fn of_routes(family: u8, found: &mut BTreeSet<IpAddr>) -> io::Result<()> {
    let (mut request, mut count) = ([0; ROUTE_BYTES], 0);
    request[0] = family;
    dump(NetlinkRoute, RTM_GETROUTE, &request, |message| {
        let Some((&[.., a, b, c, d], route)) = message.split_first_chunk::<ROUTE_BYTES>() else {
            return true;
        };
        // Those are what ICMP has taught the kernel. A stranger must not crowd out the real ones.
        if u32::from_ne_bytes([a, b, c, d]) & RTM_F_CLONED == 0 {
            let paths = records(attribute(route, RTA_MULTIPATH).unwrap_or_default());
            let paths = paths.filter_map(|path| path.get(PATH_BYTES..));
            found.extend(paths.chain([route]).filter_map(next_hop));
            count += 1;
        }
        count < MAX_LISTED
    })
}

/// Routes name these only by number, where `net.ipv4.nexthop_compat_mode` is off.
fn of_nexthop_objects(found: &mut BTreeSet<IpAddr>) -> io::Result<()> {
    let mut count = 0;
    dump(NetlinkRoute, RTM_GETNEXTHOP, &[0; NEXTHOP_BYTES], |message| {
        let attributes = message.get(NEXTHOP_BYTES..).unwrap_or_default();
        found.extend(attribute(attributes, NHA_GATEWAY).and_then(address));
        count += 1;
        count < MAX_LISTED
    })
}

fn next_hop(attributes: &[u8]) -> Option<IpAddr> {
    // An IPv4 route may go by an IPv6 address, which then follows its family.
    let of_other_family = || attribute(attributes, RTA_VIA)?.get(size_of::<u16>()..);
    address(attribute(attributes, RTA_GATEWAY).or_else(of_other_family)?)
}

fn address(bytes: &[u8]) -> Option<IpAddr> {
    let ipv4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    ipv4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}
