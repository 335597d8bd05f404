//! Random packets: plain ones, ones aimed at a rule, odd ones and broken ones.

use std::net::IpAddr;

use rand::RngExt;
use sanitizer_policy::names::protocol_of;
use sanitizer_policy::{
    AddressField, Fragment, FragmentPosition, Match, NumberField, Numbers, ProtocolClass,
};

use super::{Random, address_from, bits_of};
use crate::packet::{ACK, Checksum, ICMP, ICMPV6, Packet, RST, SCTP, SYN, TCP, UDP};

impl Random {
    /// A plain packet with random addresses and ports.
    pub fn plain_packet(&mut self, ipv6: bool) -> Packet {
        let [src, dst] = [(); 2].map(|()| address_from(self.0.random(), ipv6));
        Packet { ports: self.0.random(), ..Packet::new(self.pick(&[TCP, TCP, TCP, UDP]), src, dst) }
    }

    /// A well-formed packet, or nearly, that may have anything that the parser knows.
    pub fn odd_packet(&mut self) -> Packet {
        let ipv6 = self.one_in(2);
        let mut packet = Packet::new(self.protocol(), self.address(ipv6), self.address(ipv6));
        let [src_port, dst_port, window, urgent, checksum] =
            [(); 5].map(|()| self.number(0xffff) as u16);
        (packet.ports, packet.window, packet.urgent) = ((src_port, dst_port), window, urgent);
        (packet.ttl, packet.dscp) = (self.number(0xff) as u8, self.number(0x3f) as u8);
        packet.vlans = (0..self.pick(&[0, 0, 0, 0, 0, 0, 0, 1, 1, 2, 2, 3]))
            .map(|_| self.number(0xffff) as u16)
            .collect();
        packet.acknowledgment = self.pick(&[0, 0, 1, 0x1_0000, u32::MAX]);
        let any_flags = self.number(0xfff) as u16;
        packet.flags = self.pick(&[SYN, ACK, any_flags, any_flags, any_flags | SYN, RST | ACK]);
        packet.options = self.tcp_options();
        packet.checksum = self.pick(&[
            Checksum::Valid,
            Checksum::Valid,
            Checksum::Partial,
            Checksum::Fixed(checksum),
        ]);
        let payload = if self.one_in(60) {
            self.pick(&[3500, 9000, 66_000])
        } else {
            self.pick(&[0, 0, 1, 9, 64, 131])
        };
        packet.payload = self.bytes(payload);
        packet.padding = self.pick(&[0, 0, 0, 1, 6]);
        if self.one_in(5) {
            packet.ipv4_options = self.ipv4_options();
            packet.route = [self.pick(&[0, 4]), self.pick(&[0, 1])];
            packet.extensions = self.extensions();
        }
        (packet.ecn, packet.ipv4_flags) =
            (self.below(4) as u8, self.pick(&[0, 0, 0x4000, 0x4000, 0x8000]));
        if self.one_in(8) {
            packet.fragment = Some((self.pick(&[0, 0, 0, 1, 185, 8185]), !self.one_in(4)));
        }
        if matches!(packet.protocol, ICMP | ICMPV6) && self.one_in(2) {
            packet.ports.0 = self.pick(if ipv6 { &[128, 129] } else { &[8, 0] });
            packet.protocol = if ipv6 { ICMPV6 } else { ICMP };
            if self.one_in(3) {
                packet.dst = if ipv6 { "ff02::1" } else { "224.0.0.1" }.parse().unwrap();
            }
        }
        if self.one_in(8) {
            *(if self.one_in(2) { &mut packet.src } else { &mut packet.dst }) =
                self.special_address(ipv6);
        }
        if self.one_in(if packet.fragment.is_some() { 3 } else { 20 }) {
            packet.cut = Some(self.below(30));
        }
        if self.one_in(4) {
            packet.macs = [self.mac_address(), self.mac_address()];
        }
        packet.ether_type = self.one_in(20).then(|| self.ether_type());
        if self.one_in(20) {
            self.make_nearly_essential(&mut packet);
        }
        if packet.protocol == UDP && self.one_in(4) {
            packet.ports.1 = 53;
            self.make_dns(&mut packet, &Default::default());
        }
        packet
    }

