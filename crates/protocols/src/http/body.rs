//! The start of a body, decompressed, and when to show it.

use super::head::{Head, Header};
use super::inflate::{Inflater, Progress};
use crate::{Counters, Readiness};

/// The most bytes of a body that are inspected. It is Suricata's default.
pub(super) const BODY_LIMIT: usize = 100 << 10;

/// An unfinished body is shown at this length and at each doubling of it, so that searching it
/// from its start each time costs at most twice as much as searching it once.
const FIRST_SHOWING: usize = 32 << 10;

/// The most content codings that are undone.
const LAYER_LIMIT: usize = 2;

#[derive(Default)]
pub(super) struct Body {
    bytes: Vec<u8>,
    /// How many of the bytes signatures can see.
    shown: usize,
    /// The length as sent, without the chunked coding.
    pub length: u64,
    /// Outermost first.
    layers: Vec<Inflater>,
    /// No more bytes will be added.
    is_closed: bool,
    is_final: bool,
    inline: bool,
}

impl Body {
    pub fn new(inline: bool) -> Self {
        Self { inline, ..Self::default() }
    }

    /// Prepares for the body that a head announces, of at least this length.
    pub fn expect(&mut self, head: &Head, length: u64) {
        let codings = head.value(Header::ContentEncoding).unwrap_or_default();
        let compressions = codings.split(|byte| matches!(byte, b',' | b' ')).filter(|coding| {
            let known = ["gzip", "x-gzip", "deflate", "x-deflate"];
            known.iter().any(|name| name.as_bytes().eq_ignore_ascii_case(coding))
        });
        self.layers = compressions.take(LAYER_LIMIT).map(|_| Inflater::default()).collect();
        // The length is only a claim, which must not cost much memory.
        self.bytes.reserve(length.min(8 << 10) as usize);
    }

    pub fn add(&mut self, data: &[u8], counters: &mut Counters) {
        self.length = self.length.saturating_add(data.len() as u64);
        if self.is_closed || data.is_empty() {
            return;
        }
        let progress = match &mut self.layers[..] {
            [] => append(&mut self.bytes, data, BODY_LIMIT),
            [only] => only.expand(data, &mut self.bytes, BODY_LIMIT),
            [outer, inner, ..] => {
                let mut between = Vec::new();
                let room = (2 * BODY_LIMIT).saturating_sub(inner.consumed());
                let progress = outer.expand(data, &mut between, room);
                progress.max(inner.expand(&between, &mut self.bytes, BODY_LIMIT))
            }
        };
        match progress {
            Progress::Open => return,
            Progress::Ended => {}
            Progress::Broken => counters.app_errors += 1,
            Progress::Full if self.layers.is_empty() => counters.body_limit_hits += 1,
            Progress::Full => counters.decompression_limit_hits += 1,
        }
        self.end();
    }

    /// Lost bytes read as zeros, so that the rest keeps its offsets. Compressed data cannot go on.
    pub fn skip(&mut self, length: u64) {
        self.length = self.length.saturating_add(length);
        let end = length.saturating_add(self.bytes.len() as u64);
        if self.is_closed || !self.layers.is_empty() || end >= BODY_LIMIT as u64 {
            return self.end();
        }
        self.bytes.resize(end as usize, 0);
    }

    pub fn end(&mut self) {
        self.is_closed = true;
        self.layers = Vec::new();
    }

    /// Whether the rest is only counted.
    pub fn is_past_limit(&self) -> bool {
        self.is_final && self.length >= BODY_LIMIT as u64
    }

    pub fn is_due(&self) -> bool {
        let wanted = if self.inline { self.shown + 1 } else { FIRST_SHOWING.max(2 * self.shown) };
        self.bytes.len() >= wanted || self.is_closed != self.is_final
    }

    pub fn show(&mut self) {
        self.shown = self.bytes.len();
        self.is_final = self.is_closed;
    }

    pub fn shown(&self) -> &[u8] {
        &self.bytes[..self.shown]
    }

    pub fn readiness(&self) -> Readiness {
        match self.shown {
            _ if self.is_final => Readiness::Final,
            0 => Readiness::Pending,
            _ => Readiness::Growing,
        }
    }

    pub fn memory(&self) -> usize {
        self.bytes.capacity() + self.layers.iter().map(Inflater::memory).sum::<usize>()
    }
}

/// Appends as much as keeps `output` within `limit`.
pub(super) fn append(output: &mut Vec<u8>, data: &[u8], limit: usize) -> Progress {
    let room = limit.saturating_sub(output.len());
    output.extend_from_slice(&data[..data.len().min(room)]);
    if data.len() > room { Progress::Full } else { Progress::Open }
}
