//! Sets of addresses and of ports, as sorted ranges.

use std::net::IpAddr;

use ipnet::IpNet;

/// An unsigned integer that ranges are made of.
pub trait Bound: Copy + Ord {
    const MIN: Self;
    const MAX: Self;
    fn next(self) -> Option<Self>;
    fn previous(self) -> Option<Self>;
}

macro_rules! bound {
    ($($integer:ty),*) => {$(
        impl Bound for $integer {
            const MIN: Self = 0;
            const MAX: Self = <$integer>::MAX;
            fn next(self) -> Option<Self> {
                self.checked_add(1)
            }
            fn previous(self) -> Option<Self> {
                self.checked_sub(1)
            }
        }
    )*};
}
bound!(u16, u32, u128);

/// Inclusive ranges that are sorted, and neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ranges<T>(Box<[(T, T)]>);

pub type PortSet = Ranges<u16>;

impl<T: Bound> Ranges<T> {
    pub fn any() -> Self {
        Self(Box::new([(T::MIN, T::MAX)]))
    }

    pub fn is_any(&self) -> bool {
        *self.0 == [(T::MIN, T::MAX)]
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first and last member of each range.
    pub fn ranges(&self) -> &[(T, T)] {
        &self.0
    }

    pub fn contains(&self, value: T) -> bool {
        self.overlaps(value, value)
    }

    pub fn overlaps(&self, from: T, to: T) -> bool {
        let index = self.0.partition_point(|&(_, last)| last < from);
        self.0.get(index).is_some_and(|&(first, _)| first <= to)
    }

    pub fn complement(&self) -> Self {
        let mut gaps = Vec::with_capacity(self.0.len() + 1);
        let mut start = Some(T::MIN);
        for &(first, last) in &self.0 {
            gaps.extend(start.zip(first.previous()));
            start = last.next();
        }
        gaps.extend(start.map(|start| (start, T::MAX)));
        Self(gaps.into())
    }

    pub fn without(&self, other: &Self) -> Self {
        self.complement().0.iter().chain(&other.0).copied().collect::<Self>().complement()
    }
}

impl<T: Bound> FromIterator<(T, T)> for Ranges<T> {
    fn from_iter<I: IntoIterator<Item = (T, T)>>(ranges: I) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().collect();
        ranges.sort_unstable();
        ranges.dedup_by(|later, kept| {
            let touches = kept.1.next().is_none_or(|after| later.0 <= after);
            if touches {
                kept.1 = kept.1.max(later.1);
            }
            touches
        });
        Self(ranges.into())
    }
}

/// Addresses as numbers in host order. A negated IPv4 address leaves all of IPv6 in the set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct AddressSet {
    pub v4: Ranges<u32>,
    pub v6: Ranges<u128>,
}

impl AddressSet {
    pub fn any() -> Self {
        Self { v4: Ranges::any(), v6: Ranges::any() }
    }

    pub fn is_any(&self) -> bool {
        self.v4.is_any() && self.v6.is_any()
    }

    pub fn is_empty(&self) -> bool {
        self.v4.is_empty() && self.v6.is_empty()
    }

    pub fn overlaps(&self, prefix: IpNet) -> bool {
        match prefix {
            IpNet::V4(it) => self.v4.overlaps(it.network().to_bits(), it.broadcast().to_bits()),
            IpNet::V6(it) => self.v6.overlaps(it.network().to_bits(), it.broadcast().to_bits()),
        }
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        match address {
            IpAddr::V4(address) => self.v4.contains(address.to_bits()),
            IpAddr::V6(address) => self.v6.contains(address.to_bits()),
        }
    }
}