    /// Sets the packet's fields to values that the rule lists, as far as the packet has them.
    pub fn aim(&mut self, packet: &mut Packet, matches: &Match) {
        for field in [AddressField::Src, AddressField::Dst] {
            let Some(list) = matches.addresses.get(&field) else { continue };
            let ranges = self.pick(list).ranges(&crate::kernel::host().addresses);
            if ranges.is_empty() {
                continue;
            }
            let (first, last) = self.pick(&ranges);
            let address =
                address_from(self.0.random_range(bits_of(first)..=bits_of(last)), first.is_ipv6());
            if address.is_ipv6() != packet.src.is_ipv6() {
                [packet.src, packet.dst] =
                    [(); 2].map(|()| address_from(self.0.random(), address.is_ipv6()));
            }
            *(if field == AddressField::Src { &mut packet.src } else { &mut packet.dst }) = address;
        }
        match matches.transports().as_deref() {
            Some([ProtocolClass::Icmp, ..]) => {
                packet.protocol = if packet.src.is_ipv6() { ICMPV6 } else { ICMP }
            }
            Some(classes)
                if classes.iter().all(|&class| protocol_of(class) != Some(packet.protocol)) =>
            {
                packet.protocol =
                    classes.first().and_then(|&class| protocol_of(class)).unwrap_or(TCP);
            }
            _ => {}
        }
        for (&field, list) in &matches.macs {
            packet.macs[field as usize] = self.pick(list).address;
        }
        for (&field, list) in &matches.numbers {
            let value = match self.pick(list) {
                Numbers::One(one) => one,
                Numbers::Range { first, last } => self.0.random_range(first..=last),
                Numbers::Masked { value, mask } if field == NumberField::TcpFlags => {
                    value | u32::from(packet.flags) & !mask
                }
                Numbers::Masked { value, mask } => value | self.number(field.highest()) & !mask,
            };
            set(packet, field, value as u16);
        }
        self.aim_contents(packet, matches);
        if let Some(wanted) = matches.fragment {
            let is_later = wanted == Fragment::Only(FragmentPosition::Later);
            packet.fragment = (!wanted.matches(None)).then_some((is_later.into(), true));
        }
    }

    /// Flips one bit of an address or a port.
    pub fn nudge(&mut self, packet: &mut Packet) {
        let ipv6 = packet.src.is_ipv6();
        let bit = self.below(if ipv6 { 128 } else { 32 });
        let flipped = |address: IpAddr| address_from(bits_of(address) ^ 1 << bit, ipv6);
        match self.below(6) {
            0 => packet.ports.0 ^= 1 << (bit % 16),
            1 => packet.ports.1 ^= 1 << (bit % 16),
            2 | 3 => packet.src = flipped(packet.src),
            _ => packet.dst = flipped(packet.dst),
        }
    }

    /// Cuts the frame short, or changes a few bytes of its headers.
    pub fn damage(&mut self, frame: &mut Vec<u8>) {
        let headers = frame.len().min(100);
        if self.one_in(3) {
            return frame.truncate(self.below(headers));
        }
        for _ in 0..=self.below(3) {
            let end = self.pick(&[headers.min(24), headers]);
            frame[12 + self.below(end - 12)] = self.number(0xff) as u8;
        }
    }

    pub(super) fn protocol(&mut self) -> u8 {
        self.pick(&[TCP, TCP, TCP, TCP, TCP, TCP, UDP, UDP, ICMP, ICMPV6, SCTP, 47, 51, 60])
    }

    /// Sometimes long enough to push the transport header to the end of a frame's first buffer.
    fn extensions(&mut self) -> Vec<(u8, usize)> {
        if self.one_in(5) {
            return vec![(0, 2048), (60, 1336 + 8 * self.below(12))];
        }
        let count = self.pick(&[1, 1, 2, 3, 7, 8, 9]);
        (0..count).map(|_| (self.pick(&[0, 43, 60, 60, 60, 51]), self.pick(&[8, 8, 24]))).collect()
    }

