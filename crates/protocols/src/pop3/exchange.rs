//! One transaction: a command and its response, which may hold a mail.

use serde::{Serialize, Serializer};

use crate::Direction::{self, ToClient, ToServer};
use crate::anomaly::anomalies;
use crate::mail::{Mail, Notes};
use crate::support::line::{Line, chomp};
use crate::support::list::List;
use crate::support::named_file::Handling;
use crate::support::queue::Queued;
use crate::{
    Anomalies, Anomaly, Buffer, Counters, Describe, Readiness, Text, Transaction, Transfer, object,
};

anomalies! {
    "snake_case";
    TooManyTransactions,
    RequestTooLong,
    IncorrectArgumentCount,
    UnknownCommand,
    ResponseTooLong,
}

/// Beyond these there is an anomaly.
const LONGEST_COMMAND: usize = 256;
const LONGEST_STATUS: usize = 512;

/// Only so much of a command or a status line is kept.
const LINE_LIMIT: usize = 4_096;

/// Stands for a line that answers a challenge, which is not kept.
const CREDENTIALS: &[u8] = b"<SASL DATA>";

#[derive(Default)]
pub struct Exchange {
    pub id: u64,
    request: Option<Request>,
    response: Option<Box<Response>>,
    is_over: bool,
    /// By direction.
    anomalies: [Anomalies; 2],
}

struct Request {
    /// In capitals.
    command: Vec<u8>,
    arguments: List<64, LINE_LIMIT>,
}

#[derive(Default)]
struct Response {
    is_success: bool,
    header: Vec<u8>,
    /// Present while the lines that follow are kept for the record.
    line: Option<Line>,
    lines: List<{ 16 << 10 }, { 256 << 10 }>,
    mail: Option<Box<Mail>>,
    /// They have no names in POP3.
    of_mail: Anomalies,
}

impl Exchange {
    /// For a response that follows no command.
    pub fn unasked(id: u64) -> Self {
        Self { id, ..Self::default() }
    }

    pub fn of_credentials(id: u64) -> Self {
        let request = Request { command: CREDENTIALS.into(), arguments: List::default() };
        Self { id, request: Some(request), ..Self::default() }
    }

    pub fn of_command(id: u64, line: &[u8]) -> Self {
        let words = chomp(&line[..line.len().min(LINE_LIMIT)]).split(|&byte| byte == b' ');
        let (mut words, mut arguments) = (words.filter(|word| !word.is_empty()), List::default());
        let command = words.next().unwrap_or_default().to_ascii_uppercase();
        words.for_each(|word| _ = arguments.push(word));
        let counts = match &command[..] {
            b"STAT" | b"NOOP" | b"RSET" | b"QUIT" | b"CAPA" | b"STLS" | b"UTF8" => Some(0..=0),
            b"LIST" | b"UIDL" | b"LANG" => Some(0..=1),
            b"RETR" | b"DELE" | b"USER" | b"PASS" => Some(1..=1),
            b"AUTH" | b"SASL" => Some(1..=2),
            b"TOP" | b"APOP" => Some(2..=2),
            _ => None,
        };
        let mut found = Anomalies::default();
        found.add_if(line.len() > LONGEST_COMMAND, Odd::RequestTooLong);
        found.add_if(counts.is_none(), Odd::UnknownCommand);
        let is_miscounted = counts.is_some_and(|it| !it.contains(&arguments.len()));
        found.add_if(is_miscounted, Odd::IncorrectArgumentCount);
        let request = Some(Request { command, arguments });
        Self { id, request, anomalies: [found, Anomalies::default()], ..Self::default() }
    }

    pub fn command(&self) -> &[u8] {
        self.request.as_ref().map_or(&[], |request| &request.command)
    }

    pub fn note(&mut self, odd: Odd) {
        self.anomalies[ToClient.index()].add(odd);
    }

    /// Takes the status line. Returns whether further lines follow.
    pub fn respond(&mut self, line: &[u8], handling: Handling) -> bool {
        if line.len() > LONGEST_STATUS {
            self.note(Odd::ResponseTooLong);
        }
        let text = chomp(&line[..line.len().min(LINE_LIMIT)]);
        let header = text.splitn(2, |&byte| byte == b' ').nth(1).unwrap_or_default().into();
        let has_arguments = self.request.as_ref().is_some_and(|it| !it.arguments.is_empty());
        let (has_lines, has_mail) = match self.command() {
            _ if !line.starts_with(b"+OK") => (false, false),
            b"RETR" => (false, true),
            b"TOP" => (true, true),
            b"CAPA" => (true, false),
            b"LIST" | b"UIDL" | b"AUTH" | b"LANG" => (!has_arguments, false),
            _ => (false, false),
        };
        self.response = Some(Box::new(Response {
            is_success: line.starts_with(b"+"),
            header,
            line: has_lines.then(Line::default),
            mail: has_mail.then(|| Mail::new(handling)),
            ..Response::default()
        }));
        has_lines || has_mail
    }

