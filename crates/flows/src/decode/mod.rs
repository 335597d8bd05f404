//! Frames to datagrams. A wrong checksum is no fault here: offloading leaves many unfinished.

pub(crate) mod link;
mod tunnel;

use std::net::{IpAddr, SocketAddr};

pub const ICMP: u8 = 1;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const ICMPV6: u8 = 58;
pub const SCTP: u8 = 132;
pub const GRE: u8 = 47;
pub const ESP: u8 = 50;

pub(crate) const HOP_BY_HOP: u8 = 0;
pub(crate) const ROUTING: u8 = 43;
pub(crate) const FRAGMENT: u8 = 44;
pub(crate) const DESTINATION_OPTIONS: u8 = 60;

/// The protocols whose packets make flows. 4 and 41 carry IP.
pub const FLOW_PROTOCOLS: [u8; 8] = [TCP, UDP, ICMP, ICMPV6, SCTP, ESP, 4, 41];

/// The EtherType of a whole Ethernet frame, as tunnels name it.
pub const ETHERNET: u16 = 0x6558;
pub const IPV4: u16 = 0x0800;
pub const IPV6: u16 = 0x86dd;

/// A header is cut short or impossible.
#[derive(Debug)]
pub struct Malformed;

/// The three outermost VLAN ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Vlans {
    ids: [u16; Self::MOST],
    count: u8,
}

impl Vlans {
    pub const MOST: usize = 3;

    pub fn ids(&self) -> &[u16] {
        &self.ids[..self.count.into()]
    }

    fn push(&mut self, id: u16) {
        if let Some(slot) = self.ids.get_mut(usize::from(self.count)) {
            *slot = id;
            self.count += 1;
        }
    }
}

/// Bytes to decode, and what is known of them from the layers around.
#[derive(Clone, Copy)]
pub struct Layer<'a> {
    pub ether_type: u16,
    pub bytes: &'a [u8],
    pub context: Context,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Context {
    pub vlans: Vlans,
    /// How many tunnels lie around it.
    pub depth: u8,
    /// EVE's `pkt_src`.
    pub origin: &'static str,
    pub defragmented: bool,
}

/// One IP packet.
#[derive(Clone, Copy)]
pub struct Datagram<'a> {
    pub context: Context,
    /// The ports are 0 unless it [has some](Datagram::has_ports).
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub protocol: u8,
    /// With options or extension headers.
    pub ip_header: &'a [u8],
    /// Present with a fragment header, and for all of IPv4.
    pub fragment: Option<Fragment>,
    /// Empty in a fragment, for an unknown protocol, and if it is malformed.
    pub transport_header: &'a [u8],
    /// From the transport's header on.
    transport: &'a [u8],
    /// What follows the last header that was understood.
    pub rest: &'a [u8],
    pub is_malformed: bool,
    /// With the link's header.
    pub length: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Fragment {
    pub id: u32,
    /// In bytes.
    pub offset: u16,
    pub more: bool,
}

impl Fragment {
    fn is_whole(self) -> bool {
        self.offset == 0 && !self.more
    }
}

/// What stream tracking needs of a TCP packet.
#[derive(Clone, Copy)]
pub struct Segment<'a> {
    pub sequence: u32,
    /// Present with the ACK flag.
    pub acknowledgement: Option<u32>,
    pub syn: bool,
    pub fin: bool,
    pub rst: bool,
    pub data: &'a [u8],
}

pub fn be16(bytes: &[u8], at: usize) -> Option<u16> {
    bytes.get(at..)?.first_chunk().copied().map(u16::from_be_bytes)
}

pub fn be32(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().copied().map(u32::from_be_bytes)
}

/// Whether an Ethernet frame leads to an IP header, sound or not.
pub fn holds_ip(frame: &[u8]) -> bool {
    !matches!(Layer::frame(frame).decode(), Ok(None))
}

impl<'a> Layer<'a> {
    pub fn frame(bytes: &'a [u8]) -> Self {
        let context = Context { origin: "wire/pcap", ..Context::default() };
        Self { ether_type: ETHERNET, bytes, context }
    }

