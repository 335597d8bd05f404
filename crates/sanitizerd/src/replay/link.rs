//! Dresses packets of other link types as Ethernet frames, and undresses them again.

use anyhow::{Result, bail};

const ETHERNET_HEADER_BYTES: usize = 14;
const IPV4: [u8; 2] = [0x08, 0x00];
const IPV6: [u8; 2] = [0x86, 0xdd];
/// The EtherType for local experiments: anything that is not IP.
const NOT_IP: [u8; 2] = [0x88, 0xb5];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Link {
    Ethernet,
    RawIp,
    Cooked,
    CookedV2,
    Loopback,
}

impl Link {
    pub fn of(link_type: u32) -> Result<Self> {
        // The upper bits of the field tell of frame check sequences, which pass as padding.
        Ok(match link_type & 0xffff {
            1 => Self::Ethernet,
            12 | 14 | 101 | 228 | 229 => Self::RawIp,
            113 => Self::Cooked,
            276 => Self::CookedV2,
            0 | 108 => Self::Loopback,
            other => bail!(
                "its link type is {other}, and only Ethernet, raw IP, Linux cooked and BSD loopback \
                 can be replayed; capture on an interface of one of those kinds"
            ),
        })
    }

    fn header_bytes(self) -> usize {
        match self {
            Self::Ethernet => ETHERNET_HEADER_BYTES,
            Self::RawIp => 0,
            Self::Cooked => 16,
            Self::CookedV2 => 20,
            Self::Loopback => 4,
        }
    }

    /// Empty if the packet ends inside its link header.
    pub fn to_ethernet(self, packet: &[u8]) -> Vec<u8> {
        let Some((header, payload)) = packet.split_at_checked(self.header_bytes()) else {
            return Vec::new();
        };
        let ethertype = match self {
            Self::Ethernet => return packet.to_vec(),
            Self::RawIp if payload.first().is_some_and(|byte| byte >> 4 == 6) => IPV6,
            Self::RawIp => IPV4,
            Self::Cooked => [header[14], header[15]],
            Self::CookedV2 => [header[0], header[1]],
            // An address family in either byte order. Each system has its own number for IPv6.
            Self::Loopback => match header[0] | header[3] {
                2 => IPV4,
                10 | 23 | 24 | 28 | 30 => IPV6,
                _ => NOT_IP,
            },
        };
        [&[0; 12][..], &ethertype, payload].concat()
    }

    /// Replaces what follows the link header of `packet` by what `frame` carries.
    pub fn put_back(self, frame: &[u8], packet: &mut Vec<u8>) {
        packet.truncate(self.header_bytes());
        packet.extend(frame.iter().skip(ETHERNET_HEADER_BYTES));
    }
}
