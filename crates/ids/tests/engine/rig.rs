//! An engine with some rules, and the packets to give it.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use etherparse::{IpNumber, PacketBuilder, PacketBuilderStep, TcpHeader};
use sanitizer_ids::{
    Detector, Engine, EngineGroup, Event, Outcome, Packet, Progress, Records, Settings, Sink, Way,
};
use sanitizer_signatures::{Source, Variables, load};
use serde_json::Value;

pub const CLIENT: usize = 0;
pub const SERVER: usize = 1;

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const ACK: u8 = 0x10;

pub const NONE: [u64; 0] = [];

/// Takes rules, and after a line of `---` a `threshold.config`.
pub fn detector(text: &str) -> Arc<Detector> {
    let (rules, thresholds) = text.split_once("---").unwrap_or((text, ""));
    let sources = [("test.rules", rules), ("threshold.config", thresholds)]
        .map(|(name, text)| Source { name: name.into(), text: text.into() });
    let loaded = load(&sources, &Variables::default());
    assert!(loaded.refused.is_empty(), "{}", loaded.refused[0]);
    Arc::new(Detector::new(loaded.signatures, &loaded.thresholds, Variables::default().home_net()))
}

/// One `alert ip` rule for each set of options, with sids from 1.
pub fn rules(options: &[&str]) -> String {
    let rule = |(options, sid)| format!("alert ip any any -> any any ({options} sid:{sid};)\n");
    options.iter().zip(1..).map(rule).collect()
}

pub struct Rig {
    pub engine: Engine,
    pub time: Duration,
    pub inline: bool,
    pub way: Way,
    pub alerts: Vec<Value>,
    pub records: Vec<Value>,
    /// For each alert, whether it may ban its source.
    pub proofs: Vec<bool>,
}

impl Rig {
    pub fn new(rules: &str) -> Self {
        Self::with(rules, Settings::default())
    }

    pub fn inline(rules: &str) -> Self {
        Self { inline: true, ..Self::new(rules) }
    }

    pub fn with(rules: &str, settings: Settings) -> Self {
        Self::of(Engine::new(detector(rules), EngineGroup::default(), settings))
    }

    pub fn of(engine: Engine) -> Self {
        let (time, (inline, way, alerts, records, proofs)) =
            (Duration::from_secs(1_700_000_000), Default::default());
        Self { engine, time, inline, way, alerts, records, proofs }
    }

    /// Gives these types of record too.
    pub fn recording(mut self, types: &str) -> Self {
        self.engine.set_records(Records { types: types.parse().unwrap(), payloads: false });
        self
    }

    /// A connection on which the client and the server take turns.
    pub fn converse(&mut self, messages: &[&[u8]]) -> Talk {
        let mut talk = self.connect(Talk::new());
        for (turn, message) in messages.iter().enumerate() {
            message.chunks(1_400).for_each(|piece| _ = self.send(&talk.data(turn % 2, piece)));
        }
        talk
    }

    pub fn send(&mut self, frame: &[u8]) -> Outcome {
        self.send_with(frame, None)
    }

    pub fn send_with(&mut self, frame: &[u8], progress: Option<Progress<'_>>) -> Outcome {
        let Self { time, inline, way, .. } = *self;
        let packet = Packet { time, frame, inline, way, progress, ..Packet::default() };
        self.run(|engine, sink| engine.inspect(&packet, sink))
    }

    fn run<T>(&mut self, work: impl FnOnce(&mut Engine, Sink<'_>) -> T) -> T {
        work(&mut self.engine, &mut |event: &Event<'_>| match event.alert() {
            Some(alert) => {
                self.alerts.push(serde_json::json!(event));
                self.proofs.push(alert.established_tcp);
            }
            None => self.records.push(serde_json::json!(event)),
        })
    }

    pub fn connect(&mut self, mut talk: Talk) -> Talk {
        for (side, flags) in [(CLIENT, SYN), (SERVER, SYN | ACK), (CLIENT, ACK)] {
            self.send(&talk.next(side, flags, b""));
        }
        talk
    }

    pub fn wait(&mut self, seconds: u64) {
        self.time += Duration::from_secs(seconds);
        let now = self.time;
        self.run(|engine, sink| engine.expire(now, sink));
    }

    /// The sids of the alerts since the last call, in rising order.
    pub fn sids(&mut self) -> Vec<u64> {
        let sid = |alert: Value| alert["alert"]["signature_id"].as_u64().unwrap();
        let mut sids: Vec<_> = self.alerts.drain(..).map(sid).collect();
        sids.sort_unstable();
        sids
    }

    pub fn finish(&mut self) -> Vec<u64> {
        self.run(Engine::finish);
        self.sids()
    }
}

