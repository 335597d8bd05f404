//! DNS over UDP and TCP. Each message is a transaction.

mod message;
pub mod multicast;
mod names;
mod record;
mod wire;

use std::collections::VecDeque;

use crate::Direction::{self, ToClient, ToServer};

pub(crate) use self::message::Message;
use self::wire::{HEADER_BYTES, Header};
use crate::anomaly::anomalies;
use crate::probe::Probe;
use crate::support::reader::{Reader, fill};
use crate::{
    Batch, Buffer, Counters, Descriptor, Endpoints, Field, Keyword, Parser, Status, Transaction,
    Transport,
};

pub const QUERY: Buffer = Buffer::new("dns.query").only(ToServer).repeated();
pub const QUESTION_NAMES: Buffer = Buffer::new("dns.queries.rrname").repeated();
pub const ANSWER_NAMES: Buffer = Buffer::new("dns.answers.rrname").repeated();
pub const AUTHORITY_NAMES: Buffer = Buffer::new("dns.authorities.rrname").repeated();
pub const ADDITIONAL_NAMES: Buffer = Buffer::new("dns.additionals.rrname").repeated();
/// Each name in a response, also those in its records' data.
pub const RESPONSE_NAMES: Buffer = Buffer::new("dns.response.rrname").only(ToClient).repeated();
pub const OPCODE: Field = Field("dns.opcode");
pub const RESPONSE_CODE: Field = Field("dns.rcode");
/// Of each question of a request, and of each answer of a response.
pub const RECORD_TYPE: Field = Field("dns.rrtype");

anomalies! {
    "snake_case";
    MalformedData,
    NotRequest,
    NotResponse,
    #[strum(serialize = "z_flag_set")]
    ZFlagSet,
    InvalidOpcode,
    NameTooLong,
    InfiniteLoop,
    TooManyLabels,
    InvalidAdditionals,
    InvalidAuthorities,
}

pub(crate) const DESCRIPTOR: Descriptor = Descriptor {
    transports: &[Transport::Udp, Transport::Tcp],
    parser: Some(|endpoints, _| Dns::parser(Service::Unicast, endpoints)),
    resumes: true,
    buffers: &[
        QUERY,
        QUESTION_NAMES,
        ANSWER_NAMES,
        AUTHORITY_NAMES,
        ADDITIONAL_NAMES,
        RESPONSE_NAMES,
    ],
    anomalies: ANOMALIES,
    keywords: &[
        ("dns_query", Keyword::Sticky(QUERY)),
        ("dns.opcode", Keyword::Number(OPCODE, u8::MAX as u64)),
        ("dns.rcode", Keyword::Named(RESPONSE_CODE, u16::MAX as u64, names::CODES)),
        ("dns.rrtype", Keyword::Named(RECORD_TYPE, u16::MAX as u64, names::TYPES)),
        ("dns.query.name", Keyword::Sticky(QUESTION_NAMES)),
        ("dns.answer.name", Keyword::Sticky(ANSWER_NAMES)),
    ],
    ..Descriptor::new("dns", probe)
};

const PORT: u16 = 53;

/// NetBIOS, mDNS and LLMNR borrow the format, but DNS signatures are not meant for them.
const LOCAL_NAME_PORTS: [u16; 3] = [137, 5353, 5355];

/// On port 53 any plausible message is DNS; elsewhere only an ordinary query is.
fn probe(endpoints: &Endpoints, _: Direction, data: &[u8]) -> Probe {
    let ports = [endpoints.client.port(), endpoints.server.port()];
    let mut reader = Reader(data);
    let length = match endpoints.transport {
        Transport::Tcp => reader.length(2),
        Transport::Udp => Some(data.len()),
    };
    let (Some(length), Some(header)) = (length, Header::read(reader.0)) else {
        let is_possible = ports.contains(&PORT) || data.first().is_none_or(|&high| high == 0);
        return if is_possible { Probe::TooShort } else { Probe::No };
    };
    let is_plausible = if ports.contains(&PORT) {
        header.fits(length)
    } else {
        header.is_ordinary_query()
            && !ports.iter().any(|port| LOCAL_NAME_PORTS.contains(port))
            && match endpoints.transport {
                Transport::Tcp => (HEADER_BYTES + 5..256).contains(&length),
                Transport::Udp => wire::asks_about_the_internet(data),
            }
    };
    match is_plausible {
        true => Probe::Sent(if header.is_response() { ToClient } else { ToServer }),
        false => Probe::No,
    }
}

/// Protocols with the same messages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Service {
    Unicast,
    Multicast,
}

struct Dns {
    service: Service,
    transport: Transport,
    streams: [Stream; 2],
    messages: VecDeque<Message>,
    next_id: u64,
}

#[derive(Default)]
struct Stream {
    /// An unfinished message, after its length.
    begun: Vec<u8>,
    /// After a gap, nothing is read until a piece starts like a message.
    is_lost: bool,
}

impl Dns {
    fn parser(service: Service, endpoints: &Endpoints) -> Box<dyn Parser> {
        let (transport, streams) = (endpoints.transport, Default::default());
        Box::new(Self { service, transport, streams, messages: VecDeque::new(), next_id: 0 })
    }

    fn add(&mut self, direction: Direction, bytes: &[u8], counters: &mut Counters) {
        let message = Message::parse(self.next_id, self.service, direction, bytes);
        counters.app_errors += u64::from(message.as_ref().is_none_or(Message::is_broken));
        // What is not even DNS by its header has no anomalies either.
        let is_dns = |it: &Message| !it.is_broken() || it.header.fits(bytes.len());
        let Some(message) = message.filter(is_dns) else { return };
        counters.app_transactions += u64::from(!message.is_broken());
        counters.app_limit_hits += u64::from(message.contents.is_cut);
        self.messages.push_back(message);
        self.next_id += 1;
    }
}

impl Parser for Dns {
    fn feed(&mut self, direction: Direction, mut data: &[u8], counters: &mut Counters) -> usize {
        if self.transport == Transport::Udp {
            self.add(direction, data, counters);
            return 0;
        }
        let Stream { mut begun, is_lost } = std::mem::take(&mut self.streams[direction.index()]);
        let header = || Header::read(data.get(2..)?);
        let is_lost = is_lost && header().is_none_or(|header| header.questions() != 1);
        let batch = Batch::new(counters);
        while !is_lost && batch.takes(data, counters) && fill(&mut begun, 2, &mut data) {
            let length = usize::from(u16::from_be_bytes([begun[0], begun[1]]));
            if !fill(&mut begun, 2 + length, &mut data) {
                break;
            }
            self.add(direction, &std::mem::take(&mut begun)[2..], counters);
        }
        self.streams[direction.index()] = Stream { begun, is_lost };
        if is_lost { 0 } else { data.len() }
    }

    fn gap(&mut self, direction: Direction, _: u64, _: &mut Counters) {
        self.streams[direction.index()] = Stream { begun: Vec::new(), is_lost: true };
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
            // Most flows hold two messages, and then idle until they time out.
            self.messages = VecDeque::new();
        }
    }

    fn is_idle(&self) -> bool {
        let is_clear = |stream: &Stream| !stream.is_lost && stream.begun.is_empty();
        self.messages.is_empty() && self.streams.iter().all(is_clear)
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
