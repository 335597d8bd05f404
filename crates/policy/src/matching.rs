//! The match fields of a rule.

use std::collections::BTreeMap;

use sanitizer_abi::{Direction, Named, ProtocolClass, named_enum};

use crate::names::{ETHER_TYPES, PROTOCOLS};
use crate::{Address, Dns, Mac, Payload, State};

/// A packet matches when every field here does. A list means any of its values.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Match {
    pub direction: Option<Direction>,
    pub interfaces: Option<Vec<String>>,
    pub macs: BTreeMap<MacField, Vec<Mac>>,
    pub addresses: BTreeMap<AddressField, Vec<Address>>,
    pub numbers: BTreeMap<NumberField, Vec<Numbers>>,
    pub fragment: Option<Fragment>,
    pub states: Option<Vec<State>>,
    pub payloads: Option<Vec<Payload>>,
    pub dns: Option<Box<Dns>>,
}

impl Match {
    pub fn effective_direction(&self) -> Direction {
        self.direction.unwrap_or(Direction::In)
    }

    /// Whether it names something in the Ethernet header, and nothing that only IP packets have.
    pub fn is_of_link_layer(&self) -> bool {
        let is_of_frame = |field| matches!(field, &NumberField::Vlan | &NumberField::EtherType);
        (!self.macs.is_empty() || self.numbers.contains_key(&NumberField::EtherType))
            && self.numbers.keys().all(is_of_frame)
            && (self.addresses.is_empty() && self.fragment.is_none() && self.states.is_none())
            && !self.has_contents()
    }

    /// Whether it looks past the transport header.
    pub fn has_contents(&self) -> bool {
        self.payloads.is_some() || self.dns.is_some()
    }

    /// Whether it is for DNS, and names no port. Then it is for packets from or to port 53.
    pub fn implies_dns_port(&self) -> bool {
        let ports = [NumberField::SrcPort, NumberField::DstPort];
        self.dns.is_some() && !ports.iter().any(|field| self.numbers.contains_key(field))
    }

    /// Whether the fields of this kind, the negated one too, let a value through.
    pub fn allows(&self, field: NumberField, value: u32) -> bool {
        let has = |field| Some(self.numbers.get(&field)?.iter().any(|item| item.contains(value)));
        let mut negations = NumberField::ALL.iter().filter(|it| it.negates() == Some(field));
        has(field) != Some(false) && negations.all(|&negation| has(negation) != Some(true))
    }

    /// Whether the `protocol` field lets this protocol through.
    pub fn allows_protocol(&self, protocol: u8) -> bool {
        let listed = self.numbers.get(&NumberField::Protocol);
        listed.is_none_or(|list| list.iter().any(|item| item.contains(protocol.into())))
    }

    /// The transports that have every header field named here; `None` if none is named.
    pub fn transports(&self) -> Option<Vec<ProtocolClass>> {
        use ProtocolClass::{Icmp, Icmpv6, Sctp, Tcp, Udp};
        let of_payload = self.payloads.as_ref().map(|_| &[Tcp, Udp, Icmp, Icmpv6, Sctp][..]);
        let of_contents = of_payload.into_iter().chain(self.dns.as_ref().map(|_| &[Udp][..]));
        let of_headers = self.numbers.keys().filter_map(|field| field.transports());
        let mut needs = of_headers.chain(of_contents).peekable();
        needs.peek()?;
        let mut classes = ProtocolClass::ALL.to_vec();
        needs.for_each(|need| classes.retain(|class| need.contains(class)));
        Some(classes)
    }

    /// Whether the match may hold for a first fragment and not for the later ones.
    pub fn tells_first_fragments_apart(&self) -> bool {
        match self.fragment {
            Some(Fragment::Only(position)) => position == FragmentPosition::First,
            Some(Fragment::Is(false)) => false,
            Some(Fragment::Is(true)) | None => {
                self.transports().is_some()
                    || self.states.is_some()
                    || self.numbers.contains_key(&NumberField::IpLength)
            }
        }
    }

    /// The sets that a field names.
    pub fn sets_in(&self, field: AddressField) -> impl Iterator<Item = &str> {
        self.addresses.get(&field).into_iter().flatten().filter_map(Address::set_name)
    }

    pub fn sets(&self) -> impl Iterator<Item = &str> {
        self.addresses.values().flatten().filter_map(Address::set_name)
    }

    /// Whether it names `@self`.
    pub fn names_own_addresses(&self) -> bool {
        self.addresses.values().flatten().any(|address| *address == Address::Own)
    }
}

/// The value of the match field `fragment`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fragment {
    Is(bool),
    Only(FragmentPosition),
}

