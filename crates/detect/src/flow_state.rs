//! What signatures remember of one flow, and which of its bytes they still need.

use sanitizer_flows::{Flow, Pool, Stream};
use sanitizer_protocols::{Direction, Parsing, Recognition, Update};
use sanitizer_signatures::state;

use crate::Detector;
use crate::review::Reviews;
use crate::variables::Variables;
use crate::watch::{FAR, NEAR, Watch};

/// The arrays are by end.
#[derive(Default)]
pub struct DetectionState {
    /// That of the detector whose rules it names.
    generation: Option<u32>,
    pub variables: Variables,
    /// The rules on addresses alone have had a packet.
    pub(crate) was_introduced: [bool; 2],
    /// The rules on the application protocol alone have had a packet with this recognition.
    pub(crate) was_recognised: [Recognition; 2],
    pub(crate) watches: [Watch; 2],
    pub(crate) reviews: Reviews,
}

impl DetectionState {
    /// For a connection that goes on between the same ends with other numbers.
    pub fn continued(&self) -> Self {
        Self { was_introduced: self.was_introduced, ..Self::default() }
    }

    pub fn memory(&self, pool: Pool) -> usize {
        match pool {
            Pool::Streams => self.watches.iter().map(Watch::memory).sum(),
            Pool::Parsers => self.reviews.memory(),
        }
    }

    /// Whether a rule has matched what an end has sent, but more bytes may undo that.
    pub fn is_undecided(&self, end: usize) -> bool {
        self.watches[end].is_undecided()
    }

    /// Whether some rule waits for an end's next bytes.
    pub fn awaits_bytes(&self, end: usize) -> bool {
        self.watches[end].is_waiting()
    }

    /// The offset at which an end's latest message began.
    pub fn message_start(&self, end: usize) -> u64 {
        self.watches[end].message_start
    }

    /// The [mask](state::mask) of its flow bits and counters that some rule on raw packets requires.
    pub fn required_variables(&self, detector: &Detector) -> u64 {
        let keys = self.variables.keys().filter(|it| detector.required_variables.contains(it));
        state::mask(keys.copied().filter(|&key| detector.is_gate_open(key, &self.variables)))
    }

    /// The bits in such a mask for the sides whose first packet some rule waits for.
    pub fn awaited_first_packets(&self, flow: &Flow, detector: &Detector) -> u64 {
        let ends = (0..2).filter(|&end| detector.awaits_first_packets && !self.was_introduced[end]);
        ends.fold(0, |mask, end| mask | state::awaiting_first(flow.parties.direction(end)))
    }

    /// Takes note of what a parser has changed. Returns whether there is news in this direction.
    pub fn note_updates(
        &mut self,
        parsing: &Parsing,
        updates: &[Update],
        direction: Direction,
    ) -> bool {
        self.reviews.open(parsing, updates);
        self.reviews.has_news(parsing, direction)
    }

    /// The parser is gone, and its transactions with it.
    pub fn forget_transactions(&mut self) {
        self.reviews = Reviews::default();
        self.variables.forget_transactions();
    }

    /// Lets go of what names rules by their place in a detector, or depends on who the client is.
    pub fn forget_rules(&mut self) {
        self.watches.iter_mut().for_each(Watch::forget_rules);
        self.reviews.forget_rules();
    }

    pub(crate) fn keep_up_with(&mut self, generation: u32) {
        if self.generation.replace(generation).is_some_and(|old| old != generation) {
            self.forget_rules();
        }
    }

    /// The streams that are empty have begun anew.
    pub fn restart(&mut self, flow: &Flow) {
        self.forget_rules();
        for (watch, stream) in self.watches.iter_mut().zip(flow.streams()) {
            if stream.next() == 0 {
                *watch = Watch::default();
            }
        }
    }

    /// An end has begun to send at this offset, after the other had.
    pub fn begin_message(&mut self, end: usize, offset: u64) {
        self.watches[end].begin_message(offset);
    }

    /// No rule on an end's raw stream is to see across this offset.
    pub fn set_boundary(&mut self, end: usize, offset: u64) {
        self.watches[end].set_boundary(offset);
    }

    /// Has an end's next segment compared with those earlier bytes that a rule could see, which are
    /// the same whatever the kernel has bypassed.
    pub fn limit_comparison(&self, flow: &mut Flow, end: usize) {
        let Some(connection) = &mut flow.connection else { return };
        let window = if connection.speaker == Some(end) { FAR } else { NEAR };
        let stream = &mut connection.streams[end];
        stream.compare_from(self.watches[end].horizon(stream.next(), window));
    }

    /// Frees the bytes of an end's finished message that its next one cannot see.
    pub fn free_message(&self, flow: &mut Flow, end: usize) {
        if let Some(stream) = flow.streams_mut().get_mut(end) {
            stream.forget_before(self.watches[end].first_needed(stream.next(), NEAR));
        }
    }

    /// Frees the spent bytes that their receiver has. Until then a retransmission is compared with them.
    pub fn free_acknowledged(&mut self, flow: &mut Flow) {
        let is_over = flow.streams().iter().all(Stream::is_finished);
        for (stream, watch) in flow.streams_mut().iter_mut().zip(&mut self.watches) {
            if stream.is_acknowledged() && (is_over || is_spent(stream, watch)) {
                stream.free();
                watch.watched = Vec::new();
            }
        }
    }

    /// Frees all that no rule needs. With `is_over`, no more bytes are expected.
    pub fn free_spare(&mut self, flow: &mut Flow, is_over: bool) {
        for (stream, watch) in flow.streams_mut().iter_mut().zip(&mut self.watches) {
            if is_spent(stream, watch) || (is_over && !stream.has_hole()) {
                stream.free();
                watch.free();
            }
        }
    }

    /// Lets go of all that the signatures would need, in a flow that only its parser still follows.
    pub fn look_away(&mut self, flow: &mut Flow) {
        self.reviews = Reviews::default();
        for stream in flow.streams_mut() {
            stream.forget_before(stream.next().saturating_sub(NEAR));
        }
    }

    /// The streams have lost their bytes.
    pub fn free_watches(&mut self) {
        self.watches.iter_mut().for_each(Watch::free);
    }
}

/// Whether no rule will look at a stream's bytes again, since their message or the stream has ended.
fn is_spent(stream: &Stream, watch: &Watch) -> bool {
    !stream.has_hole()
        && watch.watched.is_empty()
        && (watch.boundary == stream.next() || stream.is_finished())
}
