//! The next hops of this network namespace's routes.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// A router with a full table has far more routes than next hops, and takes seconds to list them.
const MAX_ROUTES: usize = 10_000;

/// A table that cannot be read, as on a host without IPv6, has none.
pub fn gateways() -> Vec<IpAddr> {
    let column = |table: &str, index: usize| {
        let file = File::open(format!("/proc/thread-self/net/{table}")).ok();
        let lines =
            file.into_iter().flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
        let number =
            move |line: String| u128::from_str_radix(line.split_whitespace().nth(index)?, 16).ok();
        lines.take(MAX_ROUTES).filter_map(number).filter(|&number| number != 0)
    };
    let v4 = column("route", 2).map(|number| Ipv4Addr::from((number as u32).to_ne_bytes()).into());
    let v6 = column("ipv6_route", 4).map(|number| Ipv6Addr::from_bits(number).into());
    let mut gateways: Vec<IpAddr> = v4.chain(v6).collect();
    gateways.sort_unstable();
    gateways.dedup();
    gateways
}
