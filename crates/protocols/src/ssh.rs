//! SSH: the two banners, the algorithms on offer, and the point from which the rest is encrypted.

use md5::{Digest, Md5};
use serde::{Serialize, Serializer};

use crate::Direction::{self, ToClient, ToServer};
use crate::anomaly::anomalies;
use crate::probe::{self, Probe};
use crate::support::line::{Line, chomp};
use crate::support::reader::{Reader, fill};
use crate::{
    Anomalies, Anomaly, Buffer, Case, Counters, Describe, Descriptor, Endpoints, Keyword, Parser,
    Readiness, Status, Text, Transaction, object,
};

pub const PROTOCOL: Buffer = Buffer::new("ssh.proto").uniform();
pub const SOFTWARE: Buffer = Buffer::new("ssh.software");
pub const HASSH: Buffer = Buffer::new("ssh.hassh").only(ToServer).in_case(Case::Hexadecimal);
pub const HASSH_STRING: Buffer = Buffer::new("ssh.hassh.string").only(ToServer);
pub const SERVER_HASSH: Buffer =
    Buffer::new("ssh.hassh.server").only(ToClient).in_case(Case::Hexadecimal);
pub const SERVER_HASSH_STRING: Buffer = Buffer::new("ssh.hassh.server.string").only(ToClient);

anomalies! {
    "snake_case";
    InvalidBanner,
    LongBanner,
    InvalidRecord,
    LongKexRecord,
}

pub(crate) const DESCRIPTOR: Descriptor = Descriptor {
    parser: Some(parser),
    buffers: &[PROTOCOL, SOFTWARE, HASSH, HASSH_STRING, SERVER_HASSH, SERVER_HASSH_STRING],
    keywords: &[
        ("ssh_proto", Keyword::Sticky(PROTOCOL)),
        ("ssh_software", Keyword::Sticky(SOFTWARE)),
        ("ssh-hassh", Keyword::Sticky(HASSH)),
        ("ssh-hassh-string", Keyword::Sticky(HASSH_STRING)),
        ("ssh-hassh-server", Keyword::Sticky(SERVER_HASSH)),
        ("ssh-hassh-server-string", Keyword::Sticky(SERVER_HASSH_STRING)),
    ],
    states: [
        &[
            "request_in_progress",
            "request_banner_wait_eol",
            "request_banner_done",
            "request_finished",
        ],
        &[
            "response_in_progress",
            "response_banner_wait_eol",
            "response_banner_done",
            "response_finished",
        ],
    ],
    anomalies: ANOMALIES,
    is_two_way: true,
    ..Descriptor::new("ssh", probe)
};

/// The longest banner that RFC 4253 allows.
const BANNER_LIMIT: usize = 255;

/// A packet's length, the length of its padding, and its message number.
const PACKET_HEADER_BYTES: usize = 6;

/// The longest offer of algorithms that is kept.
const OFFER_LIMIT: usize = 64 << 10;

const KEY_EXCHANGE_INIT: u8 = 20;
const NEW_KEYS: u8 = 21;

fn probe(_: &Endpoints, direction: Direction, data: &[u8]) -> Probe {
    probe::prefixes(data, &["SSH-"], direction)
}

fn parser(_: &Endpoints, _: bool) -> Box<dyn Parser> {
    Box::<Ssh>::default()
}

#[derive(Default)]
struct Ssh {
    peers: [Peer; 2],
    is_released: bool,
}

#[derive(Default)]
struct Peer {
    stage: Stage,
    line: Line,
    /// What follows `SSH-`.
    banner: Option<Vec<u8>>,
    /// The start of an unfinished packet, or all of an offer.
    packet: Vec<u8>,
    /// The bytes that are left of the latest packet.
    to_skip: usize,
    hassh: Option<Hassh>,
    anomalies: Anomalies,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Banner,
    KeyExchange,
    Encrypted,
    Lost,
}

