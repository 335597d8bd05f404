//! Which transaction a frame belongs to, and when that ends.

use std::collections::{BTreeMap, VecDeque};

use super::Odd;
use super::stream::Stream;
use crate::Direction;
use crate::support::queue::Queue;
use crate::{Counters, Needs};

/// The most streams that are open at once. Beyond it one is closed.
const STREAM_LIMIT: usize = 256;

/// How many of those that were reset last stay open, for the frames that were on their way.
const RESET_LIMIT: usize = 16;

#[derive(Default)]
pub(super) struct Streams {
    pub queue: Queue<Stream>,
    /// The ids of the open ones, by their numbers.
    open: BTreeMap<u32, u64>,
    /// The highest number that the server, and that the client, has sent fields on first.
    highest: [u32; 2],
    /// The numbers of those that were reset last, oldest first.
    reset: VecDeque<u32>,
    /// By direction.
    has_ended: [bool; 2],
    pub inline: bool,
    pub needs: Needs,
    /// One has had a DNS message.
    pub has_dns: bool,
}

impl Streams {
    pub fn find(&self, number: u32) -> Option<&Stream> {
        self.queue.find(*self.open.get(&number)?)
    }

    /// Whether a number has been used, or passed over.
    pub fn is_spent(&self, number: u32) -> bool {
        number <= self.highest[number as usize % 2]
    }

    pub fn spend(&mut self, number: u32) {
        let highest = &mut self.highest[number as usize % 2];
        *highest = number.max(*highest);
    }

    /// Whether a number is that of an open stream, or of one that a client would open soon.
    pub fn is_expected(&self, number: u32) -> bool {
        let is_next =
            number % 2 == 1 && number.wrapping_sub(self.highest[1]) <= STREAM_LIMIT as u32;
        is_next || self.open.contains_key(&number)
    }

    pub fn numbers(&self) -> Vec<u32> {
        self.open.keys().copied().collect()
    }

    /// Changes a stream if it is open, and closes it once both sides have ended.
    pub fn change(&mut self, number: u32, change: impl FnOnce(&mut Stream)) {
        let Some(stream) = self.open.get(&number).and_then(|&id| self.queue.find_mut(id)) else {
            return;
        };
        change(stream);
        stream.is_closed = stream.sides.iter().all(|side| side.has_ended);
        let (is_closed, has_dns) = (stream.is_closed, stream.dns().is_some());
        self.has_dns |= has_dns;
        if is_closed {
            self.open.remove(&number);
        }
    }

    pub fn close(&mut self, number: u32) {
        self.change(number, |stream| stream.sides.iter_mut().for_each(|side| side.end(false)));
    }

    /// An end has reset a stream.
    pub fn reset(&mut self, number: u32, direction: Direction) {
        self.change(number, |stream| {
            stream.side(direction).end(false);
            stream.side(direction.opposite()).show_body();
        });
        if self.open.contains_key(&number) && !self.reset.contains(&number) {
            self.reset.push_back(number);
        }
        if self.reset.len() > RESET_LIMIT {
            self.reset.pop_front().inspect(|&oldest| self.close(oldest));
        }
    }

    /// An end has closed the connection.
    pub fn end(&mut self, direction: Direction) {
        self.has_ended[direction.index()] = true;
        for number in self.numbers() {
            self.change(number, |stream| stream.side(direction).end(false));
        }
    }

    /// Changes a stream if it is open, or else makes a transaction of this change alone.
    pub fn change_or_add(
        &mut self,
        number: u32,
        counters: &mut Counters,
        change: impl FnOnce(&mut Stream),
    ) {
        if number != 0 && self.open.contains_key(&number) {
            return self.change(number, change);
        }
        let stream =
            self.queue.begin(counters, |id| Stream::new(id, number, self.inline, self.needs));
        change(stream);
        stream.is_closed = true;
    }

    /// Sees to it that a stream is open for a part of a message that goes this way.
    pub fn open_for_message(&mut self, number: u32, direction: Direction, counters: &mut Counters) {
        let has_ended = self.find(number).map(|it| it.sides[direction.index()].has_ended);
        if has_ended == Some(false) {
            return;
        }
        // What comes too late is inspected all the same, but gets no answer.
        let is_late = self.is_spent(number);
        self.close(number);
        let stream = self.open(number, direction, counters);
        stream.side(direction.opposite()).has_ended |= is_late;
        stream.side(direction).anomalies.add_if(has_ended == Some(true), Odd::StreamIdReuse);
    }

    pub fn open(
        &mut self,
        number: u32,
        direction: Direction,
        counters: &mut Counters,
    ) -> &mut Stream {
        let is_crowded = self.open.len() >= STREAM_LIMIT && self.make_room();
        counters.app_limit_hits += u64::from(is_crowded);
        let (peer, stream) = (
            direction.opposite(),
            self.queue.begin(counters, |id| Stream::new(id, number, self.inline, self.needs)),
        );
        self.open.insert(number, stream.id);
        stream.side(peer).has_ended = self.has_ended[peer.index()];
        stream.side(direction).anomalies.add_if(is_crowded, Odd::TooManyStreams);
        stream
    }

    /// Closes the oldest stream that is reset or has no head, or else the oldest. Returns whether
    /// that was in use.
    fn make_room(&mut self) -> bool {
        let streams = self.open.values().filter_map(|&id| self.queue.find(id));
        let ranked = streams.map(|stream| {
            let mut messages = Direction::BOTH.into_iter().filter_map(|it| stream.message(it));
            let has_head = messages.any(|message| message.head.is_some());
            (has_head && !self.reset.contains(&stream.number), stream.id, stream.number)
        });
        let Some((is_in_use, _, number)) = ranked.min() else { return false };
        self.close(number);
        is_in_use
    }

    pub fn memory(&self) -> usize {
        self.queue.memory() + 2 * self.open.len() * size_of::<(u32, u64)>()
    }
}