    /// The IP packet inside, if there is one.
    pub fn decode(mut self) -> Result<Option<Datagram<'a>>, Malformed> {
        let length = self.bytes.len();
        while !matches!(self.ether_type, IPV4 | IPV6) {
            if self.skip_link_header().is_none() {
                return Ok(None);
            }
        }
        let parse = if self.ether_type == IPV4 { ipv4 } else { ipv6 };
        let mut datagram = parse(self.bytes).ok_or(Malformed)?;
        datagram.context = self.context;
        datagram.length = length;
        datagram.is_malformed = !datagram.is_fragment() && datagram.split_transport().is_none();
        Ok(Some(datagram))
    }
}

fn ipv4(bytes: &[u8]) -> Option<Datagram<'_>> {
    let fixed = bytes.first_chunk::<20>()?;
    let header_length = usize::from(fixed[0] & 0x0f) * 4;
    if fixed[0] >> 4 != 4 || header_length < fixed.len() {
        return None;
    }
    let (header, rest) = trim(bytes, 0, be16(fixed, 2)?).split_at_checked(header_length)?;
    let address = |at| be32(fixed, at).map(|bits| IpAddr::V4(bits.into()));
    let flags = be16(fixed, 6)?;
    let fragment =
        Fragment { id: be16(fixed, 4)?.into(), offset: flags << 3, more: flags & 0x2000 != 0 };
    Some(Datagram::new([address(12)?, address(16)?], fixed[9], header, Some(fragment), rest))
}

fn ipv6(bytes: &[u8]) -> Option<Datagram<'_>> {
    let fixed = bytes.first_chunk::<40>().filter(|fixed| fixed[0] >> 4 == 6)?;
    let bytes = trim(bytes, fixed.len(), be16(fixed, 4)?);
    let (mut protocol, mut at, mut fragment) = (fixed[6], fixed.len(), None);
    while fragment.is_none_or(Fragment::is_whole) {
        let length_field = bytes.get(at + 1).copied().unwrap_or(0);
        let Some(length) = extension_length(protocol, length_field) else { break };
        if protocol == 44 {
            let (field, id) = (be16(bytes, at + 2)?, be32(bytes, at + 4)?);
            fragment = Some(Fragment { id, offset: field & !7, more: field & 1 != 0 });
        }
        protocol = *bytes.get(at)?;
        at += length;
    }
    let (header, rest) = bytes.split_at_checked(at)?;
    let address = |at: usize| fixed[at..].first_chunk::<16>().map(|&octets| IpAddr::from(octets));
    Some(Datagram::new([address(8)?, address(24)?], protocol, header, fragment, rest))
}

/// The length of an IPv6 extension header with this second byte, unless `kind` is no extension.
pub(crate) fn extension_length(kind: u8, field: u8) -> Option<usize> {
    match kind {
        // Hop-by-hop and destination options, routing, mobility, HIP and Shim6.
        0 | 60 | 43 | 135 | 139 | 140 => Some((usize::from(field) + 1) * 8),
        // Authentication.
        51 => Some((usize::from(field) + 2) * 4),
        // Fragment.
        44 => Some(8),
        _ => None,
    }
}

/// Cuts off padding. Offloaded segments claim no length, and a capture may hold less than claimed.
fn trim(bytes: &[u8], uncounted: usize, claimed: u16) -> &[u8] {
    let claimed = (claimed != 0).then(|| uncounted + usize::from(claimed));
    claimed.and_then(|length| bytes.get(..length)).unwrap_or(bytes)
}

impl<'a> Datagram<'a> {
    fn new(
        [source, destination]: [IpAddr; 2],
        protocol: u8,
        ip_header: &'a [u8],
        fragment: Option<Fragment>,
        rest: &'a [u8],
    ) -> Self {
        Self {
            context: Context::default(),
            source: (source, 0).into(),
            destination: (destination, 0).into(),
            protocol,
            ip_header,
            fragment,
            transport_header: &[],
            transport: rest,
            rest,
            is_malformed: false,
            length: 0,
        }
    }

    /// Stands for a layer that has no usable IP header, so that its events can be inspected.
    pub(crate) fn absent(mut layer: Layer<'a>) -> Self {
        let length = layer.bytes.len();
        while layer.skip_link_header().is_some() {}
        let nowhere = Self::new([IpAddr::from([0; 4]); 2], u8::MAX, &[], None, &[]);
        Self { context: layer.context, is_malformed: true, length, ..nowhere }
    }

