//! Which addresses count as one source, for limits and bans.
//!
//! An IPv6 host can take any address in its /64, so by default that is one source. The exceptions
//! are the subnets that many hosts are known to share: one host there must not get all of them
//! banned.

use std::net::IpAddr;

use ipnet::IpNet;
use sanitizer_abi::limiter::{LINK_LOCAL_SUBNET, LOCAL_NAT64_PREFIX, NAT64_SUBNET, TEREDO_PREFIX};

const SUBNET_LENGTH: u8 = 64;

/// The /64 around an IPv6 address or a longer prefix.
pub fn subnet_of(net: IpNet) -> Option<IpNet> {
    (net.prefix_len() >= SUBNET_LENGTH)
        .then(|| IpNet::new_assert(net.addr(), SUBNET_LENGTH).trunc())
}

/// The addresses that count as one with `source`. `length` is the policy's for that family, and
/// `is_neighbour` says whether the host has an address in the same /64.
pub fn prefix(source: IpAddr, length: Option<u32>, is_neighbour: bool) -> IpNet {
    let is_shared = |subnet: u64| {
        is_neighbour
            || [LINK_LOCAL_SUBNET, NAT64_SUBNET].contains(&subnet)
            || subnet >> 16 == LOCAL_NAT64_PREFIX
            || subnet >> 32 == TEREDO_PREFIX
    };
    let length = match (length, source) {
        (Some(length), _) => length as u8,
        (None, IpAddr::V6(address)) if !is_shared((address.to_bits() >> 64) as u64) => {
            SUBNET_LENGTH
        }
        (None, _) => return source.into(),
    };
    IpNet::new_assert(source, length).trunc()
}
