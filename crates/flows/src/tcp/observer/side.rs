//! What one end of a connection has said.

use super::{ACK, FIN, SYN};
use crate::LastSegment;
use crate::decode::{Datagram, TCP, be16, be32, options};

pub const MOST_SCALE: u8 = 14;

/// Whether one sequence number comes before another.
pub fn precedes(one: u32, other: u32) -> bool {
    (one.wrapping_sub(other) as i32) < 0
}

fn later(one: Option<u32>, other: u32) -> u32 {
    one.filter(|&one| precedes(other, one)).unwrap_or(other)
}

/// A segment's header.
pub struct Header<'a> {
    bytes: &'a [u8],
    pub sequence: u32,
    pub acknowledgement: u32,
    pub flags: u8,
    pub window: u16,
    /// Of its data.
    pub length: u32,
    /// As in [`LastSegment::timestamp`].
    pub aligned_timestamp: u32,
}

impl<'a> Header<'a> {
    pub fn of(datagram: &Datagram<'a>) -> Option<Self> {
        let bytes = datagram.header_of(TCP)?;
        let is_aligned = bytes.len() >= 32 && bytes[20..24] == [1, 1, 8, 10];
        Some(Self {
            bytes,
            sequence: be32(bytes, 4)?,
            acknowledgement: be32(bytes, 8)?,
            flags: bytes[13],
            window: be16(bytes, 14)?,
            length: datagram.rest.len() as u32,
            aligned_timestamp: be32(bytes, 24).filter(|_| is_aligned).unwrap_or(0),
        })
    }

    pub fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    pub fn option(&self, kind: u8) -> Option<&'a [u8]> {
        options(self.bytes).find(|it| it.0 == kind).map(|(_, value)| value)
    }

    pub fn timestamp(&self) -> Option<u32> {
        be32(self.option(8)?, 0).filter(|&it| it != 0)
    }

    pub fn data_end(&self) -> u32 {
        self.sequence.wrapping_add(self.length)
    }

    pub fn end(&self) -> u32 {
        self.data_end().wrapping_add(self.has(SYN | FIN).into())
    }
}

#[derive(Clone, Default)]
pub struct Side {
    /// The sequence number of its SYN.
    pub initial: Option<u32>,
    /// Present once its SYN has been seen, and within that if the SYN has offered one.
    pub offered_scale: Option<Option<u8>>,
    /// The sequence number behind all that it has sent.
    pub end: Option<u32>,
    pub acknowledged: Option<u32>,
    /// In bytes, from `acknowledged`.
    pub window: u32,
    /// The edge of a window that it has since shrunk. What was sent by then is still on its way.
    promised: Option<u32>,
    /// The sequence number behind its FIN.
    pub fin: Option<u32>,
    /// Of its last segment, or 0.
    pub timestamp: u32,
    pub flags: u8,
    /// Its segments in a row that have not fitted.
    pub misfits: u8,
    /// The kernel has the same numbers for it.
    pub is_in_step: bool,
}

impl Side {
    pub fn take_syn(&mut self, header: &Header<'_>) {
        let scale = header.option(3).and_then(|it| it.first()).map(|&it| it.min(MOST_SCALE));
        *self = Self {
            initial: Some(header.sequence),
            offered_scale: Some(scale),
            // Data in a SYN may be refused, and is then sent again.
            end: Some(header.end()),
            acknowledged: header.has(ACK).then_some(header.acknowledgement),
            window: header.window.into(),
            flags: self.flags,
            ..Self::default()
        };
    }

    /// Takes a segment that has an acknowledgement, and that its receiver would accept.
    pub fn take(&mut self, header: &Header<'_>, scale: u8) {
        (self.end, self.misfits) = (Some(later(self.end, header.end())), 0);
        if header.has(FIN) {
            self.fin = Some(header.end());
        }
        if self.acknowledged.is_some_and(|it| precedes(header.acknowledgement, it)) {
            return;
        }
        let before = self.acknowledged.map(|it| it.wrapping_add(self.window));
        self.acknowledged = Some(header.acknowledgement);
        self.window = u32::from(header.window) << scale;
        let edge = header.acknowledgement.wrapping_add(self.window + (1 << scale));
        if let Some(before) = before.filter(|&it| precedes(edge, it)) {
            self.promised = Some(later(self.promised, before));
        }
    }

    /// Starts over from a segment, whatever it had said before.
    pub fn resynchronize(&mut self, header: &Header<'_>, scale: u8) {
        (self.end, self.acknowledged, self.promised) = (None, None, None);
        self.take(header, scale);
    }

    pub fn adopt(&mut self, last: &LastSegment, scale: u8) {
        (self.end, self.acknowledged) = (Some(last.end), Some(last.acknowledgement));
        (self.window, self.timestamp) = (u32::from(last.window) << scale, last.timestamp);
        (self.flags, self.misfits) = (self.flags | last.flags, 0);
    }

    /// Whether a segment that has just been taken tells all its numbers. A SYN's window is unscaled.
    pub fn is_told_by(&self, header: &Header<'_>) -> bool {
        !header.has(SYN)
            && (self.end, self.acknowledged) == (Some(header.end()), Some(header.acknowledgement))
    }

    pub fn has_acknowledged(&self, sequence: u32) -> bool {
        self.acknowledged.is_some_and(|it| !precedes(it, sequence))
    }

    /// Whether its peer may send up to a sequence number.
    pub fn allows(&self, sequence: u32, scale: u8) -> bool {
        let Some(acknowledged) = self.acknowledged else { return true };
        let edge = acknowledged.wrapping_add(self.window + (1 << scale) - 1);
        !precedes(later(self.promised, edge), sequence)
    }
}
