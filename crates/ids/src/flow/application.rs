//! Recognises what a flow speaks, and feeds its parser.

use sanitizer_signatures::{AppProtocol, Buffer, Direction};

use super::Parties;
use crate::app::{Context, DETECTION_BYTES, Detection, Parser, Status, Transport, can_resume};
use crate::detector::RuleId;
use crate::facts::Recognition;

/// The most bytes of one side that are kept while the other may still tell the protocol.
const OPENING_BYTES: usize = 4_096;

/// In a flow that was picked up, the start of a message is looked for in so many bytes after each
/// side's first. A side that only begins to send after the other has is at one.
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

/// The first bytes of one side.
#[derive(Default)]
struct Opening {
    bytes: Vec<u8>,
    is_unknown: bool,
    /// How many bytes after these were lost, or not kept because of a loss.
    lost: u64,
}

pub struct Parsing {
    pub protocol: AppProtocol,
    pub parser: Box<dyn Parser>,
    /// One for each of the parser's transactions, in its order.
    pub reviews: Vec<(u64, [Review; 2])>,
    /// By direction.
    closed: [bool; 2],
    /// A direction was closed in the middle of a message.
    was_cut: bool,
    /// What the server has sent behind its consent to another protocol.
    pub rest: Vec<u8>,
}

/// How far one direction of one transaction has been inspected.
#[derive(Default)]
pub struct Review {
    pub revision: u32,
    pub is_done: bool,
    /// The parser skips the rest of the message, so its raw bytes do not count either.
    pub is_past_payload: bool,
    /// A bit for each buffer that is final and has been searched.
    pub searched: u64,
    /// For each buffer that is growing: the position and length of its last value when searched.
    pub grown: Vec<(Buffer, usize, usize)>,
    /// The rules that may yet match, in order.
    pub pending: Vec<Pending>,
    /// The keys of the rules that have matched.
    pub matched: Vec<u64>,
}

pub struct Pending {
    pub rule: RuleId,
    /// It has not been tried since its pattern last turned up.
    pub is_new: bool,
    /// Its inspection of the raw payload has not matched yet.
    pub lacks_payload: bool,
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
            Stage::Detecting(openings) if parties.transport == Some(Transport::Tcp) => {
                let has_given_up = self.seeking == Some(0) && !openings[end].is_unused();
                if has_given_up { u64::MAX } else { 0 }
            }
            Stage::Parsing(parsing) => parsing.parser.skippable(parties.direction(end)),
            Stage::Paused { .. } => 0,
            Stage::Detecting(_) | Stage::Over => u64::MAX,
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
        if let Some(left) = self.seeking.as_mut().filter(|left| **left > 0) {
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
                if reversed {
                    parties.client = 1 - parties.client;
                }
                parties.is_guess = false;
                let openings = std::mem::take(openings);
                let is_picked_up = self.seeking.take().is_some();
                self.recognition = Recognition::Found(protocol);
                self.unconfirmed_by = is_stream.then_some(1 - end);
                self.stage = Stage::Over;
                let Some(mut parsing) = Parsing::new(protocol, parties, context) else {
                    return true;
                };
                for earlier in [1 - end, end] {
                    let (direction, opening) = (parties.direction(earlier), &openings[earlier]);
                    // The peer may be in the middle of a message.
                    if is_picked_up && earlier != end && can_resume(protocol) {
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
            Status::Switched => self.stage = Stage::default(),
            Status::Done => self.abandon(),
            Status::Encrypted => {
                self.is_encrypted = true;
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

/// Whether bytes that may be from the middle of a body are to be believed. A mistake would blind the
/// signatures to the rest of the flow.
fn is_credible(
    detection: Detection,
    parties: &Parties,
    end: usize,
    data: &[u8],
    context: &Context,
) -> bool {
    const HTTP_PORTS: [u16; 3] = [80, 8000, 8080];
    let Detection::Found { protocol, reversed } = detection else { return true };
    let [client, server] = parties.in_order(parties.ends).map(|it| it.port());
    let direction = parties.direction(end);
    match protocol {
        _ if reversed && client >= 32_768 && (server < 1_024 || HTTP_PORTS.contains(&server)) => {
            false
        }
        AppProtocol::Http => !reversed || context.seek(direction, data).is_some(),
        AppProtocol::Tls if direction == Direction::ToServer => true,
        _ => !HTTP_PORTS.contains(&server),
    }
}

impl Opening {
    fn is_unused(&self) -> bool {
        self.bytes.is_empty() && !self.is_unknown
    }

    fn detect(&self, parties: &Parties, end: usize, data: &[u8], context: &Context) -> Detection {
        let detect =
            |bytes: &[u8]| context.detect(&parties.endpoints(), parties.direction(end), bytes);
        if self.bytes.is_empty() {
            return detect(data);
        }
        let blanks = data.len() - data.trim_ascii_start().len();
        detect(&[&self.bytes, &data[..data.len().min(blanks + DETECTION_BYTES)]].concat())
    }

    /// Returns whether there was room.
    fn keep(&mut self, lost: u64, data: &[u8]) -> bool {
        let length = self.bytes.len() as u64 + self.lost + lost + data.len() as u64;
        if self.lost + lost > 0 {
            self.lost += lost + data.len() as u64;
        } else if length <= OPENING_BYTES as u64 {
            self.bytes.extend_from_slice(data);
        }
        length <= OPENING_BYTES as u64
    }
}

impl Parsing {
    fn new(protocol: AppProtocol, parties: &Parties, context: &Context) -> Option<Self> {
        let parser = context.parser(protocol, &parties.endpoints(), parties.is_inline())?;
        let (reviews, closed, was_cut, rest) = Default::default();
        Some(Self { protocol, parser, reviews, closed, was_cut, rest })
    }

    fn feed(&mut self, direction: Direction, lost: u64, data: &[u8], context: &mut Context) {
        if lost > 0 {
            self.parser.gap(direction, lost, context);
        }
        if !data.is_empty() {
            self.parser.feed(direction, data, context);
            if direction == Direction::ToClient && self.parser.status() == Status::Switched {
                self.rest.extend(&data[data.len() - self.parser.unread()..]);
            }
        }
    }

    /// Gives each of the parser's transactions its review.
    pub fn align_reviews(&mut self) {
        let mut position = 0;
        while let Some(id) = self.parser.transaction(position).map(|it| it.id()) {
            while self.reviews.get(position).is_some_and(|(known, _)| *known < id) {
                self.reviews.remove(position);
            }
            if self.reviews.get(position).is_none_or(|(known, _)| *known != id) {
                self.reviews.reserve_exact(usize::from(self.reviews.is_empty()));
                self.reviews.insert(position, (id, Default::default()));
            }
            position += 1;
        }
        self.reviews.truncate(position);
    }

    pub fn has_news(&self, direction: Direction) -> bool {
        self.reviews.iter().enumerate().any(|(position, (_, both))| {
            let review = &both[direction.index()];
            !review.is_done
                && self.parser.transaction(position).is_some_and(|transaction| {
                    transaction.revision(direction) != review.revision
                        || transaction.is_complete(direction)
                })
        })
    }
}
