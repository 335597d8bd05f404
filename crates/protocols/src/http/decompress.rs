//! Undoes one content coding. Servers mislabel `gzip` and `deflate`, so there the data decides.

use brotli_decompressor::{BrotliDecompressStream, BrotliResult, BrotliState, StandardAlloc};
use flate2::{Decompress, FlushDecompress, Status};
use zstd_safe::{DCtx, DParameter, InBuffer, OutBuffer};

/// Data that fails within this many bytes, and yields none, is not compressed.
const TRIAL_BYTES: usize = 512;

/// What zlib allocates for one stream: the window and its tables. Brotli's tables take as much.
const STATE_BYTES: usize = 48 << 10;

/// The logarithm of the largest window that RFC 9659 allows.
const ZSTANDARD_WINDOW: u32 = 23;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Progress {
    Open,
    Ended,
    Broken,
    /// No more output is wanted.
    Full,
}

/// Takes the next piece of output, and says whether it was all wanted.
pub(super) type Output<'a> = &'a mut dyn FnMut(&[u8]) -> bool;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Coding {
    Deflate,
    Brotli,
    Zstandard,
}

impl Coding {
    pub fn named(name: &[u8]) -> Option<Self> {
        let is = |known: &str| known.as_bytes().eq_ignore_ascii_case(name);
        match () {
            _ if ["gzip", "x-gzip", "deflate", "x-deflate"].into_iter().any(is) => {
                Some(Self::Deflate)
            }
            _ if is("br") => Some(Self::Brotli),
            _ if is("zstd") => Some(Self::Zstandard),
            _ => None,
        }
    }
}

pub(super) struct Decompressor {
    coding: Coding,
    /// Absent until two bytes have come.
    format: Option<Format>,
    /// The first bytes of the input.
    start: Vec<u8>,
    consumed: usize,
    has_yielded: bool,
    /// No more than 256 KiB of the output are wanted.
    is_brief: bool,
}

enum Format {
    Deflate(Decompress),
    /// With a byte that it has yet to get in place of the first.
    Brotli(Box<BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>>, Option<[u8; 1]>),
    Zstandard(DCtx<'static>),
    Plain,
}

impl Decompressor {
    pub fn new(coding: Coding, is_brief: bool) -> Self {
        Self { coding, format: None, start: Vec::new(), consumed: 0, has_yielded: false, is_brief }
    }

    pub fn expand(&mut self, mut data: &[u8], output: Output<'_>) -> Progress {
        let Some(format) = &mut self.format else {
            let (first, rest) = data.split_at(data.len().min(2 - self.start.len()));
            self.start.extend_from_slice(first);
            let &[first, second] = &self.start[..] else { return Progress::Open };
            self.format = Some(Format::new(self.coding, [first, second], self.is_brief));
            self.start.clear();
            return match self.expand(&[first, second], output) {
                Progress::Open => self.expand(rest, output),
                progress => progress,
            };
        };
        let (whole, mut window) = (data, [0; 8 << 10]);
        let progress = loop {
            let (written, progress) = format.step(&mut data, &mut window);
            self.has_yielded |= written > 0;
            if !output(&window[..written]) {
                return Progress::Full;
            }
            // With room to spare, it has stopped for lack of input.
            if progress != Progress::Open || (written < window.len() && data.is_empty()) {
                break progress;
            }
        };
        self.consumed = self.consumed.saturating_add(whole.len() - data.len());
        let is_on_trial = !self.has_yielded && self.consumed < TRIAL_BYTES;
        if progress == Progress::Broken && is_on_trial {
            *format = Format::Plain;
            return if output(&self.start) && output(whole) {
                Progress::Open
            } else {
                Progress::Full
            };
        }
        if is_on_trial {
            self.start.extend_from_slice(whole);
        }
        progress
    }

    pub fn memory(&self) -> usize {
        let state = match &self.format {
            Some(Format::Deflate(_)) => STATE_BYTES,
            Some(Format::Brotli(state, _)) => STATE_BYTES + state.ringbuffer_size.max(0) as usize,
            Some(Format::Zstandard(context)) => context.sizeof(),
            Some(Format::Plain) | None => 0,
        };
        size_of::<Self>() + self.start.capacity() + state
    }
}

impl Format {
    fn new(coding: Coding, start: [u8; 2], is_brief: bool) -> Self {
        let is_zlib = start[0] & 0x8f == 0x08 && u16::from_be_bytes(start).is_multiple_of(31);
        match coding {
            Coding::Deflate if start == [0x1f, 0x8b] => Self::Deflate(Decompress::new_gzip(15)),
            Coding::Deflate => Self::Deflate(Decompress::new(is_zlib)),
            Coding::Brotli => {
                let (bytes, words, codes) = Default::default();
                // The decoder fills its window before it yields anything, and 13 bytes can fill 16 MiB.
                // Up to the smaller window's size, the output is the same.
                let is_wide = start[0] & 0x01 != 0 && start[0] & 0x0e != 0;
                let narrowed = (is_brief && is_wide).then_some([start[0] & !0x0e | 0x02]);
                Self::Brotli(Box::new(BrotliState::new_strict(bytes, words, codes)), narrowed)
            }
            Coding::Zstandard => {
                let mut context = DCtx::create();
                let limited = context.set_parameter(DParameter::WindowLogMax(ZSTANDARD_WINDOW));
                limited.map_or(Self::Plain, |_| Self::Zstandard(context))
            }
        }
    }

    /// Consumes some of `data`, and returns how much of the window it has filled.
    fn step(&mut self, data: &mut &[u8], window: &mut [u8]) -> (usize, Progress) {
        let (read, written, progress) = match self {
            Self::Plain => {
                let length = data.len().min(window.len());
                window[..length].copy_from_slice(&data[..length]);
                (length, length, Progress::Open)
            }
            Self::Deflate(stream) => {
                let (read, written) = (stream.total_in(), stream.total_out());
                let progress = match stream.decompress(data, window, FlushDecompress::None) {
                    Err(_) => Progress::Broken,
                    Ok(Status::StreamEnd) => Progress::Ended,
                    Ok(_) => Progress::Open,
                };
                (
                    (stream.total_in() - read) as usize,
                    (stream.total_out() - written) as usize,
                    progress,
                )
            }
            Self::Brotli(state, narrowed) => {
                let narrowed = narrowed.take();
                let data = narrowed.as_ref().map_or(*data, |first| first);
                let (mut unread, mut room, [mut read, mut written, mut total]) =
                    (data.len(), window.len(), [0; 3]);
                let result = BrotliDecompressStream(
                    &mut unread,
                    &mut read,
                    data,
                    &mut room,
                    &mut written,
                    window,
                    &mut total,
                    state,
                );
                let progress = match result {
                    BrotliResult::ResultFailure => Progress::Broken,
                    BrotliResult::ResultSuccess => Progress::Ended,
                    _ => Progress::Open,
                };
                (read.min(data.len()), written, progress)
            }
            // Another frame may follow the end of one.
            Self::Zstandard(context) => {
                let (mut input, mut output) = (InBuffer::around(data), OutBuffer::around(window));
                let result = context.decompress_stream(&mut output, &mut input);
                (input.pos(), output.pos(), result.map_or(Progress::Broken, |_| Progress::Open))
            }
        };
        *data = &data[read..];
        let is_stuck = read + written == 0 && !data.is_empty() && progress == Progress::Open;
        (written, if is_stuck { Progress::Broken } else { progress })
    }
}
