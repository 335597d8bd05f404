//! One transaction: the commands that lead up to a mail, and the mail.

use serde::{Serialize, Serializer};

use super::{HELO, MAIL_FROM, Odd, RCPT_TO};
use crate::Direction::{self, ToClient, ToServer};
use crate::mail::{Mail, Notes};
use crate::support::list::List;
use crate::support::queue::Queued;
use crate::{
    Anomalies, Anomaly, Buffer, Counters, Describe, Readiness, Text, Transaction, Transfer, object,
};

/// A place in [`STATES`](super::keywords::STATES).
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    #[default]
    Started,
    Data,
    Complete,
}

#[derive(Default)]
pub struct Envelope {
    pub id: u64,
    /// A client that is refused may try another name or sender, so each is kept.
    pub names: List<16, { 16 << 10 }>,
    pub senders: List<100, { 16 << 10 }>,
    recipients: List<1_000, { 64 << 10 }>,
    pub mail: Option<Box<Mail>>,
    /// The client has asked to start afresh, and the server is yet to answer.
    pub is_resetting: bool,
    /// The rest are by direction.
    progress: [Progress; 2],
    anomalies: [Anomalies; 2],
    has_spoken: [bool; 2],
}

impl Envelope {
    pub fn new(id: u64, name: Option<&[u8]>) -> Self {
        let mut envelope = Self { id, has_spoken: [true, false], ..Self::default() };
        name.map(|name| envelope.names.push(name));
        envelope
    }

    pub fn has_reached(&self, direction: Direction, progress: Progress) -> bool {
        self.progress[direction.index()] >= progress
    }

    pub fn advance(&mut self, direction: Direction, progress: Progress) {
        let side = direction.index();
        self.progress[side] = self.progress[side].max(progress);
    }

    pub fn hear_reply(&mut self) {
        self.has_spoken[ToClient.index()] |= !self.is_complete(ToClient);
    }

    pub fn note(&mut self, direction: Direction, odd: Odd) {
        let is_open = !self.is_complete(direction);
        self.anomalies[direction.index()].add_if(is_open, odd);
    }

    pub fn is_addressed(&self) -> bool {
        !self.senders.is_empty() || !self.recipients.is_empty()
    }

    pub fn add_recipient(&mut self, address: &[u8], counters: &mut Counters) {
        if !self.recipients.push(address) {
            let is_count = self.recipients.is_full();
            let odd = if is_count { Odd::TooManyRecipients } else { Odd::MaxRcptSizeExceeded };
            Notes { anomalies: &mut self.anomalies[ToServer.index()], counters }.limit(odd);
        }
    }

    /// Works on its mail, if it has one.
    pub fn with_mail(
        &mut self,
        counters: &mut Counters,
        work: impl FnOnce(&mut Mail, &mut Notes<'_>),
    ) {
        let anomalies = &mut self.anomalies[ToServer.index()];
        if let Some(mail) = &mut self.mail {
            work(mail, &mut Notes { anomalies, counters });
        }
    }
}

impl Queued for Envelope {
    fn memory(&self) -> usize {
        let lists = self.names.memory() + self.senders.memory() + self.recipients.memory();
        lists + self.mail.as_ref().map_or(0, |mail| mail.memory())
    }
}

impl Transaction for Envelope {
    fn id(&self) -> u64 {
        self.id
    }

    fn revision(&self, direction: Direction) -> u32 {
        let side = direction.index();
        let own = u32::from(self.has_spoken[side]) + self.anomalies[side].len() as u32;
        if direction == ToClient {
            return if own == 0 { 0 } else { own + self.progress[side] as u32 };
        }
        let values = self.names.len() + self.senders.len() + self.recipients.len();
        let of_mail = self.mail.as_ref().map_or(0, |mail| 1 + mail.revision());
        own + self.progress[side] as u32 + values as u32 + of_mail
    }

    fn is_complete(&self, direction: Direction) -> bool {
        self.has_reached(direction, Progress::Complete)
    }

    fn readiness(&self, buffer: Buffer, direction: Direction) -> Readiness {
        match (buffer, &self.mail) {
            _ if self.is_complete(direction) => Readiness::Final,
            _ if direction == ToClient => Readiness::Pending,
            (HELO | MAIL_FROM | RCPT_TO, _) => Readiness::Growing,
            (_, Some(mail)) => mail.readiness(buffer),
            (_, None) => Readiness::Pending,
        }
    }

    fn buffer(&self, buffer: Buffer, direction: Direction, position: usize) -> Option<&[u8]> {
        match buffer {
            _ if direction == ToClient => None,
            HELO => self.names.get(position),
            MAIL_FROM => self.senders.get(position),
            RCPT_TO => self.recipients.get(position),
            _ => self.mail.as_ref()?.buffer(buffer, position),
        }
    }

    fn progress(&self, direction: Direction) -> Option<usize> {
        Some(self.progress[direction.index()] as usize)
    }

    fn anomalies(&self, direction: Direction) -> &[Anomaly] {
        &self.anomalies[direction.index()]
    }

    fn file(&self, direction: Direction, position: usize) -> Option<Transfer<'_>> {
        self.mail.as_ref().filter(|_| direction == ToServer)?.file(position)
    }

    fn of_file(
        &self,
        buffer: Buffer,
        direction: Direction,
        file: usize,
        position: usize,
    ) -> Option<&[u8]> {
        self.mail.as_ref().filter(|_| direction == ToServer)?.of_file(buffer, file, position)
    }

    fn describe(&self, add: Describe<'_>) {
        add("smtp", self);
        self.mail.iter().for_each(|mail| add("email", mail));
    }
}

impl Serialize for Envelope {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        object!(serializer,
            "helo"?: self.names.get(0).map(Text),
            "mail_from"?: self.senders.get(0).map(Text),
            "rcpt_to"?: self.recipients.if_any(),
        )
    }
}
