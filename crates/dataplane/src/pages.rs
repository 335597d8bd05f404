//! Puts the pages of a generation into the kernel, and swaps them in.

use std::sync::Arc;

use libbpf_rs::{MapCore, MapHandle};
use sanitizer_abi::ReprC;
use sanitizer_abi::tables::{Header, MAX_PAGES, PAGE_VALUE_BYTES, SELECTOR_SLOT};
use sanitizer_compiler::Tables;

use crate::error::{Doing, Error};
use crate::mapped::{self, Memory};

/// Tables in the kernel that no packet sees yet.
pub struct Generation {
    first_page: MapHandle,
    bank: u32,
    page_count: usize,
    /// Each rule's counter by rank, and then each limit's.
    pub(crate) counters: Vec<u32>,
    /// The slot of each set's table, and what those take together.
    pub(crate) set_slots: Vec<u32>,
    pub(crate) set_bytes: usize,
    pub(crate) needs_routes: bool,
    pub(crate) logged_drops: u64,
}

impl Generation {
    pub(crate) fn header(&self) -> Result<Memory, Error> {
        Memory::start_of(&self.first_page, Header::SIZE)
    }

    /// The kernel memory that it takes.
    pub fn bytes(&self) -> usize {
        self.page_count * PAGE_VALUE_BYTES + self.set_bytes
    }
}

/// The selector and the two banks.
pub struct Pages {
    slots: Arc<MapHandle>,
    /// The bank that the generation in force does not use.
    spare_bank: u32,
}

impl Pages {
    pub fn new(slots: Arc<MapHandle>) -> Self {
        Self { slots, spare_bank: 0 }
    }

    pub fn prepare(&self, mut tables: Tables, counters: Vec<u32>) -> Result<Generation, Error> {
        let bank = self.spare_bank;
        tables.bind(bank, &counters);
        self.empty_spare_bank()?;
        let mut pages = tables.pages();
        let (page_count, first_page) = (pages.len(), new_page(pages.next().unwrap_or_default())?);
        for (slot, bytes) in (bank + 1..).zip(pages) {
            mapped::insert(&self.slots, slot, &new_page(bytes)?).doing("add a page of tables")?;
        }
        Ok(Generation {
            first_page,
            bank,
            page_count,
            counters,
            set_slots: Vec::new(),
            set_bytes: 0,
            needs_routes: false,
            logged_drops: 0,
        })
    }

    /// The commit point: one store, after which every new packet finds this generation.
    pub fn select(&mut self, generation: &Generation) -> Result<(), Error> {
        mapped::insert(&self.slots, SELECTOR_SLOT, &generation.first_page)
            .doing("swap the tables")?;
        self.spare_bank = other_bank(generation.bank);
        // The kernel returns from that update only when no packet is left in the old generation.
        if let Err(error) = self.empty_spare_bank() {
            tracing::warn!("{error}");
        }
        Ok(())
    }

    fn empty_spare_bank(&self) -> Result<(), Error> {
        let slots = self.spare_bank + 1..self.spare_bank + MAX_PAGES as u32;
        let used =
            slots.take_while(|&slot| matches!(mapped::inner_id(&self.slots, slot), Ok(Some(_))));
        // From the back, so that the pages in a bank always begin at its start.
        let used: Vec<_> = used.collect();
        used.iter()
            .rev()
            .try_for_each(|slot| self.slots.delete(&slot.to_ne_bytes()).doing("free old tables"))
    }
}

fn other_bank(bank: u32) -> u32 {
    MAX_PAGES as u32 - bank
}

fn new_page(bytes: &[u8]) -> Result<MapHandle, Error> {
    mapped::create_holding("page", PAGE_VALUE_BYTES, bytes)
}
