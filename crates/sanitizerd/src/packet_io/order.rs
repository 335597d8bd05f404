//! Keeps the packets that have overtaken others of their flow, by another queue or hook.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use sanitizer_abi::steering::Metadata;

/// The kernel gives a serial only to a packet that it sends, so a wait is hardly ever in vain.
const PATIENCE: Duration = Duration::from_millis(100);
const MAX_BYTES: usize = 16 << 20;
/// About what a packet takes beside its frame.
const OVERHEAD_BYTES: usize = 300;

/// A flow's number, and a packet's place in that flow.
type Key = (u32, u32);

fn key(metadata: &Metadata) -> Key {
    (metadata.flow, metadata.serial.wrapping_sub(metadata.first_serial))
}

/// Whether packets between `inspected`, the last of its flow to be seen, and this one are missing.
pub fn is_early(metadata: &Metadata, inspected: u32) -> bool {
    // Until its first packet is seen, the flow has the number of the last that had its place.
    metadata.serial != metadata.first_serial && metadata.serial.wrapping_sub(inspected) as i32 > 1
}

/// Whether this packet comes after `inspected`. One that later packets have stopped waiting for does not.
pub fn is_latest(metadata: &Metadata, inspected: u32) -> bool {
    metadata.serial == metadata.first_serial || metadata.serial.wrapping_sub(inspected) as i32 > 0
}

#[derive(Default)]
pub struct ReorderBuffer {
    packets: BTreeMap<Key, (Metadata, Vec<u8>)>,
    arrivals: VecDeque<(Instant, Key)>,
    bytes: usize,
}

impl ReorderBuffer {
    pub fn is_empty(&self) -> bool {
        self.packets.is_empty()
    }

    /// Returns a packet that had the same place, and so belongs to an earlier flow.
    pub fn add(
        &mut self,
        metadata: &Metadata,
        frame: &[u8],
        now: Instant,
    ) -> Option<(Metadata, Vec<u8>)> {
        let displaced = self.remove(key(metadata));
        self.bytes += frame.len() + OVERHEAD_BYTES;
        self.arrivals.push_back((now, key(metadata)));
        self.packets.insert(key(metadata), (*metadata, frame.to_vec()));
        displaced
    }

    /// The packet that comes right after this one, if it waits.
    pub fn after(&mut self, metadata: &Metadata) -> Option<(Metadata, Vec<u8>)> {
        let (flow, place) = key(metadata);
        self.remove((flow, place.wrapping_add(1)))
    }

    /// The first packet of a flow that has waited long enough, or for which there is no more room.
    pub fn overdue(&mut self, now: Instant) -> Option<(Metadata, Vec<u8>)> {
        loop {
            let &(since, oldest) = self.arrivals.front()?;
            if self.packets.contains_key(&oldest) {
                let is_due = now.duration_since(since) >= PATIENCE || self.bytes > MAX_BYTES;
                let first = *self.packets.range((oldest.0, 0)..).next().filter(|_| is_due)?.0;
                return self.remove(first);
            }
            self.arrivals.pop_front();
        }
    }

    fn remove(&mut self, key: Key) -> Option<(Metadata, Vec<u8>)> {
        let packet = self.packets.remove(&key)?;
        self.bytes -= packet.1.len() + OVERHEAD_BYTES;
        Some(packet)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn metadata(flow: u32, serial: u32) -> Metadata {
        Metadata { flow, serial, first_serial: u32::MAX - 1, ..Default::default() }
    }

    #[test]
    fn only_a_packet_behind_a_missing_one_is_early() {
        let early = |serial, inspected| is_early(&metadata(1, serial), inspected);
        assert!(!early(u32::MAX - 1, u32::MAX - 9), "a flow's first packet never waits");
        assert!(early(u32::MAX, u32::MAX - 2));
        assert!(!early(0, u32::MAX) && early(1, u32::MAX));
        assert!(!early(3, 5), "nor does one that was given up on");
    }

    #[test]
    fn packets_leave_in_their_order_when_their_turn_or_their_time_has_come() {
        let (mut waiting, start) = (ReorderBuffer::default(), Instant::now());
        for (flow, serial) in [(1, 4), (2, 0), (1, u32::MAX), (1, 2)] {
            assert!(waiting.add(&metadata(flow, serial), b"frame", start).is_none());
        }
        assert!(waiting.overdue(start + PATIENCE / 2).is_none());
        assert_eq!(waiting.after(&metadata(2, u32::MAX)).unwrap().0, metadata(2, 0));
        let overdue = std::iter::from_fn(|| Some(waiting.overdue(start + PATIENCE)?.0.serial));
        assert_eq!(overdue.collect::<Vec<_>>(), [u32::MAX, 2, 4]);
        assert_eq!((waiting.bytes, waiting.arrivals.len()), (0, 0));
    }

    #[test]
    fn at_the_cap_packets_stop_waiting() {
        let (mut waiting, now, frame) = (ReorderBuffer::default(), Instant::now(), vec![0; 60_000]);
        for serial in 0..1000 {
            waiting.add(&metadata(1, 2 * serial), &frame, now);
            while waiting.overdue(now).is_some() {}
            assert!(waiting.bytes <= MAX_BYTES && !waiting.is_empty());
        }
    }
}
