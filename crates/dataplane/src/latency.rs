//! The sampled latency histograms.

use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;

use libbpf_rs::{MapCore, MapFlags, MapHandle};
use rustc_hash::FxHashMap;
use sanitizer_abi::latency::{FIRST_CLASS_HISTOGRAM, Histogram};
use sanitizer_abi::steering::Switches;
use sanitizer_abi::{Named, ProtocolClass, ReprC};

use crate::Dataplane;
use crate::error::{Doing, Error};

/// Unless the user chooses otherwise, one packet in this many is timed.
pub const DEFAULT_SAMPLING: u32 = 1024;

/// The sampling phase is below this for one packet in so many.
pub fn sampling_threshold(one_in: u32) -> u64 {
    (1u64 << 32).checked_div(one_in.into()).unwrap_or(0)
}

fn class_key(class: ProtocolClass) -> u32 {
    FIRST_CLASS_HISTOGRAM + class as u32
}

/// Makes the protocols' histograms first, so that the rules' cannot take their room.
pub fn reserve(map: &MapHandle) -> Result<(), Error> {
    for &class in ProtocolClass::ALL {
        match map.update(
            &class_key(class).to_ne_bytes(),
            &Histogram::default().to_bytes(),
            MapFlags::NO_EXIST,
        ) {
            Err(error) if error.kind() == libbpf_rs::ErrorKind::AlreadyExists => {}
            other => other.doing("make a latency histogram")?,
        }
    }
    Ok(())
}

/// Deletes the histogram of a rule counter, if it has one.
pub fn forget(map: &MapHandle, counter: u32) {
    _ = map.delete(&counter.to_ne_bytes());
}

impl Dataplane {
    /// Times one packet in this many; with 0, none.
    pub fn set_sampling(&self, one_in: u32) {
        self.steering()
            .switches
            .word(offset_of!(Switches, sampling_threshold))
            .store(sampling_threshold(one_in), Relaxed);
    }

    pub fn protocol_latency(&self, class: ProtocolClass) -> Result<Histogram, Error> {
        self.histogram(class_key(class))
    }

    /// The histograms that the rules with these ranks have, by rank.
    pub fn rule_latencies(&self, ranks: &[usize]) -> Result<FxHashMap<usize, Histogram>, Error> {
        let by_counter: FxHashMap<_, _> =
            ranks.iter().map(|&rank| (self.rule_counters.of_rank(rank), rank)).collect();
        let present = self.program.latencies.keys().map(|key| u32::read(&key));
        present
            .filter_map(|key| by_counter.get(&key).map(|&rank| Ok((rank, self.histogram(key)?))))
            .collect()
    }

    fn histogram(&self, key: u32) -> Result<Histogram, Error> {
        let bytes = self
            .program
            .latencies
            .lookup(&key.to_ne_bytes(), MapFlags::ANY)
            .doing("read a latency histogram")?;
        Ok(bytes.map(|bytes| Histogram::read(&bytes)).unwrap_or_default())
    }
}
