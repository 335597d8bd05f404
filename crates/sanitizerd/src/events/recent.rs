//! The latest events, numbered from 1, in bounded memory.

use std::collections::VecDeque;
use std::sync::Arc;

use sanitizer_api::parts::PART_BYTES;

use super::Record;

const MAX_RECORDS: usize = 10_000;
const MAX_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Recent {
    records: VecDeque<Arc<Record>>,
    bytes: usize,
    /// How many have made way for newer ones.
    forgotten: u64,
}

impl Recent {
    pub fn len(&self) -> usize {
        self.records.len()
    }

    /// The sequence number of the newest record.
    pub fn newest(&self) -> u64 {
        self.forgotten + self.records.len() as u64
    }

    pub fn push(&mut self, record: Record) {
        let record = Record { sequence: self.newest() + 1, ..record };
        self.bytes += record.bytes();
        self.records.push_back(Arc::new(record));
        while (self.records.len() > MAX_RECORDS || self.bytes > MAX_BYTES)
            && let Some(oldest) = self.records.pop_front()
        {
            self.bytes -= oldest.bytes();
            self.forgotten += 1;
        }
    }

    /// A message's worth of the records after `read` and up to `end`, and how many of those are gone.
    pub fn between(&self, read: u64, end: u64) -> (Vec<Arc<Record>>, u64) {
        let mut bytes = 0;
        let unread = self.records.iter().skip(read.saturating_sub(self.forgotten) as usize);
        let taken = unread.take_while(|record| {
            let has_room = bytes < PART_BYTES;
            bytes += record.bytes();
            has_room && record.sequence <= end
        });
        (taken.cloned().collect(), self.forgotten.min(end).saturating_sub(read))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(count: usize, bytes_each: usize) -> Recent {
        let mut recent = Recent::default();
        for _ in 0..count {
            recent.push(Record::of_line(&"x".repeat(bytes_each)));
        }
        recent
    }

    fn sequences(recent: &Recent, read: u64, end: u64) -> (Vec<u64>, u64) {
        let (records, missed) = recent.between(read, end);
        (records.iter().map(|record| record.sequence).collect(), missed)
    }

    #[test]
    fn a_reader_that_lags_is_told_how_many_it_missed() {
        let recent = filled(MAX_RECORDS + 5, 1);
        assert_eq!(sequences(&recent, 2, 7), (vec![6, 7], 3));
        assert_eq!(sequences(&recent, 2, 4), (vec![], 2));
        assert_eq!(sequences(&recent, 10_004, u64::MAX), (vec![10_005], 0));
        assert_eq!(sequences(&recent, 10_005, u64::MAX), (vec![], 0));
    }

    #[test]
    fn large_records_are_bounded_by_their_bytes_and_read_one_by_one() {
        let recent = filled(20, PART_BYTES);
        assert_eq!((recent.len(), recent.newest()), (15, 20));
        assert_eq!(sequences(&recent, 0, u64::MAX), (vec![6], 5));
    }
}
