//! The devices by which this network namespace's routes lead, in the tables that are in use.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use netlink_bindings::rt_route::{self, IterableRouteAttrs, Rtmsg};
use netlink_bindings::rt_rule::{self, FibRuleHdr};
use netlink_bindings::utils::{IterateAttrs, parse_u32};
use nix::libc::{AF_INET, AF_INET6, RT_TABLE_LOCAL, RTM_F_CLONED, RTN_THROW, RTN_UNICAST};
use sanitizer_abi::named_enum;

use super::netlink::dump;
use super::{Interface, Snapshot};
use crate::error::{Doing, Error};

named_enum! {
    enum Family {
        Ipv4 = "ipv4",
        Ipv6 = "ipv6",
    }
}

impl Family {
    /// Whether the kernel answers a program's questions about its routes.
    pub fn is_forwarded(self) -> bool {
        let setting = std::fs::read_to_string(format!("/proc/sys/net/{self}/conf/lo/forwarding"));
        setting.is_ok_and(|it| it.trim() != "0")
    }
}

/// One table's best route to a prefix. A blackhole has no device.
struct Route {
    metric: u32,
    devices: BTreeSet<u32>,
}

/// Those of each table's best route to a prefix.
#[derive(Default)]
pub struct Devices {
    pub all: BTreeSet<u32>,
    /// Those of the routes that have several.
    pub multipath: BTreeSet<u32>,
}

#[derive(Default)]
pub struct Routes {
    /// For each prefix, by table.
    by_prefix: BTreeMap<IpNet, BTreeMap<u32, Route>>,
    /// There are too many, so it has only default routes and those with several paths.
    pub is_partial: bool,
}

impl Routes {
    /// Keeps at most so many prefixes.
    pub fn of(family: Family, most: usize) -> io::Result<Self> {
        Self::among(family, most, |_| true)
    }

    fn among(family: Family, most: usize, is_wanted: impl Fn(&IpNet) -> bool) -> io::Result<Self> {
        let (rtm_family, any): (_, IpAddr) = match family {
            Family::Ipv4 => (AF_INET as u8, Ipv4Addr::UNSPECIFIED.into()),
            Family::Ipv6 => (AF_INET6 as u8, Ipv6Addr::UNSPECIFIED.into()),
        };
        let tables = tables_in_use(rtm_family)?;
        let (header, mut routes) = (Rtmsg { rtm_family, ..Default::default() }, Self::default());
        dump(&rt_route::Request::new().op_getroute_dump(&header), |(header, route)| {
            if header.rtm_flags & RTM_F_CLONED == 0
                && header.rtm_table != RT_TABLE_LOCAL
                && header.rtm_type != RTN_THROW
                && let Ok(table) = route.get_table()
                && tables.as_ref().is_none_or(|tables| tables.contains(&table))
                && let Ok(prefix) = IpNet::new(route.get_dst().unwrap_or(any), header.rtm_dst_len)
                && is_wanted(&prefix)
            {
                let devices = devices_of(route).filter(|_| header.rtm_type == RTN_UNICAST);
                let metric = route.get_priority().unwrap_or(0);
                routes.add(prefix, table, Route { metric, devices: devices.collect() }, most);
            }
            true
        })?;
        Ok(routes)
    }

    fn add(&mut self, prefix: IpNet, table: u32, route: Route, most: usize) {
        let is_kept = |prefix: &IpNet, paths: usize| prefix.prefix_len() == 0 || paths > 1;
        let is_new = !self.by_prefix.contains_key(&prefix);
        if is_new && !self.is_partial && self.by_prefix.len() == most {
            self.is_partial = true;
            self.by_prefix
                .retain(|to, tables| tables.values().any(|it| is_kept(to, it.devices.len())));
        }
        let has_room = self.by_prefix.len() < most;
        if !is_new || (has_room && (!self.is_partial || is_kept(&prefix, route.devices.len()))) {
            let tables = self.by_prefix.entry(prefix).or_default();
            match tables.get_mut(&table) {
                Some(best) if best.metric < route.metric => {}
                Some(best) if best.metric == route.metric => best.devices.extend(route.devices),
                _ => _ = tables.insert(table, route),
            }
        }
    }

