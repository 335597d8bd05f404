//! Where the workers leave events, and where events are numbered and counted.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use super::chunk::{Batch, Chunk};
use super::entry;
use super::losses::Losses;
use super::position::{Lane, PerLane, Position};

/// How much may wait for the events thread. Further events of that lane are lost.
pub const ALERT_BYTES: usize = 16 << 20;
pub const RECORD_BYTES: usize = 32 << 20;
/// A chunk is closed once it has this much.
const CHUNK_BYTES: usize = 128 << 10;

pub const ROOM: PerLane<usize> = PerLane { alerts: ALERT_BYTES, records: RECORD_BYTES };

pub struct Queue {
    state: Mutex<State>,
    has_events: Condvar,
    pub losses: Losses,
}

#[derive(Default)]
struct State {
    head: Position,
    lanes: PerLane<Waiting>,
    by_type: Vec<(&'static str, u64)>,
    by_severity: BTreeMap<u32, u64>,
    is_closed: bool,
}

#[derive(Default)]
struct Waiting {
    closed: Vec<Arc<Chunk>>,
    /// The entries of the next chunk, how many they are, and the position of the last.
    open: Vec<u8>,
    count: u64,
    end: Position,
    /// Of `closed` and `open` together.
    bytes: usize,
}

impl Waiting {
    fn close_chunk(&mut self, lane: Lane) {
        if self.count > 0 {
            let (count, bytes) = (std::mem::take(&mut self.count), self.open[..].into());
            self.closed.push(Arc::new(Chunk { lane, end: self.end, count, bytes }));
            self.open.clear();
        }
    }
}

impl Queue {
    pub fn new(start: Position) -> Self {
        let state = Mutex::new(State { head: start, ..State::default() });
        Self { state, has_events: Condvar::new(), losses: Losses::new("the queue of events") }
    }

    /// Takes an alert if there is a `severity`, and else a record. An event that finds no room is
    /// numbered all the same, so that streams can tell that it is missing.
    pub fn push(&self, type_name: &'static str, severity: Option<u8>, entry: &mut [u8]) {
        let lane = if severity.is_some() { Lane::Alerts } else { Lane::Records };
        let state = &mut *self.state.lock();
        match state.by_type.iter_mut().find(|(known, _)| *known == type_name) {
            Some((_, count)) => *count += 1,
            None => state.by_type.push((type_name, 1)),
        }
        if let Some(severity) = severity {
            *state.by_severity.entry(severity.into()).or_default() += 1;
        }
        state.head.counts[lane] += 1;

        let waiting = &mut state.lanes[lane];
        if waiting.bytes >= ROOM[lane] || state.is_closed {
            return self.losses.add(lane, 1);
        }
        if waiting.bytes == 0 {
            self.has_events.notify_one();
        }
        entry::number(entry, state.head.counts);
        waiting.open.extend_from_slice(entry);
        waiting.bytes += entry.len();
        waiting.count += 1;
        waiting.end = state.head;
        if waiting.open.len() >= CHUNK_BYTES {
            waiting.close_chunk(lane);
        }
    }

    /// Waits for events, and takes all, with the position behind them. `None` once the queue is
    /// closed and empty.
    pub fn take(&self) -> Option<(Batch, Position)> {
        let is_empty = |state: &State| state.lanes.alerts.bytes + state.lanes.records.bytes == 0;
        let mut state = self.state.lock();
        self.has_events.wait_while(&mut state, |state| is_empty(state) && !state.is_closed);
        if is_empty(&state) {
            return None;
        }
        let batch = Batch::from_fn(|lane| {
            let waiting = &mut state.lanes[lane];
            waiting.close_chunk(lane);
            waiting.bytes = 0;
            std::mem::take(&mut waiting.closed)
        });
        Some((batch, state.head))
    }

    /// The position behind the last event that was published.
    pub fn head(&self) -> Position {
        self.state.lock().head
    }

    /// Takes no more events. Returns the position behind the last.
    pub fn close(&self) -> Position {
        let mut state = self.state.lock();
        state.is_closed = true;
        self.has_events.notify_one();
        state.head
    }

    /// The events by type, and the alerts by severity.
    pub fn published(&self) -> (BTreeMap<&'static str, u64>, BTreeMap<u32, u64>) {
        let state = self.state.lock();
        (state.by_type.iter().copied().collect(), state.by_severity.clone())
    }
}

#[test]
fn records_that_fill_the_queue_leave_the_alerts_their_room() {
    let (queue, mut bytes) = (Queue::new(Position::default()), vec![0; RECORD_BYTES / 8]);
    (0..20).for_each(|_| queue.push("flow", None, &mut bytes));
    queue.push("alert", Some(1), &mut bytes);
    assert_eq!(queue.losses.counts(), PerLane { alerts: 0, records: 12 });
    let (batch, head) = queue.take().unwrap();
    assert_eq!((batch.alerts.len(), batch.records.len()), (1, 8));
    assert_eq!(head.counts, PerLane { alerts: 1, records: 20 });
}
