//! The keys of lists of addresses: a prefix's length, then its 4 or 16 bytes.

use std::net::IpAddr;

use ipnet::IpNet;

pub fn key(prefix: IpNet) -> Vec<u8> {
    match prefix.network() {
        IpAddr::V4(address) => [&[prefix.prefix_len()], &address.octets()[..]].concat(),
        IpAddr::V6(address) => [&[prefix.prefix_len()], &address.octets()[..]].concat(),
    }
}

pub fn address(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

pub fn of_key(key: &[u8]) -> Option<IpNet> {
    let (&length, bytes) = key.split_first()?;
    IpNet::new(address(bytes)?, length).ok()
}

/// Whether it stands for more than one address.
pub fn is_wide(key: &[u8]) -> bool {
    of_key(key).is_some_and(|prefix| prefix.prefix_len() < prefix.max_prefix_len())
}

/// The prefix lengths that occur among some keys: for IPv4 and for IPv6, from the longest.
#[derive(Clone, Default)]
pub struct Lengths([Vec<u8>; 2]);

impl Lengths {
    pub fn add(&mut self, key: &[u8]) {
        let lengths = &mut self.0[usize::from(key.len() > 5)];
        if let Err(place) = lengths.binary_search_by(|known| key[0].cmp(known)) {
            lengths.insert(place, key[0]);
        }
    }

    /// Visits the keys that could hold `key`, from the narrowest, until one gives an answer.
    pub fn find<T>(&self, key: &[u8], mut visit: impl FnMut(&[u8]) -> Option<T>) -> Option<T> {
        let mut wider = [0; 17];
        wider[..key.len()].copy_from_slice(key);
        let bits = u128::from_be_bytes(*wider.last_chunk()?);
        let lengths = self.0[usize::from(key.len() > 5)].iter();
        lengths.filter(|&&length| length <= key[0]).find_map(|&length| {
            let mask = !u128::MAX.checked_shr(length.into()).unwrap_or(0);
            wider[0] = length;
            wider[1..].copy_from_slice(&(bits & mask).to_be_bytes());
            visit(&wider[..key.len()])
        })
    }
}
