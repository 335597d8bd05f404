//! FTP's control connection (RFC 959 and 2428). A transaction is a command and its replies.

mod address;
mod channel;
pub(crate) mod data;
mod exchange;
mod keywords;

use std::collections::VecDeque;
use std::ops::Range;

pub use self::address::port_addresses;
use self::channel::Channel;
use self::exchange::Exchange;
use self::keywords::{ANOMALIES, BUFFERS, KEYWORDS, Odd};
pub use self::keywords::{COMMAND, COMMAND_DATA, COMPLETION_CODE, REPLY};
use crate::Direction::{self, ToClient, ToServer};
use crate::probe::{Probe, prefixes};
use crate::support::line::{Line, first_word, reply_code};
use crate::support::queue::Queue;
use crate::{
    Announcement, Batch, Counters, Descriptor, Endpoints, Parser, Status, Transaction, pop3,
};

pub(crate) const DESCRIPTOR: Descriptor = Descriptor {
    parser: Some(parser),
    is_known_by_a_word: true,
    server_greets: true,
    resumes: true,
    buffers: BUFFERS,
    keywords: KEYWORDS,
    anomalies: ANOMALIES,
    is_two_way: true,
    switches_to: Some("tls"),
    files_travel_in: Some("ftp-data"),
    ..Descriptor::new("ftp", probe)
};

const PORT: u16 = 21;

/// Only so much of a line is read.
const LONGEST_LINE: usize = 4_096;

/// The most commands that wait for replies. Beyond it the oldest stops waiting.
const PIPELINE_LIMIT: usize = 256;

fn probe(endpoints: &Endpoints, _: Direction, data: &[u8]) -> Probe {
    let greetings: &[_] = match endpoints.server.port() {
        pop3::PORT => return Probe::No,
        PORT => &["220 ", "220-"],
        _ => &["220 ("],
    };
    let commands = ["USER ", "PASS ", "PORT ", "FEAT", "AUTH TLS"];
    prefixes(data, &commands, ToServer).or(prefixes(data, greetings, ToClient))
}

fn parser(endpoints: &Endpoints, _: bool) -> Box<dyn Parser> {
    let (lines, exchanges, waiting, open_reply, is_greeted, status) = Default::default();
    let channel = Channel::new(endpoints);
    Box::new(Ftp { lines, exchanges, waiting, open_reply, is_greeted, channel, status })
}

struct Ftp {
    /// By direction.
    lines: [Line; 2],
    exchanges: Queue<Exchange>,
    /// The ids of those that are not over. The next reply is for the first.
    waiting: VecDeque<u64>,
    /// The code of a reply of several lines whose last is yet to come.
    open_reply: Option<u16>,
    is_greeted: bool,
    channel: Channel,
    status: Status,
}

impl Ftp {
    fn take_line(&mut self, direction: Direction, line: &[u8], counters: &mut Counters) {
        let text = line[..line.len().min(LONGEST_LINE)].trim_ascii_end();
        let is_cut = line.len() >= LONGEST_LINE;
        match direction {
            _ if text.is_empty() => {}
            ToServer => self.take_command(text, is_cut, counters),
            ToClient => self.take_reply(text, is_cut, counters),
        }
    }

    fn take_command(&mut self, text: &[u8], is_cut: bool, counters: &mut Counters) {
        if self.waiting.len() >= PIPELINE_LIMIT {
            self.oldest().into_iter().for_each(|it| it.note(ToClient, Odd::TooManyTransactions));
            self.end_oldest(false);
            counters.app_limit_hits += 1;
        }
        // Telnet's signals may precede a command.
        let start = text.iter().position(u8::is_ascii_alphabetic).unwrap_or(0);
        let (verb, argument) = first_word(&text[start..]);
        let new = |id| Exchange::new(id, Some(verb.to_ascii_uppercase()), argument);
        let exchange = self.exchanges.begin(counters, new);
        if is_cut {
            exchange.note(ToServer, Odd::RequestCommandTooLong);
        }
        self.channel.take_command(exchange);
        self.waiting.push_back(exchange.id);
    }