    fn special_address(&mut self, ipv6: bool) -> IpAddr {
        let v4 = ["0.0.0.0", "0.1.2.3", "127.0.0.1", "169.254.1.1", "224.0.0.1", "240.0.0.1"];
        let v6 = ["::", "::1", "::2", "::ffff:1.2.3.4", "fe80::1", "ff02::1"];
        self.pick(if ipv6 { &v6 } else { &v4 }).parse().unwrap()
    }

    fn ipv4_options(&mut self) -> Vec<u8> {
        let kinds: [&[u8]; 8] = [
            &[1],
            &[1; 9],
            &[148, 4, 0, 0],
            &[7, 7, 4, 1, 2, 3, 4],
            &[131, 3, 4],
            &[137, 3, 4],
            &[0, 9],
            &[68, 1],
        ];
        (0..self.below(6)).flat_map(|_| self.pick(&kinds)).copied().take(40).collect()
    }

    pub(super) fn tcp_options(&mut self) -> Vec<u8> {
        let mut options = Vec::new();
        for _ in 0..self.pick(&[0, 0, 1, 2, 4, 8, 20]) {
            let usual = [
                (1, 1),
                (1, 1),
                (2, 4),
                (3, 3),
                (8, 10),
                (4, 2),
                (5, 10),
                (30, 4),
                (34, 2),
                (254, 4),
            ];
            let rare = [
                (0, 1),
                (19, 18),
                (29, 4),
                (29, 3),
                (19, 4),
                (2, 5),
                (3, 0),
                (8, 1),
                (30, 41),
                (5, 4),
                (4, 3),
            ];
            let (kind, length) = if self.one_in(10) { self.pick(&rare) } else { self.pick(&usual) };
            options.push(kind);
            if kind > 1 {
                options.push(length);
                let magic = if kind == 254 && self.one_in(2) { &[0xf9, 0x89][..] } else { &[] };
                options.extend(magic);
                options.extend((2 + magic.len() as u8..length).map(|_| self.number(0xff) as u8));
            }
        }
        options.truncate(40);
        options
    }

    fn make_nearly_essential(&mut self, packet: &mut Packet) {
        let icmp_type = 129 + self.below(16) as u16;
        (packet.protocol, packet.ports) = self.pick(&[
            (UDP, (67, 68)),
            (UDP, (547, 546)),
            (UDP, (68, 67)),
            (2, (0, 0)),
            (ICMPV6, (icmp_type, 0)),
        ]);
        packet.ttl = self.pick(&[1, 64, 255]);
        if self.one_in(2) {
            match packet.src {
                IpAddr::V4(_) => packet.dst = [self.pick(&[223, 224, 239, 240]), 0, 0, 1].into(),
                IpAddr::V6(_) => {
                    packet.src = [self.pick(&[0xfe80, 0xfebf, 0xfec0]), 0, 0, 0, 0, 0, 0, 1].into()
                }
            }
        }
    }
}

fn set(packet: &mut Packet, field: NumberField, value: u16) {
    match field {
        NumberField::UdpLength => packet.payload.resize(usize::from(value).saturating_sub(8), 0),
        NumberField::IpLength => {
            packet.payload.clear();
            let headers = packet.frame().len() - packet.padding - 14 - 4 * packet.vlans.len();
            packet.payload.resize(usize::from(value).saturating_sub(headers), 0);
        }
        NumberField::EtherType => {
            packet.ether_type = Some(value).filter(|it| ![0x0800, 0x86dd].contains(it))
        }
        NumberField::NotSrcPort => packet.ports.0 = value ^ packet.ports.0 & 1,
        NumberField::NotDstPort => packet.ports.1 = value ^ packet.ports.1 & 1,
        NumberField::Vlan => packet.vlans = vec![value],
        NumberField::Protocol => packet.protocol = value as u8,
        NumberField::SrcPort | NumberField::IcmpType => packet.ports.0 = value,
        NumberField::DstPort | NumberField::IcmpCode => packet.ports.1 = value,
        NumberField::TcpFlags => packet.flags = value,
        NumberField::Window => packet.window = value,
        NumberField::UdpChecksum => packet.checksum = Checksum::Fixed(value),
        NumberField::Ttl => packet.ttl = value as u8,
        NumberField::Dscp => packet.dscp = value as u8,
    }
}
