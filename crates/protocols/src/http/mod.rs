//! HTTP/1.x: finds the messages of each stream, and pairs them.
//!
//! The parser accepts whatever some server or client might. Bytes where a message should start
//! become a body without a head, so that they are still inspected.

mod anomalies;
mod best_fit;
mod body;
mod content;
mod decompress;
mod exchange;
mod framing;
mod head;
mod keywords;
mod message;
mod multipart;
mod record;
mod recovery;
mod seek;
mod upgrade;
mod uri;

use std::ops::Range;

use crate::Direction::{self, ToClient, ToServer};

use self::anomalies::{ANOMALIES, FOREIGN_ANOMALIES, Odd};
use self::exchange::Exchange;
use self::framing::Framing;
use self::head::Header;
pub use self::keywords::*;
use self::message::{Message, Stage};
pub(crate) use self::record::ContentRange;
pub(crate) use self::uri::{Target, split_port};
pub(crate) use self::{
    anomalies::Odd as BodyOdd, body::Body, content::Files, multipart::parameter,
};
use crate::probe::{self, Probe};
use crate::support::line::Line;
use crate::support::queue::Queue;
use crate::support::reader::fill;
use crate::{
    Batch, Buffer, Counters, Descriptor, Endpoints, Needs, Parser, Status, Transaction, Upgrade,
};

pub(crate) const DESCRIPTOR: Descriptor = Descriptor {
    aliases: &["http1"],
    seeker: Some(seek::SEEKER),
    is_known_by_a_word: true,
    is_common: true,
    parser: Some(parser),
    resumes: true,
    buffers: BUFFERS,
    same_bytes: &[(RESPONSE_BODY, Buffer::FILE_DATA)],
    keywords: KEYWORDS,
    states: STATES,
    anomalies: ANOMALIES,
    is_two_way: true,
    foreign_anomalies: FOREIGN_ANOMALIES,
    client_begins: true,
    regex_flags: REGEX_FLAGS,
    ..Descriptor::new("http", probe)
};

/// The most requests that may wait for their responses. Beyond it the oldest stops waiting.
const PIPELINE_LIMIT: u64 = 256;

/// The most bytes that are kept for the next protocol while an upgrade waits for consent.
const EARLY_LIMIT: usize = 64 << 10;

const METHODS: [&str; 28] = [
    "GET",
    "POST",
    "HEAD",
    "PUT",
    "OPTIONS",
    "CONNECT",
    "DELETE",
    "PATCH",
    "TRACE",
    "PROPFIND",
    "PROPPATCH",
    "MKCOL",
    "COPY",
    "MOVE",
    "LOCK",
    "UNLOCK",
    "CHECKOUT",
    "UNCHECKOUT",
    "CHECKIN",
    "UPDATE",
    "LABEL",
    "REPORT",
    "MKWORKSPACE",
    "MKACTIVITY",
    "MERGE",
    "INVALID",
    "VERSION-CONTROL",
    "BASELINE-CONTROL",
];

fn probe(_: &Endpoints, _: Direction, data: &[u8]) -> Probe {
    let data = data.trim_ascii_start();
    let response = probe::prefixes(data, &["HTTP/1.1", "HTTP/1.0", "HTTP/0.9"], ToClient);
    response.or(probe_request(data))
}

fn probe_request(data: &[u8]) -> Probe {
    match data.iter().take(20).position(|byte| matches!(byte, b' ' | b'\t')) {
        Some(end) if METHODS.iter().any(|it| it.as_bytes().eq_ignore_ascii_case(&data[..end])) => {
            Probe::Sent(ToServer)
        }
        None if METHODS.iter().any(|method| probe::starts_with(method.as_bytes(), data)) => {
            Probe::TooShort
        }
        _ => Probe::No,
    }
}

fn parser(_: &Endpoints, inline: bool) -> Box<dyn Parser> {
    Box::new(Http {
        exchanges: Queue::default(),
        streams: Default::default(),
        next_id: 0,
        next_to_answer: 0,
        inline,
        needs: Needs::default(),
        hears_both_sides: false,
        has_lost_boundary: false,
        status: Status::Parsing,
        early: None,
        upgrade: None,
    })
}

struct Http {
    exchanges: Queue<Exchange>,
    streams: [Stream; 2],
    next_id: u64,
    /// No exchange with a lower id will get a response.
    next_to_answer: u64,
    inline: bool,
    needs: Needs,
    /// A request would be seen, if one came.
    hears_both_sides: bool,
    /// A gap has taken a response's head or end. That is an anomaly of the next.
    has_lost_boundary: bool,
    status: Status,
    upgrade: Option<Box<Upgrade>>,
    /// While a request for an upgrade waits: its id, and what the client has sent behind it.
    early: Option<(u64, Vec<u8>)>,
}

