//! Reads the frames of one direction, and joins them into messages.

use super::frames::{COMPRESSED, CONTINUATION, FINAL, Header};
use super::inflate::{Failure, Inflater, TAIL};
use super::{Frame, Odd};
use crate::support::reader::take;
use crate::{Anomalies, Counters};

/// The most bytes that are inspected of a frame, and of a message. It is Suricata's default.
const PAYLOAD_LIMIT: usize = 65_535;

/// Messages that together expand by more than this, past their first so many bytes, are a bomb.
const EXPANSION_LIMIT: u64 = 128;
const FREE_EXPANSION: u64 = 4 << 20;

#[derive(Default)]
pub(super) struct Half {
    /// The start of a header.
    held: Vec<u8>,
    reading: Option<Reading>,
    message: Message,
    inflater: Inflater,
    /// Of the compressed frames: their lengths as announced, and what they have expanded to.
    compressed: u64,
    expanded: u64,
    /// A bomb has cost the window, to which later messages may refer.
    has_met_bomb: bool,
    /// After a gap, nothing is read until a piece is made of frames.
    pub is_lost: bool,
}

/// A frame whose payload is coming.
struct Reading {
    header: Header,
    offset: u64,
    is_compressed: bool,
    /// Taken once it is shown.
    payload: Option<Vec<u8>>,
    /// The start of a compressed one, which is shown if it yields nothing.
    as_sent: Vec<u8>,
    anomalies: Anomalies,
}

#[derive(Default)]
struct Message {
    /// The payloads of its earlier frames.
    earlier: Vec<u8>,
    is_compressed: bool,
    /// It cannot be decompressed any further.
    has_failed: bool,
}

impl Half {
    /// Consumes `data` until a frame has all that is inspected of it.
    pub fn next(&mut self, data: &mut &[u8], counters: &mut Counters) -> Option<Frame> {
        loop {
            let mut reading = match self.reading.take() {
                Some(reading) => reading,
                None => Header::gather(&mut self.held, data).map(|header| self.begin(header))?,
            };
            let left = reading.header.length - reading.offset;
            let bytes = take(data, left.try_into().unwrap_or(usize::MAX));
            self.add(&mut reading, bytes, counters);
            let is_over = reading.offset == reading.header.length;
            if is_over && reading.is_compressed && reading.header.has(FINAL) {
                self.inflate(&mut reading, TAIL, counters);
            }
            let is_full = !reading.is_compressed && reading.offset >= PAYLOAD_LIMIT as u64;
            let frame = (is_over || is_full).then(|| self.show(&mut reading, counters)).flatten();
            self.reading = (!is_over).then_some(reading);
            if frame.is_some() || !is_over {
                return frame;
            }
        }
    }

    fn begin(&mut self, header: Header) -> Reading {
        if !header.is_control() && header.opcode != CONTINUATION {
            self.message = Message { is_compressed: header.has(COMPRESSED), ..Message::default() };
        }
        let is_compressed = self.message.is_compressed && !header.is_control();
        if is_compressed {
            self.compressed = self.compressed.saturating_add(header.length);
        }
        let (as_sent, anomalies) = Default::default();
        Reading { header, offset: 0, is_compressed, payload: Some(Vec::new()), as_sent, anomalies }
    }

    fn add(&mut self, reading: &mut Reading, bytes: &[u8], counters: &mut Counters) {
        let (header, offset) = (reading.header, reading.offset);
        reading.offset += bytes.len() as u64;
        if reading.is_compressed {
            let mut unmasked = bytes.to_vec();
            header.unmask(&mut unmasked, offset);
            extend(&mut reading.as_sent, &unmasked);
            self.inflate(reading, &unmasked, counters);
        } else if let Some(payload) = &mut reading.payload {
            let start = payload.len();
            extend(payload, bytes);
            header.unmask(&mut payload[start..], offset);
        }
    }

