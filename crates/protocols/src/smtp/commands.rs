//! What the client sends: commands, and mails in their two framings.

use super::envelope::{Envelope, Progress};
use super::replies::Awaited;
use super::{LONGEST_LINE, Mode, Odd, Smtp};
use crate::Counters;
use crate::Direction::{ToClient, ToServer};
use crate::mail::Mail;
use crate::mail::dotted::{Dot, Dotted};
use crate::probe::starts_with;
use crate::support::line::{chomp, first_word};

/// The most transactions that wait for the server. Beyond it the oldest stops waiting.
const PIPELINE_LIMIT: u64 = 8;

impl Smtp {
    /// Consumes a command, or as much of a mail as there is.
    pub(super) fn read_client(&mut self, data: &mut &[u8], counters: &mut Counters) {
        let (envelope, handling) =
            (self.current.and_then(|id| self.envelopes.find_mut(id)), self.handling);
        let mut add = |envelope: &mut Envelope, text: &[u8]| {
            envelope.mail.get_or_insert_with(|| Mail::new(handling));
            envelope.with_mail(counters, |mail, notes| mail.add(text, notes));
        };
        match (&mut self.mode, envelope) {
            (Mode::Data(dotted), Some(envelope)) => {
                let Some(dot) = dotted.read(data, |text| add(envelope, text)) else { return };
                add(envelope, b"");
                if dot == Dot::Doubtful {
                    self.fork(counters);
                } else {
                    self.check_patience();
                    self.await_reply(Awaited::Verdict, counters);
                    self.end_request(true, counters);
                }
            }
            (&mut Mode::Chunk { left, .. }, Some(envelope)) => {
                let text;
                (text, *data) = data.split_at(left.min(data.len() as u64) as usize);
                add(envelope, text);
                self.pass_in_chunk(text.len() as u64, counters);
            }
            _ => {
                if let Some(line) = self.lines[ToServer.index()].read(data, counters) {
                    self.take_command(&line, counters);
                }
            }
        }
    }

    pub(super) fn pass_in_chunk(&mut self, length: u64, counters: &mut Counters) {
        match &mut self.mode {
            Mode::Chunk { left, .. } if *left > length => *left -= length,
            Mode::Chunk { is_last: true, .. } => self.end_request(true, counters),
            Mode::Chunk { .. } => self.mode = Mode::Commands,
            Mode::Commands | Mode::Data(_) => {}
        }
    }

    fn take_command(&mut self, line: &[u8], counters: &mut Counters) {
        let (verb, argument) = first_word(chomp(&line[..line.len().min(LONGEST_LINE)]));
        let is = |name: &str| verb.eq_ignore_ascii_case(name.as_bytes());
        let ends_transaction = is("RSET") || is("QUIT");
        if is("MAIL") && self.envelope().is_some_and(|it| it.is_resetting) {
            self.end_request(false, counters);
        }
        if !ends_transaction || self.envelopes.is_unused() {
            self.begin_request(counters);
        }
        if line.len() >= LONGEST_LINE {
            self.note(ToServer, Odd::TruncatedLine);
        }
        if !self.is_greeted && self.awaited.is_empty() {
            self.note(ToClient, Odd::NoServerWelcomeMessage);
        }
        self.check_patience();
        let awaited = if is("HELO") || is("EHLO") {
            self.take_name(first_word(argument).0)
        } else if is("MAIL") || is("RCPT") {
            self.take_address(is("MAIL"), argument, counters);
            Awaited::Other
        } else if is("DATA") {
            self.begin_data(line);
            Awaited::GoAhead
        } else if is("BDAT") {
            self.begin_chunk(argument)
        } else if is("STARTTLS") {
            Awaited::Tls
        } else if ends_transaction {
            Awaited::Reset
        } else {
            Awaited::Other
        };
        if let Some(envelope) = self.envelope().filter(|_| awaited == Awaited::Reset) {
            envelope.is_resetting = true;
        }
        self.await_reply(awaited, counters);
        self.pass_in_chunk(0, counters);
    }

    /// The client must wait for the replies to `DATA` and `STARTTLS`.
    fn check_patience(&mut self) {
        if let Some(Awaited::Tls | Awaited::GoAhead) = self.awaited.back().map(|it| it.kind) {
            self.note(ToServer, Odd::InvalidPipelinedSequence);
        }
    }

    fn take_name(&mut self, name: &[u8]) -> Awaited {
        if self.name.is_some() {
            self.note(ToServer, Odd::DuplicateFields);
        }
        self.name.get_or_insert_with(|| name.into());
        let Some(envelope) = self.envelope() else { return Awaited::Other };
        if envelope.names.iter().all(|known| known != name) {
            envelope.names.push(name);
        }
        if envelope.is_addressed() { Awaited::Reset } else { Awaited::Other }
    }

    fn take_address(&mut self, is_sender: bool, argument: &[u8], counters: &mut Counters) {
        let label: &[u8] = if is_sender { b"FROM" } else { b"TO" };
        let Some(envelope) = self.envelope().filter(|_| starts_with(argument, label)) else {
            return;
        };
        let rest = argument[label.len()..].trim_ascii_start();
        let (address, _) = first_word(rest.strip_prefix(b":").unwrap_or(rest));
        if !is_sender {
            return envelope.add_recipient(address, counters);
        } else if !envelope.senders.is_empty() {
            envelope.note(ToServer, Odd::DuplicateFields);
        }
        counters.app_limit_hits += u64::from(!envelope.senders.push(address));
    }

    /// The mail is read at once, since a client need not wait and the reply may not be seen.
    pub(super) fn begin_data(&mut self, line: &[u8]) {
        let Some(envelope) = self.envelope() else { return };
        if envelope.has_reached(ToServer, Progress::Data) {
            envelope.note(ToServer, Odd::UnparsableContent);
        }
        envelope.advance(ToServer, Progress::Data);
        self.mode = Mode::Data(Dotted::after(line));
    }

    fn begin_chunk(&mut self, argument: &[u8]) -> Awaited {
        let (digits, rest) = first_word(argument);
        let is_last = rest.trim_ascii_end().eq_ignore_ascii_case(b"LAST");
        let length = str::from_utf8(digits).ok().and_then(|it| it.parse().ok());
        let Some(left) = length.filter(|_| is_last || rest.is_empty()) else {
            self.note(ToServer, Odd::InvalidBdat);
            return Awaited::Other;
        };
        self.envelope().into_iter().for_each(|it| it.advance(ToServer, Progress::Data));
        self.mode = Mode::Chunk { left, is_last };
        if is_last { Awaited::Verdict } else { Awaited::Chunk }
    }

    /// Begins a transaction, unless the client is in one.
    pub(super) fn begin_request(&mut self, counters: &mut Counters) {
        if self.current.is_some() {
            return;
        }
        let id = self.envelopes.begin(counters, |id| Envelope::new(id, self.name.as_deref())).id;
        self.current = Some(id);
        if let Some(old) = id.checked_sub(PIPELINE_LIMIT).and_then(|it| self.envelopes.find_mut(it))
        {
            old.advance(ToClient, Progress::Complete);
        }
    }

    pub(super) fn end_request(&mut self, is_whole: bool, counters: &mut Counters) {
        if let Some(envelope) = self.envelope() {
            envelope.with_mail(counters, |mail, notes| mail.end(is_whole, notes));
            envelope.advance(ToServer, Progress::Complete);
        }
        (self.current, self.mode, self.has_gap) = (None, Mode::Commands, false);
    }
}
