//! Whether a segment comes from the address that it names, so that its source may be banned.
//!
//! A forger who sees no packet of a connection would have to guess both of its numbers.

use super::Stream;
use crate::decode::Segment;

/// How far a segment may start past those before it: an unscaled window.
const MOST_AHEAD: u64 = 0xffff;
/// How far an acknowledgement may lag behind what the peer has sent.
const MOST_UNACKNOWLEDGED: u64 = 4 << 20;

#[derive(Default)]
pub struct Proof {
    /// By end: how far the segments with the right numbers reach, some of them behind holes.
    reached: [u64; 2],
    /// By end: the first offset at which a segment with other numbers has put something.
    first_doubt: [Option<u64>; 2],
}

impl Proof {
    /// Whether a segment is in the window and acknowledges what was sent. `is_taken` says that it
    /// will join the stream in any case.
    pub fn judge(
        &mut self,
        streams: &[Stream; 2],
        end: usize,
        segment: &Segment<'_>,
        is_taken: bool,
    ) -> bool {
        let (own, peer) = (&streams[end], &streams[1 - end]);
        let Some(start) = own.offset(segment.sequence).filter(|_| !segment.syn) else {
            return false;
        };
        let last = start + segment.data.len() as u64;
        let is_in_window =
            last >= own.reached() && start <= own.reached().max(self.reached[end]) + MOST_AHEAD;
        let is_right = is_in_window && self.is_sent(peer, 1 - end, segment.acknowledgement);
        if is_right {
            self.reached[end] = self.reached[end].max(last);
        } else if is_taken && (segment.fin || last > start.max(own.next())) {
            self.first_doubt[end] = Some(self.first_doubt[end].map_or(start, |it| it.min(start)));
        }
        is_right
    }

    fn is_sent(&self, stream: &Stream, end: usize, acknowledgement: Option<u32>) -> bool {
        let sent = stream.reached().max(self.reached[end]) + u64::from(stream.has_sent_fin());
        let acknowledged = acknowledgement.and_then(|it| stream.offset(it));
        acknowledged.is_some_and(|it| it <= sent && sent - it <= MOST_UNACKNOWLEDGED)
    }

    /// Whether the streams are free of doubtful segments. One that has joined a stream may be part
    /// of any later match, and has moved the stream to numbers that its sender knows.
    pub fn holds(&self, streams: &[Stream; 2]) -> bool {
        let mut doubts = self.first_doubt.iter().zip(streams);
        doubts.all(|(first, stream)| first.is_none_or(|first| stream.next() < first))
    }
}
