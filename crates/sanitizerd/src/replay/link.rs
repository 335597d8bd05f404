//! Dresses packets of other link types as Ethernet frames, and undresses them again.

use std::ops::Range;

/// For messages.
pub const KNOWN: &str =
    "Ethernet, raw IP, Linux cooked, BSD loopback, PPP, Cisco HDLC, NFLOG, PFLOG and their like";

const ETHERNET_HEADER_BYTES: usize = 14;
const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const MPLS: u16 = 0x8847;
/// The EtherType for local experiments: anything that is not IP.
const NOT_IP: u16 = 0x88b5;
const NFLOG_PACKET_HEADER: u16 = 1;
const NFLOG_PAYLOAD: u16 = 9;

#[derive(Clone, Copy)]
enum Link {
    Ethernet,
    /// IP behind a header of this many bytes.
    Ip(usize),
    /// A header of this many bytes, with an EtherType at an offset.
    Typed {
        at: usize,
        length: usize,
    },
    Mpls,
    /// LLC with SNAP.
    Llc,
    Loopback,
    /// PPP behind this many bytes.
    Ppp(usize),
    Nflog,
    Pflog,
}

/// Where a packet has what its link header carries.
pub struct Dressing {
    carried: Range<usize>,
    /// `None` if that is a whole Ethernet frame.
    ether_type: Option<u16>,
    /// NFLOG's length of it is just before, in big-endian order if this is `true`.
    length_order: Option<bool>,
}

/// A link type that cannot be replayed.
pub struct Unknown(pub u32);

impl Dressing {
    /// `None` if the packet ends inside its link header.
    pub fn of(link_type: u32, packet: &[u8]) -> Result<Option<Self>, Unknown> {
        // The upper bits of the field tell of frame check sequences, which pass as padding.
        let (mut link_type, mut start) = (link_type & 0xffff, 0);
        if matches!(link_type, 149 | 192 | 258) {
            let Some(inner) = within_metadata(link_type, packet) else { return Ok(None) };
            (link_type, start) = inner;
        }
        Ok(Link::of(link_type).ok_or(Unknown(link_type))?.dress(packet, start))
    }

    pub fn to_ethernet(&self, packet: &[u8]) -> Vec<u8> {
        let carried = &packet[self.carried.clone()];
        match self.ether_type {
            Some(ether_type) => [&[0; 12][..], &ether_type.to_be_bytes(), carried].concat(),
            None => carried.to_vec(),
        }
    }

    /// The packet with what `frame` carries in place of its own.
    pub fn put_back(&self, frame: &[u8], packet: &[u8]) -> Vec<u8> {
        let Range { start, end } = self.carried;
        let carried = &frame[self.ether_type.map_or(0, |_| ETHERNET_HEADER_BYTES)..];
        let mut changed = [&packet[..start], carried].concat();
        if let Some(is_big_endian) = self.length_order {
            let length = (carried.len() + 4) as u16;
            let field = if is_big_endian { length.to_be_bytes() } else { length.to_le_bytes() };
            changed[start - 4..start - 2].copy_from_slice(&field);
            if let Some(further @ [_, ..]) = packet.get(end.next_multiple_of(4)..) {
                changed.resize(changed.len().next_multiple_of(4), 0);
                changed.extend(further);
            }
        }
        changed
    }
}

/// The link type behind PPI's or Apple's PKTAP header, and the length of that.
fn within_metadata(link_type: u32, packet: &[u8]) -> Option<(u32, usize)> {
    let word = |at: usize| packet.get(at..)?.first_chunk().copied().map(u32::from_le_bytes);
    match link_type {
        192 => Some((word(4)?, word(0)? as usize >> 16)),
        _ => Some((word(8)?, word(0)? as usize)),
    }
}

impl Link {
    /// By tcpdump.org's numbers.
    fn of(link_type: u32) -> Option<Self> {
        Some(match link_type {
            1 => Self::Ethernet,
            // Raw IP, and GRE as Linux gives it.
            12 | 14 | 101 | 228 | 229 | 778 => Self::Ip(0),
            // SLIP, OpenBSD's IPsec and Solaris's IPNET.
            8 => Self::Ip(16),
            109 => Self::Ip(12),
            226 => Self::Ip(24),
            // Linux cooked, in both versions.
            113 => Self::Typed { at: 14, length: 16 },
            276 => Self::Typed { at: 0, length: 20 },
            // Cisco HDLC, and with a direction.
            104 | 112 => Self::Typed { at: 2, length: 4 },
            205 => Self::Typed { at: 3, length: 5 },
            219 => Self::Mpls,
            // ATM.
            100 | 106 => Self::Llc,
            0 | 108 => Self::Loopback,
            9 | 50 => Self::Ppp(0),
            // With a direction, as pppd writes it, and behind PPPoE's header.
            204 => Self::Ppp(1),
            166 => Self::Ppp(2),
            51 => Self::Ppp(6),
            239 => Self::Nflog,
            117 => Self::Pflog,
            _ => return None,
        })
    }

