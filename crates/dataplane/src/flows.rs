//! The kernel's flow table, as user space reads it and bypasses flows.

use std::mem::offset_of;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use libbpf_rs::libbpf_sys::BPF_F_INNER_MAP;
use libbpf_rs::{MapCore, MapHandle};
use sanitizer_abi::ReprC;
use sanitizer_abi::flows::{
    self as abi, FLOW_WAYS, FinalCounts, FlowBucket, FlowKey, FlowSide, LastSegment,
};
use sanitizer_abi::prefilter::{SCOPE_AWAITED, SCOPE_LIMITED, SCOPE_READS_STREAM, Scope};
use sanitizer_abi::steering::{METADATA_SECOND_SIDE, Metadata, Switches};

use crate::error::{Doing, Error};
use crate::final_counts::FinalCountsMap;
use crate::histories::{Borrower, Histories, History, HistorySize};
use crate::mapped::{self, Memory};
use crate::side_tables::SideTables;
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

/// No stream has more bytes than this, so a limit beyond it is none.
const ENDLESS: u64 = 1 << 62;

/// What the flows' hashes depend on, and then the secret of their cookies. A table keeps its own,
/// in a bucket behind the last.
type Seeds = [u64; 8];
const _: () =
    assert!(offset_of!(Switches, secret) + 16 == offset_of!(Switches, seeds) + Seeds::SIZE);

pub struct Flows {
    map: MapHandle,
    memory: Memory,
    buckets: usize,
    histories: Histories,
    final_counts: OnceLock<FinalCountsMap>,
    pub(crate) side_tables: SideTables,
}

/// One flow of the table.
#[derive(Clone, Copy)]
pub struct Flow<'a> {
    pub(crate) table: &'a Memory,
    pub(crate) offset: usize,
    all: &'a Flows,
    number: usize,
}

/// With half as many to spare, nearly all of `max_flows` connections find a firm place.
fn buckets_for(max_flows: usize) -> usize {
    (max_flows + max_flows / 2).div_ceil(FLOW_WAYS)
}

impl Flows {
    fn new(steering: &Steering, map: MapHandle, max_flows: usize) -> Result<Self, Error> {
        let histories = Histories::new(steering.maps.histories.clone(), max_flows);
        let (memory, buckets) = (Memory::of(&map)?, map.max_entries() as usize - 1);
        let (final_counts, side_tables) = Default::default();
        Ok(Self { memory, map, buckets, histories, final_counts, side_tables })
    }

    pub(crate) fn create(steering: &Steering, max_flows: usize) -> Result<Self, Error> {
        let buckets = buckets_for(max_flows);
        let map = mapped::create_with(BPF_F_INNER_MAP, "flows", FlowBucket::SIZE, buckets + 1)?;
        let flows = Self::new(steering, map, max_flows)?;
        let seeds: Seeds = steering.switches.read(offset_of!(Switches, seeds));
        flows.memory.write(buckets * FlowBucket::SIZE, &seeds);
        flows.install(steering)
    }

    /// The table that an earlier daemon has pinned, of whatever size.
    pub(crate) fn open(steering: &Steering, path: &Path, max_flows: usize) -> Option<Self> {
        let map = MapHandle::from_pinned_path(path).ok();
        let map = map.filter(|map| map.value_size() as usize == FlowBucket::SIZE)?;
        let flows = Self::new(steering, map, max_flows).ok()?;
        flows.open_side_tables(path);
        Some(flows)
    }

    pub(crate) fn is_for(&self, max_flows: usize) -> bool {
        self.buckets == buckets_for(max_flows)
    }

    /// Has this daemon's programs go on with a table that was opened.
    pub(crate) fn take_over(self, steering: &Steering) -> Result<Self, Error> {
        // What that daemon's IDS knew of a flow has gone with it.
        for flow in (0..self.places()).map(|number| self.at(number)) {
            flow.punt_all();
            flow.table.word(flow.offset + offset_of!(abi::Flow, scopes_digest)).store(0, Relaxed);
            flow.set_inspected(
                flow.table.half_word(flow.offset + offset_of!(abi::Flow, serial)).load(Relaxed),
            );
        }
        self.install_side_tables(steering)?;
        self.install(steering)
    }

    /// Has the programs, and any table that is made from now on, use its seeds.
    pub(crate) fn share_seeds(&self, steering: &Steering) {
        let seeds: Seeds = self.memory.read(self.buckets * FlowBucket::SIZE);
        steering.switches.write(offset_of!(Switches, seeds), &seeds);
    }

