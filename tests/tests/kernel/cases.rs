//! What the tables of cases share.

use std::net::IpAddr;

use sanitizer_tests::packet::{Packet, UDP};

/// How a case differs from a plain packet.
pub type Edit = fn(&mut Packet);

pub fn edited(packet: &Packet, edit: impl FnOnce(&mut Packet)) -> Packet {
    let mut packet = packet.clone();
    edit(&mut packet);
    packet
}

pub fn both_families(protocol: u8) -> [Packet; 2] {
    [Packet::v4(protocol), Packet::v6(protocol)]
}

pub fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

/// A frame with this EtherType, and zeros in it.
pub fn ethernet(ethertype: u16) -> Vec<u8> {
    [&[2; 12][..], &ethertype.to_be_bytes(), &[0; 46]].concat()
}

/// A UDP frame from this address.
pub fn datagram_from(src: IpAddr) -> Vec<u8> {
    Packet { src, ..both_families(UDP)[usize::from(src.is_ipv6())].clone() }.frame()
}
