//! Recognises what a flow speaks, and feeds its parser.

use sanitizer_signatures::{AppProtocol, Direction};

use super::doubt::{Doubt, Finding, is_credible};
use super::opening::Opening;
use super::{Parsing, Parties, Pending, Review};
use crate::app::{Context, Detection, Parser, Status, Transport, can_resume};
use crate::facts::Recognition;

/// In a flow that was picked up, the start of a message is looked for in so many bytes after each
/// side's first, and for as long as only one has spoken. A side that only begins to send after the other has is at one.
const SEEKING_BYTES: u64 = 16 << 10;

#[derive(Default)]
pub struct Application {
    pub recognition: Recognition,
    /// The end that has not yet answered the bytes by which the protocol was recognised.
    pub unconfirmed_by: Option<usize>,
    pub is_encrypted: bool,
    stage: Stage,
    /// Present if the flow was picked up: in how many more bytes a message is looked for.
    seeking: Option<u64>,
    doubt: Option<Box<Doubt>>,
}

enum Stage {
    /// By end.
    Detecting([Opening; 2]),
    Parsing(Parsing),
    /// The parser has been freed, and another goes on at the next message. With `is_lost`, the next
    /// bytes may be the rest of an earlier one.
    Paused {
        protocol: AppProtocol,
        is_lost: bool,
    },
    Over,
}

impl Default for Stage {
    fn default() -> Self {
        Self::Detecting(Default::default())
    }
}

impl Application {
    pub fn parsing(&mut self) -> Option<&mut Parsing> {
        match &mut self.stage {
            Stage::Parsing(parsing) => Some(parsing),
            _ => None,
        }
    }

    pub fn parser(&self) -> Option<&dyn Parser> {
        match &self.stage {
            Stage::Parsing(parsing) => Some(&*parsing.parser),
            _ => None,
        }
    }

    /// Whether there is a parser that expects more bytes.
    pub fn is_open(&self) -> bool {
        matches!(&self.stage, Stage::Parsing(parsing) if parsing.closed != [true; 2])
    }

    /// How many of an end's next bytes it can do without.
    pub fn skippable(&self, parties: &Parties, end: usize) -> u64 {
        match &self.stage {
            _ if self.doubt.as_ref().is_some_and(|doubt| doubt.speaker != end) => 0,
            Stage::Detecting(openings) if parties.transport == Some(Transport::Tcp) => {
                let has_given_up = self.seeking == Some(0) && !openings[end].is_unused();
                if has_given_up { u64::MAX } else { 0 }
            }
            Stage::Parsing(parsing) => parsing.parser.skippable(parties.direction(end)),
            Stage::Paused { .. } => 0,
            Stage::Detecting(_) | Stage::Over => u64::MAX,
        }
    }

    /// Whether it wants the segments of an end in which a message starts, even if it skips others.
    pub fn is_seeking(&self, parties: &Parties, end: usize) -> bool {
        self.doubt.as_ref().is_some_and(|doubt| doubt.is_seeking(end))
            || match &self.stage {
                Stage::Detecting(openings) => {
                    let is_due = |left| left > 0 || openings[1 - end].is_unused();
                    self.seeking.is_some_and(is_due) && openings[end].is_unknown
                }
                Stage::Parsing(parsing) => parsing.parser.is_seeking(parties.direction(end)),
                Stage::Paused { is_lost, .. } => *is_lost,
                Stage::Over => false,
            }
    }

    /// Takes a datagram, or the next bytes of a stream after `lost` others.
    /// Returns whether that has changed what is known of the protocol.
    pub fn feed(
        &mut self,
        parties: &mut Parties,
        end: usize,
        (lost, data): (u64, &[u8]),
        context: &mut Context,
    ) -> bool {
        self.weigh_doubt(parties, end, (lost, data), context);
        let direction = parties.direction(end);
        if self.parsing().is_some_and(|parsing| parsing.closed[direction.index()]) {
            // The end of the stream was forged, and the parser has believed it.
            self.stage = self.paused().unwrap_or_default();
        }
        if let Stage::Paused { protocol, is_lost } = self.stage {
            self.stage = Parsing::new(protocol, parties, context).map_or(Stage::Over, |mut it| {
                Direction::BOTH
                    .into_iter()
                    .for_each(|both| it.feed(both, is_lost.into(), &[], context));
                Stage::Parsing(it)
            });
        }
        match &mut self.stage {
            Stage::Detecting(_) => return self.detect(parties, end, (lost, data), context),
            Stage::Parsing(parsing) => parsing.feed(direction, lost, data, context),
            Stage::Paused { .. } | Stage::Over => {}
        }
        false
    }

