//! What raw signatures have made of one direction of a stream so far.
//!
//! A rule is *watched* from the moment that its trigger turns up until no further byte can complete
//! it. Only a trigger starts a watch, and the kernel finds every trigger. So it can pass the
//! segments of a side that has no watch, as long as it keeps their last bytes for the next one.

use std::time::Duration;

use crate::detector::RuleId;

/// How far a rule looks from its trigger in any case, and into earlier messages.
pub const NEAR: u64 = 4_096;

/// How far it looks within one message.
pub const FAR: u64 = 65_535;

/// Suricata inspects a stream in chunks of this size, and a rule alerts once in each.
pub const CHUNK: u64 = 2_560;

/// After this long a rule alerts again, even within a chunk.
const QUIET_TIME: Duration = Duration::from_secs(5);

const MOST_MARKS: usize = 64;

#[derive(Clone, Copy)]
pub struct Watched {
    pub rule: RuleId,
    /// Where it starts to read.
    pub floor: u64,
    /// Where the message with its latest trigger began.
    pub message_start: u64,
    /// Where the stream ended when its trigger last turned up.
    pub last: u64,
    /// No byte from here on can complete it.
    pub until: u64,
    /// It is forgotten when the next message begins.
    pub ends_with_message: bool,
    /// It is a rule on transactions, which has bytes only as long as the parser wants them.
    pub is_for_parser: bool,
    /// The operation with a content that is nowhere in the bytes so far.
    pub lacks: Option<usize>,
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

/// The rules for which bytes that have been searched are to be searched again.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stale {
    #[default]
    None,
    /// A flow bit or counter has changed, so those that test one.
    WithState,
    /// The rules have changed.
    All,
}

#[derive(Default)]
pub struct Watch {
    pub stale: Stale,
    /// Where this side began to send after the other had, or after the [`Self::boundary`].
    pub message_start: u64,
    /// Where the last message ended, according to the flow's parser.
    pub boundary: u64,
    /// In the order of the rules.
    pub watched: Vec<Watched>,
    /// Oldest first.
    marks: Vec<Mark>,
}

impl Watch {
    /// The earliest byte that a rule with this window can see from a trigger at an offset.
    pub fn horizon(&self, offset: u64, window: u64) -> u64 {
        offset.saturating_sub(window).max(self.message_start.min(offset).saturating_sub(NEAR))
    }

    /// The first byte that some rule may still ask for, if the stream goes on at an offset.
    pub fn first_needed(&self, offset: u64, window: u64) -> u64 {
        let floors = self.watched.iter().filter(|it| !it.is_for_parser).map(|it| it.floor);
        floors.fold(self.horizon(offset, window), u64::min)
    }

    /// Starts a watch, or renews one, which then reads from `earliest` on at the most.
    pub fn add(&mut self, new: Watched, earliest: u64) {
        match self.watched.binary_search_by_key(&new.rule, |it| it.rule) {
            Ok(place) => {
                let old = &mut self.watched[place];
                *old = Watched {
                    floor: old.floor.max(earliest).min(new.floor),
                    lacks: old.lacks.filter(|_| old.floor <= new.floor),
                    undecided_since: old.undecided_since,
                    ..new
                };
            }
            Err(place) => self.watched.insert(place, new),
        }
    }

    pub fn find(&mut self, rule: RuleId) -> Option<&mut Watched> {
        let place = self.watched.binary_search_by_key(&rule, |it| it.rule).ok()?;
        Some(&mut self.watched[place])
    }

    pub fn remove(&mut self, rule: RuleId) {
        if let Ok(place) = self.watched.binary_search_by_key(&rule, |it| it.rule) {
            self.watched.remove(place);
        }
    }

    /// Whether some rule waits for this side's next bytes.
    pub fn is_waiting(&self) -> bool {
        self.watched.iter().any(|watched| !watched.is_for_parser)
    }

    pub fn is_undecided(&self) -> bool {
        self.watched.iter().any(|watched| watched.undecided_since.is_some())
    }

    /// Forgets the rules that have had no turn, and whose triggers are too far from this offset.
    pub fn slide(&mut self, fresh: u64) {
        self.watched
            .retain(|it| it.undecided_since.is_some() || fresh < it.until.max(it.last + NEAR));
    }

    pub fn begin_message(&mut self, offset: u64) {
        self.message_start = offset;
        self.watched.retain(|it| !it.ends_with_message && offset < it.last + NEAR);
    }

    pub fn set_boundary(&mut self, offset: u64) {
        (self.boundary, self.message_start) = (offset, offset);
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
            offset <= self.boundary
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
        self.stale = Stale::All;
    }

    pub fn memory(&self) -> usize {
        self.watched.capacity() * size_of::<Watched>() + self.marks.capacity() * size_of::<Mark>()
    }

    pub fn free(&mut self) {
        (self.watched, self.marks) = Default::default();
    }
}
