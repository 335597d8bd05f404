//! The kernel's flow table, as user space reads it and hands flows back.

use std::mem::offset_of;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::Ordering::{Relaxed, Release};

use libbpf_rs::libbpf_sys::BPF_F_INNER_MAP;
use sanitizer_abi::Shared;
use sanitizer_abi::flows::{self as abi, FLOW_WAYS, FlowBucket, FlowKey};
use sanitizer_abi::prefilter::Scope;
use sanitizer_abi::steering::{Hint, Switches};

use crate::error::{Doing, Error};
use crate::mapped::{self, Memory};
use crate::steering::Steering;

/// Unless the user chooses otherwise.
pub const DEFAULT_MAX_FLOWS: usize = 131_072;

pub struct Flows(Memory);

/// One flow of the table.
#[derive(Clone, Copy)]
pub struct Flow<'a> {
    table: &'a Memory,
    offset: usize,
}

impl Flows {
    pub(crate) fn create(steering: &Steering, max_flows: usize) -> Result<Self, Error> {
        // With a quarter to spare, hardly any flow finds both of its buckets full.
        let buckets = (max_flows + max_flows / 4).div_ceil(FLOW_WAYS);
        let table = mapped::create_with(BPF_F_INNER_MAP, "flows", FlowBucket::SIZE, buckets)?;
        steering
            .switches
            .half_word(offset_of!(Switches, flow_buckets))
            .store(buckets as u32, Release);
        mapped::insert(&steering.maps.flows, 0, &table).doing("add the flow table")?;
        Memory::of(&table).map(Self)
    }

    /// A packet's flow, unless it has none or another has taken its place.
    pub fn of(&self, hint: &Hint) -> Option<Flow<'_>> {
        let (bucket, way) = (hint.flow as usize / FLOW_WAYS, hint.flow as usize % FLOW_WAYS);
        let offset =
            bucket * FlowBucket::SIZE + offset_of!(FlowBucket, flows) + way * abi::Flow::SIZE;
        let first_serial = || self.0.half_word(offset + offset_of!(abi::Flow, first_serial));
        (offset < self.0.len() && first_serial().load(Relaxed) == hint.first_serial)
            .then_some(Flow { table: &self.0, offset })
    }
}

impl Flow<'_> {
    /// Its IP protocol, and its two sides.
    pub fn endpoints(self) -> (u8, [SocketAddr; 2]) {
        let FlowKey { addresses, rest } = self.table.read(self.offset + offset_of!(abi::Flow, key));
        let address = |side: usize| -> IpAddr {
            let (high, low) = (addresses[2 * side], addresses[2 * side + 1]);
            match rest >> abi::KEY_IPV6_SHIFT & 1 {
                0 => Ipv4Addr::from_bits(high as u32).into(),
                _ => Ipv6Addr::from_bits(u128::from(high) << 64 | u128::from(low)).into(),
            }
        };
        let side = |side| SocketAddr::new(address(side), (rest >> (16 * side)) as u16);
        ((rest >> abi::KEY_PROTOCOL_SHIFT) as u8, [side(0), side(1)])
    }

    /// The serial of the last packet that user space has seen.
    pub fn inspected(self) -> u32 {
        self.table.half_word(self.offset + offset_of!(abi::Flow, inspected)).load(Relaxed)
    }

    pub fn set_inspected(self, serial: u32) {
        self.table.half_word(self.offset + offset_of!(abi::Flow, inspected)).store(serial, Relaxed);
    }

    /// Sets each side's scope, unless they were last set with this digest.
    pub fn set_scopes(self, digest: u64, scopes: impl FnOnce() -> [Scope; 2]) {
        let last = self.table.word(self.offset + offset_of!(abi::Flow, scopes_digest));
        if last.load(Relaxed) != digest {
            // The kernel must not take new scopes for those of an earlier hand-back.
            self.keep();
            self.table.write(self.offset + offset_of!(abi::Flow, scopes), &scopes());
            last.store(digest, Relaxed);
        }
    }

    /// Leaves the flow to the kernel, unless a packet after `serial` was of interest, or the
    /// signatures are no longer of this generation.
    pub fn hand_back(self, generation: u32, serial: u32) {
        self.set_hand_back(u64::from(generation) << 32 | u64::from(serial));
    }

    /// Has every packet of the flow come up.
    pub fn keep(self) {
        self.set_hand_back(0);
    }

    fn set_hand_back(self, word: u64) {
        self.table.word(self.offset + offset_of!(abi::Flow, hand_back)).store(word, Release);
    }
}
