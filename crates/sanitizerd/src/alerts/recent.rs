//! The latest alerts, numbered from 1, in bounded memory.

use std::collections::VecDeque;
use std::sync::Arc;

use sanitizer_api::parts::PART_BYTES;
use sanitizer_api::v1;

const MAX_ALERTS: usize = 10_000;
const MAX_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Recent {
    alerts: VecDeque<Arc<v1::Alert>>,
    bytes: usize,
    /// How many have made way for newer ones.
    forgotten: u64,
}

fn size(alert: &v1::Alert) -> usize {
    prost::Message::encoded_len(alert)
}

impl Recent {
    pub fn len(&self) -> usize {
        self.alerts.len()
    }

    /// The sequence number of the newest alert.
    pub fn newest(&self) -> u64 {
        self.forgotten + self.alerts.len() as u64
    }

    pub fn push(&mut self, alert: v1::Alert) {
        let alert = v1::Alert { sequence: self.newest() + 1, ..alert };
        self.bytes += size(&alert);
        self.alerts.push_back(Arc::new(alert));
        while (self.alerts.len() > MAX_ALERTS || self.bytes > MAX_BYTES)
            && let Some(oldest) = self.alerts.pop_front()
        {
            self.bytes -= size(&oldest);
            self.forgotten += 1;
        }
    }

    /// A message's worth of the alerts after `read` and up to `end`, and how many of those are gone.
    pub fn between(&self, read: u64, end: u64) -> (Vec<Arc<v1::Alert>>, u64) {
        let mut bytes = 0;
        let unread = self.alerts.iter().skip(read.saturating_sub(self.forgotten) as usize);
        let taken = unread.take_while(|alert| {
            let has_room = bytes < PART_BYTES;
            bytes += size(alert);
            has_room && alert.sequence <= end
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
            recent.push(v1::Alert { eve_json: "x".repeat(bytes_each), ..Default::default() });
        }
        recent
    }

    fn sequences(recent: &Recent, read: u64, end: u64) -> (Vec<u64>, u64) {
        let (alerts, missed) = recent.between(read, end);
        (alerts.iter().map(|alert| alert.sequence).collect(), missed)
    }

    #[test]
    fn a_reader_that_lags_is_told_how_many_it_missed() {
        let recent = filled(MAX_ALERTS + 5, 1);
        assert_eq!(sequences(&recent, 2, 7), (vec![6, 7], 3));
        assert_eq!(sequences(&recent, 2, 4), (vec![], 2));
        assert_eq!(sequences(&recent, 10_004, u64::MAX), (vec![10_005], 0));
        assert_eq!(sequences(&recent, 10_005, u64::MAX), (vec![], 0));
    }

    #[test]
    fn large_alerts_are_bounded_by_their_bytes_and_read_one_by_one() {
        let recent = filled(20, PART_BYTES);
        assert_eq!((recent.len(), recent.newest()), (15, 20));
        assert_eq!(sequences(&recent, 0, u64::MAX), (vec![6], 5));
    }
}
