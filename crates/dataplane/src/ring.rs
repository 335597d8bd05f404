//! The ring buffers through which the kernel punts copies of frames.

use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::Release;

use libbpf_rs::libbpf_sys::bpf_map_create_opts;
use libbpf_rs::{MapHandle, MapType, RingBufferBuilder};
use sanitizer_abi::ReprC;
use sanitizer_abi::steering::{Metadata, Switches};

use crate::error::{Doing, Error};
use crate::mapped;
use crate::steering::Steering;

/// For all rings together. Half of it holds 100 ms of full-size frames at 100,000 a second.
const TOTAL_BYTES: u32 = 32 << 20;
/// The most frames in one batch.
const BATCH: usize = 256;

/// One ring. It gets the packets whose [`Ring::index_for`] is its index.
pub struct Ring(MapHandle);

pub fn create(bytes: u32) -> libbpf_rs::Result<MapHandle> {
    let options =
        bpf_map_create_opts { sz: size_of::<bpf_map_create_opts>() as _, ..Default::default() };
    MapHandle::create(MapType::RingBuf, Some("ring"), 0, 0, bytes, &options)
}

impl Steering {
    /// Makes this many rings, in place of any earlier ones.
    pub fn rings(&self, count: usize) -> Result<Vec<Ring>, Error> {
        let bytes = TOTAL_BYTES / (count as u32).max(2).next_power_of_two();
        let add = |index| {
            let ring = create(bytes)?;
            mapped::insert(&self.maps.rings, index, &ring).map(|()| Ring(ring))
        };
        let rings =
            (0..count as u32).map(add).collect::<Result<_, _>>().doing("make a ring buffer")?;
        self.switches.half_word(offset_of!(Switches, rings)).store(count as u32, Release);
        Ok(rings)
    }
}

impl Ring {
    /// Which of `count` rings takes a packet.
    pub fn index_for(metadata: &Metadata, count: usize) -> usize {
        ((u64::from(metadata.owner) * count as u64) >> 32) as usize
    }

    /// A function that gives one batch of frames to `take`, and returns their number.
    pub fn reader<'a>(
        &self,
        mut take: impl FnMut(&Metadata, &[u8]) + 'a,
    ) -> Result<impl FnMut() -> usize + 'a, Error> {
        let mut builder = RingBufferBuilder::new();
        let split = move |record: &[u8]| {
            take(&Metadata::read(record), &record[Metadata::SIZE..]);
            0
        };
        builder.add(&self.0, split).doing("read a ring buffer")?;
        let ring = builder.build().doing("read a ring buffer")?;
        Ok(move || ring.consume_raw_n(BATCH).max(0) as usize)
    }
}

/// Readable while it holds a frame.
impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