/// The fingerprint of the algorithms that a peer offers for what it sends.
struct Hassh {
    algorithms: Vec<u8>,
    hash: String,
}

impl Hassh {
    fn of(offer: &[u8], direction: Direction) -> Option<Self> {
        const COOKIE_BYTES: usize = 16;
        let mut reader = Reader(offer.get(COOKIE_BYTES..)?);
        let lists: Vec<_> = std::iter::from_fn(|| Some(reader.vector(4)?.0)).take(8).collect();
        // After the key exchange and the host keys come ciphers, MACs and compression, for each way.
        let own = lists.get(2..8)?.iter().skip(direction.index()).step_by(2);
        let algorithms = Vec::from_iter(lists[..1].iter().chain(own).copied()).join(&b';');
        Some(Self { hash: hex::encode(Md5::digest(&algorithms)), algorithms })
    }
}

impl Peer {
    fn read_banner(&mut self, direction: Direction, data: &mut &[u8], counters: &mut Counters) {
        let Some(line) = self.line.read(data, counters) else { return };
        let line = chomp(&line);
        if line.starts_with(b"SSH-") {
            counters.app_limit_hits += u64::from(line.len() > BANNER_LIMIT);
            self.anomalies.add_if(line.len() > BANNER_LIMIT, Odd::LongBanner);
            self.banner = Some(line[4..line.len().min(BANNER_LIMIT)].to_vec());
            self.anomalies.add_if(self.banner_part(1).is_none(), Odd::InvalidBanner);
            self.stage = Stage::KeyExchange;
        } else if direction == ToServer {
            // Only a server may send other lines first.
            self.anomalies.add_once(Odd::InvalidBanner);
        }
    }

    fn read_packet(&mut self, direction: Direction, data: &mut &[u8], counters: &mut Counters) {
        let skipped = self.to_skip.min(data.len());
        self.to_skip -= skipped;
        *data = &data[skipped..];
        if !fill(&mut self.packet, PACKET_HEADER_BYTES, data) {
            return;
        }
        let length = Reader(&self.packet).length(4).unwrap_or(0);
        let is_first_offer = self.packet[5] == KEY_EXCHANGE_INIT && self.hassh.is_none();
        if !(2..OFFER_LIMIT).contains(&length) {
            let is_long = is_first_offer && length >= OFFER_LIMIT;
            self.anomalies.add(if is_long { Odd::LongKexRecord } else { Odd::InvalidRecord });
            counters.app_errors += 1;
            self.stage = Stage::Lost;
        } else if self.packet[5] == NEW_KEYS {
            self.stage = Stage::Encrypted;
        } else if !is_first_offer {
            self.to_skip = length - 2;
        } else if fill(&mut self.packet, 4 + length, data) {
            self.hassh = Hassh::of(&self.packet[PACKET_HEADER_BYTES..], direction);
        } else {
            return;
        }
        self.packet = Vec::new();
    }

    fn give_up(&mut self) {
        if self.stage != Stage::Encrypted {
            self.stage = Stage::Lost;
        }
    }

    /// The protocol's version, then the software. A comment may follow them, after a space.
    fn banner_part(&self, position: usize) -> Option<&[u8]> {
        let versions = self.banner.as_ref()?.split(|&byte| byte == b' ').next()?;
        versions.splitn(2, |&byte| byte == b'-').nth(position)
    }

    fn memory(&self) -> usize {
        let hassh = self.hassh.as_ref().map_or(0, |it| it.algorithms.capacity());
        let banner = self.banner.as_ref().map_or(0, Vec::capacity);
        self.line.memory() + self.packet.capacity() + banner + hassh
    }
}

