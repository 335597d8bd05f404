//! QUIC's handshake, up to both hellos. Each packet of a side up to its hello is a transaction.

mod crypto;
mod frames;
mod google;
mod packet;
mod protection;
mod record;
mod summary;
mod version;

use std::ops::Range;

use self::crypto::Crypto;
use self::google::Tagged;
use self::packet::{Kind, Packet};
use self::summary::Summary;
use crate::Direction::{self, ToServer};
use crate::anomaly::anomalies;
use crate::probe::Probe;
use crate::support::queue::Queue;
use crate::tls::{self, Hello};
use crate::{
    Anomalies, Buffer, Case, Counters, Descriptor, Endpoints, Parser, Status, Transaction,
    Transport,
};

pub const SNI: Buffer = Buffer::new("quic.sni").only(ToServer);
/// Its four bytes, as sent.
pub const VERSION: Buffer = Buffer::new("quic.version").uniform();
/// Only Google's versions have this and the next two.
pub const USER_AGENT: Buffer = Buffer::new("quic.ua").only(ToServer);
pub const CYU_HASH: Buffer = Buffer::new("quic.cyu.hash").only(ToServer).in_case(Case::Hexadecimal);
pub const CYU_STRING: Buffer = Buffer::new("quic.cyu.string").only(ToServer);

anomalies! {
    "snake_case";
    FailedDecrypt,
    ErrorOnData,
    CryptoFragTooLong,
}

pub(crate) const DESCRIPTOR: Descriptor = Descriptor {
    transports: &[Transport::Udp],
    parser: Some(|_, _| Box::<Quic>::default()),
    wants_datagram: Some(packet::is_long),
    buffers: &[
        SNI,
        VERSION,
        USER_AGENT,
        CYU_HASH,
        CYU_STRING,
        tls::JA3_HASH,
        tls::JA3_STRING,
        tls::JA3S_HASH,
        tls::JA3S_STRING,
        tls::JA4_HASH,
    ],
    anomalies: ANOMALIES,
    foreign_anomalies: &["error_on_header"],
    ..Descriptor::new("quic", probe)
};

const PORT: u16 = 443;

/// After so many datagrams without an Initial packet, the flow is taken to be past its handshake.
const PATIENCE: u32 = 64;

/// The most handshakes of one flow that are followed at once.
const HANDSHAKE_LIMIT: usize = 4;

const CLIENT_HELLO: u8 = 1;
const SERVER_HELLO: u8 = 2;

/// Only an Initial packet can be told from noise. On QUIC's port anything is believed, or one stray
/// datagram would hide the hello behind it.
fn probe(endpoints: &Endpoints, direction: Direction, data: &[u8]) -> Probe {
    if endpoints.server.port() == PORT {
        return Probe::Sent(direction);
    }
    match Packet::all_in(data).next().filter(Packet::is_readable) {
        Some(first) if protection::open(&first, first.destination, ToServer).is_some() => {
            Probe::Sent(ToServer)
        }
        Some(first) if first.version.is_in_the_clear() => Probe::Sent(direction),
        _ if endpoints.client.port() == PORT => Probe::Sent(direction.opposite()),
        _ => Probe::No,
    }
}

#[derive(Default)]
struct Quic {
    /// The one that has had a packet last is last. A client may open several from one socket.
    handshakes: Vec<Handshake>,
    summaries: Queue<Summary>,
    /// The datagrams since the latest Initial packet, until the flow is settled.
    idle: u32,
    /// From now on only the datagrams that begin with a long header are read.
    is_settled: bool,
    is_encrypted: bool,
}

#[derive(Default)]
struct Handshake {
    /// The connection id from which the keys are derived.
    id: Vec<u8>,
    /// By direction.
    sides: [Side; 2],
}

#[derive(Default)]
struct Side {
    crypto: Crypto,
    has_greeted: bool,
}

