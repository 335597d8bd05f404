//! One direction of a TCP connection: puts its bytes in order, and keeps the latest of them.
//!
//! Positions are *offsets*: they count bytes from the start of the stream, and do not wrap.

use crate::pieces::Pieces;

/// The largest window that TCP can advertise. Nothing further from the next byte is valid.
const LARGEST_WINDOW: i64 = 1 << 30;

/// The queue's bytes join the stream about this many at a time. Parsed all at once, a full queue of
/// tiny messages would take hundreds of megabytes before any could be inspected and freed.
const SLICE_BYTES: u64 = 64 << 10;

/// Bytes that lie further apart than this count as separate regions.
const REGION_GAP: u64 = 256 << 10;

/// Where a segment went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Disposition {
    /// Nowhere: it has no data, or does not fit the connection.
    #[default]
    Outside,
    /// It made the stream longer.
    Appended,
    /// It waits behind a hole.
    Queued,
    /// It would have had to wait, and there is no room.
    Refused,
    /// The stream already has bytes for all of it.
    Repeated,
    /// It repeats bytes that are no longer kept, or were never seen.
    Late,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Arrival {
    pub disposition: Disposition,
    /// The offset of its first byte.
    pub start: u64,
    /// It starts before the stream's end.
    pub overlaps: bool,
    /// It differs from bytes that came before it.
    pub conflicts: bool,
}

#[derive(Default)]
pub struct Stream {
    /// The sequence number of offset 0.
    base: Option<u32>,
    /// The offset of the first byte that is still missing.
    next: u64,
    /// The bytes just before `next`.
    history: Vec<u8>,
    /// The bytes before this have been delivered, or reported as a gap.
    delivered: u64,
    /// The bytes before this will not be delivered, even if they are kept.
    skipped: u64,
    /// A segment is not compared with the bytes before this, even if they are still kept.
    compared_from: u64,
    queue: Pieces,
    /// What the receiver last acknowledged.
    acknowledged: u64,
    /// How far the kernel has seen it go.
    bypassed: u64,
    fin: Option<u64>,
    /// Bytes that had waited in the queue differed from the ones that were used.
    pub(crate) had_hidden_conflict: bool,
    /// The kernel may have passed more and forgotten it, so that a hole holds nothing back.
    pub may_be_behind: bool,
    /// A hole in it has been given up.
    pub has_gap: bool,
    /// A segment has had to wait far behind a hole.
    was_scattered: bool,
}

impl Stream {
    pub(crate) fn starting_at(sequence: u32) -> Self {
        Self { base: Some(sequence), ..Self::default() }
    }

    pub(crate) fn base(&self) -> Option<u32> {
        self.base
    }

    pub fn next(&self) -> u64 {
        self.next
    }

    /// The offset that is due, counting what the kernel has passed unseen.
    pub fn reached(&self) -> u64 {
        self.next.max(self.bypassed)
    }

    /// The sequence number that is due, counting what the kernel has passed unseen.
    pub fn next_sequence(&self) -> Option<u32> {
        Some(self.base?.wrapping_add(self.next.max(self.bypassed) as u32))
    }

    /// The offset of the oldest byte that is kept.
    pub fn start(&self) -> u64 {
        self.next - self.history.len() as u64
    }

    /// What is kept of the bytes from an offset on.
    pub fn since(&self, offset: u64) -> &[u8] {
        &self.history[(offset.clamp(self.start(), self.next) - self.start()) as usize..]
    }

    /// For `stream_size`, in which the SYN counts.
    pub fn size(&self) -> u64 {
        self.base.map_or(0, |_| self.next.max(self.bypassed) + 1)
    }

    /// Whether the receiver has all of it, with any FIN.
    pub fn is_acknowledged(&self) -> bool {
        self.acknowledged >= self.next + u64::from(self.has_sent_fin())
    }

    /// Whether the last acknowledgement is for bytes that have not come. The next may take it back.
    pub fn is_acknowledged_ahead(&self) -> bool {
        self.acknowledged > self.reached() + 1
    }

