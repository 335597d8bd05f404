//! Servers differ on a dot beside a bare line feed. Some end the mail there and obey the commands
//! behind it, and others read on. Each reading could hide an attachment from the other, so both are
//! followed until a proper dot or the server's reply.

use super::envelope::Progress;
use super::replies::Awaited;
use super::{Mode, Smtp};
use crate::Counters;
use crate::Direction::ToServer;
use crate::mail::dotted::{Dot, Dotted};
use crate::support::reader::take;

/// A mail that goes on for a strict server, while the same bytes are read as commands.
pub struct Sequel {
    pub envelope: u64,
    dotted: Dotted,
}

impl Smtp {
    /// The client's mail has come to such a dot.
    pub(super) fn fork(&mut self, counters: &mut Counters) {
        let (&Mode::Data(dotted), Some(envelope)) = (&self.mode, self.current) else { return };
        self.await_reply(Awaited::Verdict, counters);
        match self.sequel {
            Some(_) => self.end_request(true, counters),
            None => {
                (self.sequel, self.current) = (Some(Sequel { envelope, dotted }), None);
                self.mode = Mode::Commands;
            }
        }
    }

    /// Consumes up to the end of a line, in both readings.
    pub(super) fn read_both_ways(&mut self, data: &mut &[u8], counters: &mut Counters) {
        let mut line = take(data, memchr::memchr(b'\n', data).map_or(data.len(), |end| end + 1));
        let mut is_over = true;
        if let Some(Sequel { envelope, dotted }) = &mut self.sequel
            && let Some(envelope) = self.envelopes.find_mut(*envelope)
        {
            let add =
                |text: &[u8]| envelope.with_mail(counters, |mail, notes| mail.add(text, notes));
            is_over = dotted.read(&mut { line }, add) == Some(Dot::Sure);
        }
        while !line.is_empty() {
            self.read_client(&mut line, counters);
        }
        if is_over {
            self.end_sequel(true, counters);
            self.end_request(false, counters);
        }
    }

    pub(super) fn end_sequel(&mut self, is_whole: bool, counters: &mut Counters) {
        if let Some(envelope) =
            self.sequel.take().and_then(|it| self.envelopes.find_mut(it.envelope))
        {
            envelope.with_mail(counters, |mail, notes| mail.end(is_whole, notes));
            envelope.advance(ToServer, Progress::Complete);
        }
    }
}
