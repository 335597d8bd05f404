//! The latest events of each lane, in bounded memory, for streams.

use std::collections::VecDeque;
use std::sync::Arc;

use super::chunk::Chunk;
use super::position::{Lane, PerLane, Position};

const ALERT_BYTES: usize = 16 << 20;
const RECORD_BYTES: usize = 32 << 20;

/// The journal keeps as much.
pub const KEPT: PerLane<usize> = PerLane { alerts: ALERT_BYTES, records: RECORD_BYTES };

#[derive(Default)]
pub struct History {
    /// Every event up to here is kept or gone; none is still on its way.
    pub head: Position,
    chunks: PerLane<VecDeque<Arc<Chunk>>>,
    bytes: PerLane<usize>,
}

impl History {
    pub fn push(&mut self, chunk: Arc<Chunk>) {
        let lane = chunk.lane;
        self.bytes[lane] += chunk.weight();
        self.chunks[lane].push_back(chunk);
        while self.bytes[lane] > KEPT[lane]
            && let Some(oldest) = self.chunks[lane].pop_front()
        {
            self.bytes[lane] -= oldest.weight();
        }
    }

    /// The chunks that hold an event behind `position`, oldest first.
    pub fn after(&self, lane: Lane, position: Position) -> impl Iterator<Item = &Arc<Chunk>> {
        let chunks = &self.chunks[lane];
        chunks.range(chunks.partition_point(|chunk| chunk.end.order() <= position.order())..)
    }
}
