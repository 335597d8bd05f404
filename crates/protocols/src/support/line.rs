//! Reads lines from a stream that may be cut anywhere.

use std::borrow::Cow;

use crate::Counters;

/// The most bytes of a line that are kept.
pub const LINE_LIMIT: usize = 32 << 10;

/// The start of a line whose end has not arrived.
#[derive(Default)]
pub struct Line {
    begun: Vec<u8>,
    is_cut: bool,
}

impl Line {
    /// Consumes `data` up to a line feed, and gives the line with its ending if there was one.
    pub fn read<'a>(
        &mut self,
        data: &mut &'a [u8],
        counters: &mut Counters,
    ) -> Option<Cow<'a, [u8]>> {
        let end = memchr::memchr(b'\n', data);
        let (piece, rest) = data.split_at(end.map_or(data.len(), |end| end + 1));
        *data = rest;
        if end.is_some() && self.begun.is_empty() && piece.len() <= LINE_LIMIT {
            return Some(piece.into());
        }
        let room = LINE_LIMIT - self.begun.len();
        self.begun.extend_from_slice(&piece[..piece.len().min(room)]);
        if piece.len() > room && !std::mem::replace(&mut self.is_cut, true) {
            counters.app_limit_hits += 1;
        }
        end?;
        let Self { mut begun, is_cut } = std::mem::take(self);
        if is_cut {
            begun[LINE_LIMIT - 1] = b'\n';
        }
        Some(begun.into())
    }

    pub fn begun(&self) -> &[u8] {
        &self.begun
    }

    pub fn memory(&self) -> usize {
        self.begun.capacity()
    }
}

/// A line without its ending.
pub fn chomp(line: &[u8]) -> &[u8] {
    let ending = line.iter().rev().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
    &line[..line.len() - ending]
}
