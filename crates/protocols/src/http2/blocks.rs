//! Gathers a block of fields from its frames, and gives it to its stream.

use super::frames::*;
use super::keywords::{Odd, WEIGHT};
use super::stream::Source;
use super::{Half, Http2};
use crate::Counters;
use crate::Direction::{self, ToServer};
use crate::support::reader::Reader;

/// A block that waits for `CONTINUATION` frames.
pub(super) struct Block {
    /// Of its first frame.
    header: Header,
    /// The stream that gets it. For a promise that is the promised one.
    target: u32,
    pub bytes: Vec<u8>,
    is_cut: bool,
}

/// What a frame with fields holds.
struct Fragment<'a> {
    weight: Option<u8>,
    promised: Option<u32>,
    bytes: &'a [u8],
}

impl<'a> Fragment<'a> {
    fn read(header: Header, payload: &'a [u8]) -> Option<Self> {
        let (mut reader, mut weight, mut promised) = (Reader(payload), None, None);
        let is_padded = header.kind != CONTINUATION && header.has(PADDED);
        let padding = if is_padded { reader.length(1)? } else { 0 };
        match header.kind {
            HEADERS if header.has(HAS_PRIORITY) => weight = Some(reader.bytes(5)?[4]),
            PUSH_PROMISE => promised = Some(without_reserved_bit(reader.u32()?)),
            _ => {}
        }
        let kept_padding = padding.saturating_sub(header.length - payload.len());
        let bytes = reader.bytes(reader.0.len().checked_sub(kept_padding)?)?;
        Some(Self { weight, promised, bytes })
    }
}

impl Http2 {
    /// Takes a `HEADERS`, `PUSH_PROMISE` or `CONTINUATION` frame.
    pub(super) fn take_fragment(
        &mut self,
        direction: Direction,
        header: Header,
        payload: &[u8],
        counters: &mut Counters,
    ) {
        let waiting = &self.halves[direction.index()].block;
        let continues = header.kind == CONTINUATION
            && waiting.as_ref().is_some_and(|block| block.header.stream == header.stream);
        if !continues {
            self.flush_block(direction, counters);
        }
        let Some(Fragment { weight, promised, bytes }) = Fragment::read(header, payload) else {
            return self.complain(direction, header.stream, Odd::InvalidFrameData, counters);
        };
        let mut block = self.halves[direction.index()].block.take().unwrap_or_else(|| {
            let target = promised.unwrap_or(header.stream);
            Block { header, target, bytes: Vec::new(), is_cut: false }
        });
        self.streams.open_for_message(block.target, direction, counters);
        self.streams.change(block.target, |stream| {
            let side = stream.side(direction);
            side.note_frame(header);
            weight.inspect(|&weight| side.note(WEIGHT, weight.into()));
            if header.kind == CONTINUATION && !continues {
                side.anomalies.add_once(Odd::ContinuationWithoutHeaders);
            }
        });
        let kept = &bytes[..bytes.len().min(PAYLOAD_LIMIT - block.bytes.len())];
        block.is_cut |= kept.len() < bytes.len() || payload.len() < header.length;
        if header.has(END_HEADERS) && block.bytes.is_empty() {
            return self.deliver(direction, &block, kept, counters);
        }
        block.bytes.extend_from_slice(kept);
        self.halves[direction.index()].block = Some(block);
        if header.has(END_HEADERS) {
            self.flush_block(direction, counters);
        }
    }

    /// Makes do with what has come of a block.
    pub(super) fn flush_block(&mut self, direction: Direction, counters: &mut Counters) {
        if let Some(block) = self.halves[direction.index()].block.take() {
            self.deliver(direction, &block, &block.bytes, counters);
        }
    }

    fn deliver(
        &mut self,
        direction: Direction,
        block: &Block,
        bytes: &[u8],
        counters: &mut Counters,
    ) {
        let &Block { header, target, is_cut, .. } = block;
        let Half { decoder, .. } = &mut self.halves[direction.index()];
        self.streams.open_for_message(target, direction, counters);
        let is_spent = self.streams.is_spent(target);
        self.streams.change(target, |stream| {
            let is_first = stream.message(direction).is_none();
            if header.kind == PUSH_PROMISE {
                stream.add_fields(direction, Source::Promise(decoder, bytes), counters);
                stream.side(direction.opposite()).end(false);
            } else {
                stream.add_fields(direction, Source::Head(decoder, bytes), counters);
            }
            let asks = stream.message(direction).is_some_and(|it| it.value(":method").is_some());
            let side = stream.side(direction);
            if is_spent && is_first && asks {
                side.anomalies.add_once(Odd::StreamIdReuse);
            }
            if is_cut {
                side.anomalies.add_once(Odd::ReassemblyLimitReached);
            }
            if header.kind == HEADERS && header.has(END_STREAM) {
                side.end(true);
            }
        });
        if direction == ToServer || header.kind == PUSH_PROMISE {
            self.streams.spend(target);
        }
        if is_cut {
            counters.app_limit_hits += 1;
            decoder.table.forget();
        }
    }
}
