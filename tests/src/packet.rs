//! Builds frames.

use std::net::IpAddr;

use etherparse::checksum::Sum16BitWords;

pub use sanitizer_policy::names::flag::*;

pub const ICMP: u8 = 1;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const ICMPV6: u8 = 58;
pub const SCTP: u8 = 132;

/// The MAC address that frames are sent to.
pub const ADDRESSEE: [u8; 6] = [2, 0, 0, 0, 0, 2];

/// What goes into the checksum field of TCP, UDP and ICMP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checksum {
    Valid,
    /// The sum of the pseudo-header, as a sender with offload leaves it.
    Partial,
    Fixed(u16),
}

/// An IP packet in an Ethernet frame. Fields that its protocol lacks are ignored.
#[derive(Clone, Debug)]
pub struct Packet {
    /// The source and the destination.
    pub macs: [[u8; 6]; 2],
    pub vlans: Vec<u16>,
    /// In place of IP's.
    pub ether_type: Option<u16>,
    pub src: IpAddr,
    pub dst: IpAddr,
    pub ttl: u8,
    pub dscp: u8,
    pub ecn: u8,
    /// Of IPv4 or a fragment, and of an ICMP query.
    pub id: u16,
    /// IPv4's reserved flag and Don't Fragment, in their places in the word.
    pub ipv4_flags: u16,
    pub ipv4_options: Vec<u8>,
    /// The type and the segments left of any IPv6 routing header.
    pub route: [u8; 2],
    /// IPv6 extension headers: the number, and the length in bytes.
    pub extensions: Vec<(u8, usize)>,
    /// The offset in units of 8 bytes, and whether more follow.
    pub fragment: Option<(u16, bool)>,
    pub protocol: u8,
    /// For ICMP, the type and the code.
    pub ports: (u16, u16),
    pub sequence: u32,
    pub acknowledgment: u32,
    /// The TCP flags and reserved bits.
    pub flags: u16,
    pub window: u16,
    pub urgent: u16,
    /// Padded with zeros to whole words.
    pub options: Vec<u8>,
    pub checksum: Checksum,
    pub payload: Vec<u8>,
    /// Ends the IP packet after this many bytes of the transport's.
    pub cut: Option<usize>,
    pub padding: usize,
}

impl Packet {
    pub fn new(protocol: u8, src: IpAddr, dst: IpAddr) -> Self {
        Self {
            macs: [[2, 0, 0, 0, 0, 1], ADDRESSEE],
            vlans: Vec::new(),
            ether_type: None,
            src,
            dst,
            ttl: 64,
            dscp: 0,
            ecn: 0,
            id: 1,
            ipv4_flags: 0,
            route: [0; 2],
            ipv4_options: Vec::new(),
            extensions: Vec::new(),
            fragment: None,
            protocol,
            ports: (40_000, 80),
            sequence: 1000,
            acknowledgment: 2000,
            flags: ACK,
            window: 8192,
            urgent: 0,
            options: Vec::new(),
            checksum: Checksum::Valid,
            payload: Vec::new(),
            cut: None,
            padding: 0,
        }
    }

    /// From 192.0.2.1 to 192.0.2.2.
    pub fn v4(protocol: u8) -> Self {
        Self::new(protocol, [192, 0, 2, 1].into(), [192, 0, 2, 2].into())
    }

    /// From 2001:db8::1 to 2001:db8::2.
    pub fn v6(protocol: u8) -> Self {
        let address = |host| IpAddr::from([0x2001, 0xdb8, 0, 0, 0, 0, 0, host]);
        Self::new(protocol, address(1), address(2))
    }

    /// The same headers, for the other direction.
    pub fn reversed(&self) -> Self {
        Self {
            src: self.dst,
            dst: self.src,
            ports: (self.ports.1, self.ports.0),
            sequence: self.acknowledgment,
            acknowledgment: self.sequence,
            ..self.clone()
        }
    }

    /// An ICMP error that quotes this packet, from a router to its sender.
    pub fn too_big(&self) -> Self {
        let (error, ports) = match self.src {
            IpAddr::V4(_) => (Self::new(ICMP, [198, 51, 100, 9].into(), self.src), (3, 4)),
            IpAddr::V6(_) => {
                (Self::new(ICMPV6, [0x2001, 0xdb8, 9, 0, 0, 0, 0, 9].into(), self.src), (2, 0))
            }
        };
        Self { ports, payload: self.frame().into_iter().skip(14).take(56).collect(), ..error }
    }

    /// The frames of this datagram, in order, cut into pieces of so many units of 8 bytes.
    pub fn fragments(&self, units: usize) -> Vec<Vec<u8>> {
        let whole = self.transport();
        let piece = |(index, bytes): (usize, &[u8])| {
            let fragment = Some(((index * units) as u16, (index + 1) * units * 8 < whole.len()));
            Self { fragment, ..self.clone() }.frame_around(bytes.to_vec())
        };
        whole.chunks(8 * units).enumerate().map(piece).collect()
    }

    pub fn frame(&self) -> Vec<u8> {
        self.frame_around(self.transport())
    }

