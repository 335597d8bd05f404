//! Where a body ends, and the chunked coding.

use std::borrow::Cow;

use super::head::{Head, Header};
use crate::Counters;
use crate::support::line::Line;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Framing {
    /// This many bytes are left.
    Length(u64),
    /// This many bytes are left of a chunk. At 0, a line with the next one's size is due.
    Chunked(u64),
    UntilClose,
}

pub(super) enum Piece<'a> {
    /// Possibly none.
    Data(Cow<'a, [u8]>),
    /// The line with a chunk's size.
    Size { is_last: bool, has_extension: bool },
    /// A line that should have had one.
    NoSize(Cow<'a, [u8]>),
}

impl Framing {
    pub fn declared(head: &Head) -> Option<Self> {
        if head.is_chunked() {
            return Some(Self::Chunked(0));
        }
        let length = head.value(Header::ContentLength)?;
        let first_digit = length.iter().position(u8::is_ascii_digit)?;
        leading_number(&length[first_digit..], 10).map(Self::Length)
    }

    /// Consumes some of `data`.
    pub fn read<'a>(
        &mut self,
        data: &mut &'a [u8],
        line: &mut Line,
        counters: &mut Counters,
    ) -> Piece<'a> {
        let length = match self {
            Self::Chunked(0) => return self.read_chunk_size(data, line, counters),
            Self::UntilClose => data.len(),
            Self::Length(left) | Self::Chunked(left) => {
                let length = (*left).min(data.len() as u64);
                *left -= length;
                length as usize
            }
        };
        let (piece, rest) = data.split_at(length);
        *data = rest;
        Piece::Data(piece.into())
    }

    fn read_chunk_size<'a>(
        &mut self,
        data: &mut &'a [u8],
        line: &mut Line,
        counters: &mut Counters,
    ) -> Piece<'a> {
        // The line ending after a chunk reads as a blank line.
        if let Some(line) = line.read(data, counters).filter(|it| !it.trim_ascii().is_empty()) {
            let Some(size) = leading_number(line.trim_ascii_start(), 16) else {
                // Some clients take a body that is not chunked after all as it comes.
                counters.app_errors += 1;
                *self = Self::UntilClose;
                return Piece::NoSize(line);
            };
            *self = Self::Chunked(size);
            return Piece::Size { is_last: size == 0, has_extension: line.contains(&b';') };
        }
        Piece::Data(Cow::default())
    }

    /// Steps over lost bytes, unless the framing was lost with them.
    pub fn skip(&mut self, length: u64) -> bool {
        match self {
            Self::UntilClose => true,
            Self::Length(left) | Self::Chunked(left) => {
                left.checked_sub(length).map(|rest| *left = rest).is_some()
            }
        }
    }
}

/// The number that `text` starts with, unless it overflows.
pub(super) fn leading_number(text: &[u8], radix: u32) -> Option<u64> {
    let mut digits = text.iter().map_while(|&byte| char::from(byte).to_digit(radix));
    let first = u64::from(digits.next()?);
    digits.try_fold(first, |sum, digit| sum.checked_mul(radix.into())?.checked_add(digit.into()))
}
