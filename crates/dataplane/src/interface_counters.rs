//! Gives each named interface a slot of counters, which it keeps through restarts.

use std::collections::BTreeMap;
use std::sync::Arc;

use libbpf_rs::{MapCore, MapFlags, MapHandle};
use sanitizer_abi::ReprC;
use sanitizer_abi::counters::{MAX_INTERFACES, SlotOwner, VerdictTallies};

use crate::Stats;
use crate::error::{Doing, Error};

const SLOTS: std::ops::RangeInclusive<u16> = 1..=MAX_INTERFACES as u16;

pub struct Slots {
    counters: Arc<MapHandle>,
    owners: Arc<MapHandle>,
    /// Each name's slot, and what that had counted before.
    taken: BTreeMap<String, (u16, VerdictTallies)>,
}

fn key(slot: u16) -> [u8; 4] {
    u32::from(slot).to_ne_bytes()
}

impl Slots {
    /// Takes over the slots that have owners.
    pub fn new(counters: Arc<MapHandle>, owners: Arc<MapHandle>) -> Self {
        let owner = |slot| {
            let SlotOwner { name, start } =
                SlotOwner::read(&owners.lookup(&key(slot), MapFlags::ANY).ok()??);
            let name = String::from_utf8_lossy(&name).trim_end_matches('\0').to_owned();
            (!name.is_empty()).then_some((name, (slot, start)))
        };
        let taken = SLOTS.filter_map(owner).collect();
        Self { counters, owners, taken }
    }

    /// The slot of an interface. A new one starts from zero.
    pub fn take(&mut self, name: &str) -> Result<u16, Error> {
        if let Some(&(slot, _)) = self.taken.get(name) {
            return Ok(slot);
        }
        let is_free = |slot: &u16| self.taken.values().all(|(taken, _)| taken != slot);
        let slot = SLOTS.into_iter().find(is_free).ok_or(Error::TooManyInterfaces)?;
        let mut owner =
            SlotOwner { start: Stats::read(&self.counters)?.slot(slot), ..Default::default() };
        owner.name.iter_mut().zip(name.bytes()).for_each(|(place, byte)| *place = byte);
        let written = self.owners.update(&key(slot), &owner.to_bytes(), MapFlags::ANY);
        written.doing("give an interface its counters")?;
        self.taken.insert(name.to_owned(), (slot, owner.start));
        Ok(slot)
    }

    /// Frees the slots of all other names.
    pub fn keep(&mut self, is_kept: impl Fn(&str) -> bool) {
        for (_, &(slot, _)) in self.taken.iter().filter(|(name, _)| !is_kept(name)) {
            _ = self.owners.update(&key(slot), &SlotOwner::ZERO.to_bytes(), MapFlags::ANY);
        }
        self.taken.retain(|name, _| is_kept(name));
    }

    /// `stats` were read after the last slot was taken.
    pub fn read(&self, stats: &Stats) -> BTreeMap<String, VerdictTallies> {
        let own = |&(slot, start): &(u16, VerdictTallies)| {
            let now = stats.slot(slot);
            VerdictTallies::from_fn(|verdict| now.of(verdict) - start.of(verdict))
        };
        self.taken.iter().map(|(name, taken)| (name.clone(), own(taken))).collect()
    }
}
