//! What a flow holds, and how it lets go of it.

use super::{Flow, Half, Verdict};
use crate::Counters;

/// What flows hold memory for.
#[derive(Clone, Copy)]
pub enum Pool {
    Streams,
    Parsers,
}

impl Half {
    fn memory(&self) -> usize {
        self.stream.memory() + self.watch.memory()
    }

    fn free(&mut self) {
        self.stream.free();
        self.watch.free();
    }

    /// Whether no rule will look at its bytes again, since their message or stream has ended.
    fn is_spent(&self) -> bool {
        let Self { stream, watch } = self;
        !stream.has_hole()
            && watch.watched.is_empty()
            && (watch.fence == stream.next() || stream.is_finished())
    }
}

impl Flow {
    fn halves(&mut self) -> impl Iterator<Item = &mut Half> {
        self.connection.iter_mut().flat_map(|connection| &mut connection.halves)
    }

    fn own_memory(&self, pool: Pool) -> usize {
        match pool {
            Pool::Streams => {
                self.connection.iter().flat_map(|it| &it.halves).map(Half::memory).sum()
            }
            Pool::Parsers => self.application.memory(),
        }
    }

    pub(super) fn memory(&self, pool: Pool) -> usize {
        self.own_memory(pool) + self.rival.as_ref().map_or(0, |rival| rival.memory(pool))
    }

    /// For a flow that is inspected no further.
    pub fn free(&mut self, pool: Pool) {
        match pool {
            Pool::Streams => self.halves().for_each(Half::free),
            Pool::Parsers => self.application.abandon(),
        }
    }

    /// Frees the spent bytes that their receiver has. Until then a retransmission is compared with them.
    pub fn free_delivered(&mut self) {
        let is_over = self.halves().all(|half| half.stream.is_finished());
        for half in self.halves().filter(|half| half.stream.is_acknowledged()) {
            if is_over || half.is_spent() {
                half.stream.free();
                half.watch.watched = Vec::new();
            }
        }
    }

    /// Frees all that no signature needs.
    pub(super) fn free_spare(&mut self) {
        let is_over = self.connection.as_ref().is_some_and(|it| it.is_closed());
        let is_over = is_over && !self.is_waiting();
        let is_spare = |half: &&mut Half| half.is_spent() || (is_over && !half.stream.has_hole());
        self.halves().filter(is_spare).for_each(Half::free);
        self.application.free_if_idle();
        self.rival.iter_mut().for_each(|rival| rival.free_spare());
    }

    /// Frees the rest too, so that the messages under way are not inspected in full.
    pub(super) fn evict(&mut self, fails_closed: bool, counters: &mut Counters) {
        let [streams, parsers] = [Pool::Streams, Pool::Parsers].map(|it| self.own_memory(it) > 0);
        counters.stream_cap_hits += u64::from(streams);
        counters.app_cap_hits += u64::from(parsers);
        if (streams || parsers) && fails_closed && self.parties.is_inline() && self.is_inspected() {
            self.verdict = Verdict::Drop;
        }
        self.free(Pool::Streams);
        self.application.start_over();
        self.rival.iter_mut().for_each(|rival| rival.evict(fails_closed, counters));
    }
}
