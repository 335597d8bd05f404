//! Seeded generators of policies and packets.

mod connections;
mod contents;
mod packets;
mod policies;

pub use connections::Exchange;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

/// A generator that gives the same things for the same seed.
pub struct Random(pub rand_chacha::ChaCha8Rng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(SeedableRng::seed_from_u64(seed))
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        self.0.random_ratio(1, odds)
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.0.random_range(0..end)
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items.choose(&mut self.0).unwrap().clone()
    }

    pub fn bytes(&mut self, length: usize) -> Vec<u8> {
        (0..length).map(|_| self.0.random()).collect()
    }

    /// Often an edge or a small number, so that rules and packets meet.
    fn number(&mut self, highest: u32) -> u32 {
        match self.below(4) {
            0 => self.0.random_range(0..=highest),
            1 => self.pick(&[0, highest, highest / 2, highest / 2 + 1]),
            _ => self.0.random_range(0..=highest.min(70)),
        }
    }

    fn mac_address(&mut self) -> [u8; 6] {
        [self.pick(&[2, 2, 2, 2, 3, 6]), 0, 0, self.pick(&[0, 0, 0, 1]), 0, self.below(4) as u8]
    }

    fn ether_type(&mut self) -> u16 {
        self.pick(&[0x0800, 0x86dd, 0x0806, 0x88cc, 0x8847, 46])
    }

    /// Mostly near a few others, at any distance in bits.
    pub fn address(&mut self, ipv6: bool) -> IpAddr {
        let (width, base) = if ipv6 { (128, 0x2001_0db8 << 96) } else { (32, 0xc000_0200) };
        let all = u128::MAX >> (128 - width);
        let bits = match self.below(10) {
            0 => self.0.random::<u128>(),
            1 => self.pick(&[0, all]),
            2..6 => base ^ (self.below(4) as u128) << self.below(width - 2),
            _ => base | self.below(16) as u128,
        };
        address_from(bits & all, ipv6)
    }
}

pub fn address_from(bits: u128, ipv6: bool) -> IpAddr {
    if ipv6 { Ipv6Addr::from_bits(bits).into() } else { Ipv4Addr::from_bits(bits as u32).into() }
}

pub fn bits_of(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}
