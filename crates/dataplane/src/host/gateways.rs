//! The next hops of this network namespace's routes, in all tables.

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;

use netlink_bindings::rt_route::{self, IterableRouteAttrs, RouteAttrs, Rtmsg};
use netlink_bindings::traits::{NetlinkRequest, Protocol};
use netlink_bindings::utils::{IterateAttrs, find_attr, parse_ip};
use nix::libc::{AF_INET, AF_INET6, NETLINK_ROUTE, NLM_F_DUMP, RTM_F_CLONED, sa_family_t};

use super::netlink::dump;
use crate::error::{Doing, Error};

/// A router with a full table has far more routes than next hops, and takes seconds to list them.
const MAX_LISTED: usize = 10_000;

// What the bindings lack, from `linux/rtnetlink.h` and `linux/nexthop.h`.
const RTA_VIA: u16 = 18;
const RTM_GETNEXTHOP: u16 = 106;
const NHA_GATEWAY: u16 = 6;
const RTNEXTHOP_BYTES: usize = 8;
const NHMSG_BYTES: usize = 8;

pub fn gateways() -> Result<Vec<IpAddr>, Error> {
    let mut found = BTreeSet::new();
    for family in [AF_INET, AF_INET6] {
        of_routes(family as u8, &mut found).doing("list the routes")?;
    }
    of_nexthop_objects(&mut found).doing("list the next hops")?;
    Ok(found.into_iter().collect())
}

fn of_routes(rtm_family: u8, found: &mut BTreeSet<IpAddr>) -> io::Result<()> {
    let header = Rtmsg { rtm_family, ..Default::default() };
    let mut count = 0;
    dump(&rt_route::Request::new().op_getroute_dump(&header), |(header, route)| {
        // ICMP makes cloned routes, so a stranger could crowd out the real ones with them.
        if header.rtm_flags & RTM_F_CLONED == 0 {
            found.extend(paths(route).chain([route]).filter_map(next_hop));
            count += 1;
        }
        count < MAX_LISTED
    })
}

/// The attributes of each path of a multipath route. A path begins with its length, as an
/// attribute does.
fn paths(route: IterableRouteAttrs<'_>) -> impl Iterator<Item = IterableRouteAttrs<'_>> {
    let paths = IterateAttrs::new(route.get_multipath().unwrap_or_default());
    paths.filter_map(|path| path.get(RTNEXTHOP_BYTES..)).map(RouteAttrs::new)
}

fn next_hop(route: IterableRouteAttrs) -> Option<IpAddr> {
    // An IPv4 route may have an IPv6 gateway. `get_via` overlooks the family in front of it.
    let via = || parse_ip(find_attr(route.get_buf(), RTA_VIA)?.get(size_of::<sa_family_t>()..)?);
    route.get_gateway().ok().or_else(via)
}

/// Where `net.ipv4.nexthop_compat_mode` is off, a route has only the id of its nexthop object.
fn of_nexthop_objects(found: &mut BTreeSet<IpAddr>) -> io::Result<()> {
    let mut count = 0;
    dump(&NexthopDump, |gateway| {
        found.extend(gateway);
        count += 1;
        count < MAX_LISTED
    })
}

/// Asks for the gateway of each nexthop object.
struct NexthopDump;

impl NetlinkRequest for NexthopDump {
    type ReplyType<'a> = Option<IpAddr>;

    fn protocol(&self) -> Protocol {
        Protocol::Raw { protonum: NETLINK_ROUTE as u16, request_type: RTM_GETNEXTHOP }
    }

    fn flags(&self) -> u16 {
        NLM_F_DUMP as u16
    }

    fn payload(&self) -> &[u8] {
        &[0; NHMSG_BYTES]
    }

    fn decode_reply(reply: &[u8]) -> Option<IpAddr> {
        parse_ip(find_attr(reply.get(NHMSG_BYTES..)?, NHA_GATEWAY)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_namespace::{isolated, run};

    #[test]
    fn each_form_of_route_gives_its_gateways() {
        isolated(|| {
            run("ip link add near up type veth peer far; ip link set far up
                 ip address add 192.0.2.100/24 dev near
                 ip route add 10.1.0.0/16 via 192.0.2.1 table 7
                 ip route add 10.2.0.0/16 nexthop via 192.0.2.2 nexthop via inet6 fe80::1 dev near
                 ip route add 10.3.0.0/16 via inet6 fe80::2 dev near
                 ip route add 2001:db8::/32 via fe80::3 dev near
                 ip nexthop add id 1 via 192.0.2.3 dev near");
            let found: Vec<_> = gateways().unwrap().iter().map(IpAddr::to_string).collect();
            assert_eq!(found.join(" "), "192.0.2.1 192.0.2.2 192.0.2.3 fe80::1 fe80::2 fe80::3");
        });
    }
}
