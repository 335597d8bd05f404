//! The proxy's cookies, under the secret of a test run.

use sanitizer_abi::connections::MAX_SCALE;
use sanitizer_abi::translation::COOKIE_PERIOD_SHIFT;
use sanitizer_policy::NumberField;
use siphasher::sip::SipHasher13;

use super::packet::Packet;
use super::tcp_operators::last_option;
use super::{be16, be32, octets};

/// What a SYN without the option allows.
const DEFAULT_MSS: u16 = 536;
/// Without timestamps, an MSS is rounded down to one of these.
const SIZES: [u16; 8] = [536, 1200, 1300, 1360, 1400, 1440, 1460, 8940];
const UNSCALED: u32 = 15;
/// The bits of a cookie that are no hash: the period, the SYN's last bit, SACK, scale and MSS.
const PLAIN: u32 = (1 << 10) - 1;

/// What the options of a SYN offer.
#[derive(Clone, Copy)]
pub struct Terms {
    pub mss: u16,
    pub scale: Option<u8>,
    pub permits_sack: bool,
}

impl Terms {
    pub fn of(tcp: &[u8]) -> Self {
        let mss = last_option(tcp, [2, 4]).map(|at| be16(tcp, at)).filter(|&mss| mss != 0);
        Self {
            mss: mss.unwrap_or(DEFAULT_MSS),
            scale: last_option(tcp, [3, 3]).map(|at| tcp[at].min(MAX_SCALE)),
            permits_sack: last_option(tcp, [4, 2]).is_some(),
        }
    }

    pub fn in_cookie(cookie: u32) -> Self {
        Self {
            mss: SIZES[cookie as usize % 8],
            scale: Some(cookie >> 3 & 15).filter(|&it| it != UNSCALED).map(|it| it as u8),
            permits_sack: cookie >> 7 & 1 == 1,
        }
    }
}

/// A segment's own timestamp, and the one that it echoes.
pub fn timestamps(tcp: &[u8]) -> Option<[u32; 2]> {
    last_option(tcp, [8, 10]).map(|at| [be32(tcp, at), be32(tcp, at + 4)])
}

/// A hash of the packet's addresses and ports, and of these.
pub fn secret_hash(packet: &Packet, number: u32, period: u32, rest: u32) -> u64 {
    let addresses = [packet.src, packet.dst].map(octets).concat();
    let mut input = Vec::from_iter(addresses.chunks(8).flat_map(|word| word.iter().rev().copied()));
    let [src, dst] =
        [NumberField::SrcPort, NumberField::DstPort].map(|it| packet.get(it).unwrap_or(0));
    input.extend([src << 16 | dst, number, rest, period].map(u32::to_le_bytes).concat());
    input.pop();
    SipHasher13::new().hash(&input)
}

/// The sequence number and the timestamp of the answer. `exact_mss` is 0 without timestamps.
fn seal(packet: &Packet, syn: u32, period: u32, plain: u32, exact_mss: u16) -> [u32; 2] {
    let hash = secret_hash(packet, syn, period, u32::from(exact_mss) << 16 | plain);
    [hash as u32 & !PLAIN | plain, ((hash >> 48) as u32) << 16 | u32::from(exact_mss)]
}

pub fn make(packet: &Packet, syn: u32, terms: Terms, has_timestamps: bool, tick: u32) -> [u32; 2] {
    let period = tick >> COOKIE_PERIOD_SHIFT;
    let size = SIZES.iter().rposition(|&size| size <= terms.mss).unwrap_or(0) as u32;
    let (scale, sack) = (terms.scale.map_or(UNSCALED, u32::from), u32::from(terms.permits_sack));
    let plain = (period & 1) << 9 | (syn & 1) << 8 | sack << 7 | scale << 3 | size;
    seal(packet, syn, period, plain, if has_timestamps { terms.mss } else { 0 })
}

/// The number and the terms of the client's SYN, if an ACK brings a cookie back. One that probes
/// the window has the SYN's own number.
pub fn open(packet: &Packet, tcp: &[u8], tick: u32) -> Option<(u32, Terms)> {
    let (cookie, echo) = (be32(tcp, 8).wrapping_sub(1), timestamps(tcp).map(|[_, echo]| echo));
    let with_last_bit = |number: u32, bit: u32| number.wrapping_sub((number ^ cookie >> bit) & 1);
    let (syn, period) =
        (with_last_bit(be32(tcp, 4), 8), with_last_bit(tick >> COOKIE_PERIOD_SHIFT, 9));
    let exact_mss = echo.map(|echo| echo as u16);
    let [sequence, timestamp] = seal(packet, syn, period, cookie & PLAIN, exact_mss.unwrap_or(0));
    let terms = Terms::in_cookie(cookie);
    (sequence == cookie && echo.is_none_or(|it| it == timestamp) && exact_mss != Some(0))
        .then_some((syn, Terms { mss: exact_mss.unwrap_or(terms.mss), ..terms }))
}
