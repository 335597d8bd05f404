//! What raw signatures have made of one direction of a stream so far.
//!
//! A rule is *watched* from the moment that its pattern turns up until the pattern has left the
//! window, since the rest of the rule may be in segments still to come.

use std::time::Duration;

use crate::detector::RuleId;

/// How far before a segment a rule can look.
pub const WINDOW: u64 = 4_096;

/// Suricata inspects a stream in chunks of this size, and a rule alerts once in each.
pub const CHUNK: u64 = 2_560;

/// The most bytes by which undecided matches can hold the window back. No one packet is as long.
const LONGEST_HOLD: u64 = 128 << 10;

/// After this long a rule alerts again, even within a chunk.
const QUIET_TIME: Duration = Duration::from_secs(5);

const MOST_MARKS: usize = 64;

pub struct Watched {
    pub rule: RuleId,
    /// Where its pattern first started.
    pub first: u64,
    /// Where the stream ended when its pattern last turned up.
    pub last: u64,
    /// It is forgotten when the next message begins.
    pub ends_with_message: bool,
    /// It has matched since the stream ended here, but more bytes may undo that.
    pub undecided_since: Option<u64>,
}

/// A rule's latest match.
struct Mark {
    key: u64,
    /// The rule has no more use for the bytes before this.
    consumed: u64,
    /// Where the stream ended, and the time, when it last alerted.
    reported: Option<(u64, Duration)>,
}

#[derive(Default)]
pub struct Watch {
    /// The bytes before this have been given to the parser and searched.
    pub delivered: u64,
    /// The rules have changed, so the window has to be searched again.
    pub is_stale: bool,
    pub window_start: u64,
    /// Where this side began to send after the other had, or after the fence.
    pub message_start: u64,
    /// Where the last message ended, according to the flow's parser.
    pub fence: u64,
    /// In the order of the rules.
    pub watched: Vec<Watched>,
    /// Oldest first.
    marks: Vec<Mark>,
}

impl Watch {
    pub fn add(&mut self, watched: Watched) {
        match self.watched.binary_search_by_key(&watched.rule, |it| it.rule) {
            Ok(place) => self.watched[place].last = watched.last,
            Err(place) => self.watched.insert(place, watched),
        }
    }

    pub fn find(&mut self, rule: RuleId) -> Option<&mut Watched> {
        let place = self.watched.binary_search_by_key(&rule, |it| it.rule).ok()?;
        Some(&mut self.watched[place])
    }

    pub fn remove(&mut self, rule: RuleId) {
        self.watched.retain(|watched| watched.rule != rule);
    }

    pub fn is_undecided(&self) -> bool {
        self.watched.iter().any(|watched| watched.undecided_since.is_some())
    }

    /// Moves the window on for new bytes at an offset.
    pub fn slide(&mut self, fresh: u64) {
        if !self.is_undecided() {
            self.window_start = self.window_start.max(fresh.saturating_sub(WINDOW));
            self.watched.retain(|watched| watched.last > self.window_start);
        }
    }

    /// Whether the undecided matches must be decided now. They can take turns without end.
    pub fn is_overdue(&self, fresh: u64) -> bool {
        fresh.saturating_sub(self.window_start) > LONGEST_HOLD
    }

    pub fn begin_message(&mut self, offset: u64) {
        self.message_start = offset;
        self.watched.retain(|watched| !watched.ends_with_message);
    }

    pub fn set_fence(&mut self, offset: u64) {
        (self.fence, self.message_start) = (offset, offset);
        self.watched.clear();
    }

    pub fn consumed(&self, key: u64) -> u64 {
        self.marks.iter().find(|mark| mark.key == key).map_or(0, |mark| mark.consumed)
    }

    /// Records a match that ends at an offset, and says whether it is the first of its chunk.
    pub fn mark(&mut self, key: u64, end: u64, fresh: u64, now: Duration) -> bool {
        let mut mark = match self.marks.iter().position(|mark| mark.key == key) {
            Some(place) => self.marks.remove(place),
            None => Mark { key, consumed: 0, reported: None },
        };
        let is_first = mark.reported.is_none_or(|(offset, time)| {
            offset <= self.fence
                || offset + CHUNK <= fresh
                || now.saturating_sub(time) >= QUIET_TIME
        });
        if is_first {
            mark.reported = Some((end, now));
        }
        mark.consumed = mark.consumed.max(end);
        if self.marks.len() == MOST_MARKS {
            self.marks.remove(0);
        }
        self.marks.push(mark);
        is_first
    }

    pub fn forget_rules(&mut self) {
        self.watched.clear();
        self.is_stale = true;
    }

    pub fn memory(&self) -> usize {
        self.watched.capacity() * size_of::<Watched>() + self.marks.capacity() * size_of::<Mark>()
    }

    pub fn free(&mut self) {
        (self.watched, self.marks) = Default::default();
    }
}
