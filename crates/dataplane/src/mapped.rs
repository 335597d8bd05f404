//! Array maps that user space reads and writes as memory.

use std::os::fd::{AsFd, AsRawFd};

use libbpf_rs::libbpf_sys::{BPF_F_MMAPABLE, bpf_map_create_opts};
use libbpf_rs::{MapCore, MapFlags, MapHandle, MapType};
use memmap2::{MmapOptions, MmapRaw};
use sanitizer_abi::Shared;

use crate::error::{Doing, Error};

/// Creates an array that can be mapped.
pub fn create(name: &str, value_bytes: usize, entries: usize) -> Result<MapHandle, Error> {
    let options = bpf_map_create_opts {
        sz: size_of::<bpf_map_create_opts>() as _,
        map_flags: BPF_F_MMAPABLE,
        ..Default::default()
    };
    let key_bytes = size_of::<u32>() as u32;
    MapHandle::create(
        MapType::Array,
        Some(name),
        key_bytes,
        value_bytes as u32,
        entries as u32,
        &options,
    )
    .doing(&format!("allocate {} bytes of kernel memory for {name}", value_bytes * entries))
}

/// Maps the first `bytes` of an array.
pub fn map(array: &MapHandle, bytes: usize) -> Result<MmapRaw, Error> {
    MmapOptions::new()
        .len(bytes)
        .map_raw(array.as_fd().as_raw_fd())
        .doing("map a table into memory")
}

/// The id of the map at `index` in an array of maps.
pub fn inner_id(outer: &MapHandle, index: u32) -> Result<Option<u32>, Error> {
    let id =
        outer.lookup(&index.to_ne_bytes(), MapFlags::ANY).doing("look into an array of maps")?;
    Ok(id.map(|bytes| u32::read(&bytes)))
}

/// Puts `inner` into an array of maps.
pub fn insert(outer: &MapHandle, index: u32, inner: &MapHandle) -> libbpf_rs::Result<()> {
    outer.update(&index.to_ne_bytes(), &inner.as_fd().as_raw_fd().to_ne_bytes(), MapFlags::ANY)
}