    pub fn devices(&self) -> impl Iterator<Item = (IpNet, Devices)> {
        self.by_prefix.keys().map(|&prefix| {
            let covering = std::iter::successors(Some(prefix), IpNet::supernet);
            let mut seen = BTreeSet::new();
            let routes = covering.filter_map(|it| self.by_prefix.get(&it)).flatten();
            let mut found = Devices::default();
            for (_, Route { devices, .. }) in routes.filter(|(table, _)| seen.insert(**table)) {
                found.all.extend(devices);
                found.multipath.extend(devices.iter().filter(|_| devices.len() > 1));
            }
            (prefix, found)
        })
    }
}

impl Snapshot {
    /// Whether `drop_spoofed` would pass what comes from this address by this interface.
    pub fn routes_back(&self, interface: &Interface, source: IpAddr) -> Result<bool, Error> {
        let family = if source.is_ipv4() { Family::Ipv4 } else { Family::Ipv6 };
        let covers = |prefix: &IpNet| prefix.contains(&source);
        let routes = Routes::among(family, usize::MAX, covers).doing("list the routes")?;
        let (best, links) =
            (routes.devices().last().unwrap_or_default().1.all, self.with_uppers(interface));
        Ok(links.iter().any(|link| best.contains(&link.index)))
    }
}

/// The tables that routing rules lead to; `None` if any may be, as under a VRF's rule.
fn tables_in_use(family: u8) -> io::Result<Option<BTreeSet<u32>>> {
    let (header, mut tables) = (FibRuleHdr { family, ..Default::default() }, Vec::new());
    let listed = dump(&rt_rule::Request::new().op_getrule_dump(&header), |(_, rule)| {
        tables.push(rule.get_l3mdev().is_err().then(|| rule.get_table().unwrap_or(0)));
        true
    });
    match listed {
        // A kernel without rules has only the main table.
        Err(error) if error.raw_os_error() == Some(nix::libc::EAFNOSUPPORT) => Ok(None),
        listed => listed.map(|()| tables.into_iter().collect()),
    }
}

/// A path begins with its length, as an attribute does, and has its device in the second word.
fn devices_of(route: IterableRouteAttrs<'_>) -> impl Iterator<Item = u32> {
    let paths = IterateAttrs::new(route.get_multipath().unwrap_or_default());
    paths.filter_map(|path| parse_u32(path.get(4..8)?)).chain(route.get_oif())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::name_of;
    use crate::test_namespace::{isolated, run};

    fn listed(most: usize) -> Vec<String> {
        let line = |(prefix, devices): (IpNet, Devices)| {
            let names = BTreeSet::from_iter(devices.all.into_iter().filter_map(name_of));
            format!("{prefix} {}", String::from_iter(names))
        };
        Routes::of(Family::Ipv4, most).unwrap().devices().map(line).collect()
    }

    #[test]
    fn a_prefix_has_the_devices_of_each_tables_best_route() {
        isolated(|| {
            run("ip link add name a up type veth peer name b; ip link set dev b up
                 ip route add default dev a
                 ip route add 10.0.0.0/8 dev b
                 ip route add blackhole 10.1.0.0/16
                 ip route add 10.2.0.0/16 nexthop dev a nexthop dev b
                 ip route add 10.0.0.0/8 dev a metric 500
                 ip route add default dev b table 7
                 ip route add 128.0.0.0/1 dev b table 700; ip rule add fwmark 1 table 700");
            let all =
                ["0.0.0.0/0 a", "10.0.0.0/8 b", "10.1.0.0/16 ", "10.2.0.0/16 ab", "128.0.0.0/1 ab"];
            assert_eq!(listed(5), all);
            assert_eq!(listed(4), [all[0], all[3]]);
        });
    }
}
