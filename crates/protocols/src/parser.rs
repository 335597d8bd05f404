//! What a protocol's module implements.
//!
//! A parser gets a flow's bytes from the first. After each call the later stages look at the
//! transactions whose [`Transaction::revision`] has changed. One that is complete in both
//! directions is then logged and released.

use std::ops::Range;
use std::sync::Arc;

use crate::{
    Announcement, Anomaly, AppProtocol, Buffer, Counters, Direction, Field, ProtocolSet, Ticket,
    Transfer,
};

/// The work that a parser does only if a signature or a record asks for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// Files are followed to their end, and hashed.
    pub whole_files: bool,
    /// Those files are followed whose size the framing does not tell.
    pub file_sizes: bool,
    pub anomalies: bool,
    /// The protocols at whose transactions something looks.
    pub transactions: ProtocolSet,
    /// The protocols in whose files something searches.
    pub file_data: ProtocolSet,
}

/// What two ends have agreed to go on with, so that it need not be recognised.
pub struct Upgrade {
    pub protocol: AppProtocol,
    /// The names and values in the request that asked for it, if the protocol answers that.
    pub request: Vec<(Vec<u8>, Vec<u8>)>,
    /// What the client has sent behind that request, without waiting for consent.
    pub early: Vec<u8>,
}

impl Upgrade {
    pub(crate) fn memory(&self) -> usize {
        let fields = self.request.iter();
        let sizes = fields.map(|field| size_of_val(field) + field.0.len() + field.1.len());
        sizes.sum::<usize>() + self.early.capacity()
    }
}

/// Takes the members that a transaction adds to an event.
pub type Describe<'a> = &'a mut dyn FnMut(&'static str, &dyn erased_serde::Serialize);

/// What a parser wants of its flow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Status {
    /// Every byte.
    #[default]
    Parsing,
    /// Nothing more: it has given up, or seen all that it can use.
    Done,
    /// Nothing more, and the rest is encrypted, so raw signatures need not see the stream either.
    Encrypted,
    /// The flow goes on in another protocol (CONNECT, STARTTLS): drop this parser once its
    /// transactions are inspected, and detect afresh from the next bytes of each direction.
    Switched,
}

/// The transactions that one call of [`Parser::feed`] begins. A few bytes can begin one that holds a
/// hundred kilobytes, and a hole that is filled brings a megabyte at once.
#[derive(Clone, Copy)]
pub struct Batch {
    limit: u64,
}

impl Batch {
    const SIZE: u64 = 64;

    pub(crate) fn new(counters: &Counters) -> Self {
        Self { limit: Self::count(counters) + Self::SIZE }
    }

    /// Whether to go on, with these bytes left.
    pub(crate) fn takes(self, data: &[u8], counters: &Counters) -> bool {
        data.is_empty() || Self::count(counters) < self.limit
    }

    fn count(counters: &Counters) -> u64 {
        counters.app_transactions + counters.app_errors
    }
}

/// The parser of one flow. It keeps what it needs of the bytes that it is given.
pub trait Parser: Send {
    /// Takes the next bytes of a stream, cut anywhere, or one datagram. Returns how many it has
    /// left at the end. Those are another protocol's if it has [switched](Status::Switched), and else
    /// come again once the transactions of this [`Batch`] are released.
    fn feed(&mut self, direction: Direction, data: &[u8], counters: &mut Counters) -> usize;

    /// Learns what is needed of the messages that begin from now on.
    fn provide(&mut self, _needs: Needs) {}

    /// Learns that the flow has [switched](Status::Switched) from another protocol.
    fn succeed(&mut self, _previous: AppProtocol) {}

    /// Learns by which request the flow was upgraded to its protocol.
    fn inherit(&mut self, _upgrade: &Upgrade, _counters: &mut Counters) {}

    /// Gives the next of the flows that its bytes have announced.
    fn announce(&mut self) -> Option<Announcement> {
        None
    }

    /// Learns that its flow was announced, by the flow with the id `parent`.
    fn attend(&mut self, _ticket: Arc<Ticket>, _parent: u64) {}

    /// Learns that `length` bytes of a stream were lost.
    fn gap(&mut self, _direction: Direction, _length: u64, _counters: &mut Counters) {}

    /// Learns that a direction has ended, which completes what was begun in it.
    fn close(&mut self, _direction: Direction, _counters: &mut Counters) {}

