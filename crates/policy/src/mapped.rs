//! IPv4-mapped addresses, such as `::ffff:192.0.2.1`.
//!
//! A dual-stack server logs its IPv4 clients so, but their packets are IPv4. So what a user gives
//! within `::ffff:0:0/96` means IPv4. The whole block does not: lists of bogons hold it to drop
//! IPv6 packets that pose as IPv4. Nor does anything that reaches beyond it, such as `::/0`.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::{IpNet, Ipv6Net};

/// All mapped addresses.
pub const BLOCK: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0, 0, 0, 0, 0, 0xffff, 0, 0), 96);

/// What a user means by the addresses from `first` to `last`.
pub fn unmap_range(first: IpAddr, last: IpAddr) -> (IpAddr, IpAddr) {
    match (first.to_canonical(), last.to_canonical()) {
        (IpAddr::V4(low), IpAddr::V4(high)) if !(low.is_unspecified() && high.is_broadcast()) => {
            (low.into(), high.into())
        }
        _ => (first, last),
    }
}

/// What a user means by a prefix.
pub fn unmap_prefix(prefix: IpNet) -> IpNet {
    let address = prefix.addr().to_canonical();
    match prefix.prefix_len().checked_sub(BLOCK.prefix_len()) {
        Some(length @ 1..) if address.is_ipv4() => IpNet::new_assert(address, length),
        _ => prefix,
    }
}

/// The mapped spelling of an IPv4 prefix.
pub fn map_prefix(prefix: IpNet) -> Option<Ipv6Net> {
    let IpNet::V4(prefix) = prefix else { return None };
    Ipv6Net::new(prefix.addr().to_ipv6_mapped(), BLOCK.prefix_len() + prefix.prefix_len()).ok()
}

/// Reads a prefix, or an address as the prefix that holds only it.
pub fn parse_prefix(text: &str) -> Option<IpNet> {
    text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok().map(unmap_prefix)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Address;
    use crate::sets::Entry;

    #[test]
    fn what_lies_within_the_block_is_ipv4_and_nothing_else_is() {
        for (given, meant) in [
            ("::ffff:198.51.100.7", "198.51.100.7"),
            ("0:0:0:0:0:FFFF:c633:6407", "198.51.100.7"),
            ("::ffff:198.51.100.7/128", "198.51.100.7"),
            ("::ffff:198.51.100.7/120", "198.51.100.0/24"),
            ("::ffff:0:0/97", "0.0.0.0/1"),
            ("::ffff:192.0.2.1-::ffff:192.0.2.9", "192.0.2.1-192.0.2.9"),
            ("::ffff:0:0/96", "::ffff:0.0.0.0/96"),
            ("::ffff:0.0.0.0-::ffff:255.255.255.255", "::ffff:0.0.0.0/96"),
            ("::1-::ffff:192.0.2.9", "::1-::ffff:192.0.2.9"),
            ("::/0", "::/0"),
            ("::/8", "::/8"),
            ("::192.0.2.1", "::c000:201"),
            ("64:ff9b::192.0.2.1", "64:ff9b::c000:201"),
            ("0.0.0.0/0", "0.0.0.0/0"),
        ] {
            let (entry, address): (Entry, Address) =
                (given.parse().unwrap(), given.parse().unwrap());
            assert_eq!(entry.to_string(), meant);
            assert_eq!(address.ranges(&[]), [(entry.first(), entry.last())], "{given}");
            assert_eq!(Entry::of(&address), Some(entry), "{given}");
            assert!(given.contains('-') || parse_prefix(given).map(Entry::from) == Some(entry));
        }
    }

    #[test]
    fn a_mapped_address_with_an_ipv4_length_is_refused_as_an_entry() {
        let error = "::ffff:198.51.100.0/24".parse::<Entry>().unwrap_err();
        assert!(error.ends_with("write 198.51.100.0/24"), "{error}");
    }
}
