//! TLS and SSL: follows the records of each direction until they are encrypted.

mod certificate;
mod fingerprint;
mod handshake;
mod heartbeat;
mod hello;
mod keywords;
mod record;

use crate::Direction::{self, ToClient, ToServer};

use self::handshake::Handshake;
use self::heartbeat::Heartbeats;
pub(crate) use self::hello::Hello;
pub use self::keywords::*;
use crate::anomaly::Incident;
use crate::probe::Probe;
use crate::support::reader::{Reader, fill};
use crate::{Anomalies, AppProtocol, Counters, Descriptor, Endpoints, Parser, Status, Transaction};

pub(crate) const DESCRIPTOR: Descriptor = Descriptor {
    aliases: &["ssl"],
    parser: Some(parser),
    buffers: BUFFERS,
    keywords: KEYWORDS,
    states: PROGRESS,
    anomalies: ANOMALIES,
    is_two_way: true,
    foreign_anomalies: FOREIGN_ANOMALIES,
    client_begins: true,
    // A rule on a certificate may look for the start of a long handshake as well.
    lookback: 16 << 10,
    may_follow: |data| matches!(data, [CHANGE_CIPHER_SPEC..=HEARTBEAT, 3, 0..=4, ..]),
    is_common: true,
    ..Descriptor::new("tls", probe)
};

/// The most bytes of a handshake message that are kept.
const MESSAGE_LIMIT: usize = 64 << 10;

/// The longest record that RFC 5246 allows.
const RECORD_LIMIT: usize = (16 << 10) + 2_048;

/// More records than this with no answer between them are an anomaly, unless they hold data.
const FLIGHT_LIMIT: u16 = 255;

const RECORD_HEADER_BYTES: usize = 5;
const MESSAGE_HEADER_BYTES: usize = 4;

const CHANGE_CIPHER_SPEC: u8 = 20;
const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
const APPLICATION_DATA: u8 = 23;
const HEARTBEAT: u8 = 24;

fn probe(endpoints: &Endpoints, direction: Direction, data: &[u8]) -> Probe {
    const HTTPS_PORT: u16 = 443;
    match *data {
        [HANDSHAKE, 3, 0..=4, _, _, handshake::CLIENT_HELLO, ..] => Probe::Sent(ToServer),
        [HANDSHAKE, 3, 0..=4, _, _, handshake::SERVER_HELLO, ..] => Probe::Sent(ToClient),
        [HANDSHAKE, 3, 0..=4, _, _, _, ..] => Probe::Sent(direction),
        // In the middle of a flow, only the port tells who the server is.
        [ALERT | APPLICATION_DATA, 3, 0..=4, ..]
            if direction == ToClient || endpoints.client.port() == HTTPS_PORT =>
        {
            Probe::Sent(ToClient)
        }
        // A hello in SSLv2's format, for that version or a later one.
        [0x80..=0xff, _, 1, 0, 2, ..] | [0x80..=0xff, _, 1, 3, 0..=3, ..] => Probe::Sent(ToServer),
        [ALERT..=APPLICATION_DATA] | [ALERT..=APPLICATION_DATA, 3, ..] if data.len() < 6 => {
            Probe::TooShort
        }
        [0x80..=0xff] | [0x80..=0xff, _] | [0x80..=0xff, _, 1] | [0x80..=0xff, _, 1, 0 | 3] => {
            Probe::TooShort
        }
        _ => Probe::No,
    }
}

fn parser(_: &Endpoints, _: bool) -> Box<dyn Parser> {
    Box::<Tls>::default()
}

#[derive(Default)]
struct Tls {
    streams: [Stream; 2],
    handshake: Handshake,
    is_encrypted: bool,
    is_counted: bool,
    is_released: bool,
    heartbeats: Heartbeats,
    /// What is odd in a direction whose part in the handshake is over.
    incidents: Vec<Incident>,
    incident_count: u64,
}

