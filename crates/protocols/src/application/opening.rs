//! The first bytes of one side of a flow, while its protocol is unknown.

use sanitizer_flows::Parties;

use crate::{AppProtocol, DETECTION_BYTES, Detection, registry};

/// The most bytes of one side that are kept while the other may still tell the protocol.
const OPENING_BYTES: usize = 4_096;

#[derive(Default)]
pub struct Opening {
    pub bytes: Vec<u8>,
    pub is_unknown: bool,
    /// How many bytes after these were lost, or not kept because of a loss.
    pub lost: u64,
}

impl Opening {
    pub fn is_unused(&self) -> bool {
        self.bytes.is_empty() && !self.is_unknown
    }

    pub fn detect(&self, parties: &Parties, end: usize, data: &[u8]) -> Detection {
        let detect =
            |bytes: &[u8]| registry::detect(&parties.endpoints(), parties.direction(end), bytes);
        if self.bytes.is_empty() {
            return detect(data);
        }
        let blanks = data.len() - data.trim_ascii_start().len();
        detect(&[&self.bytes, &data[..data.len().min(blanks + DETECTION_BYTES)]].concat())
    }

    /// Whether these first bytes can begin a message in the middle of a protocol's connection.
    pub fn may_follow(&self, protocol: AppProtocol, data: &[u8]) -> bool {
        let start = [&self.bytes, &data[..data.len().min(DETECTION_BYTES)]].concat();
        (protocol.descriptor().may_follow)(&start)
    }

    /// Returns whether there was room.
    pub fn keep(&mut self, lost: u64, data: &[u8]) -> bool {
        let length = self.bytes.len() as u64 + self.lost + lost + data.len() as u64;
        if self.lost + lost > 0 {
            self.lost += lost + data.len() as u64;
        } else if length <= OPENING_BYTES as u64 {
            self.bytes.extend_from_slice(data);
        }
        length <= OPENING_BYTES as u64
    }
}
