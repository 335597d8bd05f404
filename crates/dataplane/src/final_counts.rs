//! The counts of bypassed flows whose places other flows have taken.

use libbpf_rs::libbpf_sys::bpf_map_create_opts;
use libbpf_rs::{MapCore, MapHandle, MapType};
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
        let options =
            bpf_map_create_opts { sz: size_of::<bpf_map_create_opts>() as _, ..Default::default() };
        let (key, value) = (u64::SIZE as u32, FinalCounts::SIZE as u32);
        let entries = (places / 6).max(FEWEST_FLOWS) as u32;
        MapHandle::create(MapType::LruHash, Some("final_counts"), key, value, entries, &options)
            .and_then(|map| mapped::insert(slot, 0, &map).map(|()| Self(map)))
            .doing("make the map for flows' final counts")
    }

    pub fn take(&self, number: u32, first_serial: u32) -> Option<FinalCounts> {
        let key = u64::from(first_serial) << 32 | u64::from(number);
        Some(FinalCounts::read(&self.0.lookup_and_delete(&key.to_ne_bytes()).ok()??))
    }
}
