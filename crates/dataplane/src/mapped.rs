//! Array maps that user space reads and writes as memory.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use libbpf_rs::libbpf_sys::{BPF_F_MMAPABLE, bpf_map_create_opts};
use libbpf_rs::{MapCore, MapFlags, MapHandle, MapType};
use memmap2::{MmapOptions, MmapRaw};
use sanitizer_abi::ReprC;

use crate::error::{Doing, Error};

/// Creates an array that can be mapped.
pub fn create(name: &str, value_bytes: usize, entries: usize) -> Result<MapHandle, Error> {
    create_with(0, name, value_bytes, entries)
}

/// As [`create`], with further flags.
pub fn create_with(
    flags: u32,
    name: &str,
    value_bytes: usize,
    entries: usize,
) -> Result<MapHandle, Error> {
    let options = bpf_map_create_opts {
        sz: size_of::<bpf_map_create_opts>() as _,
        map_flags: BPF_F_MMAPABLE | flags,
        ..Default::default()
    };
    let key_bytes = size_of::<u32>() as u32;
    match MapHandle::create(
        MapType::Array,
        Some(name),
        key_bytes,
        value_bytes as u32,
        entries as u32,
        &options,
    ) {
        // A map is made before any program is loaded, so a seccomp filter's refusal shows here.
        Err(cause) if cause.kind() == libbpf_rs::ErrorKind::PermissionDenied => {
            Err(Error::Load(cause))
        }
        made => made.doing(&format!(
            "allocate {} bytes of kernel memory for {name}",
            value_bytes * entries
        )),
    }
}

/// Creates an array of one value, which begins with `bytes`.
pub fn create_holding(name: &str, value_bytes: usize, bytes: &[u8]) -> Result<MapHandle, Error> {
    filled(create(name, value_bytes, 1)?, bytes)
}

/// Writes `bytes` to the start of an array that has just been created.
pub fn filled(array: MapHandle, bytes: &[u8]) -> Result<MapHandle, Error> {
    let memory = map(&array, bytes.len())?;
    // SAFETY: the mapping is as long as `bytes`, and nothing else knows of this map yet.
    unsafe { memory.as_mut_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    Ok(array)
}

/// Maps the first `bytes` of an array.
pub fn map(array: &MapHandle, bytes: usize) -> Result<MmapRaw, Error> {
    MmapOptions::new()
        .len(bytes)
        .map_raw(array.as_fd().as_raw_fd())
        .doing("map a table into memory")
}

/// An array that the kernel uses at the same time.
pub struct Memory(MmapRaw);

impl Memory {
    pub fn of(array: &MapHandle) -> Result<Self, Error> {
        map(array, array.value_size() as usize * array.max_entries() as usize).map(Self)
    }

    pub fn start_of(array: &MapHandle, bytes: usize) -> Result<Self, Error> {
        map(array, bytes).map(Self)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the place is in the mapping and aligned, and is only ever accessed atomically.
        unsafe { AtomicU64::from_ptr(self.place(offset)) }
    }

    pub fn half_word(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: as above.
        unsafe { AtomicU32::from_ptr(self.place(offset)) }
    }

    pub fn quarter_word(&self, offset: usize) -> &AtomicU16 {
        // SAFETY: as above.
        unsafe { AtomicU16::from_ptr(self.place(offset)) }
    }

    pub fn byte(&self, offset: usize) -> &AtomicU8 {
        // SAFETY: as above.
        unsafe { AtomicU8::from_ptr(self.place(offset)) }
    }

    /// Reads a value of whole words, a word at a time.
    pub fn read<T: ReprC>(&self, offset: usize) -> T {
        let words = (offset..offset + T::SIZE).step_by(u64::SIZE);
        T::read(&words.flat_map(|at| self.word(at).load(Relaxed).to_ne_bytes()).collect::<Vec<_>>())
    }

    /// Writes one likewise.
    pub fn write<T: ReprC>(&self, offset: usize, value: &T) {
        for (at, word) in (offset..).step_by(u64::SIZE).zip(value.to_bytes().chunks(u64::SIZE)) {
            self.word(at).store(u64::read(word), Relaxed);
        }
    }

    /// Copies bytes that the kernel has stopped writing to.
    pub fn append_to(&self, bytes: &mut Vec<u8>, offset: usize, length: usize) {
        assert!(offset + length <= self.len());
        bytes.reserve(length);
        // SAFETY: the source is in the mapping, the vector has room, and any byte is a valid one.
        unsafe {
            let end = bytes.as_mut_ptr().add(bytes.len());
            end.copy_from_nonoverlapping(self.0.as_ptr().add(offset), length);
            bytes.set_len(bytes.len() + length);
        }
    }

    fn place<T>(&self, offset: usize) -> *mut T {
        assert!(offset.is_multiple_of(size_of::<T>()) && offset + size_of::<T>() <= self.len());
        self.0.as_mut_ptr().wrapping_add(offset).cast()
    }
}

/// The id of the map at `index` in an array of maps.
pub fn inner_id(outer: &MapHandle, index: u32) -> Result<Option<u32>, Error> {
    let id =
        outer.lookup(&index.to_ne_bytes(), MapFlags::ANY).doing("look into an array of maps")?;
    Ok(id.map(|bytes| u32::read(&bytes)))
}

/// Does nothing if something is pinned there.
pub fn pin(map: &MapHandle, path: &std::path::Path) -> libbpf_rs::Result<()> {
    if path.exists() { Ok(()) } else { MapHandle::try_from(map)?.pin(path) }
}

/// Creates a hash map that forgets its oldest entries when it is full.
pub fn create_lru<K: ReprC, V: ReprC>(name: &str, entries: usize) -> Result<MapHandle, Error> {
    let options =
        bpf_map_create_opts { sz: size_of::<bpf_map_create_opts>() as _, ..Default::default() };
    let (key, value) = (K::SIZE as u32, V::SIZE as u32);
    MapHandle::create(MapType::LruHash, Some(name), key, value, entries as u32, &options)
        .doing(&format!("allocate kernel memory for {entries} {name}"))
}

/// Puts `inner` into an array of maps.
pub fn insert(outer: &MapHandle, index: u32, inner: &MapHandle) -> libbpf_rs::Result<()> {
    outer.update(&index.to_ne_bytes(), &inner.as_fd().as_raw_fd().to_ne_bytes(), MapFlags::ANY)
}