#[derive(Default)]
struct Stream {
    record_header: Vec<u8>,
    /// The bytes that are left of the current record.
    record_left: usize,
    /// Their type, if they are in the clear and of interest.
    readable: Option<u8>,
    record_length: usize,
    /// The records since the peer's last bytes.
    flight: u16,
    /// The start of a heartbeat.
    heartbeat: Vec<u8>,
    /// An unfinished handshake message.
    message: Vec<u8>,
    /// The bytes that are left of one that was cut at the limit.
    excess: usize,
    is_lost: bool,
}

impl Tls {
    fn begin_record(&mut self, direction: Direction, counters: &mut Counters) {
        let stream = &mut self.streams[direction.index()];
        (stream.readable, stream.flight) = (None, stream.flight.saturating_add(1));
        let (header, is_flood) =
            (std::mem::take(&mut stream.record_header), stream.flight == FLIGHT_LIMIT + 1);
        match header[..] {
            [kind @ CHANGE_CIPHER_SPEC..=HEARTBEAT, 3, minor, high, low] => {
                let length = u16::from_be_bytes([high, low]).into();
                (stream.record_left, stream.record_length) = (length, length);
                let is_clear = !self.handshake.is_complete(direction);
                stream.readable = Some(kind).filter(|_| is_clear);
                let odd = match kind {
                    _ if is_flood && kind != APPLICATION_DATA => Some(Odd::TooManyRecordsInPacket),
                    _ if length > RECORD_LIMIT => Some(Odd::InvalidRecordLength),
                    HANDSHAKE if length == 0 => Some(Odd::InvalidRecordLength),
                    _ if minor > 4 => Some(Odd::InvalidRecordVersion),
                    ALERT if length < 2 => Some(Odd::InvalidAlertMessage),
                    HEARTBEAT if !is_clear => self.heartbeats.check(direction, length, None),
                    _ => None,
                };
                self.note(direction, odd);
                self.handshake.note_record_version(direction, u16::from_be_bytes([3, minor]));
                match kind {
                    CHANGE_CIPHER_SPEC => self.handshake.change_cipher(direction),
                    // A client alone must not be able to end inspection, and may send early data.
                    APPLICATION_DATA => {
                        self.is_encrypted |= direction == ToClient || self.handshake.is_answered();
                    }
                    _ => {}
                }
            }
            [high @ 0x80..=0xff, low, kind, first, second] => {
                let length = usize::from(u16::from_be_bytes([high & 0x7f, low]));
                stream.record_left = length.saturating_sub(3);
                let is_error = kind == 0 && length == 3 && !self.handshake.is_complete(direction);
                self.note(direction, (length == 0).then_some(Odd::InvalidSslv2Header));
                self.note(direction, is_error.then_some(Odd::ErrorMessageEncountered));
                self.is_encrypted |= self.handshake.take_ssl2(direction, kind, [first, second]);
            }
            _ => {
                let is_known = (CHANGE_CIPHER_SPEC..=HEARTBEAT).contains(&header[0]);
                let odd = if is_known { Odd::InvalidRecordVersion } else { Odd::InvalidRecordType };
                [odd, Odd::InvalidSslRecord]
                    .into_iter()
                    .for_each(|it| self.note(direction, Some(it)));
                counters.app_errors += 1;
                self.give_up(direction);
            }
        }
    }

    fn note(&mut self, direction: Direction, odd: Option<Odd>) {
        /// In one connection.
        const INCIDENT_LIMIT: u64 = 16;
        let Some(odd) = odd else { return };
        if !self.handshake.is_complete(direction) {
            self.handshake.note(direction, odd);
        } else if self.incident_count < INCIDENT_LIMIT {
            let mut anomalies = Anomalies::default();
            anomalies.add(odd);
            self.incident_count += 1;
            self.incidents.push(Incident { id: self.incident_count, direction, anomalies });
        }
    }

