//! A body as it arrives: its codings, how far it is read, and when to show it.

use super::anomalies::Odd;
use super::content::{BODY_LIMIT, Content, Files};
use super::decompress::{Coding, Decompressor, Progress};
use super::head::{Head, Header};
use super::multipart::Multipart;
use crate::{Anomalies, Counters, Needs, Readiness};

/// An unfinished body is shown at this length and at each doubling of it, so that searching it
/// from its start each time costs at most twice as much as searching it once.
const FIRST_SHOWING: usize = 32 << 10;

/// The most content codings that are undone.
pub(super) const LAYER_LIMIT: usize = 2;

/// A longer file is not followed to its end.
const FOLLOWING_LIMIT: u64 = 64 << 20;

/// Nor is one that expands by more than this, or a small download could occupy a worker for long.
const EXPANSION_LIMIT: u64 = 32;

/// Data that expands by more than this is a bomb.
const BOMB_EXPANSION: u64 = 2_048;

#[derive(Default)]
pub(crate) struct Body {
    pub content: Content,
    /// How many of the content's bytes signatures can see.
    shown: usize,
    /// The length as sent, without the chunked coding.
    pub length: u64,
    /// Outermost first.
    layers: Vec<Decompressor>,
    /// The bytes that the outer layer has given the inner.
    between: u64,
    /// The rest cannot be decompressed, or is not wanted.
    is_spent: bool,
    /// No more bytes will be inspected.
    is_closed: bool,
    is_final: bool,
    inline: bool,
}

impl Body {
    pub fn new(inline: bool, needs: Needs) -> Self {
        let is_followed = needs.whole_files || needs.file_sizes;
        let content = Content { is_followed, is_hashed: needs.whole_files, ..Content::default() };
        Self { inline, content, ..Self::default() }
    }

    /// Prepares for the body that a head announces, of at least this length.
    pub(super) fn expect(&mut self, head: &Head, length: u64) {
        self.expect_codings(head.codings(), length);
        self.expect_parts(head);
    }

    /// The codings are in the order in which they were applied.
    pub fn expect_codings<'a>(&mut self, names: impl Iterator<Item = &'a [u8]>, length: u64) {
        self.content.is_followed &= length <= FOLLOWING_LIMIT;
        let codings = names.filter_map(Coding::named).take(LAYER_LIMIT);
        self.layers = codings.map(|it| Decompressor::new(it, !self.content.is_followed)).collect();
        self.layers.reverse();
        // The length is only a claim, which must not cost much memory.
        self.content.bytes.reserve(length.min(8 << 10) as usize);
    }

    pub(super) fn expect_parts(&mut self, head: &Head) {
        self.expect_type(head.value(Header::ContentType).filter(|_| head.is_request));
    }

    /// Only a request's type counts.
    pub fn expect_type(&mut self, content_type: Option<&[u8]>) {
        let Content { is_followed, is_hashed, files, .. } = &mut self.content;
        match content_type.and_then(|it| Multipart::new(it, *is_hashed && *is_followed)) {
            Some(parts) => *files = Files::Parts(parts.into()),
            None => *is_followed &= *is_hashed || !self.layers.is_empty(),
        }
    }

    pub fn add(&mut self, data: &[u8], anomalies: &mut Anomalies, counters: &mut Counters) {
        self.length = self.length.saturating_add(data.len() as u64);
        if self.is_spent || data.is_empty() {
            return;
        }
        let is_compressed = !self.layers.is_empty();
        let progress = self.expand(data, anomalies);
        if self.content.is_full && !self.is_closed {
            let Counters { body_limit_hits: plain, decompression_limit_hits: compressed, .. } =
                counters;
            *if is_compressed { compressed } else { plain } += 1;
            anomalies
                .add_if(self.content.size > BOMB_EXPANSION * self.length, Odd::CompressionBomb);
        } else if progress == Progress::Full && !self.is_closed {
            counters.decompression_limit_hits += 1;
        }
        self.is_closed |= self.content.is_full;
        if progress == Progress::Broken {
            counters.app_errors += 1;
            anomalies.add(Odd::GzipDecompressionFailed);
        }
        if progress != Progress::Open {
            self.end(progress == Progress::Ended);
        }
    }

    fn expand(&mut self, data: &[u8], anomalies: &mut Anomalies) -> Progress {
        let Self { content, layers, between, length, .. } = self;
        let most = match content.is_followed {
            true => FOLLOWING_LIMIT.min(length.saturating_mul(EXPANSION_LIMIT)),
            false => 0,
        };
        let most = most + BODY_LIMIT as u64;
        let mut output = |piece: &[u8]| {
            content.add(piece, anomalies);
            content.size <= most
        };
        match &mut layers[..] {
            [] => {
                content.is_followed &= output(data);
                Progress::Open
            }
            [only] => only.expand(data, &mut output),
            [outer, inner, ..] => {
                let mut progress = Progress::Open;
                let of_outer = outer.expand(data, &mut |piece| {
                    let room = (2 * most).saturating_sub(*between).min(piece.len() as u64) as usize;
                    *between += room as u64;
                    progress = inner.expand(&piece[..room], &mut output);
                    progress == Progress::Open && room == piece.len()
                });
                if progress == Progress::Open { of_outer } else { progress }
            }
        }
    }

    /// Lost bytes read as zeros, so that the rest keeps its offsets. Compressed data cannot go on.
    pub fn skip(&mut self, length: u64) {
        let is_lost = !self.is_past_limit();
        self.length = self.length.saturating_add(length);
        if self.is_spent {
            return;
        }
        self.content.skip(length, is_lost);
        let end = length.saturating_add(self.content.bytes.len() as u64);
        if !self.layers.is_empty() {
            self.end(false);
        } else if self.is_closed || end >= BODY_LIMIT as u64 {
            (self.is_closed, self.content.is_full) = (true, true);
        } else {
            self.content.bytes.resize(end as usize, 0);
        }
    }

    /// `is_whole` says that the body has come to the end that its framing or its coding gives.
    pub fn end(&mut self, is_whole: bool) {
        (self.is_closed, self.is_spent, self.layers) = (true, true, Vec::new());
        self.content.end(is_whole);
    }

    /// Whether the rest is only counted.
    pub fn is_past_limit(&self) -> bool {
        self.is_final && self.length >= BODY_LIMIT as u64 && !self.content.is_followed
    }

    pub fn is_due(&self) -> bool {
        let wanted = if self.inline { self.shown + 1 } else { FIRST_SHOWING.max(2 * self.shown) };
        self.content.bytes.len() >= wanted || self.is_closed != self.is_final
    }

    pub fn show(&mut self) {
        self.shown = self.content.bytes.len();
        self.is_final = self.is_closed;
    }

    pub fn shown(&self) -> &[u8] {
        &self.content.bytes[..self.shown]
    }

    /// What is shown of a file.
    pub fn file_data(&self, position: usize) -> Option<&[u8]> {
        let Files::Parts(parts) = &self.content.files else {
            return Some(self.shown()).filter(|shown| position == 0 && !shown.is_empty());
        };
        let upload = parts.uploads.get(position)?;
        let rest = self.shown().get(upload.start..)?;
        Some(&rest[..upload.file.size.min(rest.len() as u64) as usize])
    }

    pub fn readiness(&self) -> Readiness {
        match self.shown {
            _ if self.is_final => Readiness::Final,
            0 => Readiness::Pending,
            _ => Readiness::Growing,
        }
    }

    pub fn memory(&self) -> usize {
        self.content.memory() + self.layers.iter().map(Decompressor::memory).sum::<usize>()
    }
}
