//! The key: everything about a packet that rules can match, packed into 64-bit words.

/// A packet's key.
pub type Key = [u64; KEY_WORDS];

shared_constants! {
    KEY_WORDS: usize = 9;
    /// The word whose fields a test compares with ranges, all in one subtraction.
    WORD_RANGES: usize = 0;
    /// The word whose low half a test compares under a mask.
    WORD_TRAITS: usize = 1;
    /// The word of fields that only conditions compare.
    WORD_RARE: usize = 2;
    /// The first word of the addresses: IPv4 has both in one, IPv6 takes four.
    WORD_ADDRESSES: usize = 3;
    /// The first of the two words of MAC addresses. They are filled in only if a rule has any.
    WORD_MACS: usize = 7;
    /// A spare bit above each field of [`WORD_RANGES`], which catches that field's borrow.
    RANGE_GUARDS: u64 = 1 << 16 | 1 << 33 | 1 << 50 | 1 << 59;

    /// In [`Field::Headers`]: a whole TCP, UDP or SCTP header.
    HAS_PORTS: u8 = 1;
    /// In [`Field::Headers`]: a whole TCP header.
    HAS_TCP: u8 = 2;
    /// In [`Field::Headers`]: a whole UDP header.
    HAS_UDP: u8 = 4;
    /// In [`Field::Headers`]: a whole ICMP or ICMPv6 header.
    HAS_ICMP: u8 = 8;
    /// In [`Field::Vlan`], beside the id: the frame has a tag.
    VLAN_TAGGED: u16 = 0x1000;
    /// In [`Field::SrcMac`] and [`Field::DstMac`], above the address: the frame has one.
    HAS_MAC: u64 = 1 << 48;
}

/// Where a field lies in the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// Its word. A field of 128 bits has its high half there and its low half in the next.
    pub word: usize,
    /// The position of its lowest bit.
    pub shift: u32,
    /// Its width.
    pub bits: u32,
}

macro_rules! fields {
    ($($(#[$doc:meta])* $field:ident as $c_name:ident = ($word:expr, $shift:expr, $bits:expr),)*) => {
        /// A field of the key. Transports share fields, and [`Field::Headers`] tells them apart.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Field {
            $($(#[$doc])* $field,)*
        }

        impl Field {
            /// Every field.
            pub const ALL: &[Self] = &[$(Self::$field),*];

            /// Where it lies.
            pub const fn place(self) -> Place {
                match self {
                    $(Self::$field => Place { word: $word, shift: $shift, bits: $bits },)*
                }
            }
        }

        pub(crate) fn c_fields() -> String {
            [$(format!(
                "#define FIELD_{} ((struct field){{{}, {}, {}}})\n",
                stringify!($c_name), $word, $shift, $bits,
            )),*].concat()
        }
    };
}

fields! {
    /// The source port, or the ICMP type.
    SrcPort as SRC_PORT = (WORD_RANGES, 0, 16),
    /// The destination port, or the ICMP code.
    DstPort as DST_PORT = (WORD_RANGES, 17, 16),
    /// The TCP window, or the UDP length.
    Extent as EXTENT = (WORD_RANGES, 34, 16),
    /// The protocol behind any extension headers.
    Protocol as PROTOCOL = (WORD_RANGES, 51, 8),
    /// The nine TCP flags.
    TcpFlags as TCP_FLAGS = (WORD_TRAITS, 0, 9),
    /// The `HAS_` bits.
    Headers as HEADERS = (WORD_TRAITS, 9, 4),
    /// Whether the packet is a fragment.
    Fragment as FRAGMENT = (WORD_TRAITS, 13, 1),
    /// Whether an IPv6 Authentication Header was passed on the way to the protocol.
    Authenticated as AUTHENTICATED = (WORD_TRAITS, 14, 1),
    /// The outer VLAN id with [`VLAN_TAGGED`], or 0.
    Vlan as VLAN = (WORD_TRAITS, 15, 13),
    /// The packet's [`crate::connections::State`], if connections are tracked.
    State as STATE = (WORD_TRAITS, 28, 2),
    /// Whether the packet is a fragment, and not its datagram's first.
    LaterFragment as LATER_FRAGMENT = (WORD_TRAITS, 30, 1),
    /// The index of the interface that the packet comes or leaves by.
    Interface as INTERFACE = (WORD_TRAITS, 32, 32),
    /// The length of the IP packet with its header, or 65,535 if it is longer.
    IpLength as IP_LENGTH = (WORD_RARE, 0, 16),
    /// The UDP checksum.
    UdpChecksum as UDP_CHECKSUM = (WORD_RARE, 16, 16),
    /// The time to live, or the hop limit.
    Ttl as TTL = (WORD_RARE, 32, 8),
    /// The differentiated services code point.
    Dscp as DSCP = (WORD_RARE, 40, 6),
    /// The EtherType behind any VLAN tags, of a frame that is not IP.
    EtherType as ETHER_TYPE = (WORD_RARE, 48, 16),
    /// The IPv4 source address.
    Src4 as SRC4 = (WORD_ADDRESSES, 32, 32),
    /// The IPv4 destination address.
    Dst4 as DST4 = (WORD_ADDRESSES, 0, 32),
    /// The IPv6 source address.
    Src6 as SRC6 = (WORD_ADDRESSES, 0, 128),
    /// The IPv6 destination address.
    Dst6 as DST6 = (WORD_ADDRESSES + 2, 0, 128),
    /// The source MAC address with [`HAS_MAC`], or 0.
    SrcMac as SRC_MAC = (WORD_MACS, 0, 49),
    /// The destination MAC address, likewise.
    DstMac as DST_MAC = (WORD_MACS + 1, 0, 49),
}

impl Field {
    /// Its highest value.
    pub const fn highest(self) -> u128 {
        u128::MAX >> (128 - self.place().bits)
    }

    /// Its value in the start of a key.
    pub fn of(self, key: &[u64]) -> u128 {
        let Place { word, shift, bits } = self.place();
        match bits {
            128 => u128::from(key[word]) << 64 | u128::from(key[word + 1]),
            _ => u128::from(key[word] >> shift) & self.highest(),
        }
    }

    /// Sets this field in `key`, and leaves the others alone.
    pub fn put(self, key: &mut Key, value: u128) {
        let Place { word, shift, bits } = self.place();
        if bits > 64 {
            key[word] = (value >> 64) as u64;
            key[word + 1] = value as u64;
        } else {
            key[word] &= !((self.highest() as u64) << shift);
            key[word] |= (value as u64) << shift;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fields_of_a_family_do_not_overlap_each_other_or_the_guards() {
        for other_family in [[Field::Src4, Field::Dst4], [Field::Src6, Field::Dst6]] {
            let mut used = Key::default();
            used[WORD_RANGES] = RANGE_GUARDS;
            for field in Field::ALL.iter().filter(|f| !other_family.contains(f)) {
                let mut own = Key::default();
                field.put(&mut own, field.highest());
                for (used, own) in used.iter_mut().zip(own) {
                    assert_eq!(*used & own, 0, "{field:?}");
                    *used |= own;
                }
            }
        }
    }
}
