//! WebSocket (RFC 6455), after an upgrade from HTTP/1. Each frame is a transaction.

mod frames;
mod half;
mod inflate;

use std::ops::Range;

use serde::{Serialize, Serializer};

use self::frames::{COMPRESSED, FINAL, Header, OPCODES};
use self::half::Half;
use crate::Direction::{self, ToServer};
use crate::anomaly::anomalies;
use crate::probe::Probe;
use crate::support::queue::{Queue, Queued};
use crate::{
    Anomalies, Anomaly, AppProtocol, Batch, Buffer, Counters, Describe, Descriptor, Field, Keyword,
    Needs, Parser, Readiness, Status, Transaction, object,
};

/// Without its mask, and decompressed.
pub const PAYLOAD: Buffer = Buffer::new("websocket.payload");
pub const OPCODE: Field = Field("websocket.opcode");
/// The upper four bits of a frame's first byte, in their place.
pub const FLAGS: Field = Field("websocket.flags");
pub const MASK: Field = Field("websocket.mask");

anomalies! {
    "snake_case";
    SkipEndOfPayload,
    ReassemblyLimitReached,
    DecompressionBomb,
}

pub(crate) const DESCRIPTOR: Descriptor = Descriptor {
    parser: Some(|_, _| Box::<WebSocket>::default()),
    resumes: true,
    buffers: &[PAYLOAD],
    keywords: &[
        (OPCODE.0, Keyword::Named(OPCODE, u8::MAX as u64, OPCODES)),
        (FLAGS.0, Keyword::Flags(FLAGS, &[("fin", FINAL as u16), ("comp", COMPRESSED as u16)])),
        (MASK.0, Keyword::Number(MASK, u32::MAX as u64)),
    ],
    anomalies: ANOMALIES,
    ..Descriptor::new("websocket", |_, _, _| Probe::No)
};

#[derive(Default)]
struct WebSocket {
    /// By direction.
    halves: [Half; 2],
    frames: Queue<Sent>,
    /// No signature and no record looks at frames.
    is_unwanted: bool,
}

struct Frame {
    header: Header,
    payload: Vec<u8>,
    anomalies: Anomalies,
}

struct Sent {
    id: u64,
    direction: Direction,
    frame: Frame,
}

impl WebSocket {
    fn add(&mut self, direction: Direction, frame: Frame, counters: &mut Counters) {
        self.frames.begin(counters, |id| Sent { id, direction, frame });
    }
}

impl Parser for WebSocket {
    fn feed(&mut self, direction: Direction, mut data: &[u8], counters: &mut Counters) -> usize {
        let half = &mut self.halves[direction.index()];
        half.is_lost = half.is_lost && !Header::fill_exactly(data, direction == ToServer);
        if half.is_lost || self.is_unwanted {
            return 0;
        }
        let batch = Batch::new(counters);
        while batch.takes(data, counters)
            && let Some(frame) = self.halves[direction.index()].next(&mut data, counters)
        {
            self.add(direction, frame, counters);
        }
        data.len()
    }

    fn provide(&mut self, needs: Needs) {
        self.is_unwanted = !needs.transactions.contains(const { AppProtocol::named("websocket") });
    }

    fn gap(&mut self, direction: Direction, length: u64, counters: &mut Counters) {
        if let Some(frame) = self.halves[direction.index()].skip(length, counters) {
            self.add(direction, frame, counters);
        }
    }

    fn close(&mut self, direction: Direction, counters: &mut Counters) {
        self.gap(direction, 0, counters);
    }

    fn transaction(&self, position: usize) -> Option<&dyn Transaction> {
        Some(self.frames.at(position)?)
    }

    fn take_changed(&mut self) -> Range<usize> {
        self.frames.take_changed()
    }

    fn release(&mut self, id: u64) {
        self.frames.remove(id);
    }

    fn skippable(&self, direction: Direction) -> u64 {
        self.halves[direction.index()].skippable()
    }

    fn is_idle(&self) -> bool {
        self.frames.at(0).is_none() && self.halves.iter().all(Half::is_idle)
    }

    fn status(&self) -> Status {
        if self.is_unwanted { Status::Done } else { Status::Parsing }
    }

    fn memory(&self) -> usize {
        size_of::<Self>()
            + self.frames.memory()
            + self.halves.iter().map(Half::memory).sum::<usize>()
    }
}

impl Queued for Sent {
    fn memory(&self) -> usize {
        self.frame.payload.capacity()
    }
}

impl Transaction for Sent {
    fn id(&self) -> u64 {
        self.id
    }

    fn revision(&self, direction: Direction) -> u32 {
        u32::from(direction == self.direction)
    }

    fn is_complete(&self, _: Direction) -> bool {
        true
    }

    fn readiness(&self, _: Buffer, _: Direction) -> Readiness {
        Readiness::Final
    }

    fn buffer(&self, buffer: Buffer, direction: Direction, position: usize) -> Option<&[u8]> {
        ((buffer, direction, position) == (PAYLOAD, self.direction, 0))
            .then_some(&self.frame.payload)
    }

    fn number(&self, field: Field, direction: Direction, position: usize) -> Option<u64> {
        let Header { flags, opcode, mask, .. } = self.frame.header;
        match field {
            _ if direction != self.direction || position > 0 => None,
            OPCODE => Some(opcode.into()),
            FLAGS => Some(flags.into()),
            MASK => Some(u32::from_be_bytes(mask?).into()),
            _ => None,
        }
    }

    fn anomalies(&self, direction: Direction) -> &[Anomaly] {
        if direction == self.direction { &self.frame.anomalies } else { &[] }
    }

    fn describe(&self, add: Describe<'_>) {
        add("websocket", &self.frame.header);
    }
}

impl Serialize for Header {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        object!(serializer,
            "fin": self.has(FINAL),
            "mask"?: self.mask.map(u32::from_be_bytes),
            "opcode": self.name().map_or_else(|| format!("unknown-{}", self.opcode), str::to_owned),
        )
    }
}