    /// Takes a piece of what follows the status line.
    pub fn add(&mut self, mut text: &[u8], counters: &mut Counters) {
        self.with_mail(counters, |mail, notes| mail.add(text, notes));
        let Some(response) = &mut self.response else { return };
        while let Some(line) = response.line.as_mut().and_then(|it| it.read(&mut text, counters)) {
            if !response.lines.push(chomp(&line)) {
                response.line = None;
                counters.app_limit_hits += 1;
            }
        }
    }

    /// Works on its mail, if it has one.
    pub fn with_mail(
        &mut self,
        counters: &mut Counters,
        work: impl FnOnce(&mut Mail, &mut Notes<'_>),
    ) {
        if let Some(Response { mail: Some(mail), of_mail, .. }) = self.response.as_deref_mut() {
            work(mail, &mut Notes { anomalies: of_mail, counters });
        }
    }

    pub fn end(&mut self, is_whole: bool, counters: &mut Counters) {
        self.with_mail(counters, |mail, notes| mail.end(is_whole, notes));
        self.is_over = true;
    }

    pub fn is_skipping(&self) -> bool {
        let keeps_lines = self.response.as_ref().is_some_and(|it| it.line.is_some());
        !keeps_lines && self.mail().is_none_or(Mail::is_skipping)
    }

    fn mail(&self) -> Option<&Mail> {
        self.response.as_ref()?.mail.as_deref()
    }
}

impl Queued for Exchange {
    fn memory(&self) -> usize {
        let request =
            self.request.as_ref().map_or(0, |it| it.command.len() + it.arguments.memory());
        let response = self.response.as_ref().map_or(0, |it| {
            let line = it.line.as_ref().map_or(0, Line::memory);
            size_of::<Response>() + it.header.len() + line + it.lines.memory()
        });
        request + response + self.mail().map_or(0, Mail::memory)
    }
}

impl Transaction for Exchange {
    fn id(&self) -> u64 {
        self.id
    }

    fn revision(&self, direction: Direction) -> u32 {
        let own = match direction {
            ToServer => u32::from(self.request.is_some()),
            ToClient if self.response.is_none() => 0,
            ToClient => 1 + u32::from(self.is_over) + self.mail().map_or(0, Mail::revision),
        };
        own + self.anomalies(direction).len() as u32
    }

    fn is_complete(&self, direction: Direction) -> bool {
        direction == ToServer || self.is_over
    }

    fn readiness(&self, _: Buffer, direction: Direction) -> Readiness {
        if self.is_complete(direction) { Readiness::Final } else { Readiness::Growing }
    }

    fn buffer(&self, buffer: Buffer, direction: Direction, position: usize) -> Option<&[u8]> {
        let is_there = direction == ToClient && buffer.may_have(direction, position);
        self.mail().filter(|_| is_there)?.buffer(buffer, position)
    }

    fn anomalies(&self, direction: Direction) -> &[Anomaly] {
        &self.anomalies[direction.index()]
    }

    fn file(&self, direction: Direction, position: usize) -> Option<Transfer<'_>> {
        self.mail().filter(|_| direction == ToClient)?.file(position)
    }

    fn of_file(
        &self,
        buffer: Buffer,
        direction: Direction,
        file: usize,
        position: usize,
    ) -> Option<&[u8]> {
        self.mail().filter(|_| direction == ToClient)?.of_file(buffer, file, position)
    }

    fn describe(&self, add: Describe<'_>) {
        add("pop3", self);
        self.mail().inspect(|mail| add("email", mail));
    }
}

impl Serialize for Exchange {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        object!(serializer, "request"?: &self.request, "response"?: &self.response)
    }
}

impl Serialize for Request {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        object!(serializer, "command": Text(&self.command), "args": self.arguments)
    }
}

impl Serialize for Response {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        object!(serializer,
            "success": self.is_success,
            "status": if self.is_success { "OK" } else { "ERR" },
            "header": Text(&self.header),
            "data": self.lines,
        )
    }
}