    /// Without one, its addresses and its protocol mean nothing.
    pub fn has_ip_header(&self) -> bool {
        !self.ip_header.is_empty()
    }

    fn split_transport(&mut self) -> Option<()> {
        let mut bytes = self.rest;
        let length = match self.protocol {
            TCP => Some(usize::from(bytes.get(12)? >> 4) * 4).filter(|&length| length >= 20)?,
            UDP => {
                bytes = trim(bytes, 0, be16(bytes, 4)?);
                8
            }
            SCTP => 12,
            ICMP | ICMPV6 => 8,
            _ => return Some(()),
        };
        (self.transport_header, self.rest) = bytes.split_at_checked(length)?;
        if self.has_ports() {
            self.source.set_port(be16(bytes, 0)?);
            self.destination.set_port(be16(bytes, 2)?);
        }
        Some(())
    }

    pub fn is_fragment(&self) -> bool {
        self.fragment.is_some_and(|fragment| !fragment.is_whole())
    }

    pub fn has_ports(&self) -> bool {
        matches!(self.protocol, TCP | UDP | SCTP) && !self.transport_header.is_empty()
    }

    /// The transport's header, if it is of this protocol.
    pub fn header_of(&self, protocol: u8) -> Option<&'a [u8]> {
        Some(self.transport_header).filter(|header| self.protocol == protocol && !header.is_empty())
    }

    pub fn icmp_header(&self) -> Option<&'a [u8]> {
        self.header_of(ICMP).or_else(|| self.header_of(ICMPV6))
    }

    /// With the timestamps or the routers' addresses, in the messages that have those.
    pub fn icmpv4_header(&self) -> Option<&'a [u8]> {
        let header = self.header_of(ICMP)?;
        let fields = match header[0] {
            9 => usize::from(header[4]) * usize::from(header[5]) * 4,
            13 | 14 => 12,
            _ => 0,
        };
        Some(self.transport.get(..header.len() + fields).unwrap_or(header))
    }

    /// What signatures search. That of a fragment, or of a tunnel without ports, is searched later.
    pub fn payload(&self) -> Option<&'a [u8]> {
        let is_wrapper = self.transport_header.is_empty()
            && (self.is_malformed || self.is_fragment() || self.tunnelled().is_some());
        (!is_wrapper).then_some(self.rest)
    }

    /// Only the [`FLOW_PROTOCOLS`] have conversations, and errors from ICMPv4 none of their own.
    pub fn belongs_to_flow(&self) -> bool {
        let is_error = matches!(self.header_of(ICMP), Some([3 | 4 | 5 | 11 | 12, ..]));
        FLOW_PROTOCOLS.contains(&self.protocol)
            && !(is_error || self.is_malformed || self.is_fragment())
    }

    /// The start of the TCP or UDP packet that an ICMPv4 "destination unreachable" quotes.
    pub fn unreachable(&self) -> Option<Self> {
        self.header_of(ICMP).filter(|header| header[0] == 3)?;
        let mut quoted = ipv4(self.rest).filter(|quoted| matches!(quoted.protocol, TCP | UDP))?;
        quoted.context = self.context;
        quoted.source.set_port(be16(quoted.rest, 0)?);
        quoted.destination.set_port(be16(quoted.rest, 2)?);
        Some(quoted)
    }

    pub fn segment(&self) -> Option<Segment<'a>> {
        let header = self.header_of(TCP)?;
        let flag = |bit: u8| header[13] & bit != 0;
        Some(Segment {
            sequence: be32(header, 4)?,
            acknowledgement: be32(header, 8).filter(|_| flag(0x10)),
            fin: flag(0x01),
            syn: flag(0x02),
            rst: flag(0x04),
            data: self.rest,
        })
    }
}

/// The kind and value of each option in an IPv4 or TCP header.
pub fn options(header: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    let mut rest = header.get(20..).unwrap_or_default();
    std::iter::from_fn(move || {
        let kind = *rest.first()?;
        let (value, length) = match kind {
            0 => (&[][..], rest.len()),
            1 => (&[][..], 1),
            _ => {
                let length = usize::from(*rest.get(1)?);
                (rest.get(2..length)?, length)
            }
        };
        rest = &rest[length..];
        Some((kind, value))
    })
}
