//! Sets in the kernel. Their tables belong to generations, which share those that are the same.

mod bans;
mod members;

use std::collections::BTreeMap;
use std::sync::Arc;

use libbpf_rs::libbpf_sys::BPF_F_INNER_MAP;
use libbpf_rs::{MapCore, MapHandle};
use sanitizer_abi::ReprC;
use sanitizer_abi::limiter::{BUCKET_LINES, BucketLine};
use sanitizer_abi::sets::{SET_BLOCK_BYTES, SET_SLOTS, SLOT_BANNED, SLOT_OWN, SLOT_SPARED};
use sanitizer_policy::Ruleset;
use sanitizer_policy::sets::{Digest, List, SetId};

pub use bans::AutomaticBan;
pub(crate) use bans::BanTable;
pub use members::{Members, Surroundings, monotonic_time};

use crate::error::{Doing, Error};
use crate::mapped::{self, Memory};

/// The program's maps for sets and limits.
pub struct Maps {
    pub tables: Arc<MapHandle>,
    pub added: Arc<MapHandle>,
    pub bans: BanTable,
    pub buckets: Arc<MapHandle>,
}

/// What a table was made from.
type Contents = (SetId, Vec<Digest>);

pub struct SetTables {
    slots: Arc<MapHandle>,
    /// `None` once it has its table.
    empty_buckets: Option<Arc<MapHandle>>,
    /// The slot of each table, and its size in bytes.
    resident: BTreeMap<Contents, (u32, usize)>,
    in_force: Vec<u32>,
    pub members: Arc<Members>,
}

impl SetTables {
    pub fn new(maps: Maps) -> Result<Self, Error> {
        let tables = Self {
            slots: maps.tables,
            empty_buckets: Some(maps.buckets),
            resident: BTreeMap::new(),
            in_force: Vec::new(),
            members: Arc::new(Members::new(maps.added, maps.bans)?),
        };
        for slot in [SLOT_OWN, SLOT_SPARED, SLOT_BANNED] {
            tables.install(slot, members::host_set(slot), &[])?;
        }
        Ok(tables)
    }

    /// Makes what a ruleset needs and the kernel lacks. Returns the slot of each of its sets.
    pub fn prepare(&mut self, ruleset: &Ruleset) -> Result<Vec<u32>, Error> {
        self.free_the_rest()?;
        let has_limits = ruleset.enabled().any(|(_, rule)| rule.limit.is_some());
        if let Some(outer) = self.empty_buckets.as_ref().filter(|_| has_limits) {
            let table = mapped::create("buckets", BucketLine::SIZE, BUCKET_LINES)?;
            mapped::insert(outer, 0, &table).doing("add the table of limits")?;
            self.empty_buckets = None;
        }
        self.members.expect_bans(ruleset);

        let mut slots = Vec::with_capacity(ruleset.sets.len());
        for set in &ruleset.sets {
            let contents = (set.id(), set.lists.iter().map(|list| list.digest()).collect());
            if !self.resident.contains_key(&contents) {
                let slot =
                    self.free_slot().ok_or("all are taken").doing("find a slot for a set")?;
                let bytes = self.install(slot, set.id(), &set.lists)?;
                self.resident.insert(contents.clone(), (slot, bytes));
            }
            slots.push(self.resident[&contents].0);
        }
        Ok(slots)
    }

    /// Frees the tables that the generation now in force does not have.
    pub fn commit(&mut self, in_force: Vec<u32>) {
        self.in_force = in_force;
        self.free_the_rest().unwrap_or_else(|error| tracing::warn!("{error}"));
    }

    /// The kernel memory that the tables in these slots take.
    pub fn bytes(&self, slots: &[u32]) -> usize {
        self.resident
            .values()
            .filter(|(slot, _)| slots.contains(slot))
            .map(|(_, bytes)| bytes)
            .sum()
    }

    fn free_slot(&self) -> Option<u32> {
        let mut taken: Vec<_> = self.resident.values().map(|(slot, _)| *slot).collect();
        taken.sort_unstable();
        (SLOT_BANNED + 1..SET_SLOTS as u32).find(|slot| taken.binary_search(slot).is_err())
    }

    fn install(&self, slot: u32, id: SetId, lists: &[Arc<List>]) -> Result<usize, Error> {
        let bytes = sanitizer_compiler::set_table(id, lists);
        let blocks = bytes.len() / SET_BLOCK_BYTES;
        let table = mapped::create_with(BPF_F_INNER_MAP, "set", SET_BLOCK_BYTES, blocks)?;
        let table = mapped::filled(table, &bytes)?;
        self.members.add_header(slot, id, Memory::start_of(&table, SET_BLOCK_BYTES)?);
        mapped::insert(&self.slots, slot, &table).doing("add the table of a set")?;
        Ok(bytes.len())
    }

    fn free_the_rest(&mut self) -> Result<(), Error> {
        let unused = self.resident.iter().filter(|(_, (slot, _))| !self.in_force.contains(slot));
        let unused: Vec<_> =
            unused.map(|(contents, (slot, _))| (contents.clone(), *slot)).collect();
        for (contents, slot) in unused {
            self.slots.delete(&slot.to_ne_bytes()).doing("free the table of a set")?;
            self.members.remove_header(slot);
            self.resident.remove(&contents);
        }
        Ok(())
    }
}
