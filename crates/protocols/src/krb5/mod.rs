//! Kerberos 5 (RFC 4120) between a client and its KDC, over UDP and TCP. Each message is a transaction.

mod ciphers;
mod message;

use std::collections::VecDeque;

use crate::Direction::{self, ToClient, ToServer};

pub(crate) use self::message::Ticket;
use self::message::{AP_REQ, AS_REQ, Message, TGS_REQ};
use crate::anomaly::anomalies;
use crate::probe::Probe;
use crate::support::ber::Element;
use crate::support::reader::{Reader, fill, take};
use crate::support::resync::find_start;
use crate::{
    Batch, Buffer, Counters, Descriptor, Endpoints, Field, Keyword, Parser, Status, Transaction,
    Transport,
};

/// Each part of the client's name, in an answer.
pub const CLIENT_NAME: Buffer = Buffer::new("krb5.cname").only(ToClient).repeated();
/// Each part of the service's name, in an answer.
pub const SERVICE_NAME: Buffer = Buffer::new("krb5.sname").only(ToClient).repeated();
pub const MESSAGE_TYPE: Field = Field("krb5_msg_type");
pub const ERROR_CODE: Field = Field("krb5_err_code");
pub const TICKET_CIPHER: Field = Field("krb5.ticket_encryption");

const PORT: u16 = 88;
/// The most that is read of a message over TCP.
const MESSAGE_LIMIT: usize = 128 << 10;
/// Enough for the length, the first three tags and the version.
const START_BYTES: usize = 24;

anomalies! {
    "snake_case";
    MalformedData,
    WeakEncryption,
}

pub(crate) const DESCRIPTOR: Descriptor = Descriptor {
    transports: &[Transport::Udp, Transport::Tcp],
    parser: Some(parser),
    resumes: true,
    buffers: &[CLIENT_NAME, SERVICE_NAME],
    anomalies: ANOMALIES,
    keywords: &[
        ("krb5_cname", Keyword::Sticky(CLIENT_NAME)),
        ("krb5_sname", Keyword::Sticky(SERVICE_NAME)),
        ("krb5_msg_type", Keyword::Number(MESSAGE_TYPE, u8::MAX as u64)),
        ("krb5_err_code", Keyword::Number(ERROR_CODE, u32::MAX as u64)),
        ("krb5.ticket_encryption", Keyword::List(TICKET_CIPHER, ciphers::USAGE, ciphers::listed)),
    ],
    ..Descriptor::new("krb5", probe)
};

fn probe(endpoints: &Endpoints, _: Direction, data: &[u8]) -> Probe {
    if ![endpoints.client.port(), endpoints.server.port()].contains(&PORT) {
        return Probe::No;
    }
    let sender = match endpoints.transport {
        Transport::Tcp if data.len() < START_BYTES && data.starts_with(&[0]) => {
            return Probe::TooShort;
        }
        Transport::Tcp => sender_of_frame(data),
        Transport::Udp => sender(data),
    };
    sender.map_or(Probe::No, Probe::Sent)
}

/// Which way a message goes, if its first member is the version.
fn sender(start: &[u8]) -> Option<Direction> {
    let message = Element::first_of(start)?;
    let kind = message.application_tag()?;
    let direction = if matches!(kind, AS_REQ | TGS_REQ | AP_REQ) { ToServer } else { ToClient };
    (message.inner()?.inner()?.inner()?.contents == [5]).then_some(direction)
}

fn sender_of_frame(start: &[u8]) -> Option<Direction> {
    if let [0, _, _, _, message @ ..] = start { sender(message) } else { None }
}

fn parser(endpoints: &Endpoints, _: bool) -> Box<dyn Parser> {
    let (streams, messages, next_id, request) = Default::default();
    Box::new(Kerberos { transport: endpoints.transport, streams, messages, next_id, request })
}

struct Kerberos {
    transport: Transport,
    streams: [Stream; 2],
    messages: VecDeque<Message>,
    next_id: u64,
    /// The type of the request that is not answered yet.
    request: Option<u32>,
}

#[derive(Default)]
struct Stream {
    /// An unfinished message, after its length.
    begun: Vec<u8>,
    /// What is left of a message beyond the limit.
    excess: usize,
    is_lost: bool,
}

impl Stream {
    /// Consumes `data` up to the end of the next message, which it returns after its length.
    fn next(&mut self, data: &mut &[u8], counters: &mut Counters) -> Option<Vec<u8>> {
        self.excess -= take(data, self.excess).len();
        let is_start = |start: &[u8]| sender_of_frame(start).is_some();
        self.is_lost = self.is_lost && !find_start(&mut self.begun, START_BYTES, data, is_start);
        if self.is_lost || !fill(&mut self.begun, 4, data) {
            return None;
        }
        let length = Reader(&self.begun).length(4)?;
        if !fill(&mut self.begun, 4 + length.min(MESSAGE_LIMIT), data) {
            return None;
        }
        self.excess = length.saturating_sub(MESSAGE_LIMIT);
        counters.app_limit_hits += u64::from(self.excess > 0);
        Some(std::mem::take(&mut self.begun))
    }
}

impl Kerberos {
    fn add(&mut self, direction: Direction, bytes: &[u8], counters: &mut Counters) {
        let Some(message) = Message::parse(self.next_id, direction, bytes, &mut self.request)
        else {
            return;
        };
        counters.app_transactions += u64::from(message.has_record());
        counters.app_errors += u64::from(!message.has_record());
        self.messages.push_back(message);
        self.next_id += 1;
    }
}

impl Parser for Kerberos {
    fn feed(&mut self, direction: Direction, mut data: &[u8], counters: &mut Counters) -> usize {
        if self.transport == Transport::Udp {
            self.add(direction, data, counters);
            return 0;
        }
        let batch = Batch::new(counters);
        while batch.takes(data, counters)
            && let Some(frame) = self.streams[direction.index()].next(&mut data, counters)
        {
            self.add(direction, &frame[4..], counters);
        }
        data.len()
    }

    fn gap(&mut self, direction: Direction, _: u64, _: &mut Counters) {
        self.streams[direction.index()] = Stream { is_lost: true, ..Stream::default() };
    }

    fn close(&mut self, direction: Direction, _: &mut Counters) {
        self.streams[direction.index()] = Stream::default();
    }

    fn transaction(&self, position: usize) -> Option<&dyn Transaction> {
        Some(self.messages.get(position)?)
    }

    fn release(&mut self, id: u64) {
        if let Ok(position) = self.messages.binary_search_by_key(&id, Message::id) {
            self.messages.remove(position);
        }
        if self.messages.is_empty() {
            self.messages = VecDeque::new();
        }
    }

    fn is_idle(&self) -> bool {
        let is_clear = |it: &Stream| !it.is_lost && it.begun.is_empty() && it.excess == 0;
        self.messages.is_empty() && self.request.is_none() && self.streams.iter().all(is_clear)
    }

    fn status(&self) -> Status {
        Status::Parsing
    }

    fn memory(&self) -> usize {
        size_of::<Self>()
            + self.messages.capacity() * size_of::<Message>()
            + self.messages.iter().map(Message::memory).sum::<usize>()
            + self.streams.iter().map(|stream| stream.begun.capacity()).sum::<usize>()
    }
}
