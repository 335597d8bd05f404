//! Text that ends with a line of one dot, as SMTP and POP3 send it.

use crate::{Direction, Seeker};

/// While an attachment is skipped, the kernel punts only what may end it: a delimiter, or the dot.
pub const SEEKER: Seeker = Seeker { find: |_, _| None, overhang, landmarks: &LANDMARKS };

const LANDMARKS: [&[u8]; 3] = [b"\n--", b"\n.\r\n", b"\n.\n"];

/// It takes in the carriage return before a dot's line, without which that dot is doubtful.
fn overhang(_: Direction, data: &[u8], fresh: usize) -> usize {
    let straddling = |landmark: &&[u8]| {
        (1..landmark.len().min(fresh + 1)).rfind(|back| data[fresh - back..].starts_with(landmark))
    };
    LANDMARKS.iter().chain([&&b"\r\n.\r\n"[..]]).filter_map(straddling).max().unwrap_or(0)
}

#[derive(Clone, Copy)]
pub struct Dotted {
    place: Place,
    /// The sender ends its lines with a bare line feed. For any other, only CRLF frames the dot.
    is_lenient: bool,
    /// The latest byte of the text was a carriage return.
    has_return: bool,
    /// The line before this one has ended with CRLF.
    is_framed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dot {
    /// The text has ended.
    Sure,
    /// It has a bare line feed on a side. Some receivers take it for the end, and others read on.
    Doubtful,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    LineStart,
    Within,
    Dot,
    DotAndReturn,
}

impl Dotted {
    /// For the text that follows this line.
    pub fn after(line: &[u8]) -> Self {
        let is_lenient = !line.ends_with(b"\r\n");
        Self { place: Place::LineStart, is_lenient, has_return: false, is_framed: true }
    }

    /// Consumes `data` up to a line of one dot, if one comes. `take` gets the text without the dots
    /// that were put in front of lines.
    pub fn read(&mut self, data: &mut &[u8], mut take: impl FnMut(&[u8])) -> Option<Dot> {
        while let Some((&byte, rest)) = data.split_first() {
            match (self.place, byte) {
                (Place::LineStart, b'.') => (self.place, *data) = (Place::Dot, rest),
                (Place::Dot, b'\r') => (self.place, *data) = (Place::DotAndReturn, rest),
                (Place::Dot | Place::DotAndReturn, b'\n') if self.is_at_end() => {
                    *data = rest;
                    return Some(Dot::Sure);
                }
                (Place::Dot | Place::DotAndReturn, b'\n') => {
                    self.is_framed = self.place == Place::DotAndReturn;
                    take(if self.is_framed { b"\r\n" } else { b"\n" });
                    (self.place, *data) = (Place::LineStart, rest);
                    return Some(Dot::Doubtful);
                }
                (Place::DotAndReturn, _) => {
                    (self.place, self.has_return) = (Place::Within, true);
                    take(b"\r");
                }
                _ => take(self.up_to_dot(data)),
            }
        }
        None
    }

    fn is_at_end(&self) -> bool {
        self.is_lenient || (self.is_framed && self.place == Place::DotAndReturn)
    }

    /// Consumes up to the next line that begins with a dot.
    fn up_to_dot<'a>(&mut self, data: &mut &'a [u8]) -> &'a [u8] {
        let begins_line = |&dot: &usize| dot > 0 && data[dot - 1] == b'\n';
        let text;
        (text, *data) =
            data.split_at(memchr::memchr_iter(b'.', data).find(begins_line).unwrap_or(data.len()));
        self.place = if text.ends_with(b"\n") { Place::LineStart } else { Place::Within };
        self.is_framed = text.ends_with(b"\r\n") || (text == b"\n" && self.has_return);
        self.has_return = text.ends_with(b"\r");
        text
    }

    pub fn gap(&mut self) {
        (self.place, self.has_return) = (Place::Within, false);
    }

    /// Whether the kernel would find the text's end by its landmark.
    pub fn is_skippable(&self) -> bool {
        matches!(self.place, Place::LineStart | Place::Within)
    }
}