    /// The transactions not yet released, oldest first: count from 0 until `None`.
    fn transaction(&self, position: usize) -> Option<&dyn Transaction>;

    /// A range with the position of each transaction that has changed since the last call.
    /// A parser that keeps many open narrows it, so that a packet costs only what it changes.
    fn take_changed(&mut self) -> Range<usize> {
        0..usize::MAX
    }

    /// Frees a transaction that is complete in both directions. No other call removes one.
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

    /// Learns that packets of both directions reach the sensor, so that it may wait for the peer's.
    fn hear_both_sides(&mut self) {}

    /// Whether it has lost its place, and wants the segments with its [`Seeker`](crate::Seeker)'s
    /// landmarks even among those that it skips.
    fn is_seeking(&self, _direction: Direction) -> bool {
        false
    }

    /// Whether it has no transaction and no part of one, so that a new parser would go on alike.
    fn is_idle(&self) -> bool {
        false
    }

    fn status(&self) -> Status;

    /// Whether raw signatures need not see the flow, though it goes on [parsing](Status::Parsing).
    fn is_encrypted(&self) -> bool {
        false
    }

    /// Once it has [switched](Status::Switched): to what, if that is known.
    fn take_upgrade(&mut self) -> Option<Upgrade> {
        None
    }

    /// The protocol that the flow has turned out to speak, of which this is the parser too.
    fn refined_protocol(&self) -> Option<AppProtocol> {
        None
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
    /// It counts from 0 in each flow.
    fn id(&self) -> u64;

    /// EVE's `tx_id`.
    fn recorded_id(&self) -> u64 {
        self.id()
    }

    /// 0 while a direction has nothing to inspect. It rises whenever there is something new.
    fn revision(&self, direction: Direction) -> u32;

    /// Whether a direction's revision is its last. Every buffer is then `Final`, unless the
    /// bytes were no message of its kind, as stray bytes and HTTP/2's settings are not.
    fn is_complete(&self, direction: Direction) -> bool;

    /// Whether a direction's message has ended. Its [fields](Self::number) may get further values.
    fn has_ended(&self, direction: Direction) -> bool {
        self.is_complete(direction)
    }

    fn readiness(&self, buffer: Buffer, direction: Direction) -> Readiness;

    /// The values of a buffer: count from 0 until `None`. Most have one, or none if the header is
    /// absent; queries, certificates, files and single headers have several. A body always starts
    /// at its first byte. A buffer of another protocol or direction has none.
    fn buffer(&self, buffer: Buffer, direction: Direction, position: usize) -> Option<&[u8]>;

    /// The values that a field has by now in this direction: count from 0 until `None`.
    fn number(&self, _field: Field, _direction: Direction, _position: usize) -> Option<u64> {
        None
    }

    /// The order of the numbers in a direction's buffers, for `dce` in `byte_test` and its kin.
    fn is_little_endian(&self, _direction: Direction) -> bool {
        false
    }

    /// How far a direction has come, as a place in its [states](crate::Descriptor::states).
    fn progress(&self, direction: Direction) -> Option<usize> {
        Some(self.is_complete(direction).into())
    }

    /// Those found in a direction so far. The list only grows, and the revision rises with it.
    fn anomalies(&self, _direction: Direction) -> &[Anomaly] {
        &[]
    }

    /// Whether a signature on this direction sees the anomaly.
    fn has_anomaly(&self, anomaly: Anomaly, direction: Direction) -> bool {
        self.anomalies(direction).contains(&anomaly)
    }

    /// The files that a direction has begun: count from 0 until `None`.
    fn file(&self, _direction: Direction, _position: usize) -> Option<Transfer<'_>> {
        None
    }

    /// The values of one of [`File::BUFFERS`](crate::File::BUFFERS) that belong to the file at a place,
    /// if a rule must match within one file. In HTTP's forms, as in Suricata, it need not.
    fn of_file(&self, _: Buffer, _: Direction, _file: usize, _position: usize) -> Option<&[u8]> {
        None
    }

    /// Whether it has come far enough to be worth a record of its own.
    fn has_record(&self) -> bool {
        true
    }

    /// The protocol after which its record is named, if not its own.
    fn recorded_as(&self) -> Option<AppProtocol> {
        None
    }

    /// Adds its object to an EVE event, under the protocol's name.
    fn describe(&self, add: Describe<'_>);
}
