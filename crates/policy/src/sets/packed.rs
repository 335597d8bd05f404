//! The binary form in which entries are sent to the daemon. As text, they would take most of a long
//! load's time.

use std::ops::Range;

use sanitizer_abi::limits::MAX_LIST_ENTRIES;

use super::{Entries, List, TooMany};

/// The first and last address of each entry, in network byte order.
#[derive(Debug, Default)]
pub struct Packed {
    pub ipv4: Vec<u8>,
    pub ipv6: Vec<u8>,
}

/// Why bytes are not entries.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadPacking {
    #[error("an IPv4 entry takes 8 bytes and an IPv6 one 32, and some are left over")]
    Length,
    #[error("an entry ends before it begins")]
    Backwards,
    #[error(transparent)]
    TooMany(#[from] TooMany),
}

impl List {
    /// The entries at these positions, as far as it has them.
    pub fn pack(&self, positions: Range<usize>) -> Packed {
        fn pack<T: Copy, const N: usize>(
            spans: &[[T; 2]],
            [start, end]: [usize; 2],
            bytes: fn(T) -> [u8; N],
        ) -> Vec<u8> {
            let ends = spans[start.min(spans.len())..end.min(spans.len())].as_flattened();
            ends.iter().map(|&end| bytes(end)).collect::<Vec<_>>().into_flattened()
        }
        let positions = [positions.start, positions.end];
        let among_ipv6 = positions.map(|position| position.saturating_sub(self.v4().len()));
        Packed {
            ipv4: pack(self.v4(), positions, u32::to_be_bytes),
            ipv6: pack(self.v6(), among_ipv6, u128::to_be_bytes),
        }
    }
}

impl Entries {
    /// Adds all the packed entries, or none.
    pub fn unpack(&mut self, packed: &Packed) -> Result<(), BadPacking> {
        fn unpack<T: Ord, const N: usize>(
            bytes: &[u8],
            end: fn([u8; N]) -> T,
        ) -> Result<Vec<[T; 2]>, BadPacking> {
            if !bytes.len().is_multiple_of(2 * N) {
                return Err(BadPacking::Length);
            }
            let pairs = bytes.as_chunks().0.as_chunks().0;
            let spans: Vec<[T; 2]> = pairs.iter().map(|ends| ends.map(end)).collect();
            let are_in_order = spans.iter().all(|[first, last]| first <= last);
            are_in_order.then_some(spans).ok_or(BadPacking::Backwards)
        }
        let v4 = unpack(&packed.ipv4, u32::from_be_bytes)?;
        let mut new = Self { v4, v6: unpack(&packed.ipv6, u128::from_be_bytes)? };
        if self.len() + new.len() > MAX_LIST_ENTRIES {
            return Err(TooMany.into());
        }
        new.unmap();
        self.v4.extend(new.v4);
        self.v6.extend(new.v6);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sets::Entry;

    #[test]
    fn a_list_is_the_same_however_it_is_cut() {
        let texts = ["1.2.3.4", "10.0.0.0/8", "11.0.0.1-11.0.0.9", "::1", "2001:db8::/32"];
        let list: List = texts.iter().map(|text| text.parse::<Entry>().unwrap()).collect();
        assert_eq!(list.pack(1..2).ipv4, [10, 0, 0, 0, 10, 255, 255, 255]);
        for step in 1..=6 {
            let mut entries = Entries::default();
            for start in (0..list.len()).step_by(step) {
                entries.unpack(&list.pack(start..start + step)).unwrap();
            }
            assert_eq!(entries.len(), texts.len());
            assert_eq!(entries.finish(), list);
        }
    }

    #[test]
    fn a_mapped_entry_arrives_as_ipv4() {
        let mapped = std::net::Ipv4Addr::new(192, 0, 2, 1).to_ipv6_mapped().octets();
        let mut entries = Entries::default();
        entries.unpack(&Packed { ipv4: vec![], ipv6: mapped.repeat(2) }).unwrap();
        assert_eq!(entries.finish().v4(), [[0xc000_0201; 2]]);
    }

    #[test]
    fn bytes_that_are_no_entries_add_none() {
        let mut entries = Entries::default();
        for (ipv4, ipv6, error) in [
            (vec![0; 12], vec![], BadPacking::Length),
            (vec![0; 8], vec![0; 16], BadPacking::Length),
            (vec![0, 0, 1, 0, 0, 0, 0, 255], vec![], BadPacking::Backwards),
        ] {
            assert_eq!(entries.unpack(&Packed { ipv4, ipv6 }), Err(error));
        }
        assert!(entries.is_empty());
    }
}
