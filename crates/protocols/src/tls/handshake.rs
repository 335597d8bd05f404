//! What a handshake has shown, as buffers and as EVE's `tls` object.

use crate::Direction::{self, ToClient, ToServer};
use serde_json::{Map, Value, json};

use super::certificate::Chain;
use super::hello::Hello;
use super::keywords::*;
use crate::support::insert_text;
use crate::{Buffer, Counters, Field, Readiness, Transaction};

pub(super) const CLIENT_HELLO: u8 = 1;
pub(super) const SERVER_HELLO: u8 = 2;
const CERTIFICATE: u8 = 11;
const SERVER_KEY_EXCHANGE: u8 = 12;
const CLIENT_KEY_EXCHANGE: u8 = 16;

const SSL_2: u16 = 0x0002;
const TLS_1_2: u16 = 0x0303;

#[derive(Default)]
pub(super) struct Handshake {
    peers: [Peer; 2],
    /// The value of [`STATES`].
    states: u8,
    are_states_stale: bool,
}

#[derive(Default)]
struct Peer {
    /// That of the hello, and until then that of the first record.
    version: Option<u16>,
    has_greeted: bool,
    hello: Option<Hello>,
    chain: Option<Chain>,
    has_changed_cipher: bool,
    is_complete: bool,
    revision: u32,
}

impl Handshake {
    fn peer(&self, direction: Direction) -> &Peer {
        &self.peers[direction.index()]
    }

    pub fn is_answered(&self) -> bool {
        self.peer(ToClient).has_greeted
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
                peer.hello = Hello::parse(direction, body);
                counters.app_errors += u64::from(peer.hello.is_none());
                let version = peer.hello.as_ref().map(|hello| hello.version);
                self.greet(direction, version);
            }
            (_, CERTIFICATE) if peer.chain.is_none() => {
                peer.chain = Some(Chain::parse(body, counters));
                peer.revision += 1;
            }
            (ToClient, SERVER_KEY_EXCHANGE) => self.enter(direction, State::ServerKeyExchange),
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

    pub fn free_certificates(&mut self) {
        self.peers.iter_mut().for_each(|peer| peer.chain = None);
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
        let (hello, chain) = (peer.hello.as_ref(), peer.chain.as_ref());
        let leaf = chain.and_then(|chain| chain.leaf.as_ref());
        Some(match buffer {
            SNI => hello?.server_name.as_ref()?,
            RANDOM => &hello?.random,
            RANDOM_TIME => &hello?.random[..4],
            RANDOM_BYTES => &hello?.random[4..],
            JA3_STRING | JA3S_STRING => hello?.ja3.as_bytes(),
            JA3_HASH | JA3S_HASH => hello?.ja3_hash.as_bytes(),
            CERTIFICATES => chain?.certificates.get(position)?,
            CERTIFICATE_SUBJECT => leaf?.subject.as_bytes(),
            CERTIFICATE_ISSUER => leaf?.issuer.as_bytes(),
            CERTIFICATE_SERIAL => leaf?.serial.as_bytes(),
            CERTIFICATE_FINGERPRINT => leaf?.fingerprint.as_bytes(),
            _ => return None,
        })
    }

    fn number(&self, field: Field, direction: Direction) -> Option<u64> {
        match field {
            VERSION => self.peer(direction).version.map(u64::from),
            STATES => Some(self.states.into()),
            _ => None,
        }
    }

    fn describe(&self, event: &mut Map<String, Value>) {
        let [client, server] = &self.peers;
        let mut tls = Map::new();
        if let Some(chain) = &server.chain {
            chain.describe(&mut tls);
        } else if server.has_changed_cipher && server.version <= Some(TLS_1_2) {
            tls.insert("session_resumed".into(), true.into());
        }
        insert_text(&mut tls, "sni", self.buffer(SNI, ToServer, 0));
        tls.insert("version".into(), version_name(server.version).into());
        for (key, peer) in [("ja3", client), ("ja3s", server)] {
            if let Some(hello) = &peer.hello {
                tls.insert(key.into(), json!({"hash": hello.ja3_hash, "string": hello.ja3}));
            }
        }
        if let Some(chain) = client.chain.as_ref().filter(|chain| chain.leaf.is_some()) {
            let mut described = Map::new();
            chain.describe(&mut described);
            tls.insert("client".into(), described.into());
        }
        event.insert("tls".into(), tls.into());
    }
}

fn version_name(version: Option<u16>) -> String {
    match version {
        None => "UNDETERMINED".into(),
        Some(SSL_2) => "SSLv2".into(),
        Some(0x0300) => "SSLv3".into(),
        Some(0x0301) => "TLSv1".into(),
        Some(version @ 0x0302..=0x0304) => format!("TLS 1.{}", version - 0x0301),
        Some(version @ 0x7f10..=0x7f1c) => format!("TLS 1.3 draft-{}", version & 0xff),
        Some(version) => format!("{version:#06x}"),
    }
}