    fn install(self, steering: &Steering) -> Result<Self, Error> {
        let (switches, buckets) = (&steering.switches, self.buckets);
        self.share_seeds(steering);
        switches.half_word(offset_of!(Switches, flow_buckets)).store(buckets as u32, Release);
        mapped::insert(&steering.maps.flows, 0, &self.map).doing("add the flow table")?;
        Ok(self)
    }

    /// Pins what is not yet pinned of it.
    pub(crate) fn pin(&self, path: &Path) -> Result<(), Error> {
        mapped::pin(&self.map, path).doing("pin the flow table")?;
        self.pin_side_tables(path)
    }

    /// Flows are numbered up to this.
    pub(crate) fn places(&self) -> usize {
        self.buckets * FLOW_WAYS
    }

    pub(crate) fn at(&self, number: usize) -> Flow<'_> {
        let bucket = number / FLOW_WAYS * FlowBucket::SIZE + offset_of!(FlowBucket, flows);
        let offset = bucket + number % FLOW_WAYS * abi::Flow::SIZE;
        Flow { table: &self.memory, offset, all: self, number }
    }

    pub(crate) fn label(&self, number: usize) -> &AtomicU64 {
        self.memory.word(number / FLOW_WAYS * FlowBucket::SIZE + number % FLOW_WAYS * u64::SIZE)
    }

    /// From now on, a flow's [counts](Self::counts) outlast its place.
    pub fn keep_final_counts(&self, steering: &Steering) -> Result<(), Error> {
        if self.final_counts.get().is_none() {
            let map = FinalCountsMap::create(&steering.maps.final_counts, self.places())?;
            self.final_counts.get_or_init(|| map);
        }
        Ok(())
    }

    /// How far a flow has come. Once it has lost its place, that can be asked only once.
    pub fn counts(&self, number: u32, first_serial: u32) -> Option<FinalCounts> {
        let in_place = self.find(number, first_serial).and_then(|flow| {
            let counts = self.memory.read(flow.offset + offset_of!(abi::Flow, sides));
            // The kernel gives a place another serial before it clears the counts.
            fence(SeqCst);
            (flow.first_serial() == first_serial).then_some(counts)
        });
        in_place.or_else(|| self.final_counts.get()?.take(number, first_serial))
    }

    /// A packet's flow, unless it has none or another has taken its place.
    pub fn of(&self, metadata: &Metadata) -> Option<Flow<'_>> {
        self.find(metadata.flow, metadata.first_serial)
    }

    pub fn find(&self, number: u32, first_serial: u32) -> Option<Flow<'_>> {
        let flow = ((number as usize) < self.places()).then(|| self.at(number as usize))?;
        (flow.first_serial() == first_serial).then_some(flow)
    }
}