/// Makes the frames of two ends.
#[derive(Clone)]
pub struct Talk {
    pub ends: [SocketAddr; 2],
    /// The next sequence number of each.
    pub sequences: [u32; 2],
}

impl Talk {
    pub fn new() -> Self {
        Self::between("10.0.0.1:40000", "192.0.2.1:80")
    }

    pub fn v6() -> Self {
        Self::between("[2001:db8::1]:40000", "[2001:db8::2]:80")
    }

    /// The client's sequence numbers wrap within the first few bytes.
    pub fn between(client: &str, server: &str) -> Self {
        let ends = [client, server].map(|end| end.parse().unwrap());
        Self { ends, sequences: [u32::MAX - 20, 5_000] }
    }

    pub fn numbered(number: u32) -> Self {
        let mut talk = Self::new();
        talk.ends[CLIENT].set_ip(IpAddr::V4((0x0b00_0000 + number).into()));
        talk
    }

    fn ip(&self, side: usize) -> PacketBuilderStep<etherparse::IpHeaders> {
        let ethernet = PacketBuilder::ethernet2([2; 6], [4; 6]);
        match (self.ends[side].ip(), self.ends[1 - side].ip()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => ethernet.ipv4(from.octets(), to.octets(), 64),
            (IpAddr::V6(from), IpAddr::V6(to)) => ethernet.ipv6(from.octets(), to.octets(), 64),
            _ => panic!("the ends are of different families"),
        }
    }

    /// A segment this far ahead of the side's next byte, which does not move.
    pub fn at(&self, side: usize, ahead: i32, flags: u8, data: &[u8]) -> Vec<u8> {
        let sequence = self.sequences[side].wrapping_add_signed(ahead);
        let header = TcpHeader {
            acknowledgment_number: self.sequences[1 - side],
            fin: flags & FIN != 0,
            syn: flags & SYN != 0,
            rst: flags & RST != 0,
            ack: flags & ACK != 0,
            ..TcpHeader::new(self.ends[side].port(), self.ends[1 - side].port(), sequence, 65_535)
        };
        let mut frame = Vec::new();
        self.ip(side).tcp_header(header).write(&mut frame, data).unwrap();
        frame
    }

    pub fn next(&mut self, side: usize, flags: u8, data: &[u8]) -> Vec<u8> {
        let frame = self.at(side, 0, flags, data);
        self.skip(side, data.len() + usize::from(flags & (SYN | FIN) != 0));
        frame
    }

    pub fn data(&mut self, side: usize, data: &[u8]) -> Vec<u8> {
        self.next(side, ACK, data)
    }

    pub fn skip(&mut self, side: usize, length: usize) {
        self.sequences[side] = self.sequences[side].wrapping_add(length as u32);
    }

    pub fn udp(&self, side: usize, data: &[u8]) -> Vec<u8> {
        let (from, to, mut frame) =
            (self.ends[side].port(), self.ends[1 - side].port(), Vec::new());
        self.ip(side).udp(from, to).write(&mut frame, data).unwrap();
        frame
    }

    /// A packet from the client of any IP protocol.
    pub fn raw(&self, protocol: u8, data: &[u8]) -> Vec<u8> {
        let mut frame = Vec::new();
        self.ip(CLIENT).write(&mut frame, IpNumber::UDP, data).unwrap();
        // Set afterwards, since the builder refuses an extension header that it has not made.
        frame[if self.ends[CLIENT].is_ipv4() { 23 } else { 20 }] = protocol;
        frame
    }
}

/// How many bytes of a frame lie behind its IP header.
pub fn fragmentable(frame: &[u8]) -> usize {
    frame.len() - if frame[14] >> 4 == 4 { 34 } else { 54 }
}

/// The fragment of a frame that holds a range of those bytes.
pub fn fragment(frame: &[u8], id: u16, range: std::ops::Range<usize>) -> Vec<u8> {
    let (headers, body) = frame.split_at(frame.len() - fragmentable(frame));
    let (mut headers, offset) = (headers.to_vec(), range.start as u16);
    let (more, length) = (u16::from(range.end < body.len()), range.len() as u16);
    if headers.len() == 34 {
        let fields = [20 + length, id, more << 13 | offset >> 3].map(u16::to_be_bytes);
        headers[16..22].copy_from_slice(fields.as_flattened());
    } else {
        headers[18..20].copy_from_slice(&(8 + length).to_be_bytes());
        let next_header = std::mem::replace(&mut headers[20], 44);
        let fields = [u16::from(next_header) << 8, offset | more, 0, id].map(u16::to_be_bytes);
        headers.extend(fields.as_flattened());
    }
    [&headers, &body[range]].concat()
}
