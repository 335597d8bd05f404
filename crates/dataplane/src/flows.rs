//! The kernel's flow table, as user space reads it and hands flows back.

use std::mem::offset_of;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use libbpf_rs::libbpf_sys::BPF_F_INNER_MAP;
use libbpf_rs::{MapCore, MapHandle};
use sanitizer_abi::Shared;
use sanitizer_abi::flows::{self as abi, FLOW_WAYS, FlowBucket, FlowKey};
use sanitizer_abi::prefilter::Scope;
use sanitizer_abi::steering::{HINT_SECOND_SIDE, Hint, Switches};

use crate::error::{Doing, Error};
use crate::mapped::{self, Memory};
use crate::steering::Steering;

/// The bounds of the default size.
pub(crate) const FEWEST_FLOWS: usize = 1 << 14;
const MOST_FLOWS: usize = 1 << 20;

/// The size of the table unless the user chooses one. It goes by the memory that the daemon may use.
pub fn default_max_flows() -> usize {
    flows_for_memory(crate::host::memory::usable_bytes().unwrap_or(0))
}

/// A power of two, so that the few megabytes by which kernels differ do not resize the table.
fn flows_for_memory(bytes: u64) -> usize {
    let flows = (bytes / (32 << 10)).min(1 << 18).max(bytes / (128 << 10)) as usize;
    (flows * 3 / 4).next_power_of_two().clamp(FEWEST_FLOWS, MOST_FLOWS)
}

/// What the flows' hashes depend on. A table keeps its own, in a bucket behind the last.
type Seeds = [u64; 6];

pub struct Flows {
    map: MapHandle,
    memory: Memory,
    buckets: usize,
}

/// One flow of the table.
#[derive(Clone, Copy)]
pub struct Flow<'a> {
    pub(crate) table: &'a Memory,
    pub(crate) offset: usize,
}

/// With half as many to spare, nearly all of `max_flows` connections find a firm place.
fn buckets_for(max_flows: usize) -> usize {
    (max_flows + max_flows / 2).div_ceil(FLOW_WAYS)
}

impl Flows {
    pub(crate) fn create(steering: &Steering, max_flows: usize) -> Result<Self, Error> {
        let buckets = buckets_for(max_flows);
        let map = mapped::create_with(BPF_F_INNER_MAP, "flows", FlowBucket::SIZE, buckets + 1)?;
        let flows = Self { memory: Memory::of(&map)?, map, buckets };
        let seeds: Seeds = steering.switches.read(offset_of!(Switches, seeds));
        flows.memory.write(buckets * FlowBucket::SIZE, &seeds);
        flows.install(steering)
    }

    /// Takes over the table that an earlier daemon has pinned, if it is of the size wanted.
    pub(crate) fn open(steering: &Steering, path: &Path, max_flows: usize) -> Option<Self> {
        let (map, buckets) = (MapHandle::from_pinned_path(path).ok()?, buckets_for(max_flows));
        if (map.value_size() as usize, map.max_entries() as usize)
            != (FlowBucket::SIZE, buckets + 1)
        {
            return None;
        }
        let flows = Self { memory: Memory::of(&map).ok()?, map, buckets };
        // What that daemon's IDS knew of a flow has gone with it.
        for flow in (0..flows.places()).map(|number| flows.at(number)) {
            flow.keep();
            flow.table.word(flow.offset + offset_of!(abi::Flow, scopes_digest)).store(0, Relaxed);
            flow.set_inspected(
                flow.table.half_word(flow.offset + offset_of!(abi::Flow, serial)).load(Relaxed),
            );
        }
        flows.install(steering).ok()
    }

    fn install(self, steering: &Steering) -> Result<Self, Error> {
        let (switches, buckets) = (&steering.switches, self.buckets);
        let seeds: Seeds = self.memory.read(buckets * FlowBucket::SIZE);
        switches.write(offset_of!(Switches, seeds), &seeds);
        switches.half_word(offset_of!(Switches, flow_buckets)).store(buckets as u32, Release);
        mapped::insert(&steering.maps.flows, 0, &self.map).doing("add the flow table")?;
        Ok(self)
    }

    pub(crate) fn pin(&self, path: &Path) -> Result<(), Error> {
        let pinned = MapHandle::try_from(&self.map).and_then(|mut map| map.pin(path));
        pinned.doing("pin the flow table")
    }

    /// Flows are numbered up to this.
    pub(crate) fn places(&self) -> usize {
        self.buckets * FLOW_WAYS
    }

    pub(crate) fn at(&self, number: usize) -> Flow<'_> {
        let bucket = number / FLOW_WAYS * FlowBucket::SIZE + offset_of!(FlowBucket, flows);
        Flow { table: &self.memory, offset: bucket + number % FLOW_WAYS * abi::Flow::SIZE }
    }

    pub(crate) fn label(&self, number: usize) -> &AtomicU64 {
        self.memory.word(number / FLOW_WAYS * FlowBucket::SIZE + number % FLOW_WAYS * u64::SIZE)
    }

    /// A packet's flow, unless it has none or another has taken its place.
    pub fn of(&self, hint: &Hint) -> Option<Flow<'_>> {
        let flow = ((hint.flow as usize) < self.places()).then(|| self.at(hint.flow as usize))?;
        let first_serial = flow.table.half_word(flow.offset + offset_of!(abi::Flow, first_serial));
        (first_serial.load(Relaxed) == hint.first_serial).then_some(flow)
    }
}

impl Flow<'_> {
    /// Its IP protocol, and its two sides.
    pub fn endpoints(self) -> (u8, [SocketAddr; 2]) {
        self.table.read::<FlowKey>(self.offset + offset_of!(abi::Flow, key)).endpoints()
    }

    /// Notes that a held packet has gone on or been dropped, so that later ones may pass.
    pub fn settle(self, hint: &Hint) {
        let side = usize::from(hint.flags & HINT_SECOND_SIDE != 0);
        let queue = self.offset + offset_of!(abi::Flow, queues) + side * abi::Queue::SIZE;
        let settled = self.table.quarter_word(queue + offset_of!(abi::Queue, settled));
        settled.store(hint.serial as u16, Release);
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

#[test]
fn the_default_size_goes_by_the_memory() {
    let flows = |mebibytes: u64| flows_for_memory(mebibytes << 20);
    let sizes = [256, 970, 1024, 3900, 7900, 24_000, 64_000, 1 << 20].map(flows);
    assert_eq!(sizes, [16_384, 32_768, 32_768, 131_072, 262_144, 262_144, 524_288, 1_048_576]);
}
