//! Cuts a mail into lines, and a long line into pieces, the same way however its bytes arrive.

use std::borrow::Cow;

pub const PIECE_LIMIT: usize = 4_096;

#[derive(Default)]
pub struct Lines {
    pub begun: Vec<u8>,
    /// What is begun, or comes next, is not the start of its line.
    pub is_within: bool,
}

pub struct Piece<'a> {
    bytes: Cow<'a, [u8]>,
    pub begins_line: bool,
    /// It is empty if the line goes on.
    pub ending: &'static [u8],
}

impl Piece<'_> {
    pub fn text(&self) -> &[u8] {
        &self.bytes[..self.bytes.len() - self.ending.len()]
    }
}

impl Lines {
    /// Consumes `data` up to the end of the next piece, and gives that if it has come.
    pub fn read<'a>(&mut self, data: &mut &'a [u8]) -> Option<Piece<'a>> {
        let window = &data[..data.len().min(PIECE_LIMIT - self.begun.len())];
        let end = memchr::memchr(b'\n', window);
        let bytes = data.split_off(..end.map_or(window.len(), |end| end + 1))?;
        if end.is_some() && self.begun.is_empty() {
            return Some(self.piece(bytes.into()));
        }
        self.begun.extend_from_slice(bytes);
        if end.is_none() && self.begun.len() < PIECE_LIMIT {
            return None;
        }
        let mut bytes = std::mem::take(&mut self.begun);
        self.begun.extend(bytes.pop_if(|last| *last == b'\r'));
        Some(self.piece(bytes.into()))
    }

    /// The last line, if it has no ending.
    pub fn rest(&mut self) -> Option<Piece<'static>> {
        let bytes = std::mem::take(&mut self.begun);
        (!bytes.is_empty()).then(|| self.piece(bytes.into()))
    }

    /// Consumes `data` up to the next line that begins with a hyphen, unless one is begun.
    pub fn skip_to_hyphen(&mut self, data: &mut &[u8]) {
        if self.begun.starts_with(b"-") && !self.is_within {
            return;
        }
        let is_at_start = self.begun.is_empty() && !self.is_within;
        let begins_line = |&at: &usize| if at == 0 { is_at_start } else { data[at - 1] == b'\n' };
        let end = memchr::memchr_iter(b'-', data).find(begins_line).unwrap_or(data.len());
        if let Some(&last) = data[..end].last() {
            self.begun.clear();
            (self.is_within, *data) = (last != b'\n', &data[end..]);
        }
    }

    fn piece<'a>(&mut self, bytes: Cow<'a, [u8]>) -> Piece<'a> {
        let endings: [&'static [u8]; 2] = [b"\r\n", b"\n"];
        let ending = endings.into_iter().find(|it| bytes.ends_with(it)).unwrap_or_default();
        let begins_line = !std::mem::replace(&mut self.is_within, ending.is_empty());
        Piece { bytes, begins_line, ending }
    }
}
