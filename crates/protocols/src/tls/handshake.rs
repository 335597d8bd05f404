//! What a handshake has shown, as a transaction.

use crate::Direction::{self, ToClient, ToServer};

use super::certificate::{Chain, Leaf};
use super::hello::Hello;
use super::keywords::*;
use crate::{
    Anomalies, Anomaly, AppProtocol, Buffer, Counters, Describe, Field, Readiness, Transaction,
};

pub(super) const CLIENT_HELLO: u8 = 1;
pub(super) const SERVER_HELLO: u8 = 2;
const CERTIFICATE: u8 = 11;
const SERVER_KEY_EXCHANGE: u8 = 12;
const SERVER_HELLO_DONE: u8 = 14;
const CLIENT_KEY_EXCHANGE: u8 = 16;

pub(super) const SSL_2: u16 = 0x0002;
const TLS_1_2: u16 = 0x0303;

#[derive(Default)]
pub(super) struct Handshake {
    pub peers: [Peer; 2],
    /// What the flow spoke before.
    pub previous: Option<AppProtocol>,
    /// The value of [`STATES`].
    states: u8,
    are_states_stale: bool,
}

#[derive(Default)]
pub(super) struct Peer {
    /// That of the hello, and until then that of the first record.
    pub version: Option<u16>,
    has_greeted: bool,
    has_finished_hello: bool,
    pub hello: Option<Hello>,
    chain: Option<Chain>,
    has_changed_cipher: bool,
    is_complete: bool,
    revision: u32,
    anomalies: Anomalies,
}

impl Peer {
    pub fn leaf(&self) -> Option<&Leaf> {
        self.chain.as_ref()?.leaf.as_ref()
    }
}

impl Handshake {
    fn peer(&self, direction: Direction) -> &Peer {
        &self.peers[direction.index()]
    }

    pub fn is_answered(&self) -> bool {
        self.peer(ToClient).has_greeted
    }

    /// Whether the server has gone on to encrypt without showing a certificate, before TLS 1.3.
    pub fn is_resumed(&self) -> bool {
        let server = self.peer(ToClient);
        server.chain.is_none() && server.has_changed_cipher && server.version <= Some(TLS_1_2)
    }

    /// For a direction that is not complete.
    pub fn note(&mut self, direction: Direction, odd: Odd) {
        let peer = &mut self.peers[direction.index()];
        peer.anomalies.add_once(odd);
        peer.revision = peer.revision.saturating_add(1);
    }

    pub fn begin_flight(&mut self) {
        self.are_states_stale = true;
    }

    pub fn note_record_version(&mut self, direction: Direction, version: u16) {
        self.peers[direction.index()].version.get_or_insert(version);
    }

    /// Takes a handshake message. Only a peer's first hello and first chain count.
    pub fn take(&mut self, direction: Direction, kind: u8, body: &[u8], counters: &mut Counters) {
        let peer = &mut self.peers[direction.index()];
        match (direction, kind) {
            (ToServer, CLIENT_HELLO) | (ToClient, SERVER_HELLO) if peer.hello.is_none() => {
                peer.hello = Hello::parse(direction, body, &mut peer.anomalies);
                peer.anomalies.add_if(peer.hello.is_none(), Odd::HandshakeInvalidLength);
                counters.app_errors += u64::from(peer.hello.is_none());
                let version = peer.hello.as_ref().map(Hello::version);
                self.greet(direction, version);
            }
            (_, CERTIFICATE) if peer.chain.is_none() => {
                peer.chain = Some(Chain::parse(body, &mut peer.anomalies, counters));
                peer.revision += 1;
            }
            (ToClient, SERVER_KEY_EXCHANGE) => self.enter(direction, State::ServerKeyExchange),
            (ToClient, SERVER_HELLO_DONE) if !peer.has_finished_hello => {
                peer.has_finished_hello = true;
                peer.revision += 1;
            }
            (ToServer, CLIENT_KEY_EXCHANGE) => self.enter(direction, State::ClientKeyExchange),
            _ => {}
        }
    }

    /// Takes the first three bytes of an SSLv2 record, and says whether it is encrypted.
    pub fn take_ssl2(&mut self, direction: Direction, kind: u8, next: [u8; 2]) -> bool {
        if self.peer(direction).is_complete {
            return false;
        }
        match (direction, kind, self.peer(direction).has_greeted) {
            (ToServer, 1, false) => self.greet(direction, Some(u16::from_be_bytes(next))),
            (ToClient, 4, false) => self.greet(direction, Some(SSL_2)),
            (ToServer, 2, true) => self.enter(direction, State::ClientKeyExchange),
            (ToClient, _, true) => return true,
            _ => {}
        }
        false
    }

    fn greet(&mut self, direction: Direction, version: Option<u16>) {
        let peer = &mut self.peers[direction.index()];
        peer.has_greeted = true;
        peer.version = version.or(peer.version);
        let is_client = direction == ToServer;
        self.enter(direction, if is_client { State::ClientHello } else { State::ServerHello });
    }

    fn enter(&mut self, direction: Direction, state: State) {
        if std::mem::take(&mut self.are_states_stale) {
            self.states = 0;
        }
        self.states |= state as u8;
        let revision = &mut self.peers[direction.index()].revision;
        *revision = revision.saturating_add(1);
    }

