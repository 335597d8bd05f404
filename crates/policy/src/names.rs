//! The names of protocols and flags, and how names are compared.

use sanitizer_abi::{Named, ProtocolClass};
use sanitizer_text::unknown;

/// The Authentication Header, which is a protocol in IPv4 and an extension header in IPv6.
pub const AH: u8 = 51;

/// IP protocols by name. The first name of a number is the one that is printed.
pub const PROTOCOLS: &[(&str, u32)] = &[
    ("icmp", 1),
    ("igmp", 2),
    ("ipip", 4),
    ("tcp", 6),
    ("udp", 17),
    ("dccp", 33),
    ("ipv6", 41),
    ("rsvp", 46),
    ("gre", 47),
    ("esp", 50),
    ("ah", AH as u32),
    ("icmpv6", 58),
    ("icmp6", 58),
    ("ipv6-icmp", 58),
    ("eigrp", 88),
    ("ospf", 89),
    ("pim", 103),
    ("vrrp", 112),
    ("l2tp", 115),
    ("sctp", 132),
    ("udplite", 136),
];

/// EtherTypes by name, likewise.
pub const ETHER_TYPES: &[(&str, u32)] = &[
    ("ipv4", 0x0800),
    ("ip", 0x0800),
    ("arp", 0x0806),
    ("wake_on_lan", 0x0842),
    ("rarp", 0x8035),
    ("ipv6", 0x86dd),
    ("ip6", 0x86dd),
    ("lacp", 0x8809),
    ("mpls", 0x8847),
    ("pppoe_discovery", 0x8863),
    ("pppoe", 0x8864),
    ("eapol", 0x888e),
    ("lldp", 0x88cc),
    ("macsec", 0x88e5),
    ("ptp", 0x88f7),
];

/// An IP protocol's name, or else its number.
pub fn protocol_name(number: u32) -> String {
    let named = PROTOCOLS.iter().find(|(_, known)| *known == number);
    named.map_or(number.to_string(), |(name, _)| (*name).to_owned())
}

/// The types of DNS questions by name.
#[rustfmt::skip]
pub const DNS_TYPES: &[(&str, u32)] = &[
    ("A", 1), ("NS", 2), ("CNAME", 5), ("SOA", 6), ("NULL", 10), ("PTR", 12), ("HINFO", 13),
    ("MX", 15), ("TXT", 16), ("AAAA", 28), ("LOC", 29), ("SRV", 33), ("NAPTR", 35), ("DNAME", 39),
    ("DS", 43), ("SSHFP", 44), ("RRSIG", 46), ("NSEC", 47), ("DNSKEY", 48), ("NSEC3", 50),
    ("NSEC3PARAM", 51), ("TLSA", 52), ("CDS", 59), ("CDNSKEY", 60), ("SVCB", 64), ("HTTPS", 65),
    ("SPF", 99), ("IXFR", 251), ("AXFR", 252), ("ANY", 255), ("URI", 256), ("CAA", 257),
];

/// TCP flags by name.
pub const TCP_FLAGS: &[(&str, u32)] = &[
    ("fin", flag::FIN as u32),
    ("syn", flag::SYN as u32),
    ("rst", flag::RST as u32),
    ("psh", flag::PSH as u32),
    ("ack", flag::ACK as u32),
    ("urg", flag::URG as u32),
    ("ece", flag::ECE as u32),
    ("cwr", flag::CWR as u32),
    ("ae", flag::AE as u32),
];

/// The bits of the TCP flags.
pub mod flag {
    pub const FIN: u16 = 0x001;
    pub const SYN: u16 = 0x002;
    pub const RST: u16 = 0x004;
    pub const PSH: u16 = 0x008;
    pub const ACK: u16 = 0x010;
    pub const URG: u16 = 0x020;
    pub const ECE: u16 = 0x040;
    pub const CWR: u16 = 0x080;
    pub const AE: u16 = 0x100;
}

/// The protocol number of a transport whose header rules can look at.
pub fn protocol_of(class: ProtocolClass) -> Option<u8> {
    let named = PROTOCOLS.iter().find(|(name, _)| *name == class.name());
    named.map(|&(_, number)| number as u8)
}

/// Whether two names are the same but for case, hyphens and underscores.
pub fn same(left: &str, right: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        let kept = name.trim().bytes().filter(|byte| !b"-_".contains(byte));
        kept.map(|byte| byte.to_ascii_lowercase())
    }
    letters(left).eq(letters(right))
}

/// Finds `name` in a table. `what` is the kind of thing, for the message.
pub fn look_up<T: Copy>(what: &str, name: &str, table: &[(&str, T)]) -> Result<T, String> {
    let found = table.iter().find(|(known, _)| same(known, name));
    found
        .map(|&(_, value)| value)
        .ok_or_else(|| unknown(what, name, table.iter().map(|(known, _)| *known)))
}

/// Finds the variant called `name`.
pub fn variant<T: Named>(what: &str, name: &str) -> Result<T, String> {
    let table: Vec<_> = T::ALL.iter().map(|&variant| (variant.name(), variant)).collect();
    look_up(what, name, &table)
}