    fn inflate(&mut self, reading: &mut Reading, bytes: &[u8], counters: &mut Counters) {
        let Self { message: Message { has_failed, .. }, compressed, expanded, .. } = self;
        let (Some(payload), false) = (&mut reading.payload, *has_failed) else { return };
        let most = compressed.saturating_mul(EXPANSION_LIMIT).saturating_add(FREE_EXPANSION);
        let outcome = self.inflater.expand(bytes, |piece| {
            extend(
                payload,
                &piece[..most.saturating_sub(*expanded).min(piece.len() as u64) as usize],
            );
            let total = expanded.saturating_add(piece.len() as u64);
            *expanded = total.min(most);
            total <= most
        });
        *has_failed = outcome.is_err();
        counters.app_errors += u64::from(outcome == Err(Failure::Broken));
        counters.decompression_limit_hits += u64::from(outcome == Err(Failure::Bomb));
        self.has_met_bomb |= outcome == Err(Failure::Bomb);
        reading.anomalies.add_if(outcome.is_err() && self.has_met_bomb, Odd::DecompressionBomb);
    }

    /// A message's last frame shows the whole message.
    fn show(&mut self, reading: &mut Reading, counters: &mut Counters) -> Option<Frame> {
        let (header, mut payload) = (reading.header, reading.payload.take()?);
        let mut anomalies = std::mem::take(&mut reading.anomalies);
        let as_sent = std::mem::take(&mut reading.as_sent);
        if self.message.has_failed && reading.is_compressed && payload.is_empty() {
            payload = as_sent;
        }
        anomalies.add_if(header.length > PAYLOAD_LIMIT as u64, Odd::SkipEndOfPayload);
        let is_long = payload.len() == PAYLOAD_LIMIT;
        let earlier = &mut self.message.earlier;
        let is_alone = header.has(FINAL) && earlier.is_empty();
        let is_joined = !header.is_control() && !is_alone;
        let overflows = is_joined
            && earlier.len() < PAYLOAD_LIMIT
            && earlier.len() + payload.len() >= PAYLOAD_LIMIT;
        anomalies.add_if(overflows, Odd::ReassemblyLimitReached);
        counters.body_limit_hits += u64::from(is_long || overflows);
        if is_joined {
            extend(earlier, &payload);
            if header.has(FINAL) {
                payload = std::mem::take(earlier);
            }
        }
        Some(Frame { header, payload, anomalies })
    }

    /// Steps over lost bytes. Gives the frame that they have broken off.
    pub fn skip(&mut self, length: u64, counters: &mut Counters) -> Option<Frame> {
        let mut reading = self.reading.take();
        let frame = reading.as_mut().and_then(|reading| self.show(reading, counters));
        match reading.filter(|it| length <= it.header.length - it.offset) {
            Some(mut reading) => {
                if reading.is_compressed {
                    (self.message.has_failed, self.inflater) = (true, Inflater::default());
                }
                reading.offset += length;
                self.reading = (reading.offset < reading.header.length).then_some(reading);
            }
            None => *self = Self { is_lost: true, ..Self::default() },
        }
        frame
    }

    /// What is left of a frame that has been shown.
    pub fn skippable(&self) -> u64 {
        let shown = self.reading.as_ref().filter(|reading| reading.payload.is_none());
        shown.map_or(0, |reading| reading.header.length - reading.offset)
    }

    pub fn is_idle(&self) -> bool {
        let is_between = self.held.is_empty() && self.reading.is_none() && !self.is_lost;
        is_between && self.message.earlier.is_empty() && self.inflater.is_unused()
    }

    pub fn memory(&self) -> usize {
        let payload = self.reading.as_ref().and_then(|reading| reading.payload.as_ref());
        payload.map_or(0, Vec::capacity)
            + self.reading.as_ref().map_or(0, |it| it.as_sent.capacity())
            + self.message.earlier.capacity()
            + self.inflater.memory()
    }
}

fn extend(payload: &mut Vec<u8>, bytes: &[u8]) {
    payload.extend_from_slice(&bytes[..bytes.len().min(PAYLOAD_LIMIT - payload.len())]);
}
