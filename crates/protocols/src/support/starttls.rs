//! Watches the start of an SMTP or FTP session for the change to TLS.

use crate::Direction::{self, ToServer};

use crate::probe::starts_with;
use crate::support::line::Line;
use crate::{Counters, Endpoints, Parser, Status, Transaction};

/// A client that wants TLS asks for it before it does anything else.
const COMMAND_LIMIT: u8 = 4;

pub fn parser(_: &Endpoints, _: bool) -> Box<dyn Parser> {
    let lines = Default::default();
    Box::new(StartTls { lines, commands: 0, is_asked: false, status: Status::Parsing, unread: 0 })
}

struct StartTls {
    lines: [Line; 2],
    commands: u8,
    is_asked: bool,
    status: Status,
    unread: usize,
}

impl Parser for StartTls {
    fn feed(&mut self, direction: Direction, mut data: &[u8], counters: &mut Counters) {
        while self.status == Status::Parsing
            && let Some(line) = self.lines[direction.index()].read(&mut data, counters)
        {
            if direction == ToServer {
                let requests = ["STARTTLS", "AUTH TLS", "AUTH SSL"];
                self.is_asked = requests.iter().any(|it| starts_with(&line, it.as_bytes()));
                self.commands += 1;
                if self.commands > COMMAND_LIMIT {
                    self.status = Status::Done;
                }
            } else if self.is_asked && (line.starts_with(b"220 ") || line.starts_with(b"234 ")) {
                self.status = Status::Switched;
            }
        }
        self.unread = data.len();
    }

    fn gap(&mut self, _: Direction, _: u64, _: &mut Counters) {
        self.status = Status::Done;
    }

    fn transaction(&self, _: usize) -> Option<&dyn Transaction> {
        None
    }

    fn release(&mut self, _: u64) {}

    fn status(&self) -> Status {
        self.status
    }

    fn unread(&self) -> usize {
        self.unread
    }

    fn memory(&self) -> usize {
        size_of::<Self>() + self.lines.iter().map(Line::memory).sum::<usize>()
    }
}