impl Fragment {
    /// Whether it matches a fragment in this position, or with `None` a whole packet.
    pub fn matches(self, position: Option<FragmentPosition>) -> bool {
        match self {
            Self::Is(wanted) => wanted == position.is_some(),
            Self::Only(wanted) => position == Some(wanted),
        }
    }
}

named_enum! {
    /// Where a fragment lies in its datagram.
    enum FragmentPosition {
        First = "first",
        Later = "later",
    }
}

named_enum! {
    /// A match field that holds addresses.
    enum AddressField {
        Src = "src",
        NotSrc = "not_src",
        Dst = "dst",
        NotDst = "not_dst",
    }
}

named_enum! {
    /// A match field that holds MAC addresses.
    enum MacField {
        Src = "src_mac",
        Dst = "dst_mac",
    }
}

named_enum! {
    /// A match field that holds numbers.
    enum NumberField {
        Vlan = "vlan",
        EtherType = "ether_type",
        Protocol = "protocol",
        SrcPort = "src_port",
        NotSrcPort = "not_src_port",
        DstPort = "dst_port",
        NotDstPort = "not_dst_port",
        TcpFlags = "tcp_flags",
        Window = "window",
        UdpLength = "udp_length",
        UdpChecksum = "udp_checksum",
        IcmpType = "icmp_type",
        IcmpCode = "icmp_code",
        IpLength = "ip_length",
        Ttl = "ttl",
        Dscp = "dscp",
    }
}

impl NumberField {
    /// Its highest value.
    pub fn highest(self) -> u32 {
        match self {
            Self::Dscp => 0x3f,
            Self::Protocol | Self::IcmpType | Self::IcmpCode | Self::Ttl => 0xff,
            Self::TcpFlags => 0x1ff,
            Self::Vlan => 0xfff,
            _ => 0xffff,
        }
    }

    /// The field whose listed values this one rules out.
    pub fn negates(self) -> Option<Self> {
        match self {
            Self::NotSrcPort => Some(Self::SrcPort),
            Self::NotDstPort => Some(Self::DstPort),
            _ => None,
        }
    }

    /// The names that stand for some of its values.
    pub fn names(self) -> &'static [(&'static str, u32)] {
        match self {
            Self::Protocol => PROTOCOLS,
            Self::EtherType => ETHER_TYPES,
            _ => &[],
        }
    }

    /// Whether it can be given in the form of `numbers`.
    pub fn takes(self, numbers: Numbers) -> bool {
        match numbers {
            Numbers::One(_) => self != Self::TcpFlags,
            Numbers::Range { .. } => {
                !matches!(self, Self::Protocol | Self::TcpFlags | Self::UdpChecksum)
            }
            Numbers::Masked { .. } => {
                matches!(self, Self::SrcPort | Self::DstPort | Self::TcpFlags | Self::UdpChecksum)
            }
        }
    }

    /// The forms that it takes, for messages.
    pub fn forms(self) -> &'static str {
        match self {
            Self::Protocol => r#"a name such as "tcp", or a number"#,
            Self::EtherType => r#"a name such as "lldp", a number such as "0x88cc", or a range"#,
            Self::SrcPort | Self::DstPort => {
                r#"a number, a range such as "1024-65535", or {"value": 1024, "mask": 64512}"#
            }
            Self::TcpFlags => r#"{"set": ["syn"], "clear": ["ack"]} or {"value": 2, "mask": 18}"#,
            Self::UdpChecksum => r#"a number, or {"value": 0, "mask": 255}"#,
            _ => r#"a number, or a range such as "1-20""#,
        }
    }

    /// The transports whose header has this field; `None` if it is not a transport's.
    pub fn transports(self) -> Option<&'static [ProtocolClass]> {
        use ProtocolClass::{Icmp, Icmpv6, Sctp, Tcp, Udp};
        match self {
            Self::SrcPort | Self::NotSrcPort | Self::DstPort | Self::NotDstPort => {
                Some(&[Tcp, Udp, Sctp])
            }
            Self::TcpFlags | Self::Window => Some(&[Tcp]),
            Self::UdpLength | Self::UdpChecksum => Some(&[Udp]),
            Self::IcmpType | Self::IcmpCode => Some(&[Icmp, Icmpv6]),
            Self::Vlan
            | Self::EtherType
            | Self::Protocol
            | Self::IpLength
            | Self::Ttl
            | Self::Dscp => None,
        }
    }
}

/// One item of a [`NumberField`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Numbers {
    One(u32),
    /// Both ends are included.
    Range {
        first: u32,
        last: u32,
    },
    /// The numbers whose bits under `mask` equal `value`.
    Masked {
        value: u32,
        mask: u32,
    },
}

impl Numbers {
    pub fn contains(self, number: u32) -> bool {
        match self {
            Self::One(one) => number == one,
            Self::Range { first, last } => (first..=last).contains(&number),
            Self::Masked { value, mask } => number & mask == value,
        }
    }
}