    fn dress(self, packet: &[u8], start: usize) -> Option<Dressing> {
        let bytes = packet.get(start..)?;
        let by_version = |length: usize| match bytes.get(length).map(|first| first >> 4) {
            Some(6) => (IPV6, length),
            _ => (IPV4, length),
        };
        let (ether_type, length) = match self {
            Self::Ethernet => {
                let carried = start..packet.len();
                return Some(Dressing { carried, ether_type: None, length_order: None });
            }
            Self::Nflog => return nflog(packet, start),
            Self::Ip(length) => by_version(length),
            Self::Typed { at, length } => (be16(bytes, at)?, length),
            Self::Mpls => (MPLS, 0),
            Self::Llc if bytes.starts_with(&[0xaa, 0xaa, 3, 0, 0, 0]) => (be16(bytes, 6)?, 8),
            Self::Llc => (NOT_IP, 0),
            // An address family in either byte order.
            Self::Loopback => (of_family(bytes.first()? | bytes.get(3)?), 4),
            Self::Pflog => (of_family(*bytes.get(1)?), usize::from(bytes[0]).next_multiple_of(4)),
            Self::Ppp(before) => ppp(bytes, before)?,
        };
        let carried = Some(start + length..packet.len()).filter(|it| it.start <= it.end)?;
        Some(Dressing { carried, ether_type: Some(ether_type), length_order: None })
    }
}

fn be16(bytes: &[u8], at: usize) -> Option<u16> {
    bytes.get(at..)?.first_chunk().copied().map(u16::from_be_bytes)
}

/// Each system has its own number for IPv6.
fn of_family(family: u8) -> u16 {
    match family {
        2 => IPV4,
        10 | 23 | 24 | 28 | 30 => IPV6,
        _ => NOT_IP,
    }
}

/// The type of what follows the PPP header at an offset, and where that begins.
fn ppp(bytes: &[u8], mut at: usize) -> Option<(u16, usize)> {
    match bytes.get(at..)? {
        // A serial link may carry Cisco's HDLC instead.
        [0x0f | 0x8f, 0, ..] => return Some((be16(bytes, at + 2)?, at + 4)),
        [0xff, 0x03, ..] => at += 2,
        _ => {}
    }
    // An odd first byte is the whole of a compressed protocol field.
    let (protocol, length) = match *bytes.get(at)? {
        short if short & 1 != 0 => (short.into(), 1),
        _ => (be16(bytes, at)?, 2),
    };
    let ether_type = match protocol {
        0x0021 => IPV4,
        0x0057 => IPV6,
        0x0281 | 0x0283 => MPLS,
        _ => NOT_IP,
    };
    Some((ether_type, at + length))
}

/// An address family, and then attributes, of which one is the packet.
fn nflog(packet: &[u8], start: usize) -> Option<Dressing> {
    let (mut ether_type, mut at) = (Some(of_family(*packet.get(start)?)), start + 4);
    while let Some(&[a, b, c, d]) = packet.get(at..).and_then(<[u8]>::first_chunk) {
        // They are in the order of the capturing host, which a converted file no longer tells. A
        // type does: it is small, apart from two flags.
        let is_big_endian = c & 0x3f == 0;
        let number = if is_big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
        let length = Some(usize::from(number([a, b]))).filter(|&length| length >= 4)?;
        // The families of bridges and devices carry any protocol.
        if number([c, d]) == NFLOG_PACKET_HEADER && ether_type == Some(NOT_IP) {
            ether_type = be16(packet, at + 4).or(ether_type);
        }
        if number([c, d]) == NFLOG_PAYLOAD {
            let carried = at + 4..packet.len().min(at + length);
            return Some(Dressing { carried, ether_type, length_order: Some(is_big_endian) });
        }
        at += length.next_multiple_of(4);
    }
    let carried = packet.len()..packet.len();
    Some(Dressing { carried, ether_type: Some(NOT_IP), length_order: None })
}
