//! Feeds a parser, and records what it shows.

use std::collections::{BTreeMap, BTreeSet};

use sanitizer_protocols::{AppProtocol, Buffer, Direction};
use sanitizer_protocols::{Counters, Endpoints, Needs, Parser, Readiness, Status, Transport};
use serde_json::{Map, Value, json};

/// Pieces of a conversation, in order.
pub type Script = Vec<(Direction, Vec<u8>)>;

pub fn endpoints(transport: Transport, port: u16) -> Endpoints {
    let (client, server) = (([10, 0, 0, 1], 40_000).into(), ([10, 0, 0, 2], port).into());
    Endpoints { transport, client, server }
}

pub struct Session {
    pub parser: Box<dyn Parser>,
    pub counters: Counters,
    /// The latest values of each buffer of each transaction and direction.
    pub seen: BTreeMap<(u64, usize, Buffer), Vec<Vec<u8>>>,
    pub described: BTreeMap<u64, Value>,
    /// The names of those of each transaction.
    pub anomalies: BTreeMap<u64, Vec<&'static str>>,
    protocol: AppProtocol,
    /// Its own, and those of the protocols that it may turn out to be.
    buffers: BTreeSet<Buffer>,
    pub peak_memory: usize,
    /// What the parser has left of the last piece, for another protocol.
    pub unread: usize,
    revisions: BTreeMap<(u64, usize), u32>,
    finals: BTreeMap<(u64, usize, Buffer), Vec<Vec<u8>>>,
}

impl Session {
    pub fn new(protocol: AppProtocol, transport: Transport, inline: bool) -> Self {
        Self {
            parser: protocol.descriptor().parser.unwrap()(&endpoints(transport, 80), inline),
            counters: Counters::default(),
            seen: BTreeMap::new(),
            described: BTreeMap::new(),
            anomalies: BTreeMap::new(),
            protocol,
            buffers: protocol
                .family()
                .iter()
                .flat_map(|it| it.descriptor().buffers)
                .copied()
                .collect(),
            peak_memory: 0,
            unread: 0,
            revisions: BTreeMap::new(),
            finals: BTreeMap::new(),
        }
    }

    pub fn tcp(protocol: AppProtocol) -> Self {
        let mut session = Self::new(protocol, Transport::Tcp, false);
        let transactions = AppProtocol::all().collect();
        session.parser.provide(Needs {
            whole_files: true,
            file_sizes: true,
            anomalies: true,
            transactions,
            file_data: transactions,
        });
        session
    }

    /// A whole connection, in pieces of at most `size` bytes.
    pub fn in_pieces(protocol: AppProtocol, script: &Script, size: usize) -> Self {
        let mut session = Self::tcp(protocol);
        for (direction, bytes) in script {
            bytes.chunks(size).for_each(|piece| session.feed(*direction, piece));
        }
        session.close();
        session
    }

    /// A whole connection, which must show the same wherever it is cut.
    #[track_caller]
    pub fn cut_everywhere(protocol: AppProtocol, script: &Script) -> Self {
        let whole = Self::in_pieces(protocol, script, usize::MAX);
        let check = |cut: Self, how: &str| {
            assert_eq!(cut.seen, whole.seen, "{how}");
            assert_eq!(cut.described, whole.described, "{how}");
            assert_eq!(cut.anomalies, whole.anomalies, "{how}");
            assert_eq!(cut.counters(), whole.counters(), "{how}");
            assert_eq!(cut.parser.status(), whole.parser.status(), "{how}");
        };
        check(Self::in_pieces(protocol, script, 1), "byte by byte");
        for at in 1..script.iter().map(|(_, bytes)| bytes.len()).max().unwrap() {
            let halves = script.iter().flat_map(|(direction, bytes)| {
                let (first, second) = bytes.split_at(at.min(bytes.len()));
                [(*direction, first.to_vec()), (*direction, second.to_vec())]
            });
            check(
                Self::in_pieces(protocol, &halves.collect(), usize::MAX),
                &format!("cut at {at}"),
            );
        }
        whole
    }