    fn frame_around(&self, mut transport: Vec<u8>) -> Vec<u8> {
        let mut frame = [self.macs[1], self.macs[0]].concat();
        for (index, id) in self.vlans.iter().enumerate() {
            frame.extend(if index + 1 < self.vlans.len() { [0x88, 0xa8] } else { [0x81, 0] });
            frame.extend(id.to_be_bytes());
        }
        transport.truncate(self.cut.unwrap_or(usize::MAX));
        let (ether_type, header) = match self.src {
            IpAddr::V4(_) => (0x0800, self.ipv4_header(transport.len())),
            IpAddr::V6(_) => (0x86dd, self.ipv6_headers(transport.len())),
        };
        frame.extend(self.ether_type.unwrap_or(ether_type).to_be_bytes().into_iter().chain(header));
        frame.extend(transport);
        frame.resize(frame.len() + self.padding, 0);
        frame
    }

    fn addresses(&self) -> Vec<u8> {
        let octets = |address| match address {
            IpAddr::V4(address) => address.octets().to_vec(),
            IpAddr::V6(address) => address.octets().to_vec(),
        };
        [octets(self.src), octets(self.dst)].concat()
    }

    fn ipv4_header(&self, payload: usize) -> Vec<u8> {
        let options = whole_words(&self.ipv4_options);
        let mut header = vec![0x45 + options.len() as u8 / 4, self.dscp << 2 | self.ecn];
        header.extend(length_field(20 + options.len() + payload));
        header.extend(self.id.to_be_bytes());
        header.extend(
            (self.ipv4_flags
                | self.fragment.map_or(0, |(offset, more)| offset | u16::from(more) << 13))
            .to_be_bytes(),
        );
        header.extend(
            [self.ttl, self.protocol, 0, 0].into_iter().chain(self.addresses()).chain(options),
        );
        let checksum = checksum(&header);
        header[10..12].copy_from_slice(&checksum.to_be_bytes());
        header
    }

    fn ipv6_headers(&self, payload: usize) -> Vec<u8> {
        let (mut next, mut chain) = (self.protocol, Vec::new());
        if let Some((offset, more)) = self.fragment {
            let [high, low] = (offset << 3 | u16::from(more)).to_be_bytes();
            (next, chain) =
                (44, [&[next, 0, high, low, 0, 0][..], &self.id.to_be_bytes()].concat());
        }
        for &(number, bytes) in self.extensions.iter().rev() {
            let mut header =
                vec![next, if number == 51 { bytes / 4 - 2 } else { bytes / 8 - 1 } as u8];
            header.extend(if number == 43 { self.route } else { [0; 2] });
            header.resize(bytes, 0);
            (next, chain) = (number, [header, chain].concat());
        }
        let mut header =
            (6 << 28 | u32::from(self.dscp << 2 | self.ecn) << 20).to_be_bytes().to_vec();
        header.extend(length_field(chain.len() + payload));
        header.extend([next, self.ttl].into_iter().chain(self.addresses()).chain(chain));
        header
    }

    fn transport(&self) -> Vec<u8> {
        let ports = [self.ports.0.to_be_bytes(), self.ports.1.to_be_bytes()].concat();
        let (header, checksum_at) = match self.protocol {
            TCP => {
                let options = whole_words(&self.options);
                let control = (5 + options.len() as u16 / 4) << 12 | self.flags;
                let numbers = [self.sequence, self.acknowledgment].map(u32::to_be_bytes).concat();
                let rest = [control, self.window, 0, self.urgent].map(u16::to_be_bytes).concat();
                ([ports, numbers, rest, options].concat(), Some(16))
            }
            UDP => ([&ports[..], &length_field(8 + self.payload.len()), &[0, 0]].concat(), Some(6)),
            ICMP | ICMPV6 => {
                let start = [self.ports.0 as u8, self.ports.1 as u8, 0, 0];
                ([&start[..], &self.id.to_be_bytes(), &[0, 0]].concat(), Some(2))
            }
            SCTP => ([ports, vec![0; 8]].concat(), None),
            _ => (Vec::new(), None),
        };
        let mut bytes = [header, self.payload.clone()].concat();
        if let Some(at) = checksum_at {
            let pseudo =
                [&self.addresses()[..], &[0, self.protocol], &(bytes.len() as u32).to_be_bytes()]
                    .concat();
            let pseudo = if self.protocol == ICMP { Vec::new() } else { pseudo };
            let value = match self.checksum {
                Checksum::Valid => checksum(&[&pseudo[..], &bytes].concat()),
                Checksum::Partial => !checksum(&pseudo),
                Checksum::Fixed(value) => value,
            };
            bytes[at..at + 2].copy_from_slice(&value.to_be_bytes());
        }
        bytes
    }
}

/// 0 if the length does not fit, as in BIG TCP.
fn length_field(length: usize) -> [u8; 2] {
    u16::try_from(length).unwrap_or(0).to_be_bytes()
}

fn whole_words(bytes: &[u8]) -> Vec<u8> {
    let mut words = bytes.to_vec();
    words.resize(bytes.len().next_multiple_of(4), 0);
    words
}

/// The Internet checksum: 0 for bytes that hold their own.
pub fn checksum(bytes: &[u8]) -> u16 {
    Sum16BitWords::new().add_slice(bytes).ones_complement().to_be()
}