impl Parser for Ssh {
    fn feed(&mut self, direction: Direction, mut data: &[u8], counters: &mut Counters) -> usize {
        let had_banner = self.has_record();
        let peer = &mut self.peers[direction.index()];
        while !data.is_empty() {
            match peer.stage {
                Stage::Banner => peer.read_banner(direction, &mut data, counters),
                Stage::KeyExchange => peer.read_packet(direction, &mut data, counters),
                Stage::Encrypted | Stage::Lost => break,
            }
        }
        counters.app_transactions += u64::from(!had_banner && peer.banner.is_some());
        0
    }

    fn gap(&mut self, direction: Direction, _: u64, _: &mut Counters) {
        self.peers[direction.index()].give_up();
    }

    fn close(&mut self, direction: Direction, _: &mut Counters) {
        self.peers[direction.index()].give_up();
    }

    fn transaction(&self, position: usize) -> Option<&dyn Transaction> {
        (position == 0 && !self.is_released).then_some(self)
    }

    fn release(&mut self, _: u64) {
        self.is_released = true;
    }

    fn status(&self) -> Status {
        match self.peers.each_ref().map(|peer| peer.stage) {
            [Stage::Encrypted, Stage::Encrypted] => Status::Encrypted,
            [Stage::Encrypted | Stage::Lost, Stage::Encrypted | Stage::Lost] => Status::Done,
            _ => Status::Parsing,
        }
    }

    fn memory(&self) -> usize {
        size_of::<Self>() + self.peers.iter().map(Peer::memory).sum::<usize>()
    }
}

impl Transaction for Ssh {
    fn id(&self) -> u64 {
        0
    }

    fn revision(&self, direction: Direction) -> u32 {
        let Peer { banner, hassh, anomalies, .. } = &self.peers[direction.index()];
        u32::from(banner.is_some()) + u32::from(hassh.is_some()) + anomalies.len() as u32
    }

    fn is_complete(&self, direction: Direction) -> bool {
        matches!(self.peers[direction.index()].stage, Stage::Encrypted | Stage::Lost)
    }

    fn readiness(&self, buffer: Buffer, direction: Direction) -> Readiness {
        let has_arrived = self.buffer(buffer, direction, 0).is_some();
        if has_arrived || self.is_complete(direction) {
            Readiness::Final
        } else {
            Readiness::Pending
        }
    }

    fn buffer(&self, buffer: Buffer, direction: Direction, position: usize) -> Option<&[u8]> {
        let peer = &self.peers[direction.index()];
        match buffer {
            _ if !buffer.may_have(direction, position) => None,
            PROTOCOL => peer.banner_part(0),
            SOFTWARE => peer.banner_part(1),
            HASSH | SERVER_HASSH => Some(peer.hassh.as_ref()?.hash.as_bytes()),
            HASSH_STRING | SERVER_HASSH_STRING => Some(&peer.hassh.as_ref()?.algorithms),
            _ => None,
        }
    }

    fn progress(&self, direction: Direction) -> Option<usize> {
        Some(match self.peers[direction.index()].stage {
            Stage::Banner => 0,
            Stage::KeyExchange => 2,
            Stage::Encrypted | Stage::Lost => 3,
        })
    }

    fn anomalies(&self, direction: Direction) -> &[Anomaly] {
        &self.peers[direction.index()].anomalies
    }

    fn has_record(&self) -> bool {
        self.peers.iter().any(|peer| peer.banner.is_some())
    }

    fn describe(&self, add: Describe<'_>) {
        add("ssh", self);
    }
}

impl Serialize for Ssh {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let [client, server] = self.peers.each_ref().map(|it| it.banner.is_some().then_some(it));
        object!(serializer, "client"?: client, "server"?: server)
    }
}

impl Serialize for Peer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        object!(serializer,
            "proto_version"?: self.banner_part(0).map(Text),
            "software_version"?: self.banner_part(1).map(Text),
            "hassh"?: &self.hassh,
        )
    }
}

impl Serialize for Hassh {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        object!(serializer, "hash": self.hash, "string": Text(&self.algorithms))
    }
}