impl Quic {
    /// Gives a packet's frames, and makes its handshake the latest. A client's packet with keys of
    /// its own begins one, as it does after a Retry.
    fn open(
        &mut self,
        direction: Direction,
        packet: &Packet<'_>,
        counters: &mut Counters,
    ) -> Option<Vec<u8>> {
        if packet.version.is_in_the_clear() {
            return Some(packet.payload.to_vec());
        }
        for place in (0..self.handshakes.len()).rev() {
            if let Some(frames) = protection::open(packet, &self.handshakes[place].id, direction) {
                self.handshakes[place..].rotate_left(1);
                return Some(frames);
            }
        }
        let frames = (direction == ToServer)
            .then(|| protection::open(packet, packet.destination, direction))??;
        if self.handshakes.len() == HANDSHAKE_LIMIT {
            let unused = self.handshakes.iter().position(|it| it.sides[0].crypto.memory() == 0);
            counters.app_limit_hits += u64::from(unused.is_none());
            self.handshakes.remove(unused.unwrap_or(0));
        }
        self.handshakes.reserve_exact(1);
        self.handshakes.push(Handshake { id: packet.destination.into(), ..Handshake::default() });
        Some(frames)
    }

    fn take(&mut self, direction: Direction, packet: &Packet<'_>, counters: &mut Counters) {
        let frames = packet.is_readable().then(|| self.open(direction, packet, counters));
        if matches!(frames, Some(Some(_))) {
            self.idle = 0;
        }
        let mut unknown = Handshake::default();
        let Handshake { sides, .. } = self.handshakes.last_mut().unwrap_or(&mut unknown);
        let side = &mut sides[direction.index()];
        if side.has_greeted {
            return;
        }
        let summary =
            self.summaries.begin(counters, |id| Summary::new(id, direction, packet.version));
        match frames {
            Some(Some(frames)) => side.read(&frames, summary, counters),
            Some(None) => {
                counters.app_errors += 1;
                summary.anomalies.add(Odd::FailedDecrypt);
            }
            None => {}
        }
        self.is_encrypted |= sides.iter().all(|side| side.has_greeted);
    }
}

impl Side {
    fn read(&mut self, frames: &[u8], summary: &mut Summary, counters: &mut Counters) {
        let (version, direction, mut fits) = (summary.version, summary.direction, true);
        let mut is_sound = frames::read(version, frames, |offset, piece| match version.0 {
            [b'Q', ..] => {
                let tagged = Tagged::parse(version, piece).filter(|_| direction == ToServer);
                tagged.into_iter().for_each(|tagged| summary.tagged = tagged);
            }
            _ => fits &= self.crypto.add(offset, piece),
        })
        .is_some();
        if let Some((kind, message)) = self.crypto.message() {
            let expected = if direction == ToServer { CLIENT_HELLO } else { SERVER_HELLO };
            let hello = Hello::parse(direction, message, &mut Anomalies::default());
            summary.hello = hello.filter(|_| kind == expected);
            is_sound &= summary.hello.is_some();
            *self = Self { has_greeted: summary.hello.is_some(), ..Self::default() };
        }
        summary.anomalies.add_if(!fits, Odd::CryptoFragTooLong);
        summary.anomalies.add_if(!is_sound, Odd::ErrorOnData);
        counters.app_limit_hits += u64::from(!fits);
        counters.app_errors += u64::from(!is_sound);
    }
}

impl Parser for Quic {
    fn feed(&mut self, direction: Direction, data: &[u8], counters: &mut Counters) -> usize {
        if self.is_settled && !data.first().copied().is_some_and(packet::is_long) {
            return 0;
        }
        self.idle = self.idle.saturating_add(1);
        let mut has_other = false;
        for packet in Packet::all_in(data) {
            // The packets that cannot be read have nothing to add to the first of them.
            if packet.kind == Kind::Initial || !std::mem::replace(&mut has_other, true) {
                self.take(direction, &packet, counters);
            }
        }
        self.is_settled |= self.is_encrypted || self.idle >= PATIENCE;
        0
    }

    fn transaction(&self, position: usize) -> Option<&dyn Transaction> {
        Some(self.summaries.at(position)?)
    }

    fn take_changed(&mut self) -> Range<usize> {
        self.summaries.take_changed()
    }

    fn release(&mut self, id: u64) {
        self.summaries.remove(id);
    }

    fn skippable(&self, _: Direction) -> u64 {
        if self.is_settled { u64::MAX } else { 0 }
    }

    fn status(&self) -> Status {
        Status::Parsing
    }

    fn is_encrypted(&self) -> bool {
        self.is_encrypted
    }

    fn memory(&self) -> usize {
        let sides = self.handshakes.iter().flat_map(|handshake| &handshake.sides);
        size_of::<Self>()
            + self.handshakes.capacity() * size_of::<Handshake>()
            + sides.map(|side| side.crypto.memory()).sum::<usize>()
            + self.summaries.memory()
    }
}