    pub fn has_hole(&self) -> bool {
        self.queue.first_start().is_some()
    }

    /// For the flow's record: 2 if its bytes have ever lain far apart, and else 1.
    pub fn most_regions(&self) -> u8 {
        1 + u8::from(self.was_scattered)
    }

    pub(crate) fn end_of_queue(&self) -> Option<u64> {
        self.queue.spans(..).map(|(_, end)| end).max()
    }

    pub(crate) fn has_sent_fin(&self) -> bool {
        self.fin.is_some()
    }

    pub fn is_finished(&self) -> bool {
        self.fin == Some(self.next)
    }

    pub(crate) fn memory(&self) -> usize {
        self.history.capacity() + self.queue.memory()
    }

    /// The offset of a sequence number, unless it is before the start or outside every window.
    pub(crate) fn offset(&self, sequence: u32) -> Option<u64> {
        let reached = self.next.max(self.bypassed);
        let ahead =
            i64::from(sequence.wrapping_sub(self.base?).wrapping_sub(reached as u32) as i32);
        reached.checked_add_signed(ahead).filter(|_| ahead.abs() <= LARGEST_WINDOW)
    }

    /// Whether a receiver would believe a RST with this sequence number.
    pub(crate) fn is_next(&self, sequence: u32) -> bool {
        let reached = self.next.max(self.bypassed);
        let after_fin = self.fin.map(|fin| fin + 1);
        self.offset(sequence).is_some_and(|offset| offset == reached || Some(offset) == after_fin)
    }

    pub(crate) fn acknowledge(&mut self, sequence: u32) {
        self.acknowledged = self.offset(sequence).unwrap_or(self.acknowledged);
    }

    pub(crate) fn finish_at(&mut self, offset: u64) {
        if offset >= self.next && !self.is_finished() {
            self.fin = Some(offset);
        }
    }

    /// Takes a segment's data. The queue may hold up to `room` bytes. If that fills a hole, only the
    /// first slice of the queue follows it, and the caller must [take](Self::take_slice) the others.
    pub(crate) fn receive(&mut self, start: u64, data: &[u8], room: usize) -> Arrival {
        let mut arrival = Arrival { start, overlaps: start < self.next, ..Arrival::default() };
        if start > self.next {
            arrival.disposition = match self.queue.duplicate(start, data.len()) {
                Some(earlier) => {
                    arrival.conflicts = earlier != data;
                    Disposition::Repeated
                }
                None if self.queue.memory() + data.len() > room => Disposition::Refused,
                None => {
                    self.was_scattered |= start > self.next + REGION_GAP
                        && self.queue.spans((start - REGION_GAP, 0)..).next().is_none();
                    self.queue.insert(start, data);
                    Disposition::Queued
                }
            };
            return arrival;
        }
        // The one byte of a keep-alive probe may be anything.
        let is_probe = data.len() == 1 && start + 1 == self.next;
        arrival.conflicts = !is_probe && self.contradicts(start, data);
        arrival.disposition = if start + data.len() as u64 > self.next {
            self.append(start, data);
            self.take_slice();
            Disposition::Appended
        } else if is_probe || start >= self.first_compared() {
            Disposition::Repeated
        } else {
            Disposition::Late
        };
        arrival
    }

    /// Has a later segment compared only with the bytes from this offset on.
    pub fn compare_from(&mut self, offset: u64) {
        self.compared_from = offset;
    }

    fn first_compared(&self) -> u64 {
        self.start().max(self.compared_from)
    }

    fn contradicts(&self, start: u64, data: &[u8]) -> bool {
        let first = self.first_compared().max(start);
        let forgotten = (first - start).min(data.len() as u64) as usize;
        let (kept, data) = (self.since(first), &data[forgotten..]);
        let common = kept.len().min(data.len());
        kept[..common] != data[..common]
    }

    /// Adds what is new of some bytes that start no later than `next`.
    fn append(&mut self, start: u64, data: &[u8]) {
        let new = data.get((self.next - start) as usize..).unwrap_or_default();
        self.history.extend_from_slice(new);
        self.next += new.len() as u64;
        // The receiver cannot have believed a FIN that more data follows.
        self.fin = self.fin.filter(|&fin| fin >= self.next);
    }

