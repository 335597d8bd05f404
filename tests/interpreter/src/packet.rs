//! Parses a frame.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;

use sanitizer_abi::limits::{MAX_EXTENSION_HEADERS, MAX_VLAN_TAGS};
use sanitizer_abi::{DropReason, ProtocolClass};
use sanitizer_policy::names::AH;
use sanitizer_policy::{FragmentPosition, NumberField};

use super::be16;

const HOP_BY_HOP: u8 = 0;
const ROUTING: u8 = 43;
pub const FRAGMENT: u8 = 44;
const DESTINATION_OPTIONS: u8 = 60;

/// What a well-formed frame says.
#[derive(Clone)]
pub struct Packet {
    /// The source and the destination, as numbers.
    pub macs: [u64; 2],
    pub ethertype: u16,
    pub class: ProtocolClass,
    pub src: IpAddr,
    pub dst: IpAddr,
    pub protocol: u8,
    /// The number fields that it has.
    pub numbers: BTreeMap<NumberField, u32>,
    pub fragment: bool,
    pub later_fragment: bool,
    /// A first fragment that ends inside its transport header.
    pub tiny_fragment: bool,
    /// It has an IPv6 Authentication Header.
    pub authenticated: bool,
    /// Where its IPv6 fragment header is.
    pub fragment_header: usize,
    /// The type and the segments left of each IPv6 routing header.
    pub routes: Vec<(u8, u8)>,
    pub ip_offset: usize,
    /// From the transport header to the end of the IP packet.
    pub transport: Range<usize>,
    /// What follows the transport header, if it has one.
    pub payload: Option<Vec<u8>>,
}

type Parsed = Result<(), DropReason>;

fn require(condition: bool, reason: DropReason) -> Parsed {
    if condition { Ok(()) } else { Err(reason) }
}

/// A length field. BIG TCP writes 0 there when the `rest` of the frame is too long for it.
fn length_or_rest(field: u16, rest: usize) -> usize {
    if field == 0 && rest > 0xffff { rest } else { field.into() }
}

impl Packet {
    pub fn parse(frame: &[u8]) -> Result<Self, DropReason> {
        require(frame.len() >= 14, DropReason::TruncatedEthernet)?;
        let mut packet = Self {
            macs: [6, 0].map(|at| {
                frame[at..at + 6].iter().fold(0, |high, &byte| high << 8 | u64::from(byte))
            }),
            ethertype: be16(frame, 12),
            class: ProtocolClass::NonIp,
            src: Ipv4Addr::UNSPECIFIED.into(),
            dst: Ipv4Addr::UNSPECIFIED.into(),
            protocol: 0,
            numbers: BTreeMap::new(),
            fragment: false,
            later_fragment: false,
            tiny_fragment: false,
            authenticated: false,
            fragment_header: 0,
            routes: Vec::new(),
            ip_offset: 14,
            transport: 0..0,
            payload: None,
        };
        packet.parse_tags(frame)?;
        packet.set(NumberField::EtherType, packet.ethertype);
        match packet.ethertype {
            0x0800 => packet.parse_ipv4(&frame[packet.ip_offset..])?,
            0x86dd => {
                packet.parse_ipv6(&frame[packet.ip_offset..])?;
                packet.parse_extensions(frame)?;
            }
            _ => return Ok(packet),
        }
        packet.set(NumberField::Protocol, packet.protocol);
        packet.parse_transport(&frame[packet.transport.clone()])?;
        packet.payload = super::contents::payload(&packet, frame);
        Ok(packet)
    }

    pub fn get(&self, field: NumberField) -> Option<u32> {
        self.numbers.get(&field).copied()
    }

    pub fn fragment_position(&self) -> Option<FragmentPosition> {
        let position = [FragmentPosition::First, FragmentPosition::Later];
        self.fragment.then_some(position[usize::from(self.later_fragment)])
    }

    fn set(&mut self, field: NumberField, value: impl Into<u32>) {
        self.numbers.insert(field, value.into());
    }

    fn parse_tags(&mut self, frame: &[u8]) -> Parsed {
        let mut tags = 0;
        while matches!(self.ethertype, 0x8100 | 0x88a8) {
            require(tags < MAX_VLAN_TAGS, DropReason::TooManyVlans)?;
            require(frame.len() >= self.ip_offset + 4, DropReason::TruncatedEthernet)?;
            if tags == 0 {
                self.set(NumberField::Vlan, be16(frame, self.ip_offset) & 0xfff);
            }
            self.ethertype = be16(frame, self.ip_offset + 2);
            self.ip_offset += 4;
            tags += 1;
        }
        Ok(())
    }