    pub fn change_cipher(&mut self, direction: Direction) {
        // TLS 1.3 has peers ignore this record before the hello, so it must not hide one.
        if self.peer(direction).has_greeted {
            self.peers[direction.index()].has_changed_cipher = true;
            self.end(direction);
        }
    }

    /// Nothing more of this direction can be read.
    pub fn end(&mut self, direction: Direction) {
        let peer = &mut self.peers[direction.index()];
        if !std::mem::replace(&mut peer.is_complete, true) && peer.version.is_some() {
            peer.revision = peer.revision.saturating_add(1);
        }
    }

    pub fn free_messages(&mut self) {
        self.peers.iter_mut().for_each(|peer| (peer.hello, peer.chain) = (None, None));
    }

    pub fn memory(&self) -> usize {
        let held = |peer: &Peer| {
            peer.hello.as_ref().map_or(0, Hello::memory)
                + peer.chain.as_ref().map_or(0, Chain::memory)
        };
        self.peers.iter().map(held).sum()
    }
}

impl Transaction for Handshake {
    fn id(&self) -> u64 {
        0
    }

    fn revision(&self, direction: Direction) -> u32 {
        self.peer(direction).revision
    }

    fn is_complete(&self, direction: Direction) -> bool {
        self.peer(direction).is_complete
    }

    fn readiness(&self, buffer: Buffer, direction: Direction) -> Readiness {
        let peer = self.peer(direction);
        let has_arrived = match buffer {
            CERTIFICATES
            | ALTERNATIVE_NAMES
            | CERTIFICATE_SUBJECT
            | CERTIFICATE_ISSUER
            | CERTIFICATE_SERIAL
            | CERTIFICATE_FINGERPRINT => peer.chain.is_some(),
            _ => peer.hello.is_some(),
        };
        if has_arrived || peer.is_complete { Readiness::Final } else { Readiness::Pending }
    }

    fn buffer(&self, buffer: Buffer, direction: Direction, position: usize) -> Option<&[u8]> {
        if !buffer.may_have(direction, position) {
            return None;
        }
        let peer = self.peer(direction);
        let (hello, leaf) = (peer.hello.as_ref(), peer.leaf());
        Some(match buffer {
            SNI => hello?.server_name()?,
            ALPN => hello?.protocols().nth(position)?,
            RANDOM => hello?.random(),
            RANDOM_TIME => &hello?.random()[..4],
            RANDOM_BYTES => &hello?.random()[4..],
            JA3_STRING | JA3S_STRING => hello?.ja3().string.as_bytes(),
            JA3_HASH | JA3S_HASH => hello?.ja3().hash.as_bytes(),
            JA4_HASH => hello?.ja4().as_bytes(),
            CERTIFICATES => peer.chain.as_ref()?.certificates.get(position)?,
            CERTIFICATE_SUBJECT => leaf?.subject.as_bytes(),
            CERTIFICATE_ISSUER => leaf?.issuer.as_bytes(),
            CERTIFICATE_SERIAL => leaf?.serial.as_bytes(),
            CERTIFICATE_FINGERPRINT => leaf?.fingerprint.as_bytes(),
            ALTERNATIVE_NAMES => leaf?.alternative_names.get(position)?.as_bytes(),
            _ => return None,
        })
    }

    fn number(&self, field: Field, direction: Direction, position: usize) -> Option<u64> {
        let peer = self.peer(direction);
        Some(match field {
            _ if position > 0 => return None,
            VERSION => peer.version?.into(),
            STATES => self.states.into(),
            _ if direction == Direction::ToServer => return None,
            CHAIN_LENGTH if peer.chain.is_none() && peer.is_complete => 0,
            CHAIN_LENGTH => peer.chain.as_ref()?.certificates.len() as u64,
            NOT_BEFORE => Field::time(peer.leaf()?.not_before.timestamp()),
            NOT_AFTER => Field::time(peer.leaf()?.not_after.timestamp()),
            _ => return None,
        })
    }

    fn progress(&self, direction: Direction) -> Option<usize> {
        let peer = self.peer(direction);
        Some(match () {
            _ if peer.is_complete => PROGRESS[direction.index()].len() - 1,
            _ if peer.has_finished_hello => 3,
            _ if peer.chain.is_some() => 2,
            _ => peer.has_greeted.into(),
        })
    }

    fn anomalies(&self, direction: Direction) -> &[Anomaly] {
        &self.peer(direction).anomalies
    }

    /// As in Suricata, there is one if the server has shown a certificate, or may not need to.
    fn has_record(&self) -> bool {
        let [client, server] = &self.peers;
        let may_resume = |offer: &Hello| {
            let is_accepted =
                |it: &Hello| !it.session().is_empty() && it.session() == offer.session();
            offer.takes_tickets() || server.hello.as_ref().is_some_and(is_accepted)
        };
        server.leaf().is_some()
            || (server.has_greeted && server.version > Some(TLS_1_2))
            || client.hello.as_ref().is_some_and(may_resume)
    }

    fn describe(&self, add: Describe<'_>) {
        add("tls", self);
    }
}
