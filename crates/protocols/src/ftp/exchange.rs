//! One transaction of the control connection: a command and its replies.

use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::keywords::*;
use crate::Direction::{self, ToClient, ToServer};
use crate::support::list::List;
use crate::support::queue::Queued;
use crate::ticket::{Errand, Ticket};
use crate::{
    Anomalies, Anomaly, Buffer, Counters, Describe, Field, Readiness, Text, Transaction, object,
};

/// The most replies that are kept of those which say that more will follow.
const PRELIMINARY_LIMIT: usize = 16;

#[derive(Default)]
pub struct Exchange {
    pub id: u64,
    /// In capitals. A greeting has none.
    pub command: Option<Vec<u8>>,
    /// As in Suricata, it is in no buffer.
    pub is_greeting: bool,
    pub argument: Vec<u8>,
    pub port: Option<u16>,
    /// Of the data connection that it sets up, or for which it gives the errand.
    pub ticket: Option<Arc<Ticket>>,
    pub errand: Option<Errand>,
    codes: List<{ PRELIMINARY_LIMIT + 1 }, { 3 * (PRELIMINARY_LIMIT + 1) }>,
    texts: List<1_024, { 64 << 10 }>,
    is_cut: bool,
    is_answered: bool,
    /// No further reply is its own.
    is_over: bool,
    /// By direction.
    anomalies: [Anomalies; 2],
}

impl Exchange {
    pub fn new(id: u64, command: Option<Vec<u8>>, argument: &[u8]) -> Self {
        Self { id, command, argument: argument.into(), ..Self::default() }
    }

    pub fn is(&self, commands: &[&str]) -> bool {
        commands.iter().any(|it| self.command.as_deref() == Some(it.as_bytes()))
    }

    pub fn note(&mut self, direction: Direction, odd: Odd) {
        self.anomalies[direction.index()].add_once(odd);
    }

    /// Takes a line. Only the last line of a reply has a code.
    pub fn add_reply(&mut self, code: Option<&[u8]>, text: &[u8], counters: &mut Counters) {
        let is_preliminary = code.is_some_and(|code| code.starts_with(b"1"));
        if is_preliminary && self.codes.len() == PRELIMINARY_LIMIT {
            return self.note(ToClient, Odd::TooManyPreliminaryResponses);
        }
        code.map(|code| self.codes.push(code));
        if !text.is_empty() && !self.texts.push(text) && !std::mem::replace(&mut self.is_cut, true)
        {
            counters.app_limit_hits += 1;
        }
    }

    pub fn end(&mut self, is_answered: bool) {
        (self.is_over, self.is_answered) = (true, is_answered);
        (self.ticket, self.errand) = (None, None);
    }

    /// Whether it asks for the active mode or the passive, if for any.
    fn is_active(&self) -> Option<bool> {
        let is_active = self.is(&["PORT", "EPRT"]);
        (is_active || self.is(&["PASV", "EPSV"])).then_some(is_active)
    }
}

impl Queued for Exchange {
    fn memory(&self) -> usize {
        let copies = 1 + usize::from(self.errand.is_some());
        let request = self.command.as_ref().map_or(0, Vec::len) + copies * self.argument.len();
        request + self.codes.memory() + self.texts.memory()
    }
}

impl Transaction for Exchange {
    fn id(&self) -> u64 {
        self.id
    }

    fn revision(&self, direction: Direction) -> u32 {
        let changes = match direction {
            ToServer if self.command.is_none() => 0,
            ToServer => 1 + usize::from(self.port.is_some()),
            ToClient => self.codes.len() + self.texts.len() + usize::from(self.is_over),
        };
        (changes + self.anomalies(direction).len()) as u32
    }

    fn is_complete(&self, direction: Direction) -> bool {
        // The port that a reply names counts for the command too.
        self.is_over || (direction == ToServer && self.is_active() != Some(false))
    }

    fn readiness(&self, _: Buffer, direction: Direction) -> Readiness {
        if direction == ToServer || self.is_over { Readiness::Final } else { Readiness::Growing }
    }

    fn buffer(&self, buffer: Buffer, direction: Direction, position: usize) -> Option<&[u8]> {
        match buffer {
            _ if self.is_greeting || !buffer.may_have(direction, position) => None,
            COMMAND => self.command.as_deref(),
            COMMAND_DATA => Some(&self.argument[..]).filter(|it| !it.is_empty()),
            COMPLETION_CODE => self.codes.get(position),
            REPLY => self.texts.get(position),
            _ => None,
        }
    }

    fn number(&self, field: Field, direction: Direction, position: usize) -> Option<u64> {
        match field {
            _ if position > 0 || self.command.is_none() => None,
            DYNAMIC_PORT => self.port.map(u64::from),
            IS_ACTIVE => self.port.and(self.is_active()).map(u64::from),
            IS_ANSWERED if direction == ToClient && self.is_over => Some(self.is_answered.into()),
            _ => None,
        }
    }

    fn anomalies(&self, direction: Direction) -> &[Anomaly] {
        &self.anomalies[direction.index()]
    }

    fn describe(&self, add: Describe<'_>) {
        add("ftp", self);
    }
}

impl Serialize for Exchange {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let argument = self.buffer(COMMAND_DATA, ToServer, 0);
        let has = |odd: Odd, direction| self.has_anomaly(odd.into(), direction);
        object!(serializer,
            "command"?: self.command.as_deref().map(Text),
            "command_data"?: argument.map(Text),
            "command_truncated"?: argument.map(|_| has(Odd::RequestCommandTooLong, ToServer)),
            "completion_code"?: self.codes.if_any(),
            "reply"?: self.texts.if_any(),
            "dynamic_port"?: self.port,
            "mode"?: self.is_active().map(|is_active| if is_active { "active" } else { "passive" }),
            "reply_received": if self.is_answered { "yes" } else { "no" },
            "reply_truncated": self.is_cut || has(Odd::ResponseCommandTooLong, ToClient),
        )
    }
}