    /// Appends bytes of the queue that no hole holds back. Returns whether there were any.
    pub(crate) fn take_slice(&mut self) -> bool {
        let before = self.next;
        while self.next - before < SLICE_BYTES
            && let Some((start, data)) = self.queue.pop(self.next)
        {
            self.had_hidden_conflict |= self.contradicts(start, &data);
            self.append(start, &data);
        }
        self.next > before
    }

    /// Where the stream goes on if its first hole is given up: as far as the receiver has
    /// acknowledged it, or with `entirely` all of it.
    pub(crate) fn end_of_hole(&self, entirely: bool) -> Option<u64> {
        let end = self.queue.first_start().or(self.fin)?;
        Some(if entirely { end } else { end.min(self.acknowledged) }).filter(|&end| end > self.next)
    }

    /// Goes on at the end of a hole, with the first slice of the queue.
    pub(crate) fn skip_hole(&mut self, end: u64) {
        self.has_gap = true;
        self.jump(end, &[]);
        self.take_slice();
    }

    /// Goes on at a later offset, of whose past only `tail` is known.
    pub(crate) fn skip_to(&mut self, offset: u64, tail: &[u8]) {
        self.jump(offset, tail);
        self.skipped = self.skipped.max(offset);
        while self.take_slice() {}
    }

    /// Counts the bytes up to an offset, and neither keeps nor delivers any.
    pub(crate) fn pass_over(&mut self, offset: u64) {
        self.skip_to(offset.max(self.next), &[]);
        self.delivered = self.next;
    }

    /// Marks all as delivered. Returns the length of the gap, and where the new bytes begin.
    pub(crate) fn deliver(&mut self) -> (u64, u64) {
        let fresh = self.start().max(self.skipped).max(self.delivered);
        (fresh - std::mem::replace(&mut self.delivered, self.next), fresh)
    }

    fn jump(&mut self, offset: u64, tail: &[u8]) {
        let tail = &tail[tail.len() - offset.min(tail.len() as u64) as usize..];
        let start = offset - tail.len() as u64;
        if start > self.next {
            self.history.clear();
            self.next = start;
        }
        self.append(start, tail);
    }

    /// Learns the next sequence number from the kernel, and gives its offset.
    pub(crate) fn learn_position(&mut self, sequence: u32) -> Option<u64> {
        /// The kernel can be behind by what waited in the queue; ahead, by gigabytes.
        const MOST_BEHIND: u32 = 1 << 26;
        let reached = self.next.max(self.bypassed);
        let ahead = sequence.wrapping_sub(self.base?).wrapping_sub(reached as u32);
        if ahead > u32::MAX - MOST_BEHIND {
            return self.offset(sequence);
        }
        self.bypassed = reached + u64::from(ahead);
        Some(self.bypassed)
    }

    /// Lets go of the bytes before an offset, once there are enough of them to be worth a copy.
    pub fn forget_before(&mut self, offset: u64) {
        let offset = offset.min(self.delivered.max(self.skipped));
        // The next slice is compared with the bytes that it overlaps.
        let kept = self.since(offset.min(self.queue.first_start().unwrap_or(u64::MAX))).len();
        if self.history.len() > kept + kept / 2 {
            self.history.drain(..self.history.len() - kept);
            self.history.shrink_to(2 * kept);
        }
    }

    pub fn free(&mut self) {
        (self.history, self.queue) = Default::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_queue_joins_the_stream_in_slices() {
        let mut stream = Stream::starting_at(0);
        for piece in 0..200 {
            stream.receive(1 + piece * 1_024, &[0; 1_024], usize::MAX);
        }
        stream.receive(0, &[0], usize::MAX);
        let mut kibibytes = vec![stream.next() >> 10];
        while stream.take_slice() {
            kibibytes.push(stream.next() >> 10);
        }
        assert_eq!(kibibytes, [64, 128, 192, 200]);
    }
}
