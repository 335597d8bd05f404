//! Gives each named interface a slot of counters, which it keeps through restarts.

use std::collections::BTreeMap;
use std::sync::Arc;

use libbpf_rs::{MapCore, MapFlags, MapHandle};
use sanitizer_abi::Shared;
use sanitizer_abi::inlets::{INTERFACE_NAME_BYTES, INTERFACE_SLOTS, InterfaceCounters};

use crate::error::{Doing, Error};
use crate::rule_counters::cpus;

pub struct Slots {
    counters: Arc<MapHandle>,
    names: Arc<MapHandle>,
    taken: BTreeMap<String, u16>,
}

fn key(slot: u16) -> [u8; 4] {
    u32::from(slot).to_ne_bytes()
}

impl Slots {
    /// Takes over the slots that the maps name.
    pub fn new(counters: Arc<MapHandle>, names: Arc<MapHandle>) -> Self {
        let owner = |slot| {
            let bytes = names.lookup(&key(slot), MapFlags::ANY).ok()??;
            let name = String::from_utf8_lossy(&bytes).trim_end_matches('\0').to_owned();
            (!name.is_empty()).then_some((name, slot))
        };
        let taken = (1..INTERFACE_SLOTS as u16).filter_map(owner).collect();
        Self { counters, names, taken }
    }

    /// The slot of an interface that exists. A new one starts from zero.
    pub fn take(&mut self, name: &str) -> Result<u16, Error> {
        if let Some(&slot) = self.taken.get(name) {
            return Ok(slot);
        }
        let free =
            (1..INTERFACE_SLOTS as u16).find(|slot| !self.taken.values().any(|it| it == slot));
        let slot = free.ok_or(Error::TooManyInterfaces)?;
        let zeros = vec![InterfaceCounters::ZERO.to_bytes(); cpus()?];
        let zeroed = self.counters.update_percpu(&key(slot), &zeros, MapFlags::ANY);
        zeroed.and_then(|()| self.set_name(slot, name)).doing("give an interface its counters")?;
        self.taken.insert(name.to_owned(), slot);
        Ok(slot)
    }

    /// Frees the slots of all other names.
    pub fn keep(&mut self, is_kept: impl Fn(&str) -> bool) {
        for (_, &slot) in self.taken.iter().filter(|(name, _)| !is_kept(name)) {
            _ = self.set_name(slot, "");
        }
        self.taken.retain(|name, _| is_kept(name));
    }

    /// Each interface's counters, summed over the CPUs.
    pub fn read(&self) -> Result<BTreeMap<String, InterfaceCounters>, Error> {
        let read = |(name, &slot): (&String, &u16)| {
            let values = self.counters.lookup_percpu(&key(slot), MapFlags::ANY);
            let values = values.doing("read the counters")?.unwrap_or_default();
            let add = |sum: InterfaceCounters, cpu: InterfaceCounters| InterfaceCounters {
                passed: sum.passed + cpu.passed,
                dropped: sum.dropped + cpu.dropped,
                held: sum.held + cpu.held,
            };
            let cpus = values.iter().map(|bytes| InterfaceCounters::read(bytes));
            Ok((name.clone(), cpus.fold(InterfaceCounters::ZERO, add)))
        };
        self.taken.iter().map(read).collect()
    }

    fn set_name(&self, slot: u16, name: &str) -> libbpf_rs::Result<()> {
        let mut bytes = name.as_bytes().to_vec();
        bytes.resize(INTERFACE_NAME_BYTES, 0);
        self.names.update(&key(slot), &bytes, MapFlags::ANY)
    }
}
