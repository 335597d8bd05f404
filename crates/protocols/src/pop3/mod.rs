//! POP3 (RFC 1939), with the mails that it fetches. A transaction is a command and its response.

mod exchange;

use std::collections::VecDeque;
use std::ops::Range;

use self::exchange::{ANOMALIES, Exchange, Odd};
use crate::Direction::{self, ToClient, ToServer};
use crate::mail::dotted::{self, Dot, Dotted};
use crate::probe::{Probe, prefixes};
use crate::support::line::Line;
use crate::support::named_file::Handling;
use crate::support::queue::Queue;
use crate::{
    AppProtocol, Batch, Counters, Descriptor, Endpoints, File, Needs, Parser, Status, Transaction,
};

pub(crate) const DESCRIPTOR: Descriptor = Descriptor {
    parser: Some(parser),
    is_known_by_a_word: true,
    server_greets: true,
    seeker: Some(dotted::SEEKER),
    resumes: true,
    buffers: &File::BUFFERS,
    anomalies: ANOMALIES,
    is_two_way: true,
    switches_to: Some("tls"),
    ..Descriptor::new("pop3", probe)
};

pub(crate) const PORT: u16 = 110;

/// The most commands that wait for responses. Beyond it the oldest stops waiting.
const PIPELINE_LIMIT: usize = 1_024;

fn probe(endpoints: &Endpoints, _: Direction, data: &[u8]) -> Probe {
    if endpoints.server.port() != PORT {
        return prefixes(data, &["+OK "], ToClient);
    }
    let commands =
        ["CAPA", "USER ", "APOP ", "AUTH", "STLS", "STAT", "LIST", "UIDL", "RETR ", "TOP ", "QUIT"];
    prefixes(data, &commands, ToServer).or(prefixes(data, &["+OK", "-ERR"], ToClient))
}

fn parser(_: &Endpoints, is_inline: bool) -> Box<dyn Parser> {
    Box::new(Pop3 { handling: Handling::of_unframed(is_inline), ..Pop3::default() })
}

#[derive(Default)]
struct Pop3 {
    /// By direction.
    lines: [Line; 2],
    exchanges: Queue<Exchange>,
    /// The ids of those whose responses have not begun.
    waiting: VecDeque<u64>,
    /// The response that goes on until a dot, by its id.
    running: Option<(u64, Dotted)>,
    /// The server's last bytes were not seen.
    has_gap: bool,
    /// The client's next line answers a challenge.
    is_challenged: bool,
    handling: Handling,
    status: Status,
}

impl Pop3 {
    fn take_command(&mut self, line: &[u8], counters: &mut Counters) {
        if self.waiting.len() == PIPELINE_LIMIT
            && let Some(oldest) =
                self.waiting.pop_front().and_then(|id| self.exchanges.find_mut(id))
        {
            oldest.note(Odd::TooManyTransactions);
            oldest.end(false, counters);
            counters.app_limit_hits += 1;
        }
        let exchange = match std::mem::take(&mut self.is_challenged) {
            true => self.exchanges.begin(counters, Exchange::of_credentials),
            false => self.exchanges.begin(counters, |id| Exchange::of_command(id, line)),
        };
        self.waiting.push_back(exchange.id);
    }

    fn take_status(&mut self, line: &[u8], counters: &mut Counters) {
        let is_challenge = matches!(line, [b'+', b' ' | b'\r' | b'\n', ..]);
        if !is_challenge && !is_status(line) {
            counters.app_errors += 1;
            return;
        }
        let id = self.waiting.pop_front();
        let id = id.unwrap_or_else(|| self.exchanges.begin(counters, Exchange::unasked).id);
        let Some(exchange) = self.exchanges.find_mut(id) else { return };
        self.is_challenged = is_challenge;
        if exchange.command() == b"STLS" && line.starts_with(b"+OK") {
            self.status = Status::Switched;
        }
        match exchange.respond(line, self.handling) {
            true => self.running = Some((id, Dotted::after(line))),
            false => exchange.end(true, counters),
        }
    }

    fn running(&mut self) -> Option<(&mut Exchange, &mut Dotted)> {
        let (id, dotted) = self.running.as_mut()?;
        Some((self.exchanges.find_mut(*id)?, dotted))
    }

    fn end_running(&mut self, is_whole: bool, counters: &mut Counters) {
        self.running().into_iter().for_each(|(exchange, _)| exchange.end(is_whole, counters));
        self.running = None;
    }
}

fn is_status(data: &[u8]) -> bool {
    data.starts_with(b"+OK") || data.starts_with(b"-ERR")
}

impl Parser for Pop3 {
    fn feed(&mut self, direction: Direction, mut data: &[u8], counters: &mut Counters) -> usize {
        let follows_gap = direction == ToClient && std::mem::take(&mut self.has_gap);
        if follows_gap && !self.waiting.is_empty() && is_status(data) {
            self.end_running(false, counters);
        } else if let Some((exchange, _)) = self.running() {
            exchange.with_mail(counters, |mail, _| mail.make_room());
        }
        let batch = Batch::new(counters);
        while self.status == Status::Parsing && !data.is_empty() && batch.takes(data, counters) {
            if let Some((exchange, dotted)) = self.running().filter(|_| direction == ToClient) {
                if dotted.read(&mut data, |text| exchange.add(text, counters)) == Some(Dot::Sure) {
                    self.end_running(true, counters);
                }
            } else if let Some(line) = self.lines[direction.index()].read(&mut data, counters) {
                match direction {
                    ToServer => self.take_command(&line, counters),
                    ToClient => self.take_status(&line, counters),
                }
            }
        }
        data.len()
    }

    fn provide(&mut self, needs: Needs) {
        self.handling.provide(needs, const { AppProtocol::named("pop3") });
    }

    fn gap(&mut self, direction: Direction, length: u64, counters: &mut Counters) {
        self.lines[direction.index()] = Line::default();
        if direction == ToServer {
            return;
        }
        // What was bypassed on purpose holds no response.
        self.has_gap = !self.is_seeking(direction);
        if let Some((exchange, dotted)) = self.running() {
            dotted.gap();
            exchange.with_mail(counters, |mail, notes| mail.gap(length, notes));
        } else if let Some(lost) =
            self.waiting.pop_front().and_then(|id| self.exchanges.find_mut(id))
        {
            if lost.command() == b"STLS" {
                self.status = Status::Switched;
            }
            lost.end(false, counters);
        }
    }

    fn close(&mut self, direction: Direction, counters: &mut Counters) {
        if direction == ToClient {
            self.end_running(false, counters);
            for id in self.waiting.drain(..) {
                self.exchanges.find_mut(id).into_iter().for_each(|it| it.end(false, counters));
            }
        }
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

    fn skippable(&self, direction: Direction) -> u64 {
        if self.is_seeking(direction) { u64::MAX } else { 0 }
    }

    fn is_seeking(&self, direction: Direction) -> bool {
        self.running.as_ref().filter(|_| direction == ToClient).is_some_and(|(id, dotted)| {
            dotted.is_skippable() && self.exchanges.find(*id).is_some_and(Exchange::is_skipping)
        })
    }

    fn status(&self) -> Status {
        self.status
    }

    fn memory(&self) -> usize {
        size_of::<Self>()
            + self.lines.iter().map(Line::memory).sum::<usize>()
            + self.waiting.capacity() * size_of::<u64>()
            + self.exchanges.memory()
    }
}