    fn weigh_doubt(
        &mut self,
        parties: &mut Parties,
        end: usize,
        piece: (u64, &[u8]),
        context: &Context,
    ) {
        let Some(mut doubt) = self.doubt.take() else { return };
        match doubt.weigh(parties, end, piece, context) {
            Finding::Open => self.doubt = Some(doubt),
            Finding::Upheld => self.is_encrypted = doubt.is_encrypted,
            Finding::Overturned => {
                (parties.client, parties.is_guess) = (doubt.client, true);
                let mut openings = <[Opening; 2]>::default();
                openings[1 - doubt.speaker] = doubt.answer;
                (self.stage, self.seeking) = (Stage::Detecting(openings), Some(SEEKING_BYTES));
            }
        }
    }

    fn detect(
        &mut self,
        parties: &mut Parties,
        end: usize,
        (lost, data): (u64, &[u8]),
        context: &mut Context,
    ) -> bool {
        let Stage::Detecting(openings) = &mut self.stage else { return false };
        let is_first_to_speak = openings[1 - end].is_unused();
        let (opening, before) = (&mut openings[end], self.recognition);
        let is_stream = parties.transport == Some(Transport::Tcp);
        if let Some(left) = self.seeking.as_mut().filter(|_| opening.is_unused()) {
            *left = SEEKING_BYTES;
        }
        let mut detection = match opening.is_unknown || lost > 0 {
            true => Detection::Unknown,
            false => opening.detect(parties, end, data, context),
        };
        if self.seeking.is_some()
            && is_first_to_speak
            && !is_credible(detection, parties, end, data, context)
        {
            detection = Detection::Unknown;
        }
        // What the kernel has passed unseen must make no difference.
        let (mut data, lost) =
            (data, if self.seeking.is_some() && opening.is_unknown { 0 } else { lost });
        if let Some(left) = self.seeking.as_mut().filter(|left| **left > 0 || is_first_to_speak) {
            *left = left.saturating_sub(data.len() as u64);
            if detection == Detection::Unknown
                && let Some((start, found)) = context.seek(parties.direction(end), data)
                && is_credible(found, parties, end, &data[start..], context)
            {
                (*opening, detection, data) = (Opening::default(), found, &data[start..]);
            }
        }
        match detection {
            Detection::Found { protocol, reversed } if !reversed || parties.is_guess => {
                let is_picked_up = self.seeking.take().is_some();
                let is_doubted = is_picked_up && is_first_to_speak;
                self.doubt = is_doubted.then(|| Doubt::new(protocol, end, parties.client).into());
                if reversed {
                    parties.client = 1 - parties.client;
                }
                parties.is_guess = false;
                let openings = std::mem::take(openings);
                self.recognition = Recognition::Found(protocol);
                self.unconfirmed_by = is_stream.then_some(1 - end);
                self.stage = Stage::Over;
                let Some(mut parsing) = Parsing::new(protocol, parties, context) else {
                    return true;
                };
                for earlier in [1 - end, end] {
                    let (direction, opening) = (parties.direction(earlier), &openings[earlier]);
                    // Only an end that answers the other is known to be at the start of a message.
                    if is_picked_up && (earlier != end || is_doubted) && can_resume(protocol) {
                        parsing.feed(direction, 1, &[], context);
                    }
                    parsing.feed(direction, 0, &opening.bytes, context);
                    parsing.feed(direction, opening.lost, &[], context);
                }
                parsing.feed(parties.direction(end), 0, data, context);
                self.stage = Stage::Parsing(parsing);
                return true;
            }
            Detection::NotYet => {}
            _ => opening.is_unknown = true,
        }
        let is_too_long = is_stream && !opening.keep(lost, data);
        let has_failed = is_too_long || openings.iter().all(|opening| opening.is_unknown);
        if !is_stream || has_failed || self.seeking == Some(0) {
            self.recognition = Recognition::Failed;
        }
        let is_over = match self.seeking {
            Some(left) => {
                for opening in openings.iter_mut().filter(|it| it.is_unknown || is_too_long) {
                    let is_unknown = !opening.is_unused();
                    *opening = Opening { is_unknown, ..Opening::default() };
                }
                left == 0 && !openings.iter().any(Opening::is_unused)
            }
            None => has_failed,
        };
        if is_over {
            self.stage = Stage::Over;
        }
        self.recognition != before
    }