#[derive(Default)]
struct Stream {
    /// The id of the exchange whose message is being read.
    current: Option<u64>,
    /// What may turn out to be the first line of a message.
    line: Line,
    has_begun: bool,
    /// After a gap, nothing is read until a piece starts like a message.
    is_lost: bool,
    /// The bytes in which no such piece has come.
    sought: u64,
    /// The gap came between two messages, so the first line of one may be missing.
    has_lost_head: bool,
    /// A long response is no longer followed, so it lasts until the next request.
    is_skipped: bool,
    /// The peer has sent bytes since this stream's last.
    has_turn: bool,
    /// What was taken for a first line may be part of a body, so the next one ends that message.
    is_guess: bool,
}

impl Http {
    /// The exchange with an unfinished message in this direction.
    fn current(&mut self, direction: Direction) -> Option<&mut Exchange> {
        self.stage(direction)?;
        let position = self.exchanges.position(self.streams[direction.index()].current?);
        Some(self.exchanges.change(position))
    }

    /// The latest message of a direction, unless it has been released.
    fn latest(&self, direction: Direction) -> Option<&Message> {
        Some(self.exchanges.find(self.streams[direction.index()].current?)?.message(direction))
    }

    /// Returns how many bytes are left, because the protocol has changed or the batch is full.
    fn read(
        &mut self,
        direction: Direction,
        mut data: &[u8],
        batch: Batch,
        counters: &mut Counters,
    ) -> usize {
        while !data.is_empty() && self.status == Status::Parsing && batch.takes(data, counters) {
            let unread = Some(data).filter(|_| direction == ToServer && self.early.is_some());
            let message = self.current(direction).map(|it| it.message_mut(direction));
            match message.filter(|message| message.stage != Stage::Unframed) {
                None => self.read_line(direction, &mut data, counters),
                Some(message) => {
                    message.read(&mut data, counters);
                    if message.stage == Stage::HeadEnded {
                        self.end_head(direction, counters);
                    }
                }
            }
            if let (Some(unread), Some((_, early))) = (unread, &mut self.early) {
                fill(early, EARLY_LIMIT, &mut &unread[..unread.len() - data.len()]);
            }
        }
        data.len()
    }

    /// That of a direction's unfinished message.
    fn stage(&self, direction: Direction) -> Option<Stage> {
        Some(self.latest(direction)?.stage).filter(|&stage| stage != Stage::Complete)
    }

    /// Chooses the exchange for a new message.
    fn begin(&mut self, direction: Direction, counters: &mut Counters) -> &mut Exchange {
        if direction == ToServer && self.next_id - self.next_to_answer >= PIPELINE_LIMIT {
            self.abandon_oldest(counters);
        }
        let mut position = self.exchanges.len();
        if direction == ToClient {
            self.end_unframed_request(counters);
            position = self.exchanges.position(self.next_to_answer);
            while self.exchanges.at(position).is_some_and(Exchange::is_answered) {
                position += 1;
            }
        }
        if position == self.exchanges.len() {
            self.exchanges.push(Exchange::new(self.next_id, direction, self.inline, self.needs));
            self.next_id += 1;
            counters.app_transactions += 1;
        }
        let exchange = self.exchanges.change(position);
        self.streams[direction.index()].current = Some(exchange.id);
        if direction == ToClient {
            self.next_to_answer = exchange.id + 1;
            let follows_gap = std::mem::take(&mut self.has_lost_boundary);
            exchange.response.anomalies.add_if(follows_gap, Odd::InvalidGap);
        }
        exchange
    }

    fn abandon_oldest(&mut self, counters: &mut Counters) {
        let position = self.exchanges.position(self.next_to_answer);
        if self.exchanges.at(position).is_some_and(|oldest| !oldest.is_answered()) {
            self.exchanges.change(position).response.finish();
            counters.app_limit_hits += 1;
        }
        self.next_to_answer += 1;
    }

    /// A request that does not say how long its body is ends when it is answered.
    fn end_unframed_request(&mut self, counters: &mut Counters) {
        if self.stage(ToServer) == Some(Stage::Unframed) {
            self.end_message(ToServer, counters);
        }
    }

    fn end_message(&mut self, direction: Direction, counters: &mut Counters) {
        let rest = std::mem::take(&mut self.streams[direction.index()].line);
        self.take_line(direction, rest.begun(), counters);
        if let Some(exchange) = self.current(direction) {
            let is_cut = direction == ToServer
                && !rest.begun().is_empty()
                && exchange.request.stage == Stage::Head;
            exchange.request.anomalies.add_if(is_cut, Odd::RequestLineIncomplete);
            exchange.message_mut(direction).finish();
        }
    }

