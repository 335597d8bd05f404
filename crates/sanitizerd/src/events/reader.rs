//! A place in the history. Nothing is queued for a reader: one that lags is told what it missed.

use std::borrow::Cow;
use std::sync::Arc;

use sanitizer_api::parts::PART_BYTES;
use tokio::sync::watch;

use super::chunk::{self, Batch};
use super::entry::Header;
use super::eve;
use super::filter::Filter;
use super::history::History;
use super::position::{Lane, Missed, Position, Runs};

/// What a client asks for.
#[derive(Default)]
pub struct Query {
    pub filter: Filter,
    /// Where to go on. Without it, the reader starts with the `last` events that fit.
    pub after: Option<Position>,
    pub last: usize,
    pub follow: bool,
    pub may_see_payloads: bool,
}

/// An event, as its reader may see it.
pub struct Found<'a> {
    pub position: Position,
    pub header: Header<'a>,
    pub eve_json: String,
}

pub struct Reader {
    history: watch::Receiver<History>,
    runs: Arc<Runs>,
    filter: Filter,
    may_see_payloads: bool,
    position: Position,
    /// `None` if it follows.
    end: Option<Position>,
    /// Since the last [`Self::take`].
    missed: Missed,
}

impl Reader {
    /// It may go through the whole history.
    pub(super) fn new(history: watch::Receiver<History>, runs: Arc<Runs>, query: Query) -> Self {
        let Query { filter, after, last, follow, may_see_payloads } = query;
        let head = history.borrow().head;
        let (position, end, missed) = (head, (!follow).then_some(head), Missed::default());
        let mut reader = Self { history, runs, filter, may_see_payloads, position, end, missed };
        match after {
            Some(cursor) if reader.runs.include(cursor, head) => reader.position = cursor,
            // Nothing tells which of the events its client has seen, or which it has missed.
            Some(_) => {
                reader.go_back(usize::MAX);
                reader.missed.has_gap = true;
            }
            None if last > 0 => reader.go_back(last),
            None => {}
        }
        reader
    }

    /// Moves in front of the last `count` events that fit.
    fn go_back(&mut self, count: usize) {
        let (kept, _) = self.chunks_after(Position::default(), usize::MAX);
        let mut starts = Vec::new();
        for lane in Lane::ALL {
            let before = starts.len();
            for chunk in kept[lane].iter().rev() {
                if starts.len() - before >= count {
                    break;
                }
                let past =
                    chunk.entries().filter(|it| it.position.order() <= self.position.order());
                starts.extend(past.filter(|it| self.filter.fits(it)).map(|it| it.start()));
            }
        }
        starts.sort_unstable_by_key(|start| start.order());
        self.position = *starts.get(starts.len().saturating_sub(count)).unwrap_or(&self.position);
    }

    /// About `bytes` of each lane that is wanted, and the position up to which they are all that is
    /// kept. The history is not locked while they are read.
    fn chunks_after(&self, position: Position, bytes: usize) -> (Batch, Position) {
        let history = self.history.borrow();
        let mut limit = self.end.unwrap_or(history.head);
        let batch = Batch::from_fn(|lane| {
            let wanted = history.after(lane, position).take_while(|_| self.filter.covers(lane));
            let chunks = chunk::first_of(wanted, bytes);
            if let Some(last) = chunks.last()
                && last.end.order() < limit.order()
                && history.after(lane, last.end).next().is_some()
            {
                limit = last.end;
            }
            chunks
        });
        (batch, limit)
    }

    /// Reads on for a message's worth at most. Returns the events that fit, and what is missing
    /// before and among them.
    pub fn take<T>(&mut self, mut convert: impl FnMut(Found) -> T) -> (Vec<T>, Missed) {
        let (from, mut found, mut bytes) = (self.position, Vec::new(), 0);
        let (batch, mut limit) = self.chunks_after(from, PART_BYTES);
        for entry in batch.entries().skip_while(|entry| entry.position.order() <= from.order()) {
            if entry.position.order() > limit.order() {
                break;
            }
            if bytes >= PART_BYTES {
                limit = self.position;
                break;
            }
            self.runs.add_between(self.position, entry.start(), &mut self.missed);
            self.position = entry.position;
            if self.filter.fits(&entry) {
                let line = String::from_utf8_lossy(entry.line.trim_ascii_end());
                let line = if self.may_see_payloads { line } else { eve::without_payloads(line) };
                let eve_json = Cow::into_owned(line);
                bytes += entry.line.len();
                found.push(convert(Found {
                    position: entry.position,
                    header: entry.header(),
                    eve_json,
                }));
            }
        }
        self.runs.add_between(self.position, limit, &mut self.missed);
        self.position = limit;

        let mut missed = std::mem::take(&mut self.missed);
        for lane in Lane::ALL.into_iter().filter(|&lane| !self.filter.covers(lane)) {
            missed.counts[lane] = 0;
        }
        (found, missed)
    }

    /// The place behind all that has been taken.
    pub fn position(&self) -> Position {
        self.position
    }

    /// Whether it does not follow, and has taken everything.
    pub fn is_done(&self) -> bool {
        self.end.is_some_and(|end| self.position.order() >= end.order())
    }

    /// Waits until there is more to take. Returns false if there never will be.
    pub async fn has_more(&mut self) -> bool {
        let read = self.position.order();
        !self.is_done() && self.history.wait_for(|it| it.head.order() > read).await.is_ok()
    }
}
