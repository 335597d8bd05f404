//! SMTP (RFC 5321), with pipelining and `BDAT`. A transaction is an envelope and its mail.

mod commands;
mod envelope;
mod keywords;
mod replies;
mod smuggling;

use std::collections::VecDeque;
use std::ops::Range;

use self::envelope::{Envelope, Progress};
pub(crate) use self::keywords::Odd;
use self::keywords::{ANOMALIES, BUFFERS, FOREIGN_ANOMALIES, STATES};
pub use self::keywords::{
    CC, DATE, FROM, HELO, MAIL_FROM, MESSAGE_ID, RCPT_TO, RECEIVED, SUBJECT, TO, URL, X_MAILER,
};
use self::replies::{Awaited, Run};
use self::smuggling::Sequel;
use crate::Direction::{self, ToClient, ToServer};
use crate::mail::dotted::{self, Dotted};
use crate::probe::{Probe, prefixes};
use crate::support::line::Line;
use crate::support::named_file::Handling;
use crate::support::queue::Queue;
use crate::{
    AppProtocol, Batch, Counters, Descriptor, Endpoints, Needs, Parser, Status, Transaction,
};

pub(crate) const DESCRIPTOR: Descriptor = Descriptor {
    parser: Some(parser),
    is_known_by_a_word: true,
    server_greets: true,
    seeker: Some(dotted::SEEKER),
    resumes: true,
    buffers: BUFFERS,
    states: STATES,
    anomalies: ANOMALIES,
    foreign_anomalies: FOREIGN_ANOMALIES,
    is_two_way: true,
    switches_to: Some("tls"),
    ..Descriptor::new("smtp", probe)
};

const PORTS: [u16; 3] = [25, 465, 587];

/// Only so much of a command is read.
const LONGEST_LINE: usize = 4_096;

fn probe(endpoints: &Endpoints, _: Direction, data: &[u8]) -> Probe {
    let is_usual = PORTS.contains(&endpoints.server.port());
    let greetings: &[_] = if is_usual { &["220 ", "220-"] } else { &[] };
    prefixes(data, &["EHLO", "HELO", "QUIT"], ToServer).or(prefixes(data, greetings, ToClient))
}

fn parser(_: &Endpoints, is_inline: bool) -> Box<dyn Parser> {
    Box::new(Smtp { handling: Handling::of_unframed(is_inline), ..Smtp::default() })
}

#[derive(Default)]
struct Smtp {
    /// By direction.
    lines: [Line; 2],
    mode: Mode,
    envelopes: Queue<Envelope>,
    /// The transaction that the client is in.
    current: Option<u64>,
    sequel: Option<Sequel>,
    /// Some of the client's bytes in that transaction were not seen.
    has_gap: bool,
    awaited: VecDeque<Run>,
    /// What the client has first called itself.
    name: Option<Box<[u8]>>,
    is_greeted: bool,
    handling: Handling,
    status: Status,
}

/// What the client's next bytes are.
#[derive(Default)]
enum Mode {
    #[default]
    Commands,
    Data(Dotted),
    Chunk {
        left: u64,
        is_last: bool,
    },
}

impl Smtp {
    fn envelope(&mut self) -> Option<&mut Envelope> {
        self.envelopes.find_mut(self.current?)
    }

    fn note(&mut self, direction: Direction, odd: Odd) {
        let answered =
            self.awaited.front().filter(|_| direction == ToClient).and_then(|it| it.envelope);
        let envelope = answered.or(self.current).and_then(|id| self.envelopes.find_mut(id));
        envelope.into_iter().for_each(|envelope| envelope.note(direction, odd));
    }
}

impl Parser for Smtp {
    fn feed(&mut self, direction: Direction, mut data: &[u8], counters: &mut Counters) -> usize {
        for id in self.current.into_iter().chain(self.sequel.as_ref().map(|it| it.envelope)) {
            self.envelopes
                .find_mut(id)
                .and_then(|it| it.mail.as_mut())
                .into_iter()
                .for_each(|it| it.make_room());
        }
        let batch = Batch::new(counters);
        while self.status == Status::Parsing && !data.is_empty() && batch.takes(data, counters) {
            if direction == ToServer && self.sequel.is_some() {
                self.read_both_ways(&mut data, counters);
            } else if direction == ToServer {
                self.read_client(&mut data, counters);
            } else if let Some(line) = self.lines[ToClient.index()].read(&mut data, counters) {
                self.take_reply(&line, counters);
            }
        }
        data.len()
    }

    fn provide(&mut self, needs: Needs) {
        self.handling.provide(needs, const { AppProtocol::named("smtp") });
    }

    fn gap(&mut self, direction: Direction, length: u64, counters: &mut Counters) {
        self.lines[direction.index()] = Line::default();
        if direction == ToClient {
            if self.awaited.drain(..).any(|run| run.kind == Awaited::Tls) {
                self.status = Status::Switched;
            }
            self.is_greeted = true;
            return;
        }
        self.end_sequel(false, counters);
        if let Mode::Data(dotted) = &mut self.mode {
            dotted.gap();
        }
        if let Some(envelope) = self.envelope() {
            envelope.with_mail(counters, |mail, notes| mail.gap(length, notes));
            self.has_gap = true;
        }
        self.pass_in_chunk(length, counters);
    }

    fn close(&mut self, direction: Direction, counters: &mut Counters) {
        if direction == ToServer {
            self.end_sequel(false, counters);
            self.end_request(false, counters);
        }
        for position in 0..self.envelopes.len() {
            self.envelopes.change(position).advance(direction, Progress::Complete);
        }
    }

    fn transaction(&self, position: usize) -> Option<&dyn Transaction> {
        Some(self.envelopes.at(position)?)
    }

    fn take_changed(&mut self) -> Range<usize> {
        self.envelopes.take_changed()
    }

    fn release(&mut self, id: u64) {
        self.envelopes.remove(id);
    }

    fn skippable(&self, direction: Direction) -> u64 {
        if self.is_seeking(direction) { u64::MAX } else { 0 }
    }

    fn is_seeking(&self, direction: Direction) -> bool {
        let mail = || self.envelopes.find(self.current?)?.mail.as_ref();
        matches!(&self.mode, Mode::Data(dotted) if direction == ToServer && dotted.is_skippable())
            && self.sequel.is_none()
            && mail().is_some_and(|mail| mail.is_skipping())
    }

    fn status(&self) -> Status {
        self.status
    }

    fn memory(&self) -> usize {
        size_of::<Self>()
            + self.lines.iter().map(Line::memory).sum::<usize>()
            + self.awaited.capacity() * size_of::<Run>()
            + self.name.as_ref().map_or(0, |name| name.len())
            + self.envelopes.memory()
    }
}