    /// Reads up to the end of a line, outside any head or framed body.
    fn read_line(&mut self, direction: Direction, data: &mut &[u8], counters: &mut Counters) {
        let mut line = std::mem::take(&mut self.streams[direction.index()].line);
        match line.read(data, counters) {
            Some(text) => self.take_line(direction, &text, counters),
            None => self.streams[direction.index()].line = line,
        }
    }

    fn take_line(&mut self, direction: Direction, line: &[u8], counters: &mut Counters) {
        let is_unframed = self.stage(direction) == Some(Stage::Unframed);
        if !is_unframed && line.trim_ascii().is_empty() {
            if direction == ToServer && !line.is_empty() && self.needs.anomalies {
                self.note_excess();
            }
            return;
        }
        let is_first = !std::mem::replace(&mut self.streams[direction.index()].has_begun, true);
        if starts_message(direction, line) || (is_first && direction == ToServer) {
            if let Some(exchange) = self.current(direction) {
                // Stray bytes before a response must not use up its request.
                if direction == ToClient && exchange.request.head.has_line() {
                    return exchange.response.start(line);
                }
                exchange.message_mut(direction).finish();
            }
            return self.begin(direction, counters).start(direction, line);
        }
        if !is_unframed {
            counters.app_errors += 1;
            self.begin(direction, counters).start_without_head(direction);
        }
        if let Some(exchange) = self.current(direction) {
            exchange.message_mut(direction).add_to_body(line, counters);
        }
    }

    /// A blank line has followed a request. If that has a body, its length was too short.
    fn note_excess(&mut self) {
        let Some(id) = self.streams[ToServer.index()].current else { return };
        if self.latest(ToServer).is_some_and(|request| request.body.length > 0) {
            let request = &mut self.exchanges.change(self.exchanges.position(id)).request;
            request.anomalies.add_once(Odd::RequestBodyUnexpected);
        }
    }

    /// Decides what follows a head that has just ended.
    fn end_head(&mut self, direction: Direction, counters: &mut Counters) {
        let Some(exchange) = self.current(direction) else { return };
        exchange.check_head(direction);
        if direction == ToServer {
            let (id, request) = (exchange.id, &mut exchange.request);
            match Framing::declared(&request.head) {
                None if request.head.is_upload() => request.expect_unframed_body(),
                framing => request.expect_body(framing.unwrap_or(Framing::Length(0))),
            }
            if request.stage == Stage::Complete && request.head.value(Header::Upgrade).is_some() {
                self.early.get_or_insert((id, Vec::new()));
            }
            return;
        }
        let id = exchange.id;
        let (method, response) = (exchange.request.head.word(0), &mut exchange.response);
        let upgrade = response.head.value(Header::Upgrade).unwrap_or_default();
        let declared = Framing::declared(&response.head);
        let mut agreed = None;
        let (framing, status) = match response.head.status() {
            Some(101) if declared.is_some_and(|it| it != Framing::Length(0)) => {
                (declared, Status::Parsing)
            }
            Some(101) if probe::starts_with(upgrade, b"TLS/") => (None, Status::Switched),
            Some(101) => {
                agreed = upgrade::to(upgrade, &exchange.request.head);
                (None, if agreed.is_some() { Status::Switched } else { Status::Done })
            }
            Some(100..200) => return response.await_final_head(),
            Some(200..300) if method == Some(b"CONNECT") => (None, Status::Switched),
            Some(204 | 304) => (None, Status::Parsing),
            _ if method == Some(b"HEAD") => (None, Status::Parsing),
            _ => (declared.or(Some(Framing::UntilClose)), Status::Parsing),
        };
        response.expect_body(framing.unwrap_or(Framing::Length(0)));
        if let (Some((_, early)), Some(agreed)) = (self.early.take_if(|it| it.0 <= id), &mut agreed)
        {
            agreed.early = early;
        }
        if status != Status::Parsing {
            self.end_stream(ToServer, counters);
            self.end_stream(ToClient, counters);
            (self.status, self.upgrade) = (status, agreed.map(Box::new));
        }
    }

    fn end_stream(&mut self, direction: Direction, counters: &mut Counters) {
        self.end_message(direction, counters);
        for position in 0..self.exchanges.len() {
            self.exchanges.change(position).message_mut(direction).finish();
        }
    }
}

