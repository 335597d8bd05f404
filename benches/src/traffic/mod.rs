//! Makes up traffic, and sends it. All addresses are private, or set aside for tests.

mod flows;
mod sender;

use std::net::Ipv4Addr;

use rand::RngExt;
use sanitizer_tests::data;
use sanitizer_tests::packet::{Packet, SYN, TCP, UDP};
use sanitizer_tests::random::Random;

pub use flows::{ALERT_SIDS, Flows, Payloads};
pub use sender::{Sender, Waiting};

pub type Frame = Vec<u8>;

const FLOOD_FRAMES: usize = 1 << 16;

/// The packets that the reference rules are written for.
pub fn reference() -> Vec<Frame> {
    data::frames_in(&include_bytes!("../../../tests/reference/input.pcap")[..])
}

/// One of the 131,072 addresses of 198.18.0.0/15, which is for benchmarks.
pub fn outside(number: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(0xc612_0000 | number & 0x1_ffff)
}

/// An address in 10.0.0.0/8, and so in the default `HOME_NET`.
pub fn home(number: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(0x0a00_0000 | number & 0xff_ffff)
}

/// SYNs to port 80 of 192.0.2.2, from many sources.
pub fn syn_flood(seed: u64) -> Vec<Frame> {
    flood(&Packet { flags: SYN, acknowledgment: 0, ..Packet::v4(TCP) }, seed)
}

/// Short datagrams, likewise.
pub fn udp_flood(seed: u64) -> Vec<Frame> {
    flood(&Packet { payload: vec![0; 18], ..Packet::v4(UDP) }, seed)
}

/// The model, from forged sources to port 80.
pub fn flood(model: &Packet, seed: u64) -> Vec<Frame> {
    let Random(mut random) = Random::new(seed);
    let draw = || {
        let (src, ports) =
            (outside(random.random()).into(), (random.random_range(1024..=65535), 80));
        Packet { src, ports, sequence: random.random(), ..model.clone() }.frame()
    };
    std::iter::repeat_with(draw).take(FLOOD_FRAMES).collect()
}
