//! Checks heartbeats (RFC 6520) for the over-read known as Heartbleed.

use super::keywords::Odd;
use crate::Direction;

/// A heartbeat's type, and the length of its payload.
pub(super) const HEADER_BYTES: usize = 3;
const LEAST_PADDING: usize = 16;

#[derive(Default)]
pub(super) struct Heartbeats {
    /// Which way the request went that is not answered yet, and its record's length.
    request: Option<(Direction, usize)>,
}

impl Heartbeats {
    /// Takes a record's length, and its header unless that is encrypted.
    pub fn check(
        &mut self,
        direction: Direction,
        length: usize,
        header: Option<&[u8]>,
    ) -> Option<Odd> {
        let claimed = match header {
            Some(&[1 | 2, high, low]) => {
                Some(HEADER_BYTES + usize::from(u16::from_be_bytes([high, low])))
            }
            Some(_) => return Some(Odd::InvalidHeartbeatMessage),
            None => None,
        };
        match self.request.take() {
            Some((asker, _)) if asker == direction => Some(Odd::InvalidHeartbeatMessage),
            Some((_, asked)) => (length > asked).then_some(Odd::DataleakHeartbeatMismatch),
            None => {
                self.request = Some((direction, length));
                match length.checked_sub(claimed?) {
                    None => Some(Odd::OverflowHeartbeatMessage),
                    Some(padding) => {
                        (padding < LEAST_PADDING).then_some(Odd::InvalidHeartbeatMessage)
                    }
                }
            }
        }
    }
}
