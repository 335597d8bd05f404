//! Events travel in chunks, which the outputs, the journal and the streams share. So an event costs
//! no allocation, wake-up or system call of its own.

use std::sync::Arc;

use super::entry::Entry;
use super::position::{Lane, PerLane, Position};

/// About what a chunk takes beside its bytes.
const OVERHEAD_BYTES: usize = 128;

/// Entries of one lane and one run, in order.
pub struct Chunk {
    pub lane: Lane,
    /// The position of its last entry.
    pub end: Position,
    pub count: u64,
    pub bytes: Box<[u8]>,
}

impl Chunk {
    /// `None` if the bytes hold no entry.
    pub fn decode(run: u64, lane: Lane, bytes: &[u8]) -> Option<Self> {
        let (last, count) = entries(bytes, run, lane).zip(1..).last()?;
        Some(Self { lane, end: last.position, count, bytes: bytes.into() })
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        entries(&self.bytes, self.end.run, self.lane)
    }

    /// What it counts for against a limit.
    pub fn weight(&self) -> usize {
        self.bytes.len() + OVERHEAD_BYTES
    }
}

fn entries(mut bytes: &[u8], run: u64, lane: Lane) -> impl Iterator<Item = Entry<'_>> {
    std::iter::from_fn(move || Entry::split_off(&mut bytes, run, lane))
}

/// Consecutive chunks of each lane.
pub type Batch = PerLane<Vec<Arc<Chunk>>>;

impl Batch {
    pub fn chunks(&self) -> impl Iterator<Item = &Arc<Chunk>> {
        self.alerts.iter().chain(&self.records)
    }

    pub fn is_empty(&self) -> bool {
        self.chunks().next().is_none()
    }

    /// In the order in which they were published.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let [mut alerts, mut records] =
            Lane::ALL.map(|lane| self[lane].iter().flat_map(|chunk| chunk.entries()).peekable());
        std::iter::from_fn(move || match (alerts.peek(), records.peek()) {
            (Some(alert), Some(record)) if record.position.order() < alert.position.order() => {
                records.next()
            }
            (Some(_), _) => alerts.next(),
            (None, _) => records.next(),
        })
    }
}

/// The first of `chunks`, until they weigh `bytes` or more.
pub fn first_of<'a>(chunks: impl Iterator<Item = &'a Arc<Chunk>>, bytes: usize) -> Vec<Arc<Chunk>> {
    let mut taken = 0;
    let has_room = |chunk: &&Arc<Chunk>| {
        let had_room = taken < bytes;
        taken += chunk.weight();
        had_room
    };
    chunks.take_while(has_room).cloned().collect()
}
