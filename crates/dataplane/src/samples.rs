//! Reads the kernel's samples of packets and its logged drops, and keeps their rate within a budget.

use std::cell::RefCell;
use std::mem::offset_of;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use libbpf_rs::{RingBuffer, RingBufferBuilder};
use sanitizer_abi::ReprC;
use sanitizer_abi::samples::{SAMPLE_RING_BYTES, Sample, WATCHING_DROPS, WATCHING_OTHER_DROPS};
use sanitizer_abi::steering::Switches;
use sanitizer_policy::Ruleset;

use crate::Steering;
use crate::error::{Doing, Error};

/// A threshold above every sampling phase.
const EVERY_PACKET: u64 = 1 << 32;
/// How much of the ring the samples are to fill from one reading to the next.
const BUDGET_BYTES: f64 = SAMPLE_RING_BYTES as f64 / 3.0;

/// There is one for each instance of the kernel program.
pub struct SampleReader {
    steering: Arc<Steering>,
    ring: RingBuffer<'static>,
    /// The records of one reading, end to end, and the length of each.
    read: Rc<RefCell<(Vec<u8>, Vec<usize>)>>,
    /// How many bytes those would be, had every packet been sampled.
    demand: f64,
}

impl SampleReader {
    /// No packet is sampled until [`Self::adapt`].
    pub fn new(steering: Arc<Steering>) -> Result<Self, Error> {
        let (read, mut builder) =
            (Rc::<RefCell<(Vec<_>, Vec<_>)>>::default(), RingBufferBuilder::new());
        let filled = read.clone();
        let keep = move |record: &[u8]| {
            let (bytes, lengths) = &mut *filled.borrow_mut();
            bytes.extend_from_slice(record);
            lengths.push(record.len());
            // A flood must not keep the reader here.
            -i32::from(bytes.len() >= SAMPLE_RING_BYTES)
        };
        builder.add(&*steering.maps.samples, keep).doing("read the samples")?;
        let ring = builder.build().doing("read the samples")?;
        Ok(Self { steering, ring, read, demand: 0.0 })
    }

    /// Gives each record that waits to `take`, with the start of its payload.
    pub fn read(&mut self, mut take: impl FnMut(&Sample, &[u8])) {
        self.ring.consume_raw();
        let (bytes, lengths) = &mut *self.read.borrow_mut();
        let mut rest = &bytes[..];
        self.demand = 0.0;
        for record in lengths.drain(..).filter_map(|length| rest.split_off(..length)) {
            let sample = Sample::read(record);
            self.demand += (record.len() as u64 * EVERY_PACKET)
                .checked_div(sample.threshold)
                .unwrap_or(0) as f64;
            take(&sample, &record[Sample::SIZE..][..sample.payload_bytes.into()]);
        }
        bytes.clear();
    }

    /// Samples as many packets as will fit the budget, if as many come as before the last reading.
    pub fn adapt(&self) {
        let switches = &self.steering.switches;
        let threshold = (EVERY_PACKET as f64 * BUDGET_BYTES / self.demand.max(BUDGET_BYTES)) as u64;
        switches
            .word(offset_of!(Switches, sample_ring_mark))
            .store(SAMPLE_RING_BYTES as u64 / 2, Relaxed);
        switches.word(offset_of!(Switches, sample_threshold)).store(threshold, Relaxed);
    }
}

impl Steering {
    /// Has these of the `WATCHING_` bits for drops set, and the others cleared.
    pub(crate) fn watch_drops(&self, bits: u64) {
        let watching = self.switches.word(offset_of!(Switches, watching));
        watching.fetch_or(bits, Relaxed);
        watching.fetch_and(bits | !(WATCHING_DROPS | WATCHING_OTHER_DROPS), Relaxed);
    }
}

pub(crate) fn logged_drops(ruleset: &Ruleset) -> u64 {
    let has_logged_rule = ruleset.rules.iter().any(|owned| ruleset.logs_drops_of(owned));
    sanitizer_abi::bits([(has_logged_rule, WATCHING_DROPS), (ruleset.logs, WATCHING_OTHER_DROPS)])
}
