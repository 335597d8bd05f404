//! Application protocols: recognising them, and parsing them into buffers for signatures.
//!
//! For each flow the engine calls [`Context::detect`] until it has an answer, and then gives the
//! flow's bytes, from the first, to the [`Parser`] that [`Context::parser`] makes. After each call
//! it inspects the transactions whose [`Transaction::revision`] has changed, and releases those
//! that are complete in both directions.
//!
//! A new protocol is one module, and one line in `PROTOCOLS`.

mod dns;
mod http;
mod line;
mod probe;
mod reader;
mod ssh;
mod starttls;
mod tls;

use std::net::SocketAddr;

use sanitizer_signatures::{AppCondition, AppProtocol, Buffer, Direction};
use serde_json::{Map, Value};

pub use self::http::{LANDMARKS, begun};
use self::probe::Probe;

/// Tried in this order. DNS is last, because it has no magic bytes.
const PROTOCOLS: [Protocol; 7] = [
    Protocol::over_tcp(AppProtocol::Tls, tls::probe, Some(tls::parser)),
    Protocol::over_tcp(AppProtocol::Http, http::probe, Some(http::parser)),
    Protocol::over_tcp(AppProtocol::Ssh, ssh::probe, Some(ssh::parser)),
    Protocol::over_tcp(AppProtocol::Smtp, probe::smtp, Some(starttls::parser)),
    Protocol::over_tcp(AppProtocol::Ftp, probe::ftp, Some(starttls::parser)),
    Protocol::over_tcp(AppProtocol::Smb, probe::smb, None),
    Protocol { name: AppProtocol::Dns, probe: dns::probe, parser: Some(dns::parser), udp: true },
];

struct Protocol {
    name: AppProtocol,
    probe: ProbeFn,
    parser: Option<ParserFn>,
    /// Whether it runs over UDP as well as TCP.
    udp: bool,
}

type ProbeFn = fn(&Endpoints, Direction, &[u8]) -> Probe;
type ParserFn = fn(&Endpoints, bool) -> Box<dyn Parser>;

impl Protocol {
    const fn over_tcp(name: AppProtocol, probe: ProbeFn, parser: Option<ParserFn>) -> Self {
        Self { name, probe, parser, udp: false }
    }
}

/// Whether a protocol's parser finds the next message after a gap.
pub fn can_resume(protocol: AppProtocol) -> bool {
    matches!(protocol, AppProtocol::Http | AppProtocol::Dns)
}

/// Whether a protocol is known by a word, with which any piece of text may begin.
pub fn is_known_by_a_word(protocol: AppProtocol) -> bool {
    matches!(protocol, AppProtocol::Http | AppProtocol::Smtp | AppProtocol::Ftp)
}

/// The most bytes of one direction that detection waits for, besides blanks in front.
pub const DETECTION_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Tcp,
    Udp,
}

/// Who talks to whom in a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoints {
    pub transport: Transport,
    pub client: SocketAddr,
    pub server: SocketAddr,
}

/// What the first bytes of one direction say about a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detection {
    /// Ask again with more bytes, from the first. Never the answer for UDP.
    NotYet,
    /// This direction does not tell. The other may: an SMTP server's greeting says nothing, and
    /// the client's `EHLO` does.
    Unknown,
    Found {
        protocol: AppProtocol,
        /// The bytes are those of the other direction. If the flow was picked up in the middle,
        /// or is UDP, swap client and server before making a parser; if not, do not believe it.
        reversed: bool,
    },
}

/// What the parsers of one engine have seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Transactions begun.
    pub transactions: u64,
    /// Messages that broke their protocol too badly to parse.
    pub errors: u64,
    /// Lines, headers, messages or queues of transactions that were cut at their limit.
    pub limit_hits: u64,
    /// Bodies that were inspected only up to their limit.
    pub body_limit_hits: u64,
    /// Compressed bodies that were not expanded to their end, because of a limit.
    pub decompression_limit_hits: u64,
}

/// What all flows of one engine share.
#[derive(Debug, Default)]
pub struct Context {
    pub counters: Counters,
    /// Of the flow that is being parsed.
    pub hears_both_sides: bool,
}

impl Context {
    /// Recognises a protocol from the first bytes, or a datagram, of one direction.
    pub fn detect(&self, endpoints: &Endpoints, direction: Direction, data: &[u8]) -> Detection {
        let is_stream = endpoints.transport == Transport::Tcp;
        let mut detection = Detection::Unknown;
        for protocol in PROTOCOLS.iter().filter(|protocol| is_stream || protocol.udp) {
            match (protocol.probe)(endpoints, direction, data) {
                Probe::Sent(sent) => {
                    return Detection::Found {
                        protocol: protocol.name,
                        reversed: sent != direction,
                    };
                }
                Probe::TooShort if is_stream && data.trim_ascii_start().len() < DETECTION_BYTES => {
                    detection = Detection::NotYet;
                }
                _ => {}
            }
        }
        detection
    }

