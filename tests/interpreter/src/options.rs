//! Options, which have the same form in IPv4 and in TCP.

use std::ops::Range;

pub const END: u8 = 0;
pub const NOP: u8 = 1;

/// Where the options are in `area`, and the rest that a receiver does not read. That begins at an
/// end-of-options, or at an impossible length.
pub fn list(header: &[u8], area: Range<usize>) -> (Vec<Range<usize>>, Range<usize>) {
    let (mut found, mut at) = (Vec::new(), area.start);
    loop {
        match header[at..area.end] {
            [NOP, ..] => at += 1,
            [2..=255, length @ 2..=255, ..] if at + usize::from(length) <= area.end => {
                found.push(at..at + usize::from(length));
                at += usize::from(length);
            }
            _ => return (found, at..area.end),
        }
    }
}
