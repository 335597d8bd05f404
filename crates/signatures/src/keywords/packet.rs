//! Keywords about the IP, TCP and ICMP headers.

use super::Keyword::{Field, Flag, Valued};
use super::Table;
use crate::draft::Draft;
use crate::values::{
    Parsed, choice, comparison, expected, find, masked_comparison, negation, number, set_once,
};
use crate::{Bits, BitsMode, HeaderCondition, HeaderField, Numbers};

const BYTE: u64 = u8::MAX as u64;
const SHORT: u64 = u16::MAX as u64;
const LONG: u64 = u32::MAX as u64;

pub const KEYWORDS: Table = &[
    ("dsize", Field(HeaderField::PayloadSize, SHORT)),
    ("ttl", Field(HeaderField::Ttl, BYTE)),
    ("id", Field(HeaderField::IpId, SHORT)),
    ("tos", Valued(type_of_service)),
    ("ip_proto", Valued(ip_protocol)),
    ("ipopts", Valued(ip_option)),
    ("fragbits", Valued(fragment_bits)),
    ("fragoffset", Valued(fragment_offset)),
    ("sameip", Flag(|draft| require(draft, HeaderCondition::SameIp))),
    ("ftpbounce", Flag(|draft| require(draft, HeaderCondition::FtpBounce))),
    ("flags", Valued(tcp_flags)),
    ("tcp.flags", Valued(tcp_flags)),
    ("seq", Field(HeaderField::TcpSequence, LONG)),
    ("tcp.seq", Field(HeaderField::TcpSequence, LONG)),
    ("ack", Field(HeaderField::TcpAcknowledgement, LONG)),
    ("tcp.ack", Field(HeaderField::TcpAcknowledgement, LONG)),
    ("window", Field(HeaderField::TcpWindow, SHORT)),
    ("tcp.window", Field(HeaderField::TcpWindow, SHORT)),
    ("tcp.mss", Field(HeaderField::TcpMss, SHORT)),
    ("itype", Field(HeaderField::IcmpType, BYTE)),
    ("icode", Field(HeaderField::IcmpCode, BYTE)),
    ("icmp_id", Field(HeaderField::IcmpId, SHORT)),
    ("icmp_seq", Field(HeaderField::IcmpSequence, SHORT)),
    ("icmpv6.mtu", Field(HeaderField::Icmpv6Mtu, LONG)),
];

/// As `/etc/protocols` has them.
const IP_PROTOCOLS: &[(&str, u64)] = &[
    ("ip", 0),
    ("hopopt", 0),
    ("icmp", 1),
    ("igmp", 2),
    ("ggp", 3),
    ("ipencap", 4),
    ("st", 5),
    ("tcp", 6),
    ("egp", 8),
    ("igp", 9),
    ("pup", 12),
    ("udp", 17),
    ("hmp", 20),
    ("xns-idp", 22),
    ("rdp", 27),
    ("iso-tp4", 29),
    ("dccp", 33),
    ("xtp", 36),
    ("ddp", 37),
    ("idpr-cmtp", 38),
    ("ipv6", 41),
    ("ipv6-route", 43),
    ("ipv6-frag", 44),
    ("idrp", 45),
    ("rsvp", 46),
    ("gre", 47),
    ("esp", 50),
    ("ah", 51),
    ("skip", 57),
    ("ipv6-icmp", 58),
    ("ipv6-nonxt", 59),
    ("ipv6-opts", 60),
    ("rspf", 73),
    ("vmtp", 81),
    ("eigrp", 88),
    ("ospf", 89),
    ("ax.25", 93),
    ("ipip", 94),
    ("etherip", 97),
    ("encap", 98),
    ("pim", 103),
    ("ipcomp", 108),
    ("vrrp", 112),
    ("l2tp", 115),
    ("isis", 124),
    ("sctp", 132),
    ("fc", 133),
    ("mobility-header", 135),
    ("udplite", 136),
    ("mpls-in-ip", 137),
    ("manet", 138),
    ("hip", 139),
    ("shim6", 140),
    ("wesp", 141),
    ("rohc", 142),
];

const IP_OPTIONS: &[(&str, Option<u8>)] = &[
    ("any", None),
    ("eol", Some(0)),
    ("nop", Some(1)),
    ("rr", Some(7)),
    ("qs", Some(25)),
    ("ts", Some(68)),
    ("sec", Some(130)),
    ("lsrr", Some(131)),
    ("lsrre", Some(132)),
    ("esec", Some(133)),
    ("cipso", Some(134)),
    ("satid", Some(136)),
    ("ssrr", Some(137)),
    ("rtralt", Some(148)),
];