    /// Returns whether the parser had not been told before.
    pub fn close(&mut self, direction: Direction, context: &mut Context) -> bool {
        let parsing = self.parsing().filter(|parsing| !parsing.closed[direction.index()]);
        let Some(Parsing { parser, closed, was_cut, .. }) = parsing else { return false };
        *was_cut |= !parser.is_idle();
        closed[direction.index()] = true;
        parser.close(direction, context);
        true
    }

    /// Frees what has been inspected, and follows the parser's wishes. After a change of protocol,
    /// returns the server's bytes that are the next one's.
    pub fn tidy(&mut self) -> Vec<u8> {
        let Some(Parsing { parser, reviews, rest, .. }) = self.parsing() else { return Vec::new() };
        let rest = std::mem::take(rest);
        reviews.retain(|(id, both)| {
            let is_done = both.iter().all(|review| review.is_done);
            if is_done {
                parser.release(*id);
            }
            !is_done
        });
        match parser.status() {
            Status::Parsing if !self.is_open() => self.pause(),
            Status::Parsing => {}
            Status::Switched => (self.stage, self.doubt) = Default::default(),
            Status::Done => self.abandon(),
            Status::Encrypted => {
                match &mut self.doubt {
                    Some(doubt) => doubt.is_encrypted = true,
                    None => self.is_encrypted = true,
                }
                self.abandon();
            }
        }
        rest
    }

    /// For a flow whose first bytes may be from the middle of a message.
    pub fn start_midstream(&mut self) {
        (self.stage, self.seeking) = (Stage::default(), Some(SEEKING_BYTES));
    }

    /// Frees all that it holds, and goes on at the next message if it can.
    pub fn start_over(&mut self) {
        match &self.stage {
            Stage::Detecting(openings) if openings.iter().all(Opening::is_unused) => {}
            Stage::Detecting(_) => self.start_midstream(),
            Stage::Parsing(_) => self.stage = self.paused().unwrap_or(Stage::Over),
            Stage::Paused { .. } | Stage::Over => {}
        }
    }

    /// Frees a parser that nothing is lost with.
    pub fn free_if_idle(&mut self) {
        match self.parser() {
            Some(_) if !self.is_open() => self.start_over(),
            Some(parser) if parser.is_idle() => self.pause(),
            _ => {}
        }
    }

    fn pause(&mut self) {
        if let Some(paused) = self.paused() {
            self.stage = paused;
        }
    }

    /// The stage without the parser, if another can take its place.
    fn paused(&self) -> Option<Stage> {
        let Stage::Parsing(Parsing { protocol, parser, was_cut, .. }) = &self.stage else {
            return None;
        };
        let is_lost = *was_cut || !parser.is_idle();
        can_resume(*protocol).then_some(Stage::Paused { protocol: *protocol, is_lost })
    }

    pub fn abandon(&mut self) {
        self.stage = Stage::Over;
    }

    pub fn forget_rules(&mut self) {
        let reviews = self.parsing().into_iter().flat_map(|parsing| &mut parsing.reviews);
        for review in reviews.flat_map(|(_, both)| both).filter(|review| !review.is_done) {
            let (matched, is_past_payload) =
                (std::mem::take(&mut review.matched), review.is_past_payload);
            *review = Review { matched, is_past_payload, ..Review::default() };
        }
    }

    pub fn memory(&self) -> usize {
        match &self.stage {
            Stage::Detecting(openings) => openings.iter().map(|it| it.bytes.capacity()).sum(),
            Stage::Parsing(Parsing { parser, reviews, .. }) => {
                let lists = reviews.iter().flat_map(|(_, both)| both).map(|review| {
                    review.pending.capacity() * size_of::<Pending>()
                        + review.matched.capacity() * size_of::<u64>()
                });
                parser.memory()
                    + reviews.capacity() * size_of::<(u64, [Review; 2])>()
                    + lists.sum::<usize>()
            }
            Stage::Paused { .. } | Stage::Over => 0,
        }
    }
}
