//! What the server sends: replies, which answer the commands in their order.

use super::envelope::Progress;
use super::{LONGEST_LINE, Mode, Odd, Smtp};
use crate::Direction::{ToClient, ToServer};
use crate::support::line::reply_code;
use crate::{Counters, Status};

/// The most runs of like commands that wait for replies. Beyond it the oldest stops waiting.
const WAITING_LIMIT: usize = 256;

/// What the reply to a command decides.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Awaited {
    /// Whether the mail may follow `DATA`.
    GoAhead,
    Chunk,
    /// What has become of a whole mail.
    Verdict,
    /// Whether the transaction is given up.
    Reset,
    Tls,
    Other,
}

/// Commands in a row that await the same.
#[derive(Clone, Copy)]
pub struct Run {
    pub kind: Awaited,
    pub envelope: Option<u64>,
    count: u64,
}

impl Smtp {
    pub(super) fn await_reply(&mut self, kind: Awaited, counters: &mut Counters) {
        match self.awaited.back_mut() {
            Some(run) if (run.kind, run.envelope) == (kind, self.current) => run.count += 1,
            _ => self.awaited.push_back(Run { kind, envelope: self.current, count: 1 }),
        }
        if self.awaited.len() > WAITING_LIMIT {
            self.awaited.pop_front();
            counters.app_limit_hits += 1;
        }
    }

    pub(super) fn take_reply(&mut self, line: &[u8], counters: &mut Counters) {
        if line.len() >= LONGEST_LINE {
            self.note(ToClient, Odd::TruncatedLine);
        }
        let Some((code, is_last)) = reply_code(line) else {
            counters.app_errors += 1;
            return self.note(ToClient, Odd::InvalidReply);
        };
        if !is_last || (!std::mem::replace(&mut self.is_greeted, true) && code == 220) {
            return;
        }
        // These codes answer only one command, whatever the count of replies says.
        let certain = [(354, Awaited::GoAhead), (220, Awaited::Tls)];
        if let Some((_, kind)) = certain.into_iter().find(|(known, _)| *known == code) {
            let position = self.awaited.iter().position(|run| run.kind == kind);
            self.awaited.drain(..position.unwrap_or(0));
            if position.is_none() && kind == Awaited::GoAhead {
                return self.follow_go_ahead(counters);
            }
        }
        // No such code answers `DATA`, so it is for a command that was lost.
        if code < 300 && self.awaited.front().is_some_and(|run| run.kind == Awaited::GoAhead) {
            return;
        }
        match self.next_awaited() {
            Some(run) => self.settle(run, code, counters),
            // The server has seen an end of the mail that was lost, or framed otherwise.
            None if matches!(self.mode, Mode::Data(_)) => {
                let run = Run { kind: Awaited::Verdict, envelope: self.current, count: 1 };
                self.end_request(code == 250 && !self.has_gap, counters);
                self.settle(run, code, counters);
            }
            None => {}
        }
    }

    /// The server expects a mail, though no `DATA` was seen.
    fn follow_go_ahead(&mut self, counters: &mut Counters) {
        self.awaited.clear();
        if !matches!(self.mode, Mode::Data(_)) {
            self.lines[ToServer.index()] = Default::default();
            self.begin_request(counters);
            self.begin_data(b"\r\n");
        }
    }

    fn next_awaited(&mut self) -> Option<Run> {
        let run = self.awaited.front_mut()?;
        run.count -= 1;
        if run.count == 0 { self.awaited.pop_front() } else { Some(*run) }
    }

    fn settle(&mut self, Run { kind, envelope: id, .. }: Run, code: u16, counters: &mut Counters) {
        if (kind, code) == (Awaited::Tls, 220) {
            self.status = Status::Switched;
        }
        if kind == Awaited::Verdict
            && self.sequel.as_ref().is_some_and(|it| id == Some(it.envelope))
        {
            self.end_sequel(true, counters);
        }
        let Some(envelope) = id.and_then(|id| self.envelopes.find_mut(id)) else { return };
        let (is_current, is_refusal) = (id == self.current, code >= 400);
        let is_latest = is_current && self.awaited.is_empty();
        envelope.hear_reply();
        match kind {
            Awaited::GoAhead if code != 354 => {
                envelope.note(ToClient, Odd::DataCommandRejected);
                if is_current && envelope.mail.is_some() {
                    envelope.advance(ToClient, Progress::Complete);
                    self.end_request(false, counters);
                } else if is_latest {
                    self.mode = Mode::Commands;
                }
            }
            Awaited::Chunk if is_refusal && is_latest => self.mode = Mode::Commands,
            Awaited::GoAhead | Awaited::Chunk => envelope.advance(ToClient, Progress::Data),
            Awaited::Verdict if is_current && !is_refusal => {
                envelope.advance(ToClient, Progress::Complete);
            }
            Awaited::Reset if is_current && (is_refusal || !is_latest) => {
                envelope.is_resetting = false;
            }
            Awaited::Verdict | Awaited::Reset => {
                envelope.advance(ToClient, Progress::Complete);
                if is_current {
                    self.end_request(false, counters);
                }
            }
            Awaited::Tls if code != 220 => envelope.note(ToClient, Odd::TlsRejected),
            Awaited::Tls | Awaited::Other => {}
        }
    }
}
