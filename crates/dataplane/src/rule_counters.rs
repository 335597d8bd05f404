//! Gives each rule a counter, which it keeps from one generation to the next.
//!
//! A block is an array with a row of counters for each CPU, and one more row that says whose each
//! counter is. So the blocks alone are enough to take the counting up again.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use libbpf_rs::MapHandle;
use memmap2::MmapRaw;
use rustc_hash::FxHashMap;
use sanitizer_abi::ReprC;
use sanitizer_abi::counters::{BLOCK_COUNTERS, Tally};
use sanitizer_policy::{OwnedRule, Ruleset};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use crate::error::{Doing, Error};
use crate::{latency, mapped};

const ROW_BYTES: usize = BLOCK_COUNTERS * Tally::SIZE;

/// A hash of a rule's owner and name. All zeros marks a free counter.
type Identity = [u64; 2];

pub fn identity(owned: &OwnedRule) -> Identity {
    let hash = xxh3_128_with_seed(owned.rule.name.as_bytes(), xxh3_64(owned.owner.as_bytes()));
    [(hash >> 64) as u64, hash as u64 | 1]
}

pub fn cpus() -> Result<usize, Error> {
    libbpf_rs::num_possible_cpus().doing("count the CPUs")
}

pub fn new_block_map() -> Result<MapHandle, Error> {
    mapped::create("rule_counters", ROW_BYTES, cpus()? + 1)
}

pub struct RuleCounters {
    outer: Arc<MapHandle>,
    latencies: Arc<MapHandle>,
    /// Each block is pinned too: to open one through `outer` would take CAP_SYS_ADMIN.
    pinned: Option<PathBuf>,
    blocks: Vec<MmapRaw>,
    cpus: usize,
    taken: FxHashMap<Identity, u32>,
    /// Longest free first, so that a packet still in an old generation counts for no new rule.
    free: VecDeque<u32>,
    /// Taken for a generation that has not been committed.
    tentative: Vec<u32>,
    /// The counters of the generation in force, as they were assigned.
    in_force: Vec<u32>,
}

impl RuleCounters {
    /// Takes over the blocks that are pinned beside the program's maps.
    pub fn new(
        outer: Arc<MapHandle>,
        latencies: Arc<MapHandle>,
        pinned: Option<&Path>,
    ) -> Result<Self, Error> {
        let mut counters = Self {
            outer,
            latencies,
            pinned: pinned.map(Path::to_owned),
            blocks: Vec::new(),
            cpus: cpus()?,
            taken: FxHashMap::default(),
            free: VecDeque::new(),
            tentative: Vec::new(),
            in_force: Vec::new(),
        };
        while let Some(path) = counters.next_pin().filter(|path| path.exists()) {
            counters.adopt(&MapHandle::from_pinned_path(path).doing("open the rule counters")?)?;
        }
        Ok(counters)
    }

    /// The counter of each rule by rank, and then of each limit. One that is new starts from zero.
    pub fn assign(&mut self, ruleset: &Ruleset) -> Result<Vec<u32>, Error> {
        for abandoned in std::mem::take(&mut self.tentative) {
            self.release(abandoned);
        }
        let limited = ruleset.rules.iter().filter(|owned| owned.rule.limit.is_some());
        let of_limits = limited.map(identity).map(|[high, low]| [!high, low]);
        ruleset.rules.iter().map(identity).chain(of_limits).map(|it| self.take(it)).collect()
    }

    /// Frees the counters of rules that the generation now in force does not have.
    pub fn commit(&mut self, in_force: Vec<u32>) {
        let mut used = vec![false; self.blocks.len() * BLOCK_COUNTERS];
        in_force.iter().for_each(|&counter| used[counter as usize] = true);
        let unused: Vec<_> =
            self.taken.values().copied().filter(|&counter| !used[counter as usize]).collect();
        unused.into_iter().for_each(|counter| self.release(counter));
        self.tentative.clear();
        self.in_force = in_force;
    }

    pub fn of_rank(&self, rank: usize) -> u32 {
        self.in_force[rank]
    }

    /// In the order of [`Self::assign`].
    pub fn read(&self) -> Vec<Tally> {
        let on_cpu = |cpu, counter| {
            let [packets, bytes] = self.load(cpu, counter);
            Tally { packets, bytes }
        };
        self.in_force
            .iter()
            .map(|&counter| (0..self.cpus).map(|cpu| on_cpu(cpu, counter)).sum())
            .collect()
    }

    fn take(&mut self, identity: Identity) -> Result<u32, Error> {
        if let Some(&counter) = self.taken.get(&identity) {
            return Ok(counter);
        }
        if self.free.is_empty() {
            let mut block = new_block_map()?;
            self.next_pin().map(|path| block.pin(path)).transpose().doing("pin rule counters")?;
            self.adopt(&block)?;
        }
        let counter = self.free.pop_front().expect("a new block is all free");
        (0..self.cpus).for_each(|cpu| self.store(cpu, counter, [0; 2]));
        self.store(self.cpus, counter, identity);
        self.taken.insert(identity, counter);
        self.tentative.push(counter);
        Ok(counter)
    }

    fn release(&mut self, counter: u32) {
        self.taken.remove(&self.load(self.cpus, counter));
        self.store(self.cpus, counter, [0; 2]);
        latency::forget(&self.latencies, counter);
        self.free.push_back(counter);
    }

    fn next_pin(&self) -> Option<PathBuf> {
        self.pinned.as_ref().map(|directory| directory.join(format!("block-{}", self.blocks.len())))
    }

    fn adopt(&mut self, block: &MapHandle) -> Result<(), Error> {
        mapped::insert(&self.outer, self.blocks.len() as u32, block).doing("add rule counters")?;
        let first = (self.blocks.len() * BLOCK_COUNTERS) as u32;
        self.blocks.push(mapped::map(block, (self.cpus + 1) * ROW_BYTES)?);
        for counter in first..first + BLOCK_COUNTERS as u32 {
            match self.load(self.cpus, counter) {
                [0, 0] => self.free.push_back(counter),
                identity => _ = self.taken.insert(identity, counter),
            }
        }
        Ok(())
    }

    fn load(&self, row: usize, counter: u32) -> [u64; 2] {
        self.cell(row, counter).each_ref().map(|word| word.load(Relaxed))
    }

    fn store(&self, row: usize, counter: u32, words: [u64; 2]) {
        self.cell(row, counter)
            .iter()
            .zip(words)
            .for_each(|(cell, word)| cell.store(word, Relaxed));
    }

    fn cell(&self, row: usize, counter: u32) -> &[AtomicU64; 2] {
        let block = &self.blocks[counter as usize / BLOCK_COUNTERS];
        // SAFETY: the mapping is page-aligned, this long and alive as long as `self`. The kernel
        // writes to it at any time, and atomics allow that.
        let cells: &[[AtomicU64; 2]] =
            unsafe { std::slice::from_raw_parts(block.as_ptr().cast(), block.len() / Tally::SIZE) };
        &cells[row * BLOCK_COUNTERS + counter as usize % BLOCK_COUNTERS]
    }
}
