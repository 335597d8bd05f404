//! Finds the messages again in a stream whose framing was lost, or no longer followed.

use super::exchange::Exchange;
use super::framing::Framing;
use super::message::{Message, Stage};
use super::{Http, Stream, seek};
use crate::Direction::{self, ToClient, ToServer};
use crate::{Batch, Counters, Parser, Status};

/// How much of a chunked or lost response is followed in any case. It is Suricata's reassembly depth.
const FOLLOWED_BYTES: u64 = 1 << 20;

impl Http {
    /// Reads or skips a piece as far as it takes to find the stream's place again. Returns the rest,
    /// or `None` if the stream is still lost.
    pub(super) fn recover<'a>(
        &mut self,
        direction: Direction,
        mut data: &'a [u8],
        batch: Batch,
        counters: &mut Counters,
    ) -> Option<&'a [u8]> {
        if direction == ToServer && std::mem::take(&mut self.streams[ToClient.index()].is_skipped) {
            self.lose(ToClient, false, counters);
        }
        self.streams[1 - direction.index()].has_turn = true;
        let has_turn = std::mem::take(&mut self.streams[direction.index()].has_turn);
        // So many bytes belong to the line at which the stream has just gone on.
        let mut known = 0;
        if self.streams[direction.index()].is_lost {
            let Some(start) = self.find_again(direction, data, has_turn) else {
                self.streams[direction.index()].sought += data.len() as u64;
                if direction == ToClient && self.hears_both_sides {
                    self.stop_seeking();
                }
                return None;
            };
            (data, known) = (&data[start..], 1);
        }
        while let Some(start) = self.better_guess(direction, &data[known..]) {
            let length = known + start;
            let unread = self.read(direction, &data[..length], batch, counters);
            (data, known) = (&data[length - unread..], 1);
            if unread > 0 || self.status != Status::Parsing {
                break;
            }
            let is_guess = direction == ToClient && !self.is_between_messages(direction);
            self.end_message(direction, counters);
            self.streams[direction.index()].is_guess = is_guess;
        }
        Some(data)
    }

    /// The kernel can pass a body unseen up to a given byte, but cannot follow its chunks. That is
    /// not needed while no request waits for the next response.
    pub(super) fn stop_following_chunks(&mut self) {
        let is_last = self.next_to_answer == self.next_id && self.is_between_messages(ToServer);
        let Some(Exchange { response, .. }) = is_last.then(|| self.current(ToClient)).flatten()
        else {
            return;
        };
        if let Some(Framing::Chunked(_)) = response.uninspected_rest()
            && response.body.length >= FOLLOWED_BYTES
        {
            response.stage = Stage::Body(Framing::UntilClose);
            self.streams[ToClient.index()].is_skipped = true;
        }
    }

    /// Lets the kernel bypass a lost response while no request waits for the next one.
    fn stop_seeking(&mut self) {
        let Stream { sought, has_lost_head, .. } = self.streams[ToClient.index()];
        // The lost response's own request still waits, unless a gap has ended that.
        let is_own_waiting = has_lost_head && !self.has_lost_boundary;
        let is_last = self.next_id - self.next_to_answer <= is_own_waiting.into();
        if sought >= FOLLOWED_BYTES && is_last && !self.is_in_message(ToServer) {
            for position in 0..self.exchanges.len() {
                self.exchanges.change(position).response.finish();
            }
            self.next_to_answer = self.next_id;
            self.streams[ToClient.index()].is_skipped = true;
        }
    }

    /// A gap has come where the head of a response was due. The next one is not for that request.
    pub(super) fn lose_response(&mut self) {
        let position = self.exchanges.position(self.next_to_answer);
        if self.exchanges.at(position).is_some_and(|oldest| !oldest.is_answered()) {
            let oldest = self.exchanges.change(position);
            oldest.response.finish();
            (self.next_to_answer, self.has_lost_boundary) = (oldest.id + 1, true);
        }
    }

    pub(super) fn lose(
        &mut self,
        direction: Direction,
        has_lost_head: bool,
        counters: &mut Counters,
    ) {
        self.end_message(direction, counters);
        let stream = &mut self.streams[direction.index()];
        (stream.is_lost, stream.sought, stream.has_lost_head) = (true, 0, has_lost_head);
    }

    /// Where a lost stream goes on in its next bytes, if it does.
    fn find_again(&mut self, direction: Direction, data: &[u8], has_turn: bool) -> Option<usize> {
        let stream = &mut self.streams[direction.index()];
        let start = match stream.is_skipped {
            true => seek::first_line(direction, data)?,
            false => seek::next_message(direction, data)?,
        };
        stream.is_guess = match direction {
            ToServer => seek::first_line(direction, &data[start..]) != Some(0),
            ToClient => !has_turn || start > 0 || stream.is_skipped,
        };
        (stream.is_lost, stream.is_skipped) = (false, false);
        Some(start)
    }

    /// Where a first line shows that a guess may have been wrong.
    fn better_guess(&mut self, direction: Direction, data: &[u8]) -> Option<usize> {
        let has_version = |it: &Message| it.head.word(2).is_some_and(|it| it.starts_with(b"HTTP/"));
        let is_proven = direction == ToServer && self.latest(direction).is_some_and(has_version);
        let stream = &mut self.streams[direction.index()];
        stream.is_guess &= !is_proven;
        stream.is_guess.then(|| seek::first_line(direction, data))?
    }
}