impl Flow<'_> {
    /// Its IP protocol, and its two sides.
    pub fn endpoints(self) -> (u8, [SocketAddr; 2]) {
        self.table.read::<FlowKey>(self.offset + offset_of!(abi::Flow, key)).endpoints()
    }

    /// Tells the kernel by how many bits a side's windows are shifted.
    pub fn set_window_scale(self, side: usize, scale: u8) {
        let segments = self.offset + offset_of!(abi::Flow, ledger.segments);
        let offset = segments + side * LastSegment::SIZE + offset_of!(LastSegment, scale);
        self.table.byte(offset).store(scale, Relaxed);
    }

    /// Notes that a held packet has gone on or been dropped, so that later ones may pass.
    pub fn settle(self, metadata: &Metadata) {
        let side = usize::from(metadata.flags & METADATA_SECOND_SIDE != 0);
        let queue = self.offset + offset_of!(abi::Flow, queues) + side * abi::Queue::SIZE;
        let settled = self.table.quarter_word(queue + offset_of!(abi::Queue, settled));
        settled.store(metadata.serial as u16, Release);
    }

    /// The serial of the last packet that user space has seen.
    pub fn inspected(self) -> u32 {
        self.table.half_word(self.offset + offset_of!(abi::Flow, inspected)).load(Relaxed)
    }

    pub fn set_inspected(self, serial: u32) {
        self.table.half_word(self.offset + offset_of!(abi::Flow, inspected)).store(serial, Relaxed);
    }

    fn first_serial(self) -> u32 {
        self.table.half_word(self.offset + offset_of!(abi::Flow, first_serial)).load(Relaxed)
    }

    fn scope(self, side: usize) -> Scope {
        self.table.read(self.offset + offset_of!(abi::Flow, scopes) + side * Scope::SIZE)
    }

    fn set_scope(self, side: usize, scope: Scope) {
        self.table.write(self.offset + offset_of!(abi::Flow, scopes) + side * Scope::SIZE, &scope);
    }

    fn borrower(self, side: usize) -> Borrower {
        Borrower { flow: self.number, first_serial: self.first_serial(), side }
    }

    /// A side's history. Its scope may still name that of an earlier flow, or an earlier daemon's.
    fn history(self, side: usize) -> Option<History> {
        let is_its_own = |it: &History| self.all.histories.is_lent_to(*it, self.borrower(side));
        History::of(&self.scope(side)).filter(is_its_own)
    }

    /// Sets each side's scope, unless they were last set with this digest. Histories stay.
    pub fn set_scopes(self, digest: u64, scopes: impl FnOnce() -> [Scope; 2]) {
        let last = self.table.word(self.offset + offset_of!(abi::Flow, scopes_digest));
        if last.load(Relaxed) != digest {
            // The kernel must not take new scopes for those of an earlier bypass.
            self.punt_all();
            for (side, scope) in scopes().into_iter().enumerate() {
                self.set_scope(side, History::put(self.history(side), scope));
            }
            last.store(digest, Relaxed);
        }
    }

    /// Lets so many bytes of a side pass unseen, from a sequence number on. Returns false if more
    /// than those are already punted.
    pub fn set_skippable(self, side: usize, sequence: u32, bytes: u64) -> bool {
        /// Sequence numbers that are further apart cannot be compared.
        const LONGEST: u64 = 1 << 30;
        let old = self.scope(side);
        let (flag, limit) = match bytes {
            0 => (SCOPE_AWAITED, 0),
            1..=ENDLESS => (SCOPE_LIMITED, sequence.wrapping_add(bytes.min(LONGEST) as u32)),
            _ => (0, 0),
        };
        let new =
            Scope { flags: old.flags & !(SCOPE_AWAITED | SCOPE_LIMITED) | flag, limit, ..old };
        if new != old {
            self.set_scope(side, new);
            fence(SeqCst);
        }
        let place = self.offset + offset_of!(abi::Flow, sides) + side * FlowSide::SIZE;
        let reached = self.table.half_word(place + offset_of!(FlowSide, progress.next_sequence));
        flag == 0 || u64::from(reached.load(Relaxed).wrapping_sub(sequence)) <= bytes
    }

    /// Gives a side a history of this size, if it needs one and one is free, or takes its own away.
    /// The kernel must be waiting for an answer, with nothing in the old one that is still unread.
    pub fn set_history(self, side: usize, size: Option<HistorySize>) {
        let (scope, histories) = (self.scope(side), &self.all.histories);
        let (old, size) =
            (History::of(&scope), size.filter(|_| scope.flags & SCOPE_READS_STREAM != 0));
        if old.map(|it| it.size) == size {
            return;
        }
        let tick =
            self.table.half_word(self.offset + offset_of!(abi::Flow, last_heartbeat)).load(Relaxed);
        let is_alive = |Borrower { flow, first_serial, .. }| {
            self.all.at(flow).first_serial() == first_serial
                && self.all.label(flow).load(Relaxed) as u32 > tick
        };
        let new = size.and_then(|size| histories.lend(size, self.borrower(side), tick, is_alive));
        if new.is_some() || size.is_none() {
            self.set_scope(side, History::put(new, scope));
            old.into_iter().for_each(|old| histories.take_back(old));
        }
    }

    /// The last of the `length` bytes that a side has passed unseen before a sequence number.
    pub fn unseen_bytes(self, side: usize, end: u32, length: usize) -> Vec<u8> {
        let read = |history| self.all.histories.read(history, end, length);
        self.history(side).map(read).unwrap_or_default()
    }

    /// Leaves the flow to the kernel, unless a packet after `serial` was of interest, or the
    /// signatures are no longer of this generation.
    pub fn bypass(self, generation: u32, serial: u32) {
        self.set_bypass(u64::from(generation) << 32 | u64::from(serial));
    }

    /// Has the kernel punt every packet of the flow.
    pub fn punt_all(self) {
        self.set_bypass(0);
    }

    fn set_bypass(self, word: u64) {
        self.table.word(self.offset + offset_of!(abi::Flow, bypass)).store(word, Release);
    }
}

#[test]
fn the_default_size_goes_by_the_memory() {
    let flows = |mebibytes: u64| flows_for_memory(mebibytes << 20);
    let sizes = [256, 970, 1024, 3900, 7900, 24_000, 64_000, 1 << 20].map(flows);
    assert_eq!(sizes, [16_384, 32_768, 32_768, 131_072, 262_144, 262_144, 524_288, 1_048_576]);
}
