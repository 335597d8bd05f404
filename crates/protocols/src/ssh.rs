//! SSH: the two banners, and the point from which the rest is encrypted.

use serde_json::{Map, Value};

use crate::probe::{self, Probe};
use crate::support::insert_text;
use crate::support::line::{Line, chomp};
use crate::support::reader::fill;
use crate::{
    Buffer, Counters, Descriptor, Direction, Endpoints, Keyword, Parser, Readiness, Status,
    Transaction,
};

pub const PROTOCOL: Buffer = Buffer::new("ssh.proto").uniform();
pub const SOFTWARE: Buffer = Buffer::new("ssh.software");

pub(crate) const DESCRIPTOR: Descriptor = Descriptor {
    parser: Some(parser),
    buffers: &[PROTOCOL, SOFTWARE],
    keywords: &[
        ("ssh_proto", Keyword::Sticky(PROTOCOL)),
        ("ssh_software", Keyword::Sticky(SOFTWARE)),
    ],
    ..Descriptor::new("ssh", probe)
};

/// The longest banner that RFC 4253 allows.
const BANNER_LIMIT: usize = 255;

/// A packet's length, the length of its padding, and its message number.
const PACKET_HEADER_BYTES: usize = 6;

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
    packet_header: Vec<u8>,
    /// The bytes that are left of the latest packet.
    to_skip: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Banner,
    KeyExchange,
    Encrypted,
    Lost,
}

impl Peer {
    fn read_banner(&mut self, data: &mut &[u8], counters: &mut Counters) {
        // A server may send other lines first.
        if let Some(line) = self.line.read(data, counters).filter(|it| it.starts_with(b"SSH-")) {
            let line = chomp(&line);
            counters.app_limit_hits += u64::from(line.len() > BANNER_LIMIT);
            self.banner = Some(line[4..line.len().min(BANNER_LIMIT)].to_vec());
            self.stage = Stage::KeyExchange;
        }
    }

    fn read_packet(&mut self, data: &mut &[u8], counters: &mut Counters) {
        let skipped = self.to_skip.min(data.len());
        self.to_skip -= skipped;
        *data = &data[skipped..];
        fill(&mut self.packet_header, PACKET_HEADER_BYTES, data);
        match self.packet_header[..] {
            [0, 0, _, _, _, NEW_KEYS] => self.stage = Stage::Encrypted,
            [0, 0, high, low, _, _] => {
                self.to_skip = usize::from(u16::from_be_bytes([high, low])).saturating_sub(2);
                self.packet_header.clear();
            }
            [_, _, _, _, _, _] => {
                counters.app_errors += 1;
                self.stage = Stage::Lost;
            }
            _ => {}
        }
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
}

impl Parser for Ssh {
    fn feed(&mut self, direction: Direction, mut data: &[u8], counters: &mut Counters) {
        let had_banner = self.peers.iter().any(|peer| peer.banner.is_some());
        let peer = &mut self.peers[direction.index()];
        while !data.is_empty() {
            match peer.stage {
                Stage::Banner => peer.read_banner(&mut data, counters),
                Stage::KeyExchange => peer.read_packet(&mut data, counters),
                Stage::Encrypted | Stage::Lost => break,
            }
        }
        counters.app_transactions += u64::from(!had_banner && peer.banner.is_some());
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
        let held = |peer: &Peer| peer.line.memory() + peer.banner.as_ref().map_or(0, Vec::capacity);
        size_of::<Self>() + self.peers.iter().map(held).sum::<usize>()
    }
}

impl Transaction for Ssh {
    fn id(&self) -> u64 {
        0
    }

    fn revision(&self, direction: Direction) -> u32 {
        self.peers[direction.index()].banner.is_some().into()
    }

    fn is_complete(&self, direction: Direction) -> bool {
        self.peers[direction.index()].stage != Stage::Banner
    }

    fn readiness(&self, _: Buffer, direction: Direction) -> Readiness {
        if self.is_complete(direction) { Readiness::Final } else { Readiness::Pending }
    }

    fn buffer(&self, buffer: Buffer, direction: Direction, position: usize) -> Option<&[u8]> {
        match (buffer, position) {
            (PROTOCOL, 0) => self.peers[direction.index()].banner_part(0),
            (SOFTWARE, 0) => self.peers[direction.index()].banner_part(1),
            _ => None,
        }
    }

    fn describe(&self, event: &mut Map<String, Value>) {
        let mut ssh = Map::new();
        for (name, peer) in ["client", "server"].into_iter().zip(&self.peers) {
            let mut banner = Map::new();
            insert_text(&mut banner, "proto_version", peer.banner_part(0));
            insert_text(&mut banner, "software_version", peer.banner_part(1));
            if !banner.is_empty() {
                ssh.insert(name.into(), banner.into());
            }
        }
        event.insert("ssh".into(), ssh.into());
    }
}