    fn read_heartbeat(&mut self, direction: Direction, mut data: &[u8]) {
        let stream = &mut self.streams[direction.index()];
        if fill(&mut stream.heartbeat, heartbeat::HEADER_BYTES, &mut data)
            || stream.record_left == 0
        {
            let header = std::mem::take(&mut stream.heartbeat);
            stream.readable = None;
            let odd = self.heartbeats.check(direction, stream.record_length, Some(&header));
            self.note(direction, odd);
        }
    }

    fn read_messages(&mut self, direction: Direction, mut data: &[u8], counters: &mut Counters) {
        let Stream { message, excess, .. } = &mut self.streams[direction.index()];
        while !data.is_empty() {
            let skipped = data.len().min(*excess);
            *excess -= skipped;
            data = &data[skipped..];
            fill(message, MESSAGE_HEADER_BYTES, &mut data);
            let mut header = Reader(message);
            let (Some(kind), Some(length)) = (header.u8(), header.length(3)) else { return };
            let kept = length.min(MESSAGE_LIMIT);
            if fill(message, MESSAGE_HEADER_BYTES + kept, &mut data) {
                *excess = length - kept;
                counters.app_limit_hits += u64::from(length > kept);
                let whole = std::mem::take(message);
                self.handshake.take(direction, kind, &whole[MESSAGE_HEADER_BYTES..], counters);
            }
        }
    }

    fn give_up(&mut self, direction: Direction) {
        self.streams[direction.index()] = Stream { is_lost: true, ..Stream::default() };
        self.handshake.end(direction);
    }
}

impl Parser for Tls {
    fn feed(&mut self, direction: Direction, mut data: &[u8], counters: &mut Counters) -> usize {
        counters.app_transactions += u64::from(!std::mem::replace(&mut self.is_counted, true));
        self.handshake.begin_flight();
        self.streams[direction.opposite().index()].flight = 0;
        while !data.is_empty() && !self.is_encrypted && !self.streams[direction.index()].is_lost {
            let stream = &mut self.streams[direction.index()];
            if stream.record_left > 0 {
                let (piece, rest) = data.split_at(stream.record_left.min(data.len()));
                stream.record_left -= piece.len();
                data = rest;
                match stream.readable {
                    Some(HANDSHAKE) => self.read_messages(direction, piece, counters),
                    Some(HEARTBEAT) => self.read_heartbeat(direction, piece),
                    _ => {}
                }
            } else if fill(&mut stream.record_header, RECORD_HEADER_BYTES, &mut data) {
                self.begin_record(direction, counters);
            }
        }
        if self.is_encrypted {
            Direction::BOTH.into_iter().for_each(|direction| self.give_up(direction));
        }
        0
    }

    fn succeed(&mut self, previous: AppProtocol) {
        self.handshake.previous = Some(previous);
    }

    fn gap(&mut self, direction: Direction, _: u64, _: &mut Counters) {
        self.give_up(direction);
    }

    fn close(&mut self, direction: Direction, _: &mut Counters) {
        self.give_up(direction);
    }

    fn transaction(&self, position: usize) -> Option<&dyn Transaction> {
        match position.checked_sub(usize::from(!self.is_released)) {
            None => Some(&self.handshake),
            Some(position) => Some(self.incidents.get(position)?),
        }
    }

    fn release(&mut self, id: u64) {
        if id == self.handshake.id() {
            self.is_released = true;
            self.handshake.free_messages();
        }
        self.incidents.retain(|incident| incident.id != id);
    }

    fn status(&self) -> Status {
        if self.is_encrypted {
            Status::Encrypted
        } else if self.streams.iter().all(|stream| stream.is_lost) {
            Status::Done
        } else {
            Status::Parsing
        }
    }

    fn memory(&self) -> usize {
        let messages: usize = self.streams.iter().map(|stream| stream.message.capacity()).sum();
        size_of::<Self>() + messages + self.handshake.memory()
    }
}
