//! Cuts one direction into NetBIOS's frames, and those into messages. Only the *head* of a message is
//! put together. The data of a read or a write passes through as it comes.

use std::ops::RangeInclusive;

use super::session::Session;
use super::{Odd, sender, v1, v2};
use crate::support::reader::fill;
use crate::support::resync::find_start;
use crate::{Batch, Direction, Seeker};

/// The frames by which a NetBIOS session is set up and kept alive.
pub const NETBIOS_KINDS: RangeInclusive<u8> = 0x81..=0x85;
/// The most of a message that is put together. No offset of 16 bits with such a length reaches further.
const HEAD_LIMIT: usize = 128 << 10;
/// A frame's kind and length, and the signature of its message.
const START_BYTES: usize = 8;
/// The longest frame. More bytes than that without the start of one are not SMB.
const SEEKING_LIMIT: usize = 16 << 20;

pub const SEEKER: Seeker = Seeker {
    find: |direction, data| {
        let start = data.windows(START_BYTES).position(starts_plain_frame)?;
        Some((start, sender(&data[start..]).unwrap_or(direction)))
    },
    overhang: |_, data, fresh| {
        let straddles = |before: &usize| starts_plain_frame(&data[fresh - before..]);
        (1..START_BYTES.min(fresh + 1)).find(straddles).unwrap_or(0)
    },
    landmarks: &[v1::SIGNATURE, v2::SIGNATURE],
};

fn starts_frame(bytes: &[u8]) -> bool {
    matches!(*bytes, [0, high, middle, low, 0xfc..=0xff, b'S', b'M', b'B', ..]
        if [high, middle, low] >= [0, 0, v1::HEADER_BYTES as u8])
}

fn starts_plain_frame(bytes: &[u8]) -> bool {
    starts_frame(bytes) && bytes[4] >= v2::SIGNATURE[0]
}

pub struct Frames {
    direction: Direction,
    stage: Stage,
    begun: Vec<u8>,
    /// What is left of the frame, with the message whose head is being put together.
    frame_left: usize,
}

#[derive(Clone, Copy)]
enum Stage {
    Frame,
    /// Until it has so many bytes, which may show that it needs more.
    Head(usize),
    /// So many bytes are left behind the head.
    Tail(usize),
    /// So many bytes have been searched for a frame.
    Lost(usize),
}

impl Frames {
    pub fn new(direction: Direction) -> Self {
        Self { direction, stage: Stage::Frame, begun: Vec::new(), frame_left: 0 }
    }

    /// Returns how many bytes are left for the next batch.
    pub fn feed(&mut self, mut data: &[u8], session: &mut Session) -> usize {
        let batch = Batch::new(&session.counters);
        while batch.takes(data, &session.counters)
            && let Some(next) = self.advance(&mut data, session)
        {
            self.stage = next;
        }
        data.len()
    }

    /// Consumes what the stage takes, and returns the next one if that was enough.
    fn advance(&mut self, data: &mut &[u8], session: &mut Session) -> Option<Stage> {
        match self.stage {
            Stage::Frame => fill(&mut self.begun, 4, data).then(|| self.begin_frame(session)),
            Stage::Head(wanted) => {
                fill(&mut self.begun, wanted, data).then(|| self.read_head(session))
            }
            Stage::Tail(left) => {
                let piece = data.split_off(..left.min(data.len()))?;
                session.take_data(self.direction, piece);
                self.stage = Stage::Tail(left - piece.len());
                (piece.len() == left).then(|| self.end_message(session))
            }
            Stage::Lost(searched) => {
                self.stage = Stage::Lost(searched.saturating_add(data.len()));
                find_start(&mut self.begun, START_BYTES, data, starts_frame)
                    .then(|| self.begin_frame(session))
            }
        }
    }

    fn begin_frame(&mut self, session: &mut Session) -> Stage {
        let kind = self.begun[0];
        let length = self.begun.drain(..4).skip(1).fold(0, |sum, it| sum << 8 | usize::from(it));
        if NETBIOS_KINDS.contains(&kind) {
            Stage::Tail(length)
        } else if kind == 0 {
            self.frame_left = length;
            self.next_message()
        } else {
            self.give_up_frame(session)
        }
    }

    fn next_message(&self) -> Stage {
        match self.frame_left {
            0 => Stage::Frame,
            left => Stage::Head(left.min(v2::HEADER_BYTES)),
        }
    }

    fn read_head(&mut self, session: &mut Session) -> Stage {
        let (head, frame_left) = (&self.begun[..], self.frame_left);
        let (length, wanted) = match head {
            [0xff, b'S', b'M', b'B', ..] if head.len() >= v1::HEADER_BYTES => {
                (frame_left, v1::head_bytes(head))
            }
            [0xfe, b'S', b'M', b'B', ..] if head.len() >= v2::HEADER_BYTES => {
                (v2::length(head, frame_left), v2::head_bytes(head))
            }
            // It is encrypted or compressed.
            [0xfc | 0xfd, b'S', b'M', b'B', ..] => (frame_left, 0),
            _ => return self.give_up_frame(session),
        };
        let wanted = wanted.min(length);
        if head.len() < wanted.min(HEAD_LIMIT) {
            return Stage::Head(wanted.min(HEAD_LIMIT));
        }
        session.counters.app_limit_hits += u64::from(wanted > HEAD_LIMIT);
        match head[0] {
            0xff => v1::read(session, self.direction, head, length),
            0xfe => v2::read(session, self.direction, head, length),
            _ => {}
        }
        let tail = length - head.len();
        self.frame_left -= length;
        self.begun.clear();
        self.begun.shrink_to(512);
        Stage::Tail(tail)
    }

    fn end_message(&mut self, session: &mut Session) -> Stage {
        session.end_message(self.direction);
        self.next_message()
    }

    fn give_up_frame(&mut self, session: &mut Session) -> Stage {
        session.report(self.direction, Odd::MalformedData);
        self.lose(session)
    }

    fn lose(&mut self, session: &mut Session) -> Stage {
        session.pipes.lose(self.direction);
        (self.begun, self.frame_left) = (Vec::new(), 0);
        Stage::Lost(0)
    }

    pub fn gap(&mut self, mut length: u64, session: &mut Session) {
        if let Stage::Tail(left) = self.stage {
            let missed = length.min(left as u64) as usize;
            session.miss_data(self.direction, missed);
            length -= missed as u64;
            self.stage =
                if missed == left { self.end_message(session) } else { Stage::Tail(left - missed) };
        }
        if length > 0 {
            self.stage = self.lose(session);
        }
    }

    /// How many bytes are left behind the head of the message under way.
    pub fn unread(&self) -> usize {
        if let Stage::Tail(left) = self.stage { left } else { 0 }
    }

    pub fn is_hopeless(&self) -> bool {
        matches!(self.stage, Stage::Lost(searched) if searched > SEEKING_LIMIT)
    }

    pub fn memory(&self) -> usize {
        self.begun.capacity()
    }
}
