//! The counts of bypassed flows whose places other flows have taken.

use libbpf_rs::{MapCore, MapHandle};
use sanitizer_abi::ReprC;
use sanitizer_abi::flows::FinalCounts;

use crate::error::{Doing, Error};
use crate::flows::FEWEST_FLOWS;
use crate::mapped;

/// The kernel forgets the oldest when it is full.
pub struct FinalCountsMap(MapHandle);

impl FinalCountsMap {
    /// Makes the map for a table with so many places, and has the kernel use it.
    pub fn create(slot: &MapHandle, places: usize) -> Result<Self, Error> {
        let entries = (places / 6).max(FEWEST_FLOWS);
        let map = mapped::create_lru::<u64, FinalCounts>("final_counts", entries)?;
        mapped::insert(slot, 0, &map).doing("add the map for flows' final counts")?;
        Ok(Self(map))
    }

    pub fn take(&self, number: u32, first_serial: u32) -> Option<FinalCounts> {
        let key = u64::from(first_serial) << 32 | u64::from(number);
        Some(FinalCounts::read(&self.0.lookup_and_delete(&key.to_ne_bytes()).ok()??))
    }
}