    fn take_reply(&mut self, text: &[u8], is_cut: bool, counters: &mut Counters) {
        let code = reply_code(text).filter(|it| self.open_reply.is_none_or(|open| open == it.0));
        if self.open_reply.is_none() {
            self.find_command(code.map(|(code, _)| code));
        }
        let is_greeting =
            !std::mem::replace(&mut self.is_greeted, true) && text.starts_with(b"220");
        if self.waiting.is_empty() || is_greeting {
            let exchange = self.exchanges.begin(counters, |id| Exchange::new(id, None, b""));
            exchange.is_greeting = is_greeting;
            self.waiting.push_front(exchange.id);
        }
        let Some(exchange) = self.waiting.front().and_then(|&id| self.exchanges.find_mut(id))
        else {
            return;
        };
        if is_cut {
            exchange.note(ToClient, Odd::ResponseCommandTooLong);
        }
        let Some((code, true)) = code else {
            self.open_reply = self.open_reply.or(code.map(|(code, _)| code));
            exchange.add_reply(None, text, counters);
            if self.open_reply.is_none() && exchange.command.is_none() {
                self.end_oldest(true);
            }
            return;
        };
        let (digits, text) = (&text[..3], text.get(4..).unwrap_or_default());
        self.open_reply = None;
        exchange.add_reply(Some(digits), text, counters);
        self.channel.take_reply(exchange, code, text);
        if code == 234 && exchange.is(&["AUTH"]) {
            self.status = Status::Switched;
        }
        if code >= 200 {
            self.end_oldest(true);
        }
    }

    /// Some codes answer only certain commands. Those in front of such a one will get no reply.
    fn find_command(&mut self, code: Option<u16>) {
        let commands: &[_] = match code {
            Some(227 | 229) => &["PASV", "EPSV"],
            Some(234) => &["AUTH"],
            _ => return,
        };
        for _ in 0..self.position_of(commands).unwrap_or(0) {
            self.end_oldest(false);
        }
    }

    fn position_of(&self, commands: &[&str]) -> Option<usize> {
        self.waiting
            .iter()
            .position(|&id| self.exchanges.find(id).is_some_and(|it| it.is(commands)))
    }

    fn oldest(&mut self) -> Option<&mut Exchange> {
        self.exchanges.find_mut(*self.waiting.front()?)
    }

    fn end_oldest(&mut self, is_answered: bool) {
        self.oldest().into_iter().for_each(|exchange| exchange.end(is_answered));
        self.waiting.pop_front();
    }

    fn stop_waiting(&mut self) {
        while !self.waiting.is_empty() {
            self.end_oldest(false);
        }
        self.open_reply = None;
    }
}

impl Parser for Ftp {
    fn feed(&mut self, direction: Direction, mut data: &[u8], counters: &mut Counters) -> usize {
        let batch = Batch::new(counters);
        while self.status == Status::Parsing
            && batch.takes(data, counters)
            && let Some(line) = self.lines[direction.index()].read(&mut data, counters)
        {
            self.take_line(direction, &line, counters);
        }
        data.len()
    }

    fn gap(&mut self, direction: Direction, _: u64, _: &mut Counters) {
        self.lines[direction.index()] = Line::default();
        if direction == ToClient {
            if self.position_of(&["AUTH"]).is_some() {
                self.status = Status::Switched;
            }
            self.stop_waiting();
        }
    }

    fn close(&mut self, direction: Direction, counters: &mut Counters) {
        let line = std::mem::take(&mut self.lines[direction.index()]);
        if line.begun().len() >= LONGEST_LINE {
            self.take_line(direction, line.begun(), counters);
        }
        if direction == ToClient {
            self.stop_waiting();
        }
    }

    fn announce(&mut self) -> Option<Announcement> {
        self.channel.announcements.pop_front()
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

    fn status(&self) -> Status {
        self.status
    }

    fn memory(&self) -> usize {
        size_of::<Self>()
            + self.lines.iter().map(Line::memory).sum::<usize>()
            + self.waiting.capacity() * size_of::<u64>()
            + self.channel.announcements.capacity() * size_of::<Announcement>()
            + self.exchanges.memory()
    }
}