fn starts_message(direction: Direction, line: &[u8]) -> bool {
    let line = line.trim_ascii();
    match direction {
        ToClient => probe::starts_with(line, b"HTTP"),
        ToServer => {
            let last_word = || line.rsplit(u8::is_ascii_whitespace).next().unwrap_or_default();
            probe_request(line) == Probe::Sent(ToServer) || last_word().starts_with(b"HTTP/")
        }
    }
}

impl Parser for Http {
    fn feed(&mut self, direction: Direction, data: &[u8], counters: &mut Counters) -> usize {
        let batch = Batch::new(counters);
        let Some(data) = self.recover(direction, data, batch, counters) else { return 0 };
        let unread = self.read(direction, data, batch, counters);
        if let Some(exchange) = self.current(direction) {
            exchange.message_mut(direction).show_body_if_due();
        }
        self.stop_following_chunks();
        unread
    }

    fn provide(&mut self, needs: Needs) {
        self.needs = needs;
    }

    fn gap(&mut self, direction: Direction, length: u64, counters: &mut Counters) {
        let takes_end =
            |stage| matches!(stage, Stage::Body(Framing::Length(left)) if length >= left);
        self.has_lost_boundary |=
            direction == ToClient && self.stage(direction).is_some_and(takes_end);
        let message = self.current(direction).map(|exchange| exchange.message_mut(direction));
        let is_skipped = message.map(|message| message.skip(length));
        if is_skipped == Some(true) {
            return;
        }
        let Stream { is_lost, has_lost_head, has_begun, .. } = self.streams[direction.index()];
        let is_in_head = is_skipped.is_none() && (!is_lost || has_lost_head || !has_begun);
        if direction == ToClient && is_in_head && length > 0 {
            self.lose_response();
        }
        if !is_lost {
            self.lose(direction, is_skipped.is_none(), counters);
        }
    }

    fn close(&mut self, direction: Direction, counters: &mut Counters) {
        self.end_stream(direction, counters);
    }

    fn transaction(&self, position: usize) -> Option<&dyn Transaction> {
        Some(self.exchanges.at(position)?)
    }

    fn take_changed(&mut self) -> Range<usize> {
        self.exchanges.take_changed()
    }

    fn release(&mut self, id: u64) {
        self.exchanges.remove(id);
    }

    fn is_between_messages(&self, direction: Direction) -> bool {
        let stream = &self.streams[direction.index()];
        let is_over = stream.current.is_some() && self.stage(direction).is_none();
        is_over && !stream.is_lost && stream.line.begun().is_empty()
    }

    fn is_in_message(&self, direction: Direction) -> bool {
        let stream = &self.streams[direction.index()];
        !stream.is_lost && stream.current.is_some() && !self.is_between_messages(direction)
    }

    fn is_interrupted_by(&self, direction: Direction, data: &[u8]) -> bool {
        let stream = &self.streams[direction.index()];
        if stream.is_lost {
            return !stream.is_skipped && starts_message(direction, data);
        }
        self.latest(direction).is_some_and(|message| message.stage == Stage::Unframed)
            && stream.line.begun().is_empty()
            && direction == ToServer
            && probe_request(data) == Probe::Sent(ToServer)
    }

    fn skippable(&self, direction: Direction) -> u64 {
        match self.latest(direction).and_then(Message::uninspected_rest) {
            // The last byte ends the message, which signatures must learn at once.
            Some(Framing::Length(left)) => left - 1,
            Some(Framing::Chunked(left)) => left,
            Some(Framing::UntilClose) => u64::MAX,
            None if self.streams[direction.index()].is_skipped => u64::MAX,
            None => 0,
        }
    }

    fn hear_both_sides(&mut self) {
        self.hears_both_sides = true;
    }

    fn is_seeking(&self, direction: Direction) -> bool {
        let stream = &self.streams[direction.index()];
        let is_in_body = |message: &Message| matches!(message.stage, Stage::Body(_));
        stream.is_lost || (stream.is_guess && self.latest(direction).is_some_and(is_in_body))
    }

    fn is_idle(&self) -> bool {
        let is_clear = |stream: &Stream| !stream.is_lost && stream.line.begun().is_empty();
        self.exchanges.at(0).is_none() && self.streams.iter().all(is_clear)
    }

    fn status(&self) -> Status {
        self.status
    }

    fn take_upgrade(&mut self) -> Option<Upgrade> {
        self.upgrade.take().map(|upgrade| *upgrade)
    }

    fn memory(&self) -> usize {
        size_of::<Self>()
            + self.exchanges.memory()
            + self.early.as_ref().map_or(0, |(_, early)| early.capacity())
            + self.streams.iter().map(|stream| stream.line.memory()).sum::<usize>()
    }
}