    pub fn feed(&mut self, direction: Direction, mut data: &[u8]) {
        loop {
            self.unread = self.parser.feed(direction, data, &mut self.counters);
            self.inspect();
            if self.unread == 0 || self.parser.status() != Status::Parsing {
                break;
            }
            assert!(self.unread < data.len(), "the parser makes no progress");
            data = &data[data.len() - self.unread..];
        }
    }

    pub fn gap(&mut self, direction: Direction, length: u64) {
        self.parser.gap(direction, length, &mut self.counters);
        self.inspect();
    }

    pub fn close(&mut self) {
        for direction in Direction::BOTH {
            self.parser.close(direction, &mut self.counters);
            self.inspect();
        }
        assert!(self.parser.transaction(0).is_none(), "a transaction outlives its flow");
    }

    /// Reads only what the engine would, and holds the parser to its promises.
    fn inspect(&mut self) {
        let changed = self.parser.take_changed();
        self.peak_memory = self.peak_memory.max(self.parser.memory());
        let mut complete = Vec::new();
        for (position, transaction) in (0..).map_while(|it| self.parser.transaction(it)).enumerate()
        {
            let id = transaction.id();
            for direction in Direction::BOTH {
                let revision = transaction.revision(direction);
                let before = self.revisions.insert((id, direction.index()), revision).unwrap_or(0);
                assert!(revision == before || (revision > before && changed.contains(&position)));
                for &buffer in self.buffers.iter().filter(|_| revision > before) {
                    let key = (id, direction.index(), buffer);
                    let values = (0..).map_while(|n| transaction.buffer(buffer, direction, n));
                    let values: Vec<_> = values.map(<[u8]>::to_vec).collect();
                    let readiness = transaction.readiness(buffer, direction);
                    let is_over = transaction.is_complete(direction) && transaction.has_record();
                    // An HTTP/2 stream may lack a message, or the DNS in it.
                    let is_absent = transaction.recorded_as().is_some() && values.is_empty();
                    assert!(readiness == Readiness::Final || !is_over || is_absent);
                    if readiness == Readiness::Final {
                        let first = self.finals.entry(key).or_insert_with(|| values.clone());
                        assert_eq!(*first, values, "{buffer:?} changed after it was final");
                    }
                    if readiness != Readiness::Pending && !values.is_empty() {
                        self.seen.insert(key, values);
                    }
                }
            }
            if Direction::BOTH.iter().all(|&direction| transaction.is_complete(direction)) {
                assert!(changed.contains(&position));
                let mut alert = Map::new();
                transaction.describe(&mut |key, value| _ = alert.insert(key.into(), json!(value)));
                self.described.insert(id, alert.into());
                let found = Direction::BOTH.into_iter().flat_map(|it| transaction.anomalies(it));
                let names = self.protocol.descriptor().anomalies;
                self.anomalies.insert(id, found.map(|it| names[usize::from(it.0)]).collect());
                complete.push(id);
            }
        }
        complete.into_iter().for_each(|id| self.parser.release(id));
    }

    pub fn bytes(&self, id: u64, direction: Direction, buffer: Buffer) -> &[Vec<u8>] {
        self.seen.get(&(id, direction.index(), buffer)).map_or(&[], Vec::as_slice)
    }

    pub fn texts(&self, id: u64, direction: Direction, buffer: Buffer) -> Vec<String> {
        let values = self.bytes(id, direction, buffer).iter();
        values.map(|value| String::from_utf8_lossy(value).into_owned()).collect()
    }

    #[track_caller]
    pub fn expect(&self, id: u64, direction: Direction, buffers: &[(Buffer, &str)]) {
        for &(buffer, expected) in buffers {
            assert_eq!(self.texts(id, direction, buffer), [expected], "{buffer:?}");
        }
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }
}