    /// Where a message starts in a piece from the middle of a stream, and what that says. Only
    /// HTTP's first lines are unlikely enough to come by chance.
    pub fn seek(&self, direction: Direction, data: &[u8]) -> Option<(usize, Detection)> {
        let (start, sent) = http::seek(direction, data)?;
        Some((start, Detection::Found { protocol: AppProtocol::Http, reversed: sent != direction }))
    }

    /// A parser for one flow, or `None` if the protocol is only recognised.
    ///
    /// With `inline`, a body is shown as each piece arrives, so that the piece can be dropped.
    /// Otherwise it is shown when it is complete, and at 32 and 64 KiB if it is long.
    pub fn parser(
        &self,
        protocol: AppProtocol,
        endpoints: &Endpoints,
        inline: bool,
    ) -> Option<Box<dyn Parser>> {
        let make = PROTOCOLS.iter().find(|known| known.name == protocol)?.parser?;
        Some(make(endpoints, inline))
    }
}

/// What a parser wants of its flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Every byte.
    Parsing,
    /// Nothing more: it has given up, or seen all that it can use.
    Done,
    /// Nothing more, and the rest is encrypted, so raw signatures need not see the stream either.
    Encrypted,
    /// The flow goes on in another protocol (CONNECT, STARTTLS): drop this parser once its
    /// transactions are inspected, and detect afresh from the next bytes of each direction.
    Switched,
}

/// The parser of one flow. It keeps what it needs of the bytes that it is given.
pub trait Parser: Send {
    /// Takes the next bytes of a stream, cut anywhere, or one datagram.
    fn feed(&mut self, direction: Direction, data: &[u8], context: &mut Context);

    /// Learns that `length` bytes of a stream were lost.
    fn gap(&mut self, direction: Direction, length: u64, context: &mut Context);

    /// Learns that a direction has ended, which completes what was begun in it.
    fn close(&mut self, direction: Direction, context: &mut Context);

    /// The transactions not yet released, oldest first: count from 0 until `None`.
    fn transaction(&self, position: usize) -> Option<&dyn Transaction>;

    /// Frees a transaction that is complete in both directions, and has been inspected.
    fn release(&mut self, id: u64);

    /// Whether a direction's last byte ended a message, past which raw signatures should not look.
    fn is_between_messages(&self, _direction: Direction) -> bool {
        false
    }

    /// Whether such a message has begun, and the parser will know its end.
    fn is_in_message(&self, _direction: Direction) -> bool {
        false
    }

    /// Whether these bytes, were they fed next, would end a message that had no length of its own.
    fn is_interrupted_by(&self, _direction: Direction, _data: &[u8]) -> bool {
        false
    }

    /// How many of a direction's next bytes it would make no more of than of a [gap](Self::gap).
    fn skippable(&self, _direction: Direction) -> u64 {
        0
    }

    /// Whether it looks for the start of a message, and so wants the segments with [`LANDMARKS`].
    fn is_seeking(&self, _direction: Direction) -> bool {
        false
    }

    /// Whether it has no transaction and no part of one, so that a new parser would go on alike.
    fn is_idle(&self) -> bool {
        false
    }

    fn status(&self) -> Status;

    /// Once it has [switched](Status::Switched): how many bytes at the end of the last piece it left.
    fn unread(&self) -> usize {
        0
    }

    /// The bytes that it holds, transactions included. Cheap enough to ask after every call.
    fn memory(&self) -> usize;
}

/// How much of a buffer there is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Readiness {
    /// Nothing to inspect yet.
    Pending,
    /// A match counts, but a miss may be overturned: values may get longer, and more may follow.
    Growing,
    /// It will not change. It may have no value, and then not even a negated content matches.
    Final,
}

/// A request and its response; one DNS message; a TLS or SSH handshake.
pub trait Transaction {
    /// EVE's `tx_id`: it counts from 0 in each flow.
    fn id(&self) -> u64;

    /// 0 while a direction has nothing to inspect. It rises whenever there is something new.
    fn revision(&self, direction: Direction) -> u32;

    /// Whether a direction's revision is its last. Every buffer is then `Final`.
    fn is_complete(&self, direction: Direction) -> bool;

    fn readiness(&self, buffer: Buffer, direction: Direction) -> Readiness;

    /// The values of a buffer: count from 0 until `None`. Most have one, or none if the header is
    /// absent; queries, certificates, files and single headers have several. A body always starts
    /// at its first byte. A buffer of another protocol or direction has none.
    fn buffer(&self, buffer: Buffer, direction: Direction, position: usize) -> Option<&[u8]>;

    /// Whether a condition holds, with its negation applied. One that fails may hold at a later
    /// revision. [`AppCondition::Protocol`] is about the flow, and is the engine's to test.
    fn satisfies(&self, _condition: &AppCondition, _direction: Direction) -> bool {
        false
    }

    /// Adds the `http`, `dns`, `tls` or `ssh` object to an alert.
    fn describe(&self, alert: &mut Map<String, Value>);
}

/// Adds bytes from the wire to an EVE object, if there are any.
fn insert_text(object: &mut Map<String, Value>, key: &str, bytes: Option<&[u8]>) {
    if let Some(bytes) = bytes {
        object.insert(key.into(), String::from_utf8_lossy(bytes).into());
    }
}