    fn parse_ipv4(&mut self, ip: &[u8]) -> Parsed {
        require(ip.len() >= 20, DropReason::TruncatedIpHeader)?;
        require(ip[0] >> 4 == 4, DropReason::BadIpVersion)?;
        let header_length = usize::from(ip[0] & 0xf) * 4;
        require(header_length >= 20, DropReason::BadIpHeaderLength)?;
        let length = length_or_rest(be16(ip, 2), ip.len());
        require(length >= header_length, DropReason::BadIpLength)?;

        let address = |at: usize| IpAddr::from(std::array::from_fn::<u8, 4, _>(|i| ip[at + i]));
        (self.src, self.dst, self.protocol) = (address(12), address(16), ip[9]);
        self.set(NumberField::Dscp, ip[1] >> 2);
        self.set(NumberField::Ttl, ip[8]);
        self.fragment = be16(ip, 6) & 0x3fff != 0;
        self.later_fragment = be16(ip, 6) & 0x1fff != 0;
        self.set_lengths(ip, header_length, length)
    }

    fn parse_ipv6(&mut self, ip: &[u8]) -> Parsed {
        require(ip.len() >= 40, DropReason::TruncatedIpHeader)?;
        require(ip[0] >> 4 == 6, DropReason::BadIpVersion)?;

        let address = |at: usize| IpAddr::from(std::array::from_fn::<u8, 16, _>(|i| ip[at + i]));
        (self.src, self.dst, self.protocol) = (address(8), address(24), ip[6]);
        self.set(NumberField::Dscp, be16(ip, 0) >> 6 & 0x3f);
        self.set(NumberField::Ttl, ip[7]);
        self.set_lengths(ip, 40, 40 + length_or_rest(be16(ip, 4), ip.len() - 40))
    }

    fn set_lengths(&mut self, ip: &[u8], header_length: usize, length: usize) -> Parsed {
        self.set(NumberField::IpLength, u16::try_from(length).unwrap_or(u16::MAX));
        self.transport = self.ip_offset + header_length..self.ip_offset + length;
        require(length <= ip.len(), DropReason::TruncatedIpPacket)
    }

    fn parse_extensions(&mut self, frame: &[u8]) -> Parsed {
        let mut count = 0;
        while [HOP_BY_HOP, ROUTING, FRAGMENT, AH, DESTINATION_OPTIONS].contains(&self.protocol)
            && !self.later_fragment
        {
            require(count < MAX_EXTENSION_HEADERS, DropReason::TooManyExtensionHeaders)?;
            let header = &frame[self.transport.clone()];
            require(header.len() >= 8, DropReason::TruncatedExtensionHeader)?;
            let length = match self.protocol {
                FRAGMENT => 8,
                AH => (usize::from(header[1]) + 2) * 4,
                _ => (usize::from(header[1]) + 1) * 8,
            };
            require(header.len() >= length, DropReason::TruncatedExtensionHeader)?;
            if self.protocol == FRAGMENT {
                if be16(header, 2) & 0xfff9 != 0 {
                    (self.fragment, self.fragment_header) = (true, self.transport.start);
                }
                self.later_fragment = be16(header, 2) & 0xfff8 != 0;
            }
            self.routes.extend((self.protocol == ROUTING).then_some((header[2], header[3])));
            self.authenticated |= self.protocol == AH;
            self.protocol = header[0];
            self.transport.start += length;
            count += 1;
        }
        Ok(())
    }

    fn parse_transport(&mut self, bytes: &[u8]) -> Parsed {
        use ProtocolClass::{Icmp, Icmpv6, OtherIp, Sctp, Tcp, Udp};
        self.class = match (self.protocol, self.src.is_ipv6()) {
            (6, _) => Tcp,
            (17, _) => Udp,
            (1, false) => Icmp,
            (58, true) => Icmpv6,
            (132, _) => Sctp,
            _ => OtherIp,
        };
        let (header_length, truncated) = match self.class {
            _ if self.later_fragment => return Ok(()),
            Tcp if bytes.len() < 20 => (20, DropReason::TruncatedTcp),
            Tcp if bytes[12] >> 4 < 5 => return Err(DropReason::BadTcpOffset),
            Tcp => (usize::from(bytes[12] >> 4) * 4, DropReason::TruncatedTcp),
            Udp => (8, DropReason::TruncatedUdp),
            Icmp | Icmpv6 => (8, DropReason::TruncatedIcmp),
            Sctp => (12, DropReason::TruncatedSctp),
            _ => return Ok(()),
        };
        if bytes.len() < header_length {
            self.tiny_fragment = true;
            return require(self.fragment, truncated);
        }

        if matches!(self.class, Icmp | Icmpv6) {
            self.set(NumberField::IcmpType, bytes[0]);
            self.set(NumberField::IcmpCode, bytes[1]);
        } else {
            self.set(NumberField::SrcPort, be16(bytes, 0));
            self.set(NumberField::DstPort, be16(bytes, 2));
        }
        if self.class == Tcp {
            self.set(NumberField::TcpFlags, be16(bytes, 12) & 0x1ff);
            self.set(NumberField::Window, be16(bytes, 14));
        }
        if self.class == Udp {
            let length = length_or_rest(be16(bytes, 4), bytes.len());
            require(
                length >= 8 && (length <= bytes.len() || self.fragment),
                DropReason::BadUdpLength,
            )?;
            self.set(NumberField::UdpLength, be16(bytes, 4));
            self.set(NumberField::UdpChecksum, be16(bytes, 6));
        }
        Ok(())
    }
}