const TCP_FLAGS: &[(&str, u8)] = &[
    ("0", 0),
    ("F", 0x01),
    ("S", 0x02),
    ("R", 0x04),
    ("P", 0x08),
    ("A", 0x10),
    ("U", 0x20),
    ("E", 0x40),
    ("2", 0x40),
    ("C", 0x80),
    ("1", 0x80),
];

fn require(draft: &mut Draft, condition: HeaderCondition) -> Parsed {
    draft.signature.header_conditions.push(condition);
    Ok(())
}

pub fn field(draft: &mut Draft, field: HeaderField, largest: u64, value: &str) -> Parsed {
    match masked_comparison(value, largest)? {
        (Some(mask), numbers) => require(draft, HeaderCondition::Masked(field, mask, numbers)),
        (None, numbers) => require(draft, HeaderCondition::Number(field, numbers)),
    }
}

fn type_of_service(draft: &mut Draft, value: &str) -> Parsed {
    let (negated, rest) = negation(value);
    let numbers = match rest.strip_prefix(['x', 'X']) {
        Some(digits) => {
            let tos = number(&format!("0x{digits}"), 0..=BYTE)?;
            Numbers { min: tos, max: tos, negated }
        }
        None => comparison(value, BYTE)?,
    };
    require(draft, HeaderCondition::Number(HeaderField::Tos, numbers))
}

fn ip_protocol(draft: &mut Draft, value: &str) -> Parsed {
    let name = value.trim_start_matches(['!', '<', '>', ' ']);
    let numbers = match find(name, IP_PROTOCOLS) {
        Some(number) => comparison(&value.replace(name, &number.to_string()), BYTE)?,
        None => comparison(value, BYTE)?,
    };
    require(draft, HeaderCondition::Number(HeaderField::IpProtocol, numbers))
}

fn ip_option(draft: &mut Draft, value: &str) -> Parsed {
    require(draft, HeaderCondition::IpOption(choice(value, IP_OPTIONS)?))
}

/// The rule gives the header's field, which counts in units of eight bytes.
fn fragment_offset(draft: &mut Draft, value: &str) -> Parsed {
    let units = comparison(value, SHORT)?;
    let bytes = Numbers { min: units.min * 8, max: units.max * 8, ..units };
    require(draft, HeaderCondition::Number(HeaderField::FragmentOffset, bytes))
}

fn fragment_bits(draft: &mut Draft, value: &str) -> Parsed {
    require(draft, HeaderCondition::FragmentBits(bits(value, &[("M", 1), ("D", 2), ("R", 4)])?))
}

fn tcp_flags(draft: &mut Draft, value: &str) -> Parsed {
    let (tested, ignored) = value.split_once(',').unwrap_or((value, "0"));
    let ignored = match bits(ignored, TCP_FLAGS)? {
        Bits { bits, mode: BitsMode::Exactly, .. } => bits,
        _ => return Err(expected("only the flags to ignore after the comma", ignored)),
    };
    // `0` stands for no flag, and `!0` for any.
    let (bits, mode) = match bits(tested, TCP_FLAGS)? {
        Bits { bits: 0, mode: BitsMode::NotAll, .. } => (u8::MAX, BitsMode::Any),
        Bits { bits: 0, .. } => (0, BitsMode::Exactly),
        Bits { bits, mode, .. } => (bits, mode),
    };
    require(draft, HeaderCondition::TcpFlags(Bits { bits, ignored, mode }))
}

/// Letters, with a `+`, `*` or `!` before or after them.
fn bits(text: &str, letters: &[(&str, u8)]) -> Parsed<Bits> {
    let (mut bits, mut mode) = (None, None);
    for letter in text.matches(|letter: char| !letter.is_whitespace() && letter != ',') {
        match letter {
            "+" => set_once(&mut mode, BitsMode::All)?,
            "*" => set_once(&mut mode, BitsMode::Any)?,
            "!" => set_once(&mut mode, BitsMode::NotAll)?,
            _ => *bits.get_or_insert(0) |= choice(letter, letters)?,
        }
    }
    let bits = bits.ok_or_else(|| expected("the letters of flags", text))?;
    Ok(Bits { bits, ignored: 0, mode: mode.unwrap_or(BitsMode::Exactly) })
}
