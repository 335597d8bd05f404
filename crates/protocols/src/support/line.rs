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

/// The first word of a line, and what follows the blanks behind it.
pub fn first_word(text: &[u8]) -> (&[u8], &[u8]) {
    let text = text.trim_ascii_start();
    let (word, rest) =
        text.split_at(text.iter().position(u8::is_ascii_whitespace).unwrap_or(text.len()));
    (word, rest.trim_ascii_start())
}

/// The code that begins a line of an SMTP or FTP reply, and whether the line is the reply's last.
pub fn reply_code(line: &[u8]) -> Option<(u16, bool)> {
    let (digits, rest) = line.split_first_chunk::<3>()?;
    let code =
        digits.iter().try_fold(0, |sum, &it| Some(10 * sum + char::from(it).to_digit(10)?))?;
    let is_last = rest.first().is_none_or(u8::is_ascii_whitespace);
    ((100..700).contains(&code) && (is_last || rest[0] == b'-')).then_some((code as u16, is_last))
}
